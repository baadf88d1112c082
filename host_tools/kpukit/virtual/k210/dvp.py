"""DVP, the camera's port, which writes each frame to RAM as RGB565 and as planes for the KPU. It follows dvp.c.

The camera sends 30 frames a second (assumed), and each is complete after nine tenths of its period (assumed).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kpukit.core.geometry import Picture, Size
from kpukit.kmodel.registers import BitField
from kpukit.virtual.camera import FRAME_SECONDS
from kpukit.virtual.k210.bus import Bus, Peripheral, Register
from kpukit.virtual.k210.i2c import I2cDevice
from kpukit.virtual.rgb565 import to_grey, to_rgb565

DVP_BASE = 0x50430000
_INTERRUPT = 24
_READOUT_SECONDS = 0.9 * FRAME_SECONDS

_START_INTERRUPT, _FINISH_INTERRUPT, _PLANES_ON, _DISPLAY_ON, _AUTO = 1, 2, 4, 8, 16  # in `dvp_cfg`
_BURST, _FORMAT, _BURSTS_PER_LINE, _LINES = BitField(8, 1), BitField(9, 2), BitField(12, 8), BitField(20, 10)
_Y_FORMAT = 3
_PIXELS_PER_BEAT, _BEATS_PER_BURST = 8, 4
_CLOCK_ON = 1 << 8  # in `cmos_cfg`
_STARTED, _FINISHED, _CAPTURING, _SCCB_BUSY = 1 << 0, 1 << 8, 1 << 16, 1 << 24  # in `sts`
_SCCB_BYTES_AFTER_ADDRESS, _SCCB_READ_BYTE = BitField(0, 2), BitField(24, 8)
_NOBODY_ANSWERS = 0xFF


class _Encoded(NamedTuple):
    """A picture as the port writes it."""

    picture: Picture
    is_grey: bool
    planes: np.ndarray
    words: np.ndarray  # two RGB565 pixels to a little-endian word, the first in its high half


class Dvp(Peripheral):
    """The camera's port, with its own small I2C master, the SCCB.

    Args:
        bus: The chip's bus.
        look: Gives the top left of what the camera sends, at a size. None means that no whole frame comes.
        find: Gives the device on the SCCB that answers to an address, if any does.
    """

    dvp_cfg = Register(0x00)
    r_addr = Register(0x04)
    g_addr = Register(0x08)
    b_addr = Register(0x0C)
    cmos_cfg = Register(0x10)
    sccb_cfg = Register(0x14)
    sccb_ctl = Register(0x18)
    axi = Register(0x1C)
    sts = Register(0x20)
    reverse = Register(0x24)
    rgb_addr = Register(0x28)

    def __init__(
        self, bus: Bus, look: Callable[[Size], Picture | None], find: Callable[[int], I2cDevice | None]
    ) -> None:
        super().__init__(bus, "DVP", DVP_BASE)
        self._look = look
        self._find = find
        self._status = 0
        self._sccb_byte = 0
        self._is_running = False
        self._last: _Encoded | None = None

    def write_cmos_cfg(self, value: int) -> None:
        """A camera sends frames once it has a clock."""
        if value & _CLOCK_ON and not self._is_running and self.bus.board.camera.kind:
            self._is_running = True
            self._await_frame()

    def write_dvp_cfg(self, value: int) -> None:
        """Allow or forbid the interrupts."""
        self._update_interrupt()

    def read_sccb_cfg(self) -> int:
        """The settings, with the byte that was last read."""
        return self.sccb_cfg & ~_SCCB_READ_BYTE.insert(0xFF) | _SCCB_READ_BYTE.insert(self._sccb_byte)

    def read_sts(self) -> int:
        """Whether a frame has started, has finished, and is being captured."""
        self.polled(self._status)
        return self._status

    def write_sts(self, value: int) -> None:
        """A bit counts only with the one above it set. Writing 1 clears an event, and starts a capture or the SCCB."""
        written = value & value >> 1
        self._status &= ~(written & (_STARTED | _FINISHED))
        self._status |= written & _CAPTURING
        if written & _SCCB_BUSY:
            self._transfer_sccb()
        self._update_interrupt()

    def _await_frame(self) -> None:
        frame_number = math.floor(self.clock.now / FRAME_SECONDS) + 1
        self.at(frame_number * FRAME_SECONDS, self._start_frame)

    def _start_frame(self) -> None:
        self._status |= _STARTED
        self._update_interrupt()
        self.at(self.clock.now + _READOUT_SECONDS, self._finish_frame)

    def _finish_frame(self) -> None:
        self._await_frame()
        if not (self._status & _CAPTURING or self.dvp_cfg & _AUTO):
            return
        beats = _BEATS_PER_BURST if _BURST.extract(self.dvp_cfg) else 1
        width = _BURSTS_PER_LINE.extract(self.dvp_cfg) * beats * _PIXELS_PER_BEAT
        height = _LINES.extract(self.dvp_cfg)
        picture = self._look((width, height)) if width and height else None
        if picture is None:
            return
        self._store(picture)
        self._status = self._status & ~_CAPTURING | _FINISHED
        self._update_interrupt()

    def _store(self, picture: Picture) -> None:
        is_grey = _FORMAT.extract(self.dvp_cfg) == _Y_FORMAT
        if not self._last or self._last.picture is not picture or self._last.is_grey != is_grey:
            self._last = _encode(picture, is_grey)
        if self.dvp_cfg & _PLANES_ON:
            for address, plane in zip((self.r_addr, self.g_addr, self.b_addr), self._last.planes, strict=False):
                self._write(address, plane)
        if self.dvp_cfg & _DISPLAY_ON and not is_grey:
            self._write(self.rgb_addr, self._last.words)

    def _write(self, address: int, values: np.ndarray) -> None:
        """After a second `sensor.reset()` the addresses are null for a while. Such a frame goes nowhere (assumed)."""
        memory = self.bus.memory.find(address, values.nbytes)
        if memory:
            memory[:] = values.data.cast("B")

    def _transfer_sccb(self) -> None:
        """`sccb_ctl` holds the device's address, with a bit for writing, and then the bytes to write."""
        first, *data = self.sccb_ctl.to_bytes(4, "little")
        device = self._find(first >> 1)
        if not first & 1:
            self._sccb_byte = device.read() if device else _NOBODY_ANSWERS
        elif device:
            device.start()
            for byte in data[: _SCCB_BYTES_AFTER_ADDRESS.extract(self.sccb_cfg)]:
                device.write(byte)

    def _update_interrupt(self) -> None:
        has_started = self._status & _STARTED and self.dvp_cfg & _START_INTERRUPT
        has_finished = self._status & _FINISHED and self.dvp_cfg & _FINISH_INTERRUPT
        self.bus.on_interrupt(_INTERRUPT, bool(has_started or has_finished))


def _encode(picture: Picture, is_grey: bool) -> _Encoded:
    pixels = to_rgb565(picture)
    planes = to_grey(pixels)[None] if is_grey else picture.transpose(2, 0, 1)
    words = pixels.ravel().view("<u4").byteswap()
    return _Encoded(picture, is_grey, np.ascontiguousarray(planes), words)
