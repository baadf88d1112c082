"""YOLO's data.yaml: class names, and where each split's pictures are."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from kpukit.core.errors import KpukitError
from kpukit.data.dataset import Problem
from kpukit.data.formats.base import BadLabels, class_name, peek, read_label_text
from kpukit.data.formats.split_lists import SplitSource
from kpukit.data.names import path_parts, split_named
from kpukit.data.tree import Tree

SUFFIXES = (".yaml", ".yml")
MAX_BYTES = 10**6
_NAMES_KEY = re.compile(rb"^\W*names\W*:", re.MULTILINE)
_COMMENT_OR_PATH = re.compile(r"(?:^|\s)#.*|^path\s*:.*", re.MULTILINE)
_QUOTED_WITH_BACKSLASH = re.compile(r'"[^"\n]*\\[^"\n]*"')
_ONLY_CHARACTER_CODES = re.compile(
    r"(?:[^\\]|\\u[0-9A-Fa-f]{4}|\\x[0-9A-Fa-f]{2})*"
)  # as PyYAML writes what is not ASCII
_TOP_KEY = re.compile(r"(\w+)\s*:")
_DOWNLOAD_KEY = re.compile(rb"^download\s*:", re.MULTILINE)
_NULLS = ("", "null", "~")


@dataclass(frozen=True)
class DataYaml:
    """What a data.yaml says.

    Attributes:
        path: The file.
        names: The name of each class, by its number.
        split_sources: The folders and list files of each split.
        keypoints: Whether each row of labels has key points after its box.
        problems: The splits whose paths were not found, and an `nc` that is not the count of the names.
    """

    path: Path
    names: dict[int, str]
    split_sources: list[SplitSource]
    keypoints: bool
    problems: list[Problem]


def find(tree: Tree, zipped: bool = False) -> DataYaml | None:
    """Read the data set's own YAML file. Those of other programs, which name no classes, are passed over.

    Args:
        tree: The data set's files.
        zipped: Whether they came out of a zip. Then no place outside the tree is looked at.

    Returns:
        What the file says, or None if there is none.

    Raises:
        KpukitError: If there are two, or it is malformed.
    """
    paths = [path for path in tree.files(*SUFFIXES) if _describes_data(path)]
    paths = [path for path in paths if path.stem.lower() == "data"] or paths
    zip_root = tree.root if zipped else None
    if len(paths) > 1:  # such as the samples in a copy of YOLO's own source
        own = (path for path in paths if not _is_for_other_data(path, zip_root))
        paths = list(islice(own, 2))
    if not paths:
        return None
    if len(paths) > 1:
        raise KpukitError(
            f"{tree.root} holds both {paths[0]} and {paths[1]}. Give the one to use instead of the folder."
        )
    return read(paths[0], zip_root)


def read(path: Path, zip_root: Path | None = None) -> DataYaml:
    """Read a data.yaml.

    Args:
        path: The file.
        zip_root: The folder that its zip was unpacked into, if it came in one. Its places must be inside that.

    Returns:
        What it says. A place that is not found is among its `problems`.

    Raises:
        KpukitError: If it is malformed.
    """
    try:
        settings = _parse(path)
        names = _names(settings)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise KpukitError(f"{path} cannot be read as YAML ({line}{error.problem}). Correct it.") from error
    except (BadLabels, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise KpukitError(f"{path} cannot be read: {cause}. Correct it and try again.") from error

    base = settings["path"] if isinstance(settings.get("path"), str) else ""
    sources, problems = [], []
    for split, key, entry in _split_entries(settings):
        place = _locate(path.parent, base, entry, zip_root)
        if place:
            sources.append(SplitSource(split, place))
        else:
            absent = "is not in the zip" if zip_root else "is not there"
            problems.append(Problem("missing-split", path, f"`{key}: {entry}` {absent}; correct the path"))
    count = settings.get("nc")
    if names and isinstance(count, str) and count.isdecimal() and int(count) != len(names):
        message = (
            f"it says `nc: {count}`, but `names:` has {len(names)}, so boxes may have the wrong class; "
            "look for a lost name or comma, or correct `nc`"
        )
        problems.append(Problem("names-disagree", path, message))
    return DataYaml(path, names, sources, "kpt_shape" in settings, problems)


def _describes_data(path: Path) -> bool:
    return path.stem.lower() in ("data", "dataset") or bool(_NAMES_KEY.search(peek(path)))


def _is_for_other_data(path: Path, zip_root: Path | None) -> bool:
    """Whether it is for data that is to be downloaded, or names places of which none is there."""
    if _DOWNLOAD_KEY.search(peek(path)):
        return True
    try:
        settings = read(path, zip_root)
    except KpukitError:
        return False
    return not settings.split_sources and any(problem.kind == "missing-split" for problem in settings.problems)


def _parse(path: Path) -> dict[str, Any]:
    text = read_label_text(path, lambda text: _COMMENT_OR_PATH.sub("", text))
    if len(text) > MAX_BYTES:
        raise BadLabels(f"it is over the limit of {MAX_BYTES // 10**6} MB")
    # BaseLoader gives only text, so that classes named no, on or 010 stay so.
    settings = yaml.load(_with_forward_slashes(text), yaml.BaseLoader)
    if not isinstance(settings, dict):
        raise BadLabels("it has no `names:`, `train:` or `val:`")
    return settings


def _with_forward_slashes(text: str) -> str:
    """In double quotes, YAML takes the backslashes of a Windows path for escapes. Only names may need those."""

    def mended(quoted: re.Match[str]) -> str:
        return quoted[0] if _ONLY_CHARACTER_CODES.fullmatch(quoted[0]) else re.sub(r"\\{1,2}", "/", quoted[0])

    lines = []
    key = ""
    for line in text.splitlines():
        if top_key := _TOP_KEY.match(line):
            key = top_key[1]
        lines.append(_QUOTED_WITH_BACKSLASH.sub(mended, line) if key == "path" or split_named(key) else line)
    return "\n".join(lines)


def _names(settings: dict[str, Any]) -> dict[int, str]:
    names = settings.get("names", [])
    if isinstance(names, list):
        return dict(enumerate(map(class_name, names)))
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        numbered = [(int(key), class_name(name)) for key, name in names.items()]
        return dict(sorted(numbered))
    raise BadLabels("`names:` must be a list such as [cat, dog], or a map such as {0: cat, 1: dog}")


def _split_entries(settings: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """The split, its key as written, and each path under that key."""
    for key, value in settings.items():
        split = split_named(key)
        entries = value if isinstance(value, list) else [value]
        for entry in entries:
            if split and isinstance(entry, str) and entry not in _NULLS:
                yield split, key, entry


def _locate(folder: Path, base: str, entry: str, zip_root: Path | None) -> Path | None:
    """Find a path that may have been written for another machine, or one folder too high as Roboflow does."""
    for guess in _guesses(folder, base.replace("\\", "/"), entry.replace("\\", "/")):
        place = Path(os.path.abspath(guess))
        is_allowed = zip_root is None or place.is_relative_to(zip_root)
        if is_allowed and os.path.exists(place):
            return place
    return None


def _guesses(folder: Path, base: str, entry: str) -> Iterator[Path]:
    """Where an entry of the data.yaml in `folder` may be, the likeliest first. `base` is the file's `path:`."""
    parts = [part for part in path_parts(entry) if part != ".."]
    if base:
        yield folder / base / entry
    if parts:
        yield folder.joinpath(*parts)
    yield folder / entry
    if base:
        yield Path(base, entry)
    for start in range(1, len(parts)):
        yield folder.joinpath(*parts[start:])
