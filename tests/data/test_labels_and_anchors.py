"""A model's labels and anchors, as spreadsheets save them."""

import pytest

from kpukit import KpukitError
from kpukit.data.labels_and_anchors import read_anchors, read_labels


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "list.csv").write_text(text)
        return tmp_path / "list.csv"

    return save


@pytest.mark.parametrize("text", ["cup;red pen\n", "cup,red pen\n,\n,\n", "cup;\n;\nred pen;\n"])
def test_a_row_of_labels(saved, text):
    assert read_labels(saved(text)) == ("cup", "red pen")


@pytest.mark.parametrize("wrapped", ["sep=,\n{}\n", '"sep=,"\n{}\n', "```python\n{}\n```\n"])
def test_lines_that_only_wrap_a_list_are_no_part_of_it(saved, wrapped):
    assert read_labels(saved(wrapped.format("cup,red pen"))) == ("cup", "red pen")
    assert read_anchors(saved(wrapped.format("1,1,2,3"))) == ((1, 1), (2, 3))


def test_empty_rows_do_not_hide_that_anchors_are_given_twice(saved):
    assert read_anchors(saved("32,32,64,96\n1,1,2,3\n,,,\n")) == ((1, 1), (2, 3))


def test_decimal_commas_are_not_taken_for_twice_as_many_anchors(saved):
    assert read_anchors(saved("1.08,1.19;3.42,4.41")) == ((1.08, 1.19), (3.42, 4.41))
    with pytest.raises(KpukitError, match="decimal commas"):
        read_anchors(saved("1,08;1,19\n3,42;4,41\n"))
