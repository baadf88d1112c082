"""Samples and data sets check themselves, and take a model's class numbers."""

from pathlib import Path

import pytest

from kpukit import Dataset, KpukitError, Reporter, Sample
from kpukit.data.classes import UNKNOWN, class_numbers, in_model_order
from support.datasets import BOX, SIZE, boxes_of

PATH = Path("a.jpg")


def detector_data(*samples, labels=("cat", "dog")):
    return Dataset("detector", "voc", Path(), labels, {"train": list(samples)})


def test_a_sample_takes_lists_and_ignores_no_box_by_default():
    sample = Sample(PATH, SIZE, [BOX, BOX], [1, 0])
    assert (sample.boxes.shape, sample.classes.tolist(), sample.ignored.tolist()) == ((2, 4), [1, 0], [False, False])
    assert Sample(PATH, SIZE, [], []).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"size": (0, 100)}, "size"),
        ({"size": (100, 200, 3)}, "size"),
        ({"boxes": BOX, "classes": [0]}, "`boxes` has the shape"),
        ({"boxes": [BOX[:2]], "classes": [0]}, "`boxes` has the shape"),
        ({"boxes": [BOX]}, "`classes` has the shape"),
        ({"boxes": [BOX], "classes": [0], "ignored": [True, False]}, "`ignored` has the shape"),
    ],
)
def test_a_sample_whose_parts_disagree_is_refused(fields, message):
    with pytest.raises(KpukitError, match=message):
        Sample(**{"path": PATH, "size": SIZE} | fields)


@pytest.mark.parametrize("fields", [{"label": 2}, {"label": -1}, {"boxes": [BOX, BOX], "classes": [0, 2]}])
def test_a_class_that_has_no_label_is_refused(fields):
    with pytest.raises(KpukitError, match=r"a\.jpg has the classes .* under 2"):
        detector_data(Sample(PATH, SIZE, **fields))


@pytest.mark.parametrize(("task", "split", "message"), [("segmenter", "train", "task"), ("detector", "valid", "split")])
def test_an_unknown_task_or_split_is_refused(task, split, message):
    with pytest.raises(KpukitError, match=f"is not a {message}"):
        Dataset(task, "voc", Path(), ("cat",), {split: []})


def test_reprs_are_short():
    sample = Sample(PATH, SIZE, [BOX], [0])
    assert repr(sample) == "<Sample a.jpg: 200x100, 1 box>"
    assert repr(Sample(PATH, SIZE, label=1)) == "<Sample a.jpg: 200x100, class 1>"
    expected = "<Dataset for a detector: 2,000 pictures (2,000 train) with 2,000 boxes, 2 classes>"
    assert repr(detector_data(*[sample] * 2000)) == expected


def test_names_match_exactly_and_else_whatever_their_case_and_outer_spaces():
    numbers = class_numbers(["cat", "Cat", " DOG ", "hot dog"], ["Cat", "dog", "cat"])
    assert numbers.tolist() == [2, 0, 1, UNKNOWN]


def test_boxes_take_the_models_numbers_and_unknown_classes_are_left_out():
    warnings, reporter = [], Reporter()
    reporter.warn = warnings.append
    dataset = detector_data(Sample(PATH, SIZE, [BOX, (1, 2, 3, 4)], [0, 1]))
    assert boxes_of(in_model_order(dataset, ["bird", "fish", "Dog"], reporter)) == [("Dog", 1, 2, 3, 4)]
    assert warnings == ["The model has no class cat, so those labels are left out."]
    with pytest.raises(KpukitError, match="none of the model's classes"):
        in_model_order(dataset, ["bird"], reporter)
