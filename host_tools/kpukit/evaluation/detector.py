"""Scores a detector: mAP by the COCO method, and the counts at the one threshold that the board will use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, overlaps
from kpukit.core.predictions import Detections
from kpukit.data.dataset import Sample
from kpukit.evaluation.coco import precision_by_class
from kpukit.evaluation.scores import Scores, ThresholdCurves, class_score

FLOOR = 0.005  # mAP needs the doubtful boxes too, so decode at this threshold
MATCH_IOU = 0.5
BACKGROUND = -1  # as an index, the last row or column of a confusion matrix
UNPAIRED = -1  # in place of the object of a box that has none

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


def pair(sample: Sample, detections: Detections, threshold: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pair one picture's boxes with its objects.

    Best box first, each takes the free object that it overlaps most: one of its own class if there is one.

    Args:
        sample: The labelled picture. A box that lies only on an ignored object counts neither way.
        detections: Its boxes, best first.
        threshold: Boxes that do not score more are left out.

    Returns:
        The place of each box that counts among `detections`, and that of its object in `sample`, or `UNPAIRED`.
    """
    boxes = np.flatnonzero(detections.scores > threshold)
    iou = overlaps(detections.xyxy[boxes], sample.boxes)
    overlapping = iou >= MATCH_IOU
    same_class = detections.classes[boxes, None] == sample.classes
    preference = np.where(same_class, iou + _OWN_CLASS_BONUS, iou)
    preference = np.where(overlapping & ~sample.ignored, preference, 0)

    objects = np.full(len(boxes), UNPAIRED)
    free = ~sample.ignored
    for row in np.flatnonzero(preference.any(axis=1)):
        among_free = np.where(free, preference[row], 0)
        best = among_free.argmax()
        if among_free[best]:
            objects[row] = best
            free[best] = False

    on_ignored = overlapping[:, sample.ignored].any(axis=1)
    counted = (objects != UNPAIRED) | ~on_ignored
    return boxes[counted], objects[counted]


def match(sample: Sample, detections: Detections, threshold: float) -> Matches:
    """The classes and scores of what `pair` pairs, and of the objects that it leaves over. The arguments are its."""
    boxes, objects = pair(sample, detections, threshold)
    is_paired = objects != UNPAIRED
    truth = np.full(len(boxes), BACKGROUND)
    truth[is_paired] = sample.classes[objects[is_paired]]
    missed = ~sample.ignored
    missed[objects[is_paired]] = False
    miss_count = missed.sum()
    return Matches(
        truth=np.concatenate([truth, sample.classes[missed]]),
        predicted=np.concatenate([detections.classes[boxes], np.full(miss_count, BACKGROUND)]),
        scores=np.concatenate([detections.scores[boxes], np.zeros(miss_count)]),
    )


def match_all(samples: Sequence[Sample], predictions: Sequence[Detections], threshold: float) -> Matches:
    """The matches of many pictures together. Those that score more than any higher threshold are right for it too."""
    by_picture = [match(sample, boxes, threshold) for sample, boxes in zip(samples, predictions, strict=True)]
    return Matches(*map(np.concatenate, zip(*by_picture, strict=True)))


def curves_of(matches: Matches, thresholds: Floats) -> ThresholdCurves:
    """Work out what each threshold would give, from matches that were made at the lowest."""
    is_right = matches.truth == matches.predicted
    answers = np.array([np.count_nonzero(matches.scores > threshold) for threshold in thresholds])
    right = np.array([np.count_nonzero(matches.scores[is_right] > threshold) for threshold in thresholds])
    objects = int(np.count_nonzero(matches.truth != BACKGROUND))
    return ThresholdCurves(
        thresholds,
        precision=np.where(answers > 0, right / np.maximum(answers, 1), np.nan),
        recall=right / max(objects, 1),
        f1=2 * right / np.maximum(answers + objects, 1),
    )


def _best_threshold(samples: Sequence[Sample], predictions: Sequence[Detections], quiet_threshold: float) -> float:
    """The middle of the thresholds whose F1 is about the best, since the very best is luck when pictures are few.

    It is raised to `quiet_threshold` as far as that costs little F1. An empty scene may by chance hold the very
    picture of a plain object, such as a red ball, and no threshold tells those apart.
    """
    f1 = curves_of(match_all(samples, predictions, _THRESHOLDS[0]), _THRESHOLDS).f1
    about_best = _THRESHOLDS[f1 >= f1.max() - _F1_NOISE]
    affordable = _THRESHOLDS[f1 >= f1.max() - _F1_FOR_QUIET]
    middle = about_best[len(about_best) // 2]
    chosen = np.clip(quiet_threshold, middle, affordable[-1])
    return round(float(chosen), 2)
