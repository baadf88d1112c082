"""Stock kflash, with its own command line, made to stop where it would otherwise damage the flash unseen.

    python -m kpukit.board.kflash -p PORT -B maixduino FILE

It also opens ports that have no reset lines (a pty, a socket:// address), which kflash alone cannot.
"""

import sys
from functools import partial
from typing import Any

import kflash
import serial

from kpukit.board.ports import open_port, set_line

# How the lines that `flashing` reads from this program start.
WRITTEN = "Bytes written: "
FAILED = "Failed: "

_REAL_SERIAL = serial.Serial
_STUB_NAME = "ISP"  # what kflash calls its flashing stub, which goes to RAM
_FATAL_MESSAGES = {
    "Data checksum error": "a chunk was damaged on its way to the board",  # kflash would skip it
    "Failed, retry, errcode=": "the flashing stub was damaged on its way to the board",  # kflash would misplace it
}


def main() -> None:
    """Run kflash on this program's arguments. A failure ends the program, with a line that starts with `FAILED`."""
    written: dict[str, int] = {}

    def report_progress(name: str, done: int, total: int, speed: str) -> None:
        if name != _STUB_NAME:
            written[name] = done
        print(f"{WRITTEN}{sum(written.values())}", flush=True)

    serial.Serial = _open_serial  # type: ignore[misc, assignment]
    kflash.KFlash.print_callback = _log
    try:
        kflash.KFlash().process(callback=report_progress)
    except Exception as error:  # kflash raises plain Exceptions, and for a timeout one with no text
        cause = str(error).removeprefix("[ERROR]").strip()
        sys.exit(FAILED + (cause or "the board stopped answering"))


def _open_serial(port: str, baudrate: int, timeout: float, **_: object) -> serial.Serial:
    """Stands in for `serial.Serial`, which kflash calls only once."""
    serial.Serial = _REAL_SERIAL  # type: ignore[misc]  # pyserial needs its class back
    connection: Any = open_port(port, baudrate, timeout)
    connection.setDTR = partial(set_line, connection, "dtr")
    connection.setRTS = partial(set_line, connection, "rts")
    return connection


def _log(*words: object, **_: object) -> None:
    """Stands in for kflash's `print`."""
    line = " ".join(map(str, words)).strip()
    for message, cause in _FATAL_MESSAGES.items():
        if message in line:
            sys.exit(FAILED + cause)
    if "[" in line:  # [INFO] or [WARN], as opposed to a progress bar
        print(line, flush=True)


if __name__ == "__main__":
    main()
