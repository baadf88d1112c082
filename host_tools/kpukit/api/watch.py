"""Live detections from a board that runs kpukit's firmware: `for frame in watch(): print(frame.boxes)`."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress

from kpukit.board.link import CTRL_B, CTRL_D, PROMPT, Link, Unplugged
from kpukit.board.ports import find_port, is_pty
from kpukit.board.stream import Frame, Reader
from kpukit.core.errors import BoardFault, KpukitError
from kpukit.core.progress import SILENT, Reporter

__all__ = ["BoardFault", "Frame", "watch"]

_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 2.0  # the firmware sends something at least once a second


def watch(port: str | None = None, timeout: float | None = 20, reporter: Reporter = SILENT) -> Generator[Frame]:
    """Each frame as it arrives, through restarts of the board and an unplugged cable. A running script is left alone.

    Raises `BoardFault` if that script fails, and `KpukitError` after `timeout` seconds without a frame.
    """
    patience = timeout or float("inf")
    link = Link(find_port(port))
    deadline = time.monotonic() + patience
    try:
        while True:
            reader = Reader(reporter)
            with suppress(Unplugged):
                for data in _listen(link, reporter):
                    for frame in reader.feed(data):
                        yield frame
                        deadline = time.monotonic() + patience
                    if time.monotonic() > deadline:
                        raise KpukitError(
                            f"No detections came from {link.port} for {patience:g} seconds. Press the board's RESET "
                            "button, or put kpukit's firmware on it with `kpukit deploy MODEL`."
                        )
            link.close()
            link = _reconnect(port, link.port, deadline, reporter)
    finally:
        link.close()


def _listen(link: Link, reporter: Reporter) -> Iterator[bytes]:
    """What arrives. A board that stands at its prompt is told to run main.py, which may then show why it had ended."""
    quiet_until = time.monotonic() + _QUIET_SECONDS
    while not (data := link.read()) and time.monotonic() < quiet_until:
        yield data
    if not data:
        link.write(CTRL_B)  # asks for a prompt, and interrupts nothing
    yield from _until_prompt(link, data)
    reporter.say("No script was running. Starting main.py.")
    link.write(CTRL_D)
    yield from _until_prompt(link)
    raise KpukitError(
        f"The main.py on {link.port} has ended, which kpukit's firmware never does. "
        "Put that on the board with `kpukit deploy MODEL`."
    )


def _until_prompt(link: Link, heard: bytes = b"") -> Iterator[bytes]:
    ending = b"\n" + PROMPT
    yield heard
    while not heard.endswith(ending):
        yield (data := link.read())
        heard = heard[-len(ending) :] + data


def _reconnect(wanted: str | None, lost: str, deadline: float, reporter: Reporter) -> Link:
    if not is_pty(lost):  # a pty never comes back: its name goes to the next terminal
        reporter.warn(f"Lost {lost}. Waiting for the board to be plugged in again.")
        while time.monotonic() < deadline:
            time.sleep(_RETRY_SECONDS)
            try:
                return Link(find_port(wanted))  # it may come back under another name
            except KpukitError:  # missing still, or not yet given its permissions
                continue
    raise Unplugged(lost)
