"""/flash and /sd. They live in memory; a folder of the PC's can show through either, and is never written to."""

import io
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kpukit.device import flashmap
from kpukit.virtual.maixpy.binding import buffer_of, integer, os_error, string
from kpukit.virtual.maixpy.halts import on_host

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

CAPACITY = {"/flash": len(flashmap.FILES), "/sd": 2**32}
ENOSPC = 28


def mount_of(path: str) -> str:
    return "/" + path.split("/")[1]


class Filesystem:
    """Paths may be relative to the board's current directory."""

    def __init__(self, board: "Board") -> None:
        self._board = board
        self.host_folders: dict[str, Path] = {}  # by mount point
        self.made_folders: set[str] = set()
        self._removed: set[str] = set()

    @property
    def mounts(self) -> list[str]:
        return ["/flash", "/sd"] if self._board.sd else ["/flash"]

    def resolve(self, path: object) -> str:
        return "/" + posixpath.normpath(posixpath.join(self._board.cwd, string(path))).lstrip("/")

    def is_file(self, path: str) -> bool:
        path = self.resolve(path)
        if mount_of(path) not in self.mounts:
            return False
        return path in self._board.files or bool((host := self._on_host(path)) and host.is_file())

    def is_folder(self, path: str) -> bool:
        path = self.resolve(path)
        if mount_of(path) not in self.mounts:
            return path == "/"
        return (
            path in {*self.mounts, *self.made_folders}
            or any(name.startswith(f"{path}/") for name in self._board.files)
            or bool((host := self._on_host(path)) and host.is_dir())
        )

    def listing(self, path: str) -> list[str]:
        if not self.is_folder(path):
            raise os_error("ENOENT")
        prefix = self.resolve(path).rstrip("/") + "/"
        paths = {*self._board.files, *self.made_folders} if prefix != "/" else set(self.mounts)
        if (host := self._on_host(prefix)) and host.is_dir():
            paths |= {prefix + child.name for child in host.iterdir()} - self._removed
        return sorted({name.removeprefix(prefix).split("/")[0] for name in paths if name.startswith(prefix)})

    def free(self, mount: str) -> int:
        return CAPACITY[mount] - sum(len(data) for name, data in self._board.files.items() if mount_of(name) == mount)

    def read(self, path: str) -> bytes:
        if not self.is_file(path):
            raise os_error("ENOENT")
        path = self.resolve(path)
        if path not in self._board.files and (host := self._on_host(path)):
            with on_host():
                return host.read_bytes()
        return self._board.files[path]

    def write(self, path: str, data: bytes) -> None:
        path = self.resolve(path)
        mount = mount_of(path)
        if mount not in self.mounts or self.is_folder(path):
            raise os_error("ENOENT")
        # SPIFFS is flat: there a slash is just part of a name.
        if mount == "/sd" and not self.is_folder(posixpath.dirname(path)):
            raise os_error("ENOENT")
        if len(data) - len(self._board.files.get(path, b"")) > self.free(mount):
            raise OSError(ENOSPC)
        self._board.files[path] = data

    def remove(self, path: str) -> None:
        if not self.is_file(path):
            raise os_error("ENOENT")
        self._board.files.pop(self.resolve(path), None)
        self._removed.add(self.resolve(path))

    def open(self, file: str, mode: str = "r", buffering: int = -1, encoding: str | None = None) -> "File":
        path = self.resolve(file)
        # On SPIFFS, appending does not create the file.
        if "w" in mode or "x" in mode or ("a" in mode and mount_of(path) == "/sd" and not self.is_file(path)):
            self.write(path, b"")
        return File(self._board, path, mode)

    def _on_host(self, path: str) -> Path | None:
        mount = mount_of(path)
        if mount not in self.host_folders or path in self._removed:
            return None
        return self.host_folders[mount] / path.removeprefix(mount).lstrip("/")


class File:
    """An open file. As on the board, text is UTF-8 with its line ends untouched. No write is held back."""

    def __init__(self, board: "Board", path: str, mode: str) -> None:
        self._board, self._path, self._mode = board, path, mode
        self._stream = io.BytesIO(board.filesystem.read(path))
        if "a" in mode:
            self._stream.seek(0, io.SEEK_END)

    def read(self, size: int = -1, /) -> Any:
        return self._loaded(self._open_stream().read(size))

    def readline(self, size: int = -1, /) -> Any:
        return self._loaded(self._open_stream().readline(size))

    def readlines(self) -> list[Any]:
        return list(self)

    def readinto(self, target: Any, size: int | None = None, /) -> int:
        return self._open_stream().readinto(buffer_of(target).cast("B")[:size])

    def write(self, data: object, /) -> int:
        if not set(self._mode) & set("wxa+"):
            raise os_error("EACCES")
        count = self._open_stream().write(buffer_of(data))
        self._board.filesystem.write(self._path, self._stream.getvalue())
        return count

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return self._open_stream().seek(integer(offset), whence)

    def tell(self) -> int:
        return self._open_stream().tell()

    def flush(self) -> None:
        self._open_stream()

    def close(self) -> None:
        self._stream.close()

    def __iter__(self) -> Iterator[Any]:
        return map(self._loaded, self._open_stream())

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open_stream(self) -> io.BytesIO:
        if self._stream.closed:
            raise os_error("EINVAL")
        return self._stream

    def _loaded(self, data: bytes) -> bytes | str:
        self._board.gc_heap.claim(len(data))
        return data if "b" in self._mode else string(data)
