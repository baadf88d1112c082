"""What a model says about one picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Box(NamedTuple):
    label: str
    score: float
    x: float  # of the top left corner
    y: float
    w: float
    h: float


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's boxes, best first. Iterating or indexing gives each as a `Box`."""

    boxes: NDArray[np.floating]  # x1, y1, x2, y2
    scores: NDArray[np.floating]
    classes: NDArray[np.intp]
    labels: tuple[str, ...]  # of all the model's classes

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Box]:
        for (x1, y1, x2, y2), score, index in zip(self.boxes.tolist(), self.scores.tolist(), self.classes, strict=True):
            yield Box(self.labels[index], score, x1, y1, x2 - x1, y2 - y1)

    def __getitem__(self, index: int) -> Box:
        return list(self)[index]

    def __repr__(self) -> str:
        return f"Detections({self.as_json()['boxes']})"

    def as_json(self) -> dict[str, Any]:
        rounded = (Box(box.label, round(box.score, 4), *(round(side, 1) for side in box[2:])) for box in self)
        return {"boxes": [box._asdict() for box in rounded]}


@dataclass(frozen=True, eq=False)
class Classification:
    scores: NDArray[np.floating]  # the probability of each class
    labels: tuple[str, ...]

    @property
    def index(self) -> int:
        return int(self.scores.argmax())

    @property
    def label(self) -> str:
        return self.labels[self.index]

    @property
    def score(self) -> float:
        return float(self.scores[self.index])

    def __repr__(self) -> str:
        return f"Classification(label={self.label!r}, score={self.score:.4f})"

    def as_json(self) -> dict[str, Any]:
        return {"label": self.label, "score": round(self.score, 4)}


Prediction = Detections | Classification
