"""Prints a benchmark's results as a Markdown table, a row at a time."""

from collections.abc import Iterable, Sequence


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print each row as soon as it is measured, so that a long benchmark can be watched, or stopped early."""
    _print_row(columns)
    _print_row(["---"] * len(columns))
    for row in rows:
        _print_row(row)


def _print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
