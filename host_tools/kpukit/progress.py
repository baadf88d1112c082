"""How library code tells of its work without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Reporter:
    """Hears about long jobs. This base class is silent; the command line's subclass prints."""

    def say(self, text: str) -> None:
        """A line of news."""

    def warn(self, text: str) -> None:
        """Something that the user should act on, though the job goes on."""

    @contextmanager
    def task(self, title: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        """A stage of work. Call the yielded function with how much of `total` is done so far."""
        yield lambda done: None


SILENT = Reporter()


def counted(number: float, noun: str) -> str:
    """As in "1 picture" and "2,000 classes"."""
    return f"{number:,.10g} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
