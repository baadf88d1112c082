"""COCO: a JSON file for each split, as Roboflow, CVAT and COCO itself lay them out."""

import json
import math
import re
from pathlib import Path
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.core.files import write_text
from kpukit.core.geometry import convert_boxes
from kpukit.data.dataset import Dataset, Problem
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
    turned,
)
from kpukit.data.names import split_named
from kpukit.data.tree import Tree

_USUAL_NAME = re.compile(r"instances_|.*\.coco\.")


def read(tree: Tree) -> Labelling:
    labelling = Labelling("coco")
    placeholders = set()
    for path in tree.files(".json"):
        try:
            if document := _document(path):
                names = {str(c.get("id")): class_name(c.get("name")) for c in _by_id(records(document, "categories"))}
                labelling.annotations += _annotations(document, names, path, tree, labelling.problems)
                labelling.names += [name for key, name in names.items() if key != "0"]
                placeholders |= {names["0"]} if "0" in names else set()
        except BadLabels as error:
            raise KpukitError(f"{path} cannot be read as COCO: {error}. Export it again.") from error
    # Category 0 is a class only if something uses it: Roboflow puts the project's name there, and others "background".
    used = {shape.name for annotation in labelling.annotations for shape in annotation.shapes}
    labelling.names[:0] = sorted((placeholders & used) - set(labelling.names))
    return labelling


def _document(path: Path) -> dict[str, Any] | None:
    """The file's contents, or None if it is some other JSON, such as COCO's captions."""
    try:
        document = read_json(path)
    except BadLabels:
        if re.search(rb'"(images|annotations|categories)"', read_bytes(path)) or _USUAL_NAME.match(path.name):
            raise
        return None
    if not isinstance(document, dict) or not {"images", "annotations", "categories"} <= set(document):
        return None
    found = records(document, "annotations")
    return document if not found or any("bbox" in record or "segmentation" in record for record in found) else None


def _by_id(categories: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(categories, key=lambda category: number(category.get("id"), "a category's id"))


def _annotations(
    document: dict[str, Any], names: dict[str, str], path: Path, tree: Tree, problems: list[Problem]
) -> list[Annotation]:
    words = re.split(r"[_. -]", path.stem)  # instances_val2017.json is about pictures in val2017/
    split = next(filter(None, map(split_named, words)), None)
    predicted = any("score" in record for record in document["annotations"])
    by_id: dict[str, Annotation] = {}
    for image in records(document, "images"):
        name, key = str(image.get("file_name", "")), str(image.get("id"))
        if key in by_id:
            raise BadLabels(f"{name} and {by_id[key].wanted} share the id {key}")
        size = stated_size(image.get("width"), image.get("height"))
        pictures = tree.named(name, path, words)
        by_id[key] = Annotation(path, pictures, size=size, split=split, predicted=predicted, wanted=name)
    for record in records(document, "annotations"):
        if annotation := by_id.get(key := str(record.get("image_id"))):
            with noting_faults(annotation):
                annotation.shapes.append(_shape(record, names))
        else:
            problems.append(Problem("missing-picture", path, f"a box is for image id {key}, which it does not list"))
    return list(by_id.values())


def _shape(record: dict[str, Any], names: dict[str, str]) -> LabelledShape:
    if (name := names.get(str(record.get("category_id")))) is None:
        raise BadLabels(f"a box has category_id {record.get('category_id')!r:.20}, which is not among the categories")
    crowd = record.get("iscrowd") in (1, "1")
    match record:
        case {"bbox": [_, _, _, _] as box}:
            x, y, width, height = (number(value, "a bbox value") for value in box)
        case {"segmentation": [[_, _, *_], *_] as rings} if all(isinstance(ring, list) for ring in rings):
            values = [number(value, "a segmentation value") for ring in rings for value in ring]
            return LabelledShape(name, enclosing(values[0::2], values[1::2]), crowd)
        case _:
            raise BadLabels("an annotation has no bbox of four numbers")
    match record:
        case {"attributes": {"rotation": degrees}} if degrees:  # CVAT's
            radians = math.radians(number(degrees, "rotation"))
            return turned(name, (x + width / 2, y + height / 2), (width, height), radians, crowd)
    return LabelledShape(name, enclosing((x, x + width), (y, y + height)), crowd)


def picture_folder(split: str) -> Path:
    return Path("images", split)


def write(dataset: Dataset, out: Path) -> None:
    categories = [{"id": index, "name": name, "supercategory": ""} for index, name in enumerate(dataset.labels, 1)]
    for split, samples in dataset.splits.items():
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id, sample in enumerate(samples, 1):
            width, height = sample.size
            images.append({"id": image_id, "file_name": sample.path.name, "width": width, "height": height})
            boxes = convert_boxes(sample.boxes, "voc", "coco").round(3).tolist()
            for box, index, ignored in zip(boxes, sample.classes, sample.ignored, strict=True):
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": int(index) + 1}
                annotations.append(ids | {"bbox": box, "area": round(box[2] * box[3], 3), "iscrowd": int(ignored)})
        document = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
        write_text(out / "annotations" / f"instances_{split}.json", json.dumps(document))
