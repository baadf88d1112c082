import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.core.card import Card
from kpukit.core.geometry import boxes_from_frame, boxes_to_frame
from kpukit.inference import pixels
from kpukit.inference.capture import capture
from kpukit.media.camera import PADDING, to_frame

SIZES = st.tuples(st.integers(1, 900), st.integers(1, 900))
FRAME = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)


@given(SIZES)
def test_a_picture_lands_where_its_box_does(size):
    frame = to_frame(np.full((size[1], size[0], 3), 255, np.uint8))
    whole = np.array([[0, 0, *size]], float)
    x1, y1, x2, y2 = np.rint(boxes_to_frame(whole, size)[0]).astype(int)
    expected = np.full((240, 320, 3), PADDING)
    expected[y1:y2, x1:x2] = 255
    np.testing.assert_array_equal(frame, expected)
    assert x2 - x1 == 320 or y2 - y1 == 240
    np.testing.assert_allclose(boxes_from_frame(boxes_to_frame(whole / 2, size), size), whole / 2, atol=1e-9)


def test_the_whole_frame_reaches_the_kpu_unchanged():
    np.testing.assert_array_equal(capture(to_frame(FRAME), Card("classifier", ("a",))), FRAME.transpose(2, 0, 1))


def test_a_crop_is_shrunk_by_nearest_neighbour_and_loses_its_low_bits():
    taken = capture(FRAME, Card("classifier", ("a",), (80, 80), crop=(40, 0, 240, 240))).transpose(1, 2, 0)
    assert abs(taken.astype(int) - FRAME[::3, 40:280:3]).max() <= 4
    assert [len(np.unique(taken[..., channel])) for channel in range(3)] == [32, 64, 32]


def test_grey_is_the_boards():
    colours = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 255, 0], [0, 32, 0]], np.uint8)
    assert pixels.to_grey(colours).tolist() == [0, 254, 76, 149, 18]


@given(st.integers(2, 40), st.integers(2, 40), st.data())
def test_grey_shrinks_as_the_boards_loop_does(width, height, data):
    w, h = data.draw(st.integers(1, width - 1)), data.draw(st.integers(1, height - 1))
    grey = FRAME[:height, :width, 0]
    memory = [*grey.ravel().tolist(), *[0] * 4000]
    step = np.float32(height) / np.float32(h)

    def span(index):
        return range(int(index * step), int((index + 1) * step) + 1)

    boxes = [[[memory[v * width + u] for v in span(y) for u in span(x)] for x in range(w)] for y in range(h)]
    assert pixels.resize(grey, (w, h)).tolist() == [[sum(box) // len(box) for box in row] for row in boxes]


@pytest.mark.parametrize("colour", [False, True])
def test_growing_is_bilinear(colour):
    ramp = np.array([[0, 255, 255]] * 2, np.uint8)
    grown = pixels.resize(np.dstack([ramp] * 3), (6, 4))[..., 1] if colour else pixels.resize(ramp, (6, 4))
    assert grown[1, 1:].tolist() == pytest.approx([63, 191, 255, 255, 255], abs=2)
