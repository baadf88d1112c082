"""What a model got right and wrong in one picture, in words and as boxes to draw."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from kpukit.core.geometry import FRAME_SIZE, Xyxy, boxes_to_frame, overlaps
from kpukit.core.predictions import Detections, Prediction
from kpukit.data.dataset import Sample
from kpukit.evaluation.detector import BACKGROUND, UNPAIRED, match, pair

Outcome = Literal["right", "false", "missed", "ignored"]

SIGNS = {"right": "✓", "false": "✗", "missed": "○", "ignored": "not counted:"}
_MOST_TAGS = 6  # in a picture; more would hide it
_FEW_BOXES = 4  # in a picture where the right ones are named too
_MOST_KINDS = 4  # of mistake, in a caption
_LONGEST_TAG = 30  # letters
_LETTER_WIDTH, _TAG_HEIGHT = 6, 12  # in the camera's pixels


class JudgedBox(NamedTuple):
    """One of the model's boxes, which is right or false, or a labelled object that it missed or need not find."""

    outcome: Outcome
    xyxy: tuple[float, ...]  # in the camera's frame
    label: str
    score: float | None = None  # of the model's boxes

    @property
    def words(self) -> str:
        """Such as "✗ cat 62%"."""
        percent = "" if self.score is None else f" {self.score:.0%}"
        return f"{SIGNS[self.outcome]} {self.label[:_LONGEST_TAG]}{percent}"


class Tag(NamedTuple):
    """A box's words, and where in the camera's frame they are written."""

    box: JudgedBox
    xyxy: tuple[float, float, float, float]


def judged_boxes(sample: Sample, detections: Detections, threshold: float) -> list[JudgedBox]:
    """Sort a picture's boxes as the scores count them. A box of the wrong class is false, and its object is missed.

    Args:
        sample: The labelled picture.
        detections: The model's boxes, in the picture's own pixels.
        threshold: Boxes that do not score more are left out.
    """
    labels = detections.labels
    found_xyxy = _in_frame(detections.xyxy, sample)
    judged = []
    found_objects = set()
    for box, paired in zip(*pair(sample, detections, threshold), strict=True):
        is_right = paired != UNPAIRED and sample.classes[paired] == detections.classes[box]
        if is_right:
            found_objects.add(paired)
        label, score = labels[detections.classes[box]], float(detections.scores[box])
        judged.append(JudgedBox("right" if is_right else "false", found_xyxy[box], label, score))

    for index, xyxy in enumerate(_in_frame(sample.boxes, sample)):
        if index not in found_objects:
            outcome: Outcome = "ignored" if sample.ignored[index] else "missed"
            judged.append(JudgedBox(outcome, xyxy, labels[sample.classes[index]]))
    return judged


def tags_for(boxes: Sequence[JudgedBox]) -> list[Tag]:
    """Find room for the words of the mistakes, and in a plain picture for the right boxes too. No two tags overlap."""
    wanted = [box for box in boxes if box.outcome in ("false", "missed")]
    if len(boxes) <= _FEW_BOXES:
        wanted += [box for box in boxes if box.outcome == "right"]
    if len(wanted) > _MOST_TAGS:
        return []
    frame_width, frame_height = FRAME_SIZE
    tags: list[Tag] = []
    for box in wanted:
        x1, y1, _, y2 = box.xyxy
        width = _LETTER_WIDTH * len(box.words)
        left = max(0, min(x1, frame_width - width))
        above, below = max(0, y1 - _TAG_HEIGHT), min(y2, frame_height - _TAG_HEIGHT)
        for top in (above, below) if y1 >= _TAG_HEIGHT else (below, above):
            place = left, top, left + width, top + _TAG_HEIGHT
            taken = np.reshape([tag.xyxy for tag in tags], (-1, 4))
            if not overlaps(np.array([place]), taken).any():
                tags.append(Tag(box, place))
                break
    return tags


def what_went_wrong(sample: Sample, prediction: Prediction, threshold: float) -> str:
    """Such as "cat missed (2), false dog, cat taken for dog"."""
    labels = prediction.labels
    if not isinstance(prediction, Detections):
        return f"{labels[sample.shown[0]]} taken for {prediction.label} ({prediction.score:.0%})"

    truth, predicted, _ = match(sample, prediction, threshold)
    mistakes: Counter[str] = Counter()
    for true_class, predicted_class in zip(truth, predicted, strict=True):
        if predicted_class == BACKGROUND:
            mistakes[f"{labels[true_class]} missed"] += 1
        elif true_class == BACKGROUND:
            mistakes[f"false {labels[predicted_class]}"] += 1
        elif true_class != predicted_class:
            mistakes[f"{labels[true_class]} taken for {labels[predicted_class]}"] += 1
    commonest = mistakes.most_common(_MOST_KINDS)
    told = ", ".join(text if count == 1 else f"{text} ({count})" for text, count in commonest)
    untold = mistakes.total() - sum(count for _, count in commonest)
    return f"{told}, and {untold} more" if untold else told


def _in_frame(xyxy: Xyxy, sample: Sample) -> list[tuple[float, ...]]:
    return [tuple(corners) for corners in boxes_to_frame(xyxy, sample.size).tolist()]
