"""What a model says about one picture."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Floats, Xyxy, convert_boxes

_CLASSES_IN_REPR = 5


class _BoxFields(NamedTuple):
    label: str
    score: float
    x: float
    y: float
    w: float
    h: float


class Box(_BoxFields):
    """One object that was found. It is a named tuple of its first six attributes.

    Attributes:
        label: The name of its class.
        score: How sure the model is, from 0 to 1.
        x: Of the top left corner, in pixels.
        y: Of the same corner.
        w: The width.
        h: The height.
        id: When tracking, a number that the object keeps from frame to frame. Otherwise it is None.
    """

    id: int | None = None

    def __new__(cls, label: str, score: float, x: float, y: float, w: float, h: float, id: int | None = None) -> Self:
        box = super().__new__(cls, label, score, x, y, w, h)
        if id is not None:
            box.id = id
        return box

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | vars(self)

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self._asdict().items())
        return f"Box({', '.join(fields)})"


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """A detector's boxes, best first. Iterating or indexing gives each as a `Box`.

    Attributes:
        xyxy: A row of x1, y1, x2, y2 for each box, in pixels.
        scores: The score of each box, from 0 to 1.
        classes: The class of each box, as its place in `labels`.
        labels: The names of all the model's classes.
        ids: When tracking, the id of each box. Otherwise it is None.

    Raises:
        KpukitError: If the arrays do not agree, or a value is out of range.

    Example:
        >>> detections = kpukit.load("chess").predict("board.jpg")
        >>> for box in detections:
        ...     print(box.label, box.score, box.x, box.y, box.w, box.h)
    """

    xyxy: Xyxy
    scores: Floats
    classes: NDArray[np.intp]
    labels: tuple[str, ...]
    ids: NDArray[np.intp] | None = None

    def __post_init__(self) -> None:
        xyxy = _numbers(self.xyxy, "xyxy")
        xyxy = xyxy.reshape(0, 4) if xyxy.shape == (0,) else xyxy
        scores = _numbers(self.scores, "scores")
        classes = _numbers(self.classes, "classes")
        if xyxy.shape[1:] != (4,):
            raise KpukitError(f"`xyxy` has the shape {xyxy.shape}. Give a row of x1, y1, x2, y2 for each box.")
        for name, values in (("scores", scores), ("classes", classes)):
            if values.shape != (len(xyxy),):
                raise KpukitError(f"`{name}` has the shape {values.shape}. Give one for each of {len(xyxy)} boxes.")
        if not (xyxy[:, 2:] >= xyxy[:, :2]).all():
            raise KpukitError("A box in `xyxy` ends before it starts. Give x1, y1, x2, y2, not a width and a height.")
        if not ((scores >= 0) & (scores <= 1)).all():
            raise KpukitError("`scores` are fractions. Give numbers from 0 to 1.")
        if not ((classes >= 0) & (classes < len(self.labels)) & (classes % 1 == 0)).all():
            raise KpukitError(f"`classes` are places in `labels`. Give whole numbers under {len(self.labels)}.")
        _freeze(self, xyxy=xyxy, scores=scores, classes=classes.astype(np.intp), labels=tuple(self.labels))
        if self.ids is not None:
            ids = _numbers(self.ids, "ids")
            if ids.shape != (len(xyxy),) or not ((ids > 0) & (ids % 1 == 0)).all():
                raise KpukitError(f"`ids` are whole numbers from 1. Give one for each of {len(xyxy)} boxes.")
            _freeze(self, ids=ids.astype(np.intp))

    @property
    def xywh(self) -> Floats:
        """A row of x, y, width, height for each box, where x, y is the top left corner."""
        return convert_boxes(self.xyxy, "voc", "coco")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int) -> Box:
        x1, y1, x2, y2 = self.xyxy[index].tolist()
        track_id = None if self.ids is None else int(self.ids[index])
        return Box(self.labels[self.classes[index]], float(self.scores[index]), x1, y1, x2 - x1, y2 - y1, track_id)

    def __iter__(self) -> Iterator[Box]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        counts = Counter(self.labels[index] for index in self.classes)
        parts = [f"{count} {label}" for label, count in counts.most_common(_CLASSES_IN_REPR)]
        if len(counts) > _CLASSES_IN_REPR:
            parts.append("...")
        return f"<Detections: {', '.join(parts) or 'none'}>"

    def as_json(self) -> dict[str, Any]:
        """The boxes as plain data, as `predict --json` prints them."""
        return {"boxes": [_rounded(box)._asdict() for box in self]}


@dataclass(frozen=True, eq=False, repr=False)
class Classification:
    """A classifier's answer.

    Attributes:
        scores: The probability of each class.
        labels: The name of each class.

    Raises:
        KpukitError: If there is not one score for each label.

    Example:
        >>> answer = kpukit.load("traffic-signs").predict("sign.jpg")
        >>> print(answer.label, answer.score)
    """

    scores: Floats
    labels: tuple[str, ...]

    def __post_init__(self) -> None:
        scores = _numbers(self.scores, "scores")
        if not len(self.labels) or scores.shape != (len(self.labels),):
            raise KpukitError(f"`scores` has the shape {scores.shape}. Give one for each of {len(self.labels)} labels.")
        _freeze(self, scores=scores, labels=tuple(self.labels))

    @property
    def index(self) -> int:
        """The place of the likeliest class in `labels`."""
        return int(self.scores.argmax())

    @property
    def label(self) -> str:
        """The name of the likeliest class."""
        return self.labels[self.index]

    @property
    def score(self) -> float:
        """The probability of the likeliest class."""
        return float(self.scores[self.index])

    def __repr__(self) -> str:
        return f"Classification(label={self.label!r}, score={self.score:.4f})"

    def as_json(self) -> dict[str, Any]:
        """The answer as plain data, as `predict --json` prints it."""
        return {"label": self.label, "score": round(self.score, 4)}


Prediction = Detections | Classification


def _numbers(values: object, name: str) -> NDArray[Any]:
    """`values` as an array of floats. One that is already so keeps its precision."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return values
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise KpukitError(f"`{name}` is not an array of numbers. Give a NumPy array, or lists of one length.") from None


def _freeze(instance: object, **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def _rounded(box: Box) -> Box:
    x, y, w, h = (round(pixels, 1) for pixels in (box.x, box.y, box.w, box.h))
    return Box(box.label, round(box.score, 4), x, y, w, h, box.id)
