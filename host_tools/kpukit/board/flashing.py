"""Writing flash with kflash, under a deadline, and reading the result back."""

import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kpukit.board.kflash import FAILED, WRITTEN
from kpukit.board.link import Unplugged
from kpukit.board.occupants import check_room, note_data
from kpukit.board.ports import FAST_BAUD, REPL_BAUD, PortMissing, find_port, open_port
from kpukit.board.repl import NoPrompt, Repl, no_answer, open_repl
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.flashmap import BLOCK, FILES, FIRMWARE, overlap
from kpukit.device.kfpkg import Entry, write_package
from kpukit.onboard import agent

_START_SECONDS = 60  # for Python itself to start, on a cold and busy PC
_PIECE = 8 * BLOCK  # read back in one call


@dataclass(frozen=True)
class Attempt:
    baud: int
    stall_seconds: float  # the longest that sending and writing one chunk may take
    slow_rom: bool = True


ATTEMPTS = (Attempt(FAST_BAUD, 10, slow_rom=False), Attempt(FAST_BAUD, 10), *[Attempt(REPL_BAUD, 20)] * 2)


class _Failed(Exception):
    """This attempt went wrong, and another may not."""


def refuse_script(file: str | Path, address: int | None) -> None:
    """Make sure that a Python script is not about to be taken for a firmware image.

    Args:
        file: What the user asked to flash.
        address: Where to, if they said.

    Raises:
        KpukitError: If it is a script, unless it is to be stored as data.
    """
    if Path(file).suffix.lower() in (".py", ".mpy") and address in (None, FIRMWARE.start):
        raise KpukitError(
            f"{file} is a script, which goes among the board's files and is never flashed. Send it to the board as "
            f"main.py with MaixPy IDE, or copy it to an SD card under that name. "
            f'To try it first: kpukit simulate "{file}"'
        )


def flash_safely(
    entries: Sequence[Entry], port: str | None = None, overwrite: bool = False, reporter: Reporter = SILENT
) -> bool:
    """Write the entries, unless that would destroy a model or data that none of them replaces.

    Args:
        entries: What to write.
        port: The board's port. Unless given, it is found.
        overwrite: Whether the user has said that whatever is in the way may go.
        reporter: Is told of progress, and warned if the board has no MaixPy that can say what its flash holds.

    Returns:
        Whether they were read back.

    Raises:
        KpukitError: If something is in the way, or flashing fails.
    """
    port = find_port(port)
    if not overwrite:
        with reporter.task("Checking what the flash holds"):
            checked = _check_room_if_able(entries, port)
        if not checked and not all(entry.wrapped for entry in entries):
            reporter.warn("The board has no MaixPy that can read its flash, so what was there could not be checked.")
    return flash(entries, port, reporter)


def _check_room_if_able(entries: Sequence[Entry], port: str) -> bool:
    with suppress(NoPrompt), open_repl(port) as repl:
        if repl.call(agent.can_read_flash):
            check_room(repl, entries)
            return True
    return False


def flash(entries: Sequence[Entry], port: str | None = None, reporter: Reporter = SILENT) -> bool:
    """Write the entries, over whatever is there.

    Args:
        entries: What to write.
        port: The board's port. Unless given, it is found.
        reporter: Is told of progress, and warned of each attempt that fails.

    Returns:
        Whether they were read back, which needs MaixPy 0.5.1 or later on the board.

    Raises:
        KpukitError: If no board answers, or every attempt fails.
    """
    port = find_port(port)
    open_port(port).close()  # names a missing, busy or forbidden port, which kflash does not
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "checked.kfpkg")  # kflash writes a file with any other suffix over the firmware
        package.write_bytes(write_package(entries))
        for number, attempt in enumerate(ATTEMPTS, 1):
            try:
                with reporter.task("Writing flash", sum(len(entry.stored) for entry in entries)) as progress:
                    _run_kflash(package, port, attempt, progress)
                with reporter.task("Reading it back"):
                    return _read_back(entries, port)
            except _Failed as failure:
                cause = str(failure)
            if number < len(ATTEMPTS):
                reporter.warn(f"Flashing failed: {cause}. Starting again at {ATTEMPTS[number].baud:,} baud.")
    raise KpukitError(
        f"Flashing failed {len(ATTEMPTS)} times; the last time, {cause}. Check that {port} is the K210's port, "
        "try a shorter cable or another USB socket, and run the same command again: what was written is incomplete."
    )


def _run_kflash(package: Path, port: str, attempt: Attempt, progress: Callable[[float], None]) -> None:
    options = ["--noansi", "--Board=maixduino", f"--port={port}", f"--baudrate={attempt.baud}"]
    command = [sys.executable, "-P", "-Xutf8", "-m", "kpukit.board.kflash", *options, *["--Slow"] * attempt.slow_rom]
    with subprocess.Popen(
        [*command, str(package)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    ) as worker:
        lines = _follow(worker, attempt.stall_seconds, progress)
    if worker.returncode == 0:
        return
    try:
        open_port(port).close()
    except PortMissing:
        raise Unplugged(port) from None
    if any("Trying to Enter" in line for line in lines) and not any("Greeting Message" in line for line in lines):
        raise KpukitError(no_answer(port))  # the greeting is always slow, so a slower attempt would not help
    causes = [line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)]
    raise _Failed(causes[-1] if causes else f"the board made no progress for {attempt.stall_seconds:g} seconds")


def _follow(worker: "subprocess.Popen[str]", stall_seconds: float, progress: Callable[[float], None]) -> list[str]:
    """kflash's lines. It retries some steps for ever, so it is ended when it has long had nothing new to say."""
    assert worker.stdout
    lines: list[str] = []
    watchdog = threading.Timer(_START_SECONDS, worker.kill)
    watchdog.start()
    try:
        for line in map(str.strip, worker.stdout):
            if line not in lines:
                lines.append(line)
                watchdog.cancel()
                watchdog = threading.Timer(stall_seconds, worker.kill)
                watchdog.start()
            if line.startswith(WRITTEN):
                progress(int(line.removeprefix(WRITTEN)))
        worker.wait()
    finally:
        watchdog.cancel()
        worker.kill()
    return lines


def _read_back(entries: Sequence[Entry], port: str) -> bool:
    lasting = [entry for entry in entries if not overlap(entry.span, FILES)]  # MaixPy changes its files as it starts
    new_maixpy = any(entry.wrapped and b"MaixPy" in entry.data for entry in entries)
    try:
        with open_repl(port, first_boot=new_maixpy or len(lasting) < len(entries)) as repl:
            readable = repl.call(agent.can_read_flash)
            if readable and not all(holds(repl, entry) for entry in lasting):
                raise _Failed("the flash does not hold what was sent")
            if readable:
                note_data(repl, lasting)
            repl.restart()
            return readable and len(lasting) == len(entries)
    except NoPrompt as error:
        if new_maixpy:
            raise _Failed("the new MaixPy did not start") from error
        return False


def holds(repl: Repl, entry: Entry) -> bool:
    """Whether the board's flash holds this entry."""
    pieces = {entry.address + at: entry.stored[at : at + _PIECE] for at in range(0, len(entry.stored), _PIECE)}
    return all(repl.call(agent.checksum_flash, at, len(piece)) == zlib.crc32(piece) for at, piece in pieces.items())
