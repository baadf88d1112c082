"""Makes a model's input from the card's crop of the frame, which itself stays whole for the preview.

Whole copies of a frame would soon fragment Python's heap. So the crop is taken a strip at a time, into one picture
that lasts: the canvas. kpukit's inference/capture.py does the same sums on the PC.
"""

import gc
from array import array

import image

from actions import FRAME_HEIGHT, FRAME_WIDTH
from cardreader import canvas_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_STRIP_ROWS = 16
INVERT_PIECE_BYTES = 1024


class Cropper:
    """Make this while the heap is still whole, as it takes its memory at once."""

    def __init__(self, card: "dict[str, Any]") -> None:
        self.left, top, self.crop_width, crop_height = card["crop"]
        self.size = tuple(card["input_size"])
        self.grey = bool(card.get("grey"))
        self.invert = card.get("invert")
        is_whole_frame = (self.crop_width, crop_height) == self.size == (FRAME_WIDTH, FRAME_HEIGHT)
        self.takes_frame = is_whole_frame and not (self.grey or self.invert)
        if self.takes_frame:
            return

        self.width, height, averages = canvas_size((self.crop_width, crop_height), self.size, self.grey)
        self.resizes = (self.width, height) != self.size
        # Averaging reads one row past a picture's end. So the last row lies just there, in memory that colour left.
        self.canvas = image.Image(size=(self.width, height - 1 if averages else height))
        memory = memoryview(self.canvas.to_bytes())
        if self.grey:
            self.canvas = self.canvas.to_grayscale()
        if not self.resizes:
            self.canvas.pix_to_ai()

        row_bytes = self.width if self.grey else 2 * self.width
        self.strips = []  # the first row in the frame, how many rows, and their place in the canvas
        start = 0
        for first, count in runs_of_rows(crop_height, height):
            end = start + count * row_bytes
            self.strips.append((top + first, count, memory[start:end]))
            start = end

    def input_from(self, frame: "Any") -> "Any":
        """The picture to give the KPU."""
        if self.takes_frame:
            return frame
        for y, count, place in self.strips:
            strip = frame.cut(self.left, y, self.crop_width, count)
            if self.width != self.crop_width:
                strip = strip.resize(self.width, count)
            if self.grey:
                strip = strip.to_grayscale()
            place[:] = strip.to_bytes()  # to fill a part of a longer view would also move all that follows that part
        picture = self.canvas
        if self.resizes:
            gc.collect()
            picture = picture.resize(*self.size)
        if self.invert:
            invert(picture)
        picture.pix_to_ai()
        return picture


def runs_of_rows(source_rows: int, target_rows: int) -> "list[list[int]]":
    """The rows that MaixPy's resize would pick, which it works out in float32, as the first and count of each run."""
    step = array("f", [source_rows / target_rows])[0]
    runs = []  # type: list[list[int]]
    for place in array("f", [row * step for row in range(target_rows)]):
        row = int(place)
        if runs and sum(runs[-1]) == row and runs[-1][1] < MAX_STRIP_ROWS:
            runs[-1][1] += 1
        else:
            runs.append([row, 1])
    return runs


def invert(picture: "Any") -> None:
    """Minimum builds lack Image.invert. This flips the bits of each piece as those of one long integer."""
    memory = memoryview(picture.to_bytes())
    for start in range(0, len(memory), INVERT_PIECE_BYTES):
        piece = memory[start : start + INVERT_PIECE_BYTES]
        all_bits = (1 << 8 * len(piece)) - 1
        flipped = int.from_bytes(piece, "little") ^ all_bits
        piece[:] = flipped.to_bytes(len(piece), "little")
