"""Installing main.py, and seeing to it that this script, with the installed model, is what the board runs."""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from kpukit.board.apps import files_for_sd
from kpukit.board.link import Link
from kpukit.board.repl import Repl
from kpukit.board.storage import SD_FOLDER, Drive, disabled_name, drives, save_backup
from kpukit.board.stream import Reader
from kpukit.core.errors import BoardFault, KpukitError
from kpukit.core.files import check_writable, replacing
from kpukit.core.progress import Reporter
from kpukit.device.apps import App
from kpukit.device.bundle import FIRMWARE_MARK, SCRIPT_NAME
from kpukit.device.models import MODEL_NAME
from kpukit.onboard import protocol

FIRST_FRAME_SECONDS = 15.0  # for each stage: compiling main.py, loading the model, and the first frame
_APP_FRAMES = 15  # for which an app must run before it is believed to work
_APP_SECONDS = 2.0  # unless it is so slow
_START_TRIES = 4
_BOOT_SCRIPT = "boot.py"
_BOOT_SCRIPTS = (_BOOT_SCRIPT, "cover.boot.py")  # MaixPy copies the second to /flash/boot.py
_OVERRIDING_FILES = {
    MODEL_NAME: "main.py would load it in place of the model in flash",
    "cover.main.py": "MaixPy would copy it over the new main.py",
}
_OLD_FIRMWARE_REASON = "it is an earlier kpukit firmware, and would run in place of main.py"


@dataclass(frozen=True)
class ExpectedStart:
    """What the firmware must say of itself before it is believed to be the one installed."""

    script_crc: int
    model_address: int
    model_crc: int
    has_app: bool = False


@dataclass(frozen=True)
class _BootReport:
    """What the board sent after a restart, up to its first frame or fault."""

    script: protocol.Script | None
    hello: protocol.Hello | None
    sent_frame: bool
    fault: BoardFault | None

    @property
    def may_have_lost_script_line(self) -> bool:
        """Whether something ran without naming its file, as it seems to when noise takes that line."""
        return not self.script and bool(self.hello or self.sent_frame or self.fault)


def install_script(repl: Repl, script: bytes, backups: Path, reporter: Reporter) -> None:
    """Write main.py to every drive. An SD card hides /flash/main.py, but may be taken out or be slow to mount.

    Args:
        repl: The board, at its prompt.
        script: The new main.py.
        backups: Where an earlier one that differs is saved first.
        reporter: Is told of each that is saved.
    """
    for drive in drives(repl):
        if drive.has_content(SCRIPT_NAME, script):
            continue
        earlier = drive.read(SCRIPT_NAME, like=script)
        if earlier is not None:
            save_backup(backups, drive.path(SCRIPT_NAME), earlier, reporter)
        drive.write(SCRIPT_NAME, script)


def install_on_sd(
    folder: Path, model: bytes, script: bytes, backups: Path, reporter: Reporter, app: App | None = None
) -> None:
    """Write a model and main.py to an SD card in this computer. With no board to try it on, its boot.py is renamed.

    Args:
        folder: The top of the SD card.
        model: The new model.kmodel.
        script: The new main.py.
        backups: Where the files that get replaced are saved first.
        reporter: Is told of each file that is saved or renamed.
        app: An app to write beside them.

    Raises:
        KpukitError: If `folder` is not a folder that can be written in.
    """
    if not folder.is_dir():
        raise KpukitError(f"{folder} is not a folder. Put the SD card in, and give the place where it is mounted.")
    check_writable(folder)
    app_files = files_for_sd(folder, app, backups, reporter) if app else {}
    files = {MODEL_NAME: model, SCRIPT_NAME: script}
    for name, content in files.items():
        if (folder / name).exists():
            earlier = (folder / name).read_bytes()
            if earlier != content:
                save_backup(backups, f"{SD_FOLDER}/{name}", earlier, reporter)

    with ExitStack() as stack:  # a full SD card must not be left with the new model and the old rules
        for name, content in (files | app_files).items():
            scratch = stack.enter_context(replacing(folder / name))
            scratch.write_bytes(content)

    for name in os.listdir(folder):
        if name.lower() == _BOOT_SCRIPT:
            old = folder / name
            new = folder / disabled_name(_BOOT_SCRIPT, os.listdir(folder))
            old.rename(new)
            reporter.warn(f"Renamed {old} to {new}, because it runs first and may keep main.py from starting.")


def disable_overriding_files(repl: Repl, reporter: Reporter) -> None:
    """Rename the files that are sure to take the place of main.py or the model, with the SD card in or out.

    Args:
        repl: The board, at its prompt.
        reporter: Is warned of each.
    """
    for drive in drives(repl):
        for name, reason in _OVERRIDING_FILES.items():
            _disable(drive, name, reason, reporter)
        for name in _BOOT_SCRIPTS:
            if drive.contains_text(name, FIRMWARE_MARK):
                _disable(drive, name, _OLD_FIRMWARE_REASON, reporter)


def start(repl: Repl, expected: ExpectedStart, reporter: Reporter) -> None:
    """Restart the board, and return once the installed script has sent a frame from the installed model.

    A boot.py that keeps that script from starting is renamed.

    Args:
        repl: The board, at its prompt. It is left running.
        expected: What should run.
        reporter: Is warned of a renamed file, and of what the board warns of.

    Raises:
        KpukitError: If the firmware reports a fault or sends no frames, or something else keeps running.
    """
    misses = 0
    for _ in range(_START_TRIES):
        repl.restart()
        boot = _watch_boot(repl.link, _APP_FRAMES if expected.has_app else 1, reporter)
        if boot.script and boot.script.crc == expected.script_crc:
            _check_running(boot, boot.script.model, expected)
            if boot.hello:
                return
            continue  # noise took the greeting, which has the model's CRC
        misses += 1
        if misses == 1 and boot.may_have_lost_script_line:
            continue
        repl.enter()
        _disable(drives(repl)[-1], _BOOT_SCRIPT, "it kept main.py from starting", reporter)
    if boot.fault:
        raise boot.fault
    raise KpukitError(
        "The model and main.py are installed, but the board does not show that it runs them. "
        "Take out any SD card, press RESET, and see what the board says with `kpukit monitor`."
    )


def _watch_boot(link: Link, wanted_frames: int, reporter: Reporter) -> _BootReport:
    reader = Reader(reporter)
    frames = 0
    fault = None
    stages_done = 0
    deadline = time.monotonic() + FIRST_FRAME_SECONDS
    try:
        while frames < wanted_frames and time.monotonic() < deadline:
            for _ in islice(reader.feed(link.read()), wanted_frames - frames):
                frames += 1
                deadline = min(deadline, time.monotonic() + _APP_SECONDS)
            stages_heard = sum(line is not None for line in (reader.script, reader.hello))
            if stages_heard > stages_done and not frames:  # an emulated board may be slow, but it is starting
                stages_done = stages_heard
                deadline = time.monotonic() + FIRST_FRAME_SECONDS
    except BoardFault as error:
        fault = error
    return _BootReport(reader.script, reader.hello, frames > 0, fault)


def _check_running(boot: _BootReport, model_place: str, expected: ExpectedStart) -> None:
    wrong_place = model_place != f"0x{expected.model_address:X}"
    wrong_model = boot.hello and boot.hello.model_crc != expected.model_crc
    if wrong_place or wrong_model:
        raise KpukitError(
            f"The board started with another model, from {model_place!r}. Take its SD card out and deploy again."
        )
    if boot.fault:
        raise boot.fault
    if not boot.sent_frame and boot.hello and expected.has_app:
        raise KpukitError(
            f"The app started, but no frame came in {FIRST_FRAME_SECONDS:g} seconds. See that it has no endless loop: "
            "its setup and on_frame must return. If they do, check the camera's ribbon."
        )
    if not boot.sent_frame:
        raise KpukitError("The firmware started, but sends no frames. Check the camera's ribbon and press RESET.")


def _disable(drive: Drive, name: str, reason: str, reporter: Reporter) -> None:
    new_path = drive.disable(name)
    if new_path:
        reporter.warn(f"Renamed {drive.path(name)} to {new_path}, because {reason}.")
