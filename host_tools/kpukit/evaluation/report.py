"""report.html: one file, with no scripts and nothing to fetch, that says how good a model is and where it fails."""

import base64
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from kpukit.core.files import write_atomically
from kpukit.core.geometry import Picture, Xyxy, boxes_to_frame
from kpukit.core.predictions import Detections, Prediction
from kpukit.data.dataset import Sample
from kpukit.device.builds import builds_with_room
from kpukit.evaluation.charts import Chart, ConfusionChart, encode, figure_of, history_charts, precision_charts
from kpukit.evaluation.detector import BACKGROUND, match
from kpukit.evaluation.scores import Scores, in_words
from kpukit.evaluation.verdict import RunVerdict
from kpukit.inference.model import Model
from kpukit.kmodel.card import stock_decoder_fault
from kpukit.kmodel.estimate import estimate
from kpukit.media.camera import to_frame
from kpukit.media.draw import draw
from kpukit.media.pictures import encode_jpeg

_WORST_PICTURES = 8
_SHOWN_SIZE = (640, 480)  # larger than the camera's frame, so that the labels hide less of it
_JPEG_QUALITY = 88


def write_report(
    path: Path,
    model: Model,
    scores: Scores,
    samples: Sequence[Sample],
    float_scores: dict[str, float],
    history: Sequence[Mapping[str, float]],
    augmented: Iterable[tuple[Picture, Xyxy]],
    verdict: RunVerdict,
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
    compared = {"float network": float_scores, "kmodel": scores.headline}
    for condition, headline in scores.conditions.items():
        compared[f"kmodel, {condition}"] = headline
    cost = estimate(model.kmodel)
    charts = history_charts(history) + precision_charts(scores.curves)
    worst_first = np.argsort(-scores.faults, kind="stable")
    worst = [samples[index] for index in worst_first[:_WORST_PICTURES] if scores.faults[index]]

    template = resources.files("kpukit.evaluation").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        name=name,
        verdict=verdict,
        card=card,
        scores=scores,
        in_words=in_words,
        compared=compared,
        cost=cost,
        builds=builds_with_room(cost.main_ram_bytes),
        stock_fault=card.anchors and stock_decoder_fault(card, model.kmodel),
        charts=[_chart_url(chart) for chart in charts],
        confusion=ConfusionChart.of(scores.labels, scores.confusion),
        worst=[_illustrated_mistake(model, sample) for sample in worst],
        augmented=[_picture_url(_outlined(picture, xyxy)) for picture, xyxy in augmented],
    )
    write_atomically(path, page.encode(errors="replace"))


def _illustrated_mistake(model: Model, sample: Sample) -> dict[str, str]:
    """The picture with its labels and the model's answer drawn on it, and a caption."""
    frame = to_frame(sample.read())
    caption = _what_went_wrong(sample, model.predict_frame(frame, size=sample.size))
    labelled_xyxy = boxes_to_frame(sample.boxes, sample.size, _SHOWN_SIZE)
    outlined = _outlined(to_frame(frame, _SHOWN_SIZE), labelled_xyxy)
    drawn = draw(outlined, model.predict_frame(frame, size=_SHOWN_SIZE))
    return {"picture": _picture_url(drawn), "name": sample.path.name, "caption": caption}


def _what_went_wrong(sample: Sample, prediction: Prediction) -> str:
    """Such as "cat missed (2), false dog, cat taken for dog"."""
    if isinstance(prediction, Detections):
        truth, predicted, _ = match(sample, prediction, 0)
    else:
        truth, predicted = sample.shown, np.array([prediction.index])

    labels = prediction.labels
    mistakes: Counter[str] = Counter()
    for true_class, predicted_class in zip(truth, predicted, strict=True):
        if predicted_class == BACKGROUND:
            mistakes[f"{labels[true_class]} missed"] += 1
        elif true_class == BACKGROUND:
            mistakes[f"false {labels[predicted_class]}"] += 1
        elif true_class != predicted_class:
            mistakes[f"{labels[true_class]} taken for {labels[predicted_class]}"] += 1
    return ", ".join(text if count == 1 else f"{text} ({count})" for text, count in mistakes.most_common())


def _outlined(picture: Picture, xyxy: Xyxy) -> Picture:
    """The picture with a white outline round each box, edged in black so that it shows on anything."""
    image = Image.fromarray(picture)
    pen = ImageDraw.Draw(image)
    for x1, y1, x2, y2 in xyxy.tolist():
        pen.rectangle((x1 - 2, y1 - 2, x2 + 2, y2 + 2), outline="black")
        pen.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline="white", width=2)
    return np.array(image)


def _chart_url(chart: Chart) -> str:
    return _data_url("svg+xml", encode(figure_of([chart]), "svg"))


def _picture_url(picture: Picture) -> str:
    return _data_url("jpeg", encode_jpeg(picture, _JPEG_QUALITY))


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
