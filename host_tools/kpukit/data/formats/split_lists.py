"""Lists of the pictures in each split, such as ImageSets/Main/train.txt and the folders that a data.yaml names."""

import re
from pathlib import Path
from typing import NamedTuple

from kpukit.core.errors import KpukitError
from kpukit.data.dataset import SPLITS, Problem
from kpukit.data.formats.base import BadLabels, peek, read_label_text
from kpukit.data.names import path_parts, split_named
from kpukit.data.nearness import Folder
from kpukit.data.tree import Tree
from kpukit.media.pictures import SUFFIXES

_OTHER_TASKS = {"Segmentation", "Layout", "Action"}  # their lists sit beside VOC's ImageSets/Main
_YOLO_ROW = re.compile(rb"\W*[0-9]+(\s+-?[0-9]*\.[0-9]+){2}")
_ANY_BYTES = "latin-1"
_QUOTED = re.compile(r"""(["'])(.+?)\1(?:$|[\s,;])""")  # as Windows' "Copy as path" gives it


class SplitSource(NamedTuple):
    """A folder or a list file that gives pictures to a split."""

    split: str
    path: Path


def find(tree: Tree) -> list[SplitSource]:
    """The list files in a data set."""
    sources = []
    for path in tree.files(".txt"):
        split = split_named(path.stem)
        if split and path.parent.name not in _OTHER_TASKS and not _holds_boxes(tree, path):
            sources.append(SplitSource(split, path))
    return sources


def read(tree: Tree, sources: list[SplitSource], problems: list[Problem]) -> dict[Path, str]:
    """Find the split of every picture in some folders and list files.

    Args:
        tree: The data set's files.
        sources: From `find`, or from a data.yaml.
        problems: Gains a problem for pictures that are missing, or are in two splits.

    Returns:
        The split of each picture. One that is listed twice stays in the earlier split.

    Raises:
        KpukitError: If a list file cannot be read.
    """
    folders = [source.path for source in sources if source.path.is_dir()]
    pictures_inside = _pictures_inside(tree, folders)
    split_of: dict[Path, str] = {}
    for split, path in sorted(sources, key=_precedence):
        is_folder = path.parts in pictures_inside
        pictures = pictures_inside[path.parts] if is_folder else _listed_pictures(tree, path, problems)
        for picture in pictures:
            split_of.setdefault(picture, split)
        elsewhere = [split_of[picture] for picture in pictures if split_of[picture] != split]
        if elsewhere and not _is_trainval(path):
            message = f"{len(elsewhere)} of these {split} pictures are in {elsewhere[0]} too, and are used only there"
            problems.append(Problem("shared-split", path, message))
    return split_of


def entries(list_file: Path) -> list[str]:
    """The pictures that a list file names. A data.yaml may also name a picture where a list would be.

    Raises:
        KpukitError: If the file cannot be read.
    """
    if list_file.suffix.lower() in SUFFIXES:
        return [list_file.name]
    try:
        text = read_label_text(list_file, encoding=_ANY_BYTES if _has_ascii_names(list_file) else None)
    except BadLabels as error:
        raise KpukitError(f"{list_file} cannot be read: {error}.") from error
    lines = map(str.strip, text.splitlines())
    return [quoted[2] if (quoted := _QUOTED.match(line)) else line for line in lines if line]


def _has_ascii_names(list_file: Path) -> bool:
    """Whether each picture and its folder read alike in any code page. The folders above are another computer's."""
    lines = peek(list_file).decode(_ANY_BYTES).split("\n")
    return all(name.isascii() for line in lines if not line.startswith("#") for name in path_parts(line)[-2:])


def _holds_boxes(tree: Tree, path: Path) -> bool:
    """Whether test.txt is the YOLO file of a picture called test, and not a list."""
    content = peek(path)
    if content.strip():
        return bool(_YOLO_ROW.match(content))
    return "ImageSets" not in path.parts and bool(tree.beside(path))


def _precedence(source: SplitSource) -> tuple[bool, int]:
    """Train, val and test in turn. trainval.txt comes last, and gets only the pictures that no other list has."""
    return _is_trainval(source.path), SPLITS.index(source.split)


def _is_trainval(path: Path) -> bool:
    return path.stem.lower() == "trainval"


def _pictures_inside(tree: Tree, folders: list[Path]) -> dict[Folder, list[Path]]:
    inside: dict[Folder, list[Path]] = {folder.parts: [] for folder in folders}
    depths = {len(folder) for folder in inside}
    for picture in tree.pictures:
        for depth in depths:
            ancestor = picture.parts[:depth]
            if ancestor in inside:
                inside[ancestor].append(picture)
    return inside


def _listed_pictures(tree: Tree, list_file: Path, problems: list[Problem]) -> list[Path]:
    pictures = []
    for entry in entries(list_file):
        first_word = re.split(r"[\s,;]", entry)[0]  # some lists follow each name with a label file or a flag
        matches = tree.named(entry, list_file) or tree.named(first_word, list_file)
        if not matches and not entry.startswith("#"):
            problems.append(Problem("missing-picture", list_file, f"it lists {entry!r:.80}, which is not there"))
        pictures += matches
    return pictures
