"""Commands for a real board."""

import csv
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import address, overwrite_option, port_option
from kpukit.cli.output import CommandReporter, json_option, print_json, print_table
from kpukit.cli.settings import settings_options
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.device.flashmap import MODEL_ADDRESS, describe

if TYPE_CHECKING:
    import numpy as np

    from kpukit.board.stream import Frame


def _placed_model(text: str) -> tuple[str, int]:
    model, at, place = text.rpartition("@")
    if not at:
        raise click.BadParameter(f"{text!r} has no address. Write it like other.kmodel@0x500000.")
    return model, address(place)


@click.command("pack")
@click.argument("model")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The .kfpkg to write.")
@click.option(
    "--address", "start", type=address, default=hex(MODEL_ADDRESS), show_default=True, help="Where MODEL goes in flash."
)
@click.option(
    "--add", type=_placed_model, multiple=True, metavar="MODEL@ADDRESS", help="Another model. May be given many times."
)
@click.option("--firmware", type=click.Path(dir_okay=False, path_type=Path), help="A MaixPy .bin to include.")
@overwrite_option
@json_option
def pack_command(
    model: str,
    out: Path,
    start: int,
    add: tuple[tuple[str, int], ...],
    firmware: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Make a .kfpkg of MODEL, for kflash, kflash_gui or `kpukit flash`."""
    from kpukit.device.packing import pack

    entries = pack([(model, start), *add], out, firmware, overwrite=overwrite)
    if as_json:
        files = [{"name": entry.name, "address": entry.address, "bytes": len(entry.span)} for entry in entries]
        print_json({"package": str(out), "files": files})
        return
    print_table(("file", "flash", "bytes"), [(e.name, describe(e.span), f"{len(e.span):,}") for e in entries], 2)
    click.echo(f"Wrote {out}. Next: kpukit flash {out}")


@click.command("flash")
@click.argument("file")
@port_option
@click.option("--address", "start", type=address, help="Where a bare model or data file goes. A model's is 0x300000.")
@click.option(
    "--force", is_flag=True, help="Allow a model that is not v3, an unknown image, or a package that replaces /flash."
)
@click.option("--overwrite", is_flag=True, help="Go on though another model or data in flash is in the way.")
@json_option
def flash_command(file: str, port: str | None, start: int | None, force: bool, overwrite: bool, as_json: bool) -> None:
    """Write FILE to the board's flash and read it back.

    FILE is a .kfpkg, a kmodel or a MaixPy .bin. To run a model as well, use `kpukit deploy`.
    """
    from kpukit.board.flashing import flash_safely, refuse_script
    from kpukit.device.packing import entries_to_flash

    refuse_script(file, start)
    entries = entries_to_flash(file, start, force)
    verified = flash_safely(entries, port, overwrite, CommandReporter())
    if as_json:
        print_json({"files": [{"name": e.name, "address": e.address} for e in entries], "verified": verified})
        return
    click.echo(f"Wrote {', '.join(map(str, entries))}.")
    unread = "Not read back: that takes MaixPy 0.5.1 or later on the board, and leaves out the file-system area."
    click.echo("Read back and found correct." if verified else unread)


_SHEET = Path("board-camera.png")


@click.command("deploy")
@click.argument("model")
@port_option
@click.option("--sd", type=click.Path(path_type=Path), metavar="DIR", help="Write to this SD card instead; no cable.")
@click.option("--check-camera", is_flag=True, help="Show a picture from the board, and ask which way up is right.")
@click.option(
    "--backups",
    type=click.Path(file_okay=False, path_type=Path),
    default="board-backups",
    show_default=True,
    help="Where the files that get replaced are saved first.",
)
@click.option("--force", is_flag=True, help="Go on though the board seems to have too little memory.")
@click.option("--overwrite", is_flag=True, help="Go on though another model or data in flash is in the way.")
@settings_options()
@json_option
def deploy_command(
    model: str,
    port: str | None,
    sd: Path | None,
    check_camera: bool,
    backups: Path,
    force: bool,
    overwrite: bool,
    settings: dict[str, Any],
    as_json: bool,
) -> None:
    """Put MODEL and the firmware on the board, test them and start them.

    MODEL is a .kmodel, a .kfpkg holding one, a run folder or the name of a ready-made model.
    Settings edited in the run's main.py are used, unless a flag says otherwise.
    """
    from kpukit.api.deploy import deploy, deploy_to_sd

    reporter = CommandReporter()
    if sd and check_camera:
        raise click.UsageError("--check-camera needs the cable, and --sd uses none. Give --hflip or --vflip instead.")
    if check_camera:
        _sheet_outputs().check(_SHEET.name)
    if sd:
        deploy_to_sd(model, sd, settings, backups=backups, force=force, reporter=reporter)
        report = {"sd": str(sd)}
        text = f"Wrote model.kmodel and main.py to {sd}. Eject the card, put it in the board and press RESET."
    else:
        choose = _ask_for_flips if check_camera else None
        done = deploy(
            model,
            port,
            settings,
            backups=backups,
            choose_flips=choose,
            force=force,
            overwrite=overwrite,
            reporter=reporter,
        )
        report = asdict(done)
        text = f"{done.self_test}\n" if done.self_test else ""
        text += f"The board is running {model}. Next: kpukit monitor" + (f" --port {port}" if port else "")
    if as_json:
        print_json(report)
    else:
        click.echo(text)


def _sheet_outputs() -> Outputs:
    return Outputs(_SHEET.parent, "check-camera", overwrite=None)


def _ask_for_flips(picture: "np.ndarray") -> tuple[bool, bool] | None:
    from PIL import Image

    from kpukit.board.camera import ALL_FLIPS, flip_sheet
    from kpukit.media.pictures import encode

    _sheet_outputs().write(_SHEET.name, encode(Image.fromarray(flip_sheet(picture)), _SHEET.suffix))
    click.echo(f"{_SHEET} shows the camera's picture four ways. In the right one, writing reads normally.", err=True)
    if not sys.stdin.isatty():
        click.echo("If that is not the first, deploy again with the flags above it.", err=True)
        return None
    click.launch(str(_SHEET))
    return ALL_FLIPS[click.prompt("Which is right", type=click.IntRange(1, len(ALL_FLIPS)), err=True) - 1]


_COLUMNS = ("time", "frame", "label", "score", "x", "y", "w", "h", "command")
_RATE_FRAMES = 30  # frames a second are averaged over this many
_MOST_LISTED = 3  # with more boxes than this, the live line counts them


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


_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@click.command("doctor")
@port_option
@json_option
def doctor_command(port: str | None, as_json: bool) -> None:
    """Check the libraries, compiler, ports, driver, permissions, board and firmware.

    It restarts the board and changes nothing on it. The exit status is 1 if there is a fault.
    """
    from kpukit.api.doctor import doctor

    findings = []
    for finding in doctor(port):
        findings.append(finding)
        if not as_json:
            status = click.style(f"{finding.status:<5}", _COLOURS[finding.status])
            click.echo(f"{status}  {finding.subject:<11}  {finding.text}")
    sound = all(finding.status != "fault" for finding in findings)
    if as_json:
        print_json({"ok": sound, "checks": [asdict(finding) for finding in findings]})
    if not sound:
        raise click.exceptions.Exit(1)
