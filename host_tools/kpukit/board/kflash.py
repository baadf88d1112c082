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

WRITTEN = "Bytes written: "
FAILED = "Failed: "
_SERIAL = serial.Serial
_FATAL = {
    "Data checksum error": "a chunk was damaged on its way to the board",  # kflash would skip it
    "Failed, retry, errcode=": "the flashing stub was damaged on its way to the board",  # kflash would misplace it
}


def _open(port: str, baudrate: int, timeout: float, **_: object) -> serial.Serial:
    serial.Serial = _SERIAL  # type: ignore[misc]  # pyserial needs its class back; kflash asks only once
    link: Any = open_port(port, baudrate, timeout)
    link.setDTR, link.setRTS = partial(set_line, link, "dtr"), partial(set_line, link, "rts")
    return link


def _log(*words: object, **_: object) -> None:
    line = " ".join(map(str, words)).strip()
    for sign, meaning in _FATAL.items():
        if sign in line:
            sys.exit(FAILED + meaning)
    if "[" in line:  # [INFO] or [WARN], as opposed to a progress bar
        print(line, flush=True)


def main() -> None:
    written: dict[str, int] = {}

    def count(name: str, done: int, total: int, speed: str) -> None:
        written[name] = 0 if name == "ISP" else done  # ISP is the stub, which goes to RAM
        print(f"{WRITTEN}{sum(written.values())}", flush=True)

    serial.Serial = _open  # type: ignore[misc, assignment]
    kflash.KFlash.print_callback = _log
    try:
        kflash.KFlash().process(callback=count)
    except Exception as error:  # kflash raises plain Exceptions, and for a timeout one with no text
        sys.exit(FAILED + (str(error).removeprefix("[ERROR]").strip() or "the board stopped answering"))


if __name__ == "__main__":
    main()
