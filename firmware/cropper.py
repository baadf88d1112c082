"""Makes a model's input from the card's crop of the frame, which itself stays whole for the preview.

Whole copies of a frame would soon fragment Python's heap. So the crop is taken a strip at a time, into one picture
that lasts: the canvas. The planes that the KPU reads go where the camera put the frame's own, which are not needed.
kpukit's inference/capture.py does the same sums on the PC.
"""

import struct
from array import array

import image
import uctypes

from actions import FRAME_HEIGHT, FRAME_WIDTH
from cardreader import canvas_size
from family import POINTER_BYTES, UnknownFirmware, memory_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_STRIP_ROWS = 16
INVERT_PIECE_BYTES = 1024

# An image object, as imdefs.h has it: its type, w, h, bpp, padding, pixels, and last pix_ai, its planes.
IMAGE_RECORD = "<QiiiiQQ"
FRAME_PLANES_BYTES = 3 * FRAME_WIDTH * FRAME_HEIGHT
PROBE_SIDE = 8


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

        above, below = card.get("padding", (0, 0))  # rows of the canvas that stay black
        padded_size = self.crop_width, above + crop_height + below
        self.width, height, averages = canvas_size(padded_size, self.size, self.grey)
        self.resizes = (self.width, height) != self.size
        # Averaging reads one row past a picture's end. So the last row lies just there, in memory that colour left.
        self.canvas = image.Image(size=(self.width, height - 1 if averages else height))
        memory = memoryview(self.canvas.to_bytes())
        if self.grey:
            self.canvas = self.canvas.to_grayscale()
        self.picture = self.canvas
        input_width, input_height = self.size
        planes_bytes = input_width * input_height * (1 if self.grey else 3)
        self.borrows_planes = planes_bytes <= FRAME_PLANES_BYTES and knows_image_record()
        if not (self.resizes or self.borrows_planes):
            self.canvas.pix_to_ai()

        row_bytes = self.width if self.grey else 2 * self.width
        self.strips = []  # the first row in the frame, how many rows, and their place in the canvas
        start = above * row_bytes
        for first, count in runs_of_rows(crop_height, height - above - below):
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
                wide = strip
                strip = wide.resize(self.width, count)
                free_pixels(wide)
            if self.grey:
                strip = strip.to_grayscale()
            place[:] = strip.to_bytes()  # to fill a part of a longer view would also move all that follows that part
            free_pixels(strip)
        if self.resizes:
            if self.picture is not self.canvas:
                free_pixels(self.picture)
            self.picture = self.canvas  # so that the last frame's is not held while the next is made
            self.picture = self.canvas.resize(*self.size)
        picture = self.picture
        if self.invert:
            invert(picture)
        if self.borrows_planes:
            planes_pointer(picture)[:] = planes_pointer(frame)
        picture.pix_to_ai()
        return picture


def planes_pointer(picture: "Any") -> memoryview:
    """The bytes in which a picture keeps the address of its planes. Raises UnknownFirmware if it is laid out anew."""
    record = memory_at(id(picture), struct.calcsize(IMAGE_RECORD))
    _, width, height, _, _, pixels, _ = struct.unpack(IMAGE_RECORD, record)
    if (width, height, pixels) != (picture.width(), picture.height(), uctypes.addressof(picture)):
        raise UnknownFirmware
    return memoryview(record)[-POINTER_BYTES:]


def knows_image_record() -> bool:
    """Whether `planes_pointer` leads to the planes of a small white picture. If not, Python's heap must hold them."""
    probe = image.Image(size=(PROBE_SIDE, PROBE_SIDE))
    invert(probe)
    probe.pix_to_ai()
    white = b"\xff" * (3 * PROBE_SIDE * PROBE_SIDE)
    try:
        (planes,) = struct.unpack("<Q", planes_pointer(probe))
        return bytes(memory_at(planes, len(white))) == white
    except UnknownFirmware:
        return False


def free_pixels(picture: "Any") -> None:
    """Give back a picture's memory now. Left to the collector, a frame's strips would make it run six times."""
    if hasattr(picture, "__del__"):
        picture.__del__()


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
