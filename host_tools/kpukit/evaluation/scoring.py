"""Runs a model on labelled pictures and scores its answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Detections, Prediction
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Sample
from kpukit.evaluation.detector import FLOOR, score_detector
from kpukit.evaluation.scores import ClassScore, Scores
from kpukit.inference.model import Model
from kpukit.media.camera import CONDITIONS, read_frame

if TYPE_CHECKING:
    from kpukit.training.export import FloatModel


NO_RECORD = "The model has no full record of what it learnt from, so this is honest only if it saw none of them."


def score_predictions(
    samples: Sequence[Sample],
    predictions: Sequence[Prediction],
    threshold: float | None = None,
    quiet_threshold: float = 0,
) -> Scores:
    """Compare a model's predictions with the labels, for either task.

    Args:
        samples: At least one picture, with the model's class numbers.
        predictions: One for each. A detector's are in the picture's own pixels, and decoded at `FLOOR`.
        threshold: A detector's. With None, the best for these pictures is chosen.
        quiet_threshold: Above this, a detector finds nothing in empty scenes. The choice leans towards it.

    Returns:
        The figures. It is for the caller to see that the model did not learn these pictures.
    """
    detections = [prediction for prediction in predictions if isinstance(prediction, Detections)]
    if detections:
        return score_detector(samples, detections, threshold, quiet_threshold)
    truth = [sample.label or 0 for sample in samples]
    probabilities = np.stack([prediction.scores for prediction in predictions])
    return score_classifier(truth, probabilities, predictions[0].labels)


def score(
    model: "Model | FloatModel",
    samples: Sequence[Sample],
    threshold: float | None,
    reporter: Reporter,
    condition: str | None = None,
    quiet: float = 0,
) -> Scores:
    """Run a model on pictures and compare its answers with their labels.

    Args:
        model: A kmodel, or the float network.
        samples: At least one picture, with the model's class numbers.
        threshold: A detector's. With None, the best for these pictures is chosen.
        reporter: Told of the progress.
        condition: One of `CONDITIONS`, to spoil each picture first.
        quiet: The threshold above which a detector finds nothing in empty scenes. The choice leans towards it.

    Returns:
        The figures. It is for the caller to see that the model did not learn these pictures.
    """

    def look(number: int) -> Any:
        frame = read_frame(samples[number].path)
        if condition:
            frame = CONDITIONS[condition](frame, np.random.default_rng(number))
        return model.predict_frame(frame, min(FLOOR, threshold or 1), size=samples[number].size)

    found = []
    with reporter.task(f"Scoring the kmodel{f' ({condition})' if condition else ''}", len(samples)) as done:
        for prediction in on_all_cores(look, range(len(samples))):
            found.append(prediction)
            done(len(found))
    return score_predictions(samples, found, threshold, quiet)


def with_conditions(scores: Scores, model: Model, samples: Sequence[Sample], reporter: Reporter) -> Scores:
    """The scores, with the headline under each kind of poor camera added."""
    worse = {name: score(model, samples, scores.threshold, reporter, name).headline for name in CONDITIONS}
    return replace(scores, conditions=worse)


def score_classifier(truth: Sequence[int], probabilities: NDArray[np.floating], labels: tuple[str, ...]) -> Scores:
    said = probabilities.argmax(1)
    confusion = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(confusion, (np.asarray(truth), said), 1)
    classes = tuple(
        ClassScore(label, count, count, right / max(claimed, 1), right / count)
        for label, right, count, claimed in zip(
            labels, confusion.diagonal().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist(), strict=True
        )
        if count
    )
    wrong = said != truth
    return Scores(
        labels, classes, confusion, wrong * probabilities.max(1).astype(float), accuracy=1 - float(wrong.mean())
    )
