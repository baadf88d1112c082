"""The card: what a kmodel's numbers mean, so that nobody copies labels or anchors by hand."""

import math
from dataclasses import dataclass, field
from typing import Literal

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE, WHOLE_FRAME, Rect, Size

Task = Literal["detector", "classifier"]


BOX_VALUES = 5  # x, y, w, h and objectness come before each anchor's classes


@dataclass(frozen=True)
class Card:
    """What a model's numbers mean. It is stored at the end of the kmodel, where the board reads it too.

    Attributes:
        task: "detector" or "classifier".
        labels: The name of each class, in the model's order.
        input_size: The width and height of the picture that goes in.
        anchors: A detector's widths and heights, in grid cells.
        threshold: The score that a box must beat.
        iou: The most that two boxes of one class may overlap.
        crop: The x, y, width and height of the part of the camera frame that goes in.
        scores: What the model scored when it was made, by name.
        grey: Whether the input has one channel.
        invert: Whether the model knows light marks on a dark ground, as MNIST has them.
        remark: What a reader of `scores` must know, or why there are none.
        padding: How many black rows lie above and below the crop in the input, as in CanMV's 320x256 models.
        shift_y: How many pixels every box is moved down, or up if it is negative, as that model's own decoder does.

    Raises:
        KpukitError: If a value is out of range, or the task and the anchors disagree.

    Example:
        >>> print(kpukit.load("chess").card.labels)
    """

    task: Task
    labels: tuple[str, ...]
    input_size: Size = FRAME_SIZE
    anchors: tuple[tuple[float, float], ...] = ()
    threshold: float = 0.5
    iou: float = 0.3
    crop: Rect = WHOLE_FRAME
    scores: dict[str, float] = field(default_factory=dict)
    grey: bool = False
    invert: bool = False
    remark: str = ""
    padding: tuple[int, int] = (0, 0)
    shift_y: int = 0

    def __post_init__(self) -> None:
        """Lists and NumPy numbers become plain tuples, so that a card equals itself read back."""
        plain = {
            "labels": tuple(self.labels),
            "input_size": tuple(map(int, self.input_size)),
            "anchors": tuple((float(w), float(h)) for w, h in self.anchors),
            "threshold": float(self.threshold),
            "iou": float(self.iou),
            "crop": tuple(map(int, self.crop)),
            "padding": tuple(map(int, self.padding)),
            "shift_y": int(self.shift_y),
            "scores": {name: float(score) for name, score in dict(self.scores).items()},
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        self._check()

    def _check(self) -> None:
        x, y, w, h = self.crop
        if self.task not in ("detector", "classifier") or (self.task == "detector") != bool(self.anchors):
            raise KpukitError("A card is for a detector, which needs anchors, or for a classifier, which has none.")
        if not self.labels or not all(isinstance(label, str) and label.strip() for label in self.labels):
            raise KpukitError("A label is empty. Give each class a name.")
        if not isinstance(self.remark, str):
            raise KpukitError("A card's remark is text.")
        if not all(0 < side < math.inf for anchor in self.anchors for side in anchor):
            raise KpukitError("Anchors are widths and heights in grid cells. Give numbers above zero.")
        if not (0 <= self.threshold <= 1 and 0 <= self.iou <= 1):
            raise KpukitError("The threshold and the IoU limit are fractions. Give numbers from 0 to 1.")
        if min(x, y) < 0 or min(w, h) < 1 or x + w > FRAME_SIZE[0] or y + h > FRAME_SIZE[1]:
            raise KpukitError(f"The crop {x},{y},{w},{h} leaves the camera frame. Keep it within 320x240.")
        above, below = self.padding
        fills_input = (w, above + h + below) == self.input_size and min(above, below) >= 0
        if (above or below) and (not fills_input or self.grey or self.invert):
            raise KpukitError("Only a colour crop that is not resized or inverted can be padded. Give `crop` too.")
        if not abs(self.shift_y) <= above + below:
            raise KpukitError("Boxes can be shifted no further than the padding reaches.")

    @property
    def grid_area(self) -> Rect:
        """The x, y, width and height in the camera frame of the whole input, and so of a detector's grid."""
        x, y, w, h = self.crop
        above, below = self.padding
        return x, y - above + self.shift_y, w, above + h + below

    @property
    def takes_frame(self) -> bool:
        """Whether the KPU reads the camera's own 8-bit planes, with no work on the CPU between."""
        return self.crop == WHOLE_FRAME and self.input_size == FRAME_SIZE and not (self.grey or self.invert)


def centre_crop(input_size: Size) -> Rect:
    """The largest middle part of the camera frame that has the input's proportions."""
    scale = min(frame / side for frame, side in zip(FRAME_SIZE, input_size, strict=True))
    w, h = (round(side * scale) for side in input_size)
    return (FRAME_SIZE[0] - w) // 2, (FRAME_SIZE[1] - h) // 2, w, h
