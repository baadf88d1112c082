"""Sends lines without making the loop wait for them.

MaixPy's writes block once a UART's FIFO is full. So lines wait here, and go a FIFO's worth at a time: from a timer
while Python runs, and in the time that is left before the camera's next frame. The K210's ticks never wrap.
"""

from machine import Timer
from micropython import const
from utime import ticks_us

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIFO_BYTES = const(8)  # a UART takes this much without making the writer wait
_BYTE_BAUD_US = const(10000000)  # a byte is ten bits
_FOR_EVER = const(1 << 60)
LINE_END = b"\r\n"


class Wire:
    """A UART, and what waits for it. A command goes first, then the lines that must arrive, then the newest frame."""

    def __init__(self, uart: "Any", baud: int) -> None:
        self.write = uart.write
        self.set_baud(baud)
        self.free_at = 0  # when the FIFO will be empty
        self.text = b""  # what is being sent
        self.done = 0  # its bytes so far
        self.command = b""
        self.lines = []  # type: list[bytes]
        self.frame = b""
        self.is_line = False  # whether `text` is lines[0]
        self.cuts = 0  # since a frame was last sent whole
        self.is_frame = False

    def set_baud(self, baud: int) -> None:
        """Note the UART's speed."""
        self.fifo_us = _FIFO_BYTES * _BYTE_BAUD_US // baud

    def start_next(self) -> None:
        """Unless something is being sent, take up whatever comes next."""
        if self.text:
            return
        self.done = 0
        self.is_line = self.is_frame = False
        if self.command:
            self.text = self.command
            self.command = b""
        elif self.lines:
            self.text = self.lines[0]
            self.is_line = True
        else:
            self.text = self.frame
            self.frame = b""
            self.is_frame = True

    def feed(self, now: int) -> None:
        """Write the next piece. That blocks until `free_at`."""
        start = self.done
        end = self.done = start + _FIFO_BYTES
        self.write(self.text, start, _FIFO_BYTES)
        self.free_at = (now if now > self.free_at else self.free_at) + self.fifo_us
        if end >= len(self.text):
            self.text = b""
            if self.is_line:
                self.lines.pop(0)
            elif self.is_frame:
                self.cuts = 0
            self.start_next()

    def cut(self) -> None:
        """End the line that is being sent, so that it fails its checksum. One that must arrive is sent again."""
        text = self.text
        self.text = b""
        if not (text and self.done):
            return
        if len(text) - self.done > _FIFO_BYTES:
            self.write(LINE_END)
            self.cuts += 1
            return
        self.write(text[self.done :])
        if self.is_line:
            self.lines.pop(0)


class Pump:
    """Feeds some wires. Call `hold` before changing one, and `release` after."""

    def __init__(self, wires: "list[Wire]") -> None:
        self.wires = wires
        self.is_held = False
        self.only = None  # type: Wire | None
        # One shot at a time. A periodic timer would fill MicroPython's queue of callbacks during each long call,
        # and an app's own interrupts would be lost.
        self.timer = Timer(Timer.TIMER2, Timer.CHANNEL3, unit=Timer.UNIT_US, callback=self.on_timer, start=False)

    def hold(self) -> None:
        """Keep the timer's hands off the wires."""
        self.is_held = True
        self.only = None
        self.timer.stop()

    def release(self) -> None:
        """Go on in the background, if anything is left."""
        busy = [wire for wire in self.wires if wire.text]
        self.is_held = False
        if busy:
            self.only = busy[0] if len(busy) == 1 else None
            self.timer.period(min([wire.fifo_us for wire in busy]))
            self.timer.restart()

    def on_timer(self, timer: "Any") -> None:
        """Fill each FIFO that is empty."""
        wire = self.only
        if wire:  # the usual case, in half the time: the timer keeps this wire's pace, and its text goes on
            start = wire.done
            if start + _FIFO_BYTES < len(wire.text):
                timer.restart()
                wire.done = start + wire.write(wire.text, start, _FIFO_BYTES)
                return
        if self.is_held:
            return
        timer.restart()
        now = ticks_us()
        is_busy = False
        for wire in self.wires:
            if wire.text:
                is_busy = True
                if now >= wire.free_at:
                    wire.feed(now)
        if not is_busy:
            timer.stop()


def drain(wires: "list[Wire]", deadline: int = _FOR_EVER) -> None:
    """Wait while wires send all that they have, or until a time. They are fed by turns, and so drain together."""
    while True:
        soonest = None
        for wire in wires:
            if wire.text and (soonest is None or wire.free_at < soonest.free_at):
                soonest = wire
        now = ticks_us()
        if soonest is None or now >= deadline or soonest.free_at >= deadline:
            return
        soonest.feed(now)
