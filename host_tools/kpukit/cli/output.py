"""All printing. Results go to standard output; news, warnings and progress go to standard error."""

import json
import re
from collections.abc import Iterable, Sequence

import click

from kpukit.core.progress import ConsoleReporter

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]*))?`")
_NEEDS_NO_QUOTES = re.compile(r"""["']([\w./,:=-]+)["']""")

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")


def with_flags(text: str, command: click.Command | None = None) -> str:
    """Reword a message from the library for the command line, so that `overwrite=True` becomes --overwrite.

    Args:
        text: The message, which names arguments in backticks.
        command: The command whose flags to use. By default it is the one that is running.

    Returns:
        The message. Anything in backticks that is no parameter of the command is left as it is.
    """
    parameters = (command or click.get_current_context().command).params
    flags = {
        parameter.name: parameter.opts[0] if isinstance(parameter, click.Option) else parameter.human_readable_name
        for parameter in parameters
    }

    def reworded(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in flags:
            return match[0]
        if value in (None, "True"):
            return flags[name]
        plain = _NEEDS_NO_QUOTES.fullmatch(value)
        return f"{flags[name]} {plain[1] if plain else value}"

    return _ARGUMENT.sub(reworded, text)


class CommandReporter(ConsoleReporter):
    """Prints a job's news and warnings in the running command's own terms."""

    def __init__(self) -> None:
        super().__init__()
        self._command = click.get_current_context().command

    def say(self, text: str) -> None:
        """Print a line of news."""
        super().say(with_flags(text, self._command))

    def relay(self, text: str) -> None:
        """Print an app's line, which is no message of the library's to reword."""
        super().say(f"app: {text}")

    def warn(self, text: str) -> None:
        """Print a warning."""
        super().warn(with_flags(text, self._command))


def print_json(value: object) -> None:
    """Print one line of JSON."""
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
