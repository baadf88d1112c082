"""The LCD's glass: what is on it now, and a record of what it showed for each camera picture."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpukit.virtual.maixpy.clock import Clock
from kpukit.virtual.maixpy.halts import on_host
from kpukit.virtual.maixpy.pixels import to_rgb

LCD_SIZE = (320, 240)


@dataclass(frozen=True, eq=False)
class LcdFrame:
    """The LCD as the script left it for one snapshot."""

    name: str  # of the picture in front of the camera; empty before the first snapshot
    number: int  # of the snapshot, from 1; 0 before the first
    time: float  # seconds of board time at the last drawing
    pixels: np.ndarray  # RGB
    texts: tuple[str, ...]  # the strings drawn on it


class Screen:
    """`frames` gathers a frame for each snapshot that was followed by drawing, unless a `listener` takes them."""

    def __init__(self, clock: Clock) -> None:
        self.frames: list[LcdFrame] = []
        self.listener: Callable[[LcdFrame], object] | None = None
        self.rotation = 0
        self.texts: list[str] = []
        self._clock = clock
        self._panel = np.zeros(LCD_SIZE[::-1], np.uint16)
        self._subject = ("", 0)
        self._drawn_at: float | None = None

    @property
    def canvas(self) -> np.ndarray:
        """The RGB565 panel, turned the way that the script takes to be upright."""
        return np.rot90(self._panel, self.rotation)

    @property
    def pixels(self) -> np.ndarray:
        return to_rgb(self.canvas)

    def drawn(self) -> None:
        self._drawn_at = self._clock.now

    def turn_to(self, name: str, number: int) -> None:
        """From now on, what is drawn belongs to another snapshot."""
        self.flush()
        self._subject = (name, number)

    def flush(self) -> None:
        if self._drawn_at is not None:
            frame = LcdFrame(*self._subject, self._drawn_at, self.pixels, tuple(self.texts))
            self._drawn_at = None
            with on_host():
                (self.listener or self.frames.append)(frame)
