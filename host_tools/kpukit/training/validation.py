"""Scores the float network after each epoch."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, boxes_to_frame, clip_boxes, has_area
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Classification, Prediction
from kpukit.data.dataset import Sample
from kpukit.evaluation.detector import FLOOR
from kpukit.evaluation.scoring import score_predictions
from kpukit.inference.capture import boxes_to_input
from kpukit.inference.decode import decode, softmax
from kpukit.media.camera import to_frame
from kpukit.training.examples import Example, working_picture
from kpukit.training.learner import Learner
from kpukit.training.plan import Plan

_MOST_PIXELS = 120 * 320 * 240
_MOST_PICTURES = 1000
_MOST_BOXES = 100  # in a picture


class Validation:
    """Validation pictures, held in memory. Of a large split, an even spread is taken so that each epoch stays quick."""

    def __init__(self, samples: Sequence[Sample], plan: Plan) -> None:
        self._plan = plan
        count = min(len(samples), _MOST_PICTURES, _MOST_PIXELS // math.prod(plan.working_size))
        chosen = np.linspace(0, len(samples) - 1, count).round().astype(int)
        self._samples = [_in_camera_pixels(samples[index]) for index in chosen]
        self._examples = list(on_all_cores(self._example, self._samples))

    def figures(self, learner: Learner) -> dict[str, float]:
        """The validation loss and the headline scores, or nothing if there is no picture to score on."""
        if not self._examples:
            return {}
        outputs = learner.outputs(self._examples)
        scores = score_predictions(self._samples, self._predictions(outputs), self._plan.card.threshold)
        loss = learner.losses(outputs, self._examples).sum()
        return {"val_loss": float(loss)} | scores.headline

    def _predictions(self, outputs: NDArray[np.float32]) -> Sequence[Prediction]:
        card = self._plan.card
        if card.task == "classifier":
            probabilities = softmax(outputs.mean(axis=(1, 2)), axis=1)
            return [Classification(row, card.labels) for row in probabilities]
        predictions = []
        for output in outputs:
            detections = decode(output.transpose(2, 0, 1), card, FLOOR, limit=_MOST_BOXES)
            predictions.append(replace(detections, xyxy=clip_boxes(detections.xyxy, FRAME_SIZE)))
        return predictions

    def _example(self, sample: Sample) -> Example:
        plan = self._plan
        picture = working_picture(to_frame(sample.read()), plan)
        if sample.label is not None:
            return Example(picture, sample.boxes, sample.shown, sample.ignored)
        input_xyxy = boxes_to_input(sample.boxes, plan.card)
        xyxy = clip_boxes(input_xyxy / plan.shrink, plan.working_size)
        in_view = has_area(xyxy)
        return Example(picture, xyxy[in_view].astype(np.float32), sample.classes[in_view], sample.ignored[in_view])


def _in_camera_pixels(sample: Sample) -> Sample:
    xyxy = boxes_to_frame(sample.boxes, sample.size)
    return replace(sample, size=FRAME_SIZE, boxes=xyxy.astype(np.float32))
