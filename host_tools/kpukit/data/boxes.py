"""The four common ways to write a box."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kpukit.errors import KpukitError

BoxFormat = Literal["voc", "coco", "yolo", "normalised"]


def convert_boxes(
    boxes: ArrayLike, source: BoxFormat, target: BoxFormat, size: tuple[float, float] | None = None
) -> NDArray[np.float64]:
    """Convert one box or an array of them. `size` is the picture's (width, height), needed for fractions.

    voc is x1, y1, x2, y2 and coco is x, y, width, height, both in pixels. yolo is centre x, centre y, width, height and
    normalised is x1, y1, x2, y2, both as fractions of the picture.
    """
    values = np.array(boxes, np.float64)
    if values.size and values.shape[-1:] != (4,):
        raise KpukitError(f"A box has four numbers, but these have the shape {values.shape}.")
    values = values if values.size else values.reshape(0, 4)
    first, second = np.split(values * _scale(source, size), 2, axis=-1)
    if source == "yolo":
        first = first - second / 2
    extent = second if source in ("coco", "yolo") else second - first
    halves = {"coco": (first, extent), "yolo": (first + extent / 2, extent)}.get(target, (first, first + extent))
    return np.concatenate(halves, axis=-1) / _scale(target, size)


def _scale(form: BoxFormat, size: tuple[float, float] | None) -> NDArray[np.float64]:
    if form not in get_args(BoxFormat):
        raise KpukitError(f"{form!r} is not a box format. Use one of {', '.join(get_args(BoxFormat))}.")
    if form in ("voc", "coco"):
        return np.ones(4)
    if size is None or min(size) <= 0:
        raise KpukitError(f"{form} boxes are fractions of the picture. Give its size=(width, height).")
    return np.tile(np.array(size, np.float64), 2)
