"""Label Studio: its JSON and JSON-MIN exports, whose coordinates are percentages of the picture."""

import math
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from kpukit.data.formats.base import (
    ONLY_LINES,
    Annotation,
    BadLabels,
    JsonObject,
    LabelledShape,
    Labelling,
    around_ellipse,
    class_name,
    enclosing,
    number,
    numbers,
    records_if_any,
    rotated_shape,
    stated_size,
)
from kpukit.data.names import folded
from kpukit.data.tree import Tree
from kpukit.media.pictures import SUFFIXES

FORMAT = "label-studio"

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_DROPPED_ON_UPLOAD = re.compile(r"[^-\w.]")  # by Django, once spaces have become underscores
_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")
_NAME_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "keypointlabels", "brushlabels", "labels", "choices")
_ORIGINAL_SIZE = ("original_width", "original_height")
_MIN_ONLY = ("annotation_id", "annotator")


def recognises(document: Any) -> bool:
    """Whether this JSON is a Label Studio task about a picture, or a list of them."""
    for task in _tasks(document):
        has_results = any(isinstance(task.get(key), list) for key in ("annotations", "completions", "predictions"))
        if isinstance(task.get("data"), dict) and has_results and _picture_key(task["data"]):
            return True
        if "id" in task and _picture_key(task) and (_is_submitted(task) or _has_regions(task)):
            return True
    return False


def read(document: Any, path: Path, tree: Tree, labelling: Labelling) -> None:
    """Add what a file says to `labelling`.

    Of several annotations of one task, the ground truth or else the last to be changed is used. A task that has only
    predictions gives unreviewed boxes. One that was skipped, or never opened, gives nothing.

    Raises:
        BadLabels: If it is malformed as a whole.
    """
    tasks = _tasks(document)
    short_tasks = [task for task in tasks if not isinstance(task.get("data"), dict)]
    for task in [*(task for task in tasks if isinstance(task.get("data"), dict)), *_in_full(short_tasks)]:
        annotations = records_if_any(task, "annotations") or records_if_any(task, "completions")
        submitted = [each for each in annotations if not each.get("was_cancelled") and not each.get("skipped")]
        predictions = task.get("predictions")
        guesses = [each for each in predictions if isinstance(each, dict)] if isinstance(predictions, list) else []
        if not submitted and (annotations or not guesses):
            continue
        chosen = max(reversed(submitted or guesses), key=_precedence)
        values = [_value(result) for result in records_if_any(chosen, "result")]
        if not submitted and not any(map(_geometry, values)):
            continue  # neither a model's silence nor its choice of class is a label

        annotation = _start(task["data"], path, tree, labelling)
        annotation.predicted = not submitted
        with annotation.noting_faults():
            _fill(annotation, values, labelling)


def _tasks(document: Any) -> list[JsonObject]:
    """A storage gets one file for each annotation, with its task inside it."""
    match document:
        case {"task": dict() as task, "result": list()}:
            return [task | {"annotations": [document]}]
        case dict():
            return [document]
        case list():
            return [task for task in document if isinstance(task, dict)]
    return []


def _precedence(annotation: JsonObject) -> tuple[bool, str]:
    return annotation.get("ground_truth") is True, str(annotation.get("updated_at") or "")


def _value(result: JsonObject) -> JsonObject:
    """A result as JSON-MIN has it, with the picture's size among its values."""
    value = result.get("value")
    size = {key: result.get(key) for key in _ORIGINAL_SIZE}
    return size | value if isinstance(value, dict) else {}


def _is_submitted(row: JsonObject) -> bool:
    return any(row.get(key) not in (None, "") for key in _MIN_ONLY)


def _has_regions(row: JsonObject) -> bool:
    return any(_ORIGINAL_SIZE[0] in value for value in _short_values(row))


def _short_values(row: JsonObject) -> list[JsonObject]:
    """JSON-MIN has each control's results under the control's name, and a single choice as bare text."""
    values: list[JsonObject] = []
    for key, content in row.items():
        for item in content if isinstance(content, list) else [content]:
            if isinstance(item, dict):
                values.append(item)
            elif isinstance(item, str) and key.lower() in ("choice", "choices", "label", "class", "category"):
                values.append({"choices": [item]})
    return values


def _in_full(rows: list[JsonObject]) -> list[JsonObject]:
    """JSON-MIN's rows, of which there is one for each annotation, as the tasks of the full export."""
    tasks: dict[str, JsonObject] = {}
    for row in rows:
        if _is_submitted(row) or _has_regions(row):
            task = tasks.setdefault(repr((row.get("id"), row.get(_picture_key(row)))), {"data": row, "annotations": []})
            results = [{"value": value} for value in _short_values(row)]
            task["annotations"].append({"result": results, "updated_at": row.get("updated_at")})
    return list(tasks.values())


def _location(address: str) -> str:
    """The path in an address such as /data/local-files/?d=photos/a.jpg, or a signed one with a query after it."""
    start, _, query = address.partition("?")
    return query.removeprefix("d=") if query.startswith("d=") else start


def _picture_key(data: JsonObject) -> str:
    """The project's author names the key that holds the picture. Empty if there is none."""
    keys = [key for key, value in data.items() if PurePosixPath(_location(str(value))).suffix.lower() in SUFFIXES]
    return "image" if "image" in keys else next(iter(keys), "")


def _start(data: JsonObject, path: Path, tree: Tree, labelling: Labelling) -> Annotation:
    """The picture may be Label Studio's copy, or the original from before it was renamed on upload."""
    annotation = labelling.add(path, _location(str(data.get(_picture_key(data), ""))), tree)
    annotation.normalised = True
    if not annotation.pictures:
        uploaded = PurePosixPath(unquote(annotation.picture_name)).name
        original = _UPLOAD_PREFIX.sub("", uploaded)
        annotation.pictures = _by_uploaded_name(tree).get(folded(original)) or tree.named(original, path)
    return annotation


@lru_cache(maxsize=1)
def _by_uploaded_name(tree: Tree) -> dict[str, list[Path]]:
    pictures = defaultdict(list)
    for picture in tree.pictures:
        name = folded(picture.name).strip().replace(" ", "_")
        pictures[_DROPPED_ON_UPLOAD.sub("", name)].append(picture)
    return pictures


def _geometry(value: JsonObject) -> str:
    """What the results of one region share: its shape, its class and its notes can each be a result."""
    parts = [value[key] for key in _GEOMETRY if key in value]
    return repr(parts) if parts else ""


def _names(values: list[JsonObject]) -> list[str]:
    """The classes under the first key that has any."""
    for key in _NAME_KEYS:
        lists = [value[key] for value in values if isinstance(value.get(key), list)]
        if names := [class_name(name) for listed in lists for name in listed]:
            return list(dict.fromkeys(names))
    return []


def _fill(annotation: Annotation, values: list[JsonObject], labelling: Labelling) -> None:
    regions = defaultdict(list)
    for value in values:
        regions[_geometry(value)].append(value)
    annotation.tags = _names(regions.pop("", []))
    for results in regions.values():
        value = results[0]
        names = _names(results)
        if "rle" in value:
            raise BadLabels("it has a brush mask; draw rectangles or polygons")
        if not names:
            raise BadLabels("a region has no label; give it one in Label Studio")
        if value.keys() & {"height", "radiusX", "points", "rotation", "rectanglelabels"}:
            annotation.shapes += [_shape(value, name) for name in names]
        else:
            labelling.note_not_a_box(annotation.source, "point", names[0])
    if regions and not annotation.shapes:
        raise BadLabels(ONLY_LINES)


def _shape(value: JsonObject, name: str) -> LabelledShape:
    """The shape in fractions of the picture. An angle holds only in pixels, so it is turned in those."""
    radians = math.radians(number(value.get("rotation") or 0, '"rotation"'))
    size = stated_size(*map(value.get, _ORIGINAL_SIZE))
    if radians and not size:
        raise BadLabels('a rotated region has no "original_width" and "original_height"')
    width, height = size or (1, 1)
    shape = _in_pixels(value, name, (width / 100, height / 100), radians)
    x1, y1, x2, y2 = shape.corners
    return shape._replace(corners=(x1 / width, y1 / height, x2 / width, y2 / height))


def _in_pixels(value: JsonObject, name: str, one_percent: tuple[float, float], radians: float) -> LabelledShape:
    def pixels(record: JsonObject, x_key: str, y_key: str) -> tuple[float, float]:
        x, y = numbers(record, x_key, y_key)
        return x * one_percent[0], y * one_percent[1]

    match value:
        case {"points": [_, *_] as points} if all(isinstance(point, list) for point in points):
            corners = [pixels(dict(zip("xy", point, strict=False)), "x", "y") for point in points]
            return LabelledShape(name, enclosing([x for x, _ in corners], [y for _, y in corners]))
        case {"radiusX": _}:
            radii = pixels(value, "radiusX", "radiusY")
            return LabelledShape(name, around_ellipse(pixels(value, "x", "y"), radii, radians))

    # A rectangle turns clockwise about its first corner, and not about its centre.
    x, y = pixels(value, "x", "y")
    width, height = pixels(value, "width", "height")
    cos, sin = math.cos(radians), math.sin(radians)
    centre = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
    return rotated_shape(name, centre, (width, height), radians, ignored=False)
