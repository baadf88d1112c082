"""Finding the files and the pictures under a folder, in the order that people expect."""

import os
import re
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.files import outputs_in
from kpukit.media.pictures import RARE_SUFFIXES, SUFFIXES

_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|Segmentation(Class|Object)\w*|(Annotations)?Visualization"
)


def is_clutter(name: str) -> bool:
    """Hidden files, what operating systems leave behind, VOC's masks, and the drawings of LabelMe's exporters."""
    return bool(_CLUTTER.fullmatch(name))


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts frame2 before frame10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", name))], name


MAX_FILES = 1_000_000
MAX_DEPTH = 32


def walk(*folders: Path) -> Iterator[Path]:
    """Every file under these folders, once and in natural order. Links are followed.

    A phone's own file, such as a.heic, is passed over where its copy a.jpg is beside it. So are the results
    that kpukit saved in a folder further down, such as drawn pictures, which would otherwise become a class.
    """
    seen: set[str] = set()
    count = 0

    def visit(folder: Path, depth: int) -> Iterator[Path]:
        nonlocal count
        if (real := os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
        if depth and (results := outputs_in(folder)):
            entries = [entry for entry in entries if entry.name not in results]
        count += len(entries)
        if count > MAX_FILES or depth > MAX_DEPTH:
            raise KpukitError(
                f"{folder} is past the limit of {MAX_FILES:,} files or {MAX_DEPTH} levels of folders. "
                "Give the data set's own folder."
            )
        for entry in sorted(_without_copied(entries), key=lambda entry: natural_order(entry.name)):
            if entry.is_dir():
                yield from visit(folder / entry.name, depth + 1)
            elif entry.is_file() or entry.is_symlink():
                yield folder / entry.name

    for folder in folders:
        yield from visit(folder, 0)


def _without_copied(entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    names = [os.path.splitext(entry.name.lower()) for entry in entries]
    jpegs = {stem for stem, suffix in names if suffix in (".jpg", ".jpeg")}
    return list(compress(entries, (suffix not in RARE_SUFFIXES or stem not in jpegs for stem, suffix in names)))


def pictures_under(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if path.suffix.lower() in SUFFIXES]
