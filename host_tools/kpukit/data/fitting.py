"""Fitting the boxes in a label file to the picture as it really is."""

from collections.abc import Iterable

import numpy as np

from kpukit.core.geometry import Size, Xyxy, clip_boxes, has_area
from kpukit.data.dataset import Problem, Sample
from kpukit.data.formats.base import Annotation, BadLabels, StatedSize
from kpukit.media.pictures import Header

Shrinkage = tuple[StatedSize, Size]  # a picture's size when it was labelled, and now

_OVERHANG = 1.1  # a box may reach this far past the edge and still be meant for this picture
_SAME_ASPECT = 0.02

# EXIF orientations. Each of these swaps width and height, and then some mirror the picture.
_TRANSPOSED = (5, 6, 7, 8)
_MIRRORED_ACROSS = (6, 7)
_MIRRORED_DOWN = (7, 8)


def shrinkages(pictures: Iterable[tuple[Annotation, Header]]) -> set[Shrinkage]:
    """The sizes of pictures that were shrunk after labelling: they have the same shape, and boxes that overflow."""
    found = set()
    for annotation, header in pictures:
        stated, real = annotation.size, header.size
        if not stated or stated == real:
            continue
        stretch = stated[0] * real[1] / stated[1] / real[0]
        same_aspect = abs(stretch - 1) < _SAME_ASPECT
        if same_aspect and _fits(annotation, stated) and not _fits(annotation, real):
            found.add((stated, real))
    return found


def fit(
    annotation: Annotation,
    header: Header,
    shrunk: set[Shrinkage],
    class_numbers: dict[str, int],
    problems: list[Problem],
) -> Sample:
    """Make the sample that an annotation describes.

    Args:
        annotation: What a label file says of one picture.
        header: That picture's real size and orientation.
        shrunk: What `shrinkages` gave for the whole data set.
        class_numbers: The number of each class, by name.
        problems: Gains a problem for whatever is altered or left out.

    Returns:
        The sample, with its boxes cut off at the picture's edges.

    Raises:
        BadLabels: If its boxes cannot belong to the picture.
    """
    shapes = annotation.shapes
    xyxy = _in_pixels(annotation, header, shrunk, problems)
    xyxy = clip_boxes(xyxy, header.size).astype(np.float32)
    kept = has_area(xyxy)
    for shape, is_kept in zip(shapes, kept, strict=True):
        if not is_kept:
            message = f"a {shape.name!r} box has no area inside the picture and was left out"
            problems.append(Problem("empty-box", annotation.source, message))
        elif shape.rotated:
            message = f"a rotated {shape.name!r} box lost its angle and became the upright box around it"
            problems.append(Problem("rotated-box", annotation.source, message))
    if shapes and not kept.any():
        raise BadLabels("none of its boxes has any area inside the picture")

    classes = np.array([class_numbers[shape.name] for shape in shapes], np.int64)
    ignored = np.array([shape.ignored for shape in shapes], bool)
    return Sample(
        annotation.pictures[0],
        header.size,
        boxes=xyxy[kept],
        classes=classes[kept],
        ignored=ignored[kept],
        reviewed=not annotation.predicted,
        from_words=annotation.from_words,
    )


def _in_pixels(annotation: Annotation, header: Header, shrunk: set[Shrinkage], problems: list[Problem]) -> Xyxy:
    """The boxes in pixels of the upright picture, whatever size the label file believes it to be."""
    stated, real = annotation.size, header.size
    xyxy: Xyxy = np.array([shape.corners for shape in annotation.shapes], np.float64).reshape(-1, 4)
    if annotation.normalised:
        return xyxy * np.tile(real, 2)
    if not len(xyxy):
        return xyxy
    if 0 < xyxy.max() <= 1:
        raise BadLabels("its coordinates are fractions, but this format's are pixels")
    if not stated or stated == real:
        return xyxy

    stated_width, stated_height = stated
    width, height = real
    sizes = f"it says {stated_width:g}x{stated_height:g} but the picture is {width}x{height}"
    stated_on_its_side = header.orientation in _TRANSPOSED and stated == (height, width)
    if (stated, real) in shrunk:
        xyxy = xyxy * np.tile(np.divide(real, stated), 2)
        message = f"{sizes}, so the boxes were scaled to match"
    elif stated_on_its_side and _fits(annotation, stated):
        xyxy = _turned_upright(xyxy, header)
        message = f"{sizes} once turned upright, so the boxes were turned with it"
    elif _fits(annotation, real):
        message = f"{sizes}; the boxes were taken as they stand, so look at them with `check --sheet`"
    else:
        raise BadLabels(f"{sizes}, and the boxes do not fit it; label it again")
    problems.append(Problem("wrong-size", annotation.source, message))
    return xyxy


def _fits(annotation: Annotation, size: StatedSize) -> bool:
    width, height = size
    for shape in annotation.shapes:
        _, _, right, bottom = shape.corners
        if right > width * _OVERHANG or bottom > height * _OVERHANG:
            return False
    return True


def _turned_upright(xyxy: Xyxy, header: Header) -> Xyxy:
    """Move boxes from a picture that is stored on its side to the upright one."""
    width, height = header.size
    top, left, bottom, right = xyxy.T  # transposed
    if header.orientation in _MIRRORED_ACROSS:
        left, right = width - right, width - left
    if header.orientation in _MIRRORED_DOWN:
        top, bottom = height - bottom, height - top
    return np.column_stack([left, top, right, bottom])
