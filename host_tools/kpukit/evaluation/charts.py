"""The charts of a run and of its scores, for the report and for notebooks. No pyplot state is touched."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import matplotlib
import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs

_FORMATS = ("png", "jpg", "jpeg", "svg", "pdf")
_CHART_WIDTH, _CHART_HEIGHT = 5.4, 3  # inches
_DOTS_PER_INCH = 120
_MOST_NAMED = 20  # lines in a legend, or classes along an axis
_LONGEST_NAME = 24
_MOST_MARKED = 40  # a line with this many points has no dots
_MOST_CONFUSED = 50  # classes in a confusion matrix
_WILD_LOSS = 6  # times the median
_SCORE_TITLES = {"map50": "mAP50", "map50_95": "mAP50-95", "accuracy": "accuracy"}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--"]) * matplotlib.rcParamsDefault["axes.prop_cycle"],
}


class Chart(Protocol):
    """Numbers that know how they are drawn."""

    def draw(self, panel: SubFigure) -> None:
        """Fill one panel of a figure."""


@dataclass(frozen=True)
class LineChart:
    """Named lines over one x axis."""

    x: np.ndarray
    lines: Mapping[str, ArrayLike]
    x_title: str
    y_title: str
    top: float | None = None

    def draw(self, panel: SubFigure) -> None:
        """Draw the lines, with a legend unless they are very many."""
        axes = panel.subplots()
        marker = "." if len(self.x) < _MOST_MARKED else ""
        drawn = [axes.plot(self.x, y, marker=marker)[0] for y in self.lines.values()]
        axes.set(xlabel=self.x_title, ylabel=self.y_title, ylim=(0, self.top))
        axes.grid(alpha=0.25)
        if np.issubdtype(self.x.dtype, np.integer):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5))
        if len(self.lines) <= _MOST_NAMED:
            names = [name[:_LONGEST_NAME] for name in self.lines]
            panel.legend(drawn, names, loc="outside right upper", frameon=False, fontsize=7)


@dataclass(frozen=True)
class ThresholdChart:
    """Precision, recall and F1 against the threshold, with a mark at the one in use if there is one."""

    thresholds: ArrayLike
    precision: ArrayLike
    recall: ArrayLike
    f1: ArrayLike
    in_use: float | None

    def draw(self, panel: SubFigure) -> None:
        """Give each line a style of its own as well as a colour."""
        axes = panel.subplots()
        axes.plot(self.thresholds, self.precision, "--", color="#0072b2", label="precision")
        axes.plot(self.thresholds, self.recall, "-.", color="#d55e00", label="recall")
        axes.plot(self.thresholds, self.f1, "-", color="black", label="F1")
        if self.in_use is not None:
            axes.axvline(self.in_use, linestyle=":", color="grey", label=f"threshold {self.in_use:g}")
        axes.set(xlabel="threshold", xlim=(0, 1), ylim=(0, 1.03))
        axes.grid(alpha=0.25)
        panel.legend(loc="outside upper center", ncols=4, frameon=False, columnspacing=1.2)


@dataclass(frozen=True)
class ConfusionChart:
    """The part of a confusion matrix that is worth showing: truth by row, and prediction by column."""

    names: list[str]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, labels: Sequence[str], confusion: NDArray[np.int64]) -> Self:
        """Keep the classes that occur; of very many, those with the most mistakes."""
        names = [*labels, "background"]
        involvement = confusion.sum(axis=0) + confusion.sum(axis=1)
        mistakes = involvement - 2 * confusion.diagonal()
        worst_first = np.argsort(-mistakes, kind="stable")
        occurring = worst_first[involvement[worst_first] > 0]
        shown = np.sort(occurring[:_MOST_CONFUSED])
        return cls([names[index] for index in shown], confusion[np.ix_(shown, shown)])

    def draw(self, panel: SubFigure) -> None:
        """Shade each cell by its share of its row, and write the counts where there is room."""
        axes = panel.subplots()
        row_totals = np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(self.counts / row_totals, cmap="Blues", vmin=0, vmax=1.6, aspect="auto")
        axes.set(xlabel="model", ylabel="truth")

        roomy = len(self.names) <= _MOST_NAMED
        font_size = 7 if roomy else 3
        names = [name[:_LONGEST_NAME] for name in self.names]
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize=font_size)
        axes.set_yticks(range(len(names)), names, fontsize=font_size)
        if roomy:
            for row, column in np.argwhere(self.counts):
                axes.text(column, row, str(self.counts[row, column]), ha="center", va="center", fontsize=font_size)


class _NotebookFigure(Figure):
    """A notebook shows a plain Figure only once pyplot has been used. This one shows itself."""

    def _repr_png_(self) -> bytes:
        return encode(self, "png")


def history_charts(history: Sequence[Mapping[str, float]]) -> list[Chart]:
    """The losses by epoch, and the validation scores if there were any."""
    epochs = np.arange(1, len(history) + 1)
    columns = {}
    for name in dict.fromkeys(name for row in history for name in row):
        columns[name] = np.array([row.get(name, np.nan) for row in history])

    scores = {title: columns.pop(name) for name, title in _SCORE_TITLES.items() if name in columns}
    validation_loss = columns.pop("val_loss", None)
    losses = {"training (augmented)": sum(columns.values(), np.zeros(len(epochs)))}
    if validation_loss is not None:
        losses["validation"] = validation_loss

    charts: list[Chart] = [LineChart(epochs, losses, "epoch", "loss", _loss_ceiling(losses))]
    if scores:
        charts.append(LineChart(epochs, scores, "epoch", "validation score (float)"))
    return charts


def precision_charts(curves: Mapping[str, ArrayLike]) -> list[Chart]:
    """A detector's precision against recall, with a line for each class. A classifier has no such chart."""
    if not curves:
        return []
    return [LineChart(np.linspace(0, 1, 101), curves, "recall", "precision at IoU 0.5")]


def figure_of(charts: Sequence[Chart]) -> Figure:
    """Draw charts on one figure, one below another."""
    with _style():
        figure = _NotebookFigure((_CHART_WIDTH, _CHART_HEIGHT * len(charts)), layout="constrained")
        panels = figure.subfigures(len(charts), squeeze=False)
        for chart, panel in zip(charts, panels.flat, strict=True):
            chart.draw(panel)
    return figure


def encode(figure: Figure, file_format: str) -> bytes:
    """The bytes of a figure as a file of that format, such as "png" or "svg"."""
    content = io.BytesIO()
    metadata = {"Date": None} if file_format == "svg" else None
    with _style():
        figure.savefig(content, format=file_format, dpi=_DOTS_PER_INCH, metadata=metadata)
    return content.getvalue()


def save_figure(figure: Figure, path: str | Path, overwrite: bool) -> Path:
    """Write a figure in the format that the name of its file gives.

    Raises:
        KpukitError: If that is no picture's name, or a file that kpukit did not draw is in the way.
    """
    path = Path(path).expanduser()
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in _FORMATS:
        raise KpukitError(f"Charts are saved as a picture, which {path} is not. End the name in .png, .svg or .pdf.")
    outputs = Outputs(path.parent, "charts", overwrite=overwrite)
    return outputs.write(path.name, encode(figure, file_format))


def _loss_ceiling(losses: Mapping[str, np.ndarray]) -> float | None:
    """Where to cut the chart off if a loss is wild, as the first epoch's can be, so that the rest can be read."""
    values = np.concatenate(list(losses.values()))
    values = values[np.isfinite(values)]
    ceiling = _WILD_LOSS * float(np.median(values)) if values.size else 0.0
    return ceiling if 0 < ceiling < values.max(initial=0) else None


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # for the report, the browser has the fonts
        yield
