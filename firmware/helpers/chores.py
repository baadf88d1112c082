"""Gives each helper its turn between two frames, and closes them all at the end."""

import utime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    # Work that is done a little at a time. It yields True if it could go on at once, and None to wait for a frame.
    Job = Generator[bool | None, None, Any]

OPEN_HELPERS = []  # type: list[Any]


class Helper:
    """Something that `run_background` and `close_all` look after."""

    def __init__(self) -> None:
        self.said = set()  # type: set[str]
        OPEN_HELPERS.append(self)

    def say_once(self, text: str) -> None:
        """Print a problem, unless it has been printed already."""
        if text not in self.said:
            self.said.add(text)
            print(text)

    def step(self) -> None:
        """Do a frame's share of the work."""

    def close(self) -> None:
        """Finish, and let go of the hardware."""


def run_background() -> None:
    """Let every helper do a little work. Call it once for each frame."""
    for helper in OPEN_HELPERS:
        helper.step()


def close_all() -> None:
    """Stop the servos, and save or send what still can be. If Ctrl-C cuts it short, the next call does the rest."""
    while OPEN_HELPERS:
        OPEN_HELPERS.pop().close()


def open_helpers(kind: type) -> "list[Any]":
    """The helpers of one class."""
    return [helper for helper in OPEN_HELPERS if isinstance(helper, kind)]


def ms_since(start: int) -> int:
    """The time that has passed since `utime.ticks_ms` gave `start`."""
    return utime.ticks_diff(utime.ticks_ms(), start)


def pause(milliseconds: int) -> "Job":
    """Let that much time pass."""
    start = utime.ticks_ms()
    while ms_since(start) < milliseconds:
        yield None
