"""Pascal VOC: an XML file for each picture. It may have the rotated boxes of roLabelImg or CVAT."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from kpukit.core.errors import KpukitError
from kpukit.core.files import write_text
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.formats import name_lists
from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    LabelledShape,
    Labelling,
    class_name,
    enclosing,
    number,
    read_bytes,
    read_label_text,
    rotated_shape,
    stated_size,
)
from kpukit.data.tree import Tree

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_ROLABELIMG_TAGS = ("cx", "cy", "w", "h", "angle")
_CVAT_DEGREES = "attributes/attribute[name='rotation']/value"
_OBJECT_TAGS = ("object", "objects")
_BOX_TAGS = ("bndbox", "robndbox")
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_NAMES = re.compile(r"<name>[^<]*", re.IGNORECASE)
_CLASS_ORDER = "classes.txt"  # VOC itself has none


def read(tree: Tree) -> Labelling:
    """Read every VOC file in a data set.

    Raises:
        KpukitError: If a file declares XML entities, or the data set's classes.txt cannot be read.
    """
    labelling = Labelling("voc")
    for path in tree.files(".xml"):
        annotation = Annotation(path, tree.beside(path))
        with annotation.noting_faults():
            root = _parse(path)
            if root is None:
                annotation.unfinished = f"{path.name} is an empty file"
                root = Element("annotation")
            if root.tag != "annotation":
                if not annotation.pictures:
                    continue  # another program's file
                raise BadLabels(f"it holds <{root.tag}>, not Pascal VOC's <annotation>")
            annotation.find_picture(tree, root.findtext("filename") or "")
            annotation.size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
            annotation.shapes = _shapes(root)
        labelling.annotations.append(annotation)

    class_order = tree.root / _CLASS_ORDER
    if labelling.annotations and class_order.is_file():
        names = list(name_lists.read(class_order).values())
        if labelling.used_names().issubset(names):
            labelling.names = names
    return labelling


def picture_folder(split: str) -> Path:
    """Where a split's pictures go in a data set that is written. VOC keeps all the splits together."""
    return Path("JPEGImages")


def write(dataset: Dataset, out: Path) -> None:
    """Write the label files and split lists under `out`. The pictures must be in their `picture_folder` already."""
    write_text(out / _CLASS_ORDER, name_lists.text(dataset.labels))
    for split, samples in dataset.splits.items():
        listing = "".join(f"{sample.path.stem}\n" for sample in samples)
        write_text(out / "ImageSets" / "Main" / f"{split}.txt", listing)
        for sample in samples:
            write_text(out / "Annotations" / f"{sample.path.stem}.xml", _xml(sample, dataset.labels))


def _parse(path: Path) -> Element | None:
    """The file's elements, with tags in lower case and with no namespace. None if the file is empty."""
    declared = _DECLARED_ENCODING.match(read_bytes(path))
    text = read_label_text(path, _NAMES.findall, declared[1].decode() if declared else None).strip()
    if not text:
        return None
    try:
        root: Element = ElementTree.fromstring(text)
    except DefusedXmlException as error:
        raise KpukitError(f"{path} declares XML entities, which no labelling tool writes. Remove the file.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise BadLabels(f"it is not valid XML ({error})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _shapes(root: Element) -> list[LabelledShape]:
    """Every box, at any depth. Those of an object's parts, such as a person's hands, are not objects."""
    shapes = []
    accounted_for = {box for part in root.iter("part") for box in part.iter()}
    for element in root.iter():
        if element.tag not in _OBJECT_TAGS:
            continue
        boxes = element.findall("robndbox") or element.findall("bndbox")
        name = element.findtext("name")
        if name and not boxes:
            raise BadLabels(f"an object named {name.strip()!r:.60} has no <bndbox>")
        shapes += [_shape(element, box) for box in boxes]
        accounted_for.update(element)

    for parent in root.iter():
        for child in parent:
            is_stray = child.tag in (*_BOX_TAGS, "xmin") and accounted_for.isdisjoint([parent, child])
            if is_stray:
                raise BadLabels(f"it has a box in <{parent.tag}>, where Pascal VOC has <object> and <bndbox>")
    return shapes


def _shape(element: Element, box: Element) -> LabelledShape:
    name = class_name(element.findtext("name"))
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")

    if box.tag == "robndbox":
        x, y, width, height, radians = _numbers(box, _ROLABELIMG_TAGS)
        return rotated_shape(name, (x, y), (width, height), radians, difficult)

    x1, y1, x2, y2 = _numbers(box, _CORNER_TAGS)
    if degrees := element.findtext(_CVAT_DEGREES):
        radians = math.radians(number(degrees, "rotation"))
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        return rotated_shape(name, centre, (x2 - x1, y2 - y1), radians, difficult)
    return LabelledShape(name, enclosing((x1, x2), (y1, y2)), difficult)


def _numbers(element: Element, tags: Sequence[str]) -> list[float]:
    return [number(element.findtext(tag), f"<{tag}>") for tag in tags]


def _xml(sample: Sample, labels: Sequence[str]) -> str:
    width, height = sample.size
    root = _element("annotation", folder=sample.path.parent.name, filename=sample.path.name)
    root.append(_element("size", width=width, height=height, depth=3))
    for xyxy, index, ignored in zip(sample.boxes, sample.classes, sample.ignored, strict=True):
        x1, y1, x2, y2 = (np.format_float_positional(value, precision=3, trim="-") for value in xyxy)
        element = _element("object", name=labels[index], pose="Unspecified", truncated=0, difficult=int(ignored))
        element.append(_element("bndbox", xmin=x1, ymin=y1, xmax=x2, ymax=y2))
        root.append(element)
    indent(root, "\t")
    return tostring(root, "unicode") + "\n"


def _element(tag: str, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element
