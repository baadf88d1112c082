"""The files that VOC, COCO, LabelMe and YOLO leave: each is opened once, and read, named or found to be no labels."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from kpukit.core.errors import KpukitError
from kpukit.core.text import decode_text
from kpukit.data.dataset import Problem
from kpukit.data.formats import createml, cvat, edge_impulse, label_studio, tables, unread, vott
from kpukit.data.formats.base import ONLY_A_POINTER, Annotation, BadLabels, Labelling, mark_unfinished, read_bytes
from kpukit.data.formats.unread import Unread
from kpukit.data.names import first_split_named
from kpukit.data.tree import Tree
from kpukit.media.pictures import LFS_POINTER

_JSON_READERS = (edge_impulse, createml, vott, label_studio)
_READERS = (*_JSON_READERS, cvat, tables)
_JSON_SUFFIXES = (".json", ".labels")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_TEXT_SUFFIXES = (*_JSON_SUFFIXES, *_TABLE_SUFFIXES, ".xml", ".jsonl", ".ndjson", ".manifest", ".odgt", ".idl")
_MARK_OF_JSON_LABELS = re.compile(r'"(boundingBox(es)?|coordinates|original_width|was_cancelled|regions)"\s*:')
_MARK_OF_CVAT = re.compile(r"<annotations>\s*<version>1|<box [^>]*xtl=")


@dataclass
class Exports:
    """What those files hold.

    Attributes:
        labellings: The labels in each format that has any files.
        unread: Why each label file of another kind was not read.
        problems: The same, for those that are not yet the fault of a picture's annotation.
    """

    labellings: list[Labelling] = field(default_factory=list)
    unread: dict[Path, Unread] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def name(self, path: Path, file: Unread) -> None:
        """Tell of a label file that was not read."""
        self.unread[path] = file
        self.problems.append(Problem("unread-labels", path, f"not used: {file.cause}"))


def read(tree: Tree, earlier: Sequence[Labelling]) -> Exports:
    """Read the label files that other readers could not.

    Args:
        tree: The data set's files.
        earlier: What those readers found. Where one refused another tool's file, its annotation is put right.

    Returns:
        The labels, and the label files that are still unread.

    Raises:
        KpukitError: If a file in one of these formats is malformed as a whole, or its encoding is in doubt.
    """
    refused: dict[Path, Annotation] = {}
    taken = set()
    for labelling in earlier:
        for annotation in labelling.annotations:
            if annotation.fault and labelling.format != "coco":
                refused[annotation.source] = annotation
            else:
                taken.add(annotation.source)

    found = Exports()
    labellings: dict[ModuleType, Labelling] = {}
    for path in tree.files(*_TEXT_SUFFIXES):
        if path in taken:
            continue
        try:
            text = _text(path)
            if known := _recognise(text, path):
                reader, document = known
                reader.read(document, path, tree, labellings.setdefault(reader, Labelling(reader.FORMAT)))
                taken.add(path)
                continue
        except BadLabels as error:
            raise KpukitError(f"{path} cannot be read: {error}. Mend it, or export it again.") from error
        other = unread.by_tool(text) or _damage(text, path)
        if path not in refused:
            other = other or unread.by_contents(text, path, tree)
        if other and path in refused and refused[path].pictures:
            refused[path].fault = other.cause
            found.unread[path] = other
        elif other:
            found.name(path, other)
            taken.add(path)

    for path in tree.files(*unread.RECORD_SUFFIXES, *unread.OTHER_BINARY_SUFFIXES):
        if other := unread.by_name(path):
            found.name(path, other)
    for labelling in earlier:
        labelling.annotations = [
            each for each in labelling.annotations if each.source not in refused or each.source not in taken
        ]
    found.labellings = [_tidied(labellings[reader]) for reader in _READERS if reader in labellings]
    return found


def _text(path: Path) -> str:
    """A file's text. Doubt about its encoding matters only if it holds labels."""
    try:
        content = read_bytes(path)
    except BadLabels:
        return ""
    return decode_text(content, str(path), used=lambda text: _recognise(text, path) and text)


def _recognise(text: str, path: Path) -> tuple[ModuleType, Any] | None:
    """The reader for a file, and the document that it takes."""
    suffix = path.suffix.lower()
    if suffix in _TABLE_SUFFIXES:
        table = tables.parse(text)
        return (tables, table) if table else None
    try:
        if suffix == ".xml":
            root = ElementTree.fromstring(text.strip())
            return (cvat, root) if cvat.recognises(root) else None
        document = json.loads(text)
        return next(((reader, document) for reader in _JSON_READERS if reader.recognises(document)), None)
    except (ParseError, ValueError, RecursionError):
        return None


def _damage(text: str, path: Path) -> Unread | None:
    """Know a label file of one of these tools that is cut short, or otherwise cannot be parsed."""
    if text.startswith(LFS_POINTER.decode()) and unread.LABELS_IN_NAME.search(path.name):
        return Unread(ONLY_A_POINTER)
    if not text.strip() and path.suffix.lower() != ".txt" and unread.LABELS_IN_NAME.search(path.name):
        return Unread("it is empty, cannot be opened or is over the limit of size; export it again")
    if path.suffix.lower() == ".xml" and _MARK_OF_CVAT.search(text):
        return Unread("it is CVAT's XML, but is cut short or damaged; export it again", has_boxes=True)
    is_labels = path.name.lower() in edge_impulse.FILE_NAMES or _MARK_OF_JSON_LABELS.search(text)
    if is_labels and path.suffix.lower() in _JSON_SUFFIXES:
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            return Unread(f"it is not valid JSON ({error}); export it again", has_boxes=True)
    return None


def _tidied(labelling: Labelling) -> Labelling:
    """Give each picture the split in its file's name, and keep one of the entries that several files have alike."""
    by_source = defaultdict(list)
    for annotation in labelling.annotations:
        by_source[annotation.source].append(annotation)
    split_of = {source: first_split_named(re.split(r"[_. -]", source.stem)) for source in by_source}
    named = {split for source, split in split_of.items() if not source.stem.endswith(vott.ASSET_ENDING)}
    names_are_splits = len(named) > 1  # a project may well be called "test"

    distinct: dict[object, Annotation] = {}
    for source, annotations in by_source.items():
        if labelling.format not in (tables.FORMAT, label_studio.FORMAT):  # in which an empty entry is deliberate
            mark_unfinished(annotations, source)
        is_named_after_picture = any(picture.stem == source.stem for picture in annotations[0].pictures[:1])
        for annotation in annotations:
            if names_are_splits and not is_named_after_picture:
                annotation.split = annotation.split or split_of[source]
            picture = annotation.pictures[0] if len(annotation.pictures) == 1 else id(annotation)
            shapes = tuple(sorted(annotation.shapes))
            first = distinct.setdefault((picture, shapes, annotation.fault, annotation.predicted), annotation)
            if first.tags and annotation.tags and first.tags != annotation.tags:
                distinct[id(annotation)] = annotation
            first.tags = first.tags or annotation.tags
            first.split = first.split or annotation.split
    labelling.annotations = list(distinct.values())

    used = labelling.used_names() or {tag for annotation in labelling.annotations for tag in annotation.tags}
    labelling.names = [name for name in labelling.names if name in used]
    return labelling
