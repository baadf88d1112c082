"""Files on the board: reading them, and replacing them without ever losing what the user had."""

import base64
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from kpukit.board.repl import Repl
from kpukit.core.errors import KpukitError
from kpukit.core.files import write_atomically
from kpukit.core.progress import Reporter
from kpukit.onboard import agent

FLASH_FOLDER = "/flash"
SD_FOLDER = "/sd"
DOWNLOAD_PIECE_BYTES = 2048
_UPLOAD_PIECE_BYTES = 900  # in base 64 and inside its request, under the board's 2 KiB receive buffer
_HEAD_BYTES, _TAIL_BYTES = 2 * DOWNLOAD_PIECE_BYTES, 128  # room for main.py's settings, and for its stamp
_TEMPORARY_NAME = "kpukit.new"


class Drive:
    """The files on /flash or /sd.

    Args:
        repl: The board, at its prompt.
        folder: Which of the two.
    """

    def __init__(self, repl: Repl, folder: str = FLASH_FOLDER) -> None:
        self._repl = repl
        self.folder = folder

    def path(self, name: str) -> str:
        """Give a file's whole path on the board."""
        return f"{self.folder}/{name}"

    def find(self, name: str) -> str | None:
        """Give a file's name as it is stored, or None if there is no such file."""
        ignores_case = self.folder == SD_FOLDER  # FAT does, and SPIFFS does not
        for stored in self._names_starting(name):
            if stored == name or (ignores_case and stored.lower() == name.lower()):
                return stored
        return None

    def contains_text(self, name: str, text: str) -> bool:
        """Tell whether a file exists, and has this text in its first 64 KiB."""
        if not self.find(name):
            return False
        return self._repl.call(agent.search_file, self.path(name), text)

    def has_content(self, name: str, content: bytes) -> bool:
        """Tell by its CRC, with no download, whether a file exists and is just `content`."""
        return self.checksum(name) == zlib.crc32(content)

    def checksum(self, name: str) -> int | None:
        """Give a file's CRC-32, or None if there is no such file."""
        return self._repl.call(agent.checksum_file, self.path(name))

    def read(self, name: str, like: bytes = b"") -> bytes | None:
        """Download a file, as `download` does. Gives None if there is no such file."""
        return self.download(name, like) if self.find(name) else None

    def download(self, name: str, like: bytes = b"") -> bytes:
        """Download a file that exists. If it differs from `like` only near its ends, just those are sent."""
        self._repl.call(agent.read_file, self.path(name))
        return _rebuilt_buffer(self._repl, like) or download_buffer(self._repl)

    def write(self, name: str, content: bytes) -> None:
        """Write under another name, check, and only then rename, so that `name` is never half a file.

        Raises:
            KpukitError: If the drive does not store it correctly.
        """
        _upload_buffer(self._repl, zlib.compress(content, zlib.Z_BEST_COMPRESSION))
        self._repl.call(agent.write_file, self.path(_TEMPORARY_NAME))
        if not self.has_content(_TEMPORARY_NAME, content):
            raise KpukitError(
                f"{self.folder} did not store {name} correctly, so nothing there was replaced. "
                "It may be full or worn out: free some space, or take the SD card out, and try again."
            )
        if self.folder == SD_FOLDER:  # on /flash, a slash is just part of a name
            for folder in reversed(PurePosixPath(name).parents[:-1]):
                self._repl.call(agent.make_folder, self.path(str(folder)))
        self._repl.call(agent.rename_file, self.folder, _TEMPORARY_NAME, name)

    def disable(self, name: str) -> str | None:
        """Rename a file so that nothing runs or loads it. Gives its new path, or None if there is no such file."""
        folder, _, leaf = name.rpartition("/")
        if folder and self.folder.startswith(SD_FOLDER):
            return Drive(self._repl, self.path(folder)).disable(leaf)
        stored = self.find(name)
        if stored is None:
            return None
        new_name = disabled_name(name, self._names_starting(name))
        self._repl.call(agent.rename_file, self.folder, stored, new_name)
        return self.path(new_name)

    def _names_starting(self, prefix: str) -> list[str]:
        return self._repl.call(agent.find_files, self.folder, [prefix.lower()])


def drives(repl: Repl) -> list[Drive]:
    """Give /flash, and then /sd if an SD card is in. The board runs its scripts from the last."""
    found = [Drive(repl, FLASH_FOLDER)]
    if repl.call(agent.find_files, "/", ["sd"]):
        found.append(Drive(repl, SD_FOLDER))
    return found


def disabled_name(name: str, present: Iterable[str]) -> str:
    """Find a name under which a file is kept, but neither run nor loaded.

    Args:
        name: The file's name.
        present: The names in its folder, whose case is ignored.

    Returns:
        The first of NAME.off1, NAME.off2 and so on that is free.
    """
    taken = {each.lower() for each in present}
    number = 1
    while f"{name.lower()}.off{number}" in taken:
        number += 1
    return f"{name}.off{number}"


def save_backup(backups: Path, origin: str, content: bytes, reporter: Reporter) -> None:
    """Keep a copy of a board's file on the PC. The CRC in its name keeps it from replacing any other.

    Args:
        backups: The folder to keep it in.
        origin: Its path on the board.
        content: What it holds.
        reporter: Is told where the copy is.
    """
    flat_name = origin.replace("/", "-")
    path = backups / f"{zlib.crc32(content):08x}{flat_name}"
    write_atomically(path, content)
    reporter.say(f"Saved the earlier {origin} as {path}")


def buffer_equals(repl: Repl, data: bytes) -> bool:
    """Tell by its length and CRC whether the agent's buffer is just `data`."""
    return repl.call(agent.checksum_buffer) == [len(data), zlib.crc32(data)]


def download_buffer(repl: Repl) -> bytes:
    """Download all of the agent's buffer."""
    length, _ = repl.call(agent.checksum_buffer)
    offsets = range(0, length, DOWNLOAD_PIECE_BYTES)
    return b"".join(download_piece(repl, offset) for offset in offsets)


def download_piece(repl: Repl, offset: int) -> bytes:
    """Download up to `DOWNLOAD_PIECE_BYTES` of the agent's buffer."""
    return base64.b64decode(repl.call(agent.send_piece, offset, DOWNLOAD_PIECE_BYTES))


def _rebuilt_buffer(repl: Repl, like: bytes) -> bytes | None:
    """The buffer's two ends with the middle of `like` between them, if its CRC shows that to be the buffer."""
    if not like:
        return None
    length, crc = repl.call(agent.checksum_buffer)
    if not _HEAD_BYTES + _TAIL_BYTES < length <= _HEAD_BYTES + len(like):
        return None
    head = b"".join(download_piece(repl, offset) for offset in range(0, _HEAD_BYTES, DOWNLOAD_PIECE_BYTES))
    tail = download_piece(repl, length - _TAIL_BYTES)
    rebuilt = head + like[_HEAD_BYTES - length : -_TAIL_BYTES] + tail
    return rebuilt if zlib.crc32(rebuilt) == crc else None


def _upload_buffer(repl: Repl, data: bytes) -> None:
    repl.call(agent.allocate_buffer, len(data))
    for offset in range(0, len(data), _UPLOAD_PIECE_BYTES):
        piece = data[offset : offset + _UPLOAD_PIECE_BYTES]
        repl.call(agent.receive_piece, offset, base64.b64encode(piece).decode())
