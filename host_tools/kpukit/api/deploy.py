"""From a model file to a board that is running it. Any step can be cut short and the whole run again."""

import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kpukit.board import camera, startup
from kpukit.board.flashing import flash, holds
from kpukit.board.health import check_memory, check_python_heap, check_runs, check_some_build_has_room, open_maixpy
from kpukit.board.occupants import check_room
from kpukit.board.ports import find_port
from kpukit.board.repl import BoardError, Repl, open_repl
from kpukit.board.selftest import SelfTest, self_test
from kpukit.board.storage import drives, save_backup, spare_name
from kpukit.core.errors import KpukitError
from kpukit.core.files import check_writable, replacing
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.bundle import SCRIPT_NAME, main_py
from kpukit.device.edits import GivenSettings, settings_for
from kpukit.device.models import read_model
from kpukit.device.packing import model_entry
from kpukit.device.settings import Settings
from kpukit.kmodel.model_file import ModelFile

BACKUPS = Path("board-backups")
_DEFAULTS = Settings()

# Is shown a picture from the camera, and gives the flips that make it upright, or None to leave them as they are.
ChooseFlips = Callable[[np.ndarray], camera.Flips | None]


@dataclass(frozen=True)
class Deployment:
    port: str
    maixpy: str
    flashed: bool  # False if the board already held the model
    self_test: SelfTest | None


def deploy(
    model: str | Path,
    port: str | None = None,
    settings: GivenSettings = _DEFAULTS,
    *,
    backups: Path = BACKUPS,
    choose_flips: ChooseFlips | None = None,
    force: bool = False,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> Deployment:
    """Put a model and the firmware on a board, and start them.

    Args:
        model: A .kmodel, a .kfpkg, a run folder or the name of a ready-made model.
        port: The board's port. Unless given, it is found.
        settings: The firmware's. They win over those edited in the run's main.py.
        backups: Where a main.py that gets replaced is saved.
        choose_flips: If given, is asked which way up the camera is.
        force: Whether to skip the checks of memory.
        overwrite: Whether another model or data in flash may be destroyed.
        reporter: Is told of progress, and of each file that is saved or renamed.

    Returns:
        What was done, and only once this very script has sent a frame of results from this very model.

    Raises:
        KpukitError: Before anything is written, if the model, the settings or the board are unfit or something
            in flash is in the way. Later, if a step fails.
    """
    file, settings = _prepare(model, settings, reporter)
    entry = model_entry(file, settings.address, with_record=False)
    port = find_port(port)
    with reporter.task(f"Checking the board on {port}"), open_maixpy(port) as (repl, health):
        if not force:
            check_memory(health, file, port)
        flashed = not holds(repl, entry)
        if flashed and not overwrite:
            check_room(repl, [entry])
    if choose_flips:
        _check_camera(port, choose_flips, reporter)
    if not flashed:
        reporter.say("The board already holds this model.")
    elif not flash([entry], port, reporter):
        raise KpukitError("The model was written, but MaixPy did not answer to read it back. Deploy it again.")
    with open_repl(port) as repl:
        with reporter.task("Installing main.py"):
            script = main_py(_with_stored_flips(repl, settings, reporter)).encode()
            _install(repl, script, backups, reporter)
            startup.clear_the_way(repl, reporter)
        with reporter.task("Testing the KPU"):
            result = _try_self_test(repl, file, entry.address, reporter)
        with reporter.task("Starting the firmware"):
            model_crc = zlib.crc32(file.data[: file.kmodel.length])
            startup.start(repl, startup.Installation(zlib.crc32(script), entry.address, model_crc), reporter)
    return Deployment(port, health.version, flashed, result)


def deploy_to_sd(
    model: str | Path,
    folder: Path,
    settings: GivenSettings = _DEFAULTS,
    *,
    backups: Path = BACKUPS,
    force: bool = False,
    reporter: Reporter = SILENT,
) -> None:
    """Write a model and main.py to an SD card, and rename its boot.py, since no board is there to show that it ends.

    Args:
        model: A .kmodel, a .kfpkg, a run folder or the name of a ready-made model.
        folder: The top of the card.
        settings: The firmware's. They win over those edited in the run's main.py.
        backups: Where the files that get replaced are saved.
        force: Whether to skip the checks of memory.
        reporter: Is told of each file that is saved or renamed.

    Raises:
        KpukitError: Before anything is written, if the model, the settings or the folder are unfit.
    """
    file, settings = _prepare(model, settings, reporter)
    if not force:
        check_some_build_has_room(file)
        check_python_heap(file)
    if not folder.is_dir():
        raise KpukitError(f"{folder} is not a folder. Put the SD card in, and give the place where it is mounted.")
    check_writable(folder)
    files = {startup.MODEL_FILE: file.board_data, SCRIPT_NAME: main_py(settings).encode()}
    for name, content in files.items():
        if (folder / name).exists() and (earlier := (folder / name).read_bytes()) != content:
            save_backup(backups, f"/sd/{name}", earlier, reporter)
    with ExitStack() as stack:  # a full card must not be left with the new model and the old rules
        for name, content in files.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)
    for path in [path for path in folder.iterdir() if path.name.lower() == startup.BOOT_SCRIPT]:
        spare = path.rename(folder / spare_name(startup.BOOT_SCRIPT, os.listdir(folder)))
        reporter.warn(f"Renamed {path} to {spare}, because it runs first and may keep main.py from starting.")


def _prepare(model: str | Path, given: GivenSettings, reporter: Reporter) -> tuple[ModelFile, Settings]:
    """The model and its settings, checked as far as can be with no board."""
    file = read_model(model)
    card = file.require_card()
    check_runs(file)
    settings = settings_for(model, given, reporter)
    for warning in settings.check(card.labels, card.task):
        reporter.warn(warning)
    return file, settings


def _check_camera(port: str, choose_flips: ChooseFlips, reporter: Reporter) -> None:
    with open_repl(port) as repl:
        with reporter.task("Taking a picture"):
            camera.start_camera(repl, camera.NO_FLIPS)
            picture = camera.take_picture(repl)
        if flips := choose_flips(picture):
            camera.store_flips(repl, flips)


def _with_stored_flips(repl: Repl, settings: Settings, reporter: Reporter) -> Settings:
    if settings.hflip or settings.vflip:
        return settings
    flips = camera.stored_flips(repl)
    if any(flips):
        reporter.say(f"Using {camera.flip_flags(flips)}, as --check-camera found for this board.")
    return replace(settings, hflip=flips[0], vflip=flips[1])


def _install(repl: Repl, script: bytes, backups: Path, reporter: Reporter) -> None:
    """A card hides /flash/main.py, and may be taken out later or be slow to mount, so the script goes on both."""
    for drive in drives(repl):
        earlier = (
            drive.read(SCRIPT_NAME, ends_like=script) if drive.find(SCRIPT_NAME) else None
        )  # often ours, but for settings
        if earlier != script:
            if earlier is not None:
                save_backup(backups, f"{drive.folder}/{SCRIPT_NAME}", earlier, reporter)
            drive.write(SCRIPT_NAME, script)


def _try_self_test(repl: Repl, model: ModelFile, address: int, reporter: Reporter) -> SelfTest | None:
    """Flash has been read back by now, so this judges the simulator, and is no reason to withhold the firmware."""
    try:
        result = self_test(repl, model, address)
    except BoardError as error:
        reporter.warn(f"The self-test could not run: {error.cause}")
        return None
    if not result.agrees:
        reporter.warn(
            "The KPU's output differs from the simulator's, so the scores from `kpukit eval` may not hold on this "
            "board. Please report this, with the model and the output of `kpukit doctor`."
        )
    return result
