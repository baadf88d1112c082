"""Scores the float network, after each epoch and beside the finished kmodel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpukit.core.geometry import FRAME_SIZE, boxes_to_frame
from kpukit.core.parallel import on_all_cores
from kpukit.data.dataset import Sample
from kpukit.evaluation.detector import FLOOR, score_detector
from kpukit.evaluation.scoring import score_classifier
from kpukit.inference.capture import boxes_to_input
from kpukit.inference.decode import decode, softmax
from kpukit.media.camera import read_frame
from kpukit.training.examples import Example, working_picture
from kpukit.training.learner import Learner
from kpukit.training.plan import Plan

PIXELS = 120 * 320 * 240  # each epoch looks at no more validation pictures than this, spread evenly


class Validation:
    def __init__(self, samples: Sequence[Sample], plan: Plan) -> None:
        self._plan = plan
        count = min(len(samples), 1000, PIXELS // (plan.working_size[0] * plan.working_size[1]))
        chosen = [samples[index] for index in np.linspace(0, len(samples) - 1, count).round().astype(int)]
        self._framed = [
            replace(s, size=FRAME_SIZE, boxes=boxes_to_frame(s.boxes, s.size).astype(np.float32)) for s in chosen
        ]
        self._examples = list(on_all_cores(self._example, self._framed))

    def figures(self, learner: Learner) -> dict[str, float]:
        """The validation loss and the headline scores, or nothing if there is no picture to score on."""
        if not self._examples:
            return {}
        card = self._plan.card
        outputs = learner.outputs(self._examples)
        if card.task == "detector":
            found = [decode(output.transpose(2, 0, 1), card, FLOOR, limit=100) for output in outputs]
            clipped = [replace(boxes, xyxy=boxes.xyxy.clip(0, FRAME_SIZE * 2)) for boxes in found]
            scores = score_detector(self._framed, clipped, card.threshold)
        else:
            truth = [int(example.classes[0]) for example in self._examples]
            scores = score_classifier(truth, softmax(outputs.mean((1, 2)), axis=1), card.labels)
        return {"val_loss": float(learner.losses(outputs, self._examples).sum())} | scores.headline

    def _example(self, framed: Sample) -> Example:
        plan = self._plan
        picture = working_picture(read_frame(framed.path), plan)
        if framed.label is not None:
            return Example(picture, framed.boxes, np.array([framed.label]), framed.ignored)
        boxes = (boxes_to_input(framed.boxes, plan.card) / plan.shrink).clip(0, plan.working_size * 2)
        seen = (boxes[:, 2:] > boxes[:, :2]).all(1)
        return Example(picture, boxes[seen].astype(np.float32), framed.classes[seen], framed.ignored[seen])
