"""YOLO: a text file for each picture, with a row of fractions for each box, polygon or oriented box."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import yaml

from kpukit.core.files import write_text
from kpukit.core.geometry import convert_boxes
from kpukit.data.dataset import Dataset, Problem, Sample
from kpukit.data.formats import split_lists
from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    LabelledShape,
    Labelling,
    enclosing,
    is_tilted,
    number,
    read_lines,
    read_names,
)
from kpukit.data.formats.data_yaml import DataYaml
from kpukit.data.nearness import Folder, FolderIndex
from kpukit.data.tree import Tree

NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt")
_BOX_FIELDS = 5  # class, x, y, width, height
_MAX_FRACTION = 2  # a box may hang over the edge, but anything past this is in pixels


def read(tree: Tree, settings: DataYaml | None) -> Labelling:
    """Read every YOLO label file in a data set.

    Args:
        tree: The data set's files.
        settings: Its data.yaml, if it has one.

    Returns:
        The labels, whose corners are fractions of the picture.

    Raises:
        KpukitError: If a list of class names cannot be read.
    """
    text_files = tree.files(".txt")
    name_lists = tree.files(".names", ".labels")
    name_lists += [path for path in text_files if path.name.lower() in NAME_LISTS]
    not_labels = set(name_lists) | {source.path for source in split_lists.find(tree)}
    pictures_of = {path: tree.beside(path) for path in text_files if path not in not_labels}
    label_folders = {path.parent for path in pictures_of if pictures_of[path]}
    names_for = _class_names(settings, name_lists)
    has_keypoints = settings is not None and settings.keypoints

    labelling = Labelling("yolo")
    for path, pictures in pictures_of.items():
        if path.parent not in label_folders:
            continue
        annotation = Annotation(path, pictures, normalised=True)
        with annotation.noting_faults():
            annotation.shapes = _shapes(read_lines(path), names_for(path.parent), has_keypoints)
        if pictures or not annotation.fault:  # other text is a README or the like
            labelling.annotations.append(annotation)

    for folder in sorted(label_folders):
        labelling.names += names_for(folder).values()
    if not labelling.names:
        message = "the classes have numbers but no names; list them in a classes.txt, one to a line"
        labelling.problems.append(Problem("no-names", None, message))
    return labelling


def picture_folder(split: str) -> Path:
    """Where a split's pictures go in a data set that is written."""
    return Path("images", split)


def write(dataset: Dataset, out: Path) -> None:
    """Write the label files and a data.yaml under `out`. The pictures must be in their `picture_folder` already."""
    for split, sample in dataset.members:
        write_text(out / "labels" / split / f"{sample.path.stem}.txt", _rows(sample))
    settings = {
        **{split: picture_folder(split).as_posix() for split in dataset.splits},
        "nc": len(dataset.labels),
        "names": dict(enumerate(dataset.labels)),
    }
    write_text(out / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


def _class_names(settings: DataYaml | None, name_lists: list[Path]) -> Callable[[Path], dict[int, str]]:
    """What gives the classes for a folder of labels. labelImg writes a classes.txt into each, in orders that differ."""
    declared = settings.names if settings else {}
    if declared or not name_lists:
        return lambda folder: declared
    first_list_in: dict[Folder, int] = {}
    for position, path in enumerate(name_lists):
        first_list_in.setdefault(path.parent.parts, position)
    index = FolderIndex(first_list_in)

    @cache
    def names_in_first(folders: frozenset[Folder]) -> dict[int, str]:
        position = min(first_list_in[folder] for folder in folders)
        return dict(enumerate(read_names(name_lists[position])))

    return lambda folder: names_in_first(index.nearest(folder.parts).folders)


def _shapes(lines: list[str], names: dict[int, str], has_keypoints: bool) -> list[LabelledShape]:
    shapes = []
    for line_number, line in enumerate(lines, 1):
        row, _, _comment = line.partition("#")
        fields = _fields(row)
        if not fields:
            continue
        has_score_or_track_id = len(fields) == _BOX_FIELDS + 1
        if has_keypoints or has_score_or_track_id:
            fields = fields[:_BOX_FIELDS]
        try:
            shapes.append(_shape(fields, names))
        except BadLabels as error:
            raise BadLabels(f"line {line_number}: {error}") from error
    return shapes


def _fields(row: str) -> list[str]:
    """A comma parts the numbers, unless spaces or semicolons do: then one between digits is a decimal comma."""
    fields = re.sub(r";|,\s", " ", row).strip(" ,").split()
    if len(fields) == 1:
        return fields[0].split(",")
    return [field.replace(",", ".") for field in fields]


def _shape(fields: list[str], names: dict[int, str]) -> LabelledShape:
    if len(fields) < _BOX_FIELDS or len(fields) % 2 == 0:
        raise BadLabels("a row must be `class x y width height` or `class x1 y1 x2 y2 x3 y3 ...`")
    name = _class(fields[0], names)
    values = [number(field, "a coordinate") for field in fields[1:]]
    largest = max(map(abs, values))
    if largest > _MAX_FRACTION:
        raise BadLabels(f"{largest:g} looks like pixels, but YOLO's coordinates are fractions of the picture, 0 to 1")
    if len(fields) == _BOX_FIELDS:
        x, y, width, height = values
        xs = [x - width / 2, x + width / 2]
        ys = [y - height / 2, y + height / 2]
    else:
        xs, ys = values[0::2], values[1::2]
    return LabelledShape(name, enclosing(xs, ys), rotated=is_tilted(xs, ys))


def _class(field: str, names: dict[int, str]) -> str:
    value = number(field, "the class")
    if value < 0 or not value.is_integer():
        raise BadLabels(f"the class is {field}, not a whole number from 0")
    index = int(value)
    if not names:
        return str(index)
    if index not in names:
        raise BadLabels(f"class {field} has no name, as the names run from {min(names)} to {max(names)}")
    return names[index]


def _rows(sample: Sample) -> str:
    fractions = convert_boxes(sample.boxes, "voc", "yolo", sample.size)
    rows = []
    for index, box in zip(sample.classes, fractions, strict=True):
        numbers = " ".join(f"{value:.8f}" for value in box)
        rows.append(f"{index} {numbers}\n")
    return "".join(rows)
