"""The board's side of a reader's request for every frame. kpukit's docs/uart.md describes it."""

import utime
from machine import UART

from protocol import ASK_END, ASK_FAST, ASK_FINISH, ASK_SLOW, FAST_BAUD, USUAL_BAUD, link_line
from wires import LINE_END, Wire, drain

LEASE_MS = 1000  # a reader that has not asked again for so long has gone
FOLLOW_MS = 400  # for the reader to ask again at the new speed
RETURN_MS = 30  # for the reader to go back to the usual speed
FIFO_EMPTY_MS = 3


class ReaderLink:
    """The USB port, whose speed a reader may choose.

    Attributes:
        wire: What sends on it.
        baud: The speed at which a reader gets every frame, or 0 if none has asked.
        must_finish: Whether that reader has just asked for all that waits.
    """

    def __init__(self) -> None:
        self.uart = UART.repl_uart()
        self.wire = Wire(self.uart, USUAL_BAUD)
        self.baud = 0
        self.must_finish = False
        self.asked_at = 0

    def listen(self) -> None:
        """Obey the reader's latest request. All else that was typed is dropped, which keeps room for a Ctrl-C."""
        baud = self.baud
        self.must_finish = False
        while self.uart.any():
            request = self.uart.readchar()
            if request == ASK_FINISH:
                self.must_finish = True
            elif request == ASK_END:
                baud = 0
            elif request in (ASK_FAST, ASK_SLOW):
                baud = FAST_BAUD if request == ASK_FAST else USUAL_BAUD
                self.asked_at = utime.ticks_ms()
        if baud and utime.ticks_diff(utime.ticks_ms(), self.asked_at) > LEASE_MS:
            baud = 0
        self.switch(baud)

    def switch(self, baud: int) -> None:
        """Announce a change, and make it. 0 puts the port back as MaixPy starts it."""
        if baud == self.baud:
            return
        wire = self.wire
        wire.lines.append(link_line(baud).encode() + LINE_END)
        wire.frame = b""
        wire.start_next()
        drain([wire])
        was_fast = self.baud == FAST_BAUD
        if was_fast or baud == FAST_BAUD:
            self.baud = FAST_BAUD  # in case of a Ctrl-C just now
            utime.sleep_ms(FIFO_EMPTY_MS)
            self.uart.init(baud or USUAL_BAUD, 8, None, 1)
            wire.set_baud(baud or USUAL_BAUD)
        self.baud = baud
        if baud == FAST_BAUD:
            self.await_reader()
        elif was_fast:
            utime.sleep_ms(RETURN_MS)

    def await_reader(self) -> None:
        """Send nothing until the reader has changed its speed too, and go back if it does not."""
        for _ in range(FOLLOW_MS):
            if self.uart.any():
                self.asked_at = utime.ticks_ms()
                return
            utime.sleep_ms(1)
        self.switch(0)
