import json
import sys
import sysconfig

import pytest
from PIL import Image

from kpukit.data.load import load_dataset
from support import models
from support.datasets import YOLO_ROW, boxes_of, kinds, labelme, write_files

RED = Image.fromarray(models.squares(("red", 64, 32)))


@pytest.fixture
def model(tmp_path):
    return write_files(tmp_path, {"model.kmodel": models.detector()}) / "model.kmodel"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The only folder in which LabelMe is looked for."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path / "bin"))
    return tmp_path / "bin"


def install_editor(programs, body):
    (write_files(programs, {"labelme": f"#!{sys.executable}\nimport sys\n{body}"}) / "labelme").chmod(0o755)


def test_only_pictures_without_labels_are_pre_labelled(tmp_path, run_cli, model):
    files = {f"images/{name}.png": RED for name in ("done", "empty", "yolo", "broken")}
    files |= {"images/done.json": labelme({}) | {"imageWidth": 320, "imageHeight": 240}, "images/broken.json": "{"}
    files |= {"labels/empty.txt": "", "labels/yolo.txt": YOLO_ROW, "classes.txt": "cat", "images/bad.jpg": b"x"}
    data = write_files(
        tmp_path / "data",
        files | {"images/new.png": RED.resize((640, 480), 0), "images/blank.png": Image.fromarray(models.squares())},
    )
    before = {path: path.read_bytes() for path in data.rglob("*.*")}
    result = run_cli("label", data / "images", "--model", model, "--no-open")
    assert "1 of the 3 pictures" in result.stderr
    assert {path: path.read_bytes() for path in data.rglob("*.*") if path.name != "new.json"} == before
    dataset = load_dataset(data)
    assert [box[1:] for box in boxes_of(dataset) if box[0] == "red"] == [pytest.approx((128, 64, 160, 96), abs=1)]
    assert kinds(dataset).count("unlabelled") == 2


def test_labelme_gets_the_folder_and_the_known_classes(tmp_path, run_cli, programs):
    record = tmp_path / "record.json"
    install_editor(
        programs, f"import json; json.dump([sys.argv[1], open(sys.argv[3]).read()], open({str(record)!r}, 'w'))"
    )
    data = write_files(tmp_path / "data", {"a.jpg": None, "a.txt": YOLO_ROW, "classes.txt": "cat, tabby"})
    result = run_cli("label", data)
    assert json.loads(record.read_text()) == [str(data), "cat, tabby"]
    assert "LabelMe does not show" in result.stderr


@pytest.mark.parametrize(("editor", "message"), [(None, "pip install labelme"), ("sys.exit('no xcb')", "no xcb")])
def test_a_missing_or_failing_editor_loses_no_pre_labels(tmp_path, run_cli, model, programs, editor, message):
    if editor:
        install_editor(programs, editor)
    result = run_cli("label", write_files(tmp_path / "data", {"a.png": RED}), "--model", model)
    assert (result.exit_code, message in result.stderr, (tmp_path / "data/a.json").exists()) == (1, True, True)


def test_a_classifier_cannot_pre_label(tmp_path, run_cli):
    write_files(tmp_path, {"a.png": RED, "c.kmodel": models.classifier()})
    assert "Give a detector" in run_cli("label", tmp_path, "--model", tmp_path / "c.kmodel").stderr


def test_a_heic_photo_is_labelled_through_a_jpeg_copy(tmp_path, run_cli, model):
    data = write_files(tmp_path / "data", {"a.HEIC": RED})
    original = (data / "a.HEIC").read_bytes()
    run_cli("label", data, "--model", model, "--no-open")
    assert json.loads((data / "a.json").read_text())["imagePath"] == "a.jpg"
    assert [sample.path.name for sample in load_dataset(data, unlabelled_as_background=True).samples] == ["a.jpg"]
    assert (data / "a.HEIC").read_bytes() == original
