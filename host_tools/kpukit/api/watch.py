"""Live detections from a board that runs kpukit's firmware."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import suppress

from kpukit.board.fastline import FastLine
from kpukit.board.link import CTRL_B, CTRL_D, PROMPT, Link, Unplugged
from kpukit.board.ports import find_port, is_pty
from kpukit.board.stream import Frame, Reader
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter

_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 2.0  # the firmware sends something at least once a second
_PROMPT_LINE = b"\n" + PROMPT


def watch(port: str | None = None, timeout: float | None = 20, reporter: Reporter = SILENT) -> Generator[Frame]:
    """Follow what a board sees, as `kpukit monitor` does.

    It goes on through restarts of the board and an unplugged cable. A script that is running is left alone, and a
    board that stands at its prompt is told to run main.py. The port stays open until the loop ends. Meanwhile
    the board's serial line runs faster, so that every frame arrives even in a crowd.

    Args:
        port: The board's port. Unless given, it is found.
        timeout: The most seconds to wait for a frame. None or 0 waits for ever.
        reporter: Is warned of a lost cable, of one that cannot carry the faster line, and of a camera timeout.

    Yields:
        Each frame, as it arrives.

    Raises:
        BoardFault: If the script on the board fails.
        KpukitError: If the port will not open, or no frame comes within `timeout`.

    Example:
        >>> for frame in kpukit.watch():
        ...     for box in frame.boxes:
        ...         print(box.label, box.score, box.x, box.y)
    """
    seconds = timeout or math.inf
    link = Link(find_port(port))
    deadline = time.monotonic() + seconds
    try:
        while True:
            reader = Reader(reporter)
            with suppress(Unplugged), FastLine(link, reporter) as line:
                for data in _script_output(line, reporter):
                    for frame in reader.feed(data):
                        yield frame
                        deadline = time.monotonic() + seconds
                    if time.monotonic() > deadline:
                        raise _timed_out(link.port, seconds)
            link.close()
            link = _reconnect(port, link.port, deadline, reporter)
    finally:
        link.close()


def _timed_out(port: str, seconds: float) -> KpukitError:
    return KpukitError(
        f"No detections came from {port} for {seconds:g} seconds. Press the board's RESET "
        "button, or put kpukit's firmware on it with `kpukit deploy MODEL`."
    )


def _script_output(line: FastLine, reporter: Reporter) -> Iterator[bytes]:
    """The bytes of each read, even if there are none, so that the caller can keep its deadline.

    A board that stands at its prompt is told to run main.py, which may then show why it had ended.
    """
    link = line.link
    quiet_until = time.monotonic() + _QUIET_SECONDS
    data = line.read()
    while not data and time.monotonic() < quiet_until:
        yield data
        data = line.read()
    if not data:
        link.write(CTRL_B)  # asks for a prompt, and interrupts nothing
    yield from _until_prompt(line, data)

    reporter.say("No script was running. Starting main.py.")
    link.write(CTRL_D)
    yield from _until_prompt(line)
    raise KpukitError(
        f"The main.py on {link.port} has ended, which kpukit's firmware never does. "
        "Put that on the board with `kpukit deploy MODEL`."
    )


def _until_prompt(line: FastLine, already_read: bytes = b"") -> Iterator[bytes]:
    yield already_read
    tail = already_read
    while not tail.endswith(_PROMPT_LINE):
        data = line.read()
        yield data
        tail = tail[-len(_PROMPT_LINE) :] + data


def _reconnect(named_port: str | None, lost_port: str, deadline: float, reporter: Reporter) -> Link:
    if is_pty(lost_port):  # a pty never comes back: its name goes to the next terminal
        raise Unplugged(lost_port)
    reporter.warn(f"Lost {lost_port}. Waiting for the board to be plugged in again.")
    while time.monotonic() < deadline:
        time.sleep(_RETRY_SECONDS)
        with suppress(KpukitError):  # it is missing still, or not yet given its permissions
            return Link(find_port(named_port))  # it may come back under another name
    raise Unplugged(lost_port)
