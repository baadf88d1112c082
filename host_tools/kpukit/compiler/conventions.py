"""What a network file does not say: how its pixels were scaled, and in which order its classes come.

Getting either wrong gives a model that runs and is wrong, so where the data has labels, the usual choices are tried on
the float network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kpukit.compiler.networks import Network
from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.predictions import Detections
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset, Sample, has_objects
from kpukit.evaluation.detector import FLOOR, score_detector
from kpukit.evaluation.scores import Scores
from kpukit.evaluation.scoring import score_classifier
from kpukit.inference.decode import interpret
from kpukit.kmodel.card import new_card

_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

# What a network may take, as the scale and the shift of pixels / 255.
PIXELS: dict[str, tuple[Any, Any]] = {
    "0..1": (1, 0),
    "0..255": (255, 0),
    "-1..1": (2, -1),
    "imagenet": (1 / _STD, -_MEAN / _STD),
}

_CLEAR_GAIN = 0.05  # in accuracy or mAP50, for the labels to overrule the first guess
_FAINT_WEIGHTS = 0.04  # a first layer whose weights stay under this divides by 255 itself


@dataclass(frozen=True)
class SampleBatch:
    samples: list[Sample]
    inputs: np.ndarray  # uint8 NCHW, as the board would capture them
    dataset: Dataset

    def has_labels_of(self, card: Card) -> bool:
        """Whether the data has labels of the card's kind and names."""
        names = self.dataset.labels
        return card.task == self.dataset.task and bool(names) and set(names) <= set(card.labels)

    def score(self, outputs: np.ndarray, card: Card | None, threshold: float | None = None) -> Scores | None:
        """Score a network's outputs for these pictures, leaving out the unreviewed.

        Args:
            outputs: One for each picture.
            card: What they mean.
            threshold: A detector's. With None, the best is chosen.

        Returns:
            The scores, or None if the pictures have no labels that the card knows.
        """
        reviewed = [sample for sample in self.samples if sample.reviewed]
        if not card or not self.has_labels_of(card) or not has_objects(reviewed):
            return None
        outputs = outputs[[sample.reviewed for sample in self.samples]]
        numbers = np.array([card.labels.index(name) for name in self.dataset.labels])
        if card.task == "classifier":
            return score_classifier([int(numbers[sample.label]) for sample in reviewed], outputs, card.labels)
        samples = [replace(sample, classes=numbers[sample.classes]) for sample in reviewed]
        found = (interpret(out, card, FLOOR, size=sample.size) for out, sample in zip(outputs, samples, strict=True))
        return score_detector(samples, [each for each in found if isinstance(each, Detections)], threshold)


def likely_scalings(network: Network, pixels: str | None) -> list[str]:
    """Keys of `PIXELS`, the likeliest first."""
    possible = [name for name in PIXELS if name != "imagenet" or network.input.channels == 3]
    if pixels and pixels not in possible:
        raise KpukitError(f"This network cannot take pixels as {pixels}. Choose from {', '.join(possible)}.")
    gain = 1.0
    for stage in network.plain.stages:
        gain *= np.median(abs(stage.weights).max(axis=(1, 2, 3)))
        if not stage.copies:
            break
    return [pixels] if pixels else sorted(possible, key=lambda name: not (gain < _FAINT_WEIGHTS and name == "0..255"))


def likely_cards(
    network: Network,
    dataset: Dataset,
    labels: Sequence[str],
    anchors: Sequence[tuple[float, float]],
    reporter: Reporter,
) -> list[Card]:
    """A card for each order that the classes may be in, the likeliest first."""
    output = network.plain.output
    if output.size > output.channels and not anchors and not labels:
        reporter.warn("The network gives a map, so it gets no card. If it is a YOLO detector, give its --anchors.")
        return []
    orders = [tuple(labels or dataset.labels)]
    if anchors and not orders[0]:
        raise KpukitError("The pictures have no labels to name the detector's classes by. Name them with --labels.")
    if not labels and not anchors:
        if dataset.task == "classifier" and len(dataset.labels) == output.size:
            orders.insert(0, tuple(sorted(dataset.labels)))  # as Keras and torchvision number folders: 1, 10, 2
        else:
            reporter.warn(f"The data does not name the network's {output.size} classes. Name them with --labels.")
            orders = [tuple(map(str, range(output.size)))]
    return [new_card(network.input, output, order, anchors) for order in dict.fromkeys(orders)]


def best_convention(
    network: Network, pictures: SampleBatch, scalings: list[str], cards: list[Card]
) -> tuple[str, Card | None]:
    """The scaling and the card under which the float network does best, if labels can tell."""
    best, bar = (scalings[0], cards[0] if cards else None), -1.0
    if cards and cards[0].anchors:  # each picture has many boxes to judge by, and decoding nonsense is slow
        step = -(-len(pictures.samples) // 16)
        pictures = replace(pictures, samples=pictures.samples[::step], inputs=pictures.inputs[::step])
    for pixels in scalings if len(scalings) * len(cards) > 1 else ():
        outputs = network.outputs(pictures.inputs, *PIXELS[pixels])
        for card in cards:
            if (scores := pictures.score(outputs, card)) is None:
                return best
            if (figure := scores.accuracy or scores.map50 or 0) > bar:
                best, bar = (pixels, card), figure + (_CLEAR_GAIN if bar < 0 else 0)
        if bar >= 1:
            break
    return best
