"""Scoring a run whose boxes were found from words, where people have labelled too few pictures to judge it.

Its validation pictures are then model-labelled too, and its score is called agreement.
"""

from contextlib import suppress
from dataclasses import replace

from kpukit.core.errors import KpukitError
from kpukit.data.dataset import Dataset, Member, by_split
from kpukit.data.splits import with_validation
from kpukit.data.videos import with_stretches_held_out
from kpukit.media.keyframes import seconds_of

_ENOUGH_IN_VAL = 10  # pictures that people labelled
_ENOUGH_TO_SPARE = 50  # of those in "train", for some to be held out


def can_spare_some(by_people: int, from_words: int) -> bool:
    """Whether people labelled enough of the training pictures for some of theirs to be held out."""
    return by_people >= min(_ENOUGH_TO_SPARE, from_words)


def needs_agreement(dataset: Dataset) -> bool:
    """Whether a data set has boxes that were found from words, and too few of people's to be scored on those."""
    train, val = dataset.splits.get("train", []), dataset.splits.get("val", [])
    if any(sample.reviewed for sample in val):
        by_people, from_words = sum(each.reviewed for each in val), sum(each.from_words for each in val)
        return by_people < min(_ENOUGH_IN_VAL, from_words)
    return not can_spare_some(sum(each.reviewed for each in train), sum(each.from_words for each in train))


def for_agreement(dataset: Dataset) -> Dataset:
    """Let the boxes that were found from words count in a score, and hold some out unless there is a "val" split.

    Returns:
        The data set, in which those samples are marked as reviewed. People's training pictures all stay in "train".
    """
    members = [
        (split, replace(sample, reviewed=True) if sample.from_words else sample) for split, sample in dataset.members
    ]
    if "val" in dataset.splits:
        return replace(dataset, splits=by_split(members))

    photos = [
        sample
        for split, sample in members
        if split == "train" and sample.from_words and seconds_of(sample.path) is None
    ]
    held = set()
    with suppress(KpukitError):  # there are none, or too few
        held = set(with_validation(replace(dataset, splits=by_split(("train", each) for each in photos))).splits["val"])
    divided: list[Member] = [("val" if sample in held else split, sample) for split, sample in members]
    by_people = [sample for split, sample in members if split == "train" and not sample.from_words]
    return replace(dataset, splits=by_split(with_stretches_held_out(divided, kept=by_people)))
