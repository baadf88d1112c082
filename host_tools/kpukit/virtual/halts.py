"""How a script's run ends. A script cannot catch a halt, just as it could not catch a pulled plug."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NoReturn

HARD_RESET, SOFT_RESET, WDT_RESET, WDT1_RESET = range(4)  # what `machine.reset_cause()` gives
ASKED_TO_STOP = "It was asked to stop."


@dataclass(frozen=True)
class ScriptEnd:
    """How a script's run ended.

    Attributes:
        kind: "finished" at its last line or by `sys.exit()`, "error" by an exception, "reset" if the chip
            restarted, "fault" if the board would crash, or "stopped" from outside, as when the pictures run out.
        text: The board's traceback after an error. Otherwise it says why the run ended.
        error: The exception that the script did not catch.

    Example:
        >>> print(kpukit.simulate("lamp.py", source="photos").outcome.kind)
    """

    kind: Literal["finished", "error", "stopped", "reset", "fault"]
    text: str = ""
    error: BaseException | None = None


class Halt(BaseException):
    """No `except` or `finally` of the script runs after one of these."""


class Stopped(Halt):
    """The pictures or the time ran out, or the host asked."""


class TimeUp(Stopped):
    """The time ran out."""

    def __init__(self) -> None:
        super().__init__("The time ran out.")


class Reset(Halt):
    """The chip restarted. `cause` is what `machine.reset_cause()` gives afterwards."""

    def __init__(self, text: str, cause: int) -> None:
        super().__init__(text)
        self.cause = cause


class Crash(Halt):
    """The board would crash or corrupt its memory here, or the simulator cannot tell what it would do."""


class HostFailure(Halt):
    """Carries an error of the PC's, such as an unreadable picture, past the script to whoever started it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def on_host() -> Iterator[None]:
    """Wrap calls out to the PC, whose errors the script must not take for the board's."""
    try:
        yield
    except Exception as error:
        raise HostFailure(error) from None


@contextmanager
def on_board() -> Iterator[None]:
    """Wrap a run of the board, so that what `on_host` wrapped comes out as the error that it was."""
    try:
        yield
    except HostFailure as failure:
        raise failure.error from None


def time_up() -> NoReturn:
    """End the run, as an alarm does at its time limit."""
    raise TimeUp
