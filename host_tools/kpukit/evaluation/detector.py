"""Scores a detector: mAP by the COCO method, and the counts at one threshold that the board will live by."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.data.dataset import Sample
from kpukit.detection.decode import overlaps
from kpukit.detection.results import Detections
from kpukit.evaluation.coco import precision_by_class
from kpukit.evaluation.scores import ClassScore, Scores

FLOOR = 0.005  # mAP needs the doubtful boxes too, so decode at this threshold
MATCH_IOU = 0.5
_THRESHOLDS = np.arange(0.15, 0.8, 0.01)


def score_detector(samples: Sequence[Sample], found: Sequence[Detections], threshold: float | None = None) -> Scores:
    """`found` is in each sample's own pixels. With no threshold, the best for these pictures is chosen."""
    labels = found[0].labels
    if threshold is None:
        threshold = _best_threshold(samples, found)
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
    iou = overlaps(found.boxes[sure], sample.boxes)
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


def _best_threshold(samples: Sequence[Sample], found: Sequence[Detections]) -> float:
    """The middle of the thresholds whose F1 is about the best: the very best is luck when pictures are few."""
    pairs = (matches(sample, boxes, _THRESHOLDS[0]) for sample, boxes in zip(samples, found, strict=True))
    truth, said, scores = map(np.concatenate, zip(*pairs, strict=True))
    kept = scores > _THRESHOLDS[:, None]
    f1 = 2 * (kept & (truth == said)).sum(1) / np.maximum(kept.sum(1) + (truth >= 0).sum(), 1)
    good = _THRESHOLDS[f1 >= f1.max() - 0.005]
    return round(float(good[len(good) // 2]), 2)
