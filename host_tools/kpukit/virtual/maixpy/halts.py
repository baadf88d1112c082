"""The ways a run can end that a script cannot catch, just as it could not catch a pulled plug."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Halt(BaseException):
    """No `except` or `finally` of the script runs after one of these."""


class Stopped(Halt):
    """The pictures or the time ran out, or the host asked."""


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
    """Wraps calls out to the PC, whose errors the script must not take for the board's."""
    try:
        yield
    except Exception as error:
        raise HostFailure(error) from None


def time_up() -> NoReturn:
    raise Stopped("The time ran out.")


def not_simulated(what: str) -> NoReturn:
    raise Crash(f"{what} is not simulated, though MaixPy has it. Leave it out to simulate the rest of the script.")


class Unsimulated:
    """Stands for something that the board has. It can be imported, but any use stops the run and says so."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __call__(self, *args: object, **options: object) -> NoReturn:
        not_simulated(self.__name)

    def __getattr__(self, attribute: str) -> "Unsimulated":
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return Unsimulated(f"{self.__name}.{attribute}")
