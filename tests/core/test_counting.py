import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit import KpukitError
from kpukit.core.counting import direction_names, read_count_line, read_only

LABELS = ("person", "Traffic light", "tench, Tinca tinca", "tench", "a", "A", "white-king", "black-king", "7")


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        ("person", ("person",)),
        (" traffic LIGHT , Person,person,", ("person", "Traffic light")),
        ("tench,tinca tinca,person", ("person", "tench, Tinca tinca")),
        ("tench,person", ("person", "tench")),
        ("A", ("A",)),
        (["tench, Tinca tinca", "a"], ("tench, Tinca tinca", "a")),
        (7, ("7",)),
    ],
)
def test_only_gives_the_models_own_spelling(only, expected):
    assert read_only(only, LABELS) == expected


@given(st.sets(st.sampled_from(LABELS), min_size=1))
def test_any_labels_joined_by_commas_are_read_back(chosen):
    assert set(read_only(",".join(sorted(chosen)), LABELS)) == chosen


@pytest.mark.parametrize(
    ("only", "words"),
    [
        ("a,persn", "'persn', which is not one of the model's classes. Did you mean 'person'?"),
        ("king", "Did you mean 'white-king' or 'black-king'?"),
        ("zebu", "Give some of 'person', 'Traffic light'"),
        (" , ", "names no class"),
        ([], "names no class"),
    ],
)
def test_a_wrong_label_is_refused(only, words):
    with pytest.raises(KpukitError, match=re.escape(words)):
        read_only(only, LABELS)


@pytest.mark.parametrize(
    "line", ["0,5,320,240", " 0, 5 ,320, 240 ", "0 5 320 240", ((0, 5), (320, 240)), np.array([0.0, 5, 320, 240])]
)
def test_a_line_is_read_as_people_write_it(line):
    assert read_count_line(line) == (0, 5, 320, 240)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *((line, "four whole numbers") for line in ("", "1,2,3", "1,2,3,4,5", "0.5,0,0.5,1", "a,b,c,d", 160)),
        ("9" * 5000 + ",0,0,0", "four whole numbers"),
        ("5,5,5,5", "Both ends"),
        ("0,0,321,9", "321,9, outside the picture of 320x240"),
        ("0,-1,9,9", "0,-1, outside"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_line_is_refused(line, words):
    with pytest.raises(KpukitError, match=words):
        read_count_line(line)


def test_directions_turn_with_the_line():
    ends = [(1, 9), (9, 1), (1, -9), (-9, 1)]
    assert [direction_names((0, 0, *end))[0] for end in ends] == ["right", "up", "left", "down"]
