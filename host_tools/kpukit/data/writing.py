"""Writing new files and folders, never over old ones."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kpukit.errors import KpukitError
from kpukit.files import write_atomically


@contextmanager
def filling_folder(out: Path, source: Path) -> Iterator[None]:
    """Make `out`, which must be new or empty and outside `source`. If the block fails, nothing is left in it."""
    if out.resolve().is_relative_to(source.resolve()):
        raise KpukitError(f"{out} is inside {source}, where it would be read as part of it. Give a folder outside.")
    existed = out.exists()
    if existed and (not out.is_dir() or any(out.iterdir())):
        raise KpukitError(f"{out} already exists and is not an empty folder. Give a new one.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        if existed:
            out.mkdir(exist_ok=True)
        raise


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")


def write_new(path: Path, content: bytes) -> bool:
    """Write a file unless there is one of that name, and say whether it was written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(exist_ok=False)  # claims the name, even against another process
    except FileExistsError:
        return False
    try:
        write_atomically(path, content)
    except BaseException:
        path.unlink()
        raise
    return True
