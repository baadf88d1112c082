"""Runs the model on a camera frame and says what it saw."""

from math import exp

import KPU as kpu
import uctypes

from cropping import Cropper
from decoder import Detector
from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from storage import StoredModel

NO_MEMORY = "2006"  # in the text of kpu.load's error


class Vision:
    def __init__(self, model: "StoredModel", threshold: float, iou: float) -> None:
        card = model.card
        self.model, self.threshold, self.iou = model, threshold, iou
        self.detects = card["task"] == "detector"
        self.cropper = Cropper(card)
        self.detector = None  # type: Detector | None
        try:
            self.task = kpu.load(model.source)
        except ValueError as error:
            raise failure("memory") if NO_MEMORY in str(error) else error
        if self.detects and model.skips_floats:
            kpu.set_layers(self.task, model.layers - 1)  # stop before the bytes are turned into floats

    def close(self) -> None:
        kpu.deinit(self.task)

    def see(self, frame: "Any") -> "list[tuple[int, ...]]":
        """A detector's boxes, best first, or a classifier's [(class, percent)]."""
        output = kpu.forward(self.task, self.cropper.input_from(frame))
        if not self.detects:
            return [best_class(list(memoryview(output)), self.model.gives_probabilities)]
        if self.detector is None:  # only a first run tells where the output lies, and there it stays
            self.detector = self.detector_at(uctypes.addressof(output) + self.model.bytes_from_output)
        return self.detector.decode()

    def detector_at(self, address: int) -> Detector:
        channels, rows, columns = self.model.card["output"]
        output = memoryview(uctypes.bytearray_at(address, channels * rows * columns))  # the fmap is a byte short
        anchors, crop = self.model.card["anchors"], self.model.card["crop"]
        return Detector(output, self.model.scales, (columns, rows), anchors, crop, self.threshold, self.iou)


def best_class(values: "list[float]", are_probabilities: bool) -> "tuple[int, int]":
    best = max(values)
    score = best if are_probabilities else 1 / sum([exp(value - best) for value in values])
    return values.index(best), int(score * 100 + 0.5)
