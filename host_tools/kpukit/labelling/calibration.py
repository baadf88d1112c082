"""Fitting the model's boxes to the way that a person drew the examples: how large, and how many in a crowd."""

from collections.abc import Sequence

import numpy as np

from kpukit.core.geometry import Floats, overlaps
from kpukit.data.dataset import Sample
from kpukit.labelling.boxes import Boxes, fractions

_SAME_OBJECT = 0.3  # IoU. It is low, since the boxes that most need resizing overlap least
_FEWEST_PAIRS = 5
_STANDARD_ERRORS = 2.5  # by which a difference in size must stand out, not to be taken for chance
_CROWD = 4  # objects of a class in the average example
_MOST_LOWERED = 0.3  # of a threshold


def size_factors(examples: Sequence[Sample], found: Sequence[Boxes], classes: int) -> Floats:
    """How many times wider and taller people's boxes are than the model's, with a row for each class.

    Args:
        examples: Pictures that people labelled.
        found: The model's boxes in each.
        classes: How many there are.

    Returns:
        The factors, which are 1 where there is no clear difference.
    """
    log_ratios: list[list[Floats]] = [[] for _ in range(classes)]
    for sample, boxes in zip(examples, found, strict=True):
        drawn = fractions(sample)
        are_paired = (overlaps(drawn, boxes.xyxy) > _SAME_OBJECT) & (sample.classes[:, None] == boxes.classes)
        for index in np.flatnonzero(are_paired.any(axis=1) & ~sample.ignored):
            best = boxes.xyxy[are_paired[index].argmax()]
            ratios = (drawn[index, 2:] - drawn[index, :2]) / (best[2:] - best[:2])
            log_ratios[sample.classes[index]].append(np.log(ratios))

    factors = np.ones((classes, 2))
    for label, pairs in enumerate(log_ratios):
        if len(pairs) >= _FEWEST_PAIRS:
            typical = np.median(pairs, axis=0)
            standard_error = np.std(pairs, axis=0, ddof=1) / np.sqrt(len(pairs))
            factors[label] = np.where(abs(typical) > _STANDARD_ERRORS * standard_error, np.exp(typical), 1)
    return factors


def resized(boxes: Boxes, factors: Floats) -> Boxes:
    """Stretch each box about its centre by its class's factors, as far as the picture's edges."""
    centres = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2
    halves = (boxes.xyxy[:, 2:] - centres) * factors[boxes.classes]
    return boxes._replace(xyxy=np.hstack([centres - halves, centres + halves]).clip(0, 1))


def lowered_for_crowds(thresholds: Floats, examples: Sequence[Sample], proposals: Sequence[Boxes]) -> Floats:
    """Lower the threshold of a class that comes in crowds, until pictures have as many of it as the examples do.

    The usual threshold follows each picture's best box, and most boxes in a crowd score far less than that.
    """
    if not examples:
        return thresholds
    drawn = np.bincount(np.concatenate([sample.classes for sample in examples]), minlength=len(thresholds))
    lowered = thresholds.copy()
    for label in np.flatnonzero(drawn >= _CROWD * len(examples)):
        scores = [boxes.scores[boxes.classes == label] for boxes in proposals]
        showing = sum((own >= thresholds[label]).any() for own in scores)
        expected = round(showing * drawn[label] / len(examples))
        least_expected = np.sort(np.concatenate(scores))[::-1][:expected].min(initial=thresholds[label])
        lowered[label] = max(least_expected, _MOST_LOWERED * thresholds[label])
    return lowered
