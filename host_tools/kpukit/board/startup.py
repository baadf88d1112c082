"""Seeing to it that the installed main.py, with the installed model, is what a board runs when it starts."""

import time
from dataclasses import dataclass

from kpukit.board.repl import Repl
from kpukit.board.storage import Drive, drives
from kpukit.board.stream import Reader
from kpukit.core.errors import BoardFault, KpukitError
from kpukit.core.progress import Reporter
from kpukit.device.bundle import FIRMWARE_MARK
from kpukit.onboard import agent

GREETING_SECONDS = 15.0
BOOT_SCRIPT, MODEL_FILE = "boot.py", "model.kmodel"
_STARTS = 4
_IN_THE_WAY = {
    MODEL_FILE: "main.py would load it in place of the model in flash",
    "cover.main.py": "MaixPy would copy it over the new main.py",
}
_RUN_FIRST = (BOOT_SCRIPT, "cover.boot.py")  # MaixPy copies the second to /flash/boot.py


@dataclass(frozen=True)
class Installation:
    """What the firmware must say of itself before it is believed to be the one installed."""

    script_crc: int
    model_address: int
    model_crc: int


def clear_the_way(repl: Repl, reporter: Reporter) -> None:
    """Rename the files that are sure to take the place of main.py or the model, with the SD card in or out.

    Args:
        repl: The board, at its prompt.
        reporter: Is warned of each.
    """
    for drive in drives(repl):
        for name, reason in _IN_THE_WAY.items():
            _set_aside(drive, name, reason, reporter)
        for name in _RUN_FIRST:
            if drive.find(name) and repl.call(agent.search_file, f"{drive.folder}/{name}", FIRMWARE_MARK):
                _set_aside(drive, name, "it is an earlier kpukit firmware, and would run in place of main.py", reporter)


def start(repl: Repl, installed: Installation, reporter: Reporter) -> None:
    """Restart the board, and return once the installed script has sent a frame from the installed model.

    A boot.py that keeps that script from starting is renamed.

    Args:
        repl: The board, at its prompt. It is left running.
        installed: What should run.
        reporter: Is warned of a renamed file, and of what the board warns of.

    Raises:
        KpukitError: If the firmware reports a fault or sends no frames, or something else keeps running.
    """
    doubts = 0
    for _ in range(_STARTS):
        repl.restart()
        reader = Reader(reporter)
        sent_frame, fault = _listen(repl, reader)
        if reader.script and reader.script.crc == installed.script_crc:
            _check_running(reader, installed, sent_frame, fault)
            if reader.hello:
                return
            continue  # noise took the greeting
        doubts += 1
        noise_took_the_proof = doubts == 1 and not reader.script and (reader.hello or sent_frame or fault)
        if not noise_took_the_proof:
            repl.enter()
            _set_aside(drives(repl)[-1], BOOT_SCRIPT, "it kept main.py from starting", reporter)
    if fault:
        raise fault
    raise KpukitError(
        "The model and main.py are installed, but the board does not show that it runs them. "
        "Take out any SD card, press RESET, and see what the board says with `kpukit monitor`."
    )


def _listen(repl: Repl, reader: Reader) -> tuple[bool, BoardFault | None]:
    """Whether a frame came in time, and the fault if one came first."""
    deadline = time.monotonic() + GREETING_SECONDS
    try:
        while time.monotonic() < deadline:
            if any(reader.feed(repl.link.read())):
                return True, None
    except BoardFault as fault:
        return False, fault
    return False, None


def _check_running(reader: Reader, installed: Installation, sent_frame: bool, fault: BoardFault | None) -> None:
    assert reader.script
    other_place = reader.script.model != f"0x{installed.model_address:X}"
    if other_place or (reader.hello and reader.hello.model_crc != installed.model_crc):
        raise KpukitError(
            f"The board started with another model, from {reader.script.model!r}. "
            "Take its SD card out and deploy again."
        )
    if fault:
        raise fault
    if not sent_frame:
        raise KpukitError("The firmware started, but sends no frames. Check the camera's ribbon and press RESET.")


def _set_aside(drive: Drive, name: str, reason: str, reporter: Reporter) -> None:
    if new_path := drive.set_aside(name):
        reporter.warn(f"Renamed {drive.folder}/{name} to {new_path}, because {reason}.")
