"""Live detections from a board that runs kpukit's firmware: `for frame in watch(): print(frame.boxes)`."""

import re
import time
from collections.abc import Generator

from kpukit.board.link import Link, Unplugged
from kpukit.board.ports import find_port
from kpukit.board.stream import BoardFault, Frame, Reader
from kpukit.errors import KpukitError
from kpukit.progress import SILENT, Reporter

__all__ = ["BoardFault", "Frame", "watch"]

_RETRY_SECONDS = 0.25


def watch(port: str | None = None, timeout: float | None = 20, reporter: Reporter = SILENT) -> Generator[Frame]:
    """Each frame as it arrives, through restarts of the board and an unplugged cable. Nothing is sent to the board.

    Raises `BoardFault` if its script fails, and `KpukitError` after `timeout` seconds without a frame.
    """
    patience = timeout or float("inf")
    link = Link(find_port(port))
    reader = Reader(reporter)
    deadline = time.monotonic() + patience
    try:
        while time.monotonic() < deadline:
            try:
                for frame in reader.feed(link.read()):
                    yield frame
                    deadline = time.monotonic() + patience
            except Unplugged:
                link.close()
                link, reader = _reconnect(port, link.port, deadline, reporter), Reader(reporter)
    finally:
        link.close()
    raise KpukitError(
        f"No detections came from {link.port} for {patience:g} seconds. Press the board's RESET button, or put "
        "kpukit's firmware on it with `kpukit deploy MODEL`."
    )


def _reconnect(wanted: str | None, lost: str, deadline: float, reporter: Reporter) -> Link:
    if not re.fullmatch(r"/dev/(pts/|ttys)\d+", lost):  # a pty never comes back: its name goes to the next terminal
        reporter.warn(f"Lost {lost}. Waiting for the board to be plugged in again.")
        while time.monotonic() < deadline:
            time.sleep(_RETRY_SECONDS)
            try:
                return Link(find_port(wanted))  # it may come back under another name
            except KpukitError:  # missing still, or not yet given its permissions
                continue
    raise Unplugged(lost)
