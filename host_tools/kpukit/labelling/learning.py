"""Correcting the words' logits by what the objects look like: in people's labels, and in the model's surest boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, overlaps
from kpukit.data.dataset import Sample
from kpukit.labelling.boxes import Boxes, fractions
from kpukit.labelling.evidence import Evidence
from kpukit.labelling.logistic import fit_logistic

BACKGROUND = -1  # as a candidate's class

# A candidate's IoU with a labelled box.
_ON_OBJECT = 0.8
_NEAREST_ON_OBJECT = 0.5  # for the best of them
_OFF_OBJECT = 0.4
_FAR_FROM_FOUND = 0.3

_HARD_BACKGROUND = 10  # candidates from a model-labelled picture: those that score best though they are no box
_RANDOM_BACKGROUND = 10
_PERSON_WEIGHT = 3  # of a person's label, against the model's own
_MOST_BALANCING = 20  # the weight of a rare class's examples, against the commonest's
_PENALTY = 0.7


class Lesson(NamedTuple):
    """Some of one picture's candidates, and what each truly is.

    Attributes:
        evidence: The picture.
        candidates: Their places in it.
        classes: The class of each, or `BACKGROUND`.
        weight: How much each counts.
    """

    evidence: Evidence
    candidates: NDArray[np.intp]
    classes: NDArray[np.intp]
    weight: float


class Corrections(NamedTuple):
    """What was learnt: a column of coefficients for each class, ending in its bias. One with no example has zeros."""

    coefficients: Floats

    def logits(self, evidence: Evidence) -> Floats:
        """The corrected logits of a picture's candidates."""
        return evidence.word_logits + evidence.features @ self.coefficients[:-1] + self.coefficients[-1]


def lesson_from_labels(evidence: Evidence, sample: Sample) -> Lesson:
    """What a person's boxes teach. A candidate that is neither well on an object nor well off teaches nothing."""
    ious = overlaps(evidence.xyxy, fractions(sample))
    best_ious = ious.max(axis=1, initial=0)
    classes = np.full(len(ious), BACKGROUND)
    if len(sample.boxes):
        objects = ious.argmax(axis=1)
        is_nearest = (best_ious == ious.max(axis=0)[objects]) & (best_ious >= _NEAREST_ON_OBJECT)
        on_object = ((best_ious > _ON_OBJECT) | is_nearest) & ~sample.ignored[objects]
        classes[on_object] = sample.classes[objects[on_object]]
    taught = np.flatnonzero((classes != BACKGROUND) | (best_ious < _OFF_OBJECT))
    return Lesson(evidence, taught, classes[taught], _PERSON_WEIGHT)


def lesson_from_boxes(evidence: Evidence, logits: Floats, boxes: Boxes, random: np.random.Generator) -> Lesson:
    """What the model's own sure boxes teach, against candidates that are far from any box, sure or doubtful."""
    far = np.flatnonzero(overlaps(evidence.xyxy, boxes.xyxy).max(axis=1, initial=0) < _FAR_FROM_FOUND)
    hard = far[np.argsort(-logits[far].max(axis=1))[:_HARD_BACKGROUND]]
    background = np.concatenate([hard, random.permutation(far)[:_RANDOM_BACKGROUND]])
    candidates = np.concatenate([boxes.sure.candidates, background])
    classes = np.concatenate([boxes.sure.classes, np.full(len(background), BACKGROUND)])
    return Lesson(evidence, candidates, classes, 1)


def learn(lessons: Sequence[Lesson]) -> Corrections:
    """Fit each class against all else, from at least one lesson."""
    features = np.concatenate([lesson.evidence.features[lesson.candidates] for lesson in lessons])
    word_logits = np.concatenate([lesson.evidence.word_logits[lesson.candidates] for lesson in lessons])
    classes = np.concatenate([lesson.classes for lesson in lessons])
    weights = np.concatenate([np.full(len(lesson.classes), float(lesson.weight)) for lesson in lessons])

    is_object = classes != BACKGROUND
    totals = np.bincount(classes[is_object], weights[is_object], minlength=word_logits.shape[1])
    weights[is_object] *= np.minimum(totals.max() / totals[classes[is_object]], _MOST_BALANCING)
    coefficients = np.zeros((features.shape[1] + 1, len(totals)), np.float32)
    for label in np.flatnonzero(totals):
        coefficients[:, label] = fit_logistic(features, classes == label, weights, word_logits[:, label], _PENALTY)
    return Corrections(coefficients)
