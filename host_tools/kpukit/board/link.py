"""An open serial line to the board: reading with deadlines, resetting, and noticing a pulled cable."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from kpukit.board.ports import REPL_BAUD, open_port, set_line
from kpukit.core.errors import KpukitError

ROM_GREETING = b"\xc0\xc2" + bytes(12) + b"\xc0"
PROMPT = b">>> "
CTRL_A, CTRL_B, CTRL_C, CTRL_D = (bytes([code]) for code in range(1, 5))
_RUN, _RESET, _BOOT_KEY = (False, False), (True, False), (False, True)  # (DTR, RTS) on the Maixduino
_HOLD_SECONDS = 0.05


class Unplugged(KpukitError):
    """The port went away while it was open."""

    def __init__(self, port: str) -> None:
        super().__init__(
            f"Lost the connection to {port}: the cable came out, or another program is reading the port. "
            "Plug the board in and run the same command again."
        )


class Link:
    def __init__(self, port: str) -> None:
        self.port = port
        self._serial = open_port(port)
        self._unread = b""

    def close(self) -> None:
        self._serial.close()

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unplugged(self.port) from error

    def write(self, data: bytes) -> None:
        with self._plugged_in():
            self._serial.write(data)

    def set_baud(self, baud: int) -> None:
        with self._plugged_in():
            self._serial.baudrate = baud

    def read(self) -> bytes:
        """What has arrived, after a brief wait if nothing has."""
        with self._plugged_in():
            data, self._unread = self._unread or self._serial.read(self._serial.in_waiting or 1), b""
        return data

    def read_until(self, ending: bytes, seconds: float) -> bytes:
        """All up to and including `ending`; or, without it, all that came within `seconds`."""
        deadline = time.monotonic() + seconds
        received = bytearray()
        while time.monotonic() < deadline:
            searched = max(0, len(received) - len(ending))
            received += self.read()
            if (found := received.find(ending, searched)) >= 0:
                self._unread = bytes(received[found + len(ending) :])
                return bytes(received[: found + len(ending)])
        return bytes(received)

    def reset(self) -> bool:
        """Restart the board by way of its boot ROM, and say whether the ROM answered: if so, this is a K210.

        A pty or socket has no reset lines. The virtual board takes the ROM's greeting for the first reset,
        and the next byte for the second.
        """
        self.set_baud(REPL_BAUD)
        self._set_lines(_RUN, _RESET, _BOOT_KEY, _BOOT_KEY)
        self.write(ROM_GREETING)
        answered = self.read_until(b"\xc0\xc2", 0.5).endswith(b"\xc0\xc2")
        self._set_lines(_RUN, _RESET, _RUN)
        return answered

    def _set_lines(self, *states: tuple[bool, bool]) -> None:
        for dtr, rts in states:
            with self._plugged_in():
                set_line(self._serial, "rts", rts)
                set_line(self._serial, "dtr", dtr)  # last: Windows may only pass on RTS when DTR is set
            time.sleep(_HOLD_SECONDS)


def open_link(port: str) -> closing[Link]:
    return closing(Link(port))
