"""How well a model did: the result of scoring either task."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ClassScore:
    """Precision and recall are at the card's threshold. Only detectors have mAP."""

    label: str
    images: int
    instances: int
    precision: float
    recall: float
    map50: float | None = None
    map50_95: float | None = None

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in (vars(self) | {"f1": self.f1}).items() if value is not None}


@dataclass(frozen=True, eq=False)
class Scores:
    labels: tuple[str, ...]
    classes: tuple[ClassScore, ...]  # those that occur in the pictures
    confusion: NDArray[np.int64]  # truth by row, prediction by column; a detector's last of each is background
    faults: NDArray[np.float64]  # how badly each picture went; 0 if well
    threshold: float = 0.0
    accuracy: float | None = None
    curves: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # precision at 101 recalls, IoU 0.5
    conditions: dict[str, dict[str, float]] = field(default_factory=dict)  # the headline under a poor camera

    @property
    def images(self) -> int:
        return len(self.faults)

    @property
    def map50(self) -> float | None:
        return self.overall.map50

    @property
    def map50_95(self) -> float | None:
        return self.overall.map50_95

    @property
    def overall(self) -> ClassScore:
        """The mean over classes."""
        names = ("precision", "recall", *(("map50", "map50_95") if self.accuracy is None else ()))
        means = {name: float(np.mean([getattr(c, name) for c in self.classes] or 0)) for name in names}
        return ClassScore("all", self.images, sum(c.instances for c in self.classes), **means)

    @property
    def headline(self) -> dict[str, float]:
        figures = {"map50": self.map50, "map50_95": self.map50_95, "accuracy": self.accuracy}
        return {name: value for name, value in figures.items() if value is not None}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Column titles, then the row for all classes and one for each."""
        columns = {"P": "precision", "R": "recall", "F1": "f1"}
        if self.accuracy is None:
            columns |= {"mAP50": "map50", "mAP50-95": "map50_95"}
        rows = [
            [row.label, str(row.images), str(row.instances), *(f"{getattr(row, n):.3f}" for n in columns.values())]
            for row in (self.overall, *self.classes)
        ]
        return ["class", "images", "instances", *columns], rows

    def as_json(self) -> dict[str, Any]:
        return (
            self.overall.as_json()
            | self.headline
            | {
                "threshold": self.threshold,
                "classes": [row.as_json() for row in self.classes],
                "labels": self.labels,
                "confusion": self.confusion.tolist(),
                "conditions": self.conditions,
            }
        )


def in_words(headline: dict[str, float]) -> str:
    if "accuracy" in headline:
        return f"accuracy {headline['accuracy']:.1%}"
    return f"mAP50 {headline['map50']:.3f}, mAP50-95 {headline['map50_95']:.3f}"
