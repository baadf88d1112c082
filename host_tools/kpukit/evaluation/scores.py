"""How well a model did: the result of scoring either task."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.core.progress import counted

# What the figures are of: pictures that the model did not learn, pictures of which it learnt some, pictures of which
# that is not known, or none at all.
Basis = Literal["held-out", "learnt", "unknown", "none"]
_PICTURES = {
    "held-out": "that it was not trained on",
    "learnt": "INCLUDING ITS TRAINING PICTURES",
    "unknown": "that it may have been trained on",
}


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
        figures = {each.name: getattr(self, each.name) for each in fields(ClassScore)} | {"f1": self.f1}
        return {name: value for name, value in figures.items() if value is not None}


@dataclass(frozen=True)
class _MeanScore(ClassScore):
    """The row for all classes. The mean of their F1 is not the F1 of their mean precision and recall."""

    mean_f1: float = 0.0

    @property
    def f1(self) -> float:
        return self.mean_f1


@dataclass(frozen=True, eq=False)
class Scores:
    """Where no honest figure can be had, `basis` is "none", the figures are None and `remark` says what to do."""

    labels: tuple[str, ...]
    classes: tuple[ClassScore, ...]  # those that occur in the pictures
    confusion: NDArray[np.int64]  # truth by row, prediction by column; a detector's last of each is background
    faults: NDArray[np.float64]  # how badly each picture went; 0 if well
    threshold: float = 0.0
    accuracy: float | None = None
    curves: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # precision at 101 recalls, IoU 0.5
    conditions: dict[str, dict[str, float]] = field(default_factory=dict)  # the headline under a poor camera
    basis: Basis = "held-out"
    remark: str = ""  # what a reader of the figures must know, such as which pictures were left out

    @classmethod
    def none(cls, labels: tuple[str, ...], remark: str) -> Self:
        """The scores of no pictures, with the reason."""
        return cls(labels, (), np.zeros((0, 0), np.int64), np.zeros(0), basis="none", remark=remark)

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
        names = ("precision", "recall", *(("map50", "map50_95") if self.accuracy is None and self.images else ()))
        means = {name: float(np.mean([getattr(c, name) for c in self.classes] or 0)) for name in names}
        mean_f1 = float(np.mean([c.f1 for c in self.classes] or 0))
        return _MeanScore("all", self.images, sum(c.instances for c in self.classes), mean_f1=mean_f1, **means)

    @property
    def headline(self) -> dict[str, float]:
        figures = {"map50": self.map50, "map50_95": self.map50_95, "accuracy": self.accuracy}
        return {name: value for name, value in figures.items() if value is not None}

    @property
    def pictures_in_words(self) -> str:
        """Such as "32 pictures that it was not trained on"."""
        return f"{counted(self.images, 'picture')} {_PICTURES[self.basis]}"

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
        """Plain data. With no honest figure, the headline's are None."""
        standing = {"basis": self.basis, "remark": self.remark}
        if not self.images:
            figures = dict.fromkeys(("map50", "map50_95", "accuracy"))
            return {"images": 0, "classes": [], "labels": self.labels} | figures | standing
        return (
            self.overall.as_json()
            | standing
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
    if not headline:
        return "no honest score"
    if "accuracy" in headline:
        return f"accuracy {headline['accuracy']:.1%}"
    return f"mAP50 {headline['map50']:.3f}, mAP50-95 {headline['map50_95']:.3f}"
