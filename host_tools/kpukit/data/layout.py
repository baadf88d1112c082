"""Which split each picture belongs to, as list files, a data.yaml or folder names say."""

import re
from collections.abc import Sequence
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.data.dataset import SPLITS, Problem
from kpukit.data.formats.base import BadLabels, read_bytes, read_lines
from kpukit.data.names import split_named
from kpukit.data.nearness import Folder
from kpukit.data.tree import Tree
from kpukit.media.pictures import SUFFIXES

_OTHER_TASKS = {"Segmentation", "Layout", "Action"}  # their lists sit beside VOC's ImageSets/Main


def split_by_folder(folders: Sequence[str]) -> str:
    """The split of the innermost folder that is named after one, or else train."""
    return next(filter(None, map(split_named, reversed(folders))), "train")


def list_files(tree: Tree) -> list[tuple[str, Path]]:
    """Files such as ImageSets/Main/train.txt, each with its split."""
    return [
        (split, path)
        for path in tree.files(".txt")
        if (split := split_named(path.stem)) and path.parent.name not in _OTHER_TASKS and not _holds_boxes(tree, path)
    ]


def _holds_boxes(tree: Tree, path: Path) -> bool:
    """Whether test.txt is the YOLO file of a picture called test, and not a list."""
    content = read_bytes(path)
    if not content.strip():
        return "ImageSets" not in path.parts and bool(tree.beside(path))
    return bool(re.match(rb"\W*[0-9]+(\s+-?[0-9]*\.[0-9]+){2}", content))


def entries(list_file: Path) -> list[str]:
    """The pictures that a list file names. A data.yaml may also name a picture where a list would be."""
    if list_file.suffix.lower() in SUFFIXES:
        return [list_file.name]
    try:
        return [line for line in read_lines(list_file) if line]
    except BadLabels as error:
        raise KpukitError(f"{list_file} cannot be read: {error}.") from error


def listed_splits(tree: Tree, places: list[tuple[str, Path]], problems: list[Problem]) -> dict[Path, str]:
    """The split of every picture in these folders and list files. One that is listed twice stays in the first."""
    splits: dict[Path, str] = {}
    inside = _pictures_inside(tree, [place for _, place in places if place.is_dir()])
    for split, place in sorted(places, key=lambda item: (_is_trainval(item[1]), SPLITS.index(item[0]))):
        pictures = inside[place.parts] if place.parts in inside else _listed(tree, place, problems)
        repeats = [picture for picture in pictures if splits.setdefault(picture, split) != split]
        if repeats and not _is_trainval(place):
            first = splits[repeats[0]]
            message = f"{len(repeats)} of these {split} pictures are in {first} too, and are used only there"
            problems.append(Problem("shared-split", place, message))
    return splits


def _is_trainval(place: Path) -> bool:
    return place.stem.lower() == "trainval"


def _pictures_inside(tree: Tree, folders: list[Path]) -> dict[Folder, list[Path]]:
    inside: dict[Folder, list[Path]] = {folder.parts: [] for folder in folders}
    depths = {len(folder) for folder in inside}
    for picture in tree.pictures:
        for depth in depths:
            if (parent := picture.parts[:depth]) in inside:
                inside[parent].append(picture)
    return inside


def _listed(tree: Tree, list_file: Path, problems: list[Problem]) -> list[Path]:
    pictures = []
    for entry in entries(list_file):
        # Some lists follow each name with a label file or a flag.
        found = tree.named(entry, list_file) or tree.named(entry.split()[0], list_file)
        if not found and not entry.startswith("#"):
            problems.append(Problem("missing-picture", list_file, f"it lists {entry!r:.80}, which is not there"))
        pictures += found
    return pictures
