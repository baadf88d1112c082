"""Makes a model's input from the card's crop of the frame, which itself stays whole for the preview."""

import gc
from array import array

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Cropper:
    def __init__(self, card: "dict[str, Any]") -> None:
        self.crop, self.size = tuple(card["crop"]), tuple(card["input_size"])
        self.grey, self.invert = card.get("grey"), card.get("invert")
        self.picture = None  # type: Any
        step = array("f", [self.crop[3] / self.size[1]])[0]  # resize picks its rows in float32
        self.rows = [self.crop[1] + int(y) for y in array("f", [row * step for row in range(self.size[1])])]

    def input_from(self, frame: "Any") -> "Any":
        if self.crop[2:] == self.size == (320, 240) and not (self.grey or self.invert):
            return frame
        if self.grey or self.size[0] > self.crop[2]:  # resize blends rows in these two cases
            gc.collect()
            picture = frame.cut(*self.crop)
            picture = (picture.to_grayscale() if self.grey else picture).resize(*self.size)
        else:
            picture = self.shrunk(frame)
        if self.invert:
            invert(picture)
        picture.pix_to_ai()
        return picture

    def shrunk(self, frame: "Any") -> "Any":
        """cut and resize, a row at a time into one lasting picture. Whole copies would fragment the heap."""
        if self.picture is None:
            gc.collect()
            self.picture = frame.resize(*self.size)
        left, _, width, _ = self.crop
        for y, row in enumerate(self.rows):
            self.picture.draw_image(frame.cut(left, row, width, 1).resize(self.size[0], 1), 0, y)
        return self.picture


def invert(picture: "Any") -> None:
    """Minimum builds lack Image.invert. The models that need this are as small as MNIST's."""
    for y in range(picture.height()):
        for x in range(picture.width()):
            value = picture.get_pixel(x, y)
            picture.set_pixel(x, y, 255 - value if isinstance(value, int) else [255 - part for part in value])
