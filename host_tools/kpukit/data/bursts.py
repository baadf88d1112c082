"""Grouping pictures that belong on one side of a split: bursts, frames of a video, and altered copies."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kpukit.core.geometry import Picture
from kpukit.data import likeness
from kpukit.data.dataset import Sample
from kpukit.data.likeness import SimilarPair

_NEXT_FRAME = 0.9  # the correlation over which two pictures whose names are neighbours belong together
_ROBOFLOW_SUFFIX = re.compile(r"(_[a-zA-Z]+)?\.rf\.\w+$")
_LAST_NUMBER = re.compile(r"[0-9]+\)?$")


class Bursts:
    """Which pictures belong together, by their names and by their looks.

    Args:
        samples: The pictures, in order of name.
        thumbs: The thumbnail of each.
    """

    def __init__(self, samples: Sequence[Sample], thumbs: Sequence[Picture]) -> None:
        self._samples = samples
        self._sequences = _named_alike(samples)
        self._pairs = _looking_alike(thumbs)

    def groups(self, largest: float) -> list[list[Sample]]:
        """Join the pictures by name and then by looks, into groups of at most `largest`."""
        links: list[tuple[int, int]] = []
        for sequence in self._sequences:
            if len(sequence) <= largest:
                links += pairwise(sequence)
        links += [(pair.later, pair.earlier) for pair in self._pairs]

        group_of = [[index] for index in range(len(self._samples))]
        for one, other in links:
            small, large = sorted((group_of[one], group_of[other]), key=len)
            if small is not large and len(small) + len(large) <= largest:
                large += small
                for index in small:
                    group_of[index] = large
        distinct = [group for index, group in enumerate(group_of) if group[0] == index]
        return [self._samples_at(group) for group in distinct]

    def _samples_at(self, indices: list[int]) -> list[Sample]:
        return [self._samples[index] for index in sorted(indices)]


def _named_alike(samples: Sequence[Sample]) -> list[list[int]]:
    """Pictures whose names differ only in Roboflow's suffix for altered copies, or in a last number (track_frame)."""
    copies = defaultdict(list)
    frames = defaultdict(list)
    for index, sample in enumerate(samples):
        folder = sample.path.parent
        original = _ROBOFLOW_SUFFIX.sub("", sample.path.stem)
        clip = _LAST_NUMBER.sub("", original)
        copies[folder, original].append(index)
        frames[folder, clip].append(index)
    return [*copies.values(), *frames.values()]


def _looking_alike(thumbs: Sequence[Picture]) -> list[SimilarPair]:
    """Near-duplicates and similar neighbours, the most alike first."""
    vectors = likeness.signatures(thumbs)
    pairs = likeness.nearest_earlier(vectors, np.arange(len(vectors)), likeness.NEAR_DUPLICATE)
    with_next = (vectors[1:] * vectors[:-1]).sum(axis=1)
    for index, correlation in enumerate(with_next):
        if correlation > _NEXT_FRAME:
            pairs.append(SimilarPair(float(correlation), index + 1, index))
    return sorted(pairs, key=lambda pair: -round(pair.correlation, 4))  # rounded, so that every machine sorts alike
