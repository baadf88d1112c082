"""Making a validation split that training cannot have seen, and that stays put as pictures are added."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.data import likeness
from kpukit.data.dataset import SPLITS, Dataset, Sample

SHARE = 0.15
MOST = 2000  # more validation pictures than this only take from training
_NEXT_FRAME = 0.9  # the correlation of two pictures whose names are neighbours
# The largest share of the pictures that one group may hold. If whole bursts leave nothing to validate on, as when
# there is one video for each class, they are cut at their weakest links into ever smaller groups.
_GROUP_LIMITS = (0.4, 0.2, 0.1, 0.03, 0.0)
_FEWEST, _MOST_TAKEN = 0.6, 1.6  # of the target: only outside these does one group's luck change another's side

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
    splits = {**dataset.splits, "train": [s for s in thumbs if s not in held], "val": [s for s in thumbs if s in held]}
    return replace(dataset, splits={name: splits[name] for name in SPLITS if name in splits}, problems=tuple(problems))


def check_has_training(dataset: Dataset) -> None:
    """Raise `KpukitError` unless the data set has a "train" split."""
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
    share = SHARE / max(1, math.ceil(SHARE * len(reviewed) / MOST))

    def draw(group: list[Sample]) -> float:
        if any(sample in learnt for sample in group):
            return math.inf
        if any(sample in held for sample in group):
            return -1
        digest = hashlib.sha256(f"{seed}:".encode() + group[0].path.read_bytes()).digest()
        return int.from_bytes(digest[:6]) / 2**48

    def choose(groups: Groups, target: float) -> list[Sample]:
        draws = np.array([draw(group) for group in groups])
        order = np.argsort(draws, kind="stable").tolist()
        choice = Choice([groups[index] for index in order])
        for index in range(int((draws < share).sum())):
            choice.take(index, max(_MOST_TAKEN * target, target + 2))
        eligible = int(np.isfinite(draws).sum())
        choice.take_each_class(target, eligible)
        choice.fill(_FEWEST * target, target, eligible)
        return choice.samples

    return choose_by_pool(reviewed, share, choose) | {sample for sample in reviewed if sample in held}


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
        totals = _pictures_of_each_class([pool])[0]
        common = set(np.flatnonzero(totals >= max(10, len(pool) / 10)).tolist())
        sequences, links = _sequences(pool), _links([thumbs[sample] for sample in pool])
        for limit in _GROUP_LIMITS:
            groups = _groups(len(pool), sequences, links, limit * len(pool))
            held = choose([[pool[index] for index in sorted(group)] for group in groups], target)
            if len(held) >= target / 2 and common <= {label for sample in held for label in sample.shown.tolist()}:
                break
        chosen.update(held)
    return chosen


class Choice:
    """Groups taken for validation, earlier ones first, and never over half of the pictures of any class."""

    def __init__(self, groups: Groups) -> None:
        self.samples: list[Sample] = []
        self._groups = groups
        self._counts = _pictures_of_each_class(groups)
        self._totals = self._counts.sum(axis=0)
        self._taken = np.zeros_like(self._totals)
        self._indices: set[int] = set()

    def take(self, index: int, room: float) -> bool:
        """Take a group unless that would make more than `room` pictures in all, and say whether it was taken."""
        group, taken = self._groups[index], self._taken + self._counts[index]
        if index in self._indices or len(self.samples) + len(group) > room or (2 * taken > self._totals).any():
            return False
        self._indices.add(index)
        self.samples += group
        self._taken = taken
        return True

    def take_each_class(self, target: float, eligible: int) -> None:
        """Take one of the first `eligible` groups for each class that has none yet, rarest first."""
        for label in np.argsort(self._totals, kind="stable"):
            showing = np.flatnonzero(self._counts[:eligible, label]).tolist()
            for room in (1.3 * target, 2.7 * target):
                if not self._taken[label]:
                    any(self.take(index, room) for index in showing)

    def fill(self, fewest: float, target: float, eligible: int) -> None:
        """Take from the first `eligible` groups until there are `fewest` pictures, without going far over `target`."""
        for index in range(eligible):
            if len(self.samples) < fewest:
                self.take(index, 1.3 * target)


def _pictures_of_each_class(groups: Sequence[Sequence[Sample]]) -> NDArray[np.int32]:
    classes = 1 + max(max(sample.shown.tolist(), default=0) for group in groups for sample in group)
    counts = np.zeros((len(groups), classes), np.int32)
    for row, group in zip(counts, groups, strict=True):
        for sample in group:
            row[sample.shown] += 1  # once, however many boxes
    return counts


def _sequences(pool: list[Sample]) -> list[list[int]]:
    """Pictures whose names differ only in a last number (track_frame), or in Roboflow's suffix for altered copies."""
    copies, frames = defaultdict(list), defaultdict(list)
    for index, sample in enumerate(pool):
        original = re.sub(r"(_[a-zA-Z]+)?\.rf\.\w+$", "", sample.path.stem)
        copies[sample.path.parent, original].append(index)
        frames[sample.path.parent, re.sub(r"[0-9]+\)?$", "", original)].append(index)
    return [*copies.values(), *frames.values()]


def _links(thumbs: list[Picture]) -> list[likeness.SimilarPair]:
    """Pairs that look alike, the most alike first."""
    vectors = likeness.signatures(thumbs)
    links = likeness.nearest_earlier(vectors, np.arange(len(vectors)), likeness.NEAR_DUPLICATE)
    steps = (vectors[1:] * vectors[:-1]).sum(axis=1)
    links += [(float(alike), index + 1, index) for index, alike in enumerate(steps) if alike > _NEXT_FRAME]
    return sorted(links, key=lambda link: -round(link[0], 4))  # rounded, so that every machine sorts alike


def _groups(
    count: int, sequences: list[list[int]], links: list[likeness.SimilarPair], largest: float
) -> list[list[int]]:
    """Join pictures by name and then by looks, into groups of at most `largest`."""
    group_of = [[index] for index in range(count)]
    named = [pair for sequence in sequences if len(sequence) <= largest for pair in pairwise(sequence)]
    for one, other in named + [link[1:] for link in links]:
        small, large = sorted((group_of[one], group_of[other]), key=len)
        if small is not large and len(small) + len(large) <= largest:
            large += small
            for index in small:
                group_of[index] = large
    return [group for index, group in enumerate(group_of) if group[0] == index]
