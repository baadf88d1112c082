"""`label --find`, with a stand-in for the large model."""

import json
import os
import re

import numpy as np
import pytest

import kpukit
from kpukit.labelling import model_files, search
from kpukit.labelling.cache import CandidateCache
from kpukit.media.keyframes import keyframes
from support.datasets import coco, kinds, voc, voc_object, write_files
from support.finder import disc_photos
from support.videos import film

DIM_RED = (160, 30, 30)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def found(folder):
    """Each model-labelled picture's sure boxes, as (class, xyxy)."""
    dataset = kpukit.load_dataset(folder)
    return {
        sample.path.name: [
            (dataset.labels[label], xyxy.round().tolist())
            for label, xyxy in zip(sample.classes[~sample.ignored], sample.boxes[~sample.ignored], strict=True)
        ]
        for sample in dataset.samples
        if not sample.reviewed
    }


@pytest.fixture
def photos(tmp_path, finder):
    return tmp_path / "a/b/photos"  # so deep that no other test's files are surveyed


def test_words_draw_unreviewed_boxes_under_their_class_names(photos, run_cli):
    boxes = disc_photos(photos, ["red", "green", "red", "green", None])
    result = run_cli("label", photos, "--find", "Apple = a red ball; green")
    assert (result.exit_code, "Model-labelled 4 of 5 pictures: 2 Apple, 2 green." in result.stderr) == (0, True)
    names = ["Apple", "green", "Apple", "green"]
    assert found(photos) == {name: [(label, boxes[name])] for name, label in zip(boxes, names, strict=False)}
    assert not (photos / "4x.json").exists()


def test_other_words_replace_only_untouched_boxes_and_look_at_no_picture_again(photos, finder):
    disc_photos(photos, ["red", "red", "red", "green", "green", "green"])
    kpukit.label(photos, find="ball=red")
    edited = json.loads((photos / "0x.json").read_text())
    edited["shapes"][0]["points"][0][0] += 1
    write_files(photos, {"0x.json": edited})
    written = kpukit.label(photos, find={"ball": ["green"]}, threshold=0.5)
    assert ([path.name for path in written], finder.looks) == (["3x.json", "4x.json", "5x.json"], 6)
    assert json.loads((photos / "0x.json").read_text()) == edited
    assert not (photos / "1x.json").exists()


def test_it_carries_on_after_ctrl_c_and_after_a_cut_cache_file(photos, finder, tmp_path, monkeypatch):
    disc_photos(photos, ["red"] * 6)
    look = finder.look

    def interrupted(picture):
        if finder.looks >= 3:
            raise KeyboardInterrupt
        return look(picture)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(finder, "look", interrupted)
        kpukit.label(photos, find="red")
    next((tmp_path / "cache").rglob("*.npy")).write_bytes(b"\x93NUMPY")
    assert (len(kpukit.label(photos, find="red")), finder.looks) == (6, 7)


def test_the_cache_forgets_only_what_has_not_been_used_for_a_month(tmp_path, finder):
    def cached_after_looking_at(video):
        CandidateCache(finder).fill(keyframes(video, kpukit.Reporter()), kpukit.Reporter())
        return {path for path in (tmp_path / "cache").rglob("*") if path.suffix in (".npy", ".jpg")}

    used = film(tmp_path / "a.mp4", range(5))
    wanted = cached_after_looking_at(used)
    assert cached_after_looking_at(film(tmp_path / "b.mp4", range(5), seed=2)) > wanted
    for path in (tmp_path / "cache").rglob("*"):
        os.utime(path, (0, 0))
    assert cached_after_looking_at(used) == wanted


def test_a_doubtful_box_is_ignored_until_a_person_renames_it(photos):
    disc_photos(photos, ["red"] * 5 + [DIM_RED])
    kpukit.label(photos, find="red", threshold=0.8)
    document = json.loads((photos / "5x.json").read_text())
    assert [shape["label"] for shape in document["shapes"]] == ["red?"]
    assert kinds(kpukit.load_dataset(photos)) == ["unlabelled"]

    write_files(photos, {"5x.json": document | {"version": "5.5.0"}})  # as LabelMe saves it
    sample = kpukit.load_dataset(photos).samples[-1]
    assert (sample.reviewed, sample.ignored.tolist(), kpukit.load_dataset(photos).labels) == (True, [True], ("red",))


def test_words_that_find_nothing_write_only_the_page(photos, run_cli):
    disc_photos(photos, ["blue"] * 12)
    before = contents(photos)
    result = run_cli("label", photos, "--find", "cell")
    assert (result.exit_code, "The words did not find cell" in result.stderr) == (1, True)
    assert len(set(re.findall(r"\d+x\.png", result.stderr))) == 10
    assert contents(photos).keys() - before.keys() == {"boxes.html"}


def test_a_class_that_is_not_there_is_named_and_gets_no_box(photos, run_cli):
    disc_photos(photos, ["red"] * 4)
    assert "Warning: The words did not find cell" in run_cli("label", photos, "--find", "red,cell").stderr
    assert kpukit.load_dataset(photos).labels == ("red",)


def test_words_that_cannot_tell_classes_apart_are_refused(photos):
    disc_photos(photos, ["red"] * 4)
    with pytest.raises(kpukit.KpukitError, match="mix up the classes of 100% of the boxes, above all king and queen"):
        kpukit.label(photos, find="king=red king, queen=red queen")


def test_a_few_labelled_pictures_teach_what_words_cannot_and_are_kept(photos):
    boxes = disc_photos(photos, ["blue"] * 14, labelled=4, name="Cell")
    before = contents(photos)
    kpukit.label(photos, find="cell")
    assert found(photos) == {name: [("Cell", box)] for name, box in list(boxes.items())[4:]}
    assert before.items() <= contents(photos).items()


def test_labels_of_the_test_split_teach_nothing(photos):
    disc_photos(photos / "train", ["blue"] * 6)
    disc_photos(photos / "test", ["blue"] * 6, labelled=6, name="cell")
    with pytest.raises(kpukit.KpukitError, match="did not find cell"):
        kpukit.label(photos, find="cell")


def test_a_picture_that_a_coco_file_only_lists_gets_boxes(photos):
    disc_photos(photos, ["red"] * 5)
    listing = coco([{"bbox": [0, 0, 9, 9]}], ((1, "red"),), [f"{number}x.png" for number in range(5)])
    write_files(photos, {"labels.json": listing})
    kpukit.label(photos, find="red")
    assert len(found(photos)) == 4


def test_the_page_has_every_picture_with_the_least_certain_first_and_text_stays_text(photos):
    disc_photos(photos, ["red", (190, 30, 30), None, "red"])
    (photos / "3x.png").rename(photos / "&lt.png")
    kpukit.label(photos, find="<b>=red")
    page = (photos / "boxes.html").read_text()
    shown = re.findall(r'aria-label="(.*?)"', page)
    assert (shown[:2], set(shown[2:])) == (["2x.png", "1x.png"], {"0x.png", "&amp;lt.png"})
    assert "&lt;b&gt; 0." in page and "&lt.png" not in page


def test_a_damaged_picture_is_named_and_the_rest_are_labelled(photos, run_cli):
    disc_photos(write_files(photos, {"bad.jpg": b"x"}), ["red"] * 3)
    assert "bad.jpg cannot be read" in run_cli("label", photos, "--find", "red").stderr
    assert len(found(photos)) == 3


def test_a_video_is_labelled_in_a_folder_of_its_frames(tmp_path, finder, run_cli):
    video = film(tmp_path / "clip.mp4", range(4))
    run_cli("label", video, "--find", "red", "--threshold", "0.0001")
    assert len(list((tmp_path / "clip-frames").glob("clip_*ms.jpg"))) == finder.looks == 4


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"boxes.html": "mine"}, {}, "boxes.html already exists"),
        ({"a.jpg": None, "a.xml": voc(voc_object("RBC"))}, {}, 'as in "RBC=its words"'),
        ({}, {"model": "face"}, "Give one of them"),
        ({}, {"threshold": 0}, "over 0"),
        ({}, {"threshold": 1}, "No box scores 1 or more"),
        ({}, {"find": None, "finder": "folder"}, "Add them"),
    ],
)
def test_bad_input_gets_advice_and_no_label_file(photos, files, options, message):
    disc_photos(write_files(photos, files), ["red"] * 2)
    with pytest.raises(kpukit.KpukitError, match=message):
        kpukit.label(photos, **{"find": "red"} | options)
    assert not list(photos.glob("*.json"))


def test_too_many_pictures_are_refused_before_any_is_looked_at(photos, finder, monkeypatch):
    disc_photos(photos, ["red"] * 3)
    monkeypatch.setattr(search, "MOST_PICTURES", 2)
    with pytest.raises(kpukit.KpukitError, match="at most 2"):
        kpukit.label(photos, find="red")
    assert not finder.looks


def test_a_missing_extra_names_the_line_to_type(photos, run_cli, monkeypatch):
    monkeypatch.setattr(model_files, "find_spec", lambda name: None)
    for command in ("label", "train"):
        assert 'pip install "kpukit[find]"' in run_cli(command, photos, "--find", "red").stderr


def test_a_persons_larger_boxes_are_followed(photos):
    boxes = disc_photos(photos, ["red"] * 16, labelled=6)
    for path in photos.glob("*.json"):
        document = json.loads(path.read_text())
        document["shapes"][0]["points"] = np.add(document["shapes"][0]["points"], [[-4], [4]]).tolist()
        write_files(photos, {path.name: document})
    kpukit.label(photos, find="red")
    assert found(photos)["9x.png"] == [("red", np.add(boxes["9x.png"], [-4, -4, 4, 4]).tolist())]
