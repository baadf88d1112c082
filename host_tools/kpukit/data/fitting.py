"""Fitting the boxes in a label file to the picture as it really is."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Size
from kpukit.data.dataset import Problem, Sample
from kpukit.data.formats.base import Annotation, BadLabels
from kpukit.media.pictures import Header

Sizes = tuple[tuple[float, float], Size]  # as stated, and real
_OVERHANG = 1.1  # a box may reach this far past the edge and still be meant for this picture


def shrunk_sizes(pairs: Iterable[tuple[Annotation, Header]]) -> set[Sizes]:
    """The sizes of pictures that were shrunk after labelling: same shape, and boxes that overflow."""
    return {
        (annotation.size, header.size)
        for annotation, header in pairs
        if annotation.size
        and annotation.size != header.size
        and abs(annotation.size[0] * header.size[1] / annotation.size[1] / header.size[0] - 1) < 0.02
        and _fits(annotation, annotation.size)
        and not _fits(annotation, header.size)
    }


def fit(
    annotation: Annotation, header: Header, shrunk: set[Sizes], ids: dict[str, int], problems: list[Problem]
) -> Sample:
    """The sample that an annotation describes. Raises BadLabels if its boxes cannot belong to the picture."""

    def note(kind: str, message: str) -> None:
        problems.append(Problem(kind, annotation.source, message))

    shapes, size, stated = annotation.shapes, header.size, annotation.size
    boxes = np.array([shape.corners for shape in shapes], np.float64).reshape(-1, 4)
    if annotation.normalised:
        boxes *= size * 2
    elif shapes and 0 < boxes.max() <= 1:
        raise BadLabels("its coordinates are fractions, but this format's are pixels")
    elif shapes and stated and stated != size:
        sizes = f"it says {stated[0]:g}x{stated[1]:g} but the picture is {size[0]}x{size[1]}"
        if (stated, size) in shrunk:
            boxes *= np.divide(size * 2, stated * 2)
            note("wrong-size", f"{sizes}, so the boxes were scaled to match")
        elif header.orientation >= 5 and stated == size[::-1] and _fits(annotation, stated):
            boxes = _turned_upright(boxes, header)
            note("wrong-size", f"{sizes} once turned upright, so the boxes were turned with it")
        elif _fits(annotation, size):
            note("wrong-size", f"{sizes}; the boxes were taken as they stand, so look at them with `check --sheet`")
        else:
            raise BadLabels(f"{sizes}, and the boxes do not fit it; label it again")
    inside = boxes.clip(0, size * 2).astype(np.float32)
    kept = (inside[:, 2] > inside[:, 0]) & (inside[:, 3] > inside[:, 1])
    for shape, keep in zip(shapes, kept, strict=True):
        if not keep:
            note("empty-box", f"a {shape.name!r} box has no area inside the picture and was left out")
        elif shape.rotated:
            note("rotated-box", f"a rotated {shape.name!r} box lost its angle and became the upright box around it")
    if shapes and not kept.any():
        raise BadLabels("none of its boxes has any area inside the picture")
    classes = np.array([ids[shape.name] for shape in shapes], np.int64)
    ignored = np.array([shape.ignored for shape in shapes], bool)
    reviewed = not annotation.predicted
    return Sample(annotation.pictures[0], size, inside[kept], classes[kept], ignored[kept], reviewed=reviewed)


def _fits(annotation: Annotation, size: tuple[float, float]) -> bool:
    return all(s.corners[2] <= size[0] * _OVERHANG and s.corners[3] <= size[1] * _OVERHANG for s in annotation.shapes)


def _turned_upright(boxes: NDArray[np.float64], header: Header) -> NDArray[np.float64]:
    """Move boxes from a picture stored on its side to the upright one: a transposition, then mirroring."""
    boxes = boxes[:, [1, 0, 3, 2]]
    if header.orientation in (6, 7):
        boxes[:, [0, 2]] = header.size[0] - boxes[:, [2, 0]]
    if header.orientation in (7, 8):
        boxes[:, [1, 3]] = header.size[1] - boxes[:, [3, 1]]
    return boxes
