"""Public files that kpukit fetches once, checks by their hash, and keeps in its cache."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter

MIRROR_VARIABLE = "KPUKIT_MIRROR"  # the address of a web folder that holds the same files, under the same names
TIMEOUT_SECONDS = 5  # of silence. A school's network may drop packets, and never refuse them
_PIECE_BYTES = 16 << 10


class DownloadFailed(KpukitError):
    """A file could not be fetched, or is not the right one. The caller adds the next step to the message."""


@dataclass(frozen=True)
class Download:
    """A file on the internet.

    Attributes:
        title: What a message calls it, such as "the ImageNet weights".
        url: Where its makers keep it.
        sha256: Its hash, in hexadecimal.
        size: Its length in bytes.
    """

    title: str
    url: str
    sha256: str
    size: int

    @property
    def name(self) -> str:
        """The file's name."""
        return self.url.rpartition("/")[2]

    @property
    def source(self) -> str:
        """The address that is used: the mirror's if one is set, and otherwise `url`."""
        mirror = os.environ.get(MIRROR_VARIABLE)
        return f"{mirror.rstrip('/')}/{self.name}" if mirror else self.url


def fetch(download: Download, path: Path, reporter: Reporter = SILENT) -> Path:
    """Download a file, unless `path` holds it already. It appears there only when it is whole and its hash is right.

    Args:
        download: What to fetch.
        path: Its place in the cache.
        reporter: Is told of the size and the progress.

    Returns:
        `path`.

    Raises:
        DownloadFailed: If the server cannot be reached or gives another file, or the cache cannot be written in.
    """
    import pooch

    def transfer(url: str, scratch: str, _registry: object) -> None:
        title = f"Downloading {download.title} ({download.size / 1e6:.1f} MB)"
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=_PIECE_BYTES)
        with reporter.task(title, download.size) as progress, open(scratch, "wb") as file:
            downloader(url, _MeteredFile(file, download.size, progress), None)

    pooch.get_logger().setLevel(logging.WARNING)  # or it prints
    failure = f"Could not get {download.title} from {download.source}"
    try:
        pooch.retrieve(download.source, f"sha256:{download.sha256}", path.name, path.parent, downloader=transfer)
    except OSError as error:
        raise DownloadFailed(f"{failure} ({_first_cause(error)}).") from error
    except ValueError as error:
        raise DownloadFailed(f"{failure} (what is there fails its checksum).") from error
    return path


class _MeteredFile:
    """A file being downloaded, which tells of its progress and stops a server that sends more than it should."""

    def __init__(self, file: BinaryIO, size: int, progress: Callable[[float], None]) -> None:
        self._file = file
        self._size = size
        self._progress = progress

    def write(self, piece: bytes) -> None:
        self._file.write(piece)
        if self._file.tell() > self._size:
            raise ValueError("the file is too long")
        self._progress(self._file.tell())

    def flush(self) -> None:
        self._file.flush()


def _first_cause(error: BaseException) -> BaseException:
    """Such as "timed out", which the HTTP libraries wrap in several lines of their own."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error
