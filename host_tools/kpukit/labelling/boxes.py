"""From the logits of a picture's candidates to its boxes, each of which is sure or doubtful."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, Xyxy, has_area, overlaps
from kpukit.data.dataset import Sample
from kpukit.inference.decode import sigmoid, suppress

_FLOOR = 0.003  # of a score
_MOST_BOXES = 100  # in a picture
_SAME_OBJECT = 0.4  # the IoU over which two boxes are of one object, whatever their classes
_VOTING = 0.7  # the IoU over which a box that is suppressed still has a say in the corners

_PLAUSIBLE = 0.25  # of a class's high score. A picture's best box under this may be of nothing
_FEWEST_HIGH = 3  # pictures, from which a class's high score is taken
_HIGH_SHARE = 0.1  # of the pictures that a class would have if all had as many
_DOUBTFUL = 0.35  # of the threshold, down to which a box is doubtful
_NEARLY_ALL = 0.8  # of the pictures
_FAR_SMALLER = 0.4  # of a size, across
_INSIDE = 0.85  # of a box's area
_WEAKER = 0.6  # of a score


class Boxes(NamedTuple):
    """The boxes of one picture, best first.

    Attributes:
        xyxy: In fractions of the picture.
        scores: From 0 to 1.
        classes: The class of each.
        candidates: Which of the picture's candidates each comes from.
        doubtful: Whether each is to count neither as an object nor as background.
    """

    xyxy: Xyxy
    scores: Floats
    classes: NDArray[np.intp]
    candidates: NDArray[np.intp]
    doubtful: NDArray[np.bool_]

    def where(self, kept: NDArray[np.bool_]) -> "Boxes":
        """Only some of them."""
        return Boxes(self.xyxy[kept], self.scores[kept], self.classes[kept], self.candidates[kept], self.doubtful[kept])

    @property
    def sure(self) -> "Boxes":
        """Those that are not doubtful."""
        return self.where(~self.doubtful)

    @property
    def sizes(self) -> Floats:
        """How large each is across: the root of its area."""
        return np.sqrt((self.xyxy[:, 2:] - self.xyxy[:, :2]).prod(axis=1))


def propose(xyxy: Xyxy, logits: Floats) -> Boxes:
    """Keep one box for each thing that may be an object. All are doubtful, until `decide` has seen them.

    Args:
        xyxy: A picture's candidates.
        logits: A row for each, with a column for each class.
    """
    scores = sigmoid(logits.max(axis=1))
    possible = np.flatnonzero((scores > _FLOOR) & has_area(xyxy))
    one_class = np.zeros(len(possible), np.intp)
    kept = possible[suppress(xyxy[possible], scores[possible], one_class, _SAME_OBJECT, _MOST_BOXES)]
    votes = (overlaps(xyxy[kept], xyxy[possible]) > _VOTING) * scores[possible] ** 2
    voted = votes @ xyxy[possible] / votes.sum(axis=1, keepdims=True)
    return Boxes(voted, scores[kept], logits[kept].argmax(axis=1), kept, np.ones(len(kept), bool))


def high_scores(proposals: Sequence[Boxes], classes: int) -> Floats:
    """What each class scores in the pictures that show it most clearly. One lucky box does not move this."""
    count = max(_FEWEST_HIGH, round(_HIGH_SHARE * len(proposals) / classes))
    count = min(count, (len(proposals) + classes - 1) // classes)
    highest = np.sort(_best_scores(proposals, classes), axis=0)[-count:]
    return np.median(highest, axis=0)


def usual_scores(proposals: Sequence[Boxes], classes: int) -> Floats:
    """What each class's best box usually scores where it is in view. This differs much from word to word."""
    best = _best_scores(proposals, classes)
    high = high_scores(proposals, classes)
    in_view = (best >= _PLAUSIBLE * high) & (best >= _WEAKER * best.max(axis=1, keepdims=True))
    return np.array([np.median([*best[in_view[:, label], label], high[label]]) for label in range(classes)])


def decide(proposals: Sequence[Boxes], thresholds: Floats, any_size: NDArray[np.bool_]) -> list[Boxes]:
    """Sort each picture's boxes into sure ones, doubtful ones, and those that go.

    Args:
        proposals: What `propose` gave for each picture.
        thresholds: For each class, the least score of a sure box.
        any_size: For each class, whether a box may be sure though it is far smaller than is usual.
    """
    by_score = [_by_score(boxes, thresholds) for boxes in proposals]
    usual_sizes = np.where(any_size, 0, _usual_sizes(by_score, len(thresholds)))
    return [_with_parts_doubted(_with_specks_doubted(boxes, usual_sizes)) for boxes in by_score]


def with_best_boxes_sure(pictures: Sequence[Boxes]) -> list[Boxes]:
    """Where nearly every picture has a sure box, trust the best doubtful box of each of the others.

    The pictures were then taken of these objects. Such a box is most often a close-up, which training needs.
    """
    if np.mean([len(boxes.sure.scores) > 0 for boxes in pictures]) < _NEARLY_ALL:
        return list(pictures)
    return [
        boxes._replace(doubtful=np.arange(len(boxes.scores)) > 0) if boxes.doubtful.all() else boxes
        for boxes in pictures
    ]


def _best_scores(proposals: Sequence[Boxes], classes: int) -> Floats:
    """A row for each picture, with the score of its best box of each class."""
    best = np.zeros((len(proposals), classes))
    for row, boxes in zip(best, proposals, strict=True):
        np.maximum.at(row, boxes.classes, boxes.scores)
    return best


def _by_score(boxes: Boxes, thresholds: Floats) -> Boxes:
    least = thresholds[boxes.classes]
    return boxes._replace(doubtful=boxes.scores < least).where(boxes.scores >= _DOUBTFUL * least)


def _usual_sizes(pictures: Sequence[Boxes], classes: int) -> Floats:
    """For each class, the median over the pictures of its largest sure box."""
    largest = np.zeros((len(pictures), classes))
    for row, boxes in zip(largest, pictures, strict=True):
        np.maximum.at(row, boxes.sure.classes, boxes.sure.sizes)
    return np.array([np.median(sizes[sizes > 0]) if sizes.any() else 0 for sizes in largest.T])


def _with_specks_doubted(boxes: Boxes, usual_sizes: Floats) -> Boxes:
    """Far-off things behind the subject are often false, and a few would push training to a finer, slower network."""
    largest = np.zeros(len(usual_sizes))
    np.maximum.at(largest, boxes.sure.classes, boxes.sure.sizes)
    is_speck = boxes.sizes < _FAR_SMALLER * np.minimum(usual_sizes, largest)[boxes.classes]
    return boxes._replace(doubtful=boxes.doubtful | is_speck)


def _with_parts_doubted(boxes: Boxes) -> Boxes:
    """A weak box inside a better one of its class may be a part of that object, and one around it may be a group."""
    xyxy = boxes.xyxy
    shared_sides = np.minimum(xyxy[:, None, 2:], xyxy[:, 2:]) - np.maximum(xyxy[:, None, :2], xyxy[:, :2])
    areas = boxes.sizes**2
    nested = shared_sides.clip(0).prod(axis=2) > _INSIDE * np.minimum(areas[:, None], areas)
    weaker = boxes.scores[:, None] < _WEAKER * boxes.scores
    same_class = boxes.classes[:, None] == boxes.classes
    is_part = (nested & weaker & same_class & ~boxes.doubtful).any(axis=1)
    return boxes._replace(doubtful=boxes.doubtful | is_part)


def fractions(sample: Sample) -> Xyxy:
    """A sample's boxes in fractions of its picture, as `Boxes` has them."""
    return sample.boxes / np.tile(sample.size, 2)
