"""The report's charts, as SVG whose text stays text, so that the browser sets labels in any script."""

import io
import warnings
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--"]) * matplotlib.rcParamsDefault["axes.prop_cycle"],
}
_MOST_NAMED = 20
_SCORE_NAMES = {"map50": "mAP50", "map50_95": "mAP50-95", "accuracy": "accuracy"}


def history_charts(history: Sequence[Mapping[str, float]]) -> list[bytes]:
    """The losses by epoch, and the validation scores if there were any."""
    names = dict.fromkeys(name for row in history for name in row)
    columns = {name: np.array([row.get(name, np.nan) for row in history]) for name in names}
    scores = {title: columns.pop(name) for name, title in _SCORE_NAMES.items() if name in columns}
    validation = {"validation": columns.pop("val_loss")} if "val_loss" in columns else {}
    epochs = np.arange(1, len(history) + 1)
    losses = {"training (augmented)": sum(columns.values(), np.zeros(len(epochs)))} | validation
    charts = {"loss": losses, "validation score (float)": scores}
    return [_chart(epochs, lines, "epoch", title) for title, lines in charts.items() if lines]


def precision_chart(curves: Mapping[str, ArrayLike]) -> bytes:
    return _chart(np.linspace(0, 1, 101), curves, "recall", "precision at IoU 0.5")


def _chart(x: np.ndarray, lines: Mapping[str, ArrayLike], x_title: str, y_title: str) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser has the fonts
        figure = Figure((5.4, 3), layout="constrained")
        axes = figure.subplots()
        drawn = [axes.plot(x, y, marker="." if len(x) < 40 else "")[0] for y in lines.values()]
        axes.set(xlabel=x_title, ylabel=y_title, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1) if x[0] else MaxNLocator(5))
        axes.grid(alpha=0.25)
        if len(lines) <= _MOST_NAMED:
            figure.legend(drawn, [name[:24] for name in lines], loc="outside right upper", frameon=False, fontsize=7)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
