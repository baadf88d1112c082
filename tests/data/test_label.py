import json
import sys
import sysconfig

import pytest
from PIL import Image

import kpukit
from kpukit.data.load import load_dataset
from support import models
from support.datasets import YOLO_ROW, boxes_of, coco, kinds, labelme, stems, voc, voc_object, write_files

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
    (programs / "labelme.bat").write_text(f'@"{sys.executable}" "%~dp0labelme" %*')  # what Windows finds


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
    data = write_files(tmp_path / "data", {"a.jpg": None, "a.txt": YOLO_ROW, "classes.txt": '"cat, tabby"'})
    result = run_cli("label", data)
    assert json.loads(record.read_text()) == [str(data), "cat, tabby"]
    assert "LabelMe does not show" in result.stderr


@pytest.mark.parametrize(("editor", "message"), [(None, "pip install labelme"), ("sys.exit('no xcb')", "no xcb")])
def test_a_missing_or_failing_editor_loses_no_pre_labels(tmp_path, run_cli, model, programs, editor, message):
    if editor:
        install_editor(programs, editor)
    result = run_cli("label", write_files(tmp_path / "data", {"a.png": RED}), "--model", model)
    assert (result.exit_code, message in result.stderr, (tmp_path / "data/a.json").exists()) == (1, True, True)


def test_the_job_takes_a_loaded_model(tmp_path, model):
    data = write_files(tmp_path / "data", {"a.png": RED})
    assert kpukit.label(str(data), model=kpukit.load(model), open_editor=False) == [data / "a.json"]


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


@pytest.mark.parametrize(
    ("pictures", "labels"),
    [
        ("train2017", {"annotations/instances_train2017.json": coco(names=["old.png"])}),
        ("images", {"label/old.txt": YOLO_ROW, "classes.txt": "cat"}),
        ("images/train/clip", {"labels/train/clip/old.txt": YOLO_ROW, "classes.txt": "cat"}),
        ("snaps", {"boxes/old.xml": voc(voc_object())}),
        ("snaps/monday", {"boxes/monday/old.xml": voc(voc_object())}),
        ("snaps", {"result.json": coco(names=["old.png"])}),
    ],
)
def test_labels_outside_the_folder_are_seen_and_stay_in_force(tmp_path, run_cli, model, pictures, labels):
    both = {f"{pictures}/{name}.png": RED for name in ("old", "fresh")}
    data = write_files(tmp_path / "data", both | labels)
    result = run_cli("label", data / pictures, "--model", model, "--no-open")
    assert f"outside the folder, such as {data / next(iter(labels))}" in result.stderr
    assert [path.name for path in (data / pictures).glob("*.json")] == ["fresh.json"]
    dataset = load_dataset(data)
    found = {sample.path.stem: (dataset.labels[sample.classes[0]], sample.reviewed) for sample in dataset.samples}
    assert found == {"old": ("cat", True), "fresh": ("red", False)}


@pytest.mark.parametrize(
    "spare",
    [
        {"old/0001.xml": voc(voc_object()), "old/0002.xml": voc(voc_object()), "old/0002.png": RED},
        {"old/result.json": coco(names=["0001.png", "0002.png"]), "old/images/0002.png": RED},
    ],
)
def test_a_neighbours_labels_for_a_lost_picture_are_not_taken(tmp_path, model, spare):
    work = write_files(tmp_path / "work", {"new/0001.png": RED} | spare)
    assert kpukit.label(work / "new", model=model, open_editor=False) == [work / "new/0001.json"]


@pytest.mark.parametrize(
    ("layout", "given"),
    [("{}", ""), ("{}", "cat"), ("train/{}", "train"), ("train/{}", "train/cat"), ("{}/train", "cat/train")],
)
def test_a_classifiers_folders_get_no_boxes_unless_they_are_not_classes(tmp_path, run_cli, model, layout, given):
    data = write_files(tmp_path / "pets", {f"{layout.format(name)}/{name}.png": RED for name in ("cat", "dog")})
    command = ["label", data / given, "--model", model, "--no-open"]
    assert "add --not-classes" in run_cli(*command).stderr
    assert load_dataset(data).task == "classifier"
    run_cli(*command, "--not-classes")
    assert load_dataset(data).task == "detector"


@pytest.mark.parametrize(("given", "beside"), [("photos", {}), ("robots", {"runs/first/run.json": "{}"})])
def test_a_projects_folder_is_not_taken_for_a_classifiers(tmp_path, run_cli, model, given, beside):
    project = write_files(tmp_path / "project", {f"{given}/robot.png": RED, "cards/stop.png": RED} | beside)
    run_cli("label", project / given, "--model", model, "--no-open")
    assert (project / given / "robot.json").exists()


def saved_by_labelme(document, version="6.3.1"):
    """LabelMe writes its own version, and the height first. It keeps the flags and any key that it does not know."""
    order = ("version", "flags", "shapes", "imagePath", "imageData", "imageHeight", "imageWidth")
    return dict.fromkeys(order) | document | {"version": version}


def written_by_0_2_0(document):
    about = {"imagePath": "guess.png", "imageData": None, "imageWidth": 320, "imageHeight": 240}
    return {"version": "5.0.0", "flags": {}, "shapes": document["shapes"]} | about


@pytest.fixture
def guessed(tmp_path, run_cli, model):
    data = write_files(tmp_path / "data", {"guess.png": RED, "mine.jpg": None, "mine.xml": voc(voc_object())})
    run_cli("label", data, "--model", model, "--no-open")
    return data


@pytest.mark.parametrize(
    ("change", "unreviewed"),
    [
        (dict, 1),
        (written_by_0_2_0, 1),
        (saved_by_labelme, 0),
        (lambda document: saved_by_labelme(written_by_0_2_0(document), "5.0.0"), 0),
        (lambda document: document | {"flags": {"boxes are right": True}}, 0),
    ],
)
def test_a_models_boxes_are_unreviewed_until_a_person_saves_them(run_cli, guessed, change, unreviewed):
    write_files(guessed, {"guess.json": change(json.loads((guessed / "guess.json").read_text()))})
    figures = json.loads(run_cli("check", guessed, "--json").stdout)
    named = [problem["path"] for problem in figures["problems"] if problem["kind"] == "unreviewed"]
    assert (figures["images"], figures["unreviewed"], named) == (2, unreviewed, ["guess.png"] * unreviewed)


def test_ticking_no_objects_does_not_approve_the_models_boxes(guessed):
    saved = saved_by_labelme(json.loads((guessed / "guess.json").read_text()))
    dataset = load_dataset(write_files(guessed, {"guess.json": saved | {"flags": {"no objects": True}}}))
    assert (stems(dataset), kinds(dataset)) == ({"train": ["mine"]}, ["bad-labels"])


def test_a_guess_gives_way_to_labels_that_come_later_in_any_format(guessed):
    by_hand = {f"{name}.json": labelme({}) for name in "abc"} | {f"{name}.jpg": None for name in "abc"}
    dataset = load_dataset(write_files(guessed, by_hand | {"guess.txt": YOLO_ROW, "classes.txt": "cat"}))
    assert (dataset.labels, [sample.reviewed for sample in dataset.samples]) == (("cat",), [True] * 5)


def test_convert_copies_unreviewed_boxes_only_when_asked(tmp_path, run_cli, guessed):
    assert "Left out 1 picture" in run_cli("convert", guessed, tmp_path / "a", "--to", "voc").stderr
    run_cli("convert", guessed, tmp_path / "b", "--to", "voc", "--with-unreviewed")
    assert [stems(load_dataset(tmp_path / out))["train"] for out in "ab"] == [["mine"], ["guess", "mine"]]
