"""YOLO's data.yaml: class names, and where each split's pictures are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kpukit.core.errors import KpukitError
from kpukit.data.dataset import Problem
from kpukit.data.formats.base import BadLabels, class_name, read_bytes
from kpukit.data.names import path_parts, split_named
from kpukit.data.tree import Tree

SUFFIXES = (".yaml", ".yml")
MAX_BYTES = 10**6
_NAMES_KEY = re.compile(rb"^\W*names\W*:", re.MULTILINE)


@dataclass(frozen=True)
class DataYaml:
    path: Path
    names: dict[int, str]
    places: list[tuple[str, Path]]  # a split, and a folder or list file of its pictures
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
    paths = [
        path
        for path in tree.files(*SUFFIXES)
        if path.stem.lower() in ("data", "dataset") or _NAMES_KEY.search(read_bytes(path))
    ]
    if len(paths) > 1:
        paths = [path for path in paths if path.stem.lower() == "data"] or paths
    if len(paths) > 1:
        raise KpukitError(
            f"{tree.root} holds both {paths[0]} and {paths[1]}. Give the one to use instead of the folder."
        )
    return read(paths[0], tree.root if zipped else None) if paths else None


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
        if len(content := read_bytes(path)) > MAX_BYTES:
            raise BadLabels(f"it is over the limit of {MAX_BYTES // 10**6} MB")
        settings = yaml.load(content, yaml.BaseLoader)  # all text, so that classes named no, on or 010 stay so
        if not isinstance(settings, dict):
            raise BadLabels("it has no `names:`, `train:` or `val:`")
        names = _names(settings)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise KpukitError(f"{path} cannot be read as YAML ({line}{error.problem}). Correct it.") from error
    except (BadLabels, yaml.YAMLError, RecursionError) as error:
        raise KpukitError(
            f"{path} cannot be read: {' '.join(str(error).split())}. Correct it and try again."
        ) from error
    places, problems = [], []
    absent = "is not in the zip" if zip_root else "is not there"
    base = settings["path"] if isinstance(settings.get("path"), str) else ""
    for key, value in settings.items():
        if not (split := split_named(key)):
            continue
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            if place := _locate(path.parent, base, entry, zip_root):
                places.append((split, place))
            else:
                problems.append(Problem("missing-split", path, f"`{key}: {entry}` {absent}; correct the path"))
    return DataYaml(path, names, places, "kpt_shape" in settings, problems)


def _names(settings: dict[str, Any]) -> dict[int, str]:
    names = settings.get("names", [])
    if isinstance(names, list):
        return {index: class_name(name) for index, name in enumerate(names)}
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        return dict(sorted((int(key), class_name(name)) for key, name in names.items()))
    raise BadLabels("`names:` must be a list such as [cat, dog], or a map such as {0: cat, 1: dog}")


def _locate(folder: Path, base: str, entry: str, zip_root: Path | None) -> Path | None:
    """Find a path that may have been written for another machine, or one folder too high as Roboflow does."""
    base, entry = base.replace("\\", "/"), entry.replace("\\", "/")
    parts = [part for part in path_parts(entry) if part != ".."]
    tails = [folder.joinpath(*parts[start:]) for start in range(len(parts))]
    guesses = [folder / base / entry] if base else []
    guesses += [*tails[:1], folder / entry, Path(base, entry) if base else folder / entry, *tails[1:]]
    places = [Path(os.path.abspath(guess)) for guess in guesses]
    allowed = [place for place in places if zip_root is None or place.is_relative_to(zip_root)]
    return next(filter(os.path.exists, allowed), None)
