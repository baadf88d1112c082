"""CreateML: a JSON list of pictures, for a whole folder or for one picture. A box is its centre and size in pixels."""

from pathlib import Path
from typing import Any

from kpukit.data.formats.base import (
    BadLabels,
    JsonObject,
    LabelledShape,
    Labelling,
    class_name,
    from_centre,
    numbers,
    records,
)
from kpukit.data.tree import Tree

FORMAT = "createml"

# Roboflow and labelImg write the first of each, and Apple's own documents and other tools the rest.
_PICTURE_KEYS = ("image", "imagefilename", "imageFilename", "imageName", "imageURL", "path", "filename")
_BOXES_KEYS = ("annotations", "annotation")


def recognises(document: Any) -> bool:
    """Whether this JSON is CreateML's."""
    if not isinstance(document, list) or not document or not all(isinstance(entry, dict) for entry in document):
        return False
    boxes = []
    for entry in document:
        listed = entry.get(_key(entry, _BOXES_KEYS))
        if not _key(entry, _PICTURE_KEYS) or not isinstance(listed, list):
            return False
        boxes += listed
    return not boxes or any(isinstance(box, dict) and "coordinates" in box for box in boxes)


def read(document: list[JsonObject], path: Path, tree: Tree, labelling: Labelling) -> None:
    """Add what a file says to `labelling`."""
    for entry in document:
        annotation = labelling.add(path, entry[_key(entry, _PICTURE_KEYS)], tree)
        if len(document) == 1:  # as labelImg saves it, under the picture's name, which outlasts the name inside
            annotation.pictures = tree.beside(path, annotation.picture_name) or annotation.pictures
        with annotation.noting_faults():
            annotation.shapes = [_shape(box) for box in records(entry, _key(entry, _BOXES_KEYS))]


def _key(entry: JsonObject, keys: tuple[str, ...]) -> str:
    """The first of these keys that it has, or an empty string."""
    return next((key for key in keys if key in entry), "")


def _shape(box: JsonObject) -> LabelledShape:
    name = class_name(box.get("label"))
    if not isinstance(box.get("coordinates"), dict):
        raise BadLabels(f'a {name!r} box has no "coordinates" with x, y, width and height')
    return LabelledShape(name, from_centre(*numbers(box["coordinates"], "x", "y", "width", "height")))
