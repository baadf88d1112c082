"""report.html: one file, with no scripts and nothing to fetch, that says how good a model is and where it fails."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from kpukit.core.files import write_atomically
from kpukit.core.geometry import Picture, Xyxy, boxes_to_frame
from kpukit.core.predictions import Detections, Prediction
from kpukit.data.dataset import Sample
from kpukit.evaluation.detector import matches
from kpukit.evaluation.scores import Scores, in_words
from kpukit.evaluation.verdict import Verdict
from kpukit.inference.model import Model
from kpukit.kmodel.card import stock_decoder_fault
from kpukit.kmodel.estimate import estimate
from kpukit.media.camera import read_frame, to_frame
from kpukit.media.draw import draw
from kpukit.media.pictures import encode_jpeg

WORST = 8
MOST_CONFUSED = 50  # classes in the confusion matrix
_SHOWN = (640, 480)


def write_report(
    path: Path,
    model: Model,
    scores: Scores,
    samples: Sequence[Sample],
    float_scores: dict[str, float],
    history: Sequence[Mapping[str, float]],
    augmented: Iterable[tuple[Picture, Xyxy]],
    verdict: Verdict,
    name: str,
) -> None:
    """Write the page.

    Args:
        path: Where it goes.
        model: The kmodel.
        scores: Its scores, which may be of no pictures.
        samples: The pictures that those are of.
        float_scores: The float network's headline on them.
        history: The figures of each epoch.
        augmented: Some training pictures as the network met them, with their boxes.
        verdict: What all that comes to.
        name: The run's name.
    """
    card = model.card
    charts = [*history_charts(history), *([precision_chart(scores.curves)] if scores.curves else [])]
    worst = [samples[i] for i in np.argsort(-scores.faults, kind="stable")[:WORST] if scores.faults[i]]
    template = resources.files("kpukit.evaluation").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        name=name,
        verdict=verdict,
        card=card,
        scores=scores,
        in_words=in_words,
        compared={"float network": float_scores, "kmodel": scores.headline}
        | {f"kmodel, {name}": figures for name, figures in scores.conditions.items()},
        cost=estimate(model.kmodel),
        stock_fault=card.anchors and stock_decoder_fault(card, model.kmodel),
        charts=[_data_url("svg+xml", chart) for chart in charts],
        confusion=_confusion(scores),
        worst=[_mistake(model, sample) for sample in worst],
        augmented=[_jpeg(_outlined(*example)) for example in augmented],
    )
    write_atomically(path, page.encode(errors="replace"))


def _confusion(scores: Scores) -> dict[str, Any]:
    """The classes that occur; of very many, those with the most mistakes."""
    names, matrix = [*scores.labels, "background"], scores.confusion
    involved = matrix.sum(0) + matrix.sum(1)
    most_wrong = np.argsort(2 * matrix.diagonal() - involved, kind="stable")
    shown = np.sort(most_wrong[involved[most_wrong] > 0][:MOST_CONFUSED])
    return {"names": [names[i] for i in shown], "rows": matrix[np.ix_(shown, shown)].tolist()}


def _mistake(model: Model, sample: Sample) -> dict[str, str]:
    frame = read_frame(sample.path)
    caption = _what_went_wrong(sample, model.predict_frame(frame, size=sample.size))
    large = to_frame(frame, _SHOWN)  # so that the labels hide less of it
    outlined = _outlined(large, boxes_to_frame(sample.boxes, sample.size, _SHOWN))
    drawn = draw(outlined, model.predict_frame(frame, size=_SHOWN))
    return {"picture": _jpeg(drawn), "name": sample.path.name, "caption": caption}


def _what_went_wrong(sample: Sample, found: Prediction) -> str:
    """Such as "cat missed (2), false dog, cat taken for dog"."""
    truth, said = matches(sample, found, 0)[:2] if isinstance(found, Detections) else (sample.shown, [found.index])
    wrongs: Counter[str] = Counter()
    for was, got in zip(truth, said, strict=True):
        if was != got:
            form = "{0} missed" if got < 0 else "false {1}" if was < 0 else "{0} taken for {1}"
            wrongs[form.format(found.labels[was], found.labels[got])] += 1
    return ", ".join(wrong if count == 1 else f"{wrong} ({count})" for wrong, count in wrongs.most_common())


def _outlined(picture: Picture, boxes: Xyxy) -> Picture:
    image = Image.fromarray(picture)
    for x1, y1, x2, y2 in boxes.tolist():
        ImageDraw.Draw(image).rectangle((x1 - 2, y1 - 2, x2 + 2, y2 + 2), outline="black")
        ImageDraw.Draw(image).rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline="white", width=2)
    return np.array(image)


def _jpeg(picture: Picture) -> str:
    return _data_url("jpeg", encode_jpeg(picture, 88))


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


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
