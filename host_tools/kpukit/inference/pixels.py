"""MaixPy's pixel arithmetic, quirks included. Colour pictures here are 8-bit RGB holding only what RGB565 can."""

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Picture

_TOP_LEVELS = np.array([31, 63, 31])
_CHANNELS = np.arange(3)
_TO_LEVELS = np.rint(np.arange(256)[:, None] * _TOP_LEVELS / 255).astype(np.uint8)
_FROM_LEVELS = np.rint(np.arange(64)[:, None] * 255 / _TOP_LEVELS).clip(0, 255).astype(np.uint8)
_GREY_OF_LOW_GREEN = np.array([0, 2, 5, 7, 9, 12, 14, 16])


def to_levels(rgb: Picture) -> Picture:
    """The 5, 6 and 5 bits of red, green and blue."""
    return _TO_LEVELS[rgb, _CHANNELS]


def from_levels(levels: Picture) -> Picture:
    return _FROM_LEVELS[levels, _CHANNELS]


def through_565(rgb: Picture) -> Picture:
    """What is left of a picture once it has been stored as RGB565, as `pix_to_ai` hands it to the KPU."""
    return from_levels(to_levels(rgb))


def to_grey(rgb: Picture) -> Picture:
    """`to_grayscale`, whose table leaves out green's low three bits and adds a term for them."""
    levels = to_levels(rgb)
    low_green = levels[..., 1] & 7
    levels[..., 1] -= low_green
    red, green, blue = np.moveaxis(from_levels(levels), -1, 0)
    luma = (299 * red.astype(np.int32) + 587 * green.astype(np.int32) + 114 * blue.astype(np.int32)) // 1000
    return (luma + _GREY_OF_LOW_GREEN[low_green]).astype(np.uint8)


def nearest_indices(source: int, target: int) -> NDArray[np.intp]:
    """Which of `source` rows or columns each of `target` copies, in the board's float32."""
    return (np.arange(target, dtype=np.float32) * _ratio(source, target)).astype(np.intp).clip(0, source - 1)


def resize(picture: Picture, size: tuple[int, int]) -> Picture:
    """`resize(w, h)`: colour shrinks by nearest neighbour and grey by box average; both grow bilinearly."""
    (height, width), (w, h) = picture.shape[:2], size
    if picture.ndim == 2:
        return _box_average(picture, size) if w < width and h < height else _grow_grey(picture, size)
    if w <= width or h < height:
        return picture.take(nearest_indices(height, h), 0).take(nearest_indices(width, w), 1)
    return from_levels(_grow_levels(to_levels(picture), size))


def _ratio(source: int, target: int) -> np.float32:
    return np.float32(source) / np.float32(target)


def _box_average(grey: Picture, size: tuple[int, int]) -> Picture:
    """The board steps both ways by the vertical ratio and includes each box's far edge, so a row's last box takes
    in the start of the next row. What it reads past the picture's end is unknown, and black here."""
    height, width = grey.shape
    step = _ratio(height, size[1])
    xs, ys = ((np.arange(count + 1, dtype=np.float32) * step).astype(np.intp) for count in size)
    flat = np.append(grey, np.uint8(0))
    seen = flat.take(np.arange(ys[-1] + 1)[:, None] * width + np.arange(xs[-1] + 1), mode="clip")
    above = np.pad(seen.cumsum(0, np.int64), ((1, 0), (0, 0)))
    left = np.pad((above[ys[1:] + 1] - above[ys[:-1]]).cumsum(1), ((0, 0), (1, 0)))
    return ((left[:, xs[1:] + 1] - left[:, xs[:-1]]) // np.outer(np.diff(ys) + 1, np.diff(xs) + 1)).astype(np.uint8)


def _neighbours(source: int, target: int) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.floating]]:
    """For each new row or column, the two old ones that it lies between, and the second one's weight."""
    place = (np.arange(target, dtype=np.float32) + 0.5) * _ratio(source, target) - 0.5
    first = place.astype(np.intp)
    return first, np.minimum(first + 1, source - 1), place - first.astype(np.float32)


def _grow_grey(grey: Picture, size: tuple[int, int]) -> Picture:
    (x0, x1, u), (y0, y1, v) = _neighbours(grey.shape[1], size[0]), _neighbours(grey.shape[0], size[1])
    top, bottom, v = grey[y0], grey[y1], v[:, None]
    mixed = top[:, x0] * (1 - u) * (1 - v) + top[:, x1] * u * (1 - v) + bottom[:, x0] * (1 - u) * v
    return (mixed + bottom[:, x1] * u * v).clip(0).astype(np.int32).astype(np.uint8)


def _grow_levels(levels: Picture, size: tuple[int, int]) -> Picture:
    (x0, x1, u), (y0, y1, v) = _neighbours(levels.shape[1], size[0]), _neighbours(levels.shape[0], size[1])
    u, v = u[:, None], v[:, None, None]
    rows = (1 - u) * levels[:, x0] + u * levels[:, x1]
    mixed = ((1 - v) * rows[y0] + v * rows[y1]).clip(0, _TOP_LEVELS).astype(np.uint8)
    at_edge = (y0 == y1)[:, None] | (x0 == x1)
    return np.where(at_edge[..., None], levels[y0][:, x0], mixed)
