"""CVAT's own XML, version 1.1: shapes and tags on images, or tracks through the frames of a video."""

import math
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from kpukit.data.dataset import Problem
from kpukit.data.formats.base import (
    ONLY_LINES,
    Annotation,
    BadLabels,
    LabelledShape,
    Labelling,
    around_ellipse,
    class_name,
    enclosing,
    from_top_left,
    number,
    numbers,
    rotated_shape,
    stated_size,
)
from kpukit.data.names import split_named
from kpukit.data.tree import Tree

FORMAT = "cvat"

_KINDS_WITH_AREA = ("box", "ellipse", "polygon", "mask")
_KINDS_WITH_PARTS = ("polygon", "mask")
_NO_FRAMES = 'not used: it labels a video whose frames are not here; export it again with "Save images"'

_Drawn = tuple[Element, str | None]  # a shape, and its class


def recognises(root: Element) -> bool:
    """Whether this XML is CVAT's."""
    paths = ("image[@name]", "track", "meta")
    return root.tag == "annotations" and any(root.find(path) is not None for path in paths)


def read(root: Element, path: Path, tree: Tree, labelling: Labelling) -> None:
    """Add what a file says to `labelling`.

    Raises:
        BadLabels: If a track has no frame numbers, or a declared class has no name.
    """
    for image in root.findall("image"):
        annotation = _start(image.get("name"), image.get("subset", ""), path, tree, labelling)
        annotation.size = stated_size(image.get("width"), image.get("height"))
        _fill(annotation, [(element, element.get("label")) for element in image], labelling)
    _read_tracks(root, path, tree, labelling)
    labelling.names += [class_name(name.text) for name in root.findall("meta/*/labels/label/name")]


def _read_tracks(root: Element, path: Path, tree: Tree, labelling: Labelling) -> None:
    """CVAT writes a track's shape on every frame, and one marked as outside on the frame where it is gone."""
    frames: dict[tuple[str, int], list[_Drawn]] = defaultdict(list)
    for track in root.findall("track"):
        for element in track.findall("*[@frame]"):
            frame = int(number(element.get("frame"), "a frame's number"))
            shown = frames[track.get("subset", ""), frame]
            if element.get("outside") != "1":
                shown.append((element, track.get("label")))

    size = stated_size(root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height"))
    video = Labelling(FORMAT)
    for (subset, frame), shown in frames.items():
        annotation = _start(f"frame_{frame:06d}", subset, path, tree, video)
        annotation.size = size
        _fill(annotation, shown, video)
    if any(annotation.pictures for annotation in video.annotations):
        labelling.annotations += video.annotations
        labelling.problems += video.problems
    elif frames:
        labelling.problems.append(Problem("missing-picture", path, _NO_FRAMES))


def _start(name: str | None, subset: str, path: Path, tree: Tree, labelling: Labelling) -> Annotation:
    annotation = labelling.add(path, name, tree, hints=[subset])
    annotation.split = split_named(subset)
    return annotation


def _fill(annotation: Annotation, drawn: list[_Drawn], labelling: Labelling) -> None:
    objects: dict[tuple[str, str], LabelledShape] = {}
    with annotation.noting_faults():
        for index, (element, label) in enumerate(drawn):
            name = class_name(label)
            if element.tag == "tag":
                annotation.tags.append(name)
                continue
            if element.tag not in _KINDS_WITH_AREA:
                labelling.note_not_a_box(annotation.source, element.tag, name)
                continue

            # Polygons and masks in one group are the visible parts of one object.
            group = element.get("group_id", "0")
            is_part = element.tag in _KINDS_WITH_PARTS and group != "0"
            key = (name, f"group {group}" if is_part else str(index))
            shape = _shape(element, name)
            if key in objects:
                values = objects[key].corners + shape.corners
                shape = LabelledShape(name, enclosing(values[0::2], values[1::2]))
            objects[key] = shape
        if drawn and not objects and not annotation.tags:
            raise BadLabels(ONLY_LINES)
    annotation.shapes = list(objects.values())


def _shape(element: Element, name: str) -> LabelledShape:
    values = element.attrib
    radians = math.radians(number(values.get("rotation", 0), '"rotation"'))
    if element.tag == "box":
        x1, y1, x2, y2 = numbers(values, "xtl", "ytl", "xbr", "ybr")
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        return rotated_shape(name, centre, (x2 - x1, y2 - y1), radians, ignored=False)
    if element.tag == "ellipse":
        x, y, x_radius, y_radius = numbers(values, "cx", "cy", "rx", "ry")
        return LabelledShape(name, around_ellipse((x, y), (x_radius, y_radius), radians))
    if element.tag == "mask":
        return LabelledShape(name, from_top_left(*numbers(values, "left", "top", "width", "height")))
    points = [point.partition(",") for point in values.get("points", "").strip("; ").split(";")]
    xs = [number(x, "a point") for x, _, _ in points]
    ys = [number(y, "a point") for _, _, y in points]
    return LabelledShape(name, enclosing(xs, ys))
