"""COCO: a JSON file for each split, as Roboflow, CVAT and COCO itself lay them out."""

import json
import math
import re
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.files import write_text
from kpukit.core.geometry import convert_boxes
from kpukit.data.dataset import Dataset, Problem, Sample
from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    JsonObject,
    LabelledShape,
    Labelling,
    class_name,
    enclosing,
    from_top_left,
    mark_unfinished,
    number,
    peek,
    read_json,
    records,
    rotated_shape,
    stated_size,
)
from kpukit.data.names import first_split_named
from kpukit.data.tree import Tree

_KEYS = {"images", "annotations", "categories"}
_ANY_KEY = re.compile(rb'\A[^[{]*\{.*?"(images|annotations|categories)"', re.DOTALL)  # a list is no COCO file
_NAMES = re.compile(r'"(?:file_)?name"\s*:\s*"[^"]*')
_USUAL_FILE_NAME = re.compile(r"instances_|.*\.coco\.")
_COMPLETE = "every_picture_is_labelled"  # in the "info" of a file that kpukit wrote
_PLACEHOLDER_ID = "0"  # Roboflow puts the project's name in this category, and others "background"


def read(tree: Tree) -> Labelling:
    """Read every COCO file in a data set. Category 0 is a class only if something uses it.

    Raises:
        KpukitError: If a COCO file is malformed as a whole.
    """
    labelling = Labelling("coco")
    placeholders = set()
    for path in tree.files(".json"):
        try:
            document = _document(path)
            if document is None:
                continue
            names = _category_names(document)
            labelling.annotations += _annotations(document, names, path, tree, labelling.problems)
        except BadLabels as error:
            raise KpukitError(f"{path} cannot be read as COCO: {error}. Export it again.") from error
        if _PLACEHOLDER_ID in names:
            placeholders.add(names.pop(_PLACEHOLDER_ID))
        labelling.names += names.values()

    used_placeholders = (placeholders & labelling.used_names()) - set(labelling.names)
    labelling.names = sorted(used_placeholders) + labelling.names
    return labelling


def picture_folder(split: str) -> Path:
    """Where a split's pictures go in a data set that is written."""
    return Path("images", split)


def write(dataset: Dataset, out: Path) -> None:
    """Write a file of labels for each split under `out`. The pictures must be in their `picture_folder` already."""
    categories = [{"id": key, "name": name, "supercategory": ""} for key, name in enumerate(dataset.labels, 1)]
    for split, samples in dataset.splits.items():
        images: list[JsonObject] = []
        annotations: list[JsonObject] = []
        for image_id, sample in enumerate(samples, 1):
            width, height = sample.size
            images.append({"id": image_id, "file_name": sample.path.name, "width": width, "height": height})
            annotations += _box_records(sample, image_id, first_id=len(annotations) + 1)
        document = {
            "info": {_COMPLETE: True},
            "licenses": [],
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        write_text(out / "annotations" / f"instances_{split}.json", json.dumps(document))


def _document(path: Path) -> JsonObject | None:
    """The file's contents, or None if it is some other JSON, such as COCO's captions."""
    try:
        document = read_json(path, _NAMES.findall)
    except BadLabels:
        if _ANY_KEY.search(peek(path)) or _USUAL_FILE_NAME.match(path.name):
            raise
        return None
    if not isinstance(document, dict) or not _KEYS.issubset(document):
        return None
    annotations = records(document, "annotations")
    has_boxes = any("bbox" in record or "segmentation" in record for record in annotations)
    return document if has_boxes or not annotations else None


def _category_names(document: JsonObject) -> dict[str, str]:
    """Each category's name by its id, in order of id."""
    categories = records(document, "categories")
    in_order = sorted(categories, key=lambda category: number(category.get("id"), "a category's id"))
    return {str(category.get("id")): class_name(category.get("name")) for category in in_order}


def _annotations(
    document: JsonObject, names: dict[str, str], path: Path, tree: Tree, problems: list[Problem]
) -> list[Annotation]:
    words = re.split(r"[_. -]", path.stem)  # instances_val2017.json is about pictures in val2017/
    split = first_split_named(words)
    box_records = records(document, "annotations")
    predicted = any("score" in record for record in box_records)

    by_id: dict[str, Annotation] = {}
    for image in records(document, "images"):
        name = str(image.get("file_name", ""))
        image_id = str(image.get("id"))
        if image_id in by_id:
            raise BadLabels(f"{name} and {by_id[image_id].picture_name} share the id {image_id}")
        by_id[image_id] = Annotation(
            path,
            tree.named(name, path, hints=words),
            size=stated_size(image.get("width"), image.get("height")),
            split=split,
            predicted=predicted,
            picture_name=name,
        )

    for record in box_records:
        image_id = str(record.get("image_id"))
        if annotation := by_id.get(image_id):
            with annotation.noting_faults():
                annotation.shapes.append(_shape(record, names))
        else:
            message = f"a box is for image id {image_id}, which it does not list"
            problems.append(Problem("missing-picture", path, message))
    annotations = list(by_id.values())
    info = document.get("info")
    if not (isinstance(info, dict) and info.get(_COMPLETE)):
        mark_unfinished(annotations, path)
    return annotations


def _shape(record: JsonObject, names: dict[str, str]) -> LabelledShape:
    category_id = record.get("category_id")
    name = names.get(str(category_id))
    if name is None:
        raise BadLabels(f"a box has category_id {category_id!r:.20}, which is not among the categories")
    is_crowd = record.get("iscrowd") in (1, "1")

    match record:
        case {"bbox": [_, _, _, _] as xywh}:
            x, y, width, height = (number(value, "a bbox value") for value in xywh)
        case {"segmentation": [[_, _, *_], *_] as polygons} if all(isinstance(each, list) for each in polygons):
            values = [number(value, "a segmentation value") for polygon in polygons for value in polygon]
            return LabelledShape(name, enclosing(values[0::2], values[1::2]), is_crowd)
        case _:
            raise BadLabels("an annotation has no bbox of four numbers")
    match record:
        case {"attributes": {"rotation": degrees}} if degrees:  # CVAT's
            radians = math.radians(number(degrees, "rotation"))
            centre = x + width / 2, y + height / 2
            return rotated_shape(name, centre, (width, height), radians, is_crowd)
    return LabelledShape(name, from_top_left(x, y, width, height), is_crowd)


def _box_records(sample: Sample, image_id: int, first_id: int) -> list[JsonObject]:
    rows = convert_boxes(sample.boxes, "voc", "coco").round(3).tolist()
    return [
        {
            "id": first_id + index,
            "image_id": image_id,
            "category_id": int(sample.classes[index]) + 1,
            "bbox": [x, y, width, height],
            "area": round(width * height, 3),
            "iscrowd": int(sample.ignored[index]),
        }
        for index, (x, y, width, height) in enumerate(rows)
    ]
