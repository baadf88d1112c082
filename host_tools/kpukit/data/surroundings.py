"""The data set that a folder of pictures may be only a part of: its labels, or its classes, can lie outside it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.data.formats import folders
from kpukit.data.names import PICTURE_FOLDERS, split_named
from kpukit.data.survey import Survey, survey
from kpukit.media.folders import is_clutter, walk

_LEVELS = 3  # as from images/train/clip1/ to the top
_SPARE_FILES = 20_000
_FILES_FOR_EACH_PICTURE = 10
_NOT_CLASSES = PICTURE_FOLDERS | {"image", "img", "photos", "pictures", "pics", "frames", "data", "dataset", "new"}


def surveys_around(folder: Path, pictures: int) -> Iterator[Survey]:
    """Survey a folder, and then each folder above it that could be a data set with it inside.

    Args:
        folder: An absolute path.
        pictures: How many it holds. A folder above with far more files is taken for a data set only by the names in it.

    Raises:
        KpukitError: If the folder cannot be read, or the data set that its name shows it to be part of.
    """
    yield survey(folder)
    most_files = _SPARE_FILES + _FILES_FOR_EACH_PICTURE * pictures
    for inner in [folder, *folder.parents][:_LEVELS]:
        outer = inner.parent
        if inner == Path.home() or outer in (outer.parent, Path(tempfile.gettempdir())):
            return
        if is_part(inner) and outer != Path.home():
            yield survey(outer)
        elif found := _survey_if_small(outer, most_files):
            yield found


def is_part(folder: Path) -> bool:
    """Whether a folder is named as a part of a data set is, such as images or train2017."""
    return folder.name.lower() in PICTURE_FOLDERS or bool(split_named(folder.name))


def _survey_if_small(folder: Path, most_files: int) -> Survey | None:
    """A folder that is huge or cannot be loaded, such as a desktop, is no data set."""
    try:
        is_huge = any(islice(walk(folder), most_files, None))
        return None if is_huge else survey(folder)
    except (KpukitError, OSError):
        return None


def classifier_around(folder: Path, surveys: Sequence[Survey]) -> Path | None:
    """The classifier's data that a folder is, or is one class of.

    Args:
        folder: An absolute path.
        surveys: What `surveys_around` gave for it.

    Returns:
        The top of that data, or None if the folder is no such thing or some of its pictures have boxes.
    """
    boxed = (picture for found in surveys for picture, labels in found.annotations.items() if labels.shapes)
    if any(picture.is_relative_to(folder) for picture in boxed):
        return None
    class_folder = folder.parent if split_named(folder.name) else folder  # as in cat/train/
    for found in surveys:
        root = found.tree.root
        if any(labels.shapes for labels in found.annotations.values()) or not folders.read(found.tree):
            continue
        if root == folder:
            return root
        if root == class_folder.parent and class_folder.name.lower() not in _NOT_CLASSES and _only_classes(found):
            return root
    return None


def _only_classes(found: Survey) -> bool:
    """Whether every folder in it has pictures, unlike a project's folder with its runs and scripts."""
    tree = found.tree
    with_pictures = {names[0] for picture in tree.pictures if (names := tree.folders_of(picture))}
    return with_pictures >= {each.name for each in os.scandir(tree.root) if each.is_dir() and not is_clutter(each.name)}
