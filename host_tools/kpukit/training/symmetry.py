"""Finds out which flips are safe, by asking the half-trained network rather than the user.

Mirroring doubles the data, but a mirrored left arrow is a right arrow. So training starts with no flips. A class is
mirrored only once the network has learnt to tell it from the others and, untaught, still knows it in a mirror.
Pictures are turned upside down, or on their side, only if that holds for every class, as it does under a microscope.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_LEARNT = 0.6  # mean probability of the right class
_CONFUSED = 0.3  # mean probability that another class's objects are taken for this one
_FEWEST_INSTANCES = 4  # to judge a class by
_MIRROR_KEEPS = 0.75  # of the unflipped score
_UPSIDE_DOWN_KEEPS = 0.95


class ClassPredictions(NamedTuple):
    """What the network predicts for labelled objects, with a row for each."""

    truth: NDArray[np.int32]
    probabilities: NDArray[np.float32]
    objectness: NDArray[np.float32]

    def score(self, label: int) -> float:
        """The mean score that the objects of one class get for that class."""
        of_class = self.truth == label
        scores = self.probabilities[of_class, label] * self.objectness[of_class]
        return float(scores.sum() / max(of_class.sum(), 1))


@dataclass(frozen=True)
class SafeFlips:
    """The flips that augmentation may use. By default there are none."""

    mirrored: tuple[int, ...] = ()  # the classes that look the same in a mirror
    upside_down: bool = False
    sideways: bool = False


def safe_flips(
    known: SafeFlips,
    plain: ClassPredictions,
    mirrored: ClassPredictions,
    upside_down: ClassPredictions,
    sideways: ClassPredictions,
) -> SafeFlips:
    """Add to the flips that are known to be safe.

    Args:
        known: What earlier probes found. None of it is taken back.
        plain: The predictions for pictures that are not flipped.
        mirrored: For the same pictures in a mirror.
        upside_down: For the same pictures upside down.
        sideways: For pictures that lie on their side.
    """

    def survives(flipped: ClassPredictions, label: int, share: float) -> bool:
        return flipped.score(label) >= share * plain.score(label)

    symmetric = set(known.mirrored)
    symmetric.update(label for label in _learnt_classes(plain) if survives(mirrored, label, _MIRROR_KEEPS))

    class_count = plain.probabilities.shape[1]
    all_were_symmetric = len(known.mirrored) == class_count
    all_survive_upside_down = all(survives(upside_down, label, _UPSIDE_DOWN_KEEPS) for label in symmetric)
    all_survive_sideways = all(survives(sideways, label, _MIRROR_KEEPS) for label in symmetric)
    no_way_up = known.upside_down or (all_were_symmetric and all_survive_upside_down)
    any_way_round = known.sideways or (no_way_up and all_survive_sideways)
    return SafeFlips(tuple(sorted(symmetric)), no_way_up, any_way_round)


def _learnt_classes(predictions: ClassPredictions) -> list[int]:
    """The classes that the network recognises, and takes no other class for."""
    instances = np.bincount(predictions.truth, minlength=1)
    judged = np.flatnonzero(instances >= _FEWEST_INSTANCES).tolist()
    taken_for = {}
    for label in judged:
        taken_for[label] = predictions.probabilities[predictions.truth == label].mean(axis=0)

    learnt = []
    for label in judged:
        distinct = all(taken_for[other][label] < _CONFUSED for other in judged if other != label)
        if distinct and taken_for[label][label] >= _LEARNT:
            learnt.append(label)
    return learnt
