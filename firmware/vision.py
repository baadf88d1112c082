"""Runs the model on a camera frame, and says what it saw."""

import struct
from math import exp

import uctypes

from decoder import BoxDecoder
from family import MAIX, new_task
from faults import failure
from padder import input_maker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from actions import Predictions
    from storage import StoredModel

# To load a model from flash briefly takes 256 KiB more than its length. Without them, the firmware crashes.
# The other 16 KiB are a margin.
LOADING_BYTES = 272 * 1024
FLOAT_BYTES = 4


class Vision:
    """A model, and all that is needed to run it. `threshold` and `iou` are for a detector's boxes.

    Boxes of a class that is not in `wanted` are left out.
    """

    def __init__(self, model: "StoredModel", threshold: float, iou: float, wanted: "set[int]") -> None:
        self.model = model
        self.wanted = wanted
        self.threshold = threshold
        self.iou = iou
        self.is_detector = model.is_detector
        channels, rows, columns = model.card["output"]
        self.output_count = channels * rows * columns
        self.cropper = input_maker(model.card)
        self.decoder = None  # type: BoxDecoder | None
        self.task = new_task()

    def load(self) -> None:
        """Load the model. Call `close` even if this raises."""
        model = self.model
        if MAIX.utils.heap_free() < model.length + max(model.working_bytes, LOADING_BYTES):
            raise failure("memory")
        try:
            self.task.load(model.source, model.head, model.length)
        except MemoryError:
            raise failure("memory")
        if self.is_detector and model.skips_floats:
            self.task.stop_after(model.layer_count - 1, model.bytes_from_output)

    def close(self) -> None:
        """Give back the model's memory."""
        self.task.close()

    def predict(self, frame: "Any") -> "Predictions":
        """A detector's boxes, best first, or a list of a classifier's one (class, percent)."""
        address = self.task.run(self.cropper.input_from(frame))
        if not self.is_detector:
            output = uctypes.bytearray_at(address, FLOAT_BYTES * self.output_count)
            values = struct.unpack("<%df" % self.output_count, output)
            return [best_class(values, self.model.gives_probabilities)]
        if self.decoder is None:  # only a first run tells where the output lies, and there it stays
            self.decoder = self.decoder_at(address)
        return self.decoder.decode()

    def decoder_at(self, address: int) -> BoxDecoder:
        """A decoder that reads the KPU's bytes from memory, given where the last layer to run leaves its output."""
        model = self.model
        card = model.card
        if not model.skips_floats:
            address += model.bytes_from_output
        output = memoryview(uctypes.bytearray_at(address, self.output_count))
        _, rows, columns = card["output"]
        grid = columns, rows
        left, top, width, height = card["crop"]
        above, below = card.get("padding", (0, 0))
        area = left, top - above + card.get("shift_y", 0), width, above + height + below
        return BoxDecoder(output, model.scales, grid, card["anchors"], area, self.threshold, self.iou, self.wanted)


def best_class(values: "Sequence[float]", are_probabilities: bool) -> "tuple[int, int]":
    """A classifier's (class, percent), from its probabilities or its logits."""
    best = max(values)
    score = best
    if not are_probabilities:
        score = 1 / sum([exp(value - best) for value in values])  # the softmax
    return values.index(best), int(score * 100 + 0.5)
