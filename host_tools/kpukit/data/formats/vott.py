"""VoTT 2: an ID-asset.json for each picture, or the export that holds them all. Its CSV is read as a table."""

from pathlib import Path
from typing import Any

from kpukit.data.formats.base import (
    ONLY_LINES,
    BadLabels,
    JsonObject,
    LabelledShape,
    Labelling,
    class_name,
    from_top_left,
    numbers,
    records_if_any,
    stated_size,
)
from kpukit.data.tree import Tree

FORMAT = "vott"
ASSET_ENDING = "-asset"  # of a file's stem

_NOT_VISITED = 0  # an asset's state
_VIDEO = 2  # an asset's type. Its frames are assets of their own.
_TYPES_WITH_NO_AREA = ("point", "polyline")


def recognises(document: Any) -> bool:
    """Whether this JSON is one of VoTT's assets, or its export."""
    return bool(_entries(document))


def read(document: JsonObject, path: Path, tree: Tree, labelling: Labelling) -> None:
    """Add what a file says to `labelling`. A picture that was looked at and given no region is background."""
    for entry in _entries(document):
        asset = entry["asset"]
        if not entry.get("regions") and (asset.get("state") == _NOT_VISITED or asset.get("type") == _VIDEO):
            continue
        annotation = labelling.add(path, asset.get("name"), tree)
        if len(annotation.pictures) > 1:
            annotation.pictures = tree.named(str(asset.get("path")), path) or annotation.pictures
        if isinstance(size := asset.get("size"), dict):
            annotation.size = stated_size(size.get("width"), size.get("height"))
        with annotation.noting_faults():
            annotation.shapes = _shapes(records_if_any(entry, "regions"), path, labelling)
    if isinstance(tags := document.get("tags"), list):
        labelling.names += [class_name(tag.get("name")) for tag in tags if isinstance(tag, dict)]


def _entries(document: Any) -> list[JsonObject]:
    """Each asset with its regions."""
    match document:
        case {"asset": dict(), "regions": _}:
            return [document]
        case {"assets": dict() as by_id}:
            return [entry for value in by_id.values() for entry in _entries(value)]
    return []


def _shapes(regions: list[JsonObject], path: Path, labelling: Labelling) -> list[LabelledShape]:
    """A region with two tags is two boxes, as in VoTT's own exports."""
    shapes = []
    for region in regions:
        tags = region.get("tags")
        if not tags or not isinstance(tags, list):
            raise BadLabels("a region has no tag; give it one in VoTT")
        kind = str(region.get("type")).lower()
        for name in map(class_name, tags):
            if kind in _TYPES_WITH_NO_AREA:
                labelling.note_not_a_box(path, kind, name)
            else:
                box = numbers(region.get("boundingBox"), "left", "top", "width", "height")
                shapes.append(LabelledShape(name, from_top_left(*box)))
    if regions and not shapes:
        raise BadLabels(ONLY_LINES)
    return shapes
