"""How a job tells of its work: it never prints, and tells a `Reporter` instead."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class Reporter:
    """Hears about long jobs. This base class is silent, so a subclass overrides only what it wants to hear.

    Example:
        >>> class Warnings(kpukit.Reporter):
        ...     def warn(self, text: str) -> None:
        ...         print(text)
        >>> kpukit.train("photos", reporter=Warnings())
    """

    def say(self, text: str) -> None:
        """Hear a line of news."""

    def warn(self, text: str) -> None:
        """Hear of something that the user should act on, though the job goes on."""

    def relay(self, text: str) -> None:
        """Hear a line that an app has printed on the board. Unless you override this, it is passed on as news."""
        self.say(f"app: {text}")

    @contextmanager
    def task(self, title: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        """Follow one stage of the work, for as long as the `with` block lasts.

        Args:
            title: What is being done.
            total: How much there is to do, if that is known.

        Yields:
            A function that the job calls with how much of `total` is done so far.
        """
        yield lambda done: None


SILENT = Reporter()


class ConsoleReporter(Reporter):
    """Prints to standard error: progress bars with the time left in a terminal or a notebook, and lines in a log.

    Example:
        >>> kpukit.evaluate("runs/cups", "photos", reporter=kpukit.ConsoleReporter())
    """

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

    @property
    def watched(self) -> bool:
        """Whether it prints to a terminal or a notebook, where a person is likely to be looking."""
        return self._console.is_terminal or self._console.is_jupyter

    def say(self, text: str) -> None:
        """Print a line of news."""
        self._console.print(text)

    def warn(self, text: str) -> None:
        """Print a warning."""
        self._console.print(f"Warning: {text}", style="yellow")

    @contextmanager
    def task(self, title: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        """Show a bar that goes when the stage ends. In a log, or a notebook with no ipywidgets, print its title."""
        from rich import progress

        has_widgets = self._console.is_jupyter and find_spec("ipywidgets") is not None
        if not (has_widgets or self._console.is_terminal):
            self.say(f"{title} ...")
            yield lambda done: None
            return
        columns: list[progress.ProgressColumn] = [progress.TextColumn("{task.description}", markup=False)]
        columns.append(progress.BarColumn())
        if total:
            columns += [progress.TaskProgressColumn(), progress.TimeRemainingColumn(), progress.TextColumn("left")]
        else:
            columns.append(progress.TimeElapsedColumn())
        with progress.Progress(
            *columns, console=self._console, transient=True, redirect_stdout=False, refresh_per_second=4
        ) as bar:
            task_id = bar.add_task(title, total=total)
            yield lambda done: bar.update(task_id, completed=done)


def interactive_reporter() -> Reporter:
    """A reporter that prints in a terminal or a notebook, and is silent in a pipe or a log."""
    console = ConsoleReporter()
    return console if console.watched else SILENT


def counted(number: float, noun: str) -> str:
    """A number with its noun, as in "1 picture" and "2,000 classes"."""
    if number != 1:
        noun += "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,.10g} {noun}"


def listed(names: Iterable[str], most: int = 20, between: str = ", ") -> str:
    """The first `most` names and a count of the rest, as in "cat, dog and 3 more"."""
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return between.join(every[:most]) + more
