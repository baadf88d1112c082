"""A folder for each class, perhaps inside train, val and test folders, or with those inside it."""

from pathlib import Path

from kpukit.data.formats.base import class_name
from kpukit.data.names import LABEL_FOLDERS, PICTURE_FOLDERS, split_named
from kpukit.data.nearness import common_depth
from kpukit.data.tree import Tree

Folders = tuple[str, ...]
Place = tuple[str, Folders]  # a split, and the folders among which the class is


def read(tree: Tree) -> dict[Path, tuple[str, str]]:
    """The split and class of each picture that has one. Empty unless there are at least two classes."""
    folders = {tree.folders_of(path) for path in tree.pictures}
    placed = _classes(_inside_splits(folders) or _around_splits(folders))
    if not any(split == "train" for split, _ in placed.values()):
        placed |= _classes({each: ("train", each) for each in folders - set(placed)})
    names = {name for _, name in placed.values() if name.lower() not in PICTURE_FOLDERS | LABEL_FOLDERS}
    if len(names) < 2 or all(map(split_named, names)):
        return {}
    return {path: placed[where] for path in tree.pictures if (where := tree.folders_of(path)) in placed}


def _inside_splits(folders: set[Folders]) -> dict[Folders, Place]:
    """As in val/cat/. The last folder is not taken for a split, since a class may be called train."""
    return {
        each: (split, each[index + 1 :])
        for each in folders
        for index, name in enumerate(each[:-1])
        if (split := split_named(name))
    }


def _around_splits(folders: set[Folders]) -> dict[Folders, Place]:
    """As in cat/val/."""
    found = {each: (split, each[:-1]) for each in folders if len(each) > 1 and (split := split_named(each[-1]))}
    return found if len({split for split, _ in found.values()}) > 1 else {}


def _classes(places: dict[Folders, Place]) -> dict[Folders, tuple[str, str]]:
    """The class is the first folder that they do not all share, as they do a zip's top folder."""
    depth = common_depth(rest for _, rest in places.values() if rest)
    return {each: (split, class_name(rest[depth])) for each, (split, rest) in places.items() if len(rest) > depth}
