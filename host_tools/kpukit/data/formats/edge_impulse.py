"""Edge Impulse: bounding_boxes.labels, info.labels, or only the class at the start of each picture's name."""

import re
from pathlib import Path
from typing import Any

from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    JsonObject,
    LabelledShape,
    Labelling,
    class_name,
    from_top_left,
    numbers,
    records,
    records_if_any,
)
from kpukit.data.names import split_named
from kpukit.data.tree import Tree

FORMAT = "edge-impulse"
FILE_NAMES = ("bounding_boxes.labels", "info.labels")

_FOLDERS = ("training", "testing")
_UPLOADED = ".ingestion-"  # in the names that the Studio exports
# Not a date or a serial number before the first dot, nor Roboflow's a_jpg.rf.1f3e.jpg, nor a converter's a.png.jpg.
_CLASS_FIRST = re.compile(r"(?![^.]*\d{3})([^.]+)\.(?!rf\.|png\.|jpe?g\.)[^.]+\..+", re.IGNORECASE)


def recognises(document: Any) -> bool:
    """Whether this JSON is either of Edge Impulse's label files."""
    match document:
        case {"boundingBoxes": dict()}:
            return True
        case {"version": _, "files": [{"path": _} as first, *_]}:
            return "label" in first or "boundingBoxes" in first
    return False


def read(document: JsonObject, path: Path, tree: Tree, labelling: Labelling) -> None:
    """Add what a file says to `labelling`.

    Raises:
        BadLabels: If it is malformed as a whole.
    """
    if "files" in document:
        _read_info(records(document, "files"), path, tree, labelling)
        return
    by_picture = document["boundingBoxes"]
    for name in by_picture:
        annotation = labelling.add(path, name, tree)
        with annotation.noting_faults():
            annotation.shapes = _shapes(records_if_any(by_picture, name))


def read_picture_names(tree: Tree) -> Labelling:
    """Read classes from names such as training/cup.17.jpg. Empty unless all are such, with two classes or more."""
    labelling = Labelling(FORMAT)
    for picture in tree.pictures:
        match = _CLASS_FIRST.fullmatch(picture.name)
        is_exported = picture.parent.name.lower() in _FOLDERS or _UPLOADED in picture.name
        if not match or not is_exported:
            return Labelling(FORMAT)
        annotation = Annotation(picture, [picture])
        with annotation.noting_faults():
            annotation.tags = [class_name(match[1])]
        labelling.annotations.append(annotation)
    classes = {tag for annotation in labelling.annotations for tag in annotation.tags}
    return labelling if len(classes) > 1 else Labelling(FORMAT)


def _read_info(files: list[JsonObject], path: Path, tree: Tree, labelling: Labelling) -> None:
    has_boxes = any(file.get("boundingBoxes") for file in files)
    for file in files:
        if has_boxes and file.get("boundingBoxes") is None:
            continue  # nobody has drawn on it, so it is not known to be background
        annotation = labelling.add(path, file.get("path"), tree)
        annotation.split = split_named(str(file.get("category")))
        with annotation.noting_faults():
            annotation.shapes = _shapes(records_if_any(file, "boundingBoxes"))
            if not has_boxes:  # beside boxes, the label is only the start of the file's name
                annotation.tags = _tags(file.get("label"))


def _tags(label: Any) -> list[str]:
    match label:
        case None | {"type": "unlabeled"}:
            return []
        case {"label": name}:
            return [class_name(name)]
    raise BadLabels("its label is not one class")


def _shapes(boxes: list[JsonObject]) -> list[LabelledShape]:
    shapes = []
    for box in boxes:
        corners = from_top_left(*numbers(box, "x", "y", "width", "height"))
        shapes.append(LabelledShape(class_name(box.get("label")), corners))
    return shapes
