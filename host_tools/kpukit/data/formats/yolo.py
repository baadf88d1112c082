"""YOLO: a text file for each picture, with a row of fractions for each box, polygon or oriented box."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import yaml

from kpukit.core.files import write_text
from kpukit.core.geometry import convert_boxes
from kpukit.data.dataset import Dataset, Problem
from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    LabelledShape,
    Labelling,
    enclosing,
    noting_faults,
    number,
    read_lines,
    read_names,
    tilted,
)
from kpukit.data.formats.data_yaml import DataYaml
from kpukit.data.layout import list_files
from kpukit.data.nearness import Folder, FolderIndex
from kpukit.data.tree import Tree

NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt")
_MAX_FRACTION = 2  # a box may hang over the edge, but anything past this is in pixels


def read(tree: Tree, settings: DataYaml | None) -> Labelling:
    name_lists = tree.files(".names", ".labels") + [p for p in tree.files(".txt") if p.name.lower() in NAME_LISTS]
    not_labels = {*name_lists, *(path for _, path in list_files(tree))}
    paired = {path: tree.beside(path) for path in tree.files(".txt") if path not in not_labels}
    label_folders = {path.parent for path, pictures in paired.items() if pictures}
    names_in = _class_names(settings, name_lists)

    labelling = Labelling("yolo")
    for path, pictures in paired.items():
        if not pictures and path.parent not in label_folders:
            continue
        annotation = Annotation(path, pictures, normalised=True)
        with noting_faults(annotation):
            annotation.shapes = parse(read_lines(path), names_in(path.parent), bool(settings and settings.keypoints))
        if pictures or not annotation.fault:  # other text is a README or the like
            labelling.annotations.append(annotation)
    labelling.names = [name for folder in sorted(label_folders) for name in names_in(folder).values()]
    if not labelling.names:
        message = "the classes have numbers but no names; list them in a classes.txt, one to a line"
        labelling.problems.append(Problem("no-names", None, message))
    return labelling


def _class_names(settings: DataYaml | None, name_lists: list[Path]) -> Callable[[Path], dict[int, str]]:
    """What gives the classes for a folder of labels. labelImg writes a classes.txt into each, in orders that differ."""
    declared = settings.names if settings else {}
    if declared or not name_lists:
        return lambda folder: declared
    first_in: dict[Folder, int] = {}
    for position, path in enumerate(name_lists):
        first_in.setdefault(path.parent.parts, position)
    index = FolderIndex(first_in)

    @cache
    def names_of_first(folders: frozenset[Folder]) -> dict[int, str]:
        position = min(first_in[folder] for folder in folders)
        return dict(enumerate(read_names(name_lists[position])))

    return lambda folder: names_of_first(index.nearest(folder.parts).folders)


def parse(lines: list[str], names: dict[int, str], keypoints: bool = False) -> list[LabelledShape]:
    shapes = []
    for line_number, line in enumerate(lines, 1):
        if fields := _fields(line.partition("#")[0]):
            try:
                shapes.append(_shape(fields[:5] if keypoints else fields, names))
            except BadLabels as error:
                raise BadLabels(f"line {line_number}: {error}") from error
    return shapes


def _fields(row: str) -> list[str]:
    """A comma parts the numbers, unless spaces or semicolons do: then one between digits is a decimal comma."""
    fields = re.sub(r";|,\s", " ", row).strip(" ,").split()
    return fields[0].split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]


def _shape(fields: list[str], names: dict[int, str]) -> LabelledShape:
    if len(fields) == 6:
        fields = fields[:5]  # the sixth is a prediction's score or a track's id
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise BadLabels("a row must be `class x y width height` or `class x1 y1 x2 y2 x3 y3 ...`")
    name = _class(fields[0], names)
    values = [number(field, "a coordinate") for field in fields[1:]]
    if (largest := max(map(abs, values))) > _MAX_FRACTION:
        raise BadLabels(f"{largest:g} looks like pixels, but YOLO's coordinates are fractions of the picture, 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        return LabelledShape(name, enclosing((x - width / 2, x + width / 2), (y - height / 2, y + height / 2)))
    xs, ys = values[0::2], values[1::2]
    return LabelledShape(name, enclosing(xs, ys), rotated=tilted(xs, ys))


def _class(field: str, names: dict[int, str]) -> str:
    index = number(field, "the class")
    if index < 0 or not index.is_integer():
        raise BadLabels(f"the class is {field}, not a whole number from 0")
    if names and index not in names:
        raise BadLabels(f"class {field} has no name, as the names run from {min(names)} to {max(names)}")
    return names.get(int(index), str(int(index)))


def picture_folder(split: str) -> Path:
    return Path("images", split)


def write(dataset: Dataset, out: Path) -> None:
    for split, samples in dataset.splits.items():
        for sample in samples:
            boxes = convert_boxes(sample.boxes, "voc", "yolo", sample.size)
            rows = [
                f"{index} {x:.8f} {y:.8f} {w:.8f} {h:.8f}\n"
                for index, (x, y, w, h) in zip(sample.classes, boxes, strict=True)
            ]
            write_text(out / "labels" / split / f"{sample.path.stem}.txt", "".join(rows))
    settings = {split: picture_folder(split).as_posix() for split in dataset.splits}
    names = {"nc": len(dataset.labels), "names": dict(enumerate(dataset.labels))}
    write_text(out / "data.yaml", yaml.safe_dump(settings | names, allow_unicode=True, sort_keys=False))
