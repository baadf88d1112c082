"""A folder for each class, perhaps inside train, val and test folders, or with those inside it."""

from pathlib import Path
from typing import NamedTuple

from kpukit.data.formats.base import class_name
from kpukit.data.names import LABEL_FOLDERS, PICTURE_FOLDERS, split_named, with_splits_spelt_out
from kpukit.data.nearness import Folder, common_depth
from kpukit.data.tree import Tree

_NOT_CLASSES = PICTURE_FOLDERS | LABEL_FOLDERS


class SplitAndClass(NamedTuple):
    """What the names of a picture's folders say of it."""

    split: str
    label: str


class _SplitFolder(NamedTuple):
    split: str
    other_names: Folder  # among which its class is


def read(tree: Tree) -> dict[Path, SplitAndClass]:
    """The split and class of each picture that has one. Empty unless there are at least two classes.

    Raises:
        BadLabels: If a folder's name cannot be a class's.
    """
    return places_of({picture: tree.folders_of(picture) for picture in tree.pictures})


def places_of(files: dict[Path, Folder]) -> dict[Path, SplitAndClass]:
    """The same as `read`, for any files, given the names of each one's folders."""
    spelt_out = with_splits_spelt_out(set(files.values()), are_classes=True)
    folders = set(spelt_out.values())
    placed = _with_classes(_classes_inside_splits(folders) or _splits_inside_classes(folders))
    if not any(place.split == "train" for place in placed.values()):
        unplaced = {folder: _SplitFolder("train", folder) for folder in folders if folder not in placed}
        placed |= _with_classes(unplaced)

    named_as_splits = {split_named(place.label) for place in placed.values()} - {None}
    if len(named_as_splits) > 1:  # one may be a class, as trains are
        placed = {folder: place for folder, place in placed.items() if not split_named(place.label)}

    labels = {place.label for place in placed.values() if place.label.lower() not in _NOT_CLASSES}
    if len(labels) < 2 or all(map(split_named, labels)):
        return {}
    places = {}
    for path, folder in files.items():
        if place := placed.get(spelt_out[folder]):
            places[path] = place
    return places


def _classes_inside_splits(folders: set[Folder]) -> dict[Folder, _SplitFolder]:
    """As in val/cat/. The last name is not taken for a split, since a class may be called train."""
    found = {}
    for folder in folders:
        for depth, name in enumerate(folder[:-1], 1):
            if split := split_named(name):
                found[folder] = _SplitFolder(split, folder[depth:])
    return found


def _splits_inside_classes(folders: set[Folder]) -> dict[Folder, _SplitFolder]:
    """As in cat/val/, provided that there are at least two splits."""
    found = {}
    for folder in folders:
        split = split_named(folder[-1]) if len(folder) > 1 else None
        if split:
            found[folder] = _SplitFolder(split, folder[:-1])
    splits = {each.split for each in found.values()}
    return found if len(splits) > 1 else {}


def _with_classes(folders: dict[Folder, _SplitFolder]) -> dict[Folder, SplitAndClass]:
    """The class is the first name that they do not all share, as they do a zip's top folder."""
    depth = common_depth(each.other_names for each in folders.values() if each.other_names)
    placed = {}
    for folder, (split, names) in folders.items():
        if len(names) > depth:
            placed[folder] = SplitAndClass(split, class_name(names[depth]))
    return placed
