"""Sizes, boxes, and the camera frame into which every picture is fitted.

A size is (width, height). An array of boxes is named for its layout: `xyxy` has the top left and the bottom right
corner in each row, and `xywh` has the top left corner, the width and the height.
"""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kpukit.core.errors import KpukitError

Size = tuple[int, int]  # width, height
Rect = tuple[int, int, int, int]  # x, y, width, height
Floats = NDArray[np.floating]
Xyxy = NDArray[np.floating]  # a row of x1, y1, x2, y2 for each box
Picture = NDArray[np.uint8]  # height, width, RGB
BoxFormat = Literal["voc", "coco", "yolo", "normalised"]

FRAME_SIZE = (320, 240)
WHOLE_FRAME = (0, 0, *FRAME_SIZE)


def placement(size: Size, frame: Size = FRAME_SIZE) -> Rect:
    """Where a picture of `size` lies when it is letterboxed into `frame`: as large as fits, and centred."""
    scale = min(frame[0] / size[0], frame[1] / size[1])
    width = max(1, round(size[0] * scale))
    height = max(1, round(size[1] * scale))
    return (frame[0] - width) // 2, (frame[1] - height) // 2, width, height


def map_boxes(xyxy: Xyxy, source: Rect, target: Rect) -> Xyxy:
    """Move and stretch boxes as the rectangle `source` would be to cover `target`."""
    source_corner, source_size = np.tile(source[:2], 2), np.tile(source[2:], 2)
    target_corner, target_size = np.tile(target[:2], 2), np.tile(target[2:], 2)
    return (xyxy - source_corner) * (target_size / source_size) + target_corner


def clip_boxes(xyxy: Xyxy, size: Size) -> Xyxy:
    """Cut boxes off at the edges of a picture of `size`."""
    return xyxy.clip(0, np.tile(size, 2))


def has_area(xyxy: Xyxy) -> NDArray[np.bool_]:
    """Whether each box has both width and height."""
    return (xyxy[:, 2] > xyxy[:, 0]) & (xyxy[:, 3] > xyxy[:, 1])


def boxes_to_frame(xyxy: Xyxy, size: Size, frame: Size = FRAME_SIZE) -> Xyxy:
    """From the pixels of a picture of `size` to the camera's."""
    return map_boxes(xyxy, (0, 0, *size), placement(size, frame))


def boxes_from_frame(xyxy: Xyxy, size: Size, frame: Size = FRAME_SIZE) -> Xyxy:
    """From the camera's pixels to those of a picture of `size`, cut off at its edges."""
    return clip_boxes(map_boxes(xyxy, placement(size, frame), (0, 0, *size)), size)


def overlaps(first: Xyxy, second: Xyxy) -> Floats:
    """The intersection over union of boxes, with a row for each of `first` and a column for each of `second`."""
    left, top, right, bottom = first.T[:, :, None]
    other_left, other_top, other_right, other_bottom = second.T
    widths = np.minimum(right, other_right) - np.maximum(left, other_left)
    heights = np.minimum(bottom, other_bottom) - np.maximum(top, other_top)
    intersection = np.maximum(widths, 0) * np.maximum(heights, 0)
    areas = (right - left) * (bottom - top)
    other_areas = (other_right - other_left) * (other_bottom - other_top)
    union = areas + other_areas - intersection
    return intersection / np.maximum(union, 1e-30)


def convert_boxes(
    boxes: ArrayLike, source: BoxFormat, target: BoxFormat, size: tuple[float, float] | None = None
) -> NDArray[np.float64]:
    """Convert boxes between the four common ways to write them.

    In pixels, "voc" is x1, y1, x2, y2, and "coco" is x, y, width, height. As fractions of the picture, "yolo" is
    centre x, centre y, width, height, and "normalised" is x1, y1, x2, y2.

    Args:
        boxes: One box of four numbers, or an array of them.
        source: The way that they are written.
        target: The way to write them.
        size: The picture's (width, height). It is needed for fractions.

    Returns:
        The boxes, in the shape that they came in.

    Raises:
        KpukitError: If a box does not have four numbers, a format is unknown, or `size` is needed and missing.

    Example:
        >>> kpukit.convert_boxes([[20, 10, 120, 60]], "voc", "yolo", size=(200, 100))
    """
    values = np.array(boxes, np.float64)
    if not values.size:
        values = values.reshape(0, 4)
    if values.shape[-1:] != (4,):
        raise KpukitError(f"A box has four numbers, but these have the shape {values.shape}.")

    first, second = np.split(values * _pixels_per_unit(source, size), 2, axis=-1)
    corner = first - second / 2 if source == "yolo" else first
    extent = second if source in ("coco", "yolo") else second - first
    if target == "coco":
        halves = corner, extent
    elif target == "yolo":
        halves = corner + extent / 2, extent
    else:
        halves = corner, corner + extent
    return np.concatenate(halves, axis=-1) / _pixels_per_unit(target, size)


def _pixels_per_unit(box_format: BoxFormat, size: tuple[float, float] | None) -> NDArray[np.float64]:
    if box_format not in get_args(BoxFormat):
        raise KpukitError(f"{box_format!r} is not a box format. Use one of {', '.join(get_args(BoxFormat))}.")
    if box_format in ("voc", "coco"):
        return np.ones(4)
    if size is None or min(size) <= 0:
        raise KpukitError(f"{box_format} boxes are fractions of the picture. Give its size=(width, height).")
    return np.tile(np.array(size, np.float64), 2)
