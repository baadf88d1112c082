"""Makes the input of a model that wants black rows round the whole frame, as CanMV's 320x256 models do.

Such an input is larger than the frame. A picture of it and its planes would together fill Python's heap, so only the
planes are kept, and the frame's own are copied into them.
"""

import struct

import image
import uctypes

from actions import FRAME_HEIGHT, FRAME_WIDTH
from cropper import FRAME_PLANES_BYTES, IMAGE_RECORD, Cropper, knows_image_record, planes_pointer
from family import memory_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

COLOUR_PLANES = 3


def input_maker(card: "dict[str, Any]") -> "Cropper | Padder":
    """Whichever of the two suits a card. A `Cropper` can pad too, but needs more memory for it."""
    _, _, width, _ = card["crop"]
    is_padded = any(card.get("padding", ()))
    if is_padded and width == FRAME_WIDTH and card["input_size"][1] > FRAME_HEIGHT and knows_image_record():
        return Padder(card)
    return Cropper(card)


class Padder:
    """Make this while the heap is still whole, as it takes its memory at once."""

    def __init__(self, card: "dict[str, Any]") -> None:
        _, top, _, rows = card["crop"]
        above, _ = card["padding"]
        width, height = card["input_size"]
        # A new picture is black. This one's pixels, of two bytes each, take just the room of the input's planes.
        self.picture = image.Image(size=(width, (COLOUR_PLANES * height + 1) // 2))
        planes = uctypes.addressof(self.picture)
        record = memory_at(id(self.picture), struct.calcsize(IMAGE_RECORD))
        kind, _, _, depth, unused, _, _ = struct.unpack(IMAGE_RECORD, record)
        struct.pack_into(IMAGE_RECORD, record, 0, kind, width, height, depth, unused, 0, planes)

        self.copies = []  # where each plane's rows start and end among the frame's, and their place in the input
        for plane in range(COLOUR_PLANES):
            start = (plane * FRAME_HEIGHT + top) * width
            place = memory_at(planes + (plane * height + above) * width, rows * width)
            self.copies.append((start, start + rows * width, memoryview(place)))

    def input_from(self, frame: "Any") -> "Any":
        """The picture to give the KPU. It has planes and no pixels, so it is of no other use."""
        frame.pix_to_ai()  # to RGB565's precision, as the model's own script has it
        (address,) = struct.unpack("<Q", planes_pointer(frame))
        source = memoryview(memory_at(address, FRAME_PLANES_BYTES))
        for start, end, place in self.copies:
            place[:] = source[start:end]
        return self.picture
