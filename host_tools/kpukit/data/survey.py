"""Finding a data set's files and reading its labels in every format, before any picture is opened."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.data import layout
from kpukit.data.archive import unpacked
from kpukit.data.dataset import Problem
from kpukit.data.formats import coco, data_yaml, labelme, voc, yolo
from kpukit.data.formats.base import Annotation, Labelling
from kpukit.data.tree import Tree, closeness


@dataclass(frozen=True)
class Survey:
    tree: Tree
    places: list[tuple[str, Path]]  # where a data.yaml puts each split
    problems: list[Problem]
    annotations: dict[Path, Annotation] = field(default_factory=dict)  # by picture
    formats: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # as the formats declare them


def survey(path: Path) -> Survey:
    """Formats may be mixed. Where two label one picture, the format that covers more pictures wins.

    A model's saved predictions count only where there is nothing else.
    """
    tree, settings = _index(path)
    labellings = [voc.read(tree), coco.read(tree), labelme.read(tree), yolo.read(tree, settings)]
    labellings.sort(
        key=lambda each: -sum(bool(a.pictures and not a.fault and not a.predicted) for a in each.annotations)
    )
    found = Survey(tree, settings.places, list(settings.problems)) if settings else Survey(tree, [], [])
    for labelling in labellings:
        before = dict(found.annotations)
        _claim_pictures(labelling, found)
        if any(before.get(picture) is not labels for picture, labels in found.annotations.items()):
            found.formats.append(labelling.format)
            found.names.extend(labelling.names)
            found.problems.extend(labelling.problems)
    return found


def _index(given: Path) -> tuple[Tree, data_yaml.DataYaml | None]:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not path.exists():
        raise KpukitError(f"{given} does not exist. Give a folder, zip or data.yaml of labelled pictures.")
    if path.is_file() and path.suffix.lower() in data_yaml.SUFFIXES:
        named = data_yaml.read(path)
        return Tree(path.parent, _folders_named_in(named)), named
    if not path.is_dir() and path.suffix.lower() != ".zip":
        raise KpukitError(f"{given} is not a folder, zip or data.yaml. Give the folder that has pictures and labels.")
    if not path.is_dir():  # a zip is someone else's work, so nothing in it may bring in this computer's files
        tree = Tree(unpacked(path))
        return tree, data_yaml.find(tree, zipped=True)
    tree = Tree(path)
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
    ties: set[int] = set()  # the tree gives one list to all the files that have the same large tie
    for annotation in sorted(labelling.annotations, key=_doubt):
        source, pictures = annotation.source, annotation.pictures
        if id(pictures) in ties:
            continue
        if len(pictures) > 1:
            ties.add(id(pictures))
            top = os.path.commonpath(pictures)
            one, other = (picture.relative_to(top) for picture in pictures[:2])
            fault = f"its labels could be for {one} or {other}; move one of them away"
            for picture in pictures:
                found.annotations.setdefault(picture, replace(annotation, pictures=[picture], fault=fault))
        elif not pictures:
            cause = annotation.fault or f"its picture {annotation.wanted or source.stem!r} is not there"
            found.problems.append(Problem("missing-picture", source, f"not used: {cause}"))
        elif (winner := found.annotations.setdefault(pictures[0], annotation)) is not annotation:
            if winner.predicted and not annotation.predicted:
                source, winner = winner.source, annotation
                found.annotations[pictures[0]] = winner
            message = f"not used for {pictures[0].name}, which {winner.source.name} labels too"
            found.problems.append(Problem("labelled-twice", source, message))


def _doubt(annotation: Annotation) -> tuple[int, ...]:
    """The surest claims to a picture come first."""
    near = closeness(annotation.source, annotation.pictures[0]) if annotation.pictures else 0
    return len(annotation.pictures), annotation.predicted, bool(annotation.wanted), -near, not annotation.shapes
