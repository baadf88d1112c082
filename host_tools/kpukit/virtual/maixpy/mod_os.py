"""`uos`."""

import random
from collections import namedtuple
from collections.abc import Iterator

from kpukit.device import flashmap
from kpukit.virtual.maixpy.arguments import integer, os_error
from kpukit.virtual.maixpy.binding import Members, Part, public
from kpukit.virtual.maixpy.filesystem import CAPACITY, mount_of
from kpukit.virtual.maixpy.state import BoardState, version_text

FOLDER_MODE, _FILE_MODE = 0x4000, 0x8000
_LONGEST_NAME = 128


def members(board: BoardState) -> Members:
    """What `import uos` gives."""
    return public(Os(board))


class Uname(namedtuple("Uname", "sysname nodename release version machine")):
    """What `uname` gives. It prints with no class name."""

    def __repr__(self) -> str:
        return super().__repr__().removeprefix("Uname")


class Os(Part):
    """The functions of `uos`. Only the SD card has folders."""

    def __init__(self, board: BoardState) -> None:
        super().__init__(board)
        self._files = board.filesystem
        self._random = random.Random(0)

    def uname(self) -> Uname:
        release = version_text(self._board.version)
        return Uname("MaixPy", "MaixPy", release, f"v{release} on 2000-01-01", "Sipeed_M1 with kendryte-k210")

    def urandom(self, count: int, /) -> bytes:
        return self._random.randbytes(integer(count))

    def getcwd(self) -> str:
        return self._files.cwd

    def chdir(self, path: str, /) -> None:
        if not self._files.is_folder(path):
            raise os_error("ENOENT")
        self._files.cwd = self._files.resolve(path)

    def listdir(self, path: str = "", /) -> list[str]:
        return self._files.listing(path)

    def ilistdir(self, path: str = "", /) -> Iterator[tuple[str, int, int, int]]:
        entries = []
        for name in self.listdir(path):
            mode, size = self._mode_and_size(f"{path or '.'}/{name}")
            entries.append((name, mode, 0, size))
        return iter(entries)

    def stat(self, path: str, /) -> tuple[int, ...]:
        mode, size = self._mode_and_size(path)
        return (mode, 0, 0, 0, 0, 0, size, 0, 0, 0)

    def statvfs(self, path: str, /) -> tuple[int, ...]:
        mount = self._mount_of(path)
        if mount not in self._files.mounts:
            raise os_error("ENODEV")
        block_bytes = flashmap.SECTOR
        blocks = CAPACITY[mount] // block_bytes
        free_blocks = self._files.free(mount) // block_bytes
        return (block_bytes, block_bytes, blocks, free_blocks, free_blocks, 0, 0, 0, 0, _LONGEST_NAME)

    def remove(self, path: str, /) -> None:
        self._files.remove(path)

    def rename(self, old: str, new: str, /) -> None:
        data = self._files.read(old)
        if self._mount_of(old) != self._mount_of(new):
            raise os_error("EPERM")
        self._files.remove(old)
        self._files.write(new, data)

    def mkdir(self, path: str, /) -> None:
        path = self._folder_path(path)
        if self._files.is_folder(path) or self._files.is_file(path):
            raise os_error("EEXIST")
        if not self._files.is_folder(f"{path}/.."):
            raise os_error("ENOENT")
        self._files.made_folders.add(path)

    def rmdir(self, path: str, /) -> None:
        path = self._folder_path(path)
        if self.listdir(path):
            raise os_error("EACCES")
        self._files.made_folders.discard(path)

    def mount(self, drive: object, path: str, /) -> None:
        """Only for a script's own object, with `stat` and `open`, such as kpukit's firmware mounts for an app."""
        if path in self._board.script_drives or path in self._files.mounts:
            raise os_error("EPERM")
        self._board.script_drives[path] = drive

    def umount(self, path: str, /) -> None:
        if self._board.script_drives.pop(path, None) is None:
            raise os_error("EINVAL")

    def sync(self) -> None:
        """There is nothing to wait for: what was written is already stored."""

    def _mode_and_size(self, path: str) -> tuple[int, int]:
        if self._files.is_folder(path):
            return FOLDER_MODE, 0
        return _FILE_MODE, len(self._files.read(path))

    def _mount_of(self, path: str) -> str:
        return mount_of(self._files.resolve(path))

    def _folder_path(self, path: str) -> str:
        """The whole path, if a folder may be made or removed there."""
        if self._mount_of(path) == "/flash":
            raise NotImplementedError("SPIFFS not support")
        return self._files.resolve(path)
