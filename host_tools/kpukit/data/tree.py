"""The files of a data set, and which picture a name or a label file means."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from kpukit.data.names import PICTURE_FOLDERS, folded, path_parts
from kpukit.data.nearness import Folder, FolderIndex, Nearest, nearest_of, shared_names
from kpukit.media.folders import walk
from kpukit.media.pictures import SUFFIXES

_FEW = 8  # folders, which it is quicker to compare than to index
_ANY_PICTURE = "*"  # in place of a suffix


def closeness(one: Path, other: Path) -> int:
    """How many folder names two files share: labels/train/ is closer to images/train/ than to images/val/."""
    return shared_names(_folder_of(one), _folder_of(other))


class Tree:
    """An index of a data set's files.

    Args:
        root: The top of the data set.
        folders: The folders to list in place of `root`, where a data.yaml names them.

    Attributes:
        root: The same folder.
        pictures: Every picture that was found.
    """

    def __init__(self, root: Path, folders: Sequence[Path] = ()) -> None:
        self.root = root
        self.pictures: list[Path] = []
        self._picture_names: set[str] = set()  # folded, as the stems are
        self._pictures_by_stem: dict[str, dict[Folder, list[Path]]] = defaultdict(dict)
        self._files_by_suffix: dict[str, list[Path]] = defaultdict(list)
        self._folders_by_suffix: dict[str, set[Folder]] = defaultdict(set)
        for path in walk(*(folders or [root])):
            self._add(path)

        # Each of a thousand clips may have a 0001.jpg, so nothing about a tie may be worked out once for each file.
        self._index_of_suffix = cache(lambda suffix: FolderIndex(self._folders_by_suffix[suffix]))
        self._index_of_stem = cache(lambda stem: FolderIndex(self._pictures_by_stem[stem]))
        self._cached_best_pictures = cache(self._best_pictures)

    def files(self, *suffixes: str) -> list[Path]:
        """The files other than pictures that have any of these lower-case suffixes, such as ".xml"."""
        files = []
        for suffix in suffixes:
            files += self._files_by_suffix.get(suffix, [])
        return files

    def folders_of(self, path: Path) -> Folder:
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
        if stem not in self._pictures_by_stem:
            return []
        origin = (*_folder_of(near), *folders, *hints)
        nearest = self._nearest_with(stem, origin)
        return self._choose(nearest, stem, name, rival_suffix=None)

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
        stem = self._stem_meant(label_file.stem)
        if stem not in self._pictures_by_stem:
            return []
        origin = _folder_of(label_file)
        nearest = self._nearest_with(stem, origin)
        nearest_of_any_name = self._index_of_suffix(_ANY_PICTURE).nearest(origin)
        has_closer_pictures = nearest.shared < nearest_of_any_name.shared
        rival_suffix = label_file.suffix.lower() if has_closer_pictures else None
        name = label_file.stem + os.path.splitext(written)[1]
        return self._choose(nearest, stem, name, rival_suffix)

    def _add(self, path: Path) -> None:
        suffix = path.suffix.lower()
        folder = _folder_of(path)
        if suffix in SUFFIXES:
            self.pictures.append(path)
            self._picture_names.add(folded(path.name))
            by_folder = self._pictures_by_stem[folded(path.stem)]
            by_folder.setdefault(folder, []).append(path)
            self._folders_by_suffix[_ANY_PICTURE].add(folder)
        else:
            self._files_by_suffix[suffix].append(path)
            self._folders_by_suffix[suffix].add(folder)

    def _stem_meant(self, name: str) -> str:
        """For a.png: that file, else a.png.jpg as converters name it, else a picture called a of any kind."""
        whole = folded(name)
        if whole in self._pictures_by_stem and whole not in self._picture_names:
            return whole
        return folded(_stem(name))

    def _nearest_with(self, stem: str, origin: Folder) -> Nearest:
        """The nearest of the folders that have a picture of this name."""
        holders = self._pictures_by_stem[stem]
        if origin in holders:
            return nearest_of([origin], origin)
        if len(holders) <= _FEW:
            return nearest_of(holders, origin)

        # The nearest folder of pictures usually has it, which spares making an index for this one name.
        shared, folders = self._index_of_suffix(_ANY_PICTURE).nearest(origin)
        if len(folders) <= _FEW:
            holding = frozenset(folder for folder in folders if folder in holders)
            if holding:
                return Nearest(shared, holding)
        return self._index_of_stem(stem).nearest(origin)

    def _choose(self, nearest: Nearest, stem: str, name: str, rival_suffix: str | None) -> list[Path]:
        if len(nearest.folders) > _FEW:
            return self._cached_best_pictures(nearest, stem, name, rival_suffix)
        return self._best_pictures(nearest, stem, name, rival_suffix)

    def _best_pictures(self, nearest: Nearest, stem: str, name: str, rival_suffix: str | None) -> list[Path]:
        """The best for `name` in those folders, less any that has label files with `rival_suffix` nearer still."""
        by_folder = self._pictures_by_stem[stem]
        pictures = [path for folder in sorted(nearest.folders) for path in by_folder[folder]]
        if len(pictures) > 1:
            ranks = {path: _rank(path, name) for path in pictures}
            best = max(ranks.values())
            pictures = [path for path in ranks if ranks[path] == best]
        if rival_suffix is None:
            return pictures
        rivals = self._index_of_suffix(rival_suffix)
        return [path for path in pictures if rivals.nearest(_folder_of(path)).shared <= nearest.shared]


def _folder_of(path: Path) -> Folder:
    return path.parts[:-1]


def _rank(picture: Path, name: str) -> tuple[int, ...]:
    """Among equally close pictures, prefer the shallowest, one in images/ to one in masks/, then the truest name."""
    shallowness = -len(picture.parts)
    in_picture_folder = picture.parent.name.lower() in PICTURE_FOLDERS
    same_name = picture.name == name
    same_but_for_case = folded(picture.name) == folded(name)
    same_stem = picture.stem == _stem(name)
    return shallowness, in_picture_folder, same_name, same_but_for_case, same_stem


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name
