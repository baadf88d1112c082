import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.core.card import Card
from kpukit.core.geometry import overlaps
from kpukit.inference.decode import decode, suppress

CARD = Card("detector", ("a", "b"), anchors=((1, 1), (2, 3)))


def head(*entries, rows=7, columns=10):
    logits = np.zeros((2, 7, rows, columns), np.float32)
    logits[:, 4] = -30
    for anchor, row, column, values in entries:
        logits[anchor, :, row, column] = values
    return logits.reshape(14, rows, columns)


def test_nothing_found_is_an_empty_result():
    assert decode(head(), CARD).as_json() == {"boxes": []}


def test_a_cell_is_the_input_over_the_grid_and_not_the_stride():
    [box] = decode(head((1, 3, 4, [0, np.log(3), np.log(2), 0, 30, 0, np.log(4)])), CARD)
    assert box.label == "b"
    assert box[1:] == pytest.approx((0.8, 4.5 * 32 - 64, (3.75 - 1.5) * 240 / 7, 128, 3 * 240 / 7))


def test_only_boxes_of_one_class_suppress_each_other_and_the_earlier_of_equals_wins():
    def wide(column, logits):
        return 1, 3, column, [0, 0, 1, 0, 30, *logits]

    found = decode(head(wide(4, (9, 0)), wide(5, (9, 0)), wide(3, (0, 9))), CARD)
    assert [(box.label, round(box.x + box.w / 2)) for box in found] == [("b", 112), ("a", 144)]


def test_wild_logits_stay_finite():
    with np.errstate(over="raise", invalid="raise"):
        [box] = decode(head((0, 0, 0, [1e30, -1e30, 1e30, -1e30, 1e30, 1e30, -1e30])), CARD)
    assert np.isfinite(box[1:]).all()


@given(st.integers(0, 400), st.sampled_from([0, 0.3, 0.6, 1]), st.sampled_from([None, 1, 40]))
def test_suppress_is_greedy_nms(count, iou, limit):
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 100, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 40, (count, 2))])
    scores, classes = rng.integers(1, 20, count) / 20, rng.integers(0, 3, count)
    table, kept = overlaps(boxes, boxes), []
    for index in sorted(range(count), key=lambda index: -scores[index]):
        if not any(classes[other] == classes[index] and table[other, index] > iou for other in kept):
            kept.append(index)
    assert suppress(boxes, scores, classes, iou, limit).tolist() == kept[:limit]
