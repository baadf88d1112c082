"""The half of an `Image` that is drawn on."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Self

import cv2
import numpy as np

from kpukit.virtual.maixpy import drawing
from kpukit.virtual.maixpy.arguments import integer, integers, items, real, require, string
from kpukit.virtual.rgb565 import RGB565, to_rgb

_WHITE = -1

_Method = Callable[..., Any]


def loose_or_tuple(count: int, after: int = 0) -> Callable[[_Method], _Method]:
    """Decorate a method with OpenMV's calling style, where some arguments may come loose or as one tuple.

    Args:
        count: How many arguments that is. The method always gets them as a tuple.
        after: How many ordinary arguments come before them.
    """

    def decorate(method: _Method) -> _Method:
        @wraps(method)
        def call(self: "Canvas", *arguments: Any, **options: Any) -> Any:
            leading, rest = arguments[:after], arguments[after:]
            if rest and isinstance(rest[0], tuple | list):
                group, trailing = items(rest[0], count), rest[1:]
            else:
                require(len(rest) >= count, "Not enough positional arguments!")
                group, trailing = rest[:count], rest[count:]
            return method(self, *leading, group, *trailing, **options)

        return call

    return decorate


class Canvas:
    """The drawing methods of MaixPy's `Image`, over a 2-D array of grey or RGB565 pixels."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self._jpeg: bytes | None = None  # once compressed, it can no longer be drawn on
        self._texts: list[str] = []

    @loose_or_tuple(2)
    def get_pixel(self, point: Sequence[int], /, rgbtuple: bool | None = None, **_: object) -> object:
        x, y = integers(point)
        pixel = drawing.clip(self._pixels, x, y, 1, 1)
        if not pixel.size:
            return None
        if rgbtuple is None:
            rgbtuple = pixel.dtype == RGB565
        if rgbtuple:
            return tuple(to_rgb(pixel).ravel().tolist())
        return pixel.item()

    @loose_or_tuple(2)
    def set_pixel(self, point: Sequence[int], /, color: object = _WHITE, **_: object) -> Self:
        return self.draw_rectangle(*point, 1, 1, color, fill=True)

    def clear(self) -> Self:
        self._pixels[...] = 0
        self._texts.clear()
        return self

    @loose_or_tuple(4)
    def draw_rectangle(
        self, xywh: Sequence[int], /, color: object = _WHITE, thickness: int = 1, fill: bool = False, **_: object
    ) -> Self:
        x, y, width, height = integers(xywh)
        if integer(fill):
            drawing.fill(self._pixels, x, y, width, height, self._to_pixel(color))
        elif integer(thickness) > 0:
            drawing.rectangle(self._pixels, x, y, width, height, self._to_pixel(color), thickness)
        return self

    @loose_or_tuple(4)
    def draw_line(self, ends: Sequence[int], /, color: object = _WHITE, thickness: int = 1, **_: object) -> Self:
        if integer(thickness) > 0:
            x1, y1, x2, y2 = integers(ends)
            cv2.line(self._pixels, (x1, y1), (x2, y2), (self._to_pixel(color),), thickness)
        return self

    @loose_or_tuple(3)
    def draw_circle(
        self, circle: Sequence[int], /, color: object = _WHITE, thickness: int = 1, fill: bool = False, **_: object
    ) -> Self:
        x, y, radius = integers(circle)
        if radius < 0:
            return self
        if integer(fill):
            thickness = cv2.FILLED
        elif integer(thickness) <= 0:
            return self
        cv2.circle(self._pixels, (x, y), radius, (self._to_pixel(color),), thickness)
        return self

    @loose_or_tuple(2)
    def draw_cross(
        self, point: Sequence[int], /, color: object = _WHITE, size: int = 5, thickness: int = 1, **_: object
    ) -> Self:
        x, y = integers(point)
        self.draw_line(x - size, y, x + size, y, color, thickness)
        return self.draw_line(x, y - size, x, y + size, color, thickness)

    @loose_or_tuple(3)
    def draw_string(
        self,
        x_y_text: Sequence[Any],
        /,
        color: object = _WHITE,
        scale: float = 1.0,
        x_spacing: int = 0,
        y_spacing: int = 2,
        mono_space: bool = False,
        **_: object,
    ) -> Self:
        x, y = integers(x_y_text[:2])
        text = string(x_y_text[2])
        require(real(scale) > 0, "Error: 0 < scale!")
        spacing = integer(x_spacing), integer(y_spacing)
        pixel = self._to_pixel(color)
        mono = bool(integer(mono_space))
        drawing.text(self._pixels, x, y, text, pixel, scale, spacing, mono)
        self._texts.append(text)
        return self

    @property
    def _pixels(self) -> np.ndarray:
        """The array, for a method that cannot work on a JPEG."""
        require(self._jpeg is None, "Image format is not supported!")
        return self._array

    def _region(self, roi: object) -> np.ndarray:
        """A view of a script's region of interest, which is x, y, width, height, or None for all."""
        if roi is None:
            return self._pixels
        x, y, width, height = integers(roi, 4)
        require(width >= 1 and height >= 1, "Invalid ROI dimensions!")
        region = drawing.clip(self._pixels, x, y, width, height)
        require(region.size, "ROI does not overlap on the image!")
        return region

    def _to_pixel(self, colour: object) -> int:
        return drawing.to_pixel(colour, self._pixels.dtype)
