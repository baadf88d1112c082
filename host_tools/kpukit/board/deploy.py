"""From a model file to a board that is running it. Any step can be cut short and the whole run again."""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kpukit.board import camera
from kpukit.board.flashing import flash, holds
from kpukit.board.health import check_memory, open_maixpy
from kpukit.board.packing import model_entry
from kpukit.board.ports import find_port
from kpukit.board.repl import BoardError, Repl, open_repl
from kpukit.board.selftest import SelfTest, self_test
from kpukit.board.storage import drives, save_backup
from kpukit.board.stream import Reader
from kpukit.errors import KpukitError
from kpukit.files import write_atomically
from kpukit.kmodel.bundle import main_py
from kpukit.kmodel.files import ModelFile, read_model
from kpukit.kmodel.settings import Settings
from kpukit.progress import SILENT, Reporter

BACKUPS = Path("board-backups")
GREETING_SECONDS = 15.0
_STARTS = 3
_DEFAULTS = Settings()
_SCRIPT, _MODEL_FILE = "main.py", "model.kmodel"
_IN_THE_WAY = {
    _MODEL_FILE: "main.py would load it in place of the model in flash",
    "cover.main.py": "MaixPy would copy it over the new main.py",
}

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
    settings: Settings = _DEFAULTS,
    *,
    backups: Path = BACKUPS,
    choose_flips: ChooseFlips | None = None,
    force: bool = False,
    reporter: Reporter = SILENT,
) -> Deployment:
    """Returns only once the board has sent a frame of results from this very model."""
    file = _read(model, settings, reporter)
    entry = model_entry(file, settings.address)
    port = find_port(port)
    with reporter.task(f"Checking the board on {port}"), open_maixpy(port) as (repl, health):
        if not force:
            check_memory(health, file, port)
        flashed = not holds(repl, entry)
    if choose_flips:
        _check_camera(port, choose_flips, reporter)
    if not flashed:
        reporter.say("The board already holds this model.")
    elif not flash([entry], port, reporter):
        raise KpukitError("The model was written, but MaixPy did not answer to read it back. Deploy it again.")
    with open_repl(port) as repl:
        with reporter.task("Installing main.py"):
            _install(repl, main_py(_with_stored_flips(repl, settings, reporter)).encode(), backups, reporter)
        with reporter.task("Testing the KPU"):
            result = _try_self_test(repl, file, entry.address, reporter)
        with reporter.task("Starting the firmware"):
            _start(repl, zlib.crc32(file.data[: file.kmodel.length]), reporter)
    return Deployment(port, health.version, flashed, result)


def deploy_to_card(
    model: str | Path,
    folder: Path,
    settings: Settings = _DEFAULTS,
    *,
    backups: Path = BACKUPS,
    reporter: Reporter = SILENT,
) -> None:
    """Write the model and main.py to `folder`, the top of an SD card."""
    files = {_MODEL_FILE: _read(model, settings, reporter).data, _SCRIPT: main_py(settings).encode()}
    if not folder.is_dir():
        raise KpukitError(f"{folder} is not a folder. Put the SD card in, and give the place where it is mounted.")
    for name, content in files.items():
        if (folder / name).exists() and (earlier := (folder / name).read_bytes()) != content:
            save_backup(backups, f"/sd/{name}", earlier, reporter)
    for name, content in files.items():
        write_atomically(folder / name, content)
    if (folder / "boot.py").exists():
        reporter.warn(f"{folder / 'boot.py'} runs first. If it never ends, remove it, or main.py will not start.")


def _read(model: str | Path, settings: Settings, reporter: Reporter) -> ModelFile:
    file = read_model(model)
    card = file.require_card()
    for warning in settings.check(card.labels, card.task):
        reporter.warn(warning)
    return file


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
        earlier = drive.read(_SCRIPT, ends_like=script) if drive.find(_SCRIPT) else None  # often ours, but for settings
        if earlier != script:
            if earlier is not None:
                save_backup(backups, f"{drive.folder}/{_SCRIPT}", earlier, reporter)
            drive.write(_SCRIPT, script)
        for name, reason in _IN_THE_WAY.items():
            if new_path := drive.set_aside(name):
                reporter.warn(f"Renamed {drive.folder}/{name} to {new_path}, because {reason}.")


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


def _start(repl: Repl, model_crc: int, reporter: Reporter) -> None:
    for _ in range(_STARTS):
        repl.restart()
        reader = Reader(reporter)
        running = _sends_a_frame(repl, reader)
        if reader.hello and reader.hello.model_crc != model_crc:
            raise KpukitError("The board started with another model. Take its SD card out and deploy again.")
        if reader.hello and running:
            return
        if reader.hello:
            raise KpukitError("The firmware started, but sends no frames. Check the camera's ribbon and press RESET.")
        if not running:  # or else only the greeting was lost, to noise
            _clear_boot_script(repl, reporter)
    raise KpukitError(
        "The model and main.py are installed, but no greeting came from the firmware. "
        "Press RESET, and see what the board says with `kpukit monitor`."
    )


def _sends_a_frame(repl: Repl, reader: Reader) -> bool:
    deadline = time.monotonic() + GREETING_SECONDS
    while time.monotonic() < deadline:
        if any(reader.feed(repl.link.read())):
            return True
    return False


def _clear_boot_script(repl: Repl, reporter: Reporter) -> None:
    """MaixHub's scripts, among others, are a boot.py that loops for ever."""
    repl.enter()
    drive = drives(repl)[-1]
    if new_path := drive.set_aside("boot.py"):
        reporter.warn(f"Renamed {drive.folder}/boot.py to {new_path}, because it kept main.py from starting.")
