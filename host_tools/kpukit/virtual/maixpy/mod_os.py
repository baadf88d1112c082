"""`uos`."""

import random
from collections import namedtuple
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kpukit.device import flashmap
from kpukit.virtual.maixpy.binding import Part, integer, os_error, public, unsimulated
from kpukit.virtual.maixpy.filesystem import CAPACITY, mount_of

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

FOLDER_MODE, FILE_MODE = 0x4000, 0x8000


class Uname(namedtuple("Uname", "sysname nodename release version machine")):
    def __repr__(self) -> str:
        return super().__repr__().removeprefix("Uname")


class Os(Part):
    def __init__(self, board: "Board") -> None:
        super().__init__(board)
        self._files = board.filesystem
        self._random = random.Random(0)

    def uname(self) -> Uname:
        release = ".".join(map(str, self._board.version))
        return Uname("MaixPy", "MaixPy", release, f"v{release} on 2000-01-01", "Sipeed_M1 with kendryte-k210")

    def urandom(self, count: int, /) -> bytes:
        return self._random.randbytes(integer(count))

    def getcwd(self) -> str:
        return self._board.cwd

    def chdir(self, path: str, /) -> None:
        if not self._files.is_folder(path):
            raise os_error("ENOENT")
        self._board.cwd = self._files.resolve(path)

    def listdir(self, path: str = "", /) -> list[str]:
        return self._files.listing(path)

    def ilistdir(self, path: str = "", /) -> Iterator[tuple[str, int, int, int]]:
        found = {name: self.stat(f"{path or '.'}/{name}") for name in self.listdir(path)}
        return iter([(name, status[0], 0, status[6]) for name, status in found.items()])

    def stat(self, path: str, /) -> tuple[int, ...]:
        mode, size = (FOLDER_MODE, 0) if self._files.is_folder(path) else (FILE_MODE, len(self._files.read(path)))
        return (mode, 0, 0, 0, 0, 0, size, 0, 0, 0)

    def statvfs(self, path: str, /) -> tuple[int, ...]:
        mount, block = mount_of(self._files.resolve(path)), flashmap.SECTOR
        if mount not in self._files.mounts:
            raise os_error("ENODEV")
        free = self._files.free(mount) // block
        return (block, block, CAPACITY[mount] // block, free, free, 0, 0, 0, 0, 128)

    def remove(self, path: str, /) -> None:
        self._files.remove(path)

    def rename(self, old: str, new: str, /) -> None:
        data, mount = self._files.read(old), mount_of(self._files.resolve(old))
        if mount != mount_of(self._files.resolve(new)):
            raise os_error("EPERM")
        self._files.remove(old)
        self._files.write(new, data)

    def mkdir(self, path: str, /) -> None:
        path = self._on_card(path)
        if self._files.is_folder(path) or self._files.is_file(path):
            raise os_error("EEXIST")
        if not self._files.is_folder(f"{path}/.."):
            raise os_error("ENOENT")
        self._files.made_folders.add(path)

    def rmdir(self, path: str, /) -> None:
        if self.listdir(path := self._on_card(path)):
            raise os_error("EACCES")
        self._files.made_folders.discard(path)

    def sync(self) -> None:
        """There is nothing to wait for: what was written is already stored."""

    def _on_card(self, path: str) -> str:
        if mount_of(path := self._files.resolve(path)) == "/flash":
            raise NotImplementedError("SPIFFS not support")
        return path


def members(board: "Board") -> dict[str, Any]:
    return public(Os(board)) | unsimulated("uos", "mount umount flash_format dupterm set_REPLio VfsSpiffs VfsFat")
