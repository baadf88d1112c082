"""From a folder, zip or data.yaml in any format to a Dataset."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kpukit.core.errors import KpukitError, NoLabels, UnreadablePicture
from kpukit.data import fitting, layout
from kpukit.data.dataset import SPLITS, Dataset, Problem, Sample
from kpukit.data.formats import folders
from kpukit.data.formats.base import Annotation, BadLabels
from kpukit.data.problems import summarise
from kpukit.data.survey import Survey, survey
from kpukit.media.folders import natural_order
from kpukit.media.pictures import Header, read_header

_UNLABELLED = (
    "left out: it has no label file; run `kpukit label`, or use --unlabelled-as-background if all such show no objects"
)


def load_dataset(path: str | Path, *, unlabelled_as_background: bool = False) -> Dataset:
    """Read a data set. Its files are never changed.

    Args:
        path: A folder, a zip or a data.yaml.
        unlabelled_as_background: Take a picture that has no label file to show no objects, and do not leave it out.

    Returns:
        The data set. Whatever was left out or altered is in its `problems`.

    Raises:
        NoLabels: It has pictures, but no label files and no class folders.
        KpukitError: It has no pictures, or its labels cannot be used. The message names the files at fault.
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
    return replace(dataset, problems=(*found.problems, *_lookalikes(dataset.labels)))


def _detection_set(found: Survey, unlabelled_as_background: bool) -> Dataset:
    usable = list(_usable(found, unlabelled_as_background))
    used = sorted({shape.name for _, annotation, _ in usable for shape in annotation.shapes}, key=natural_order)
    ids = {name: index for index, name in enumerate(dict.fromkeys(found.names + used))}
    shrunk = fitting.shrunk_sizes((annotation, header) for _, annotation, header in usable)
    samples = []
    for split, annotation, header in usable:
        try:
            samples.append((split, fitting.fit(annotation, header, shrunk, ids, found.problems)))
        except BadLabels as error:
            found.problems.append(annotation.rejected(str(error)))
    labels = tuple(ids) if any(len(sample.boxes) for _, sample in samples) else ()
    return Dataset("detector", "+".join(found.formats), found.tree.root, labels, _by_split(samples))


def _usable(found: Survey, unlabelled_as_background: bool) -> Iterator[tuple[str, Annotation, Header]]:
    """The split, labels and size of each picture that has all three."""
    tree, problems = found.tree, found.problems
    listed = layout.listed_splits(tree, found.places or layout.list_files(tree), problems)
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
            names = tree.folders_of(annotation.source) + tree.folders_of(picture)
            yield listed.get(picture) or annotation.split or layout.split_by_folder(names), annotation, header


def _classification_set(found: Survey) -> Dataset:
    placed = folders.read(found.tree)
    labels = sorted({name for _, name in placed.values()}, key=natural_order)
    ids = {name: index for index, name in enumerate(labels)}
    samples = []
    for picture in found.tree.pictures if placed else ():
        if picture not in placed:
            found.problems.append(Problem("unlabelled", picture, "left out: it is in no class's folder"))
        elif header := _header(picture, found.problems):
            split, name = placed[picture]
            samples.append((split, Sample(picture, header.size, label=ids[name])))
    return Dataset("classifier", "folders", found.tree.root, tuple(labels), _by_split(samples))


def _header(picture: Path, problems: list[Problem]) -> Header | None:
    try:
        return read_header(picture)
    except UnreadablePicture as error:
        problems.append(Problem.unreadable(error))
        return None


def _by_split(samples: list[tuple[str, Sample]]) -> dict[str, list[Sample]]:
    splits = {name: [sample for split, sample in samples if split == name] for name in SPLITS}
    return {name: members for name, members in splits.items() if members}


def _lookalikes(labels: Iterable[str]) -> list[Problem]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[re.sub(r"[\s_]|(?<=\w)-", "", label.casefold())].append(repr(label))
    message = "{} differ only by case or spacing, and are separate classes; if they are one, spell them alike"
    return [Problem("similar-labels", None, message.format(" and ".join(s))) for s in spellings.values() if len(s) > 1]


def _with_problems(message: str, found: Survey) -> str:
    return "\n".join([message, *summarise(found.problems, found.tree.root)])
