import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit import Box, Classification, Detections, KpukitError

LABELS = tuple("abcdefgh")
FRACTIONS = st.floats(0, 1)
CORNERS, SIDES = st.integers(-99, 999), st.integers(0, 999)
BOXES = st.lists(st.builds(Box, st.sampled_from(LABELS), FRACTIONS, CORNERS, CORNERS, SIDES, SIDES))
SOUND = {"xyxy": [[0, 0, 2, 2]], "scores": [0.5], "classes": [0], "labels": ["a"]}


def detections_of(boxes):
    xyxy = [(box.x, box.y, box.x + box.w, box.y + box.h) for box in boxes]
    classes = [LABELS.index(box.label) for box in boxes]
    return Detections(xyxy, [box.score for box in boxes], classes, LABELS)


@given(BOXES)
def test_detections_give_back_their_boxes_in_every_form(boxes):
    detections = detections_of(boxes)
    assert (list(detections), len(detections)) == (boxes, len(boxes))
    assert detections.xywh.tolist() == [list(box[2:]) for box in boxes]
    printed = json.loads(json.dumps(detections.as_json()))["boxes"]
    assert printed == [box._asdict() | {"score": round(box.score, 4)} for box in boxes]


@pytest.mark.parametrize(
    ("letters", "expected"),
    [("", "none"), ("abb", "2 b, 1 a"), ("abcdefgg", "2 g, 1 a, 1 b, 1 c, 1 d, ...")],
)
def test_the_repr_counts_the_commonest_classes(letters, expected):
    assert repr(detections_of([Box(letter, 1, 0, 0, 1, 1) for letter in letters])) == f"<Detections: {expected}>"


@given(st.tuples(st.integers(0, 3), st.sampled_from([2, 4, 4, 4, 5])), st.integers(0, 3), st.integers(0, 3))
def test_only_arrays_that_agree_make_detections(shape, scores, classes):
    arrays = np.zeros(shape), np.zeros(scores), np.zeros(classes, int)
    if shape == (scores, 4) and classes == scores:
        assert len(Detections(*arrays, LABELS)) == scores
    else:
        with pytest.raises(KpukitError, match="has the shape"):
            Detections(*arrays, LABELS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"xyxy": np.zeros((3, 2)), "scores": np.zeros(5)}, r"`xyxy` has the shape \(3, 2\)"),
        ({"xyxy": np.zeros((3, 4)), "scores": np.zeros(5)}, r"`scores` has the shape \(5,\)"),
        ({"xyxy": [[0, 0, 2, 2], [1]]}, "not an array of numbers"),
        ({"xyxy": [[5, 5, 2, 2]]}, "ends before it starts"),
        ({"xyxy": [[0, 0, np.nan, 2]]}, "`xyxy`"),
        ({"scores": [50]}, "from 0 to 1"),
        ({"scores": [np.nan]}, "from 0 to 1"),
        ({"classes": [1]}, "whole numbers under 1"),
        ({"classes": [-1]}, "whole numbers under 1"),
        ({"classes": [0.5]}, "whole numbers under 1"),
        ({"classes": ["a"]}, "not an array of numbers"),
    ],
)
def test_wrong_detections_are_refused(changes, message):
    with pytest.raises(KpukitError, match=message):
        Detections(**SOUND | changes)


@given(st.lists(FRACTIONS, min_size=1, max_size=len(LABELS)))
def test_a_classification_is_the_first_of_its_likeliest_classes(scores):
    answer = Classification(scores, LABELS[: len(scores)])
    best = scores.index(max(scores))
    assert (answer.index, answer.label, answer.score) == (best, LABELS[best], scores[best])
    assert answer.as_json() == {"label": LABELS[best], "score": round(scores[best], 4)}


@pytest.mark.parametrize(("scores", "labels"), [([], ""), ([1], "ab"), ([0, 1], "a"), ([[0, 1]], "ab")])
def test_a_classification_needs_one_score_for_each_label(scores, labels):
    with pytest.raises(KpukitError, match="one for each"):
        Classification(scores, tuple(labels))
