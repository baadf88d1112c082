"""Which few pictures matter most: of people's, to learn from, and of the others, for a person to label next."""

from collections.abc import Sequence

import numpy as np

from kpukit.core.geometry import Floats
from kpukit.data import likeness
from kpukit.data.agreement import can_spare_some
from kpukit.data.dataset import Sample
from kpukit.data.splits import hold_out
from kpukit.labelling.boxes import Boxes
from kpukit.labelling.evidence import Evidence

MOST_EXAMPLES = 60  # more take time and add little
NEXT_TO_LABEL = 10
_DOUBTFUL_AT_MOST = 0.5  # the doubt that a doubtful box gives its picture
_BOXES_IN_LOOK = 5
_LEAST_WORTH = 0.3  # of a picture of which the model is sure, against 1 more for one of which it is not


def examples_among(train: Sequence[Sample], unlabelled: int) -> list[Sample]:
    """Choose the labelled pictures that the labelling model learns from. None of them will score a run.

    Args:
        train: The labelled pictures of the training split.
        unlabelled: How many pictures are to be labelled from words.

    Returns:
        At most `MOST_EXAMPLES` of people's, with each class among them.
    """
    by_people = [sample for sample in train if sample.reviewed]
    if by_people and can_spare_some(len(by_people), unlabelled):
        held = hold_out(likeness.thumbnails(by_people, [], detail=likeness.FINE))
        by_people = [sample for sample in by_people if sample not in held]
    if len(by_people) <= MOST_EXAMPLES:
        return by_people

    shuffled = [by_people[index] for index in np.random.default_rng(0).permutation(len(by_people))]
    earlier_of_class: dict[int, int] = {}
    ranks = {}  # the first picture of each class comes before the second of any
    for sample in shuffled:
        shown = set(sample.classes.tolist()) or {-1}
        ranks[sample] = min(earlier_of_class.get(label, 0) for label in shown)
        earlier_of_class.update({label: earlier_of_class.get(label, 0) + 1 for label in shown})
    return sorted(shuffled, key=ranks.__getitem__)[:MOST_EXAMPLES]


def doubt_of(boxes: Boxes) -> float:
    """How likely a picture's boxes are to be wrong, from 0 to 1. With no sure box it is from 1 to 2."""
    best_doubtful = boxes.scores[boxes.doubtful].max(initial=0)
    if boxes.doubtful.all():
        return 1 + float(best_doubtful)
    return float(max(1 - boxes.sure.scores.min(), min(best_doubtful, _DOUBTFUL_AT_MOST)))


def look_of(evidence: Evidence, boxes: Boxes) -> Floats:
    """What a picture's best few boxes look like, together."""
    scores = boxes.scores[:_BOXES_IN_LOOK]
    if not len(scores):
        return evidence.features.mean(axis=0, dtype=np.float32)
    return scores @ evidence.features[boxes.candidates[:_BOXES_IN_LOOK]].astype(np.float32) / scores.sum()


def next_to_label(looks: Floats, doubts: Floats, labelled_looks: Floats) -> list[int]:
    """Choose pictures that each stand for many of which the model is unsure, and that no labelled picture is like.

    Args:
        looks: A row from `look_of` for each unlabelled picture.
        doubts: What `doubt_of` gave for each.
        labelled_looks: A row for each picture that a person has labelled.

    Returns:
        The places of up to `NEXT_TO_LABEL`, the most useful first.
    """
    every = np.concatenate([looks, labelled_looks]) - looks.mean(axis=0)
    every /= np.linalg.norm(every, axis=1, keepdims=True) + 1e-9
    likenesses = (every[: len(looks)] @ every.T).clip(0) ** 2
    covered = likenesses[:, len(looks) :].max(axis=1, initial=0)
    worth = _LEAST_WORTH + np.minimum(doubts, 1)

    chosen: list[int] = []
    for _ in range(min(NEXT_TO_LABEL, len(looks))):
        gains = worth @ (likenesses[:, : len(looks)] - covered[:, None]).clip(0)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, likenesses[:, chosen[-1]])
    return chosen
