"""The firmware's test for a featureless frame, applied to pictures on the PC.

A picture that is not 4:3 gets grey bars in the frame. No camera sees those, so their edges must not count as detail.
"""

import numpy as np

from kpukit.core.geometry import FRAME_SIZE, Picture, Rect, placement
from kpukit.inference import pixels
from kpukit.media.camera import to_frame
from kpukit.onboard import actions


def has_detail(picture: Picture, crop: Rect) -> bool:
    """Tell whether the board would find anything in a picture, or take it for a blank wall or a covered lens.

    Args:
        picture: RGB, of any size.
        crop: The part of the camera frame that the model looks at, as x, y, width and height.

    Returns:
        Whether that part holds an edge of the picture's own.
    """
    return actions.DetailFinder(crop).has_detail(without_bars(picture), _grey_strip)


def without_bars(picture: Picture) -> Picture:
    """Make a camera frame in which a picture's mirror image, which adds no edge, takes the place of the bars.

    Args:
        picture: RGB, of any size.

    Returns:
        The 320x240 frame, with the picture where `to_frame` puts it.
    """
    height, width = picture.shape[:2]
    x, y, w, h = placement((width, height))
    inner = to_frame(picture)[y : y + h, x : x + w]
    right, bottom = FRAME_SIZE[0] - x - w, FRAME_SIZE[1] - y - h
    return np.pad(inner, ((y, bottom), (x, right), (0, 0)), "symmetric")


def _grey_strip(frame: Picture, x: int, y: int, width: int, height: int) -> memoryview:
    return memoryview(pixels.to_grey(frame[y : y + height, x : x + width]).tobytes())
