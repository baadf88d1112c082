"""Notices when a model's labels are in another order than the one that it was trained with.

Labels are copied by hand from script to script, and nothing in a kmodel says which is which. The sign is a confusion
matrix with one strong cell in each row, away from the diagonal.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kpukit.core.predictions import Detections, Prediction
from kpukit.core.shell import quoted
from kpukit.data.dataset import Sample
from kpukit.evaluation.scores import Scores
from kpukit.evaluation.scoring import score_predictions

_LEAST_GAIN = 0.2  # in accuracy or mAP50
_LEAST_FIGURE = 0.6  # of the accuracy under the other order; the best order of a useless model's labels gets less
_FEWEST_MENDED = 5  # pictures or objects; on fewer, some order fits by luck
_MENDED_PER_MOVE = 2


def better_order(
    scores: Scores, samples: Sequence[Sample], predictions: Sequence[Prediction], own_threshold: float
) -> str | None:
    """Find out whether the model would score far better with its labels in another order.

    Args:
        scores: What it scored as it is.
        samples: The pictures of those scores.
        predictions: What it made of each.
        own_threshold: Its card's. At one that the user is trying out, the boxes may be too few or too wild to tell.

    Returns:
        What to tell the user, with both figures and the other order. None if no order is far better.
    """
    if scores.accuracy is None and scores.threshold != own_threshold:
        scores = score_predictions(samples, predictions, own_threshold)
    count = len(scores.labels)
    confusion = scores.confusion[:count, :count]  # without a detector's misses and false boxes
    true_classes = _likeliest_classes(confusion)
    outputs = np.arange(count)
    right = int(confusion[true_classes, outputs].sum())
    mended = right - int(confusion.trace())
    moved = int(((true_classes != outputs) & confusion.any(axis=0)).sum())
    is_by_luck = mended < max(_FEWEST_MENDED, _MENDED_PER_MOVE * moved) or len(scores.classes) < 2
    if is_by_luck or right < _LEAST_FIGURE * confusion.sum():
        return None

    renamed = [_renamed(prediction, true_classes) for prediction in predictions]
    other = score_predictions(samples, renamed, scores.threshold)
    if _figure(other) - _figure(scores) < _LEAST_GAIN:
        return None
    if scores.accuracy is None:
        figures = f"mAP50 is {_figure(scores):.3f}, where another order gives {_figure(other):.3f}"
    else:
        figures = f"accuracy is {_figure(scores):.1%}, where another order gives {_figure(other):.1%}"
    order = ",".join(scores.labels[index] for index in true_classes)
    return (
        f"The model's labels seem to be in the wrong order: {figures}. If the pictures' own labels are right, "
        f"correct it: kpukit card MODEL --labels {quoted(order)} --out NEW.kmodel"
    )


def _likeliest_classes(confusion: NDArray[np.int64]) -> NDArray[np.intp]:
    """The true class of each of the model's outputs. The largest counts are paired first, and ties stay in place."""
    count = len(confusion)
    weights = 2 * confusion + np.eye(count, dtype=np.int64)
    true_classes = np.zeros(count, np.intp)
    for _ in range(count):
        truth, output = np.unravel_index(weights.argmax(), weights.shape)
        true_classes[output] = truth
        weights[truth, :] = weights[:, output] = -1
    return true_classes


def _renamed(prediction: Prediction, true_classes: NDArray[np.intp]) -> Prediction:
    if isinstance(prediction, Detections):
        return replace(prediction, classes=true_classes[prediction.classes])
    return replace(prediction, scores=prediction.scores[true_classes.argsort()])


def _figure(scores: Scores) -> float:
    return scores.accuracy if scores.accuracy is not None else scores.map50 or 0.0
