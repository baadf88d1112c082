"""`train --find`, with a stand-in for the large model."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

import kpukit
from kpukit.api import train as train_module
from kpukit.data.agreement import for_agreement, needs_agreement
from kpukit.labelling import search
from kpukit.media.keyframes import seconds_of
from kpukit.training.run import Run
from kpukit.training.run_data import pictures_of
from support.datasets import pattern
from support.finder import COLOURS, SIZE, disc_photos

QUICK = {"epochs": 2, "size": "s", "img": "80x60", "weights": "none"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def begin(monkeypatch, tmp_path):
    """Start a run and stop it before the training. Gives the run and its pictures, after finding those again."""

    def begin(data, **options):
        with monkeypatch.context() as patch:
            patch.setattr(train_module, "_train_and_finish", lambda run, division, *_: division)
            division = kpukit.train(data, tmp_path / "run", **QUICK, **options)
        run = Run.open(tmp_path / "run")
        again = pictures_of(run, data, kpukit.Reporter())
        for one, other in zip(division.dataset.samples, again.dataset.samples, strict=True):
            assert (one.path, one.classes.tolist()) == (other.path, other.classes.tolist())
            assert (one.boxes == other.boxes).all() and (one.ignored == other.ignored).all()
        return run, division.dataset

    return begin


def test_photos_become_a_kmodel_whose_score_is_called_agreement(tmp_path, finder, begin, run_cli, monkeypatch):
    photos, out = tmp_path / "photos", tmp_path / "run"
    disc_photos(photos, ["red", "green"] * 12)
    before = contents(photos)
    begin(photos, find="red, green", rename="red+green=disc")
    monkeypatch.setattr(search, "open_finder", None)  # resuming needs no labelling model
    printed = run_cli("train", photos, "--out", out, "--resume").output

    assert contents(photos) == before
    assert "agreement: mAP50" in printed and "accuracy" not in printed.lower()
    assert "agreement: mAP50" in (out / "report.html").read_text() and (out / "boxes.html").is_file()
    card = kpukit.load(out).card
    assert (card.labels, set(card.scores)) == (("disc",), {"agreement_map50", "agreement_map50_95"})
    assert [kpukit.compare(place)[0].basis for place in (out, out / "model.kmodel")] == ["agreement"] * 2

    disc_photos(photos, ["red", "green"] * 12, labelled=24)  # a person labels the same pictures
    scores = kpukit.evaluate(out, photos)
    assert (scores.basis, scores.images) == ("held-out", len(Run.open(out).pictures.held_out))


def test_rubbish_is_not_trained_on(tmp_path, finder, run_cli):
    disc_photos(tmp_path / "photos", ["red"] * 6)
    result = run_cli("train", tmp_path / "photos", "--find", "red, cell", "--out", tmp_path / "run")
    assert (result.exit_code, "Nothing is trained" in result.stderr, "--threshold 0.1" in result.stderr) == (1, 1, 1)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["boxes.html"]


def test_a_persons_few_pictures_all_train_and_empty_ones_are_left_out(tmp_path, finder, begin):
    disc_photos(tmp_path / "photos", ["blue"] * 24 + [None] * 2, labelled=4)
    run, dataset = begin(tmp_path / "photos", find="blue")
    assert (run.agreement, len(dataset.samples)) == (True, 24)
    assert dataset.splits["val"] and all(sample.from_words for sample in dataset.splits["val"])


def test_peoples_val_split_gives_a_true_score_and_the_test_split_is_not_looked_at(tmp_path, finder, begin):
    disc_photos(tmp_path / "photos/train", [None] * 12 + ["red"] * 14)
    disc_photos(tmp_path / "photos/val", ["red"] * 10, labelled=10)
    disc_photos(tmp_path / "photos/test", ["green"] * 3)
    run, dataset = begin(tmp_path / "photos", find="red", unlabelled_as_background=True)
    assert (run.agreement, finder.looks, len(dataset.splits["train"])) == (False, 26, 26)


def test_boxes_that_label_found_are_scored_as_agreement_too(tmp_path, finder, begin):
    disc_photos(tmp_path / "photos", ["red"] * 20)
    kpukit.label(tmp_path / "photos", find="red")
    run, dataset = begin(tmp_path / "photos")
    assert (run.agreement, run.found, bool(dataset.splits["val"])) == (True, None, True)


def test_a_video_is_scored_on_a_stretch_that_it_did_not_learn(tmp_path, finder, begin):
    video = cv2.VideoWriter(str(tmp_path / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, SIZE)
    for number in range(30):
        frame = cv2.circle(np.array(pattern(0, SIZE)) // 3, (20 + 4 * number, 60), 16, COLOURS["red"], cv2.FILLED)
        video.write(frame[..., ::-1])
    video.release()
    run, dataset = begin(tmp_path / "clip.mp4", find="red")
    train, val = (np.array([seconds_of(each.path) for each in dataset.splits[split]]) for split in ("train", "val"))
    assert abs(train[:, None] - val).min() > 0.5 and "other stretches of the videos" in run.remark
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "clip.mp4", "run"}


def test_renamed_classes_are_found_again_and_damaged_boxes_are_named(tmp_path, begin):
    disc_photos(tmp_path / "photos", ["red", "green", "blue"] * 6, labelled=18)
    run, dataset = begin(tmp_path / "photos", rename={"red": "warm"}, drop="blue")
    assert (dataset.labels, run.new_names) == (("green", "warm"), {"green": "green", "red": "warm"})
    record = run.folder / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"found": {"0": "1,2,3,4,7,0"}}))
    with pytest.raises(kpukit.KpukitError, match="damaged"):
        Run.open(run.folder)


@pytest.mark.parametrize(("by_people", "from_words", "expected"), [(0, 0, False), (10, 90, True), (50, 900, False)])
def test_people_judge_a_run_where_they_have_labelled_enough(tmp_path, by_people, from_words, expected):
    sample = kpukit.Sample(tmp_path / "a.jpg", SIZE)
    samples = [sample] * by_people + [replace(sample, reviewed=False, from_words=True)] * from_words
    dataset = kpukit.Dataset("detector", "", tmp_path, (), {"train": samples})
    assert needs_agreement(dataset) is expected
    assert len(for_agreement(dataset).samples) == len(samples)
