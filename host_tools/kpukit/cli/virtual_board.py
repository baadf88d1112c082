import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from kpukit.board.virtual.faults import BYTE_FAULTS, EVENT_FAULTS, Fault
from kpukit.cli.options import overwrite_option
from kpukit.cli.output import ConsoleReporter
from kpukit.files import Outputs

_FAULT_LIST = "\b\nFaults. KIND strikes every time, and KIND:N only the Nth:\n" + "\n".join(
    f"  {kind + ':N' * (kind in BYTE_FAULTS):<15} {what}" for kind, what in (EVENT_FAULTS | BYTE_FAULTS).items()
)


def _version(text: str) -> tuple[int, ...]:
    if text != "none" and not re.fullmatch(r"\d+\.\d+\.\d+", text):
        raise click.BadParameter("Give a version such as 0.6.3, or none.")
    return tuple(map(int, re.findall(r"\d+", text)))


@click.command(epilog=_FAULT_LIST)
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
@click.option("--fault", "faults", type=Fault.parse, multiple=True, metavar="KIND[:N]", help="Make this go wrong.")
@click.option("--tcp-port", type=click.IntRange(0, 65535), default=0, help="For socket://. Unless set, any free one.")
@click.option(
    "--save-flash", type=click.Path(dir_okay=False, path_type=Path), help="Write the 16 MiB of flash here on stopping."
)
@overwrite_option
def command(
    sources: tuple[str, ...],
    model: str | None,
    sd: Path | None,
    maixpy: tuple[int, int, int],
    build: str,
    camera: str,
    faults: tuple[Fault, ...],
    tcp_port: int,
    save_flash: Path | None,
    overwrite: bool,
) -> None:
    """Run a simulated Maixduino until Ctrl-C. The first line printed is its port, for --port or a serial terminal.

    The second is a socket:// address for the same board; on Windows that is the only one.
    """
    import numpy as np

    from kpukit.board.virtual.maixduino import VirtualBoard
    from kpukit.kmodel.bundle import main_py
    from kpukit.kmodel.files import read_model
    from kpukit.sim.inputs import as_picture, listed, named
    from kpukit.sim.maixpy.board import Board

    def pictures() -> Iterator[np.ndarray]:
        if not sources:
            yield np.zeros((240, 320, 3), np.uint8)
        yield from (as_picture(picture) for _, picture in named(listed(sources)))

    reporter = ConsoleReporter()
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
