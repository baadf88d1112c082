"""Pascal VOC: an XML file for each picture."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from kpukit.data.formats import rolabelimg
from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    Labelling,
    Shape,
    class_name,
    enclosing,
    noting_faults,
    number,
    read_bytes,
    stated_size,
    turned,
)
from kpukit.data.tree import Tree
from kpukit.errors import KpukitError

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
            # Files get renamed and converted, so <filename> counts only where the XML's own name does not settle it.
            if len(annotation.pictures) != 1:
                written = (root.findtext("filename") or "").strip()
                annotation.pictures = tree.beside(path, written) or tree.named(written, path)
                annotation.wanted = written
            annotation.size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
            annotation.shapes = [_shape(element) for element in root.findall("object")]
        labelling.annotations.append(annotation)
    return labelling


def _parse(path: Path) -> Element:
    try:
        return ElementTree.fromstring(read_bytes(path).strip() or b"<annotation/>")
    except DefusedXmlException as error:
        raise KpukitError(f"{path} declares XML entities, which no labelling tool writes. Remove the file.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise BadLabels(f"it is not valid UTF-8 XML ({error})") from error


def _shape(element: Element) -> Shape:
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
    return Shape(name, enclosing((x1, x2), (y1, y2)), difficult)
