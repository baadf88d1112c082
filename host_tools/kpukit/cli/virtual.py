"""Commands for a board with no hardware."""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import overwrite_option
from kpukit.cli.output import CommandReporter
from kpukit.cli.settings import settings_options
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.progress import counted
from kpukit.virtual.faults import BYTE_FAULTS, EVENT_FAULTS, InjectedFault

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board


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


@click.command("simulate")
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
def simulate_command(model: tuple[str, ...], source: tuple[str, ...], uart: int | None, **options: Any) -> None:
    """Run kpukit's firmware, or any MaixPy SCRIPT, on a simulated Maixduino.

    Each snapshot takes the next picture, and the run ends when they run out. Serial text goes to standard output.
    The options from --threshold on are settings of kpukit's firmware, as in `deploy`.

    \b
      kpukit simulate --model runs/chess/model.kmodel --source photos --save out
      kpukit simulate my_script.py --model face.kfpkg --source 0 --show
    """
    from kpukit.api.simulate import simulate

    def prepare(board: "Board") -> None:
        board.console.listener = lambda data: None
        (board.uarts[uart - 1] if uart else board.console).listener = _write
        signal.signal(signal.SIGINT, lambda *_: board.stop())  # which even a bare `except` cannot swallow

    reporter, usual = CommandReporter(), signal.getsignal(signal.SIGINT)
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


_FAULT_LIST = "\b\nFaults. KIND strikes every time, and KIND:N only the Nth:\n" + "\n".join(
    f"  {kind + ':N' * (kind in BYTE_FAULTS):<15} {what}" for kind, what in (EVENT_FAULTS | BYTE_FAULTS).items()
)


def _version(text: str) -> tuple[int, ...]:
    if text != "none" and not re.fullmatch(r"\d+\.\d+\.\d+", text):
        raise click.BadParameter("Give a version such as 0.6.3, or none.")
    return tuple(map(int, re.findall(r"\d+", text)))


@click.command("virtual-board", epilog=_FAULT_LIST)
@click.option(
    "--source", "sources", multiple=True, help="What the camera sees: a picture, folder, video or webcam number."
)
@click.option("--model", help="Start with this model already deployed.")
@click.option(
    "--sd",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Insert an SD card with this folder's files. The folder itself is never changed.",
)
@click.option("--maixpy", type=_version, default="0.6.3", show_default=True, metavar="VERSION", help="Or none.")
@click.option("--build", default="standard", show_default=True, help="The MaixPy build, which sets the free memory.")
@click.option("--camera", default="gc0328", show_default=True, help="gc0328, ov2640 or none.")
@click.option(
    "--fault", "faults", type=InjectedFault.parse, multiple=True, metavar="KIND[:N]", help="Make this go wrong."
)
@click.option("--tcp-port", type=click.IntRange(0, 65535), default=0, help="For socket://. Unless set, any free one.")
@click.option(
    "--save-flash", type=click.Path(dir_okay=False, path_type=Path), help="Write the 16 MiB of flash here on stopping."
)
@overwrite_option
def virtual_board_command(
    sources: tuple[str, ...],
    model: str | None,
    sd: Path | None,
    maixpy: tuple[int, int, int],
    build: str,
    camera: str,
    faults: tuple[InjectedFault, ...],
    tcp_port: int,
    save_flash: Path | None,
    overwrite: bool,
) -> None:
    """Run a simulated Maixduino until Ctrl-C. The first line printed is its port, for --port or a serial terminal.

    The second is a socket:// address for the same board; on Windows that is the only one.
    """
    import numpy as np

    from kpukit.device.bundle import main_py
    from kpukit.device.models import read_model
    from kpukit.media.sources import camera_shots
    from kpukit.virtual.maixduino import VirtualBoard
    from kpukit.virtual.maixpy.board import Board

    def pictures() -> Iterator[np.ndarray]:
        if not sources:
            yield np.zeros((240, 320, 3), np.uint8)
        yield from (shot[1] for shot in camera_shots(sources) if isinstance(shot, tuple))

    reporter = CommandReporter()
    if save_flash:
        outputs = Outputs(save_flash.parent, "virtual-board", overwrite=overwrite)
        outputs.check(save_flash.name)
    next(pictures())  # so that a bad source is refused now
    board = Board(
        model=read_model(model).data if model else None,
        build=build,
        version=maixpy,
        camera=None if camera == "none" else camera,
        sd=bool(sd),
        realtime=True,
        reporter=reporter,
    )
    if model:
        board.store("/flash/main.py", main_py().encode())
    if sd:
        board.filesystem.host_folders["/sd"] = sd
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    virtual = VirtualBoard(board, pictures, faults=faults, has_maixpy=bool(maixpy), tcp_port=tcp_port)
    with suppress(KeyboardInterrupt), virtual:
        ports = [virtual.cable.url]
        if path := virtual.cable.path:  # a link, for a pty changes its name when the cable is pulled
            ports.insert(0, str(path if any(fault.kind == "unplug" for fault in faults) else path.resolve()))
        click.echo("\n".join(ports))
        step = "monitor" if model else "deploy demo"
        reporter.say(f"The board is on until Ctrl-C. In another terminal, try: kpukit {step} --port {ports[0]}")
        while not virtual.failure:
            time.sleep(0.2)
    if save_flash:
        outputs.write(save_flash.name, bytes(board.flash))
    if virtual.failure:
        raise virtual.failure
