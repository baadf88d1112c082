"""Serves a simulated Maixduino on a serial port, so that every job for a board can be tried without one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.geometry import FRAME_SIZE
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.bundle import main_py
from kpukit.device.edits import GivenSettings, with_app
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.settings import Settings
from kpukit.media.sources import CameraSource, Shot, camera_shots
from kpukit.virtual.board import DRIVES, FLASH_DRIVE
from kpukit.virtual.faults import InjectedFault
from kpukit.virtual.installing import (
    BoardModel,
    emulated_image,
    insert_sd,
    install_model,
    model_file,
    name_pins,
    store_app,
)
from kpukit.virtual.maixduino import VirtualBoard, maixpy_image, parse_version
from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.state import LATEST_VERSION


@contextmanager
def virtual_board(
    source: CameraSource | None = None,
    *,
    model: BoardModel | None = None,
    app: str | Path | None = None,
    settings: GivenSettings | None = None,
    sd: str | Path | None = None,
    firmware: str | Path | None = None,
    maixpy: str | None = "0.6.3",
    build: str = "standard",
    pin_names: bool = False,
    camera: str | None = "gc0328",
    allow_hosts: str | Iterable[str] = (),
    faults: str | Iterable[str] = (),
    tcp_port: int = 0,
    save_flash: str | Path | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> Iterator[VirtualBoard]:
    """Run a simulated Maixduino on a serial port, for as long as a `with` block lasts.

    It runs at a real board's pace. Any job that takes a `port` can use it, and so can a serial terminal.

    Args:
        source: What the camera sees, round and round: a picture, a folder, a video, a webcam's number, an RGB array,
            a Pillow image, or a list of these. With None it sees black.
        model: Start with this model already deployed.
        app: An app that was deployed with that model.
        settings: The settings that it was deployed with.
        sd: Insert an SD card with this folder's files. The folder itself is never changed.
        firmware: A real MaixPy or CanMV image for its flash, which runs on an emulated K210. It is a file, or the
            name of one of Sipeed's builds to download. This needs `kpukit[emulator]`. With None, the mock runs.
        maixpy: The version of MaixPy that the mock stands for, or None for a board whose flash is blank.
        build: The MaixPy build that the mock stands for, which sets the free memory.
        pin_names: Give the board a /flash/config.json with the Maixduino's names for `board_info`.
        camera: "gc0328", "ov2640", or None for a camera that is unplugged.
        allow_hosts: The names or addresses that real firmware's Wi-Fi may reach, besides this PC. "any" allows all.
        faults: Things to make go wrong, such as "write-checksum:2". `kpukit virtual-board --help` lists them.
        tcp_port: The TCP port of its socket:// address. With 0 it is any free one.
        save_flash: A file for the 16 MiB of flash, which is written when the board stops.
        overwrite: Whether `save_flash` may replace any file.
        reporter: Is warned of crashes, and of calls that had no effect.

    Yields:
        The board, whose `port` is ready to open.

    Raises:
        KpukitError: If an argument cannot be used, or at the end if a picture could not be read.

    Example:
        >>> with kpukit.virtual_board("photos", model="chess") as virtual:
        ...     for frame in kpukit.watch(virtual.port):
        ...         print(frame)
    """
    version = LATEST_VERSION if maixpy is None else parse_version(maixpy)
    if isinstance(faults, str):
        faults = [faults]
    planned_faults = [InjectedFault.parse(text) for text in faults]
    if save_flash:
        flash_file = Path(save_flash)
        outputs = Outputs(flash_file.parent, "virtual-board", overwrite=overwrite)
        outputs.check(flash_file.name)
    pictures = _repeatable(source)
    board = Board(build=build, version=version, camera=camera, realtime=True, reporter=reporter)
    if sd is not None:
        insert_sd(board, Path(sd))
    given = with_app(settings, app)
    if model:
        _deploy(board, model, given, reporter)
    elif given not in ({}, Settings()):
        raise KpukitError("Settings such as `app` are for a board that starts with a model. Give `model` too.")
    board.network.allow([allow_hosts] if isinstance(allow_hosts, str) else allow_hosts)
    if pin_names:
        name_pins(board)
    image = None if maixpy is None else maixpy_image(version)
    if firmware is not None:
        image = emulated_image(firmware, reporter).data
    virtual = VirtualBoard(board, pictures, image, faults=planned_faults, tcp_port=tcp_port)
    try:
        with virtual:
            yield virtual
    finally:
        if save_flash:
            outputs.write(flash_file.name, bytes(board.flash))
    if virtual.failure:
        raise virtual.failure


def _deploy(board: Board, model: BoardModel, given: GivenSettings, reporter: Reporter) -> None:
    """With no settings the model needs no card, so that a board can show what the firmware says of that."""
    if given in ({}, Settings()):
        board.store(MODEL_ADDRESS, model_file(model).data)
        board.store("/flash/main.py", main_py().encode())
        return
    _, settings = install_model(board, model, given, reporter)
    for drive in DRIVES if board.sd else (FLASH_DRIVE,):
        board.store(f"{drive}/main.py", main_py(settings).encode())
    if settings.app:
        store_app(board, settings.app)


def _repeatable(source: CameraSource | None) -> Callable[[], Iterator[Shot]]:
    """A function that gives the source's pictures from the first, each time. A bad source is refused now."""
    if source is None:
        width, height = FRAME_SIZE
        source = np.zeros((height, width, 3), np.uint8)
    if isinstance(source, Iterator):
        raise KpukitError("The camera shows `source` round and round, and an iterator ends. Give a list.")
    if not any(True for _ in camera_shots(source)):
        raise KpukitError("`source` is empty. Give at least one picture.")
    return lambda: camera_shots(source)
