"""Keeps a board's files in the real file systems that the firmware mounts, and reads back what it writes there."""

from contextlib import suppress
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import FILES, overlap
from kpukit.virtual.board import FLASH_DRIVE, SD_DRIVE, SimulatedBoard
from kpukit.virtual.parts import spiffs
from kpukit.virtual.parts.fat import FatDisk
from kpukit.virtual.parts.sd_folder import list_folder

_SETTLE_SECONDS = 0.005  # after the last write, before the files are read back
# Reading the SD card back looks at every name on it. So a fuller card must be left alone for longer first.
_SETTLE_SECONDS_PER_NAME = 0.0005
_IN_FLASH = slice(FILES.start, FILES.stop)


class Drives:
    """/flash and /sd from one power-up to the next. `board.files` follows what the firmware does to them.

    Attributes:
        sectors: How many the SD card has, so that this can stand for its disk.

    Raises:
        KpukitError: If the files do not fit.
    """

    def __init__(self, board: SimulatedBoard) -> None:
        self._board = board
        self._disk: FatDisk | None = None
        self.sectors = 0
        self._sd_name_count = 0
        on_flash = board.files_on(FLASH_DRIVE)
        if not on_flash or on_flash != files_in_flash(board):
            board.flash[_IN_FLASH] = spiffs.pack(on_flash)
        self._given_to_sd = board.files_on(SD_DRIVE)
        if board.sd:
            folder = board.folders.get(SD_DRIVE)
            on_the_pc = list_folder(folder, board.reporter, is_hidden) if folder else {}
            files = _replaced(on_the_pc, self._given_to_sd)
            self._disk = FatDisk(files, board.sd_free_bytes)
            self._sd_name_count = len(files)
            self.sectors = self._disk.sectors

    def read(self, sector: int) -> bytes:
        """A sector of the SD card."""
        assert self._disk
        return self._disk.read(sector)

    def write(self, sector: int, data: bytes) -> None:
        """Replace a sector of the SD card."""
        assert self._disk
        self._disk.write(sector, data)
        seconds = max(_SETTLE_SECONDS, self._sd_name_count * _SETTLE_SECONDS_PER_NAME)
        self._board.clock.set_alarm(SD_DRIVE, seconds, self._read_back_sd)

    def on_flash_change(self, addresses: range) -> None:
        """The flash chip has been programmed or erased there."""
        if overlap(addresses, FILES):
            self._board.clock.set_alarm(FLASH_DRIVE, _SETTLE_SECONDS, self._read_back_flash)

    def read_back(self) -> None:
        """Bring `board.files` up to date now."""
        self._read_back_flash()
        self._read_back_sd()

    def _read_back_flash(self) -> None:
        self._board.replace_files(FLASH_DRIVE, files_in_flash(self._board))

    def _read_back_sd(self) -> None:
        if self._disk:
            with suppress(KpukitError):  # a file of the PC's has gone since the card was made
                remaining = set(self._disk.names())
                self._sd_name_count = len(remaining)
                given = {name: data for name, data in self._given_to_sd.items() if name in remaining}
                self._board.replace_files(SD_DRIVE, given | self._disk.changed_files())


def files_in_flash(board: SimulatedBoard) -> dict[str, bytes]:
    """The files that real firmware would find in a board's flash, by their paths below /flash."""
    return spiffs.unpack(memoryview(board.flash)[_IN_FLASH])


def is_hidden(name: str) -> bool:
    """Such as .git and .venv, which nobody copies to a card, and whose names may be too many for one."""
    return name.startswith(".") or name == "__pycache__"


def _replaced(on_the_pc: dict[str, bytes | Path], given: dict[str, bytes]) -> dict[str, bytes | Path]:
    """The PC's files with `given` in place of any of the same name, in any case, as on a card."""
    taken = {name.lower() for name in given}
    return {name: content for name, content in on_the_pc.items() if name.lower() not in taken} | given
