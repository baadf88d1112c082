"""Finds out which file is running, so that `kpukit deploy` need not take it on trust that it is main.py."""

import binascii
import sys

import uio

PIECE_BYTES = 1024


def running_script() -> "tuple[str, int] | None":
    """The name and CRC-32 of the file that this code came from, or None if it came from none, as in the IDE."""
    name = running_name()
    crc = 0
    piece = bytearray(PIECE_BYTES)
    try:
        with open(name, "rb") as file:
            count = file.readinto(piece)
            while count:
                crc = binascii.crc32(memoryview(piece)[:count], crc)
                count = file.readinto(piece)
    except OSError:
        return None
    return name, crc


def running_name() -> str:
    """MicroPython gives boot.py and main.py no __file__, but a traceback names them: File "main.py", line 9."""
    traceback = uio.StringIO()
    try:
        raise ValueError
    except ValueError as error:
        sys.print_exception(error, traceback)  # type: ignore[attr-defined]
    return traceback.getvalue().split('"')[-2]
