"""Commands for a board with no hardware."""

import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import overwrite_option
from kpukit.cli.output import CommandReporter
from kpukit.cli.settings import settings_options
from kpukit.core.errors import KpukitError
from kpukit.core.progress import counted
from kpukit.core.shell import quoted
from kpukit.virtual.faults import BYTE_FAULTS, FAULT_KINDS

if TYPE_CHECKING:
    from kpukit.virtual.board import SimulatedBoard
    from kpukit.virtual.maixduino import VirtualBoard

_MODEL_AT_PLACE = re.compile(r"(?P<model>.+)@(?:(?P<address>0[xX][0-9a-fA-F]+)|(?P<path>/.+))")
_FAILURE_POLL_SECONDS = 0.2

_firmware_option = click.option(
    "--firmware", metavar="IMAGE", help="Run this real MaixPy or CanMV .bin on an emulated K210, in place of the mock."
)
_allow_host_option = click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="HOST",
    help="Let Wi-Fi reach this host, or any, and not only this PC.",
)
_build_option = click.option(
    "--build", default="standard", show_default=True, help="The MaixPy build whose free memory the mock has."
)
_pin_names_option = click.option("--pin-names", is_flag=True, help="Give board_info the Maixduino's pin names.")


def _camera_option(*kinds: str) -> Callable[[Any], Any]:
    choice = click.Choice(kinds, case_sensitive=False)
    return click.option(
        "--camera", type=choice, default="gc0328", show_default=True, help="The camera that the board has."
    )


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
@click.option("--save", type=click.Path(path_type=Path), help="A folder for the LCD's frames, or an .mp4 or .gif.")
@click.option("--fps", type=float, help="Frames a second in the saved video.  [default: the board's rate]")
@click.option("--show", is_flag=True, help="Show the LCD in a window, at the board's pace.")
@_firmware_option
@_build_option
@_pin_names_option
@_camera_option("gc0328", "ov2640")
@click.option("--upright", is_flag=True, help="Mount the camera so that the script's flips leave pictures as they are.")
@click.option("--sd", type=click.Path(path_type=Path), help="A folder to read as the SD card.")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=VALUE[@WHEN]",
    help="Something that happens to the board: BOOT=0@2.5 (seconds), D2=1@frame3, A0=2000, UART1=go or WIFI=off@10.",
)
@_allow_host_option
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

    def prepare(board: "SimulatedBoard") -> None:
        board.console.listener = lambda data: None
        printed_port = board.uarts[uart - 1] if uart else board.console
        printed_port.listener = lambda data: click.echo(data, nl=False)
        signal.signal(signal.SIGINT, lambda *_: board.stop())  # which even a bare `except` cannot swallow

    reporter = CommandReporter()
    usual_handler = signal.getsignal(signal.SIGINT)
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
        signal.signal(signal.SIGINT, usual_handler)
    run.check()
    if run.outcome.kind != "stopped":
        reporter.say("The script ended by itself.")
    for line in _summary(run.board, options["save"], options["show"]):
        reporter.say(line)


def _models(given: tuple[str, ...]) -> str | dict[int | str, str] | None:
    """One model that goes wherever it is wanted, or each by its place."""
    if not given:
        return None
    placed: dict[int | str, str] = {}
    for text in given:
        match = _MODEL_AT_PLACE.fullmatch(text)
        if match and not os.path.exists(text):
            place = match["path"] or int(match["address"], 16)
            placed[place] = match["model"]
    if len(given) == 1 and not placed:
        return given[0]
    if len(placed) < len(given):
        raise KpukitError(
            "Give each model a place of its own, as in --model a.kmodel@0x300000 --model b.kmodel@/sd/b.kmodel"
        )
    return placed


def _summary(board: "SimulatedBoard", save: Path | None, show: bool) -> list[str]:
    from kpukit.virtual.pin_report import describe_pins

    pictures = counted(board.camera.taken, "picture")
    lines = [f"{pictures} in {board.clock.now:.2f} s of the board's time, as estimated."]
    lines += describe_pins(board)
    for number, port in enumerate(board.uarts, 1):
        if port.sent:
            lines.append(f"{port.name} sent {len(port.sent):,} bytes; --uart {number} prints them.")
    if save:
        lines.append(f"The LCD's frames are in {save}")
    elif board.screen.pixels.any() and not show:
        lines.append("To see the LCD, add --show or --save DIR.")
    return lines


def _fault_list() -> str:
    lines = ["\b", "Faults. KIND strikes every time, and KIND:N only the Nth:"]
    for kind, effect in FAULT_KINDS.items():
        usage = f"{kind}:N" if kind in BYTE_FAULTS else kind
        lines.append(f"  {usage:<15} {effect}")
    return "\n".join(lines)


def _version_or_none(text: str) -> str | None:
    from kpukit.virtual.maixduino import parse_version

    if text == "none":
        return None
    try:
        parse_version(text)
    except KpukitError:
        raise click.BadParameter("Give a version such as 0.6.3, or none.") from None
    return text


@click.command("virtual-board", epilog=_fault_list())
@click.option("--source", multiple=True, help="What the camera sees: a picture, folder, video or webcam number.")
@click.option("--model", help="Start with this model already deployed.")
@click.option(
    "--sd",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Insert an SD card with this folder's files. The folder itself is never changed.",
)
@click.option(
    "--maixpy",
    type=_version_or_none,
    default="0.6.3",
    show_default=True,
    metavar="VERSION",
    help="The version that the mock reports, or none for a board with no MaixPy.",
)
@_firmware_option
@_build_option
@_pin_names_option
@_camera_option("gc0328", "ov2640", "none")
@_allow_host_option
@click.option("--fault", "faults", multiple=True, metavar="KIND[:N]", help="Make this go wrong.")
@click.option(
    "--tcp-port", type=click.IntRange(0, 65535), default=0, help="The TCP port for socket://. By default, any free one."
)
@click.option(
    "--save-flash", type=click.Path(dir_okay=False, path_type=Path), help="Write the 16 MiB of flash here on stopping."
)
@overwrite_option
@settings_options()
def virtual_board_command(source: tuple[str, ...], camera: str, **options: Any) -> None:
    """Run a simulated Maixduino until Ctrl-C. The first line printed is its port, for --port or a serial terminal.

    The second is a socket:// address for the same board; on Windows that is the only one.
    The options from --threshold on go with --model, and are as in `deploy`.
    """
    from kpukit.api.virtual_board import virtual_board

    reporter = CommandReporter()
    board = virtual_board(source or None, camera=None if camera == "none" else camera, reporter=reporter, **options)
    with board as virtual, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        ports = _ports(virtual)
        click.echo("\n".join(ports))
        step = "monitor" if options["model"] else "deploy demo"
        reporter.say(f"The board is on until Ctrl-C. In another terminal, try: kpukit {step} --port {quoted(ports[0])}")
        while not virtual.failure:
            time.sleep(_FAILURE_POLL_SECONDS)


def _ports(virtual: "VirtualBoard") -> list[str]:
    """The pty, if any, and the socket. A pty that will be unplugged goes by a link, as its name will change."""
    link = virtual.cable.path
    if link is None:
        return [virtual.url]
    will_be_unplugged = any(fault.kind == "unplug" for fault in virtual.faults.planned)
    pty = link if will_be_unplugged else link.resolve()
    return [str(pty), virtual.url]
