"""Runs the model on a camera frame and says what it saw."""

import gc
from math import exp

import KPU as kpu
import uctypes

from decoder import Detector
from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from storage import StoredModel

FRAME_SIZE = (320, 240)
NO_MEMORY = "2006"  # in the text of kpu.load's error


class Vision:
    def __init__(self, model: "StoredModel", threshold: float, iou: float) -> None:
        card = model.card
        self.model, self.threshold, self.iou = model, threshold, iou
        self.detects = card["task"] == "detector"
        self.crop, self.size = tuple(card["crop"]), tuple(card["input_size"])
        self.grey, self.invert = card.get("grey"), card.get("invert")
        self.takes_frame = self.crop[2:] == self.size == FRAME_SIZE and not (self.grey or self.invert)
        self.detector = None  # type: Detector | None
        try:
            self.task = kpu.load(model.source)
        except ValueError as error:
            raise failure("memory") if NO_MEMORY in str(error) else error
        if self.detects:
            kpu.set_layers(self.task, model.layers - 1)  # stop before the bytes are turned into floats

    def close(self) -> None:
        kpu.deinit(self.task)

    def see(self, frame: "Any") -> "list[tuple[int, ...]]":
        """A detector's boxes, best first, or a classifier's [(class, percent)]."""
        output = kpu.forward(self.task, frame if self.takes_frame else self.prepare(frame))
        if not self.detects:
            return [best_class(list(memoryview(output)), self.model.gives_probabilities)]
        if self.detector is None:  # only a first run tells where the output lies, and there it stays
            self.detector = self.detector_at(uctypes.addressof(output))
        return self.detector.decode()

    def prepare(self, frame: "Any") -> "Any":
        """The card's crop at the model's size. The frame itself stays whole, for the preview."""
        gc.collect()  # the copies take most of the heap, and need it in one piece
        picture = frame if self.crop[2:] == FRAME_SIZE else frame.cut(*self.crop)
        if self.size != self.crop[2:] or picture is frame:
            picture = picture.resize(*self.size)
        if self.grey:
            picture = picture.to_grayscale()
        if self.invert:
            picture.invert()
        picture.pix_to_ai()
        return picture

    def detector_at(self, address: int) -> Detector:
        channels, rows, columns = self.model.card["output"]
        output = memoryview(uctypes.bytearray_at(address, channels * rows * columns))  # the fmap is a byte short
        anchors = self.model.card["anchors"]
        return Detector(output, self.model.scales, (columns, rows), anchors, self.crop, self.threshold, self.iou)


def best_class(values: "list[float]", are_probabilities: bool) -> "tuple[int, int]":
    best = max(values)
    score = best if are_probabilities else 1 / sum([exp(value - best) for value in values])
    return values.index(best), int(score * 100 + 0.5)
