"""YOLO: a text file for each picture, with a row of fractions for each box, polygon or oriented box."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import yaml

from kpukit.core.errors import KpukitError
from kpukit.core.files import write_text
from kpukit.core.geometry import convert_boxes
from kpukit.data.dataset import Dataset, Problem, Sample
from kpukit.data.formats import edge_impulse, name_lists, split_lists, yolo_rows
from kpukit.data.formats.base import Annotation, BadLabels, LabelledShape, Labelling, read_lines
from kpukit.data.formats.data_yaml import DataYaml
from kpukit.data.formats.name_lists import Names
from kpukit.data.formats.yolo_rows import RowLayout, YoloRow
from kpukit.data.nearness import Folder, FolderIndex
from kpukit.data.tree import Tree

NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt")
_NO_NAMES = "the classes have numbers but no names; list them in a classes.txt, one to a line"
_MAYBE_KEYPOINTS = (
    "its long rows were read as polygons; if they are boxes with key points, add `kpt_shape` to data.yaml"
)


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
    lists = [path for path in tree.files(".names", ".labels") if path.name.lower() not in edge_impulse.FILE_NAMES]
    lists += [path for path in text_files if path.name.lower() in NAME_LISTS]
    not_labels = set(lists) | {source.path for source in split_lists.find(tree)}
    pictures_of = {path: tree.beside(path) for path in text_files if path not in not_labels}
    label_folders = {path.parent for path in pictures_of if pictures_of[path]}

    rows_of: dict[Path, list[YoloRow]] = {}
    annotations = []
    for path, pictures in pictures_of.items():
        if path.parent in label_folders:
            annotations.append(Annotation(path, pictures, normalised=True))
            with annotations[-1].noting_faults():
                rows_of[path] = yolo_rows.parse(read_lines(path, yolo_rows.without_comments))

    labelling = Labelling("yolo")
    all_rows = [row for rows in rows_of.values() for row in rows]
    layout = yolo_rows.layout_of(all_rows, settings is not None and settings.keypoints)
    names_in = _class_names(rows_of, settings, lists, labelling.problems)
    for annotation in annotations:
        if rows := rows_of.get(annotation.source):
            annotation.predicted = any(map(layout.has_score, rows))
            with annotation.noting_faults():
                annotation.shapes = _shapes(rows, layout, names_in[annotation.source.parent])
        if annotation.pictures or not annotation.fault:  # other text is a README or the like
            labelling.annotations.append(annotation)

    for folder in sorted(names_in):
        labelling.names += names_in[folder].values()
    if all_rows and not labelling.names:
        labelling.problems.append(Problem("no-names", None, _NO_NAMES))
    if layout.may_be_keypoints:
        labelling.problems.append(Problem("doubtful-rows", next(filter(rows_of.get, rows_of)), _MAYBE_KEYPOINTS))
    return labelling


def picture_folder(split: str) -> Path:
    """Where a split's pictures go in a data set that is written."""
    return Path("images", split)


def write(dataset: Dataset, out: Path) -> None:
    """Write the label files and a data.yaml under `out`. The pictures must be in their `picture_folder` already."""
    for split, sample in dataset.members:
        write_text(out / "labels" / split / f"{sample.path.stem}.txt", _rows(sample))
    first_split = next(iter(dataset.splits))
    required = {"train": first_split, "val": first_split}  # Ultralytics refuses a file that lacks either
    places = required | {split: split for split in dataset.splits}
    settings = {  # with no `path:`, which Ultralytics would not take to be relative to this file
        **{key: picture_folder(split).as_posix() for key, split in places.items()},
        "nc": len(dataset.labels),
        "names": dict(enumerate(dataset.labels)),
    }
    write_text(out / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


def _class_names(
    rows_of: dict[Path, list[YoloRow]], settings: DataYaml | None, lists: list[Path], problems: list[Problem]
) -> dict[Path, Names]:
    """The classes for each folder of labels. labelImg writes a classes.txt into each, in orders that differ."""
    used_in: dict[Path, set[int]] = defaultdict(set)
    for path, rows in rows_of.items():
        used_in[path.parent].update(row.class_number for row in rows)

    names_in: dict[Path, Names] = {}
    for own_lists, folders in _by_nearest_lists(used_in, lists).items():
        used = {number for folder in folders for number in used_in[folder]}
        if settings and settings.names:
            source, names, rivals = settings.path, settings.names, own_lists
        elif own_lists:
            source, rivals = own_lists[0], own_lists[1:]
            names = name_lists.read(source, used)
        else:
            return {folder: {} for folder in used_in}
        names_in |= dict.fromkeys(folders, names)

        for rival in rivals:
            with suppress(KpukitError):  # a list that is not used need not be readable
                others = name_lists.read(rival, used)
                if (number := name_lists.disagreement(names, others, used)) is not None:
                    message = (
                        f"it calls class {number} {others[number]!r}, but {source.name} calls it {names[number]!r} "
                        "and was used; correct the one that is wrong"
                    )
                    problems.append(Problem("names-disagree", rival, message))
    return names_in


def _by_nearest_lists(folders: Iterable[Path], lists: list[Path]) -> dict[tuple[Path, ...], list[Path]]:
    """Group folders by the name lists that are nearest to them: all those of one folder, in their given order."""
    if not lists:
        return {(): list(folders)}
    lists_in: dict[Folder, list[Path]] = defaultdict(list)
    for path in lists:
        lists_in[path.parent.parts].append(path)
    position = {home: place for place, home in enumerate(lists_in)}
    index = FolderIndex(lists_in)
    first_of = cache(lambda homes: min(homes, key=position.__getitem__))

    groups = defaultdict(list)
    for folder in folders:
        home = first_of(index.nearest(folder.parts).folders)
        groups[tuple(lists_in[home])].append(folder)
    return groups


def _shapes(rows: list[YoloRow], layout: RowLayout, names: Names) -> list[LabelledShape]:
    shapes = []
    for row in rows:
        try:
            shapes.append(layout.shape(row, _name(row.class_number, names)))
        except BadLabels as error:
            raise BadLabels(f"line {row.line}: {error}") from error
    return shapes


def _name(number: int, names: Names) -> str:
    if not names:
        return str(number)
    if number not in names:
        raise BadLabels(f"class {number} has no name, as the names run from {min(names)} to {max(names)}")
    return names[number]


def _rows(sample: Sample) -> str:
    fractions = convert_boxes(sample.boxes, "voc", "yolo", sample.size)
    rows = []
    for index, box in zip(sample.classes, fractions, strict=True):
        numbers = " ".join(f"{value:.8f}" for value in box)
        rows.append(f"{index} {numbers}\n")
    return "".join(rows)
