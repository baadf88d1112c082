import csv
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import port_option
from kpukit.cli.output import ConsoleReporter, json_option, print_json
from kpukit.errors import KpukitError

if TYPE_CHECKING:
    from kpukit.board.stream import Frame

_COLUMNS = ("time", "frame", "label", "score", "x", "y", "w", "h", "command")
_RATE_FRAMES = 30  # frames a second are averaged over this many
_MOST_LISTED = 3  # with more boxes than this, the live line counts them


@click.command()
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
def command(port: str | None, frames: int | None, log: Path | None, timeout: float, as_json: bool) -> None:
    """Show what the board sees, live. With --json, a line for each frame, with boxes in camera pixels."""
    from kpukit.board.monitor import watch

    reporter = ConsoleReporter()
    count = lost = 0
    recent: deque[Frame] = deque(maxlen=_RATE_FRAMES)
    with (
        suppress(KeyboardInterrupt),
        _csv_log(log) if log else nullcontext(lambda frame: None) as record,
        _live_line() as show,
        closing(watch(port, timeout, reporter)) as stream,
    ):
        for frame in islice(stream, frames):
            count, lost = count + 1, lost + frame.lost
            recent.append(frame)
            record(frame)
            if as_json:
                print_json(_as_json(frame))
            else:
                show(f"frame {frame.number:<5} {_rate(recent):4.1f} fps  {lost} lost  {_in_words(frame)}")
    reporter.say(f"{count} frames, {_rate(recent):.1f} a second, {lost} lost.")


def _rate(frames: "deque[Frame]") -> float:
    seconds = frames[-1].time - frames[0].time if frames else 0
    return sum(1 + frame.lost for frame in islice(frames, 1, None)) / seconds if seconds > 0 else 0.0


def _as_json(frame: "Frame") -> dict[str, Any]:
    line: dict[str, Any] = {"frame": frame.number, "time": round(frame.time, 3), "lost": frame.lost}
    if frame.label is None:
        line |= {"found": frame.found, "boxes": [box._asdict() for box in frame.boxes]}
    else:
        line |= {"label": frame.label, "score": frame.score}
    return line | ({"command": frame.command} if frame.command else {})


def _in_words(frame: "Frame") -> str:
    from kpukit.board.stream import printable

    if frame.label is not None:
        seen = [f"{frame.label} {frame.score:.0%}"]
    elif len(frame.boxes) > _MOST_LISTED:
        seen = [f"{number} {label}" for label, number in Counter(box.label for box in frame.boxes).most_common()]
    else:
        seen = [f"{box.label} {box.score:.0%} at {box.x},{box.y} {box.w}x{box.h}" for box in frame.boxes]
    return printable((f"[{frame.command}] " if frame.command else "") + (", ".join(seen) or "-"))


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
def _csv_log(path: Path) -> Iterator[Callable[["Frame"], None]]:
    """Earlier rows are kept, and a frame with no boxes still gets a row."""
    with path.open("a+", encoding="utf-8-sig", errors="replace", newline="") as file:
        file.seek(0)
        heading = file.readline(200)
        if heading and heading.strip() != ",".join(_COLUMNS):
            raise KpukitError(f"{path} exists and is not a log from `kpukit monitor`. Give --csv another name.")
        file.seek(0, 2)
        writer = csv.writer(file)
        if not heading:
            writer.writerow(_COLUMNS)

        def record(frame: "Frame") -> None:
            for label, *numbers in frame.boxes or [(frame.label, frame.score, None, None, None, None)]:
                writer.writerow([f"{frame.time:.3f}", frame.number, _cell(label), *numbers, _cell(frame.command)])
            file.flush()

        yield record


def _cell(text: str | None) -> str | None:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text and text[0] in "=+-@\t\r" else text
