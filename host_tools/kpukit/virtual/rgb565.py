"""Pixels as the board stores them.

Grey is uint8. RGB565 lies high byte first and is handled as the little-endian uint16 that results, as the board
handles it, which is why red is 0x00F8.
"""

from functools import cache

import numpy as np

from kpukit.core.geometry import Picture
from kpukit.inference import pixels as arithmetic

GREY = np.dtype("u1")
RGB565 = np.dtype("<u2")
_CHANNEL_SHIFTS = np.array([11, 5, 0])  # red, green, blue
_CHANNEL_MASKS = np.array([0b11111, 0b111111, 0b11111])


def to_rgb(pixels: np.ndarray) -> Picture:
    """Grey or RGB565 pixels as 8-bit RGB, on a new last axis."""
    if pixels.dtype == GREY:
        return np.stack([pixels, pixels, pixels], axis=-1)
    return _rgb_of_pixel().take(pixels, axis=0)


def to_rgb565(rgb: np.ndarray) -> np.ndarray:
    """8-bit RGB, on the last axis, as RGB565 pixels."""
    red_bits, green_bits, blue_bits = _bits_of_value()
    red = red_bits.take(rgb[..., 0])
    green = green_bits.take(rgb[..., 1])
    blue = blue_bits.take(rgb[..., 2])
    return red | green | blue


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """Grey or RGB565 pixels as grey ones."""
    if pixels.dtype == GREY:
        return pixels
    return arithmetic.to_grey(to_rgb(pixels))


@cache
def _rgb_of_pixel() -> np.ndarray:
    """For each RGB565 pixel, its red, green and blue."""
    every_pixel = np.arange(1 << 16, dtype=RGB565).byteswap()
    levels = (every_pixel[:, None] >> _CHANNEL_SHIFTS) & _CHANNEL_MASKS
    return arithmetic.from_levels(levels.astype(np.uint8))


@cache
def _bits_of_value() -> np.ndarray:
    """For each of red, green and blue, what each 8-bit value adds to a pixel."""
    every_grey = to_rgb(np.arange(256, dtype=GREY))
    bits = arithmetic.to_levels(every_grey) << _CHANNEL_SHIFTS
    return bits.T.astype(RGB565).byteswap()
