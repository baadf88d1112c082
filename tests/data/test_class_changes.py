"""Renaming, merging and dropping classes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kpukit
from kpukit.data.class_changes import ClassChanges, with_new_names
from support import models
from support.datasets import boxes_of, voc, voc_object, write_files

LABELS = ("cat", "Dog", "potted plant", "c++")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {name: name for name in LABELS}),
        ({"only": " CAT ; dog,"}, {"cat": "cat", "Dog": "Dog"}),
        ({"drop": ["cat", "Potted Plant，c++"]}, {"Dog": "Dog"}),
        ({"rename": "cat + dog = pet", "only": "pet"}, {"cat": "pet", "Dog": "pet"}),
        ({"rename": ["cat=pet", "dog->pet"], "only": "dog"}, {"Dog": "pet"}),
        ({"rename": {"c++": "code"}, "only": "code"}, {"c++": "code"}),
        ({"rename": "cat=Dog, Dog=cat", "drop": "c++, potted plant"}, {"cat": "Dog", "Dog": "cat"}),
    ],
)
def test_what_people_type_is_understood(options, expected):
    assert ClassChanges.read(**options).new_names(LABELS) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": " , "}, "names no class"),
        ({"only": "cat dog"}, "'cat dog', which is no class here. Choose from cat, Dog"),
        ({"rename": "cat,dog=pet"}, r"not OLD=NEW.*cat\+dog=pet"),
        ({"rename": "cat="}, "not OLD=NEW"),
        ({"rename": "cat+cow=pet"}, "'cow', which is no class"),
        ({"rename": "cat=a, CAT=b"}, "both a and b"),
        ({"rename": "cat=a\x07"}, "printable"),
        ({"only": "cat", "drop": "cat"}, "No class is left"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(kpukit.KpukitError, match=message):
        ClassChanges.read(**options).new_names(LABELS)


@given(st.text("catDog+=, >-", max_size=14), st.text("catDog, ", max_size=8))
def test_any_text_gives_known_classes_or_a_clear_error(rename, drop):
    try:
        new_names = ClassChanges.read(rename=rename, drop=drop or None).new_names(LABELS)
    except kpukit.KpukitError as error:
        assert "`" in str(error)
    else:
        assert set(new_names) <= set(LABELS) and all(new_names.values())


def test_convert_merges_and_drops_and_keeps_the_emptied_picture(tmp_path, run_cli):
    files = {"a.jpg": None, "a.xml": voc(voc_object("cat"), voc_object("dog", (1, 2, 30, 40)), voc_object("car"))}
    data = write_files(tmp_path / "data", files | {"b.jpg": None, "b.xml": voc(voc_object("car"))})
    run_cli("convert", data, tmp_path / "out", "--to", "coco", "--rename", "cat+dog=pet", "--drop", "car")
    copy = kpukit.load_dataset(tmp_path / "out")
    assert (copy.labels, len(copy.samples)) == (("pet",), 2)
    assert boxes_of(copy) == [("pet", 20, 10, 120, 60), ("pet", 1, 2, 30, 40)]


def test_a_classifier_loses_the_pictures_of_a_dropped_class(tmp_path):
    dataset = kpukit.load_dataset(write_files(tmp_path, dict.fromkeys(["a/1.jpg", "b/2.jpg", "c/3.jpg", "d/4.jpg"])))
    changed = with_new_names(dataset, {"a": "x", "c": "c", "d": "x"})
    assert [(each.path.stem, changed.labels[each.label]) for each in changed.samples] == [
        ("1", "x"),
        ("3", "c"),
        ("4", "x"),
    ]


def test_a_model_pre_labels_for_one_class_under_a_new_name(tmp_path, run_cli):
    both = Image.fromarray(models.squares(("red", 64, 32), ("green", 160, 96)))
    green = Image.fromarray(models.squares(("green", 160, 96)))
    write_files(tmp_path, {"model.kmodel": models.detector(), "data/a.png": both, "data/b.png": green})
    options = ["--model", tmp_path / "model.kmodel", "--no-open", "--only", "RED", "--rename", "red=ball"]
    assert "1 of the 2 pictures" in run_cli("label", tmp_path / "data", *options).stderr
    assert [shape["label"] for shape in json.loads((tmp_path / "data/a.json").read_text())["shapes"]] == ["ball"]
    assert "Add --model" in run_cli("label", tmp_path / "data", "--only", "red").stderr
