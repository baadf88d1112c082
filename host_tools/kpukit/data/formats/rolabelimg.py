"""roLabelImg: Pascal VOC files in which an object may have a `robndbox`, turned by an angle in radians."""

from xml.etree.ElementTree import Element

from kpukit.data.formats.base import Shape, number, turned


def shape(name: str, box: Element, difficult: bool) -> Shape:
    x, y, width, height, angle = (number(box.findtext(tag), f"<{tag}>") for tag in ("cx", "cy", "w", "h", "angle"))
    return turned(name, (x, y), (width, height), angle, difficult)
