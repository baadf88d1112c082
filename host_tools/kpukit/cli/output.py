"""All printing. Results go to standard output; news, warnings and progress go to standard error."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from kpukit.progress import Reporter

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print a table whose first `text_columns` columns are aligned left and the rest right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


class ConsoleReporter(Reporter):
    """Progress bars with time left on a terminal, and plain lines in a log."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def say(self, text: str) -> None:
        self._console.print(text)

    def warn(self, text: str) -> None:
        self._console.print(f"Warning: {text}", style="yellow")

    @contextmanager
    def task(self, title: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        from rich import progress

        if not self._console.is_terminal:
            self.say(f"{title} ...")
            yield lambda done: None
            return
        clock = (
            [progress.TaskProgressColumn(), progress.TimeRemainingColumn(), progress.TextColumn("left")]
            if total
            else [progress.TimeElapsedColumn()]
        )
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            *clock,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        ) as bar:
            job = bar.add_task(title, total=total)
            yield lambda done: bar.update(job, completed=done)
