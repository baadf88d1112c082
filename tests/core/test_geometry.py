from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit import KpukitError, convert_boxes
from kpukit.core.geometry import (
    BoxFormat,
    boxes_from_frame,
    boxes_to_frame,
    clip_boxes,
    has_area,
    map_boxes,
    overlaps,
    placement,
)

SIZES = st.tuples(st.integers(1, 5000), st.integers(1, 5000))
RECTS = st.tuples(st.integers(-50, 50), st.integers(-50, 50), st.integers(1, 500), st.integers(1, 500))
SMALL_RECTS = st.tuples(st.integers(-5, 12), st.integers(-5, 12), st.integers(0, 12), st.integers(0, 12))
FORMATS = st.sampled_from(get_args(BoxFormat))
ONE_BOX = {  # in a picture of 200x100
    "voc": [20, 10, 120, 60],
    "coco": [20, 10, 100, 50],
    "yolo": [0.35, 0.35, 0.5, 0.5],
    "normalised": [0.1, 0.1, 0.6, 0.6],
}


def xyxy_of(rects):
    return np.array([(x, y, x + w, y + h) for x, y, w, h in rects], float).reshape(-1, 4)


def pixels_of(box):
    x1, y1, x2, y2 = map(int, box)
    return {(x, y) for x in range(x1, x2) for y in range(y1, y2)}


@given(SIZES, SIZES)
def test_a_placed_picture_is_as_large_as_fits_centred_and_not_stretched(size, frame):
    x, y, width, height = placement(size, frame)
    assert width == frame[0] or height == frame[1]
    assert min(x, y) >= 0
    assert {frame[0] - width - 2 * x, frame[1] - height - 2 * y} <= {0, 1}
    assert abs(width * size[1] - height * size[0]) <= max(size)  # within a pixel of its own proportions


@given(RECTS, RECTS, st.lists(RECTS))
def test_mapping_takes_the_source_to_the_target_and_can_be_undone(source, target, rects):
    np.testing.assert_allclose(map_boxes(xyxy_of([source]), source, target), xyxy_of([target]), atol=1e-9)
    mapped = map_boxes(xyxy_of(rects), source, target)
    np.testing.assert_allclose(map_boxes(mapped, target, source), xyxy_of(rects), atol=1e-9)


@given(SIZES, st.lists(RECTS))
def test_boxes_come_back_from_the_frame_cut_to_the_picture(size, rects):
    xyxy = xyxy_of(rects)
    back = boxes_from_frame(boxes_to_frame(xyxy, size), size)
    np.testing.assert_allclose(back, clip_boxes(xyxy, size), atol=1e-9)


@given(SMALL_RECTS, st.integers(1, 15), st.integers(1, 15))
def test_a_clipped_box_keeps_just_its_pixels_that_are_in_the_picture(rect, width, height):
    xyxy = xyxy_of([rect])
    clipped = clip_boxes(xyxy, (width, height))
    inside = pixels_of(xyxy[0]) & pixels_of((0, 0, width, height))
    assert pixels_of(clipped[0]) == inside
    assert has_area(clipped).tolist() == [bool(inside)]


@given(st.lists(SMALL_RECTS, max_size=5), st.lists(SMALL_RECTS, max_size=5))
def test_overlap_is_shared_pixels_over_all_pixels(first, second):
    first, second = xyxy_of(first), xyxy_of(second)
    table = overlaps(first, second)
    assert table.shape == (len(first), len(second))
    for (row, column), overlap in np.ndenumerate(table):
        one, other = pixels_of(first[row]), pixels_of(second[column])
        assert overlap == pytest.approx(len(one & other) / max(len(one | other), 1))


@pytest.mark.parametrize("source", ONE_BOX)
@pytest.mark.parametrize("target", ONE_BOX)
def test_one_box_in_every_format(source, target):
    assert convert_boxes(ONE_BOX[source], source, target, (200, 100)).tolist() == pytest.approx(ONE_BOX[target])


@given(st.lists(RECTS), FORMATS, FORMATS, SIZES)
def test_converting_through_any_formats_loses_nothing(rects, first, second, size):
    boxes = convert_boxes(rects, "coco", first, size)
    boxes = convert_boxes(boxes, first, second, size)
    np.testing.assert_allclose(convert_boxes(boxes, second, "voc", size), xyxy_of(rects), atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2, 3]], "voc", "coco"), "four numbers"),
        (([1, 2, 3, 4], "voc", "pascal"), "not a box format"),
        (([1, 2, 3, 4], "voc", "yolo"), "Give its size"),
        (([1, 2, 3, 4], "yolo", "voc", (0, 10)), "Give its size"),
    ],
)
def test_what_cannot_be_converted_is_refused(arguments, message):
    with pytest.raises(KpukitError, match=message):
        convert_boxes(*arguments)
