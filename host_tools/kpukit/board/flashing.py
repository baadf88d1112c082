"""Writing flash with kflash, under a deadline, and reading the result back."""

import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kpukit.board.kflash import FAILED, WRITTEN
from kpukit.board.link import Unplugged
from kpukit.board.ports import FAST_BAUD, REPL_BAUD, PortMissing, no_answer, open_port
from kpukit.board.regions import record_data
from kpukit.board.repl import NoPrompt, Repl, open_repl
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.flashmap import BLOCK, FILES, overlap
from kpukit.device.images import FirmwareImage
from kpukit.device.kfpkg import Entry, write_package
from kpukit.onboard import agent

_START_SECONDS = 60  # for Python itself to start, on a cold and busy PC
_CHECKSUM_BYTES = 8 * BLOCK  # read back in one call
_KFLASH_COMMAND = (sys.executable, "-P", "-Xutf8", "-m", "kpukit.board.kflash", "--noansi", "--Board=maixduino")
_GREETING_SENT = "Trying to Enter"  # these two are in kflash's lines
_GREETING_ANSWERED = "Greeting Message"


@dataclass(frozen=True)
class Attempt:
    """One way to run kflash.

    Attributes:
        baud: The speed at which it writes.
        stall_seconds: The longest that sending and writing one chunk may take.
        slow_rom: Whether the flashing stub goes to the boot ROM at the ROM's own speed.
    """

    baud: int
    stall_seconds: float
    slow_rom: bool = True


ATTEMPTS = (
    Attempt(FAST_BAUD, stall_seconds=10, slow_rom=False),
    Attempt(FAST_BAUD, stall_seconds=10),
    Attempt(REPL_BAUD, stall_seconds=20),
    Attempt(REPL_BAUD, stall_seconds=20),
)


class _AttemptFailed(Exception):
    """This attempt went wrong, and another may not."""


def write_flash(entries: Sequence[Entry], port: str, reporter: Reporter = SILENT) -> bool:
    """Write the entries, over whatever is there.

    Args:
        entries: What to write.
        port: The board's port.
        reporter: Is told of progress, and warned of each attempt that fails.

    Returns:
        Whether they were read back, which needs CanMV, or MaixPy 0.5.1 or later, on the board.

    Raises:
        KpukitError: If no board answers, or every attempt fails.
    """
    open_port(port).close()  # names a missing, busy or forbidden port, which kflash does not
    total_bytes = sum(len(entry.stored) for entry in entries)
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "checked.kfpkg")  # kflash writes a file with any other suffix over the firmware
        package.write_bytes(write_package(entries))
        cause = None
        for attempt in ATTEMPTS:
            if cause is not None:
                reporter.warn(f"Flashing failed: {cause}. Starting again at {attempt.baud:,} baud.")
            try:
                with reporter.task("Writing flash", total_bytes) as progress:
                    _run_kflash(package, port, attempt, progress)
                with reporter.task("Reading it back"):
                    return _read_back(entries, port)
            except _AttemptFailed as failure:
                cause = str(failure)
    raise KpukitError(
        f"Flashing failed {len(ATTEMPTS)} times; the last time, {cause}. Check that {port} is the K210's port, "
        "try a shorter cable or another USB socket, and run the same command again: what was written is incomplete."
    )


def flash_holds(repl: Repl, entry: Entry) -> bool:
    """Tell by CRC whether the board's flash holds this entry."""
    for offset in range(0, len(entry.stored), _CHECKSUM_BYTES):
        piece = entry.stored[offset : offset + _CHECKSUM_BYTES]
        crc = repl.call(agent.checksum_flash, entry.address + offset, len(piece))
        if crc != zlib.crc32(piece):
            return False
    return True


def _run_kflash(package: Path, port: str, attempt: Attempt, progress: Callable[[float], None]) -> None:
    command = [*_KFLASH_COMMAND, f"--port={port}", f"--baudrate={attempt.baud}"]
    if attempt.slow_rom:
        command.append("--Slow")
    command.append(str(package))
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    ) as process:
        lines = _read_output(process, attempt.stall_seconds, progress)
    if process.returncode != 0:
        raise _explain_failure(lines, port, attempt)


def _read_output(process: subprocess.Popen[str], stall_seconds: float, progress: Callable[[float], None]) -> list[str]:
    """kflash's lines. It retries some steps for ever, so it is ended when it has long had nothing new to say."""
    assert process.stdout
    lines: list[str] = []
    watchdog = threading.Timer(_START_SECONDS, process.kill)
    watchdog.start()
    try:
        for line in map(str.strip, process.stdout):
            if line not in lines:
                lines.append(line)
                watchdog.cancel()
                watchdog = threading.Timer(stall_seconds, process.kill)
                watchdog.start()
            if line.startswith(WRITTEN):
                progress(int(line.removeprefix(WRITTEN)))
        process.wait()
    finally:
        watchdog.cancel()
        process.kill()
    return lines


def _explain_failure(lines: list[str], port: str, attempt: Attempt) -> Exception:
    """An `_AttemptFailed` if another attempt could help, and otherwise an error for the user."""
    try:
        open_port(port).close()
    except PortMissing:
        return Unplugged(port)
    output = "\n".join(lines)
    if _GREETING_SENT in output and _GREETING_ANSWERED not in output:
        return KpukitError(no_answer(port))  # the greeting is always slow, so a slower attempt would not help
    for line in reversed(lines):
        if line.startswith(FAILED):
            return _AttemptFailed(line.removeprefix(FAILED))
    return _AttemptFailed(f"the board made no progress for {attempt.stall_seconds:g} seconds")


def _read_back(entries: Sequence[Entry], port: str) -> bool:
    """Whether all of the entries could be checked. The file system cannot, since MaixPy changes it as it starts."""
    checkable = [entry for entry in entries if not overlap(entry.span, FILES)]
    wrote_file_system = len(checkable) < len(entries)
    wrote_maixpy = any(entry.wrapped and FirmwareImage(entry.name, entry.data).family for entry in entries)
    try:
        with open_repl(port, first_boot=wrote_maixpy or wrote_file_system) as repl:
            readable = repl.call(agent.can_read_flash)
            if readable:
                if not all(flash_holds(repl, entry) for entry in checkable):
                    raise _AttemptFailed("the flash does not hold what was sent")
                record_data(repl, checkable)
            repl.restart()
    except NoPrompt as error:
        if wrote_maixpy:
            raise _AttemptFailed("the new firmware did not start") from error
        return False
    return readable and not wrote_file_system
