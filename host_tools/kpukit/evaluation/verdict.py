"""Whether a trained model is any good, and what would most likely make it better."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kpukit.core.card import Card
from kpukit.core.geometry import placement
from kpukit.core.progress import counted, listed
from kpukit.data.dataset import Sample
from kpukit.evaluation.scores import ClassScore, Scores

Grade = Literal["good", "weak", "bad", "unproven"]

# Skill runs from 0 to 1. It is a detector's mAP50, or how far a classifier's mean recall is from guessing to perfect.
_BAD_SKILL = {"detector": 0.3, "classifier": 0.5}
_GOOD_SKILL = {"detector": 0.7, "classifier": 0.8}
_OFTEN_MISSED = 0.5  # a class with less AP50 or recall than this
_FEWEST_INSTANCES = 4  # of a class, for its own figure to count against the model
_FEWEST_PICTURES = 10  # for a good score to mean something
_FEW_EXAMPLES = 30  # of a class, in training
_SMALL = 12  # pixels across, at the size that the network works at
_MOSTLY_BARS = 0.6  # a picture that fills less of the model's view than this
_CONFUSED_SHARE = 0.2  # of two classes' objects, taken for each other
_FEWEST_CONFUSIONS = 3
_MOST_REMEDIES = 3
_MOST_NAMED = 4

_TRAIN_LONGER = "It trained only briefly. Leave out `epochs` and `minutes`, or give more."
_ADD_PICTURES = "Add more pictures of every class, taken at other times and places, and train again."
_CHECK_LABELS = "Look for wrong or missing labels among the report's worst pictures, then add more varied pictures."


@dataclass(frozen=True)
class RunVerdict:
    """What a run came to, in plain words.

    Attributes:
        grade: "good", "weak" or "bad". It is "unproven" where there are no fair pictures, or too few, to tell.
        summary: The same as a sentence.
        remedies: What to try next, with the likeliest to help first.

    Example:
        >>> verdict = kpukit.train("photos").verdict
        >>> if verdict.grade != "good":
        ...     print(verdict.summary, *verdict.remedies)
    """

    grade: Grade
    summary: str
    remedies: tuple[str, ...] = ()


def judge(scores: Scores, card: Card, training: Sequence[Sample], shrink: int = 1, hurried: bool = False) -> RunVerdict:
    """Weigh a run's evidence.

    Args:
        scores: The kmodel's, on its validation pictures. They may be of no pictures.
        card: The model's card.
        training: The pictures that it learnt from.
        shrink: How many of the input's pixels a side the network takes as one.
        hurried: Whether it trained for much less than the recipe would have.

    Returns:
        The grade, a sentence, and for a model that is not good, what to try.
    """
    if not scores.images:
        return RunVerdict("unproven", "Nobody can tell yet whether this model works: it has no honest score.")
    shown = np.concatenate([sample.shown for sample in training])
    example_counts = np.bincount(shown, minlength=len(card.labels))
    taught_classes = int(np.count_nonzero(example_counts))
    failure = _failure(scores, card, taught_classes)
    if failure is None:
        return _success(scores, taught_classes)

    weak_classes = _weak_classes(scores, card)
    possible = [
        _small_objects(card, training, weak_classes, shrink),
        _TRAIN_LONGER if hurried else None,
        _few_examples(card, example_counts.tolist(), weak_classes),
        _grey_bars(card, training),
        _confused_pair(scores),
    ]
    remedies = [remedy for remedy in possible if remedy] or [_CHECK_LABELS]
    summary = failure.summary
    if scores.basis == "agreement":
        summary += " That is judged by model-labelled boxes, which may be wrong themselves."
    return RunVerdict(failure.grade, summary, tuple(remedies[:_MOST_REMEDIES]))


def _failure(scores: Scores, card: Card, taught_classes: int) -> RunVerdict | None:
    """The verdict on a model that scores badly, or None if it scores well."""
    skill = _skill(scores, taught_classes)
    if skill < _BAD_SKILL[card.task] or not scores.overall.recall:
        fault = "it misses or misplaces most objects" if card.anchors else "it is wrong far too often"
        return RunVerdict("bad", f"This model is bad: {fault}. Do not rely on it.")
    judged = [row for row in scores.classes if row.instances >= _FEWEST_INSTANCES]
    often_missed = [row.label for row in judged if _class_figure(row) < _OFTEN_MISSED]
    if often_missed:
        return RunVerdict("weak", f"This model is weak: it often misses {listed(often_missed, _MOST_NAMED)}.")
    if skill < _GOOD_SKILL[card.task]:
        return RunVerdict("weak", "This model is weak: it has learnt something, but makes many mistakes.")
    return None


def _success(scores: Scores, taught_classes: int) -> RunVerdict:
    """The verdict on a model that scores well, which depends on how far the score can be trusted."""
    if scores.basis == "agreement":
        return RunVerdict("unproven", "This model agrees well with the labelling model, but both could be wrong.")
    if scores.basis != "held-out":
        return RunVerdict("unproven", "This model scores well, but perhaps on pictures that it has learnt.")
    most_classes_scored = len(scores.classes) > taught_classes / 2
    if scores.images < _FEWEST_PICTURES or not most_classes_scored:
        evidence = f"{counted(scores.images, 'picture')} of {counted(len(scores.classes), 'class')}"
        summary = f"This model scores well, but on too little to be sure: {evidence}."
        return RunVerdict("unproven", summary, (_ADD_PICTURES,))
    return RunVerdict("good", "This model is good on pictures like these.")


def _class_figure(row: ClassScore) -> float:
    return row.recall if row.map50 is None else row.map50


def _skill(scores: Scores, taught_classes: int) -> float:
    if scores.map50 is not None:
        return scores.map50
    chance = 1 / max(taught_classes, 2)
    return (scores.overall.recall - chance) / (1 - chance)


def _weak_classes(scores: Scores, card: Card) -> list[int]:
    """The numbers of the classes that are not good, or else of the worst one."""
    worst = min(map(_class_figure, scores.classes))
    limit = max(worst, _GOOD_SKILL[card.task])
    weak = [row for row in scores.classes if _class_figure(row) <= limit]
    return [card.labels.index(row.label) for row in weak]


def _small_objects(card: Card, training: Sequence[Sample], weak_classes: list[int], shrink: int) -> str | None:
    _, _, view_width, _ = card.crop
    scale = card.input_size[0] / view_width / shrink
    areas = np.concatenate([sample.camera_sizes.prod(axis=1) for sample in training])
    sizes = np.sqrt(areas) * scale
    classes = np.concatenate([sample.classes for sample in training])
    small = []
    for label in weak_classes:
        if label not in classes:
            continue
        typical_size = float(np.median(sizes[classes == label]))
        if typical_size < _SMALL:
            small.append(f"{card.labels[label]} ({typical_size:.0f} pixels)")
    if not small:
        return None
    or_larger = ', or train with `img="320x240"`' if scale < 1 else ""
    return (
        f"The objects are too small as the network sees them: {listed(small, _MOST_NAMED)}. "
        f"Take the pictures from nearer, or crop them{or_larger}."
    )


def _few_examples(card: Card, example_counts: list[int], weak_classes: list[int]) -> str | None:
    rarest_first = sorted((example_counts[label], card.labels[label]) for label in weak_classes)
    rare = [f"{name} ({count})" for count, name in rarest_first if count < _FEW_EXAMPLES]
    if not rare:
        return None
    return f"There are too few examples to learn from: {listed(rare, _MOST_NAMED)}. Collect 50 or more of each."


def _grey_bars(card: Card, training: Sequence[Sample]) -> str | None:
    _, _, view_width, view_height = card.crop
    _, _, widths, heights = np.array([placement(sample.size) for sample in training]).T
    filled = np.minimum(widths / view_width, 1) * np.minimum(heights / view_height, 1)
    typical_share = float(np.median(filled))
    if typical_share >= _MOSTLY_BARS:
        return None
    shape = "portrait" if np.median(heights - widths) > 0 else "very wide"
    return (
        f"Most pictures are {shape}, so {1 - typical_share:.0%} of what the model sees is grey bars. "
        "Take them in landscape, or crop them to 4:3."
    )


def _confused_pair(scores: Scores) -> str | None:
    count = len(scores.labels)
    taken_for = scores.confusion[:count, :count]
    confusions = np.triu(taken_for + taken_for.T, 1)  # either way round, and once for each pair
    instances = scores.confusion[:count].sum(axis=1)
    pair_instances = instances[:, None] + instances
    frequent = (confusions >= _FEWEST_CONFUSIONS) & (confusions >= _CONFUSED_SHARE * pair_instances)
    if not frequent.any():
        return None
    pair = np.unravel_index(np.where(frequent, confusions, 0).argmax(), confusions.shape)
    one, other = (scores.labels[index] for index in pair)
    return (
        f"It confuses {one} with {other} ({confusions[pair]} times in {pair_instances[pair]}). "
        "Check their labels, add pictures that show the difference, or make them one class."
    )
