"""Making a validation split that training cannot have seen, and that stays put as pictures are added."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.data import likeness
from kpukit.data.bursts import Bursts
from kpukit.data.dataset import SPLITS, Dataset, Sample

SHARE = 0.15
MOST = 2000  # more validation pictures than this only take from training

# The largest share of the pictures that one group may hold. If whole bursts leave nothing to validate on, as when
# there is one video for each class, they are cut at their weakest links into ever smaller groups.
_GROUP_LIMITS = (0.4, 0.2, 0.1, 0.03, 0.0)

# Times the number of pictures that is wanted. Only outside the first two does one group's luck change another's side.
_FEWEST_TAKEN = 0.6
_MOST_TAKEN = 1.6
_MOST_AFTER_FILLING = 1.3
_MOST_FOR_A_MISSING_CLASS = 2.7

_LOT_BYTES = 6

Groups = list[list[Sample]]
Chooser = Callable[[Groups, float], list[Sample]]  # from a pool's groups and how many pictures are wanted


def with_validation(dataset: Dataset, seed: int = 0, reporter: Reporter = SILENT) -> Dataset:
    """Move part of "train" to a new "val", unless there is one.

    Args:
        dataset: Any data set with a "train" split.
        seed: Another gives another split.
        reporter: Told of the progress.

    Returns:
        The data set, with a "val" split that `hold_out` chose.

    Raises:
        KpukitError: If there are no training pictures, or too few to spare any.
    """
    check_has_training(dataset)
    if "val" in dataset.splits:
        return dataset
    problems = list(dataset.problems)
    thumbs = likeness.thumbnails(dataset.splits["train"], problems, reporter, likeness.FINE)
    held = hold_out(thumbs, seed=seed)
    if not held:
        raise KpukitError(
            f"{dataset.root} has too few pictures ({len(thumbs)}) to keep some for validation. Add more of each class."
        )
    splits = dict(dataset.splits)
    splits["train"] = [sample for sample in thumbs if sample not in held]
    splits["val"] = [sample for sample in thumbs if sample in held]
    in_order = {name: splits[name] for name in SPLITS if name in splits}
    return replace(dataset, splits=in_order, problems=tuple(problems))


def check_has_training(dataset: Dataset) -> None:
    """Make sure that a data set has pictures to train on.

    Raises:
        KpukitError: If it has no "train" split.
    """
    if "train" not in dataset.splits:
        raise KpukitError(f"{dataset.root} has no training pictures, only {' and '.join(dataset.splits)}. Add some.")


def hold_out(
    thumbs: Mapping[Sample, Picture], learnt: Collection[Sample] = (), held: Collection[Sample] = (), seed: int = 0
) -> set[Sample]:
    """Choose about `SHARE` of the pictures to validate on. Bursts and near-duplicates stay on one side.

    Each group's side follows from the content of its first picture, so adding other pictures does not move it.

    Args:
        thumbs: The pictures, in order of name, with their thumbnails. Unreviewed ones are never chosen.
        learnt: Pictures that an earlier run learnt from. Their groups are never chosen.
        held: Pictures that it held out. They are always chosen.
        seed: Another gives another choice.

    Returns:
        The chosen pictures. There may be none.
    """
    reviewed = {sample: thumb for sample, thumb in thumbs.items() if sample.reviewed}
    times_too_many = math.ceil(SHARE * len(reviewed) / MOST)
    share = SHARE / max(1, times_too_many)

    def draw_lot(group: list[Sample]) -> float:
        """A number from 0 to 1 that is fixed for the group. The lowest are held out."""
        if any(sample in learnt for sample in group):
            return math.inf
        if any(sample in held for sample in group):
            return -1
        content = group[0].path.read_bytes()
        digest = hashlib.sha256(f"{seed}:".encode() + content).digest()
        return int.from_bytes(digest[:_LOT_BYTES]) / (1 << 8 * _LOT_BYTES)

    def choose(groups: Groups, target: float) -> list[Sample]:
        lots = np.array([draw_lot(group) for group in groups])
        order = np.argsort(lots, kind="stable").tolist()
        drawn = int(np.count_nonzero(lots < share))
        eligible = int(np.count_nonzero(np.isfinite(lots)))
        room = max(_MOST_TAKEN * target, target + 2)

        choice = Choice([groups[index] for index in order])
        for index in range(drawn):
            choice.take(index, room)
        choice.take_each_class(target, eligible)
        choice.fill(_FEWEST_TAKEN * target, target, eligible)
        return choice.samples

    still_held = {sample for sample in reviewed if sample in held}
    return choose_by_pool(reviewed, share, choose) | still_held


def choose_by_pool(thumbs: Mapping[Sample, Picture], share: float, choose: Chooser) -> set[Sample]:
    """Group the pictures, and let `choose` pick groups: from each class of a classifier, or all of a detector's data.

    Args:
        thumbs: The pictures, in order of name, with their thumbnails.
        share: How much of each pool is wanted.
        choose: Called with ever smaller groups, until it takes enough pictures and every common class.

    Returns:
        All that was chosen.
    """
    pools = defaultdict(list)
    for sample in thumbs:
        pools[sample.label].append(sample)

    chosen: set[Sample] = set()
    for pool in pools.values():
        target = max(1.0, len(pool) * share)
        common_classes = _common_classes(pool)
        bursts = Bursts(pool, [thumbs[sample] for sample in pool])
        for limit in _GROUP_LIMITS:
            held = choose(bursts.groups(limit * len(pool)), target)
            if len(held) >= target / 2 and common_classes <= _classes_in(held):
                break
        chosen.update(held)
    return chosen


class Choice:
    """Groups taken for validation, earlier ones first, and never over half of the pictures of any class.

    Args:
        groups: The groups to take from, in order of preference.

    Attributes:
        samples: The pictures taken so far.
    """

    def __init__(self, groups: Groups) -> None:
        self.samples: list[Sample] = []
        self._groups = groups
        self._counts = _pictures_of_each_class(groups)
        self._totals = self._counts.sum(axis=0)
        self._taken_counts = np.zeros_like(self._totals)
        self._taken_groups: set[int] = set()

    def take(self, index: int, room: float) -> bool:
        """Take a group unless that would make more than `room` pictures in all, and say whether it was taken."""
        group = self._groups[index]
        if index in self._taken_groups or len(self.samples) + len(group) > room:
            return False
        counts = self._taken_counts + self._counts[index]
        if (2 * counts > self._totals).any():
            return False
        self.samples += group
        self._taken_groups.add(index)
        self._taken_counts = counts
        return True

    def take_each_class(self, target: float, eligible: int) -> None:
        """Take one of the first `eligible` groups for each class that has none yet, rarest first."""
        for label in np.argsort(self._totals, kind="stable"):
            if self._taken_counts[label]:
                continue
            showing = np.flatnonzero(self._counts[:eligible, label]).tolist()
            if not self._take_one_of(showing, _MOST_AFTER_FILLING * target):
                self._take_one_of(showing, _MOST_FOR_A_MISSING_CLASS * target)

    def fill(self, fewest: float, target: float, eligible: int) -> None:
        """Take from the first `eligible` groups until there are `fewest` pictures, without going far over `target`."""
        for index in range(eligible):
            if len(self.samples) >= fewest:
                break
            self.take(index, _MOST_AFTER_FILLING * target)

    def _take_one_of(self, indices: list[int], room: float) -> bool:
        return any(self.take(index, room) for index in indices)


def _classes_in(samples: list[Sample]) -> set[int]:
    return {label for sample in samples for label in sample.shown.tolist()}


def _common_classes(pool: list[Sample]) -> set[int]:
    """The classes that ten pictures show, and a tenth of them all."""
    (counts,) = _pictures_of_each_class([pool])
    is_common = counts >= max(10, len(pool) / 10)
    return set(np.flatnonzero(is_common).tolist())


def _pictures_of_each_class(groups: Groups) -> NDArray[np.int32]:
    """How many pictures show each class, with a row for each group."""
    last_class = max(max(_classes_in(group), default=0) for group in groups)
    counts = np.zeros((len(groups), last_class + 1), np.int32)
    for row, group in zip(counts, groups, strict=True):
        for sample in group:
            row[sample.shown] += 1  # once, however many boxes
    return counts
