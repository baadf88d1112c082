"""Scores a detector: mAP by the COCO method, and the counts at one threshold that the board will live by."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import overlaps
from kpukit.core.predictions import Detections
from kpukit.data.dataset import Sample
from kpukit.evaluation.coco import precision_by_class
from kpukit.evaluation.scores import ClassScore, Scores

FLOOR = 0.005  # mAP needs the doubtful boxes too, so decode at this threshold
MATCH_IOU = 0.5
_THRESHOLDS = np.arange(15, 100) / 100
_F1_NOISE = 0.005
_F1_FOR_QUIET = 0.02  # the most that is given up to find nothing in empty scenes


def score_detector(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    threshold: float | None = None,
    quiet: float = 0,
) -> Scores:
    """Compare a detector's boxes with the labelled ones.

    Args:
        samples: At least one picture, with its labels.
        found: The boxes for each, in its own pixels, decoded at `FLOOR`.
        threshold: For precision, recall and the confusion matrix. With None, the best for these pictures is chosen.
        quiet: The threshold above which the model finds nothing in empty scenes. The choice leans towards it.

    Returns:
        The figures of each class that has an object to find.
    """
    labels = found[0].labels
    if threshold is None:
        threshold = _best_threshold(samples, found, quiet)
    background = len(labels)
    confusion = np.zeros((background + 1, background + 1), np.int64)
    faults = []
    for sample, boxes in zip(samples, found, strict=True):
        truth, said, _ = matches(sample, boxes, threshold)
        np.add.at(confusion, (truth, said), 1)
        faults.append((truth != said).sum() / np.sqrt(max(len(truth), 1)))

    precision = precision_by_class(samples, found)
    pictures = np.bincount(np.concatenate([np.unique(s.classes[~s.ignored]) for s in samples]), minlength=background)
    classes = tuple(
        ClassScore(
            labels[index],
            int(pictures[index]),
            int(confusion[index].sum()),
            float(confusion[index, index] / max(confusion[:, index].sum(), 1)),
            float(confusion[index, index] / confusion[index].sum()),
            float(precision[index][0].mean()),
            float(precision[index].mean()),
        )
        for index in precision
    )
    curves = {labels[index]: precision[index][0] for index in precision}
    return Scores(labels, classes, confusion, np.array(faults), threshold, curves=curves)


def matches(sample: Sample, found: Detections, threshold: float) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """True class, said class and score of each match, false box and miss. -1 is background."""
    sure = found.scores > threshold
    classes = found.classes[sure]
    iou = overlaps(found.xyxy[sure], sample.boxes)
    # Best box first, each takes the free object that suits it most: of its own class if there is one.
    suitability = np.where(iou >= MATCH_IOU, iou + (classes[:, None] == sample.classes), 0) * ~sample.ignored
    truth, missed = np.full(len(classes), -1), ~sample.ignored
    for index in np.flatnonzero(suitability.any(1)):
        best = (suitability[index] * missed).argmax()
        if missed[best] and suitability[index, best]:
            truth[index], missed[best] = sample.classes[best], False
    counted = (truth >= 0) | ~(iou[:, sample.ignored] >= MATCH_IOU).any(1)
    return (
        np.concatenate([truth[counted], sample.classes[missed]]),
        np.concatenate([classes[counted], np.full(missed.sum(), -1)]),
        np.concatenate([found.scores[sure][counted], np.zeros(missed.sum())]),
    )


def _best_threshold(samples: Sequence[Sample], found: Sequence[Detections], quiet: float) -> float:
    """The middle of the thresholds whose F1 is about the best, since the very best is luck when pictures are few.

    It is raised to `quiet` as far as that costs little F1. An empty scene may by chance hold the very picture of a
    plain object, such as a red ball, and no threshold tells those apart.
    """
    pairs = (matches(sample, boxes, _THRESHOLDS[0]) for sample, boxes in zip(samples, found, strict=True))
    truth, said, scores = map(np.concatenate, zip(*pairs, strict=True))
    kept = scores > _THRESHOLDS[:, None]
    f1 = 2 * (kept & (truth == said)).sum(1) / np.maximum(kept.sum(1) + (truth >= 0).sum(), 1)
    good = _THRESHOLDS[f1 >= f1.max() - _F1_NOISE]
    middle = good[len(good) // 2]
    highest = _THRESHOLDS[f1 >= f1.max() - _F1_FOR_QUIET][-1]
    return round(float(np.clip(quiet, middle, highest)), 2)
