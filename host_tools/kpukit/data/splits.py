"""Making a validation split that training cannot have seen."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kpukit.data import likeness
from kpukit.data.dataset import SPLITS, Dataset, Sample
from kpukit.data.pictures import Picture
from kpukit.errors import KpukitError
from kpukit.progress import SILENT, Reporter

SHARE = 0.15
MOST = 2000  # more validation pictures than this only take from training
_NEAR_DUPLICATE = 0.98  # correlation between any two pictures
_NEXT_FRAME = 0.9  # between two whose names are neighbours
# The largest share of the pictures that one group may hold. If whole bursts leave nothing to validate on, as when
# there is one video for each class, they are cut at their weakest links into ever smaller groups.
_GROUP_LIMITS = (0.4, 0.2, 0.1, 0.03, 0.0)


def with_validation(dataset: Dataset, seed: int = 0, reporter: Reporter = SILENT) -> Dataset:
    """Move part of "train" to a new "val", unless there is one. Bursts and near-duplicates stay on one side."""
    if "train" not in dataset.splits:
        raise KpukitError(f"{dataset.root} has no training pictures, only {' and '.join(dataset.splits)}. Add some.")
    if "val" in dataset.splits:
        return dataset
    problems = list(dataset.problems)
    train = dataset.splits["train"]
    thumbs = likeness.thumbnails(train, problems, reporter)
    pools = defaultdict(list)  # a classifier's classes are split one by one; a detector's pictures are one pool
    for sample in thumbs:
        pools[sample.label].append(sample)
    rng = np.random.default_rng(seed)
    held: set[Sample] = set()
    for pool in pools.values():
        target = max(1.0, len(pool) * min(SHARE, MOST / len(train)))
        held.update(pool[index] for index in _hold_out(pool, [thumbs[sample] for sample in pool], target, rng))
    if not held:
        raise KpukitError(
            f"{dataset.root} has too few pictures ({len(thumbs)}) to keep some for validation. Add more of each class."
        )
    splits = {**dataset.splits, "train": [s for s in thumbs if s not in held], "val": [s for s in thumbs if s in held]}
    return replace(dataset, splits={name: splits[name] for name in SPLITS if name in splits}, problems=tuple(problems))


def _hold_out(pool: list[Sample], thumbs: list[Picture], target: float, rng: np.random.Generator) -> list[int]:
    shows = np.zeros((len(pool), 1 + max(sample.shown.max(initial=0) for sample in pool)), np.int32)
    for row, sample in zip(shows, pool, strict=True):
        row[sample.shown] = 1
    common = shows.sum(axis=0) >= max(10, len(pool) / 10)
    sequences, links = _sequences(pool), _links(thumbs)
    held: list[int] = []
    for limit in _GROUP_LIMITS:
        held = _choose(_groups(len(pool), sequences, links, limit * len(pool)), shows, target, rng)
        if len(held) >= target / 2 and shows[held].sum(axis=0)[common].all():
            break
    return held


def _sequences(pool: list[Sample]) -> list[list[int]]:
    """Pictures whose names differ only in a last number (track_frame), or in Roboflow's suffix for altered copies."""
    copies, frames = defaultdict(list), defaultdict(list)
    for index, sample in enumerate(pool):
        original = re.sub(r"(_[a-zA-Z]+)?\.rf\.\w+$", "", sample.path.stem)
        copies[sample.path.parent, original].append(index)
        frames[sample.path.parent, re.sub(r"[0-9]+\)?$", "", original)].append(index)
    return [*copies.values(), *frames.values()]


def _links(thumbs: list[Picture]) -> list[likeness.Link]:
    """Pairs that look alike, the most alike first."""
    vectors = likeness.signatures(thumbs)
    links = likeness.nearest_earlier(vectors, np.arange(len(vectors)), _NEAR_DUPLICATE)
    steps = (vectors[1:] * vectors[:-1]).sum(axis=1)
    links += [(float(alike), index + 1, index) for index, alike in enumerate(steps) if alike > _NEXT_FRAME]
    return sorted(links, key=lambda link: -round(link[0], 4))  # rounded, so that every machine sorts alike


def _groups(count: int, sequences: list[list[int]], links: list[likeness.Link], largest: float) -> list[list[int]]:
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


def _choose(groups: list[list[int]], shows: NDArray[np.int32], target: float, rng: np.random.Generator) -> list[int]:
    """Take groups at random: first one for each class, rarest first, then others until the target is met."""
    groups = [groups[index] for index in rng.permutation(len(groups))]
    counts = np.array([shows[group].sum(axis=0) for group in groups])
    totals = counts.sum(axis=0)
    taken = np.zeros_like(totals)
    held: dict[int, list[int]] = {}
    size = 0

    def take(index: int, room: float) -> bool:
        nonlocal size, taken
        if index in held or size + len(groups[index]) > room or (2 * (taken + counts[index]) > totals).any():
            return False
        held[index] = groups[index]
        size, taken = size + len(groups[index]), taken + counts[index]
        return True

    for column in np.argsort(totals, kind="stable"):
        for room in (1.3 * target, 2.7 * target):
            if not taken[column]:
                any(take(int(index), room) for index in np.flatnonzero(counts[:, column]))
    for index in range(len(groups)):
        if size < target:
            take(index, 1.3 * target)
    return [index for group in held.values() for index in group]
