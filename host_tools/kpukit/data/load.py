"""From a folder, zip or data.yaml in any format to a Dataset."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kpukit.core.errors import KpukitError, NoLabels, UnreadablePicture
from kpukit.data import fitting
from kpukit.data.dataset import SPLITS, Dataset, Problem, Sample
from kpukit.data.formats import folders, split_lists
from kpukit.data.formats.base import Annotation, BadLabels
from kpukit.data.names import first_split_named
from kpukit.data.problems import summarise
from kpukit.data.survey import Survey, survey
from kpukit.data.tree import Tree
from kpukit.media.folders import natural_order
from kpukit.media.pictures import Header, read_header

_UNLABELLED = (
    "left out: it has no label file; run `kpukit label`, or use `unlabelled_as_background=True` if all such show no "
    "objects"
)
_WORD_BREAK = re.compile(r"[\s_]|(?<=\w)-")


class _LabelledPicture(NamedTuple):
    split: str
    annotation: Annotation
    header: Header


def load_dataset(path: str | Path, *, unlabelled_as_background: bool = False) -> Dataset:
    """Read a data set. The format is found by itself, and its files are never changed.

    Args:
        path: A folder, a zip or a data.yaml.
        unlabelled_as_background: Take a picture that has no label file to show no objects. By default it is left out.

    Returns:
        The data set. Whatever was left out or altered is in its `problems`.

    Raises:
        NoLabels: If it has pictures, but no label files and no class folders.
        KpukitError: If it has no pictures, or its labels cannot be used. The message names the files at fault.

    Example:
        >>> dataset = kpukit.load_dataset("photos")
        >>> for sample in dataset.splits["train"]:
        ...     print(sample.path, sample.boxes)
    """
    found = survey(Path(path))
    if not found.tree.pictures:
        message = f"{path} holds no pictures. Give the folder that has both pictures and labels."
        raise KpukitError(_with_problems(message, found))

    has_boxes = any(annotation.shapes or annotation.fault for annotation in found.annotations.values())
    dataset = _detection_set(found, unlabelled_as_background) if has_boxes else _classification_set(found)
    if not dataset.labels or not dataset.splits:
        message = (
            f"{path} has no usable labels. Give a folder that holds pictures with their Pascal VOC, YOLO, COCO or "
            "LabelMe files, or a folder for each of two or more classes. To draw boxes, run `kpukit label` on it. "
            "If it has one picture of each card, run `kpukit synth` on it."
        )
        if found.annotations or found.problems:
            raise KpukitError(_with_problems(message, found))
        raise NoLabels(message)
    return replace(dataset, problems=(*found.problems, *_similar_labels(dataset.labels)))


def _detection_set(found: Survey, unlabelled_as_background: bool) -> Dataset:
    pictures = list(_usable_pictures(found, unlabelled_as_background))
    used = {shape.name for picture in pictures for shape in picture.annotation.shapes}
    declared_first = found.names + sorted(used, key=natural_order)
    labels = tuple(dict.fromkeys(declared_first))
    class_numbers = {name: number for number, name in enumerate(labels)}
    shrunk = fitting.shrinkages((picture.annotation, picture.header) for picture in pictures)

    members = []
    for split, annotation, header in pictures:
        try:
            sample = fitting.fit(annotation, header, shrunk, class_numbers, found.problems)
        except BadLabels as error:
            found.problems.append(annotation.rejected(str(error)))
        else:
            members.append((split, sample))
    if not any(len(sample.boxes) for _, sample in members):
        labels = ()
    return Dataset("detector", "+".join(found.formats), found.tree.root, labels, _by_split(members))


def _usable_pictures(found: Survey, unlabelled_as_background: bool) -> Iterator[_LabelledPicture]:
    """The pictures that have a split, labels and a size. Each of the others adds a problem to the survey."""
    tree, problems = found.tree, found.problems
    sources = found.split_sources or split_lists.find(tree)
    listed = split_lists.read(tree, sources, problems)
    lists_training = "train" in listed.values()
    for picture in tree.pictures:
        annotation = found.annotations.get(picture) or Annotation(picture, [picture])
        if picture not in found.annotations and not unlabelled_as_background:
            problems.append(Problem("unlabelled", picture, _UNLABELLED))
        elif annotation.fault:
            problems.append(annotation.rejected(annotation.fault))
        elif lists_training and picture not in listed:
            problems.append(Problem("unlisted", picture, "left out: no split lists it; add it to one"))
        elif header := _header(picture, problems):
            split = listed.get(picture) or annotation.split or _split_by_folder(tree, picture, annotation.source)
            yield _LabelledPicture(split, annotation, header)


def _split_by_folder(tree: Tree, picture: Path, label_file: Path) -> str:
    """The split of the picture's innermost folder that is named after one, else of its label file's, else train."""
    names = tree.folders_of(label_file) + tree.folders_of(picture)
    return first_split_named(reversed(names)) or "train"


def _classification_set(found: Survey) -> Dataset:
    tree = found.tree
    places = folders.read(tree)
    if not places:
        return Dataset("classifier", "folders", tree.root, (), {})
    labels = sorted({place.label for place in places.values()}, key=natural_order)
    class_numbers = {name: number for number, name in enumerate(labels)}

    members = []
    for picture in tree.pictures:
        if picture not in places:
            found.problems.append(Problem("unlabelled", picture, "left out: it is in no class's folder"))
        elif header := _header(picture, found.problems):
            split, label = places[picture]
            members.append((split, Sample(picture, header.size, label=class_numbers[label])))
    return Dataset("classifier", "folders", tree.root, tuple(labels), _by_split(members))


def _header(picture: Path, problems: list[Problem]) -> Header | None:
    try:
        return read_header(picture)
    except UnreadablePicture as error:
        problems.append(Problem.unreadable(error))
        return None


def _by_split(members: list[tuple[str, Sample]]) -> dict[str, list[Sample]]:
    splits = defaultdict(list)
    for split, sample in members:
        splits[split].append(sample)
    return {split: splits[split] for split in SPLITS if split in splits}


def _similar_labels(labels: Iterable[str]) -> Iterator[Problem]:
    variants = defaultdict(list)
    for label in labels:
        letters = _WORD_BREAK.sub("", label.casefold())
        variants[letters].append(label)
    for similar in variants.values():
        if len(similar) > 1:
            names = " and ".join(map(repr, similar))
            advice = "if they are one, spell them alike"
            message = f"{names} differ only by case or spacing, and are separate classes; {advice}"
            yield Problem("similar-labels", None, message)


def _with_problems(message: str, found: Survey) -> str:
    return "\n".join([message, *summarise(found.problems, found.tree.root)])
