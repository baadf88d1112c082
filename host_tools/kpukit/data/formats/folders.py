"""A folder for each class, perhaps inside train, val and test folders."""

from pathlib import Path

from kpukit.data.formats.base import class_name
from kpukit.data.names import LABEL_FOLDERS, PICTURE_FOLDERS, split_named
from kpukit.data.tree import Tree, common_depth


def read(tree: Tree) -> dict[Path, tuple[str, str]]:
    """The split and class of each picture that has one. Empty unless there are at least two classes."""
    found = {path: _split_and_rest(tree.folders_of(path)) for path in tree.pictures}
    if any(split for split, _ in found.values()):
        found = {path: (split, rest) for path, (split, rest) in found.items() if split}
    wrapper = common_depth({rest for _, rest in found.values() if rest})  # such as a zip's top folder
    placed = {
        path: (split or "train", class_name(rest[wrapper]))
        for path, (split, rest) in found.items()
        if len(rest) > wrapper
    }
    classes = {name for _, name in placed.values() if name.lower() not in PICTURE_FOLDERS | LABEL_FOLDERS}
    return placed if len(classes) > 1 and not all(map(split_named, classes)) else {}


def _split_and_rest(folders: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    for index, name in enumerate(folders[:-1]):  # the last folder is never a split: a class may be called train
        if split := split_named(name):
            return split, folders[index + 1 :]
    return None, folders
