"""Scores a detector: mAP by the COCO method, and the counts at the one threshold that the board will use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, overlaps
from kpukit.core.predictions import Detections
from kpukit.data.dataset import Sample
from kpukit.evaluation.coco import precision_by_class
from kpukit.evaluation.scores import Scores, class_score

FLOOR = 0.005  # mAP needs the doubtful boxes too, so decode at this threshold
MATCH_IOU = 0.5
BACKGROUND = -1  # as an index, the last row or column of a confusion matrix

_THRESHOLDS = np.arange(15, 100) / 100
_OWN_CLASS_BONUS = 1  # more than any difference in IoU
_F1_NOISE = 0.005
_F1_FOR_QUIET = 0.02  # the most that is given up to find nothing in empty scenes


class Matches(NamedTuple):
    """A row for each box that found an object, each false box, and each object that was missed."""

    truth: NDArray[np.intp]  # the object's class, or BACKGROUND for a false box
    predicted: NDArray[np.intp]  # the box's class, or BACKGROUND for a miss
    scores: Floats  # 0 for a miss


def score_detector(
    samples: Sequence[Sample],
    predictions: Sequence[Detections],
    threshold: float | None = None,
    quiet_threshold: float = 0,
) -> Scores:
    """Compare a detector's boxes with the labelled ones. The arguments are those of `score_predictions`."""
    labels = predictions[0].labels
    if threshold is None:
        threshold = _best_threshold(samples, predictions, quiet_threshold)

    side = len(labels) + 1
    confusion = np.zeros((side, side), np.int64)
    faults = []
    for sample, detections in zip(samples, predictions, strict=True):
        truth, predicted, _ = match(sample, detections, threshold)
        np.add.at(confusion, (truth, predicted), 1)
        mistakes = (truth != predicted).sum()
        faults.append(mistakes / np.sqrt(max(len(truth), 1)))

    shown = [np.unique(sample.classes[~sample.ignored]) for sample in samples]
    picture_counts = np.bincount(np.concatenate(shown), minlength=len(labels))
    classes = []
    curves = {}
    for index, precision in precision_by_class(samples, predictions).items():
        precision_at_iou_50 = precision[0]
        row = class_score(
            labels,
            confusion,
            index,
            images=int(picture_counts[index]),
            map50=float(precision_at_iou_50.mean()),
            map50_95=float(precision.mean()),
        )
        classes.append(row)
        curves[row.label] = precision_at_iou_50
    return Scores(labels, tuple(classes), confusion, np.array(faults), threshold, curves=curves)


def match(sample: Sample, detections: Detections, threshold: float) -> Matches:
    """Pair one picture's boxes with its objects.

    Best box first, each takes the free object that it overlaps most: one of its own class if there is one.

    Args:
        sample: The labelled picture. A box that lies only on an ignored object counts neither way.
        detections: Its boxes, best first.
        threshold: Boxes that do not score more are left out.
    """
    confident = detections.scores > threshold
    classes = detections.classes[confident]
    scores = detections.scores[confident]
    iou = overlaps(detections.xyxy[confident], sample.boxes)
    overlapping = iou >= MATCH_IOU
    same_class = classes[:, None] == sample.classes
    preference = np.where(same_class, iou + _OWN_CLASS_BONUS, iou)
    preference = np.where(overlapping & ~sample.ignored, preference, 0)

    truth = np.full(len(classes), BACKGROUND)
    missed = ~sample.ignored
    for box in np.flatnonzero(preference.any(axis=1)):
        among_free = np.where(missed, preference[box], 0)
        best = among_free.argmax()
        if among_free[best]:
            truth[box] = sample.classes[best]
            missed[best] = False

    on_ignored = overlapping[:, sample.ignored].any(axis=1)
    counted = (truth != BACKGROUND) | ~on_ignored
    miss_count = missed.sum()
    return Matches(
        truth=np.concatenate([truth[counted], sample.classes[missed]]),
        predicted=np.concatenate([classes[counted], np.full(miss_count, BACKGROUND)]),
        scores=np.concatenate([scores[counted], np.zeros(miss_count)]),
    )


def _best_threshold(samples: Sequence[Sample], predictions: Sequence[Detections], quiet_threshold: float) -> float:
    """The middle of the thresholds whose F1 is about the best, since the very best is luck when pictures are few.

    It is raised to `quiet_threshold` as far as that costs little F1. An empty scene may by chance hold the very
    picture of a plain object, such as a red ball, and no threshold tells those apart.
    """
    f1 = _f1_by_threshold(samples, predictions)
    about_best = _THRESHOLDS[f1 >= f1.max() - _F1_NOISE]
    affordable = _THRESHOLDS[f1 >= f1.max() - _F1_FOR_QUIET]
    middle = about_best[len(about_best) // 2]
    chosen = np.clip(quiet_threshold, middle, affordable[-1])
    return round(float(chosen), 2)


def _f1_by_threshold(samples: Sequence[Sample], predictions: Sequence[Detections]) -> Floats:
    lowest = _THRESHOLDS[0]
    by_picture = [match(sample, boxes, lowest) for sample, boxes in zip(samples, predictions, strict=True)]
    truth, predicted, scores = map(np.concatenate, zip(*by_picture, strict=True))
    kept = scores > _THRESHOLDS[:, None]
    right_boxes = (kept & (truth == predicted)).sum(axis=1)
    all_boxes = kept.sum(axis=1)
    objects = (truth != BACKGROUND).sum()
    return 2 * right_boxes / np.maximum(all_boxes + objects, 1)
