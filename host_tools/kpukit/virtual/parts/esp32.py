"""The Maixduino's ESP32 as the K210 sees it: an SPI slave with a select line, a ready line and a reset line.

It follows SPIS.cpp and the main loop of Sipeed's firmware for it, and MaixPy's esp32_spi.c. A command is one transfer
and its reply is the next. The ready line is low when the ESP32 waits for either, and high while it is selected or busy.
"""

from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.parts.nina import Nina
from kpukit.virtual.pins import MAIXDUINO_PIN_NAMES, Signal

_SELECT, _RESET, _READY, _MOSI, _MISO, _CLOCK = (
    MAIXDUINO_PIN_NAMES[f"ESP32_{line}"] for line in ("CS", "RST", "RDY", "MOSI", "MISO", "SCLK")
)
_BOOT_SECONDS = 0.6  # assumed: MaixPy waits 0.8 s
_TURNAROUND_SECONDS = 100e-6  # assumed
_ALARM = "ESP32"
_TOP_BIT = 0x80


class Esp32Slave:
    """The ESP32. Bytes reach it from an SPI controller through `exchange`, or bit by bit on its pins.

    Attributes:
        is_selected: Whether a transfer is under way.
    """

    def __init__(self, board: SimulatedBoard) -> None:
        self._board = board
        self._pins = board.pins
        self._nina = Nina(board)
        self.is_selected = False
        self._is_ready = True
        self._is_held_in_reset = False
        self._request = bytearray()
        self._reply: bytearray | None = None  # None while it waits for a command
        self._bits = 0  # of the byte that is on the pins
        self._shifting_in = 0
        self._pins.listen(_SELECT, self._on_select)
        self._pins.listen(_RESET, self._on_reset)
        self._pins.listen(_CLOCK, self._on_clock)
        self._pins[_READY].drive(0)

    def exchange(self, data: bytes) -> bytes:
        """Take bytes of a command, or give as many of the reply. Only call it while `is_selected`."""
        if self._reply is None:
            self._request += data
            return bytes(len(data))
        answer = bytes(self._reply[: len(data)])
        del self._reply[: len(data)]
        return answer.ljust(len(data), b"\0")

    def close(self) -> None:
        """Close its sockets."""
        self._nina.close()

    def _on_select(self, signal: Signal) -> None:
        if signal == 0 and self._is_ready:
            self.is_selected = True
            self._bits = 0
            self._pins.unrecorded |= {self._pins[number].function for number in (_SELECT, _MOSI, _CLOCK)}
            self._be_busy()
        elif signal != 0 and self.is_selected:
            self.is_selected = False
            self._end_transfer()

    def _end_transfer(self) -> None:
        seconds = _TURNAROUND_SECONDS
        if self._reply is not None:
            self._reply = None
        elif self._request:
            reply, busy_seconds = self._nina.handle(bytes(self._request))
            self._request.clear()
            if reply is None:
                self._restart()
                return
            self._reply = bytearray(reply)
            seconds += busy_seconds
        self._be_busy(seconds)

    def _on_reset(self, signal: Signal) -> None:
        if signal == 0:
            self._board.clock.cancel_alarm(_ALARM)
            self.is_selected = False
            self._is_held_in_reset = True
            self._be_busy()
        elif self._is_held_in_reset:
            self._is_held_in_reset = False
            self._restart()

    def _restart(self) -> None:
        self._nina.close()
        self._nina = Nina(self._board)
        self._request.clear()
        self._reply = None
        starts_as_bluetooth = self._pins[_SELECT].level == 0  # and is then never ready
        self._be_busy(None if starts_as_bluetooth else _BOOT_SECONDS)

    def _on_clock(self, signal: Signal) -> None:
        """In mode 0 both sides read at the rising edge, high bit first."""
        if signal != 1 or not self.is_selected:
            return
        next_byte = self._reply[0] if self._reply else 0
        self._pins[_MISO].outside = int(bool(next_byte & _TOP_BIT >> self._bits))
        self._shifting_in = (self._shifting_in << 1 | bool(self._pins[_MOSI].level)) & 0xFF
        self._bits = (self._bits + 1) % 8
        if self._bits == 0:
            self.exchange(bytes([self._shifting_in]))

    def _be_busy(self, seconds: float | None = None) -> None:
        self._is_ready = False
        self._pins[_READY].drive(1)
        if seconds is not None:
            self._board.clock.set_alarm(_ALARM, seconds, self._be_ready)

    def _be_ready(self) -> None:
        self._is_ready = True
        self._pins[_READY].drive(0)
