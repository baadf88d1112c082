"""An open serial line to the board: reading with deadlines, resetting, and noticing a pulled cable."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from kpukit.board.ports import REPL_BAUD, open_port, set_line
from kpukit.core.errors import KpukitError

# MicroPython's prompt, and the keys that it obeys.
PROMPT = b">>> "
CTRL_A = b"\x01"  # enter the raw REPL
CTRL_B = b"\x02"  # leave it
CTRL_C = b"\x03"  # interrupt the script
CTRL_D = b"\x04"  # run what was sent to the raw REPL; at the prompt, start the scripts again

_GREETING_HEAD = b"\xc0\xc2"  # the start of a SLIP packet, and the boot ROM's no-operation command
ROM_GREETING = _GREETING_HEAD + bytes(12) + b"\xc0"
_GREETING_SECONDS = 0.5

# (DTR, RTS), as the Maixduino is wired.
_RUN = (False, False)
_RESET = (True, False)
_BOOT_KEY = (False, True)
_HOLD_SECONDS = 0.05  # a state that matters is given twice, so that it lasts as long as with kflash


class Unplugged(KpukitError):
    """The port went away while it was open."""

    def __init__(self, port: str) -> None:
        super().__init__(
            f"Lost the connection to {port}: the cable came out, or another program is reading the port. "
            "Plug the board in and run the same command again."
        )


class Link:
    """A board's open port. Each method that uses the line raises `Unplugged` if the port has gone.

    Args:
        port: A device, or a socket:// address.

    Raises:
        KpukitError: If it will not open.
    """

    def __init__(self, port: str) -> None:
        self.port = port
        self._serial = open_port(port)
        self._unread = b""

    def close(self) -> None:
        """Let other programs have the port."""
        self._serial.close()

    def set_baud(self, baud: int) -> None:
        """Change the speed of this end of the line."""
        with self._plugged_in():
            self._serial.baudrate = baud

    def write(self, data: bytes) -> None:
        """Send bytes to the board."""
        with self._plugged_in():
            self._serial.write(data)

    def read(self) -> bytes:
        """Give what has arrived, after a brief wait if nothing has."""
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        with self._plugged_in():
            return self._serial.read(self._serial.in_waiting or 1)

    def read_until(self, ending: bytes, seconds: float) -> bytes:
        """Give all up to and including `ending`. If that does not come within `seconds`, give all that did."""
        deadline = time.monotonic() + seconds
        received = bytearray()
        while time.monotonic() < deadline:
            search_from = max(0, len(received) - len(ending))
            received += self.read()
            position = received.find(ending, search_from)
            if position >= 0:
                end = position + len(ending)
                self._unread = bytes(received[end:])
                return bytes(received[:end])
        return bytes(received)

    def reset(self) -> bool:
        """Restart the board by way of its boot ROM.

        A pty or socket has no reset lines. The virtual board takes the ROM's greeting for the first reset,
        and the next byte for the second.

        Returns:
            Whether the ROM answered. If so, this is a K210.
        """
        self.set_baud(REPL_BAUD)
        self._step_lines(_RUN, _RESET, _RESET, _BOOT_KEY, _BOOT_KEY)
        self.write(ROM_GREETING)
        reply = self.read_until(_GREETING_HEAD, _GREETING_SECONDS)
        self._step_lines(_RUN, _RESET, _RESET, _RUN)
        return reply.endswith(_GREETING_HEAD)

    def _step_lines(self, *states: tuple[bool, bool]) -> None:
        for dtr, rts in states:
            with self._plugged_in():
                set_line(self._serial, "rts", rts)
                set_line(self._serial, "dtr", dtr)  # last: Windows may only pass on RTS when DTR is set
            time.sleep(_HOLD_SECONDS)

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unplugged(self.port) from error
