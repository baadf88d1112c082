"""Scores predictions against labels, and runs a model on labelled pictures to get them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from kpukit.core.geometry import Floats, Picture, Size
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Detections, Prediction
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Sample
from kpukit.evaluation.detector import FLOOR, Matches, curves_of, match_all, score_detector
from kpukit.evaluation.scores import Scores, ThresholdCurves, class_score
from kpukit.media.camera import CONDITIONS, to_frame

_PLOTTED_THRESHOLDS = np.arange(1, 100) / 100


class FramePredictor(Protocol):
    """Whatever can be scored: a kmodel, or the float network that it was made from."""

    def predict_frame(self, frame: Picture, threshold: float, *, size: Size) -> Prediction:
        """Answer for a camera frame, with boxes in the pixels of the picture of `size` that was fitted into it."""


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


def score_classifier(truth: Sequence[int], probabilities: Floats, labels: tuple[str, ...]) -> Scores:
    """Compare a classifier's answers with the labels.

    Args:
        truth: The class of each picture.
        probabilities: A row for each picture, and a column for each class.
        labels: The names of the classes.
    """
    predicted = probabilities.argmax(axis=1)
    confusion = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(confusion, (np.asarray(truth), predicted), 1)

    classes = []
    for index, count in enumerate(confusion.sum(axis=1).tolist()):
        if count:
            classes.append(class_score(labels, confusion, index, images=count))

    wrong = predicted != truth
    confidence = probabilities.max(axis=1).astype(float)
    faults = np.where(wrong, confidence, 0)
    return Scores(labels, tuple(classes), confusion, faults, accuracy=1 - float(wrong.mean()))


def threshold_curves(samples: Sequence[Sample], predictions: Sequence[Prediction]) -> ThresholdCurves:
    """Precision, recall and F1 at each threshold. A classifier's answer is left out where it scores no more than that.

    Args:
        samples: At least one picture, with the model's class numbers.
        predictions: One for each, as for `score_predictions`.
    """
    detections = [prediction for prediction in predictions if isinstance(prediction, Detections)]
    if detections:
        matches = match_all(samples, detections, _PLOTTED_THRESHOLDS[0])
    else:
        probabilities = np.stack([prediction.scores for prediction in predictions])
        truth = np.concatenate([sample.shown for sample in samples])
        matches = Matches(truth, probabilities.argmax(axis=1), probabilities.max(axis=1))
    return curves_of(matches, _PLOTTED_THRESHOLDS)


def score_model(
    model: FramePredictor,
    samples: Sequence[Sample],
    threshold: float | None,
    reporter: Reporter,
    condition: str | None = None,
    quiet_threshold: float = 0,
) -> Scores:
    """Run a model on pictures, and score what it predicts.

    Args:
        model: A kmodel, or the float network.
        samples: At least one picture, with the model's class numbers.
        threshold: A detector's. With None, the best for these pictures is chosen.
        reporter: Told of the progress.
        condition: One of `CONDITIONS`, to spoil each picture first.
        quiet_threshold: As for `score_predictions`.
    """
    predictions = predict_samples(model, samples, threshold, reporter, condition)
    return score_predictions(samples, predictions, threshold, quiet_threshold)


def predict_samples(
    model: FramePredictor,
    samples: Sequence[Sample],
    threshold: float | None,
    reporter: Reporter,
    condition: str | None = None,
) -> list[Prediction]:
    """Run a model on pictures, as `score_predictions` needs it done. The arguments are those of `score_model`."""
    lowest_score = min(FLOOR, threshold) if threshold else FLOOR

    def predict(number: int) -> Prediction:
        sample = samples[number]
        frame = to_frame(sample.read())
        if condition:
            frame = CONDITIONS[condition](frame, np.random.default_rng(number))
        return model.predict_frame(frame, lowest_score, size=sample.size)

    title = f"Scoring the kmodel ({condition})" if condition else "Scoring the kmodel"
    predictions = []
    with reporter.task(title, len(samples)) as advance:
        for prediction in on_all_cores(predict, range(len(samples))):
            predictions.append(prediction)
            advance(len(predictions))
    return predictions


def with_conditions(scores: Scores, model: FramePredictor, samples: Sequence[Sample], reporter: Reporter) -> Scores:
    """The scores, with the headline under each kind of poor camera added."""
    headlines = {}
    for condition in CONDITIONS:
        headlines[condition] = score_model(model, samples, scores.threshold, reporter, condition).headline
    return replace(scores, conditions=headlines)
