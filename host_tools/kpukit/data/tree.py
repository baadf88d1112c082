"""The files of a data set, and which picture a name or a label file means."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, compress, takewhile
from pathlib import Path
from typing import Any, TypeVar

from kpukit.data.names import PICTURE_FOLDERS, folded, is_clutter, natural_order, path_parts, split_named
from kpukit.data.pictures import RARE_SUFFIXES, SUFFIXES
from kpukit.errors import KpukitError

MAX_FILES = 1_000_000
MAX_DEPTH = 32

Folder = tuple[str, ...]  # the parts of its path
Item = TypeVar("Item")


def walk(*folders: Path) -> Iterator[Path]:
    """Every file under these folders, once and in natural order. Links are followed.

    A phone's own file, such as a.heic, is passed over where its copy a.jpg is beside it.
    """
    seen: set[str] = set()
    count = 0

    def visit(folder: Path, depth: int) -> Iterator[Path]:
        nonlocal count
        if (real := os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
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


def common_depth(paths: Iterable[tuple[str, ...]]) -> int:
    """How many leading folder names all of these have in common."""
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False)))


def closeness(one: Path, other: Path) -> int:
    """How many folder names two files share: labels/train/ is closer to images/train/ than to images/val/."""
    return _shared(one.parts[:-1], other.parts[:-1])


class Tree:
    """An index of everything under `root`, or under `folders` where a data.yaml names them."""

    def __init__(self, root: Path, folders: Sequence[Path] = ()) -> None:
        self.root = root
        self.pictures: list[Path] = []
        self._others: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, dict[Folder, list[Path]]] = defaultdict(dict)
        self._folders: dict[str, set[Folder]] = defaultdict(set)  # by suffix; pictures are under "*"
        self._nearest_folders: dict[tuple[Folder, str], list[Folder]] = {}
        for path in walk(*(folders or [root])):
            kind = path.suffix.lower()
            if kind in SUFFIXES:
                kind = "*"
                self.pictures.append(path)
                self._by_stem[folded(path.stem)].setdefault(path.parts[:-1], []).append(path)
            else:
                self._others[kind].append(path)
            self._folders[kind].add(path.parts[:-1])

    def files(self, *suffixes: str) -> list[Path]:
        return [path for suffix in suffixes for path in self._others.get(suffix, ())]

    def folders_of(self, path: Path) -> tuple[str, ...]:
        """The names of the folders between the root and a file."""
        return path.parts[len(self.root.parts) : -1]

    def named(self, written: str, near: Path, hints: Iterable[str] = ()) -> list[Path]:
        """The pictures best fitting a name, id or path that the file `near` gives. More than one is a tie."""
        *folders, name = path_parts(written) or [""]
        return self._closest(self._candidates(name), (*near.parts[:-1], *folders, *hints), name)

    def beside(self, label_file: Path, written: str = "") -> list[Path]:
        """The pictures best fitting a label file's own name. The name `written` inside it only settles ties."""
        name = label_file.stem + os.path.splitext(written)[1]
        closest = self._closest(self._candidates(label_file.stem), label_file.parts[:-1], name)
        return [picture for picture in closest if not self._strangers(label_file, picture)]

    def _candidates(self, name: str) -> dict[Folder, list[Path]]:
        """For a.png: that file, else a.png.jpg as converters name it, else a picture called a of any kind."""
        plain = self._by_stem.get(folded(_stem(name)), {})
        doubled = self._by_stem.get(folded(name), plain)
        if doubled is plain or any(folded(path.name) == folded(name) for path in chain(*plain.values())):
            return plain
        return doubled

    def _closest(self, candidates: dict[Folder, list[Path]], origin: Folder, name: str) -> list[Path]:
        folders: Iterable[Folder] = candidates
        if len(candidates) > 1:  # each of a thousand clips may have a 0001.jpg, so look first in the nearest folders
            nearest = [folder for folder in self._nearest(origin, "*") if folder in candidates]
            folders = nearest or _best(candidates, partial(_shared, origin))
        pictures = [path for folder in folders for path in candidates[folder]]
        return _best(pictures, partial(_rank, name=name)) if len(pictures) > 1 else pictures

    def _strangers(self, label_file: Path, picture: Path) -> bool:
        """Whether both have closer partners, as train/labels/1.txt and val/images/1.jpg do."""
        one, other = label_file.parts[:-1], picture.parts[:-1]
        sides = (one, "*"), (other, label_file.suffix.lower())
        return all(_shared(one, other) < _shared(folder, self._nearest(folder, kind)[0]) for folder, kind in sides)

    def _nearest(self, folder: Folder, kind: str) -> list[Folder]:
        """The folders closest to this one among those that hold files of a kind."""
        if folder in self._folders[kind]:
            return [folder]
        if (folder, kind) not in self._nearest_folders:
            self._nearest_folders[folder, kind] = _best(sorted(self._folders[kind]), partial(_shared, folder))
        return self._nearest_folders[folder, kind]


def _best(items: Iterable[Item], merit: Callable[[Item], Any]) -> list[Item]:
    """All those that tie for first place."""
    merits = {item: merit(item) for item in items}
    most = max(merits.values())
    return [item for item, own in merits.items() if own == most]


def _rank(picture: Path, name: str) -> tuple[int, ...]:
    """Among equally close pictures, prefer the shallowest, one in images/ to one in masks/, then the truest name."""
    in_images = picture.parent.name.lower() in PICTURE_FOLDERS
    spelling = picture.name == name, folded(picture.name) == folded(name), picture.stem == _stem(name)
    return -len(picture.parts), in_images, *spelling


@lru_cache(maxsize=1 << 16)
def _shared(one: Folder, other: Folder) -> int:
    common = common_depth([one, other])
    mine, theirs = ({split_named(name) or folded(name) for name in names[common:]} for names in (one, other))
    return common + len(mine & theirs)


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name
