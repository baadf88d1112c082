"""The data set that a folder of pictures may be only a part of: its labels, or its classes, can lie outside it."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.data.formats import folders
from kpukit.data.names import PICTURE_FOLDERS, Folder, split_named
from kpukit.data.nearness import common_depth
from kpukit.data.survey import Survey, survey
from kpukit.data.tree import Tree
from kpukit.media.folders import is_clutter, walk

_LEVELS = 3  # as from images/train/clip1/ to the top
_SPARE_FILES = 20_000
_FILES_FOR_EACH_PICTURE = 10
_NOT_CLASSES = PICTURE_FOLDERS | {"image", "img", "photos", "pictures", "pics", "frames", "data", "dataset", "new"}


def surveys_around(folder: Path, pictures: int) -> list[Survey]:
    """Survey a folder, and then each folder above it that could be a data set with it inside.

    Args:
        folder: An absolute path.
        pictures: How many it holds. A folder above with far more files is taken for a data set only by the names in it.

    Returns:
        The surveys, with the folder's own first.

    Raises:
        KpukitError: If the folder cannot be read, or the data set that its name shows it to be part of.
    """
    surveys = [survey(folder)]
    most_files = _SPARE_FILES + _FILES_FOR_EACH_PICTURE * pictures
    for inner in [folder, *folder.parents][:_LEVELS]:
        outer = inner.parent
        is_top_of_disk = outer == outer.parent
        if inner == Path.home() or is_top_of_disk or outer == Path(tempfile.gettempdir()):
            break
        if is_named_as_part(inner) and outer != Path.home():
            surveys.append(survey(outer))
        elif found := _survey_if_small(outer, most_files):
            surveys.append(_without_neighbours_labels(found))
    return surveys


def is_named_as_part(folder: Path) -> bool:
    """Whether a folder is named as a part of a data set is, such as images or train2017."""
    return folder.name.lower() in PICTURE_FOLDERS or bool(split_named(folder.name))


def classifier_around(folder: Path, surveys: Sequence[Survey]) -> Path | None:
    """Find the classifier's data that a folder is, or is one class of.

    Args:
        folder: An absolute path.
        surveys: What `surveys_around` gave for it.

    Returns:
        The top of that data, or None if the folder is no such thing or some of its pictures have boxes.
    """
    for found in surveys:
        if any(picture.is_relative_to(folder) for picture in _pictures_with_boxes(found)):
            return None

    class_folder = folder.parent if split_named(folder.name) else folder  # as in cat/train/
    could_be_class = class_folder.name.lower() not in _NOT_CLASSES
    for found in surveys:
        root = found.tree.root
        if _pictures_with_boxes(found) or not folders.read(found.tree):
            continue
        if root == folder:
            return root
        if root == class_folder.parent and could_be_class and _has_only_picture_folders(found.tree):
            return root
    return None


def _survey_if_small(folder: Path, most_files: int) -> Survey | None:
    """A folder that is huge or cannot be loaded, such as a desktop, is no data set."""
    try:
        is_huge = any(islice(walk(folder), most_files, None))
        return None if is_huge else survey(folder)
    except (KpukitError, OSError):
        return None


def _without_neighbours_labels(found: Survey) -> Survey:
    """A folder that labels its own pictures is a data set, whose spare 0001.xml is not for a neighbour's 0001.jpg."""
    data_sets: set[Folder] = set()
    branches = {}  # for labels that lie to one side of their picture: the highest folder that has only the labels
    for picture, annotation in found.annotations.items():
        of_labels = found.tree.folders_of(annotation.source)
        shared = common_depth([of_labels, found.tree.folders_of(picture)])
        data_sets.update(of_labels[:depth] for depth in range(shared + 1))
        if len(of_labels) > shared:
            branches[picture] = of_labels[: shared + 1]
    kept = {picture: labels for picture, labels in found.annotations.items() if branches.get(picture) not in data_sets}
    return replace(found, annotations=kept)


def _pictures_with_boxes(found: Survey) -> list[Path]:
    return [picture for picture, annotation in found.annotations.items() if annotation.shapes]


def _has_only_picture_folders(tree: Tree) -> bool:
    """Whether every folder in it has pictures, unlike a project's folder with its runs and scripts."""
    picture_folders = {tree.folders_of(picture) for picture in tree.pictures}
    with_pictures = {names[0] for names in picture_folders if names}
    subfolders = [entry.name for entry in os.scandir(tree.root) if entry.is_dir()]
    return all(name in with_pictures or is_clutter(name) for name in subfolders)
