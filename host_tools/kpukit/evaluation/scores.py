"""How well a model did: the result of scoring either task."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Floats
from kpukit.core.progress import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Basis = Literal["held-out", "learnt", "unknown", "agreement", "none"]

HEADLINE_NAMES = ("map50", "map50_95", "accuracy")
NO_RECORD = "The model has no full record of what it learnt from, so this is honest only if it saw none of them."
AGREEMENT = (
    "This is agreement with the labelling model's boxes, which may be wrong. "
    "For a true score, label some new pictures yourself and run `kpukit eval MODEL NEW_FOLDER`."
)
AGREEMENT_PREFIX = "agreement_"  # of such a figure's name in a card
_BASIS_IN_WORDS = {
    "agreement": "with model-labelled boxes, which it was not trained on",
    "held-out": "that it was not trained on",
    "learnt": "INCLUDING ITS TRAINING PICTURES",
    "unknown": "that it may have been trained on",
}


class ThresholdCurves(NamedTuple):
    """The figures at each of some thresholds, with the answers of all classes counted together."""

    thresholds: Floats
    precision: Floats  # NaN where no answer is left
    recall: Floats
    f1: Floats


@dataclass(frozen=True)
class ClassScore:
    """How well a model did on one class. Each figure runs from 0 to 1, and 1 is perfect.

    Attributes:
        label: The name of the class.
        images: How many pictures show it.
        instances: How many objects of it they show.
        precision: The share of the model's answers of this class that were right, at the threshold of the scores.
        recall: The share of its objects that the model found, at that threshold.
        map50: A detector's average precision, where a box is right if its IoU is 0.5 or more. None for a classifier.
        map50_95: The mean of that for IoUs from 0.5 to 0.95, which rewards exact boxes. None for a classifier.

    Example:
        >>> for row in kpukit.evaluate("runs/cups", "photos").classes:
        ...     print(row.label, row.precision, row.recall, row.map50)
    """

    label: str
    images: int
    instances: int
    precision: float
    recall: float
    map50: float | None = None
    map50_95: float | None = None

    @property
    def f1(self) -> float:
        """One figure for precision and recall together: their harmonic mean."""
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0

    def as_json(self) -> dict[str, Any]:
        """The figures as plain data, less those that are None."""
        figures = {each.name: getattr(self, each.name) for each in fields(ClassScore)}
        figures["f1"] = self.f1
        return {name: value for name, value in figures.items() if value is not None}


@dataclass(frozen=True)
class _MeanScore(ClassScore):
    """The row for all classes. The mean of their F1 is not the F1 of their mean precision and recall."""

    mean_f1: float = 0.0

    @property
    def f1(self) -> float:
        return self.mean_f1


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """How well a model did on a set of labelled pictures.

    Where no honest figure can be had, `basis` is "none", the figures are None and `remark` says what to do.

    Attributes:
        labels: The names of all the model's classes.
        classes: A `ClassScore` for each class that occurs in the pictures.
        confusion: Counts, with the true class by row and the model's answer by column. For a detector, the last row
            has the false boxes, and the last column has the missed objects.
        faults: How badly each picture went. It is 0 where the model made no mistake.
        threshold: The score that a detector's box had to beat, for precision, recall and `confusion`.
        accuracy: The share of the pictures that a classifier got right. None for a detector.
        curves: For each of a detector's classes, the precision at 101 recalls from 0 to 1, at IoU 0.5.
        conditions: The `headline` under each kind of poor camera, if that was asked for.
        basis: What the figures are of. "held-out" is pictures that the model did not learn, "learnt" is pictures of
            which it learnt some, "unknown" is where there is no record to tell, and "none" is no pictures at all.
            "agreement" is held-out pictures whose boxes were found from words, so that no person vouches for them.
        remark: What a reader of the figures must know, such as which pictures were left out.
        report: The web page that shows them, with the pictures that went wrong, if one was written.

    Example:
        >>> scores = kpukit.evaluate("runs/cups", "photos")
        >>> print(scores.map50, scores.images)
        >>> scores.save("scores.png")
    """

    labels: tuple[str, ...]
    classes: tuple[ClassScore, ...]
    confusion: NDArray[np.int64]
    faults: NDArray[np.float64]
    threshold: float = 0.0
    accuracy: float | None = None
    curves: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    conditions: dict[str, dict[str, float]] = field(default_factory=dict)
    basis: Basis = "held-out"
    remark: str = ""
    report: Path | None = None

    @classmethod
    def none(cls, labels: tuple[str, ...], remark: str) -> Self:
        """The scores of no pictures, with the reason."""
        return cls(labels, (), np.zeros((0, 0), np.int64), np.zeros(0), basis="none", remark=remark)

    @property
    def images(self) -> int:
        """How many pictures were scored."""
        return len(self.faults)

    @property
    def map50(self) -> float | None:
        """A detector's mean average precision at IoU 0.5. None for a classifier."""
        return self.overall.map50

    @property
    def map50_95(self) -> float | None:
        """A detector's mean average precision for IoUs from 0.5 to 0.95. None for a classifier."""
        return self.overall.map50_95

    @property
    def overall(self) -> ClassScore:
        """The mean of each figure over the classes."""
        rows = self.classes
        has_map = self.images > 0 and self.accuracy is None
        return _MeanScore(
            label="all",
            images=self.images,
            instances=sum(row.instances for row in rows),
            precision=_mean(row.precision for row in rows),
            recall=_mean(row.recall for row in rows),
            map50=_mean(row.map50 for row in rows) if has_map else None,
            map50_95=_mean(row.map50_95 for row in rows) if has_map else None,
            mean_f1=_mean(row.f1 for row in rows),
        )

    @property
    def headline(self) -> dict[str, float]:
        """The main figures by name: "map50" and "map50_95" for a detector, or "accuracy" for a classifier."""
        figures = {name: getattr(self, name) for name in HEADLINE_NAMES}
        return {name: value for name, value in figures.items() if value is not None}

    @property
    def headline_in_words(self) -> str:
        """Such as "mAP50 0.912, mAP50-95 0.540". Figures that are only agreement are called so."""
        figures = in_words(self.headline)
        return f"agreement: {figures}" if self.basis == "agreement" else figures

    @property
    def pictures_in_words(self) -> str:
        """Such as "32 pictures that it was not trained on"."""
        return f"{counted(self.images, 'picture')} {_BASIS_IN_WORDS[self.basis]}"

    def __repr__(self) -> str:
        if not self.images:
            return "<Scores: no honest score>"
        return f"<Scores: {self.headline_in_words}, on {self.pictures_in_words}>"

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The column titles, and as text the row for all classes and a row for each."""
        columns = {"P": "precision", "R": "recall", "F1": "f1"}
        if self.accuracy is None:
            columns |= {"mAP50": "map50", "mAP50-95": "map50_95"}
        rows = []
        for row in (self.overall, *self.classes):
            figures = [f"{getattr(row, name):.3f}" for name in columns.values()]
            rows.append([row.label, str(row.images), str(row.instances), *figures])
        return ["class", "images", "instances", *columns], rows

    def as_json(self) -> dict[str, Any]:
        """Plain data, as `kpukit eval --json` prints it. With no honest figure, the main ones are None."""
        caveats = {"basis": self.basis, "remark": self.remark, "report": str(self.report) if self.report else None}
        if not self.images:
            no_figures = dict.fromkeys(HEADLINE_NAMES)
            return {"images": 0, "classes": [], "labels": self.labels, **no_figures, **caveats}
        return {
            **self.overall.as_json(),
            **caveats,
            **self.headline,
            "threshold": self.threshold,
            "classes": [row.as_json() for row in self.classes],
            "labels": self.labels,
            "confusion": self.confusion.tolist(),
            "conditions": self.conditions,
        }

    def plot(self) -> "Figure":
        """Draw the confusion matrix, and for a detector each class's precision against its recall.

        Returns:
            A matplotlib figure. A notebook shows it when it is the last line of a cell.

        Raises:
            KpukitError: If no picture was scored.
        """
        from kpukit.evaluation.charts import ConfusionChart, figure_of, precision_charts

        if not self.images:
            raise KpukitError(f"There is nothing to plot. {self.remark}")
        confusion = ConfusionChart.of(self.labels, self.confusion)
        return figure_of([*precision_charts(self.curves), confusion])

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Save what `plot` draws.

        Args:
            path: A file whose name ends in .png, .jpg, .svg or .pdf.
            overwrite: Replace a file there, even if it is not charts that kpukit saved.

        Returns:
            The file's path.

        Raises:
            KpukitError: If no picture was scored, the name is no picture's, or another file is in the way.
        """
        from kpukit.evaluation.charts import save_figure

        return save_figure(self.plot(), path, overwrite)


def class_score(
    labels: tuple[str, ...],
    confusion: NDArray[np.int64],
    index: int,
    images: int,
    map50: float | None = None,
    map50_95: float | None = None,
) -> ClassScore:
    """Read the precision and recall of the class at `index` from a confusion matrix, and add the other figures."""
    right = int(confusion[index, index])
    instances = int(confusion[index].sum())
    answers = int(confusion[:, index].sum())
    return ClassScore(labels[index], images, instances, right / max(answers, 1), right / instances, map50, map50_95)


def in_words(headline: dict[str, float]) -> str:
    """The main figures as a short phrase, such as "accuracy 97.5%"."""
    if not headline:
        return "no honest score"
    if "accuracy" in headline:
        return f"accuracy {headline['accuracy']:.1%}"
    return f"mAP50 {headline['map50']:.3f}, mAP50-95 {headline['map50_95']:.3f}"


def _mean(figures: Iterable[float | None]) -> float:
    known = [figure for figure in figures if figure is not None]
    return float(np.mean(known)) if known else 0.0
