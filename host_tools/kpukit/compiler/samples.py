"""The pictures that a user's own network is calibrated on, and those that it is compared and scored on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from kpukit.core.card import Card
from kpukit.core.errors import NoLabels
from kpukit.core.geometry import FRAME_SIZE
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import Reporter
from kpukit.data.classes import UNKNOWN, class_numbers, renumbered
from kpukit.data.dataset import Dataset, Sample, has_objects
from kpukit.data.holdout import Scan
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.data.survey import survey
from kpukit.evaluation.detector import FLOOR
from kpukit.evaluation.scores import Scores
from kpukit.evaluation.scoring import score_predictions
from kpukit.inference.capture import capture
from kpukit.inference.decode import interpret
from kpukit.kmodel.card_fit import new_card
from kpukit.kmodel.shapes import Shape
from kpukit.media.camera import to_frame

NO_SPLIT = (
    "No honest score can be had, as the data has no val or test split and the network may have learnt all of it. "
    "To get one, run `kpukit eval MODEL NEW_FOLDER` on pictures that it was not trained on."
)

_PICTURES = 128  # to calibrate on, and as many again to compare on
_SMALL_PICTURES = 512  # the same, for a small input
_SMALL_AREA = 64 * 64


class ScoringSplit(NamedTuple):
    """The pictures that can judge a network which was trained on "train".

    Attributes:
        name: "val" or "test", or empty if neither has such pictures.
        samples: Those of its pictures that are no copies of training pictures.
        remark: What was left out, or why there is nothing.
    """

    name: str
    samples: list[Sample]
    remark: str


@dataclass(frozen=True)
class SampleBatch:
    """Some pictures of a data set, read and ready for a network.

    Attributes:
        samples: The pictures' files and labels.
        inputs: uint8 NCHW, as the board would capture them.
        dataset: Where they come from.
    """

    samples: list[Sample]
    inputs: np.ndarray
    dataset: Dataset

    def every(self, step: int) -> Self:
        """A smaller batch, of one picture in each `step`."""
        return replace(self, samples=self.samples[::step], inputs=self.inputs[::step])

    def has_labels_of(self, card: Card) -> bool:
        """Whether the data has labels for the card's task, and the card has a class for each."""
        if card.task != self.dataset.task or not self.dataset.labels:
            return False
        return UNKNOWN not in class_numbers(self.dataset.labels, card.labels)

    def score(self, outputs: np.ndarray, card: Card | None, threshold: float | None = None) -> Scores | None:
        """Score a network's outputs for these pictures, leaving out the unreviewed.

        Args:
            outputs: One for each picture.
            card: What they mean.
            threshold: A detector's. With None, the best is chosen.

        Returns:
            The scores, or None if the pictures have no labels that the card knows.
        """
        if not card or not self.has_labels_of(card):
            return None
        numbers = class_numbers(self.dataset.labels, card.labels)
        samples, predictions = [], []
        for sample, output in zip(self.samples, outputs, strict=True):
            in_card_order = renumbered(sample, numbers)
            if in_card_order and sample.reviewed:
                samples.append(in_card_order)
                predictions.append(interpret(output, card, FLOOR, size=sample.size))
        if not has_objects(samples):
            return None
        return score_predictions(samples, predictions, threshold)


def open_data(data: Path, unlabelled_as_background: bool, reporter: Reporter) -> Dataset:
    """Load a data set, or take a folder or a zip of pictures with no labels as one.

    Raises:
        KpukitError: If it holds no pictures, or labels that cannot be used.
    """
    try:
        dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background, reporter=reporter)
    except NoLabels:
        reporter.say(f"{data} has no labels to score by, so its pictures are used alone.")
        samples = [Sample(path, FRAME_SIZE) for path in survey(data).tree.pictures]
        return Dataset("classifier", "pictures", data, (), {"train": samples})
    report_problems(dataset, reporter)
    return dataset


def scoring_split(dataset: Dataset, reporter: Reporter) -> ScoringSplit:
    """Choose the val split to score on, or else the test split."""
    remark = NO_SPLIT
    for name in ("val", "test"):
        if name not in dataset.splits:
            continue
        scan = Scan.of(dataset, ("train", name), reporter)
        splits = scan.dataset.splits
        sifted = scan.sift(splits.get(name, []), splits.get("train", []))
        remark = sifted.remark
        if sifted.scorable:
            return ScoringSplit(name, sifted.scorable, remark)
    return ScoringSplit("", [], remark)


def read_batches(
    dataset: Dataset, split: ScoringSplit, shape: Shape, reporter: Reporter
) -> tuple[SampleBatch, SampleBatch]:
    """Read pictures for a network whose input has `shape`.

    Returns:
        Some of the first split to calibrate on, and some of `split` to compare on. If that is empty, the two take the
        first split's pictures by turns.
    """
    first_split = next(iter(dataset.splits.values()))
    if split.samples:
        calibration, comparison = first_split, split.samples
    else:
        calibration = first_split[::2]
        comparison = first_split[1::2] or first_split
    with reporter.task("Reading pictures"):
        return _read_batch(dataset, calibration, shape), _read_batch(dataset, comparison, shape)


def _read_batch(dataset: Dataset, samples: list[Sample], shape: Shape) -> SampleBatch:
    """Read as many as are needed, spread evenly over the list."""
    most = _SMALL_PICTURES if shape.area <= _SMALL_AREA else _PICTURES
    places = np.linspace(0, len(samples) - 1, min(most, len(samples)))
    chosen = [samples[int(place)] for place in places]
    card = new_card(shape, Shape(1), ["any"])  # only its capture matters
    inputs = on_all_cores(lambda sample: capture(to_frame(sample.read()), card), chosen)
    return SampleBatch(chosen, np.array(list(inputs)), dataset)
