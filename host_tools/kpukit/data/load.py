"""From a folder, zip or data.yaml in any format to a Dataset."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kpukit.data import fitting, layout
from kpukit.data.archive import unpacked
from kpukit.data.dataset import SPLITS, Dataset, Problem, Sample
from kpukit.data.formats import coco, data_yaml, folders, labelme, voc, yolo
from kpukit.data.formats.base import Annotation, BadLabels, Labelling
from kpukit.data.names import natural_order
from kpukit.data.pictures import Header, UnreadablePicture, read_header
from kpukit.data.problems import summarise
from kpukit.data.tree import Tree, closeness
from kpukit.errors import KpukitError


@dataclass(frozen=True)
class Survey:
    """What the label files say, before any picture is opened."""

    tree: Tree
    settings: data_yaml.DataYaml | None
    annotations: dict[Path, Annotation]  # by picture
    formats: list[str]
    names: list[str]
    problems: list[Problem]


def load_dataset(path: str | Path, *, unlabelled_as_background: bool = False) -> Dataset:
    """Read a data set. Whatever is left out or altered is in its `problems`; the files are never changed."""
    found = survey(Path(path))
    if not found.tree.pictures:
        raise _unusable(f"{path} holds no pictures. Give the folder that has both pictures and labels.", found)
    has_boxes = any(annotation.shapes or annotation.fault for annotation in found.annotations.values())
    dataset = _detection_set(found, unlabelled_as_background) if has_boxes else _classification_set(found)
    if not dataset.labels or not dataset.splits:
        raise _unusable(
            f"{path} has no usable labels. It needs Pascal VOC, YOLO, COCO or LabelMe files with boxes, or a folder "
            "for each of two or more classes. To draw boxes, run `kpukit label` on it.",
            found,
        )
    return replace(dataset, problems=(*found.problems, *_lookalikes(dataset.labels)))


def survey(path: Path) -> Survey:
    """Read the labels in every format. Where formats overlap, the one that covers most pictures wins."""
    tree, settings = _index(path)
    labellings = [voc.read(tree), coco.read(tree), labelme.read(tree), yolo.read(tree, settings)]
    labellings.sort(key=lambda each: -sum(bool(a.pictures and not a.fault) for a in each.annotations))
    found = Survey(tree, settings, {}, [], [], list(settings.problems) if settings else [])
    for labelling in labellings:
        before = len(found.annotations)
        _claim_pictures(labelling, found)
        if len(found.annotations) > before:
            found.formats.append(labelling.format)
            found.names.extend(labelling.names)
            found.problems.extend(labelling.problems)
    return found


def _index(given: Path) -> tuple[Tree, data_yaml.DataYaml | None]:
    path = Path(os.path.abspath(given.expanduser()))
    if not path.exists():
        raise KpukitError(f"{given} does not exist. Give a folder, zip or data.yaml of labelled pictures.")
    if path.is_file() and path.suffix.lower() in data_yaml.SUFFIXES:
        named = data_yaml.read(path)
        return Tree(path.parent, _folders_named_in(named)), named
    if path.is_file() and path.suffix.lower() != ".zip":
        raise KpukitError(f"{given} is not a folder, zip or data.yaml. Give the folder that has pictures and labels.")
    tree = Tree(path if path.is_dir() else unpacked(path))
    settings = data_yaml.find(tree)
    if settings and (outside := [f for f in _folders_named_in(settings) if not f.is_relative_to(tree.root)]):
        tree = Tree(tree.root, [tree.root, *outside])
    return tree, settings


def _folders_named_in(settings: data_yaml.DataYaml) -> list[Path]:
    """The folders of a data.yaml's pictures, and the labels folders that go with them."""
    found = set()
    for _, place in settings.places:
        if place.is_dir():
            found.add(place)
        else:
            listed = (os.path.abspath(place.parent / entry) for entry in layout.entries(place))
            found |= {place.parent, *(Path(picture).parent for picture in listed if os.path.isfile(picture))}
    found |= {Path(re.sub(r"(.*[\\/])images(?=$|[\\/])", r"\1labels", str(folder))) for folder in found}
    return sorted(filter(os.path.isdir, found))


def _claim_pictures(labelling: Labelling, found: Survey) -> None:
    def doubt(annotation: Annotation) -> tuple[bool, int]:
        source, pictures = annotation.source, annotation.pictures
        return bool(annotation.wanted), -closeness(source, pictures[0]) if pictures else 0

    for annotation in sorted(labelling.annotations, key=doubt):
        if len(annotation.pictures) == 1:
            winner = found.annotations.setdefault(annotation.pictures[0], annotation)
            if winner is annotation:
                continue
            kind, message = "labelled-twice", f"not used, as {winner.source.name} labels {winner.pictures[0].name} too"
        elif annotation.pictures:
            first, second = (
                picture.relative_to(os.path.commonpath(annotation.pictures)) for picture in annotation.pictures[:2]
            )
            kind, message = "bad-labels", f"left out: it could mean {first} or {second}; rename one of them"
        elif annotation.fault:
            kind, message = "bad-labels", f"left out: {annotation.fault}"
        else:
            kind, message = (
                "missing-picture",
                f"its picture {annotation.wanted or annotation.source.stem!r} is not there",
            )
        found.problems.append(Problem(kind, annotation.source, message))


def _detection_set(found: Survey, unlabelled_as_background: bool) -> Dataset:
    tree, problems = found.tree, found.problems
    places = found.settings.places if found.settings else []
    listed = layout.listed_splits(tree, places or layout.list_files(tree), problems)
    lists_training = "train" in listed.values()
    usable: list[tuple[str, Annotation, Header]] = []
    for picture in tree.pictures:
        annotation = found.annotations.get(picture, Annotation(picture, [picture]))
        if picture not in found.annotations and not unlabelled_as_background:
            message = "left out: it has no label file; if it shows no objects, use --unlabelled-as-background"
            problems.append(Problem("unlabelled", picture, message))
        elif annotation.fault:
            problems.append(annotation.rejected(annotation.fault))
        elif lists_training and picture not in listed:
            problems.append(Problem("unlisted", picture, "left out: no split lists it; add it to one"))
        elif header := _header(picture, problems):
            split = listed.get(picture) or annotation.split or _split_by_folder(tree, annotation)
            usable.append((split, annotation, header))

    used = sorted({shape.name for _, annotation, _ in usable for shape in annotation.shapes}, key=natural_order)
    ids = {name: index for index, name in enumerate(dict.fromkeys(found.names + used if used else []))}
    shrunk = fitting.shrunk_sizes((annotation, header) for _, annotation, header in usable)
    samples = []
    for split, annotation, header in usable:
        try:
            samples.append(
                (split, fitting.fit(annotation, header, (annotation.size, header.size) in shrunk, ids, problems))
            )
        except BadLabels as error:
            problems.append(annotation.rejected(str(error)))
    return Dataset("detector", "+".join(found.formats), tree.root, tuple(ids), _by_split(samples))


def _split_by_folder(tree: Tree, annotation: Annotation) -> str:
    return (
        layout.split_by_folder(tree.folders_of(annotation.source) + tree.folders_of(annotation.pictures[0])) or "train"
    )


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
        problems.append(error.problem)
        return None


def _by_split(samples: list[tuple[str, Sample]]) -> dict[str, list[Sample]]:
    splits = {name: [sample for split, sample in samples if split == name] for name in SPLITS}
    return {name: members for name, members in splits.items() if members}


def _lookalikes(labels: Iterable[str]) -> list[Problem]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[re.sub(r"[\s_]|(?<=\w)-", "", label.casefold())].append(repr(label))
    return [
        Problem(
            "similar-labels", None, f"{' and '.join(names)} are separate classes; if they are one, spell them alike"
        )
        for names in spellings.values()
        if len(names) > 1
    ]


def _unusable(message: str, found: Survey) -> KpukitError:
    return KpukitError("\n".join([message, *summarise(found.problems, found.tree.root)]))
