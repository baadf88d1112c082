"""The files of a data set, and which picture a name or a label file means."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from kpukit.data.names import PICTURE_FOLDERS, folded, path_parts
from kpukit.data.nearness import Folder, FolderIndex, Nearest, nearest_of, shared_names
from kpukit.media.folders import walk
from kpukit.media.pictures import SUFFIXES

_FEW = 8  # folders, which it is quicker to compare than to index

Item = TypeVar("Item")


def closeness(one: Path, other: Path) -> int:
    """How many folder names two files share: labels/train/ is closer to images/train/ than to images/val/."""
    return shared_names(one.parts[:-1], other.parts[:-1])


class Tree:
    """An index of everything under `root`, or under `folders` where a data.yaml names them."""

    def __init__(self, root: Path, folders: Sequence[Path] = ()) -> None:
        self.root = root
        self.pictures: list[Path] = []
        self._others: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, dict[Folder, list[Path]]] = defaultdict(dict)
        self._folders: dict[str, set[Folder]] = defaultdict(set)  # by suffix; pictures are under "*"
        self._names: set[str] = set()  # of the pictures, folded
        for path in walk(*(folders or [root])):
            kind = path.suffix.lower()
            if kind in SUFFIXES:
                kind = "*"
                self.pictures.append(path)
                self._names.add(folded(path.name))
                self._by_stem[folded(path.stem)].setdefault(path.parts[:-1], []).append(path)
            else:
                self._others[kind].append(path)
            self._folders[kind].add(path.parts[:-1])
        # Each of a thousand clips may have a 0001.jpg, so nothing about a tie may be worked out once for each file.
        self._kind_index = cache(lambda kind: FolderIndex(self._folders[kind]))
        self._stem_index = cache(lambda stem: FolderIndex(self._by_stem[stem]))
        self._tied_pictures = cache(self._pictures_in)

    def files(self, *suffixes: str) -> list[Path]:
        return [path for suffix in suffixes for path in self._others.get(suffix, ())]

    def folders_of(self, path: Path) -> tuple[str, ...]:
        """The names of the folders between the root and a file."""
        return path.parts[len(self.root.parts) : -1]

    def named(self, written: str, near: Path, hints: Iterable[str] = ()) -> list[Path]:
        """Find the picture that a file names.

        Args:
            written: A name, id or path, from any system. Only pictures in the tree are ever given.
            near: The file that has it.
            hints: More names that the picture's folders may have.

        Returns:
            The pictures that fit best. More than one is a tie, whose list is shared and must not be changed.
        """
        *folders, name = path_parts(written) or [""]
        stem = self._stem_meant(name)
        if stem not in self._by_stem:
            return []
        nearest = self._nearest_with(stem, (*near.parts[:-1], *folders, *hints))
        return self._choose(nearest, stem, name, None)

    def beside(self, label_file: Path, written: str = "") -> list[Path]:
        """Find the picture that has a label file's own name.

        A label file and a picture that both have closer partners, as train/labels/1.txt and val/images/1.jpg do,
        are no pair.

        Args:
            label_file: A file of the tree.
            written: The picture's name inside that file, which only settles ties.

        Returns:
            The pictures that fit best, as `named` gives them.
        """
        stem, origin = self._stem_meant(label_file.stem), label_file.parts[:-1]
        if stem not in self._by_stem:
            return []
        nearest = self._nearest_with(stem, origin)
        has_closer = nearest.shared < self._kind_index("*").nearest(origin).shared
        name = label_file.stem + os.path.splitext(written)[1]
        return self._choose(nearest, stem, name, label_file.suffix.lower() if has_closer else None)

    def _stem_meant(self, name: str) -> str:
        """For a.png: that file, else a.png.jpg as converters name it, else a picture called a of any kind."""
        whole = folded(name)
        return whole if whole in self._by_stem and whole not in self._names else folded(_stem(name))

    def _nearest_with(self, stem: str, origin: Folder) -> Nearest:
        """The nearest of the folders that have a picture of this name."""
        holders = self._by_stem[stem]
        if origin in holders or len(holders) <= _FEW:
            return nearest_of([origin] if origin in holders else holders, origin)
        shared, folders = self._kind_index("*").nearest(origin)
        if len(folders) <= _FEW and (holding := frozenset(folder for folder in folders if folder in holders)):
            return Nearest(shared, holding)
        return self._stem_index(stem).nearest(origin)

    def _choose(self, nearest: Nearest, stem: str, name: str, rivals: str | None) -> list[Path]:
        pictures_in = self._tied_pictures if len(nearest.folders) > _FEW else self._pictures_in
        return pictures_in(nearest, stem, name, rivals)

    def _pictures_in(self, nearest: Nearest, stem: str, name: str, rivals: str | None) -> list[Path]:
        """The best for `name` in those folders, less any that has files with the suffix `rivals` nearer still."""
        pictures = [path for folder in sorted(nearest.folders) for path in self._by_stem[stem][folder]]
        if len(pictures) > 1:
            pictures = _best(pictures, partial(_rank, name=name))
        if rivals is None:
            return pictures
        index = self._kind_index(rivals)
        return [path for path in pictures if index.nearest(path.parts[:-1]).shared <= nearest.shared]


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


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name
