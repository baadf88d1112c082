"""Runs the model: makes its input from a camera frame, starts the KPU, and says what it saw."""

import gc
from array import array
from math import exp

import KPU as kpu
import uctypes

from actions import FRAME_HEIGHT, FRAME_WIDTH
from decoder import BoxDecoder
from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from actions import Predictions
    from storage import StoredModel

NO_MEMORY = "2006"  # in the text of kpu.load's error


class Vision:
    """The model, loaded into the KPU. `threshold` and `iou` are for a detector's boxes."""

    def __init__(self, model: "StoredModel", threshold: float, iou: float) -> None:
        self.model = model
        self.threshold = threshold
        self.iou = iou
        self.is_detector = model.is_detector
        self.cropper = Cropper(model.card)
        self.decoder = None  # type: BoxDecoder | None
        try:
            self.task = kpu.load(model.source)
        except ValueError as error:
            if NO_MEMORY in str(error):
                raise failure("memory")
            raise
        if self.is_detector and model.skips_floats:
            kpu.set_layers(self.task, model.layer_count - 1)  # stop before the bytes are turned into floats

    def close(self) -> None:
        """Give back the model's memory."""
        kpu.deinit(self.task)

    def predict(self, frame: "Any") -> "Predictions":
        """A detector's boxes, best first, or a list of a classifier's one (class, percent)."""
        output = kpu.forward(self.task, self.cropper.input_from(frame))
        if not self.is_detector:
            values = list(memoryview(output))
            return [best_class(values, self.model.gives_probabilities)]
        if self.decoder is None:  # only a first run tells where the output lies, and there it stays
            self.decoder = self.decoder_at(uctypes.addressof(output) + self.model.bytes_from_output)
        return self.decoder.decode()

    def decoder_at(self, address: int) -> BoxDecoder:
        """A decoder that reads the output from memory, since what kpu.forward gives is a byte short."""
        card = self.model.card
        channels, rows, columns = card["output"]
        output = memoryview(uctypes.bytearray_at(address, channels * rows * columns))
        grid = columns, rows
        return BoxDecoder(output, self.model.scales, grid, card["anchors"], card["crop"], self.threshold, self.iou)


def best_class(values: "Sequence[float]", are_probabilities: bool) -> "tuple[int, int]":
    """A classifier's (class, percent), from its probabilities or its logits."""
    best = max(values)
    score = best
    if not are_probabilities:
        score = 1 / sum([exp(value - best) for value in values])  # the softmax
    return values.index(best), int(score * 100 + 0.5)


class Cropper:
    """Makes a model's input from the card's crop of the frame, which itself stays whole for the preview."""

    def __init__(self, card: "dict[str, Any]") -> None:
        self.crop = tuple(card["crop"])
        self.size = tuple(card["input_size"])
        self.grey = card.get("grey")
        self.invert = card.get("invert")
        self.picture = None  # type: Any

        _, top, crop_width, crop_height = self.crop
        width, height = self.size
        is_whole_frame = (crop_width, crop_height) == self.size == (FRAME_WIDTH, FRAME_HEIGHT)
        self.takes_frame = is_whole_frame and not (self.grey or self.invert)
        self.blends_rows = self.grey or width > crop_width  # as MaixPy's resize does in these two cases

        # Otherwise resize picks whole rows, and works out which in float32.
        step = array("f", [crop_height / height])[0]
        offsets = array("f", [row * step for row in range(height)])
        self.rows = [top + int(offset) for offset in offsets]

    def input_from(self, frame: "Any") -> "Any":
        """The picture to give kpu.forward."""
        if self.takes_frame:
            return frame
        if self.blends_rows:
            gc.collect()
            picture = frame.cut(*self.crop)
            if self.grey:
                picture = picture.to_grayscale()
            picture = picture.resize(*self.size)
        else:
            picture = self.shrunk(frame)
        if self.invert:
            invert(picture)
        picture.pix_to_ai()
        return picture

    def shrunk(self, frame: "Any") -> "Any":
        """Cut and resize, a row at a time into one lasting picture. Whole copies would fragment the heap."""
        if self.picture is None:
            gc.collect()
            self.picture = frame.resize(*self.size)
        left, _, crop_width, _ = self.crop
        width, _ = self.size
        for y, frame_y in enumerate(self.rows):
            row = frame.cut(left, frame_y, crop_width, 1).resize(width, 1)
            self.picture.draw_image(row, 0, y)
        return self.picture


def invert(picture: "Any") -> None:
    """Minimum builds lack Image.invert. The models that need this are as small as MNIST's."""
    for y in range(picture.height()):
        for x in range(picture.width()):
            value = picture.get_pixel(x, y)
            if isinstance(value, int):
                picture.set_pixel(x, y, 255 - value)
            else:
                picture.set_pixel(x, y, [255 - part for part in value])
