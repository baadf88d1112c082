"""What the board makes of a camera frame: the model's input, and whether the frame shows anything at all.

One rule serves training, scoring, prediction and the simulated camera. A picture is letterboxed into the 320x240
frame, and the card then says what the board does with that frame.
"""

import numpy as np

from kpukit.core.card import Card
from kpukit.core.geometry import FRAME_SIZE, Picture, Rect, Xyxy, map_boxes, placement
from kpukit.inference import pixels
from kpukit.media.camera import to_frame
from kpukit.onboard import actions, cardreader


def capture(frame: Picture, card: Card) -> Picture:
    """The KPU's input, CHW, by the steps of firmware/cropper.py."""
    if not card.takes_frame:
        frame = _fitted(np.pad(_cut(frame, card.crop), (card.padding, (0, 0), (0, 0))), card)
        if card.invert:
            frame = ~frame
    return np.ascontiguousarray(frame.transpose(2, 0, 1))


def _fitted(crop: Picture, card: Card) -> Picture:
    """The crop, with any padding, at the input's size, with one channel or three."""
    width, height, averages = cardreader.canvas_size(card.grid_area[2:], card.input_size, card.grey)
    canvas = pixels.nearest(crop, (width, height))
    canvas = pixels.to_grey(canvas) if card.grey else pixels.through_565(canvas)
    if averages:
        canvas = pixels.resize(canvas[:-1], card.input_size, beyond=canvas[-1])
    elif (width, height) != card.input_size:
        canvas = pixels.resize(canvas, card.input_size)
    return np.atleast_3d(canvas)


def boxes_to_input(xyxy: Xyxy, card: Card) -> Xyxy:
    """From the camera's pixels to the model's."""
    return map_boxes(xyxy, card.grid_area, (0, 0, *card.input_size))


def boxes_from_input(xyxy: Xyxy, card: Card) -> Xyxy:
    """From the model's pixels to the camera's, not cut off."""
    return map_boxes(xyxy, (0, 0, *card.input_size), card.grid_area)


def has_detail(picture: Picture, crop: Rect) -> bool:
    """Tell whether the board would find anything in a picture, or take it for a blank wall or a covered lens.

    A picture that is not 4:3 gets grey bars in the frame. No camera sees those, so their edges do not count.

    Args:
        picture: RGB, of any size.
        crop: The part of the camera frame that the model looks at.

    Returns:
        Whether that part holds an edge of the picture's own.
    """
    finder = actions.DetailFinder(crop)
    return finder.has_detail(without_bars(picture), _grey_strip)


def without_bars(picture: Picture) -> Picture:
    """Make a camera frame in which a picture's mirror image, which adds no edge, takes the place of the bars.

    Args:
        picture: RGB, of any size.

    Returns:
        The 320x240 frame, with the picture where `to_frame` puts it.
    """
    height, width = picture.shape[:2]
    place = placement((width, height))
    left, top, placed_width, placed_height = place
    right = FRAME_SIZE[0] - left - placed_width
    bottom = FRAME_SIZE[1] - top - placed_height
    inner = _cut(to_frame(picture), place)
    return np.pad(inner, ((top, bottom), (left, right), (0, 0)), "symmetric")


def _cut(frame: Picture, part: Rect) -> Picture:
    x, y, width, height = part
    return frame[y : y + height, x : x + width]


def _grey_strip(frame: Picture, x: int, y: int, width: int, height: int) -> memoryview:
    strip = _cut(frame, (x, y, width, height))
    return memoryview(pixels.to_grey(strip).tobytes())
