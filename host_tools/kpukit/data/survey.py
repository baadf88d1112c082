"""Finding a data set's files and reading its labels in every format, before any picture is opened."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.data.archive import unpacked
from kpukit.data.dataset import Problem
from kpukit.data.formats import coco, data_yaml, edge_impulse, exports, labelme, split_lists, voc, yolo
from kpukit.data.formats.base import Annotation, Labelling
from kpukit.data.formats.data_yaml import DataYaml
from kpukit.data.formats.split_lists import SplitSource
from kpukit.data.formats.unread import Unread
from kpukit.data.tree import Tree, closeness

_LAST_IMAGES_FOLDER = re.compile(r"(.*[\\/])images(?=$|[\\/])")


@dataclass(frozen=True)
class Survey:
    """A data set's files, and what its label files say.

    Attributes:
        tree: The files.
        split_sources: Where its data.yaml puts each split. Empty if it has none.
        problems: What is wrong so far.
        annotations: The labels of each picture that has any.
        formats: The formats that label at least one picture.
        names: The classes, as those formats declare them.
        exported: The label files that were read, other than VOC, COCO, LabelMe and YOLO.
        unread: The label files of kinds that cannot be read.
    """

    tree: Tree
    split_sources: list[SplitSource] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    annotations: dict[Path, Annotation] = field(default_factory=dict)
    formats: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    exported: set[Path] = field(default_factory=set)
    unread: dict[Path, Unread] = field(default_factory=dict)

    @property
    def has_tags(self) -> bool:
        """Whether its labels are a classifier's: two or more classes of whole pictures, and no box."""
        annotations = self.annotations.values()
        classes = {tag for annotation in annotations for tag in annotation.tags}
        return len(classes) > 1 and not any(annotation.shapes for annotation in annotations)


def survey(path: Path) -> Survey:
    """Read all the labels in a data set, and pair each with its picture.

    Formats may be mixed. Where two label one picture, the format that covers more pictures wins. A model's saved
    predictions count only where there is nothing else.

    Args:
        path: A folder, a zip or a data.yaml.

    Returns:
        What was found, which may be no labels at all.

    Raises:
        KpukitError: If the path is none of those, or a file that describes the whole data set is malformed.
    """
    tree, settings = _index(path)
    found = Survey(tree)
    if settings:
        found.split_sources.extend(settings.split_sources)
        found.problems.extend(settings.problems)

    labellings = [voc.read(tree), coco.read(tree), labelme.read(tree), yolo.read(tree, settings)]
    labellings += _other_formats(labellings, found)
    for labelling in sorted(labellings, key=_coverage, reverse=True):
        before = dict(found.annotations)
        _claim_pictures(labelling, found)
        is_used = any(before.get(picture) is not labels for picture, labels in found.annotations.items())
        if is_used:
            found.formats.append(labelling.format)
            found.names.extend(labelling.names)
            found.problems.extend(labelling.problems)
    return found


def _other_formats(earlier: list[Labelling], found: Survey) -> list[Labelling]:
    """The labels in the files that the earlier readers left. What cannot be used of them goes into the survey."""
    others = exports.read(found.tree, earlier)
    found.exported.update(each.source for labelling in others.labellings for each in labelling.annotations)
    found.unread.update(others.unread)
    found.problems.extend(others.problems)
    labellings = [*earlier, *others.labellings]
    if not others.unread and not any(labelling.annotations for labelling in labellings):
        others.labellings.append(edge_impulse.read_picture_names(found.tree))

    has_boxes = any(labelling.used_names() for labelling in labellings)
    usable = []
    for labelling in others.labellings:
        is_faulty = any(annotation.fault for annotation in labelling.annotations)
        if not labelling.annotations:
            found.problems.extend(labelling.problems)
        elif has_boxes and not labelling.used_names() and not is_faulty:  # all its pictures would be background
            message = "not used: it has no boxes, and other label files have"
            found.problems.append(Problem("labelled-twice", labelling.annotations[0].source, message))
        else:
            usable.append(labelling)
    return usable


def _index(given: Path) -> tuple[Tree, DataYaml | None]:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    suffix = path.suffix.lower()
    if not path.exists():
        raise KpukitError(f"{given} does not exist. Give a folder, zip or data.yaml of labelled pictures.")
    if path.is_dir():
        return _index_folder(path)
    if path.is_file() and suffix in data_yaml.SUFFIXES:
        settings = data_yaml.read(path)
        return Tree(path.parent, _folders_named_in(settings)), settings
    if suffix == ".zip":  # someone else's work, so nothing in it may bring in this computer's files
        tree = Tree(unpacked(path))
        return tree, data_yaml.find(tree, zipped=True)
    raise KpukitError(
        f"{given} is not a folder, zip or data.yaml. Give the folder that has pictures and labels. "
        "If they are packed in another way, such as .tar.gz or .rar, unpack them first."
    )


def _index_folder(root: Path) -> tuple[Tree, DataYaml | None]:
    tree = Tree(root)
    settings = data_yaml.find(tree)
    named = _folders_named_in(settings) if settings else []
    outside = [folder for folder in named if not folder.is_relative_to(root)]
    if outside:
        tree = Tree(root, [root, *outside])
    return tree, settings


def _folders_named_in(settings: DataYaml) -> list[Path]:
    """The folders of a data.yaml's pictures, and the labels folders that go with them."""
    picture_folders = set()
    for _, source in settings.split_sources:
        if source.is_dir():
            picture_folders.add(source)
            continue
        picture_folders.add(source.parent)
        for entry in split_lists.entries(source):
            picture = os.path.abspath(source.parent / entry)
            if os.path.isfile(picture):
                picture_folders.add(Path(picture).parent)
    label_folders = {Path(_LAST_IMAGES_FOLDER.sub(r"\1labels", str(folder))) for folder in picture_folders}
    return sorted(filter(os.path.isdir, picture_folders | label_folders))


def _coverage(labelling: Labelling) -> int:
    """How many pictures a person has soundly labelled in this format."""
    sound = [each for each in labelling.annotations if each.pictures and not each.fault and not each.predicted]
    return len(sound)


def _claim_pictures(labelling: Labelling, found: Survey) -> None:
    """Give each picture that has no labels yet its annotation from this format."""
    ties_seen: set[int] = set()  # the tree gives one list to all the files that have the same large tie
    for annotation in sorted(labelling.annotations, key=_doubt):
        pictures = annotation.pictures
        if not pictures:
            name = annotation.picture_name or annotation.source.stem
            cause = annotation.fault or f"its picture {name!r} is not there"
            found.problems.append(Problem("missing-picture", annotation.source, f"not used: {cause}"))
        elif len(pictures) == 1:
            _claim(pictures[0], annotation, found)
        elif id(pictures) not in ties_seen:
            ties_seen.add(id(pictures))
            _mark_ambiguous(annotation, found)


def _claim(picture: Path, annotation: Annotation, found: Survey) -> None:
    """The first to claim a picture keeps it, unless `_replaces` says otherwise."""
    earlier = found.annotations.setdefault(picture, annotation)
    if earlier is annotation:
        return
    winner, loser = (annotation, earlier) if _replaces(annotation, earlier) else (earlier, annotation)
    found.annotations[picture] = winner
    message = f"not used for {picture.name}, which {winner.source.name} labels too"
    found.problems.append(Problem("labelled-twice", loser.source, message))


def _replaces(later: Annotation, earlier: Annotation) -> bool:
    """A person's work replaces a model's guess. Boxes replace the empty entry of a picture that a tool only lists."""
    if later.predicted:
        return later.from_words and bool(earlier.unfinished) and not earlier.fault
    was_only_listed = earlier.picture_name and not earlier.shapes and not earlier.fault
    return earlier.predicted or bool(was_only_listed and later.shapes)


def _mark_ambiguous(annotation: Annotation, found: Survey) -> None:
    """Leave out every picture that an annotation could mean, unless it has labels of its own."""
    top = os.path.commonpath(annotation.pictures)
    one, other = (picture.relative_to(top) for picture in annotation.pictures[:2])
    fault = f"its labels could be for {one} or {other}; move one of them away"
    for picture in annotation.pictures:
        found.annotations.setdefault(picture, replace(annotation, pictures=[picture], fault=fault))


def _doubt(annotation: Annotation) -> tuple[int, ...]:
    """A sort key by which the surest claims to a picture come first."""
    pictures = annotation.pictures
    distance = -closeness(annotation.source, pictures[0]) if pictures else 0
    found_by_inner_name = bool(annotation.picture_name)
    is_empty = not annotation.shapes
    return len(pictures), annotation.predicted, found_by_inner_name, distance, is_empty
