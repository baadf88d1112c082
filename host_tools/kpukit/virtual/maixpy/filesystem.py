"""/flash and /sd. They live in memory; a folder of the PC's can show through either, and is never written to."""

import io
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kpukit.device import flashmap
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.halts import on_host
from kpukit.virtual.maixpy.arguments import buffer_of, bytes_in, integer, os_error, string
from kpukit.virtual.maixpy.memory import Heap

CAPACITY = {"/flash": len(flashmap.FILES), "/sd": 2**32}
_ENOSPC = 28  # which has no name on the board
_WRITING_MODES = frozenset("wxa+")


def mount_of(path: str) -> str:
    """The first part of a whole path, such as "/sd"."""
    return "/" + path.split("/")[1]


class Filesystem:
    """The board's files. Paths may be relative to `cwd`, and failures raise the board's OSError.

    Attributes:
        cwd: The current folder.
        made_folders: The folders that a script has made.
    """

    def __init__(self, board: SimulatedBoard) -> None:
        self._board = board
        self.files = board.files
        self.cwd = "/flash"
        self.made_folders: set[str] = set()
        self._removed: set[str] = set()  # hides the files of the PC's folders

    @property
    def mounts(self) -> list[str]:
        """The mount points that are there now."""
        return ["/flash", "/sd"] if self._board.sd else ["/flash"]

    def resolve(self, path: object) -> str:
        """The whole path, with no dots and one slash at its start."""
        joined = posixpath.join(self.cwd, string(path))
        return "/" + posixpath.normpath(joined).lstrip("/")

    def is_file(self, path: str) -> bool:
        """Whether there is a file at `path`."""
        path = self.resolve(path)
        if mount_of(path) not in self.mounts:
            return False
        if path in self.files:
            return True
        host_path = self._host_path(path)
        return host_path is not None and host_path.is_file()

    def is_folder(self, path: str) -> bool:
        """Whether there is a folder at `path`."""
        path = self.resolve(path)
        if mount_of(path) not in self.mounts:
            return path == "/"
        if path in self.mounts or path in self.made_folders:
            return True
        if any(name.startswith(f"{path}/") for name in self.files):
            return True
        host_path = self._host_path(path)
        return host_path is not None and host_path.is_dir()

    def listing(self, path: str) -> list[str]:
        """The sorted names in a folder."""
        if not self.is_folder(path):
            raise self._absence(path)
        prefix = self.resolve(path).rstrip("/") + "/"
        paths = set(self.mounts) if prefix == "/" else {*self.files, *self.made_folders}
        host_path = self._host_path(prefix)
        if host_path and host_path.is_dir():
            on_the_pc = {prefix + child.name for child in host_path.iterdir()}
            paths |= on_the_pc - self._removed
        below = [each.removeprefix(prefix) for each in paths if each.startswith(prefix)]
        if prefix == "/flash/":  # SPIFFS is flat, so it lists each file by its whole name
            return sorted(below)
        return sorted({each.split("/")[0] for each in below})

    def free(self, mount: str) -> int:
        """The bytes left on a mount point. The PC's files take none."""
        sizes = [len(data) for path, data in self.files.items() if mount_of(path) == mount]
        return CAPACITY[mount] - sum(sizes)

    def read(self, path: str) -> bytes:
        """The whole of a file."""
        if not self.is_file(path):
            raise self._absence(path)
        path = self.resolve(path)
        host_path = self._host_path(path)
        if host_path and path not in self.files:
            with on_host():
                return host_path.read_bytes()
        return self.files[path]

    def write(self, path: str, data: bytes) -> None:
        """Make or replace a file."""
        path = self.resolve(path)
        mount = mount_of(path)
        if mount not in self.mounts or self.is_folder(path):
            raise self._absence(path)
        # SPIFFS is flat: there a slash is just part of a name.
        if mount == "/sd" and not self.is_folder(posixpath.dirname(path)):
            raise os_error("ENOENT")
        growth = len(data) - len(self.files.get(path, b""))
        if growth > self.free(mount):
            raise OSError(_ENOSPC)
        self.files[path] = data

    def remove(self, path: str) -> None:
        """Delete a file, or hide it if it is the PC's."""
        if not self.is_file(path):
            raise self._absence(path)
        path = self.resolve(path)
        self.files.pop(path, None)
        self._removed.add(path)

    def open(self, path: str, mode: str, heap: Heap) -> "File":
        """Open a file for a script. What it reads at one time must fit in `heap`."""
        path = self.resolve(path)
        can_append_to_nothing = mount_of(path) == "/sd"  # on SPIFFS, appending does not create the file
        appends_to_nothing = "a" in mode and can_append_to_nothing and not self.is_file(path)
        if "w" in mode or "x" in mode or appends_to_nothing:
            self.write(path, b"")
        return File(self, path, mode, heap)

    def _absence(self, path: str) -> OSError:
        """The error for a path at which there is nothing."""
        has_drive = mount_of(self.resolve(path)) in self.mounts
        return os_error("ENOENT" if has_drive else "ENODEV")

    def _host_path(self, path: str) -> Path | None:
        mount = mount_of(path)
        if mount not in self._board.folders or path in self._removed:
            return None
        return self._board.folders[mount] / path.removeprefix(mount).lstrip("/")


class File:
    """What `open` gives. As on the board, text is UTF-8 with its line ends untouched. No write is held back."""

    def __init__(self, filesystem: Filesystem, path: str, mode: str, heap: Heap) -> None:
        self._filesystem = filesystem
        self._path = path
        self._mode = mode
        self._heap = heap
        self._stream = io.BytesIO(filesystem.read(path))
        if "a" in mode:
            self._stream.seek(0, io.SEEK_END)

    def read(self, size: int = -1, /) -> Any:
        return self._loaded(self._open_stream().read(size))

    def readline(self, size: int = -1, /) -> Any:
        return self._loaded(self._open_stream().readline(size))

    def readlines(self) -> list[Any]:
        return list(self)

    def readinto(self, target: Any, size: int | None = None, /) -> int:
        return self._open_stream().readinto(bytes_in(target)[:size])

    def write(self, data: object, /) -> int:
        if _WRITING_MODES.isdisjoint(self._mode):
            raise os_error("EIO" if mount_of(self._path) == "/flash" else "EACCES")
        count = self._open_stream().write(buffer_of(data))
        self._filesystem.write(self._path, self._stream.getvalue())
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
        return self

    def __next__(self) -> Any:
        return self._loaded(next(self._open_stream()))

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open_stream(self) -> io.BytesIO:
        if self._stream.closed:
            raise os_error("EINVAL")
        return self._stream

    def _loaded(self, data: bytes) -> bytes | str:
        self._heap.claim(len(data))
        return data if "b" in self._mode else string(data)
