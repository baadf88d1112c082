"""Finds out which flips are safe, by asking the half-trained network rather than the user.

Mirroring doubles the data, but a mirrored left arrow is a right arrow. So training starts with no flips. A class is
mirrored only once the network has learnt to tell it from the others and, untaught, still knows it in a mirror.
Pictures are turned upside down, or on their side, only if that holds for every class, as it does under a microscope.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEARNT = 0.6  # mean probability of the right class
CONFUSED = 0.3  # mean probability that another class's objects are taken for this one
ENOUGH = 4  # sightings needed to judge a class
MIRROR_KEEPS = 0.75  # of the unflipped score
UPSIDE_DOWN_KEEPS = 0.95


class ClassPredictions(NamedTuple):
    """What the network makes of labelled objects, a row for each."""

    classes: NDArray[np.int32]  # the truth
    probabilities: NDArray[np.float32]
    objectness: NDArray[np.float32]

    def score(self, label: int) -> float:
        mine = self.classes == label
        return float((self.probabilities[mine, label] * self.objectness[mine]).sum() / max(mine.sum(), 1))


@dataclass(frozen=True)
class SafeFlips:
    mirrored: tuple[int, ...] = ()  # classes
    upside_down: bool = False
    sideways: bool = False


def safe_flips(
    known: SafeFlips,
    plain: ClassPredictions,
    mirrored: ClassPredictions,
    upside_down: ClassPredictions,
    sideways: ClassPredictions,
) -> SafeFlips:
    seen = np.flatnonzero(np.bincount(plain.classes, minlength=1) >= ENOUGH).tolist()
    taken_for = {label: plain.probabilities[plain.classes == label].mean(0) for label in seen}
    learnt = [
        label
        for label in seen
        if taken_for[label][label] >= LEARNT and all(taken_for[o][label] < CONFUSED for o in seen if o != label)
    ]
    safe = {*known.mirrored, *(c for c in learnt if mirrored.score(c) >= MIRROR_KEEPS * plain.score(c))}
    no_way_up = known.upside_down or (
        len(known.mirrored) == plain.probabilities.shape[1]
        and all(upside_down.score(c) >= UPSIDE_DOWN_KEEPS * plain.score(c) for c in safe)
    )
    any_way = no_way_up and all(sideways.score(c) >= MIRROR_KEEPS * plain.score(c) for c in safe)
    return SafeFlips(tuple(sorted(safe)), no_way_up, known.sideways or any_way)
