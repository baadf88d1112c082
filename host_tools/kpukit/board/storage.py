"""Files on the board: reading them, and replacing them without ever losing what the user had."""

import base64
import zlib
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from kpukit.board.repl import Repl
from kpukit.core.errors import KpukitError
from kpukit.core.files import write_atomically
from kpukit.core.progress import Reporter
from kpukit.onboard import agent

PIECE_DOWN = 2048
_PIECE_UP = 900  # in base 64 and inside its request, under the board's 2 KiB receive buffer
_UNFINISHED = "kpukit.new"


def fetch_piece(repl: Repl, offset: int) -> bytes:
    return base64.b64decode(repl.call(agent.send_piece, offset, PIECE_DOWN))


def fetch_held(repl: Repl, ends_like: bytes = b"") -> bytes:
    """Fetching stops early once the CRC shows that the rest is the end of `ends_like`."""
    length, crc = repl.call(agent.checksum_buffer)
    fetched = b""
    for offset in range(0, length, PIECE_DOWN):
        guess = fetched + ends_like[offset - length :]
        if (len(guess), zlib.crc32(guess)) == (length, crc):
            return guess
        fetched += fetch_piece(repl, offset)
    return fetched


def holds_bytes(repl: Repl, data: bytes) -> bool:
    return repl.call(agent.checksum_buffer) == [len(data), zlib.crc32(data)]


def save_backup(backups: Path, origin: str, content: bytes, reporter: Reporter) -> None:
    """Keep a copy on the PC. The CRC in its name keeps it from replacing any other."""
    path = backups / f"{zlib.crc32(content):08x}{origin.replace('/', '-')}"
    write_atomically(path, content)
    reporter.say(f"Saved the earlier {origin} as {path}")


def spare_name(name: str, present: Iterable[str]) -> str:
    """Find a name under which a file is kept, but neither run nor loaded.

    Args:
        name: The file's name, in lower case.
        present: The names in its folder, whose case is ignored.

    Returns:
        The first of NAME.off1, NAME.off2 and so on that is free.
    """
    taken = {each.lower() for each in present}
    return next(spare for number in count(1) if (spare := f"{name}.off{number}") not in taken)


class Drive:
    """/flash or /sd."""

    def __init__(self, repl: Repl, folder: str) -> None:
        self._repl, self.folder = repl, folder

    def find(self, name: str) -> str | None:
        """The file's name as it is stored, if it exists. The card's FAT ignores case, and SPIFFS does not."""
        found = self._repl.call(agent.find_files, self.folder, [name])
        return next((each for each in found if (each.lower() if self.folder == "/sd" else each) == name), None)

    def read(self, name: str, ends_like: bytes = b"") -> bytes:
        self._repl.call(agent.read_file, f"{self.folder}/{name}")
        return fetch_held(self._repl, ends_like)

    def write(self, name: str, content: bytes) -> None:
        """Write under another name, check, and only then rename, so that `name` is never half a file."""
        packed = zlib.compress(content, 9)
        self._repl.call(agent.allocate_buffer, len(packed))
        for offset in range(0, len(packed), _PIECE_UP):
            self._repl.call(agent.receive_piece, offset, base64.b64encode(packed[offset : offset + _PIECE_UP]).decode())
        self._repl.call(agent.write_file, f"{self.folder}/{_UNFINISHED}")
        self._repl.call(agent.read_file, f"{self.folder}/{_UNFINISHED}")
        if not holds_bytes(self._repl, content):
            raise KpukitError(
                f"{self.folder} did not store {name} correctly, so nothing there was replaced. "
                "It may be full or worn out: free some space, or take the SD card out, and try again."
            )
        self._repl.call(agent.rename_file, self.folder, _UNFINISHED, name)

    def set_aside(self, name: str) -> str | None:
        """Rename the file, if it exists, to a free name that nothing runs or loads. Gives its new path."""
        stored = self.find(name)
        if stored is None:
            return None
        spare = spare_name(name, self._repl.call(agent.find_files, self.folder, [name]))
        self._repl.call(agent.rename_file, self.folder, stored, spare)
        return f"{self.folder}/{spare}"


def drives(repl: Repl) -> list[Drive]:
    """/flash, then /sd if a card is in. The board runs its scripts from the last."""
    return [Drive(repl, "/flash"), *(Drive(repl, "/sd") for _ in repl.call(agent.find_files, "/", ["sd"]))]
