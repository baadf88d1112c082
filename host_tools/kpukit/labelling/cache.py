"""Keeping each picture's candidates on disk, so that the large model looks at a picture only once."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from threading import Lock

import numpy as np

from kpukit.core.errors import UnreadablePicture
from kpukit.core.files import cache_dir, file_digest, remove_unused, write_atomically
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import Reporter, counted
from kpukit.labelling.candidates import Candidates, Finder
from kpukit.media.pictures import read_picture

_KEPT_DAYS = 30  # after a picture's last use
_BOX, _SHIFT, _SCALE, _EMBEDDING = slice(0, 4), 4, 5, slice(6, None)  # the columns of a stored table


class CandidateCache:
    """The candidates of many pictures. Indexing by a picture's path reads them, so they never all fill memory.

    Args:
        finder: The model that makes them.
    """

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._folder = cache_dir() / "candidates" / finder.identity
        self._files: dict[Path, Path] = {}
        self._writing = Lock()  # copies of a picture share a file, which Windows lets only one thread replace at a time

    def fill(self, pictures: Sequence[Path], reporter: Reporter) -> None:
        """Let the model look at those pictures that it has not seen. Each is saved at once, so Ctrl-C loses none.

        Args:
            pictures: Their files. One that cannot be decoded is left out of the cache.
            reporter: Hears of the progress, and is warned of each that is left out.
        """
        for picture, digest in zip(pictures, on_all_cores(file_digest, pictures), strict=True):
            self._files[picture] = self._folder / f"{digest}.npy"
        unseen = [picture for picture in pictures if not _is_whole(self._files[picture])]
        for seen in set(pictures) - set(unseen):
            os.utime(self._files[seen])
        remove_unused(self._folder, _KEPT_DAYS)
        if not unseen:
            return
        if len(unseen) < len(pictures):
            reporter.say(f"The model has seen {counted(len(pictures) - len(unseen), 'picture')} of these before.")
        try:
            with reporter.task(f"Looking at {counted(len(unseen), 'picture')}", len(unseen)) as advance:
                for done, error in enumerate(on_all_cores(self._look_at, unseen), 1):
                    if error:
                        reporter.warn(str(error))
                        del self._files[error.path]
                    advance(done)
        except KeyboardInterrupt:
            reporter.say("Stopped. The same command carries on from here.")
            raise

    def __contains__(self, picture: Path) -> bool:
        return picture in self._files

    def __getitem__(self, picture: Path) -> Candidates:
        table = np.load(self._files[picture]).astype(np.float32)
        return Candidates(table[:, _BOX], table[:, _EMBEDDING], table[:, _SHIFT], table[:, _SCALE])

    def _look_at(self, picture: Path) -> UnreadablePicture | None:
        try:
            found = self._finder.look(read_picture(picture, self._finder.input_size))
        except UnreadablePicture as error:
            return error
        content = io.BytesIO()
        np.save(content, np.column_stack([found.xyxy, found.shifts, found.scales, found.embeddings]).astype(np.float16))
        with self._writing:
            write_atomically(self._files[picture], content.getvalue())
        return None


def _is_whole(file: Path) -> bool:
    """A power cut can leave a file that is empty or short."""
    try:
        return np.load(file, mmap_mode="r").ndim == 2
    except (OSError, ValueError, EOFError):
        return False
