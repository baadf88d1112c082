"""The report: one file, with no scripts and nothing to fetch, that says how good a model is and where it fails."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from kpukit.core.geometry import FRAME_SIZE, Picture, Xyxy
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Detections, Prediction
from kpukit.core.progress import counted
from kpukit.data.dataset import Sample
from kpukit.device.builds import BUILDS, builds_with_room
from kpukit.evaluation.charts import (
    Chart,
    ConfusionChart,
    ThresholdChart,
    encode,
    figure_of,
    history_charts,
    precision_charts,
)
from kpukit.evaluation.frame_rate import CAMERA_FPS, FEW_BOXES, frame_rate
from kpukit.evaluation.mistakes import SIGNS, JudgedBox, Tag, judged_boxes, tags_for, what_went_wrong
from kpukit.evaluation.scores import Scores, in_words
from kpukit.evaluation.scoring import threshold_curves
from kpukit.evaluation.verdict import RunVerdict
from kpukit.inference.model import Model
from kpukit.kmodel.card_fit import stock_decoder_fault
from kpukit.kmodel.estimate import estimate
from kpukit.media.camera import to_frame
from kpukit.media.pictures import data_url, encode_jpeg

_MOST_DRAWN = 60  # pictures with a mistake
_MOST_LISTED = 1000  # of the others, by name
_JPEG_QUALITY = 88


class TrainingStory(NamedTuple):
    """What only a training's own report tells.

    Attributes:
        verdict: What the run comes to.
        float_scores: The float network's headline on the scored pictures.
        history: The figures of each epoch.
        augmented: Some training pictures as the network met them, with their boxes.
    """

    verdict: RunVerdict
    float_scores: dict[str, float]
    history: Sequence[Mapping[str, float]]
    augmented: Iterable[tuple[Picture, Xyxy]]


class _Failure(NamedTuple):
    """A picture with a mistake."""

    name: str
    caption: str
    url: str | None = None
    boxes: Sequence[JudgedBox] = ()
    tags: Sequence[Tag] = ()


def report_page(
    title: str,
    model: Model,
    scores: Scores,
    samples: Sequence[Sample],
    predictions: Sequence[Prediction],
    training: TrainingStory | None = None,
) -> bytes:
    """Make the page.

    Args:
        title: Names the model, and the data if that is not the run's own.
        model: The kmodel.
        scores: Its scores, which may be of no pictures.
        samples: The pictures that those are of.
        predictions: What it made of each, as it was scored.
        training: How it was trained, if this is the report of a run.

    Returns:
        The HTML, as UTF-8.
    """
    card = model.card
    compared = {"float network": training.float_scores} if training else {}
    compared["kmodel"] = scores.headline
    for condition, headline in scores.conditions.items():
        compared[f"kmodel, {condition}"] = headline

    score_charts = precision_charts(scores.curves)
    if samples:
        in_use = scores.threshold if card.task == "detector" else None
        score_charts.insert(0, ThresholdChart(*threshold_curves(samples, predictions), in_use))
    training_charts = history_charts(training.history) if training else []
    augmented = training.augmented if training else ()

    template = resources.files("kpukit.evaluation").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        verdict=training and training.verdict,
        card=card,
        scores=scores,
        in_words=in_words,
        counted=counted,
        signs=SIGNS,
        frame_size=FRAME_SIZE,
        totals=_totals(scores),
        compared=compared,
        score_charts=[_chart_url(chart) for chart in score_charts],
        training_charts=[_chart_url(chart) for chart in training_charts],
        confusion=ConfusionChart.of(scores.labels, scores.confusion),
        failure_count=int(np.count_nonzero(scores.faults)),
        failures=_failures(scores, samples, predictions),
        augmented=[(_picture_url(picture), picture.shape[1::-1], xyxy.tolist()) for picture, xyxy in augmented],
        **_board_facts(model, scores),
    )
    return page.encode(errors="replace")


def _totals(scores: Scores) -> dict[str, int]:
    """How many of a detector's boxes were right and how many false, and how many objects it missed."""
    right = int(scores.confusion[:-1, :-1].trace())
    boxes = int(scores.confusion[:, :-1].sum())
    objects = int(scores.confusion[:-1].sum())
    return {"right": right, "false": boxes - right, "missed": objects - right}


def _board_facts(model: Model, scores: Scores) -> dict[str, Any]:
    card = model.card
    cost = estimate(model.kmodel)
    builds = builds_with_room(cost.main_ram_bytes)
    totals = _totals(scores)
    boxes = max(1, round((totals["right"] + totals["false"]) / scores.images)) if scores.images else FEW_BOXES
    return {
        "cost": cost,
        "boxes": boxes,
        "rate": frame_rate(card, cost, boxes),
        "camera_fps": CAMERA_FPS,
        "builds": ["all"] if len(builds) == len(BUILDS) else builds,
        "stock_fault": card.anchors and stock_decoder_fault(card, model.kmodel),
    }


def _failures(scores: Scores, samples: Sequence[Sample], predictions: Sequence[Prediction]) -> list[_Failure]:
    """The pictures with a mistake, the worst first. Only so many are drawn."""
    worst_first = np.argsort(-scores.faults, kind="stable")
    wrong = worst_first[scores.faults[worst_first] > 0][: _MOST_DRAWN + _MOST_LISTED]

    def failure(rank: int) -> _Failure:
        sample, prediction = samples[wrong[rank]], predictions[wrong[rank]]
        name = f"{sample.path.parent.name}/{sample.path.name}"
        caption = what_went_wrong(sample, prediction, scores.threshold)
        if rank >= _MOST_DRAWN:
            return _Failure(name, caption)
        boxes = judged_boxes(sample, prediction, scores.threshold) if isinstance(prediction, Detections) else []
        return _Failure(name, caption, _picture_url(to_frame(sample.read())), boxes, tags_for(boxes))

    return list(on_all_cores(failure, range(len(wrong))))


def _chart_url(chart: Chart) -> str:
    return data_url("svg+xml", encode(figure_of([chart]), "svg"))


def _picture_url(picture: Picture) -> str:
    return data_url("jpeg", encode_jpeg(picture, _JPEG_QUALITY))
