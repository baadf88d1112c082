"""Which split each picture belongs to, as list files, a data.yaml or folder names say."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kpukit.data.dataset import SPLITS, Problem
from kpukit.data.formats.base import BadLabels, read_lines
from kpukit.data.tree import Tree
from kpukit.errors import KpukitError

_SPLIT_NAME = re.compile(
    r"(?:(?:obj|seg|instances|annotations?|images?|labels?)[_ -])?"
    r"(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation|ate)?)?)|(?P<test>test(?:ing)?))"
    r"(?:[_ -]?(?:[0-9]+|data|set|images?|labels?|annotations?))*",
    re.IGNORECASE,
)
_OTHER_TASKS = {"Segmentation", "Layout", "Action"}  # their lists sit beside VOC's ImageSets/Main


@cache
def split_named(name: str) -> str | None:
    """The split that a name such as valid, Training, val2017 or obj_train_data stands for."""
    match = _SPLIT_NAME.fullmatch(name)
    return match.lastgroup if match else None


def split_by_folder(folders: Iterable[str]) -> str | None:
    """The split of the innermost folder that is named after one."""
    return next(filter(None, map(split_named, reversed(list(folders)))), None)


def list_files(tree: Tree) -> list[tuple[str, Path]]:
    """Files such as ImageSets/Main/train.txt, each with its split."""
    return [
        (split, path)
        for path in tree.files(".txt")
        if (split := split_named(path.stem))
        and path.parent.name not in _OTHER_TASKS
        and not tree.beside(path)
        and not re.search(r"[_ -][0-9]+$", path.stem)  # train_001.txt is a label file that has lost its picture
    ]


def entries(list_file: Path) -> list[str]:
    try:
        return [line for line in read_lines(list_file) if line]
    except BadLabels as error:
        raise KpukitError(f"{list_file} cannot be read: {error}.") from error


def listed_splits(tree: Tree, places: list[tuple[str, Path]], problems: list[Problem]) -> dict[Path, str]:
    """The split of every picture in these folders and list files. One that is listed twice stays in the first."""
    splits: dict[Path, str] = {}
    for split, place in sorted(places, key=lambda item: (_is_trainval(item[1]), SPLITS.index(item[0]))):
        pictures = _inside(tree, place) if place.is_dir() else _listed(tree, place, problems)
        repeats = [picture for picture in pictures if splits.setdefault(picture, split) != split]
        if repeats and not _is_trainval(place):
            first = splits[repeats[0]]
            message = f"{len(repeats)} of these {split} pictures are in {first} too, and are used only there"
            problems.append(Problem("shared-split", place, message))
    return splits


def _is_trainval(place: Path) -> bool:
    return place.stem.lower() == "trainval"


def _inside(tree: Tree, folder: Path) -> list[Path]:
    return [picture for picture in tree.pictures if picture.parts[: len(folder.parts)] == folder.parts]


def _listed(tree: Tree, list_file: Path, problems: list[Problem]) -> list[Path]:
    pictures = []
    for entry in entries(list_file):
        # Some lists follow each name with a label file or a flag.
        found = tree.named(entry, list_file) or tree.named(entry.split()[0], list_file)
        if not found:
            problems.append(Problem("missing-picture", list_file, f"it lists {entry!r:.80}, which is not there"))
        pictures += found
    return pictures
