import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from faster_coco_eval import COCO
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import kpukit
from kpukit import KpukitError, convert
from kpukit.core.geometry import convert_boxes
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.load import load_dataset
from support.datasets import BOX, SIZE, boxes_of, stems, voc, voc_object, write_files

FORMS = {"voc": BOX, "coco": (20, 10, 100, 50), "yolo": (0.35, 0.35, 0.5, 0.5), "normalised": (0.1, 0.1, 0.6, 0.6)}
PETS = {"a.jpg": None, "a.xml": voc(voc_object())}

names = st.sampled_from(
    ["no", "010", "a: b", "<b>&", "猫", "# x", "null", "it's", "two words", "=1+1", "_background_", "a,"]
)
corners = st.tuples(st.floats(0, 99), st.floats(0, 49), st.floats(100, 200), st.floats(50, 100))
pictures = st.tuples(
    st.sampled_from(["train", "val", "test"]),
    st.sampled_from(["a", "A", "classes", "test", "a.b", "猫 1", " a", "0", "# 1", "a.png", "instances_train"]),
    st.lists(st.tuples(corners, st.integers(0, 2), st.booleans()), min_size=0, max_size=3),
)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(FORMS, FORMS)))
def test_boxes_convert_between_all_forms(source, target):
    assert convert_boxes(FORMS[source], source, target, SIZE) == pytest.approx(FORMS[target])
    assert convert_boxes([FORMS[source]] * 2, source, target, SIZE) == pytest.approx(np.array([FORMS[target]] * 2))
    assert convert_boxes([], source, target, SIZE).shape == (0, 4)


@pytest.mark.parametrize(
    ("box", "target", "message"), [(BOX, "yolo", "size="), (BOX, "xywh", "not a box format"), ((1, 2), "coco", "four")]
)
def test_a_conversion_that_cannot_be_made(box, target, message):
    with pytest.raises(KpukitError, match=message):
        convert_boxes(box, "voc", target)


@pytest.mark.parametrize("to", ["voc", "yolo", "coco"])
@settings(max_examples=30)
@given(labels=st.lists(names, min_size=3, max_size=3, unique=True), drawn=st.lists(pictures, max_size=4))
@example(labels=["a", "b", "c"], drawn=[("train", "a.png", []), ("train", "a", [(BOX, 1, False)])])
def test_round_trips_keep_every_box_class_and_split(to, labels, drawn):
    with tempfile.TemporaryDirectory() as scratch:
        root, splits = Path(scratch, "in"), {}
        for index, (split, stem, objects) in enumerate(
            [("train", "first", [(BOX, 0, False)]), ("val", "v", []), *drawn]
        ):
            path = write_files(root / str(index), {f"{stem}.jpg": None}) / f"{stem}.jpg"
            boxes, classes, ignored = (np.array([each[i] for each in objects], t) for i, t in enumerate("fq?"))
            splits.setdefault(split, []).append(Sample(path, SIZE, boxes.reshape(-1, 4), classes, ignored))
        written = convert(Dataset("detector", "", root, tuple(labels), splits), Path(scratch, "out"), to)
        read = load_dataset(written.root)
    assert (read.format, read.labels, read.problems, set(read.splits)) == (to, tuple(labels), (), set(splits))
    for split, samples in written.splits.items():
        by_path = {sample.path: sample for sample in read.splits[split]}
        assert len(by_path) == len(samples)
        for before in samples:
            after = by_path[before.path]
            assert after.boxes == pytest.approx(before.boxes, abs=0.002)
            assert after.classes.tolist() == before.classes.tolist()
            assert to == "yolo" or after.ignored.tolist() == before.ignored.tolist()


@pytest.mark.parametrize(("count", "val"), [(12, "images/val"), (1, "images/train")])
def test_yolo_always_has_the_keys_and_pictures_that_ultralytics_needs(tmp_path, run_cli, count, val):
    """Its check_det_dataset needs train and val, and verify_image_label drops a cut JPEG or a GIF named .jpg."""
    files = {f"{name}.jpg": None for name in "abcdefghijkl"[:count]}
    root = write_files(tmp_path / "in", files | {name.replace("jpg", "xml"): voc(voc_object()) for name in files})
    (root / "a.jpg").write_bytes((root / "a.jpg").read_bytes()[:-20])
    if count > 1:
        Image.new("RGB", SIZE, "red").save(root / "b.jpg", "GIF")
    result = run_cli("convert", root, tmp_path / "out", "--to", "yolo")
    assert "Ultralytics needs" in result.output

    settings = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert settings == {"train": "images/train", "val": val, "nc": 1, "names": {0: "cat"}}
    assert list((tmp_path / "out" / val).iterdir())
    pictures = list((tmp_path / "out").glob("images/*/*"))
    assert len(pictures) == count
    for picture in pictures:
        assert (picture.read_bytes()[:2], picture.read_bytes()[-2:]) == (b"\xff\xd8", b"\xff\xd9")
        assert (tmp_path / "out/labels" / picture.parent.name / f"{picture.stem}.txt").is_file()


def test_cocos_own_reader_takes_what_is_written(tmp_path, run_cli):
    result = run_cli("convert", write_files(tmp_path / "in", PETS), tmp_path / "out", "--to", "coco")
    assert "1 picture (1 train) with 1 box" in result.stdout
    written = COCO(str(tmp_path / "out/annotations/instances_train.json"))
    assert [(written.cats[a["category_id"]]["name"], a["bbox"]) for a in written.anns.values()] == [
        ("cat", [20, 10, 100, 50])
    ]


def test_what_is_lost_is_reported_and_heic_becomes_jpeg(tmp_path, run_cli):
    files = {"a.heic": None, "a.xml": voc(voc_object(extra="<difficult>1</difficult>")), "b.jpg": None}
    result = run_cli("convert", write_files(tmp_path / "in", files), tmp_path / "out", "--to", "yolo")
    assert "difficult" in result.stderr
    assert "b.jpg: left out" in result.stderr
    assert (tmp_path / "out/images/train/a.jpg").read_bytes().startswith(b"\xff\xd8")
    assert boxes_of(load_dataset(tmp_path / "out")) == [("cat", *BOX)]


def test_a_validation_split_can_be_made(tmp_path, run_cli):
    write_files(tmp_path / "in", PETS | {"b.jpg": None, "b.xml": PETS["a.xml"]})
    run_cli("convert", tmp_path / "in", tmp_path / "out", "--to", "voc", "--make-val")
    assert set(stems(load_dataset(tmp_path / "out"))) == {"train", "val"}


@pytest.mark.parametrize(("out", "message"), [("in", "is inside"), ("in/new", "is inside"), ("used", "already exists")])
def test_nothing_is_written_over_or_into_the_data(tmp_path, run_cli, out, message):
    write_files(tmp_path / "in", PETS)
    write_files(tmp_path / "used", {"keep.txt": "mine"})
    before = sorted(tmp_path.rglob("*"))
    result = run_cli("convert", tmp_path / "in", tmp_path / out, "--to", "voc")
    assert (result.exit_code, sorted(tmp_path.rglob("*"))) == (1, before)
    assert message in result.stderr


def test_a_failed_conversion_leaves_no_half_set(tmp_path):
    dataset = load_dataset(write_files(tmp_path / "in", PETS))
    (tmp_path / "in/a.jpg").unlink()
    with pytest.raises(KpukitError, match="cannot be read"):
        convert(dataset, tmp_path / "out", "yolo")
    assert not (tmp_path / "out").exists()


def test_the_job_takes_a_path_and_does_all_that_the_command_does(tmp_path):
    data = write_files(tmp_path / "in", PETS | {"b.jpg": None, "b.xml": PETS["a.xml"], "empty.jpg": None})
    copy = kpukit.convert(str(data), str(tmp_path / "out"), "coco", make_val=True, unlabelled_as_background=True)
    assert (copy.root, set(copy.splits), len(copy.samples)) == (tmp_path / "out", {"train", "val"}, 3)
    assert stems(load_dataset(tmp_path / "out")) == stems(copy)


def test_a_loaded_data_set_cannot_gain_its_unlabelled_pictures(tmp_path):
    dataset = load_dataset(write_files(tmp_path / "in", PETS))
    with pytest.raises(KpukitError, match="load_dataset"):
        kpukit.convert(dataset, tmp_path / "out", "coco", unlabelled_as_background=True)
