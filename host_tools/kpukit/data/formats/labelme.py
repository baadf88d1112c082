"""LabelMe: a JSON file beside each picture."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kpukit.core.geometry import Size
from kpukit.data.dataset import Problem
from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    LabelledShape,
    Labelling,
    class_name,
    enclosing,
    noting_faults,
    number,
    read_bytes,
    read_json,
    records,
    stated_size,
    tilted,
)
from kpukit.data.tree import Tree

# LabelMe saves only what was changed, and ticking a flag is a change.
EMPTY_FLAG, RIGHT_FLAG = "no objects", "boxes are right"
# On saving, LabelMe keeps flags and unknown keys but writes its own version, so only a mark there goes with review.
_GUESSED_VERSION = "5.0.0+kpukit.unreviewed"
# kpukit 0.2.0 left no mark, but put the width before the height, as LabelMe never does.
_EARLIER_VERSION = "5.0.0"
_EARLIER_KEYS = ["version", "flags", "shapes", "imagePath", "imageData", "imageWidth", "imageHeight"]
_NO_AREA = ("point", "points", "line", "linestrip")
_NOT_OBJECTS = ("__ignore__", "_background_")  # regions that LabelMe's segmentation scripts give a meaning


def read(tree: Tree) -> Labelling:
    labelling = Labelling("labelme")
    for path in tree.files(".json"):
        annotation = Annotation(path, tree.beside(path))
        with noting_faults(annotation):
            if not annotation.pictures and b'"shapes"' not in read_bytes(path):
                continue
            document = read_json(path)
            if not isinstance(document, dict) or "shapes" not in document:
                continue  # another program's notes on the picture
            annotation.settle(tree, str(document.get("imagePath") or ""))
            annotation.size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
            annotation.shapes = _shapes(records(document, "shapes"), path, labelling.problems)
            annotation.predicted = _is_guess(document)
            if annotation.shapes and _ticked(document, EMPTY_FLAG):
                raise BadLabels(f'it has boxes, yet "{EMPTY_FLAG}" is ticked; delete the boxes or untick it')
        labelling.annotations.append(annotation)
    return labelling


def _is_guess(document: dict[str, Any]) -> bool:
    """Whether `kpukit label --model` wrote this file, and no person has saved it since."""
    version = document.get("version")
    by_earlier_kpukit = version == _EARLIER_VERSION and list(document) == _EARLIER_KEYS and not document["imageData"]
    return (version == _GUESSED_VERSION or by_earlier_kpukit) and not _ticked(document, RIGHT_FLAG)


def _ticked(document: dict[str, Any], flag: str) -> bool:
    flags = document.get("flags")
    return isinstance(flags, dict) and flags.get(flag) is True


def _shapes(drawn: list[dict[str, Any]], path: Path, problems: list[Problem]) -> list[LabelledShape]:
    objects: dict[tuple[str, str], LabelledShape] = {}
    for index, record in enumerate(drawn):
        name, kind, group = class_name(record.get("label")), record.get("shape_type"), record.get("group_id")
        if kind in _NO_AREA or name in _NOT_OBJECTS:
            problems.append(Problem("not-a-box", path, f"the {kind} {name!r} is not an object's box and was left out"))
            continue
        xs, ys = _points(record.get("points"), kind)
        # Polygons in one group are the visible parts of one object.
        key = name, f"group {group}" if group is not None and kind == "polygon" else str(index)
        if key in objects:
            xs, ys = [*xs, *objects[key].corners[0::2]], [*ys, *objects[key].corners[1::2]]
        rotated = kind in ("oriented_rectangle", "rotation") and tilted(xs, ys)
        objects[key] = LabelledShape(name, enclosing(xs, ys), record.get("difficult") is True, rotated)
    if drawn and not objects:
        raise BadLabels("it has only points or lines; draw rectangles")
    return list(objects.values())


def _points(points: Any, kind: Any) -> tuple[list[float], list[float]]:
    if not (isinstance(points, list) and points and all(isinstance(p, list) and len(p) == 2 for p in points)):
        raise BadLabels("a shape's points are not a list of [x, y]")
    xs, ys = ([number(point[axis], "a point") for point in points] for axis in (0, 1))
    if kind != "circle":
        return xs, ys
    radius = math.hypot(xs[-1] - xs[0], ys[-1] - ys[0])
    return [xs[0] - radius, xs[0] + radius], [ys[0] - radius, ys[0] + radius]


def document(picture: Path, size: Size, shapes: Iterable[LabelledShape]) -> bytes:
    """The LabelMe file to go beside `picture` for a model's boxes, marked as unreviewed."""
    rectangles: list[dict[str, Any]] = [
        {"label": name, "points": [box[:2], box[2:]], "group_id": None, "shape_type": "rectangle", "flags": {}}
        for name, box, *_ in shapes
    ]
    about = {"imagePath": picture.name, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]}
    marks = {"version": _GUESSED_VERSION, "flags": {RIGHT_FLAG: False}}
    return json.dumps(marks | {"shapes": rectangles} | about, indent=2).encode()
