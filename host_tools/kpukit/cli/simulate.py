"""kpukit simulate"""

import os
import re
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.output import ConsoleReporter
from kpukit.cli.settings import settings_options
from kpukit.errors import KpukitError
from kpukit.progress import counted

if TYPE_CHECKING:
    from kpukit.sim.maixpy.board import Board

_PLACED = re.compile(r"(.+)@(?:(0[xX][0-9a-fA-F]+)|(/.+))")


def _models(given: tuple[str, ...]) -> str | dict[int | str, str] | None:
    """One model that goes wherever it is wanted, or each by its place."""
    matches = [None if os.path.exists(text) else _PLACED.fullmatch(text) for text in given]
    if len(given) <= 1 and not any(matches):
        return given[0] if given else None
    placed: dict[int | str, str] = {match[3] or int(match[2], 16): match[1] for match in matches if match}
    if len(placed) < len(given):
        raise KpukitError(
            "Give each model a place of its own, as in --model a.kmodel@0x300000 --model b.kmodel@/sd/b.kmodel"
        )
    return placed


def _write(data: bytes) -> None:
    click.echo(data, nl=False)


@click.command()
@click.argument("script", required=False, type=click.Path(path_type=Path))
@click.option(
    "--model",
    multiple=True,
    metavar="MODEL[@PLACE]",
    help="Goes wherever the script loads one from. For several, add each one's place: @0x500000 or @/sd/m.kmodel.",
)
@click.option("--source", multiple=True, metavar="PICTURES", help="A picture, a folder, a video or a webcam's number.")
@click.option("--frames", type=click.IntRange(1), help="Stop after this many pictures.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="Stop after this much of the board's time.")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="Put the LCD's frames in this folder.")
@click.option("--show", is_flag=True, help="Show the LCD in a window, at the board's pace.")
@click.option("--build", default="standard", show_default=True, help="The MaixPy build, which sets the free memory.")
@click.option(
    "--camera", type=click.Choice(["gc0328", "ov2640"], case_sensitive=False), default="gc0328", show_default=True
)
@click.option("--upright", is_flag=True, help="Mount the camera so that the script's flips leave pictures as they are.")
@click.option("--sd", type=click.Path(path_type=Path), help="A folder to read as the SD card.")
@click.option("--uart", type=click.IntRange(1, 3), help="Print what this UART sends, in place of the USB console.")
@settings_options()
def command(model: tuple[str, ...], source: tuple[str, ...], uart: int | None, **options: Any) -> None:
    """Run kpukit's firmware, or any MaixPy SCRIPT, on a simulated Maixduino.

    Each snapshot takes the next picture, and the run ends when they run out. Serial text goes to standard output.
    The options from --threshold on are settings of kpukit's firmware, as in `deploy`.

    \b
      kpukit simulate --model runs/chess/model.kmodel --source photos --save out
      kpukit simulate my_script.py --model face.kfpkg --source 0 --show
    """
    from kpukit.workflows.simulate import simulate

    def prepare(board: "Board") -> None:
        board.console.listener = lambda data: None
        (board.uarts[uart - 1] if uart else board.console).listener = _write
        signal.signal(signal.SIGINT, lambda *_: board.stop())  # which even a bare `except` cannot swallow

    reporter, usual = ConsoleReporter(), signal.getsignal(signal.SIGINT)
    try:
        run = simulate(
            model=_models(model),
            source=source or None,
            keep_frames=False,
            prepare=prepare,
            reporter=reporter,
            **options,
        )
    finally:
        signal.signal(signal.SIGINT, usual)
    run.check()
    if run.outcome.kind != "stopped":
        reporter.say("The script ended by itself.")
    for line in _summary(run.board, options["save"], options["show"]):
        reporter.say(line)


def _summary(board: "Board", save: Path | None, show: bool) -> list[str]:
    count = board.camera.taken
    lines = [f"{counted(count, 'picture')} in {board.clock.now:.2f} s of the board's time, as estimated."]
    lines += [
        f"{port.name} sent {len(port.sent):,} bytes; --uart {number} prints them."
        for number, port in enumerate(board.uarts, 1)
        if port.sent
    ]
    if save:
        lines.append(f"The LCD's frames are in {save}")
    elif board.screen.pixels.any() and not show:
        lines.append("To see the LCD, add --show or --save DIR.")
    return lines
