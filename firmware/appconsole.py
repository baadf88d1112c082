"""Turns all that an app prints into lines of the protocol."""

import sys

import uio

from protocol import print_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PRINT_PIECE_LETTERS = 120  # so that a piece of ASCII, however escaped, fits the Arduino reader's 400 bytes


class AppConsole:
    """An app's `print` and `sys.stdout`. `send` takes each line of the protocol."""

    def __init__(self, send: "Callable[[str], None]") -> None:
        self.send = send
        self.buffer = self  # as in sys.stdout.buffer
        self.unsent = ""  # the start of a line

    def print(self, *values: object, sep: "str | None" = None, end: "str | None" = None, file: "Any" = None) -> None:
        """As MicroPython's own."""
        text = (" " if sep is None else sep).join([str(value) for value in values])
        (self if file is None else file).write(text + ("\n" if end is None else end))

    def print_exception(self, error: BaseException, file: "Any" = None) -> None:
        """As `sys.print_exception`."""
        self.print(traceback_of(error), end="", file=file)

    def write(self, data: "str | bytes") -> int:
        """Send each line that is now whole, and as much of the last as fills a piece."""
        *lines, rest = (self.unsent + as_text(data)).split("\n")
        self.unsent = ""
        for line in lines:
            self.send(print_line(self.send_long_start(line.rstrip("\r")), True))
        self.unsent = self.send_long_start(rest)
        return len(data)

    def send_long_start(self, text: str) -> str:
        """Send all but the last piece of a line, and give that."""
        last = max(len(text) - 1, 0) // PRINT_PIECE_LETTERS * PRINT_PIECE_LETTERS
        for start in range(0, last, PRINT_PIECE_LETTERS):
            self.send(print_line(text[start : start + PRINT_PIECE_LETTERS], False))
        return text[last:]

    def flush(self) -> None:
        """Nothing waits but the start of a line."""

    def end_line(self) -> None:
        """Send what was printed with no newline, or it might never show."""
        if self.unsent:
            self.write("\n")


def as_text(data: "str | bytes") -> str:
    """Bytes that are not UTF-8 are shown as Python writes them."""
    if isinstance(data, str):
        return data
    try:
        return bytes(data).decode()
    except UnicodeError:
        return repr(data)


def traceback_of(error: BaseException) -> str:
    """The text that MicroPython would print."""
    text = uio.StringIO()
    sys.print_exception(error, text)  # type: ignore[attr-defined]
    return text.getvalue()
