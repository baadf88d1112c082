"""MaixPy's pixel arithmetic, quirks included. Colour pictures here are 8-bit RGB holding only what RGB565 can."""

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, Picture, Size

_TOP_LEVELS = np.array([31, 63, 31])  # of red, green and blue in RGB565
_CHANNELS = np.arange(3)
_EVERY_BYTE = np.arange(256)[:, None]
_EVERY_LEVEL = np.minimum(_EVERY_BYTE[:64], _TOP_LEVELS)
_TO_LEVELS = np.rint(_EVERY_BYTE * _TOP_LEVELS / 255).astype(np.uint8)
_FROM_LEVELS = np.rint(_EVERY_LEVEL * 255 / _TOP_LEVELS).astype(np.uint8)

_GREEN = 1
_LOW_GREEN_MASK = 0b111
_GREY_OF_LOW_GREEN = np.array([0, 2, 5, 7, 9, 12, 14, 16])


def to_levels(rgb: Picture) -> Picture:
    """The 5, 6 and 5 bits of red, green and blue."""
    return _TO_LEVELS[rgb, _CHANNELS]


def from_levels(levels: Picture) -> Picture:
    """The 8-bit colours that those 5, 6 and 5 bits stand for."""
    return _FROM_LEVELS[levels, _CHANNELS]


def through_565(rgb: Picture) -> Picture:
    """What is left of a picture once it has been stored as RGB565, as `pix_to_ai` hands it to the KPU."""
    return from_levels(to_levels(rgb))


def to_grey(rgb: Picture) -> Picture:
    """MaixPy's `to_grayscale`, whose table leaves out green's low three bits and adds a term for them."""
    levels = to_levels(rgb)
    low_green = levels[..., _GREEN] & _LOW_GREEN_MASK
    levels[..., _GREEN] -= low_green
    planes = np.moveaxis(from_levels(levels), -1, 0)
    red, green, blue = planes.astype(np.int32, order="C")
    luma = (299 * red + 587 * green + 114 * blue) // 1000
    grey = luma + _GREY_OF_LOW_GREEN[low_green]
    return grey.astype(np.uint8)


def resize(picture: Picture, size: Size, beyond: Picture | None = None) -> Picture:
    """MaixPy's `resize`: colour shrinks by nearest neighbour and grey by box average, and both grow bilinearly.

    Args:
        picture: RGB, or grey with no third axis.
        size: The new width and height.
        beyond: The bytes that follow the picture in memory, since averaging reads a row of them. Unless given, black.
    """
    height, width = picture.shape[:2]
    new_width, new_height = size
    is_grey = picture.ndim == 2
    if is_grey and new_width < width and new_height < height:
        return _box_average(picture, size, beyond)
    if is_grey:
        return _grow_grey(picture, size)
    if new_width <= width or new_height < height:
        return nearest(picture, size)
    grown = _grow_levels(to_levels(picture), size)
    return from_levels(grown)


def nearest(picture: Picture, size: Size) -> Picture:
    """A picture at another size, made by picking rows and columns."""
    height, width = picture.shape[:2]
    new_width, new_height = size
    rows = picture.take(nearest_indices(height, new_height), axis=0)
    return rows.take(nearest_indices(width, new_width), axis=1)


def nearest_indices(source: int, target: int) -> NDArray[np.intp]:
    """Which of `source` rows or columns each of `target` copies, in the board's float32."""
    return _multiples(_ratio(source, target), target).clip(0, source - 1)


def _ratio(source: int, target: int) -> np.float32:
    return np.float32(source) / np.float32(target)


def _multiples(step: np.float32, count: int) -> NDArray[np.intp]:
    """The first `count` multiples of `step`, from zero, each rounded down."""
    places = np.arange(count, dtype=np.float32) * step
    return places.astype(np.intp)


def _box_average(grey: Picture, size: Size, beyond: Picture | None) -> Picture:
    """Shrink as the board does.

    It steps both ways by the vertical ratio and includes each box's far edge, so a row's last box takes in the start
    of the next row.
    """
    height, width = grey.shape
    new_width, new_height = size
    step = _ratio(height, new_height)
    x_edges = _multiples(step, new_width + 1)
    y_edges = _multiples(step, new_height + 1)

    known = grey if beyond is None else np.append(grey, beyond)
    memory = np.append(known, np.uint8(0))
    row_starts = np.arange(y_edges[-1] + 1) * width
    columns = np.arange(x_edges[-1] + 1)
    read = memory.take(row_starts[:, None] + columns, mode="clip")

    bands = _sums_between(read, y_edges)
    totals = _sums_between(bands.T, x_edges).T
    areas = np.outer(np.diff(y_edges) + 1, np.diff(x_edges) + 1)
    return (totals // areas).astype(np.uint8, order="C")


def _sums_between(rows: np.ndarray, edges: NDArray[np.intp]) -> NDArray[np.int64]:
    """The sum of the rows from each edge to the next, both included."""
    running = rows.cumsum(axis=0, dtype=np.int64)
    before = np.pad(running, ((1, 0), (0, 0)))
    firsts, lasts = edges[:-1], edges[1:]
    return running[lasts] - before[firsts]


def _neighbours(source: int, target: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """For each new row or column, the two old ones that it lies between, and the second one's weight."""
    centres = np.arange(target, dtype=np.float32) + 0.5
    places = centres * _ratio(source, target) - 0.5
    first = places.astype(np.intp)
    second = np.minimum(first + 1, source - 1)
    weight = places - first.astype(np.float32)
    return first, second, weight


def _grow_grey(grey: Picture, size: Size) -> Picture:
    height, width = grey.shape
    left, right, across = _neighbours(width, size[0])
    top, bottom, down = _neighbours(height, size[1])
    down = down[:, None]
    upper, lower = grey[top], grey[bottom]
    mixed = upper[:, left] * (1 - across) * (1 - down)
    mixed += upper[:, right] * across * (1 - down)
    mixed += lower[:, left] * (1 - across) * down
    mixed += lower[:, right] * across * down
    whole = mixed.clip(0).astype(np.int32)
    return whole.astype(np.uint8)  # past 255 it wraps round, as on the board


def _grow_levels(levels: Picture, size: Size) -> Picture:
    height, width = levels.shape[:2]
    left, right, across = _neighbours(width, size[0])
    top, bottom, down = _neighbours(height, size[1])
    across = across[:, None]
    down = down[:, None, None]
    rows = (1 - across) * levels[:, left] + across * levels[:, right]
    mixed = (1 - down) * rows[top] + down * rows[bottom]
    blended = _packed_and_unpacked(mixed.clip(0).astype(np.uint16))
    at_edge = (top == bottom)[:, None] | (left == right)
    unmixed = levels[top][:, left]
    return np.where(at_edge[..., None], unmixed, blended)


def _packed_and_unpacked(levels: NDArray[np.uint16]) -> Picture:
    """In the first row and column a level may pass its top. The board then spills it into the next colour's bits."""
    red, green, blue = np.moveaxis(levels, -1, 0)
    pixel = red << 3 | green >> 3 | (green & _LOW_GREEN_MASK) << 13 | blue << 8  # RGB565, high byte first
    unpacked = pixel >> 3, (pixel & 0b111) << 3 | pixel >> 13, pixel >> 8
    return (np.stack(unpacked, axis=-1) & _TOP_LEVELS).astype(np.uint8)
