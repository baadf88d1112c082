"""LabelMe: a JSON file beside each picture."""

import json
import math
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kpukit.core.geometry import Size
from kpukit.data.formats.base import (
    ONLY_LINES,
    Annotation,
    BadLabels,
    JsonObject,
    LabelledShape,
    Labelling,
    class_name,
    enclosing,
    is_tilted,
    number,
    peek,
    read_json,
    records,
    stated_size,
)
from kpukit.data.tree import Tree

# LabelMe saves only what was changed, and ticking a flag is a change.
EMPTY_FLAG = "no objects"
RIGHT_FLAG = "boxes are right"

# On saving, LabelMe keeps flags and unknown keys but writes its own version, so only a mark there goes with review.
_UNREVIEWED_VERSION = "5.0.0+kpukit.unreviewed"
# kpukit 0.2.0 left no mark, but put the width before the height, as LabelMe never does.
_EARLIER_VERSION = "5.0.0"
_EARLIER_KEYS = ["version", "flags", "shapes", "imagePath", "imageData", "imageWidth", "imageHeight"]

# A file of boxes found from words has their checksum under this key. In it, a doubtful box is called "cup?".
_FOUND_KEY = "kpukitFound"
DOUBTFUL_MARK = "?"

_LABELS = re.compile(r'"label"\s*:\s*"[^"]*')
_TYPES_WITH_NO_AREA = ("point", "points", "line", "linestrip")
_ROTATED_TYPES = ("oriented_rectangle", "rotation")
_NOT_OBJECTS = ("__ignore__", "_background_")  # regions that LabelMe's segmentation scripts give a meaning


def read(tree: Tree) -> Labelling:
    """Read every LabelMe file in a data set."""
    labelling = Labelling("labelme")
    for path in tree.files(".json"):
        annotation = Annotation(path, tree.beside(path))
        with annotation.noting_faults():
            if not annotation.pictures and b'"shapes"' not in peek(path):
                continue
            document = read_json(path, _LABELS.findall)
            if not isinstance(document, dict) or "shapes" not in document:
                continue  # another program's notes on the picture
            annotation.find_picture(tree, str(document.get("imagePath") or ""))
            annotation.size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
            annotation.shapes = _shapes(records(document, "shapes"), path, labelling)
            annotation.predicted = _is_unreviewed(document)
            if _FOUND_KEY in document:
                _read_doubts(annotation)
            if annotation.shapes and _is_ticked(document, EMPTY_FLAG):
                raise BadLabels(f'it has boxes, yet "{EMPTY_FLAG}" is ticked; delete the boxes or untick it')
        labelling.annotations.append(annotation)
    return labelling


def unreviewed_file(picture: Path, size: Size, shapes: Iterable[LabelledShape], from_words: bool = False) -> bytes:
    """The LabelMe file to go beside a picture for a model's boxes, marked as unreviewed.

    Args:
        picture: The picture's file.
        size: Its width and height.
        shapes: The boxes.
        from_words: Whether they were found from words. Those that are ignored are then marked as doubtful.
    """
    width, height = size
    document: JsonObject = {
        "version": _UNREVIEWED_VERSION,
        "flags": {RIGHT_FLAG: False},
        "shapes": [_rectangle(shape) for shape in shapes],
        "imagePath": picture.name,
        "imageData": None,
        "imageWidth": width,
        "imageHeight": height,
    }
    if from_words:
        document[_FOUND_KEY] = _checksum(document)
    return json.dumps(document, indent=2).encode()


def is_as_found(path: Path) -> bool:
    """Whether a file holds boxes that were found from words, and nobody has reviewed it or changed anything in it."""
    try:
        document = read_json(path)
    except BadLabels:
        return False
    return isinstance(document, dict) and document.pop(_FOUND_KEY, None) == _checksum(document)


def _checksum(document: JsonObject) -> int:
    return zlib.crc32(json.dumps(document).encode())


def _read_doubts(annotation: Annotation) -> None:
    """A doubtful box counts neither as an object nor as background, until a person renames it or deletes it."""
    for index, shape in enumerate(annotation.shapes):
        name = shape.name.removesuffix(DOUBTFUL_MARK).rstrip()
        if name and name != shape.name:
            annotation.shapes[index] = shape._replace(name=name, ignored=True)
    annotation.from_words = annotation.predicted
    if annotation.from_words and annotation.shapes and all(shape.ignored for shape in annotation.shapes):
        annotation.unfinished = "words found only doubtful boxes in it"


def _rectangle(shape: LabelledShape) -> JsonObject:
    x1, y1, x2, y2 = shape.corners
    points = [[x1, y1], [x2, y2]]
    label = shape.name + DOUBTFUL_MARK if shape.ignored else shape.name
    return {"label": label, "points": points, "group_id": None, "shape_type": "rectangle", "flags": {}}


def _is_unreviewed(document: JsonObject) -> bool:
    """Whether kpukit wrote this file from a model's boxes, and no person has saved it since."""
    if _is_ticked(document, RIGHT_FLAG):
        return False
    version = document.get("version")
    if version == _EARLIER_VERSION:
        return list(document) == _EARLIER_KEYS and not document["imageData"]
    return version == _UNREVIEWED_VERSION


def _is_ticked(document: JsonObject, flag: str) -> bool:
    flags = document.get("flags")
    return isinstance(flags, dict) and flags.get(flag) is True


def _shapes(drawn: list[JsonObject], path: Path, labelling: Labelling) -> list[LabelledShape]:
    objects: dict[tuple[str, str], LabelledShape] = {}
    for index, record in enumerate(drawn):
        name = class_name(record.get("label"))
        shape_type = record.get("shape_type")
        if shape_type in _TYPES_WITH_NO_AREA or name in _NOT_OBJECTS:
            labelling.note_not_a_box(path, str(shape_type), name)
            continue
        xs, ys = _outline(record.get("points"), shape_type)

        # Polygons in one group are the visible parts of one object.
        group = record.get("group_id")
        is_part = shape_type == "polygon" and group is not None
        key = (name, f"group {group}" if is_part else str(index))
        if key in objects:
            x1, y1, x2, y2 = objects[key].corners
            xs += [x1, x2]
            ys += [y1, y2]
        difficult = record.get("difficult") is True
        rotated = shape_type in _ROTATED_TYPES and is_tilted(xs, ys)
        objects[key] = LabelledShape(name, enclosing(xs, ys), difficult, rotated)
    if drawn and not objects:
        raise BadLabels(ONLY_LINES)
    return list(objects.values())


def _outline(points: Any, shape_type: Any) -> tuple[list[float], list[float]]:
    """The x and the y of points that reach each edge of a shape."""
    if not isinstance(points, list) or not points or not all(map(_is_pair, points)):
        raise BadLabels("a shape's points are not a list of [x, y]")
    xs = [number(x, "a point") for x, _ in points]
    ys = [number(y, "a point") for _, y in points]
    if shape_type != "circle":
        return xs, ys
    x, y = xs[0], ys[0]  # the centre, and the last point is on the rim
    radius = math.hypot(xs[-1] - x, ys[-1] - y)
    return [x - radius, x + radius], [y - radius, y + radius]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2
