"""The LCD's controller, an ST7789, as MaixPy's st7789.c and lcd_mcu.c drive it.

It draws what it is sent. Inversion and the order of colours are left alone, as they make up for a kind of glass.
"""

import struct
from collections.abc import Callable

import numpy as np

from kpukit.virtual.rgb565 import RGB565
from kpukit.virtual.screen import Screen

DATA_LINE = "GPIOHS31"  # high for data, and low for a command

_SET_COLUMNS, _SET_ROWS, _WRITE_MEMORY, _SET_DIRECTION = 0x2A, 0x2B, 0x2C, 0x36
_FIRST_AND_LAST = struct.Struct(">HH")
_DIRECTION_MASK = 0xE0
# The directions of `lcd.rotation(0)` to `lcd.rotation(3)`, and of the same four mirrored.
_DIRECTIONS = (0xA0, 0x00, 0x60, 0xC0, 0x20, 0x40, 0xE0, 0x80)


class St7789:
    """The controller, in front of a `Screen`.

    Args:
        screen: What it draws on.
        is_data: Gives the level of DATA_LINE.
        on_paint: Is told how many pixels each write to its memory has changed.
    """

    def __init__(self, screen: Screen, is_data: Callable[[], object], on_paint: Callable[[int], None]) -> None:
        self._screen = screen
        self._is_data = is_data
        self._on_paint = on_paint
        self._command = 0
        self._data = bytearray()
        self._columns = range(0)
        self._rows = range(0)
        self._is_mirrored = False

    def select(self, selected: bool) -> None:
        """A command's data may come in many transfers, so selection means nothing."""

    def send(self, data: bytes) -> None:
        """Take a command, or data for the last one."""
        if not self._is_data():
            self._command = data[-1]
            self._data.clear()
        elif self._command == _WRITE_MEMORY:
            self._paint(data)
        elif self._command == _SET_DIRECTION:
            mirrors, self._screen.rotation = divmod(_DIRECTIONS.index(data[0] & _DIRECTION_MASK), 4)
            self._is_mirrored = bool(mirrors)
        elif self._command in (_SET_COLUMNS, _SET_ROWS):
            self._set_window(data)

    def receive(self, count: int) -> bytes:
        """Its read line is not wired."""
        return bytes(count)

    def exchange(self, data: bytes) -> bytes:
        """As `send`."""
        self.send(data)
        return bytes(len(data))

    def _set_window(self, data: bytes) -> None:
        self._data += data
        if len(self._data) != _FIRST_AND_LAST.size:
            return
        first, last = _FIRST_AND_LAST.unpack(self._data)
        if self._command == _SET_COLUMNS:
            self._columns = range(first, last + 1)
        else:
            self._rows = range(first, last + 1)

    def _paint(self, data: bytes) -> None:
        """Fill the window row by row, as far as the data has come. What lies outside the glass is lost."""
        width, height = len(self._columns), len(self._rows)
        room = width * height * RGB565.itemsize - len(self._data)
        if room <= 0:
            return
        first_row = len(self._data) // RGB565.itemsize // width
        self._data += data[:room]
        pixels = np.frombuffer(bytes(self._data), RGB565, len(self._data) // RGB565.itemsize)
        whole_rows = len(pixels) // width
        self._put(first_row, pixels[first_row * width : whole_rows * width].reshape(-1, width))
        self._put(whole_rows, pixels[None, whole_rows * width :])
        self._screen.mark_drawn()
        self._on_paint(len(data) // RGB565.itemsize)

    def _put(self, row: int, pixels: np.ndarray) -> None:
        canvas = np.fliplr(self._screen.canvas) if self._is_mirrored else self._screen.canvas
        height, width = pixels.shape
        target = canvas[self._rows.start + row :, self._columns.start :][:height, :width]
        visible_height, visible_width = target.shape
        target[...] = pixels[:visible_height, :visible_width]
