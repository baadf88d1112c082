"""Whether a trained model is any good, and what would most likely make it better."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kpukit.core.card import Card
from kpukit.core.geometry import placement
from kpukit.core.progress import counted
from kpukit.data.dataset import Sample
from kpukit.evaluation.scores import ClassScore, Scores

Grade = Literal["good", "weak", "bad", "unproven"]

# Skill runs from 0 to 1. It is a detector's mAP50, or how far a classifier's mean recall is from guessing to perfect.
_BAD = {"detector": 0.3, "classifier": 0.5}
_GOOD = {"detector": 0.7, "classifier": 0.8}
_FAILING = 0.5  # a class with less AP50 or recall than this is often missed
_FEWEST_SIGHTINGS = 4  # of a class, for its own figure to count against the model
_FEWEST_PICTURES = 10  # for a good score to mean something
_FEW_EXAMPLES = 30  # of a class, in training
_SMALL = 12  # pixels across, at the size that the network works at
_MOSTLY_BARS = 0.6  # a picture that fills less of the model's view than this
_CONFUSED = 0.2  # of two classes' objects, taken for each other
_MOST_REMEDIES = 3
_MOST_NAMED = 4


@dataclass(frozen=True)
class Verdict:
    """What a run came to, in plain words."""

    grade: Grade  # "unproven" where there are no fair pictures, or too few, to tell
    summary: str
    remedies: tuple[str, ...] = ()  # the likeliest first


def judge(scores: Scores, card: Card, training: Sequence[Sample], shrink: int = 1, hurried: bool = False) -> Verdict:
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
        return Verdict("unproven", "Nobody can tell yet whether this model works: it has no honest score.")
    examples = np.bincount(np.concatenate([sample.shown for sample in training]), minlength=len(card.labels))
    taught = int(np.count_nonzero(examples))
    skill = _skill(scores, taught)
    failing = [row.label for row in scores.classes if _figure(row) < _FAILING and row.instances >= _FEWEST_SIGHTINGS]
    grade: Grade
    if skill < _BAD[card.task] or not scores.overall.recall:
        fault = "it misses or misplaces most objects" if card.anchors else "it is wrong far too often"
        grade, summary = "bad", f"This model is bad: {fault}. Do not rely on it."
    elif failing:
        grade, summary = "weak", f"This model is weak: it often misses {_listed(failing)}."
    elif skill < _GOOD[card.task]:
        grade, summary = "weak", "This model is weak: it has learnt something, but makes many mistakes."
    elif scores.basis != "held-out":
        return Verdict("unproven", "This model scores well, but perhaps on pictures that it has learnt.")
    elif scores.images < _FEWEST_PICTURES or 2 * len(scores.classes) <= taught:
        evidence = f"{counted(scores.images, 'picture')} of {counted(len(scores.classes), 'class')}"
        remedy = "Add more pictures of every class, taken at other times and places, and train again."
        return Verdict("unproven", f"This model scores well, but on too little to be sure: {evidence}.", (remedy,))
    else:
        return Verdict("good", "This model is good on pictures like these.")

    worst = min(map(_figure, scores.classes))
    weak = [card.labels.index(row.label) for row in scores.classes if _figure(row) <= max(worst, _GOOD[card.task])]
    remedies = [
        _small_objects(card, training, weak, shrink),
        "It trained only briefly. Leave out --epochs and --minutes, or give more." if hurried else None,
        _few_examples(card, examples.tolist(), weak),
        _bars(card, training),
        _confused_pair(scores),
    ]
    general = "Look for wrong or missing labels among the report's worst pictures, then add more varied pictures."
    return Verdict(grade, summary, tuple(filter(None, remedies))[:_MOST_REMEDIES] or (general,))


def _figure(row: ClassScore) -> float:
    return row.recall if row.map50 is None else row.map50


def _skill(scores: Scores, taught: int) -> float:
    if scores.map50 is not None:
        return scores.map50
    chance = 1 / max(taught, 2)
    return (scores.overall.recall - chance) / (1 - chance)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _small_objects(card: Card, training: Sequence[Sample], weak: list[int], shrink: int) -> str | None:
    scale = card.input_size[0] / card.crop[2] / shrink
    sizes = np.concatenate([np.sqrt(sample.camera_sizes.prod(axis=1)) for sample in training]) * scale
    classes = np.concatenate([sample.classes for sample in training])
    typical = {label: float(np.median(sizes[classes == label])) for label in weak if label in classes}
    small = [f"{card.labels[label]} ({size:.0f} pixels)" for label, size in typical.items() if size < _SMALL]
    if not small:
        return None
    larger = ", or train with --img 320x240" if scale < 1 else ""
    return (
        f"The objects are too small as the network sees them: {_listed(small)}. "
        f"Take the pictures from nearer, or crop them{larger}."
    )


def _few_examples(card: Card, examples: list[int], weak: list[int]) -> str | None:
    rare = sorted((examples[label], card.labels[label]) for label in weak if examples[label] < _FEW_EXAMPLES)
    if not rare:
        return None
    names = _listed([f"{name} ({count})" for count, name in rare])
    return f"There are too few examples to learn from: {names}. Collect 50 or more of each."


def _bars(card: Card, training: Sequence[Sample]) -> str | None:
    _, _, view_width, view_height = card.crop
    places = [placement(sample.size) for sample in training]
    filled = [min(w / view_width, 1) * min(h / view_height, 1) for _, _, w, h in places]
    share = float(np.median(filled))
    if share >= _MOSTLY_BARS:
        return None
    shape = "portrait" if np.median([h - w for _, _, w, h in places]) > 0 else "very wide"
    return (
        f"Most pictures are {shape}, so {1 - share:.0%} of what the model sees is grey bars. "
        "Take them in landscape, or crop them to 4:3."
    )


def _confused_pair(scores: Scores) -> str | None:
    count = len(scores.labels)
    taken_for = scores.confusion[:count, :count] * ~np.eye(count, dtype=bool)
    either_way = np.triu(taken_for + taken_for.T)
    sightings = scores.confusion[:count].sum(axis=1)
    both = sightings[:, None] + sightings
    telling = (either_way >= 3) & (either_way >= _CONFUSED * both)
    if not telling.any():
        return None
    one, other = np.unravel_index((either_way * telling).argmax(), either_way.shape)
    return (
        f"It confuses {scores.labels[one]} with {scores.labels[other]} ({either_way[one, other]} times in "
        f"{both[one, other]}). Check their labels, add pictures that show the difference, or make them one class."
    )
