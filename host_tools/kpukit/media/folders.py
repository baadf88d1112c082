"""Finding the files and the pictures under a folder, in the order that people expect."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.files import outputs_in
from kpukit.media.pictures import RARE_SUFFIXES, SUFFIXES

MAX_FILES = 1_000_000
MAX_DEPTH = 32

_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|Segmentation(Class|Object)\w*|(Annotations)?Visualization"
)
_DIGITS = re.compile(r"([0-9]+)")


def pictures_under(folder: Path) -> list[Path]:
    """The pictures among what `walk` finds."""
    return [path for path in walk(folder) if path.suffix.lower() in SUFFIXES]


def walk(*folders: Path) -> Iterator[Path]:
    """Yield every file under these folders, once and in natural order. Links are followed.

    A phone's own file, such as a.heic, is passed over where its copy a.jpg is beside it. So are the results
    that kpukit saved in a folder further down, such as drawn pictures, which would otherwise become a class.

    Raises:
        KpukitError: Past `MAX_FILES` files or `MAX_DEPTH` levels.
    """
    visited: set[str] = set()
    count = 0

    def visit(folder: Path, depth: int) -> Iterator[Path]:
        nonlocal count
        real_path = os.path.realpath(folder)
        if real_path in visited:
            return
        visited.add(real_path)
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
        if depth:
            results = outputs_in(folder)
            entries = [entry for entry in entries if entry.name not in results]
        count += len(entries)
        if count > MAX_FILES or depth > MAX_DEPTH:
            raise KpukitError(
                f"{folder} is past the limit of {MAX_FILES:,} files or {MAX_DEPTH} levels of folders. "
                "Give the data set's own folder."
            )
        entries = _without_copied(entries)
        entries.sort(key=lambda entry: natural_order(entry.name))
        for entry in entries:
            if entry.is_dir():
                yield from visit(folder / entry.name, depth + 1)
            elif entry.is_file() or entry.is_symlink():
                yield folder / entry.name

    for folder in folders:
        yield from visit(folder, 0)


def is_clutter(name: str) -> bool:
    """Hidden files, what operating systems leave behind, VOC's masks, and the drawings of LabelMe's exporters."""
    return bool(_CLUTTER.fullmatch(name))


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts frame2 before frame10."""
    pieces: list[str | int] = list(_DIGITS.split(name))  # text and digits by turns
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def _without_copied(entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """Without each file of a rare format that has a JPEG of its name beside it."""
    names = [os.path.splitext(entry.name.lower()) for entry in entries]
    jpeg_stems = {stem for stem, suffix in names if suffix in (".jpg", ".jpeg")}
    kept = []
    for entry, (stem, suffix) in zip(entries, names, strict=True):
        is_copied = suffix in RARE_SUFFIXES and stem in jpeg_stems
        if not is_copied:
            kept.append(entry)
    return kept
