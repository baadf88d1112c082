"""What a network file does not say: how its pixels were scaled, whether its outputs are classes, and in which order.

A wrong guess gives a model that runs and is wrong, so where the data has labels, the usual choices are tried on the
float network.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kpukit.compiler.chain import FILTER_AXES
from kpukit.compiler.networks import Network
from kpukit.compiler.samples import SampleBatch
from kpukit.compiler.teachable import is_teachable
from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset
from kpukit.evaluation.scores import Scores
from kpukit.kmodel.card_fit import new_card

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])

# What a network may take, as the scale and the shift of pixels / 255.
PIXELS: dict[str, tuple[Any, Any]] = {
    "0..1": (1, 0),
    "0..255": (255, 0),
    "-1..1": (2, -1),
    "imagenet": (1 / _IMAGENET_STD, -_IMAGENET_MEAN / _IMAGENET_STD),
}

# Keras's losses, by the names of their functions and of their classes.
_REGRESSION_LOSS = re.compile(r"mse|mae|mape|msle|mean_?(squared|absolute)\w*error|huber(_loss)?|log_?cosh", re.I)
_CLASS_LOSS = re.compile(r"\w*(crossentropy|hinge)", re.I)

_RAW_OUTPUT = "kpukit.load(MODEL).run, or kpu.forward"
_LEAST_SKILL = 0.25  # of the way from guessing to getting every class right. Any trained classifier does better
_CLEAR_GAIN = 0.05  # in accuracy or mAP50, for the labels to overrule the first guess
_SMALL_WEIGHTS = 0.04  # a first layer whose weights stay under this divides by 255 itself
_HIGHEST_SIGNED = 1.5  # a quantised input that reaches further is not -1..1
_HIGHEST_NORMALISED = 3  # nor, past this, imagenet
_DETECTOR_PICTURES = 16  # each has many boxes to judge by, and decoding nonsense is slow


def likely_scalings(network: Network, pixels: str | None) -> list[str]:
    """The keys of `PIXELS` that are worth trying, the likeliest first. If the user gave `pixels`, that alone.

    Raises:
        KpukitError: If the network cannot take `pixels`, or the chip cannot run it.
    """
    possible = list(PIXELS)
    if network.input.channels != 3:
        possible.remove("imagenet")
    if pixels and pixels not in possible:
        raise KpukitError(f"This network cannot take pixels as {pixels}. Choose from {', '.join(possible)}.")
    likeliest = _likeliest_scaling(network)
    if pixels:
        return [pixels]
    if is_teachable(network.plain):  # whatever the input's range, which its older quantised files give wrongly
        return ["-1..1"]
    return sorted(possible, key=lambda scaling: scaling != likeliest)


def likely_cards(
    network: Network,
    dataset: Dataset,
    labels: Sequence[str],
    anchors: Sequence[tuple[float, float]],
    reporter: Reporter,
) -> list[Card]:
    """Make a card for each order that the classes may be in.

    Args:
        network: The float network.
        dataset: Names the classes, if `labels` is empty.
        labels: Those that the user gave.
        anchors: The same.
        reporter: Warned of what the user could add.

    Returns:
        The cards, the likeliest first. There is none for a map with no anchors, or for numbers that may be no classes.

    Raises:
        KpukitError: If the labels and anchors do not fit the network's output.
    """
    output = network.plain.output
    if output.size == 1:  # as a classifier, it would give its one class a score of 1 for every picture
        regression = "The network gives one number, so it is a regression network and has no classes."
        if labels:
            raise KpukitError(f"{regression} Leave `labels` out. If the number is a logit, end it with a sigmoid.")
        reporter.warn(f"{regression} It gets no card: read its number with {_RAW_OUTPUT}.")
        orders = []
    elif labels:
        orders = [tuple(labels)]
    elif anchors:
        if not dataset.labels:
            raise KpukitError("The pictures have no labels to name the detector's classes by. Name them with `labels`.")
        orders = [dataset.labels]
    elif output.area > 1:
        reporter.warn("The network gives a map, so it gets no card. If it is a YOLO detector, give its `anchors`.")
        orders = []
    elif _REGRESSION_LOSS.fullmatch(network.loss) and not network.plain.softmax:
        _warn_of_numbers(network, f"was trained with the loss {network.loss}", reporter)
        orders = []
    elif dataset.task == "classifier" and len(dataset.labels) == output.size:
        text_order = tuple(sorted(dataset.labels))  # as Keras and torchvision number folders: 1, 10, 2
        orders = [text_order] if text_order == dataset.labels else [text_order, dataset.labels]
    elif _is_classifier(network):
        reporter.warn(f"The data does not name the network's {output.size} classes. Name them with `labels`.")
        orders = [tuple(map(str, range(output.size)))]
    else:
        _warn_of_numbers(network, f"ends in no softmax, and the data names no {output.size} classes", reporter)
        orders = []
    return [new_card(network.input, output, order, anchors) for order in orders]


def best_convention(
    network: Network, pictures: SampleBatch, scalings: list[str], cards: list[Card]
) -> tuple[str, Card | None]:
    """The scaling and the card under which the float network does best. Where labels cannot tell, the first of each."""
    if not cards:
        return scalings[0], None
    best = scalings[0], cards[0]
    if len(scalings) == len(cards) == 1:
        return best
    if cards[0].task == "detector":
        pictures = pictures.every(math.ceil(len(pictures.samples) / _DETECTOR_PICTURES))

    to_beat = None
    for pixels in scalings:
        outputs = network.outputs(pictures.inputs, *PIXELS[pixels])
        for card in cards:
            scores = pictures.score(outputs, card)
            if scores is None:
                return best
            figure = scores.accuracy or scores.map50 or 0
            if to_beat is None:
                to_beat = figure + _CLEAR_GAIN
            elif figure > to_beat:
                best, to_beat = (pixels, card), figure
        if to_beat is not None and to_beat >= 1:
            break
    return best


def fits_classes(network: Network, scores: Scores | None, reporter: Reporter) -> bool:
    """Whether a network should keep the classes that it got from the data's folders.

    A regression network may have as many outputs as there are folders. It then tells them apart no better than a guess.

    Args:
        network: The float network.
        scores: Its scores with those classes, if the pictures can give any.
        reporter: Warned if it should not.
    """
    if not scores or scores.accuracy is None or len(scores.classes) < 2 or _is_classifier(network):
        return True
    guessing = 1 / len(scores.labels)
    if scores.overall.recall >= guessing + _LEAST_SKILL * (1 - guessing):
        return True
    _warn_of_numbers(network, "ends in no softmax, and does not tell the data's classes apart", reporter)
    return False


def _is_classifier(network: Network) -> bool:
    """Whether its own file says so. Logits alone look just like a regression network's numbers."""
    return network.plain.softmax or bool(_CLASS_LOSS.fullmatch(network.loss))


def _warn_of_numbers(network: Network, evidence: str, reporter: Reporter) -> None:
    reporter.warn(
        f"The network {evidence}, so it is taken for a regression network. It gets no card: read its "
        f"{network.plain.output.size} numbers with {_RAW_OUTPUT}. "
        "If they are class scores after all, name the classes in their order with `labels`."
    )


def _likeliest_scaling(network: Network) -> str:
    if network.input_range:
        low, high = network.input_range
        if high > _HIGHEST_NORMALISED:
            return "0..255"
        if low < 0:
            return "imagenet" if high > _HIGHEST_SIGNED else "-1..1"
    return "0..255" if _first_gain(network) < _SMALL_WEIGHTS else "0..1"


def _first_gain(network: Network) -> float:
    """The typical largest weight of the first layer that does more than copy, times that of any copies before it."""
    gain = 1.0
    for stage in network.plain.stages:
        largest = abs(stage.weights).max(axis=FILTER_AXES)
        gain *= np.median(largest)
        if not stage.copies:
            break
    return gain
