"""roLabelImg: Pascal VOC files in which an object may have a `robndbox`, turned by an angle in radians."""

from xml.etree.ElementTree import Element

from kpukit.data.formats.base import LabelledShape, number, turned


def shape(name: str, box: Element, difficult: bool) -> LabelledShape:
    x, y, width, height, angle = (number(box.findtext(tag), f"<{tag}>") for tag in ("cx", "cy", "w", "h", "angle"))
    return turned(name, (x, y), (width, height), angle, difficult)
