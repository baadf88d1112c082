"""Pascal VOC: an XML file for each picture."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from kpukit.core.errors import KpukitError
from kpukit.core.files import write_text
from kpukit.data.dataset import Dataset
from kpukit.data.formats import rolabelimg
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
    read_names,
    stated_size,
    turned,
)
from kpukit.data.tree import Tree

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(tree: Tree) -> Labelling:
    labelling = Labelling("voc")
    for path in tree.files(".xml"):
        annotation = Annotation(path, tree.beside(path))
        with noting_faults(annotation):
            root = _parse(path)
            if root.tag != "annotation":
                if not annotation.pictures:
                    continue
                raise BadLabels(f"it holds <{root.tag}>, not Pascal VOC's <annotation>")
            annotation.settle(tree, root.findtext("filename") or "")
            annotation.size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
            annotation.shapes = [_shape(element) for element in root.findall("object")]
        labelling.annotations.append(annotation)
    if labelling.annotations and (order := tree.root / "classes.txt").is_file():  # VOC itself has no class order
        names = read_names(order)
        if {shape.name for annotation in labelling.annotations for shape in annotation.shapes} <= set(names):
            labelling.names = names
    return labelling


def _parse(path: Path) -> Element:
    try:
        return ElementTree.fromstring(read_bytes(path).strip() or b"<annotation/>")
    except DefusedXmlException as error:
        raise KpukitError(f"{path} declares XML entities, which no labelling tool writes. Remove the file.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise BadLabels(f"it is not valid UTF-8 XML ({error})") from error


def _shape(element: Element) -> LabelledShape:
    name = class_name(element.findtext("name"))
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    if (box := element.find("robndbox")) is not None:
        return rolabelimg.shape(name, box, difficult)
    if (box := element.find("bndbox")) is None:
        raise BadLabels(f"an object named {name!r} has no <bndbox>")
    x1, y1, x2, y2 = (number(box.findtext(tag), f"<{tag}>") for tag in _CORNERS)
    if degrees := element.findtext("attributes/attribute[name='rotation']/value"):  # CVAT's
        radians = math.radians(number(degrees, "rotation"))
        return turned(name, ((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1), radians, difficult)
    return LabelledShape(name, enclosing((x1, x2), (y1, y2)), difficult)


def picture_folder(split: str) -> Path:
    return Path("JPEGImages")


def write(dataset: Dataset, out: Path) -> None:
    write_text(out / "classes.txt", "".join(f"{name}\n" for name in dataset.labels))
    for split, samples in dataset.splits.items():
        write_text(out / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{sample.path.stem}\n" for sample in samples))
        for sample in samples:
            root = _element("annotation", folder=sample.path.parent.name, filename=sample.path.name)
            root.append(_element("size", width=sample.size[0], height=sample.size[1], depth=3))
            for box, index, ignored in zip(sample.boxes, sample.classes, sample.ignored, strict=True):
                name = dataset.labels[index]
                root.append(_element("object", name=name, pose="Unspecified", truncated=0, difficult=int(ignored)))
                corners = (np.format_float_positional(value, precision=3, trim="-") for value in box)
                root[-1].append(_element("bndbox", **dict(zip(_CORNERS, corners, strict=True))))
            indent(root, "\t")
            write_text(out / "Annotations" / f"{sample.path.stem}.xml", tostring(root, "unicode") + "\n")


def _element(tag: str, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element
