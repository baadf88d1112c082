"""Pixels as the board stores them, and the LCD's glass, with a record of what it showed for each camera picture.

Grey is uint8. RGB565 lies high byte first and is handled as the little-endian uint16 that results, as the board
handles it, which is why red is 0x00F8.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from kpukit.core.geometry import Picture
from kpukit.inference import pixels as arithmetic
from kpukit.virtual.clock import Clock
from kpukit.virtual.halts import on_host

LCD_WIDTH, LCD_HEIGHT = LCD_SIZE = (320, 240)
GREY = np.dtype("u1")
RGB565 = np.dtype("<u2")
_CHANNEL_SHIFTS = np.array([11, 5, 0])  # red, green, blue
_CHANNEL_MASKS = np.array([0b11111, 0b111111, 0b11111])


@dataclass(frozen=True, eq=False, repr=False)
class LcdFrame:
    """The LCD as the script left it for one snapshot.

    Attributes:
        name: The name of the picture in front of the camera. It is empty before the first snapshot.
        number: The number of the snapshot, from 1. It is 0 before the first.
        time: The seconds of board time at the last drawing.
        pixels: What the LCD showed, as an array of height x width x RGB.
        texts: The strings that were drawn on it.

    Example:
        >>> for frame in kpukit.simulate(model="chess", source="photos").frames:
        ...     print(frame.name, frame.texts)
    """

    name: str
    number: int
    time: float
    pixels: Picture
    texts: tuple[str, ...]

    def __repr__(self) -> str:
        return f"LcdFrame(name={self.name!r}, number={self.number}, time={self.time:.3f}, texts={self.texts!r})"


class Screen:
    """The LCD panel.

    Attributes:
        frames: A frame for each snapshot that was followed by drawing, unless a `listener` takes them.
        listener: Is called with each such frame.
        rotation: The quarter turns from the panel's own upright to the script's.
        texts: The strings that are on the panel now.
    """

    def __init__(self, clock: Clock) -> None:
        self.frames: list[LcdFrame] = []
        self.listener: Callable[[LcdFrame], object] | None = None
        self.rotation = 0
        self.texts: list[str] = []
        self._clock = clock
        self._panel = np.zeros((LCD_HEIGHT, LCD_WIDTH), RGB565)
        self._picture_name = ""
        self._snapshot_number = 0
        self._drawn_at: float | None = None

    @property
    def canvas(self) -> np.ndarray:
        """The RGB565 panel, turned the way that the script takes to be upright."""
        return np.rot90(self._panel, self.rotation)

    @property
    def pixels(self) -> Picture:
        """An RGB copy of `canvas`."""
        return to_rgb(self.canvas)

    def mark_drawn(self) -> None:
        """Record that `canvas` has just been changed."""
        self._drawn_at = self._clock.now

    def start_frame(self, picture_name: str, snapshot_number: int) -> None:
        """From now on, what is drawn belongs to another snapshot."""
        self.flush()
        self._picture_name = picture_name
        self._snapshot_number = snapshot_number

    def flush(self) -> None:
        """Give out a frame, if anything has been drawn since the last."""
        if self._drawn_at is None:
            return
        frame = LcdFrame(self._picture_name, self._snapshot_number, self._drawn_at, self.pixels, tuple(self.texts))
        self._drawn_at = None
        deliver = self.listener or self.frames.append
        with on_host():
            deliver(frame)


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
