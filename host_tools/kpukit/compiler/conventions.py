"""What a network file does not say: how its pixels were scaled, and in which order its classes come.

Getting either wrong gives a model that runs and is wrong, so where the data has labels, the usual choices are tried on
the float network.
"""

import math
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
from kpukit.kmodel.card import new_card

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])

# What a network may take, as the scale and the shift of pixels / 255.
PIXELS: dict[str, tuple[Any, Any]] = {
    "0..1": (1, 0),
    "0..255": (255, 0),
    "-1..1": (2, -1),
    "imagenet": (1 / _IMAGENET_STD, -_IMAGENET_MEAN / _IMAGENET_STD),
}

_RAW_OUTPUT = "kpukit.load(MODEL).run, or kpu.forward"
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
        The cards, the likeliest first. There is none for a regression network, or a map with no anchors.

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
    elif network.regression_loss and not network.plain.softmax:
        reporter.warn(
            f"The network was trained with the loss {network.regression_loss}, so it is a regression network and has "
            f"no classes. It gets no card: read its {output.size} numbers with {_RAW_OUTPUT}. "
            "If they are class scores after all, name the classes with `labels`."
        )
        orders = []
    elif dataset.task == "classifier" and len(dataset.labels) == output.size:
        text_order = tuple(sorted(dataset.labels))  # as Keras and torchvision number folders: 1, 10, 2
        orders = [text_order] if text_order == dataset.labels else [text_order, dataset.labels]
    else:
        advice = f"The data does not name the network's {output.size} classes. Name them with `labels`."
        if not network.plain.softmax:
            advice += f" If it is a regression network, pass over its card, and read its numbers with {_RAW_OUTPUT}."
        reporter.warn(advice)
        orders = [tuple(map(str, range(output.size)))]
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


def _likeliest_scaling(network: Network) -> str:
    if is_teachable(network.plain):  # before the range, which its older quantised files give wrongly
        return "-1..1"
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
