"""The `monitor` command: a live line, JSON lines or a CSV log of what the board sees."""

import csv
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kpukit.cli.options import port_option
from kpukit.cli.output import CommandReporter, json_option, print_json
from kpukit.core.errors import KpukitError

if TYPE_CHECKING:
    from kpukit.board.stream import Frame

_COLUMNS = ("time", "frame", "label", "score", "x", "y", "w", "h", "command")
_TRACKING_COLUMNS = ("id", "first_total", "second_total")  # a log that 0.2.0 began goes on without these
_MAX_HEADING_LENGTH = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_RATE_FRAMES = 30  # frames a second are averaged over this many


@click.command("monitor")
@port_option
@click.option("--frames", type=click.IntRange(1), metavar="N", help="Stop after N frames. Otherwise Ctrl-C stops it.")
@click.option(
    "--csv", "log", type=click.Path(dir_okay=False, path_type=Path), help="Add a row for each box to this file."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="Give up after this long without a frame. 0 waits for ever.",
)
@json_option
def monitor_command(port: str | None, frames: int | None, log: Path | None, timeout: float, as_json: bool) -> None:
    """Show what the board sees, live. With --json, a line for each frame, with boxes in camera pixels."""
    from kpukit.api.watch import watch

    reporter = CommandReporter()
    meter = _FrameMeter()
    with (
        suppress(KeyboardInterrupt),
        _csv_log(log) as record,
        _live_line() as show,
        closing(watch(port, timeout, reporter)) as stream,
    ):
        for frame in islice(stream, frames):
            meter.add(frame)
            record(frame)
            if as_json:
                print_json(frame.as_json())
            else:
                show(f"frame {frame.number:<5} {meter.rate:4.1f} fps  {meter.lost} lost  {frame.summary()}")
    reporter.say(f"{meter.received} frames, {meter.rate:.1f} a second, {meter.lost} lost.")


class _FrameMeter:
    """Counts frames, and measures how fast the board makes them."""

    def __init__(self) -> None:
        self.received = 0
        self.lost = 0
        self._recent: deque[Frame] = deque(maxlen=_RATE_FRAMES)

    def add(self, frame: "Frame") -> None:
        self.received += 1
        self.lost += frame.lost
        self._recent.append(frame)

    @property
    def rate(self) -> float:
        """Recent frames a second, the lost ones included."""
        if not self._recent:
            return 0.0
        first, *later = self._recent
        seconds = self._recent[-1].time - first.time
        made = len(later) + sum(frame.lost for frame in later)
        return made / seconds if seconds > 0 else 0.0


@contextmanager
def _live_line() -> Iterator[Callable[[str], None]]:
    """On a terminal each line replaces the last."""
    from rich.live import Live
    from rich.text import Text

    if not sys.stdout.isatty():
        yield click.echo
        return
    with Live(redirect_stdout=False, refresh_per_second=15) as live:
        yield lambda line: live.update(Text(line))


@contextmanager
def _csv_log(path: Path | None) -> Iterator[Callable[["Frame"], None]]:
    """Yields a function that adds a frame to the log, if there is one. Earlier rows are kept."""
    if path is None:
        yield lambda frame: None
        return
    with path.open("a+", encoding="utf-8-sig", errors="replace", newline="") as file:
        file.seek(0)
        heading = file.readline(_MAX_HEADING_LENGTH)
        columns = tuple(heading.strip().split(",")) if heading else _COLUMNS + _TRACKING_COLUMNS
        if columns not in (_COLUMNS, _COLUMNS + _TRACKING_COLUMNS):
            raise KpukitError(f"{path} exists and is not a log from `kpukit monitor`. Give --csv another name.")
        file.seek(0, os.SEEK_END)
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        if not heading:
            writer.writeheader()

        def record(frame: "Frame") -> None:
            writer.writerows(_rows(frame))
            file.flush()

        yield record


def _rows(frame: "Frame") -> Iterator[dict[str, object]]:
    """One for each box. A frame with no boxes still gets one."""
    common = {"time": f"{frame.time:.3f}", "frame": frame.number, "command": _as_text(frame.command)}
    if not frame.boxes:
        yield {**common, "label": _as_text(frame.label), "score": frame.score}
    for box in frame.boxes:
        totals = dict(zip(_TRACKING_COLUMNS[1:], frame.counts.get(box.label, ()), strict=False))
        yield {**common, **box._asdict(), **totals, "label": _as_text(box.label)}


def _as_text(text: str | None) -> str | None:
    """A spreadsheet would run a cell that starts like a formula."""
    if text and text.startswith(_FORMULA_STARTS):
        return f"'{text}"
    return text
