"""The one rule for writing: never destroy what kpukit did not make, nor a good result before its replacement exists.

Every command that writes where a user says picks one of these, and calls it before any long work:

- Files that the same job may write again, such as a package or drawn pictures: `Outputs`.

      outputs = Outputs(out.parent, ("pack", source.resolve()), overwrite=overwrite)
      outputs.check(out.name)  # at once
      outputs.write(out.name, content)  # when the replacement exists

- A folder that is of no use unless it is whole, such as a data set: `with whole_folder(out) as scratch`.
- A folder that is worked in for a long time, such as a run: `numbered_folder` to find one, and `locked` to hold it.
- A file among the user's own, such as a label file or a photograph: `write_new`.
- A place that must not be part of the data that is being read: `check_outside`.

`replacing`, `write_atomically` and `write_text` ask nothing, so they are only for places that kpukit already holds.
Whatever is unfinished has a name that starts with a dot, which the data loader passes over.
"""

import hashlib
import json
import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs
from filelock import FileLock, Timeout

from kpukit.core.errors import KpukitError

LOCK = ".kpukit-lock"
_DIGEST_LETTERS = 24
_UNFINISHED = ".kpukit-unfinished"
_KEPT_OF_NAME = 50  # characters of a file's name in its scratch file's, which must not grow too long for the system
_RECEIPT_DAYS = 365  # for which a folder's receipts are kept after they were last read
_SPARE_RECEIPTS = 100  # for files that were since replaced or deleted
_DAY_SECONDS = 24 * 60 * 60


class _Receipt(NamedTuple):
    """Proof that a job wrote a file: a digest of the job, and one of what it wrote."""

    job: str
    content: str


def cache_dir() -> Path:
    """The folder for what can be made again, such as the compiler. `KPUKIT_CACHE` moves it."""
    chosen = os.environ.get("KPUKIT_CACHE")
    return Path(chosen) if chosen else platformdirs.user_cache_path("kpukit", appauthor=False)


def remove_unused(folder: Path, days: float) -> None:
    """Delete what has lain unused in one of the cache's folders. Call `os.utime` on an entry each time it is used.

    Args:
        folder: A folder in `cache_dir`, which need not exist.
        days: How long an entry is kept after its last use.
    """
    oldest_kept = time.time() - days * _DAY_SECONDS
    for entry in list(folder.glob("*")):
        with suppress(OSError):  # another kpukit may be tidying too
            if entry.stat().st_mtime >= oldest_kept:
                continue
            if entry.is_dir():
                shutil.rmtree(entry.rename(entry.with_suffix(".old")))  # so that half of it never passes for the whole
            else:
                entry.unlink()


def file_digest(path: Path) -> str:
    """A short name for a file that follows from its content, so that it survives moving and renaming."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LETTERS]


class Outputs:
    """The files that one job writes in a folder, which may also hold the user's own.

    A file is replaced only if its receipt proves that the same job wrote it and that nobody has changed it since.

    Args:
        folder: Where the files go. It is made when the first is written.
        job: Words and paths that say what is being done. For a good result, such as a model, include the resolved
            inputs, so that only the same command replaces it. For what is disposable, the command's name is enough.
        overwrite: Whether the user has said that any file may be replaced. None if the command has no such option.
        expendable: Tells whether a file with no receipt may go all the same, such as one with the same weights.
    """

    def __init__(
        self,
        folder: Path,
        job: object,
        *,
        overwrite: bool | None = False,
        expendable: Callable[[Path], bool] | None = None,
    ) -> None:
        self.folder = folder
        self._job = _digest(json.dumps(job, default=str).encode())
        self._overwrite = overwrite
        self._expendable = expendable
        self._receipts = _read_receipts(folder)
        self._forget_old_receipts()
        self._receipts_lock = threading.Lock()

    def check(self, *names: str) -> None:
        """Make sure that the folder, and these files in it, can be written without loss.

        Raises:
            KpukitError: If one is in the way, or the folder cannot be written in.
        """
        check_writable(self.folder)
        for name in names:
            path = self.folder / name
            if path.is_dir():
                raise KpukitError(f"{path} is a folder. Give the name of a file.")
            if os.path.lexists(path) and not self._may_replace(path):
                other_way = "move it away" if self._overwrite is None else "add `overwrite=True` to replace it"
                raise KpukitError(
                    f"{path} already exists, and this command did not make it. Save somewhere else, or {other_way}."
                )

    def write(self, name: str, content: bytes) -> Path:
        """Write a whole file and its receipt.

        Returns:
            The file's path.

        Raises:
            KpukitError: As `check` does, since a file may have appeared in the meantime.
        """
        self.check(name)
        receipt = _Receipt(self._job, _digest(content))
        with replacing(self.folder / name) as scratch:
            scratch.write_bytes(content)
            if receipt not in self._receipts[name]:  # first, so that the file is never there without it
                self._add_receipt(name, receipt)
        return self.folder / name

    def clear(self) -> None:
        """Delete what this job wrote here before, and nothing else. Hold the folder with `locked` meanwhile."""
        for name in list(self._receipts):
            if self._wrote(self.folder / name):
                (self.folder / name).unlink()
                del self._receipts[name]
        self._save_receipts()

    def _forget_old_receipts(self) -> None:
        """Keep the cache from growing for ever: drop those of long unused folders, and of files that are gone."""
        if not self._receipts:
            remove_unused(receipts_file(self.folder).parent, _RECEIPT_DAYS)
            return
        files = os.listdir(self.folder) if self.folder.is_dir() else []
        if sum(map(len, self._receipts.values())) > 2 * len(files) + _SPARE_RECEIPTS:
            for name, receipts in self._receipts.items():
                content = _digest_of_file(self.folder / name)
                self._receipts[name] = {receipt for receipt in receipts if receipt.content == content}
            self._save_receipts()

    def _save_receipts(self) -> None:
        kept = []
        for name, receipts in self._receipts.items():
            kept += [_receipt_line(name, receipt) for receipt in sorted(receipts)]
        with suppress(OSError):
            write_atomically(receipts_file(self.folder), "".join(kept).encode())

    def _add_receipt(self, name: str, receipt: _Receipt) -> None:
        self._receipts[name].add(receipt)
        path = receipts_file(self.folder)
        with self._receipts_lock, suppress(OSError):  # with no receipt, the file is kept as if it were the user's
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="ascii") as receipts:
                receipts.write(_receipt_line(name, receipt))

    def _may_replace(self, path: Path) -> bool:
        if self._overwrite or self._wrote(path):
            return True
        return self._expendable is not None and path.is_file() and self._expendable(path)

    def _wrote(self, path: Path) -> bool:
        receipts = self._receipts.get(path.name)
        if not receipts:
            return False
        return (self._job, _digest_of_file(path)) in receipts


def outputs_in(folder: Path) -> set[str]:
    """The names of the files in a folder that `Outputs` wrote and nobody has changed. They are results, not data."""
    unchanged = set()
    for name, receipts in _read_receipts(folder).items():
        content = _digest_of_file(folder / name)
        if any(receipt.content == content for receipt in receipts):
            unchanged.add(name)
    return unchanged


def receipts_file(folder: Path) -> Path:
    """The list of what `Outputs` wrote in a folder: a line of JSON for each file, with its name, job and content.

    It is in the cache, so that a folder of results holds results alone.
    """
    return cache_dir() / "receipts" / _digest(os.fsencode(folder.resolve()))


def check_writable(folder: Path) -> None:
    """Make sure that a folder can be written in, or made, without making it.

    Raises:
        KpukitError: If a file is in the way, or the system would not allow it.
    """
    places = [folder, *folder.absolute().parents]
    nearest = next(filter(os.path.lexists, places))
    if not nearest.is_dir():
        raise KpukitError(f"{nearest} is a file, so nothing can be saved in it. Give a folder.")
    if not os.access(nearest, os.W_OK):
        raise KpukitError(f"You may not write in {nearest}. Save somewhere else.")


def check_outside(out: Path, *sources: Path) -> None:
    """Make sure that `out` is in none of the folders that are being read.

    Raises:
        KpukitError: If it is one of them or inside one, by any link.
    """
    for source in sources:
        if out.resolve().is_relative_to(source.resolve()):
            raise KpukitError(f"{out} is inside {source}, where it would be read as part of it. Give a folder outside.")


def check_new_folder(out: Path) -> None:
    """Make sure that `whole_folder` can make `out`.

    Raises:
        KpukitError: If it is a file, holds anything, or cannot be made.
    """
    is_empty_folder = out.is_dir() and set(os.listdir(out)) <= {_UNFINISHED}
    if out.exists() and not is_empty_folder:
        raise KpukitError(f"{out} already exists and is not an empty folder. Give a new one.")
    check_writable(out)


@contextmanager
def whole_folder(out: Path) -> Iterator[Path]:
    """Make a folder that appears whole or not at all, even if the process is killed.

    Args:
        out: A folder that is new or empty.

    Yields:
        A hidden folder to fill, which becomes `out` if the block succeeds. The next try clears up after a killed one.

    Raises:
        KpukitError: If `out` holds anything, or another process is making it.
    """
    check_new_folder(out)
    target = out.resolve()
    in_place = target.exists() and not _can_be_swapped(target)
    staging = target / _UNFINISHED if in_place else target.with_name(f".{target.name}{_UNFINISHED}")
    scratch = staging / _UNFINISHED  # hidden twice, so that not even the staging folder loads as a data set
    with _holding(staging, out):
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            yield scratch
            check_new_folder(out)
            if in_place:
                for child in list(scratch.iterdir()):
                    child.rename(target / child.name)
            else:
                with suppress(FileNotFoundError):
                    target.rmdir()
                scratch.rename(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def numbered_folder(parent: Path, name: str) -> Path:
    """Make the first free of NAME, NAME-2 and so on in `parent`. No two processes get the same one.

    Returns:
        The new, empty folder.

    Raises:
        KpukitError: If `parent` cannot be written in.
    """
    check_writable(parent)
    parent.mkdir(parents=True, exist_ok=True)
    folder, number = parent / name, 1
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1
        folder = parent / f"{name}-{number}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep every other kpukit out of a folder, which is made if need be. A killed process lets go of it.

    Raises:
        KpukitError: At once, if another holds it or it cannot be written in.
    """
    with _holding(folder, folder, keep=folder.exists()):
        yield


def write_new(path: Path, content: bytes) -> bool:
    """Write a file unless there is one of that name, even against another process.

    Returns:
        Whether it was written.
    """
    with _scratch_for(path) as scratch:
        scratch.write_bytes(content)
        try:
            path.touch(exist_ok=False)  # claims the name
        except FileExistsError:
            return False
        scratch.replace(path)
    return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block succeeds."""
    with _scratch_for(path) as scratch:
        yield scratch
        scratch.replace(path)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file that is never seen half written."""
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text with the same line ends on every system."""
    write_atomically(path, text.encode())


def _read_receipts(folder: Path) -> defaultdict[str, set[_Receipt]]:
    found: defaultdict[str, set[_Receipt]] = defaultdict(set)
    path = receipts_file(folder)
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a damaged line proves nothing
                name, job, content = json.loads(line)
                is_in_folder = Path(name).name == name
                if is_in_folder:
                    found[name].add(_Receipt(str(job), str(content)))
        os.utime(path)
    return found


def _receipt_line(name: str, receipt: _Receipt) -> str:
    return json.dumps([name, *receipt]) + "\n"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LETTERS]


def _digest_of_file(path: Path) -> str | None:
    return file_digest(path) if os.path.isfile(path) else None


def _can_be_swapped(folder: Path) -> bool:
    """A drive, or the folder that the user's terminal is in, cannot be replaced by another."""
    if os.path.ismount(folder) or folder == Path.cwd():
        return False
    return os.access(folder.parent, os.W_OK)


@contextmanager
def _holding(folder: Path, shown: Path, keep: bool = False) -> Iterator[None]:
    """Lock a folder, and afterwards remove the lock's file, and the folder too if it is empty and not to be kept.

    An error calls the folder `shown`.
    """
    check_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise KpukitError(f"Another kpukit is writing in {shown}. Wait for it, or give another folder.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses while it is held, and removes it on release
            (folder / LOCK).unlink()
        lock.release()
        if not keep:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _scratch_for(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = f"{os.getpid()}.{threading.get_native_id()}"
    scratch = path.with_name(f".{writer}.{path.name[-_KEPT_OF_NAME:]}")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)
