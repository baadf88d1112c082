"""Pixels as the board stores them.

Grey is uint8. RGB565 lies high byte first and is handled as the little-endian uint16 that results, as the board
handles it, which is why red is 0x00F8.
"""

from functools import cache

import numpy as np

from kpukit.inference import pixels as arithmetic
from kpukit.virtual.maixpy.binding import integers

GREY, RGB565 = np.dtype("u1"), np.dtype("<u2")
_SHIFTS, _MASKS = np.array([11, 5, 0]), np.array([31, 63, 31])


@cache
def _rgb_of_pixel() -> np.ndarray:
    every = np.arange(1 << 16, dtype=RGB565).byteswap()
    return arithmetic.from_levels((every[:, None] >> _SHIFTS & _MASKS).astype(np.uint8))


@cache
def _bits_of_value() -> np.ndarray:
    """For each of red, green and blue, what each 8-bit value adds to a pixel."""
    levels = arithmetic.to_levels(np.arange(256, dtype=np.uint8).repeat(3).reshape(-1, 3))
    return (levels << _SHIFTS).T.astype(RGB565).byteswap()


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    return np.stack([pixels] * 3, axis=-1) if pixels.dtype == GREY else _rgb_of_pixel().take(pixels, axis=0)


def from_rgb(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = _bits_of_value()
    return red.take(rgb[..., 0]) | green.take(rgb[..., 1]) | blue.take(rgb[..., 2])


def to_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == GREY else arithmetic.to_grey(to_rgb(pixels))


def colour(value: object, kind: np.dtype = RGB565) -> int:
    """A script's colour as a pixel: a number is taken as it is, and (r, g, b) is converted."""
    if isinstance(value, int):
        return value % 256**kind.itemsize
    pixel = from_rgb(np.array([[min(max(part, 0), 255) for part in integers(value, 3)]]))
    return int((to_grey(pixel) if kind == GREY else pixel)[0])


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return (
        arithmetic.resize(pixels, size) if pixels.dtype == GREY else from_rgb(arithmetic.resize(to_rgb(pixels), size))
    )


def turned(pixels: np.ndarray, degrees: float, shift: complex, zoom: float) -> np.ndarray:
    """Turned clockwise about its middle, moved and enlarged, on black. The board truncates each source's place."""
    height, width = pixels.shape
    middle = complex(width // 2, height // 2)
    places = np.arange(width) + 1j * np.arange(height)[:, None]
    sources = (((places - middle) / zoom - shift) * np.exp(-1j * np.radians(degrees)) + middle).round(4)
    x, y = sources.real.astype(int), sources.imag.astype(int)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return pixels.take(y * width + x, mode="clip") * inside
