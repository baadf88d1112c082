"""The half of an `Image` that is drawn on."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Self

import cv2
import numpy as np

from kpukit.virtual.maixpy import drawing, pixels
from kpukit.virtual.maixpy.binding import integer, integers, items, real, require, string
from kpukit.virtual.maixpy.pixels import RGB565

WHITE = -1


def gathered(count: int, after: int = 0) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """OpenMV's calling style: `count` arguments may come loose or as one tuple, and the method gets the tuple."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: "Canvas", *arguments: Any, **options: Any) -> Any:
            head, rest = arguments[:after], arguments[after:]
            if rest and isinstance(rest[0], tuple | list):
                return method(self, *head, items(rest[0], count), *rest[1:], **options)
            require(len(rest) >= count, "Not enough positional arguments!")
            return method(self, *head, rest[:count], *rest[count:], **options)

        return call

    return decorate


class Canvas:
    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self._jpeg: bytes | None = None  # once compressed, it can no longer be drawn on
        self._texts: list[str] = []

    @gathered(2)
    def get_pixel(self, point: Sequence[int], /, rgbtuple: bool | None = None, **_: object) -> object:
        x, y = integers(point)
        pixel = drawing.clip(self._pixels, x, y, 1, 1)
        if rgbtuple is None:
            rgbtuple = pixel.dtype == RGB565
        return None if not pixel.size else tuple(pixels.to_rgb(pixel)[0, 0].tolist()) if rgbtuple else pixel.item()

    @gathered(2)
    def set_pixel(self, point: Sequence[int], /, color: object = WHITE, **_: object) -> Self:
        return self.draw_rectangle(*point, 1, 1, color, fill=True)

    def clear(self) -> Self:
        self._pixels[...] = 0
        self._texts.clear()
        return self

    @gathered(4)
    def draw_rectangle(
        self, box: Sequence[int], /, color: object = WHITE, thickness: int = 1, fill: bool = False, **_: object
    ) -> Self:
        x, y, width, height = integers(box)
        if integer(fill):
            drawing.clip(self._pixels, x, y, width, height)[...] = self._colour(color)
        elif integer(thickness) > 0:
            drawing.rectangle(self._pixels, x, y, width, height, self._colour(color), thickness)
        return self

    @gathered(4)
    def draw_line(self, ends: Sequence[int], /, color: object = WHITE, thickness: int = 1, **_: object) -> Self:
        if integer(thickness) > 0:
            cv2.line(self._pixels, integers(ends[:2]), integers(ends[2:]), (self._colour(color),), thickness)
        return self

    @gathered(3)
    def draw_circle(
        self, circle: Sequence[int], /, color: object = WHITE, thickness: int = 1, fill: bool = False, **_: object
    ) -> Self:
        x, y, radius = integers(circle)
        if radius >= 0 and (integer(fill) or integer(thickness) > 0):
            cv2.circle(self._pixels, (x, y), radius, (self._colour(color),), cv2.FILLED if fill else thickness)
        return self

    @gathered(2)
    def draw_cross(
        self, point: Sequence[int], /, color: object = WHITE, size: int = 5, thickness: int = 1, **_: object
    ) -> Self:
        x, y = integers(point)
        self.draw_line(x - size, y, x + size, y, color, thickness)
        return self.draw_line(x, y - size, x, y + size, color, thickness)

    @gathered(3)
    def draw_string(
        self,
        placed: Sequence[Any],
        /,
        color: object = WHITE,
        scale: float = 1.0,
        x_spacing: int = 0,
        y_spacing: int = 2,
        mono_space: bool = False,
        **_: object,
    ) -> Self:
        (x, y), text = integers(placed[:2]), string(placed[2])
        require(real(scale) > 0, "Error: 0 < scale!")
        spacing = integer(x_spacing), integer(y_spacing)
        drawing.text(self._pixels, x, y, text, self._colour(color), scale, spacing, bool(integer(mono_space)))
        self._texts.append(text)
        return self

    @property
    def _pixels(self) -> np.ndarray:
        require(self._jpeg is None, "Image format is not supported!")
        return self._array

    def _region(self, roi: object) -> np.ndarray:
        if roi is None:
            return self._pixels
        x, y, width, height = integers(roi, 4)
        require(width >= 1 and height >= 1, "Invalid ROI dimensions!")
        region = drawing.clip(self._pixels, x, y, width, height)
        require(region.size, "ROI does not overlap on the image!")
        return region

    def _colour(self, value: object) -> int:
        return pixels.colour(value, self._pixels.dtype)
