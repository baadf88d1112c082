"""The LCD's glass, with a record of what it showed for each camera picture."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpukit.core.geometry import Picture
from kpukit.virtual.clock import Clock
from kpukit.virtual.halts import on_host
from kpukit.virtual.rgb565 import RGB565, to_rgb

LCD_WIDTH, LCD_HEIGHT = LCD_SIZE = (320, 240)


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
