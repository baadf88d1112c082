"""`eval` never passes off a score on learnt pictures as a true one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.api import evaluate as workflow
from kpukit.data.holdout import Scan, divide
from kpukit.device.kfpkg import pack_model
from kpukit.inference.model import Model
from kpukit.kmodel.card import with_card
from kpukit.kmodel.model_file import ModelFile
from support import models
from support.datasets import pattern, voc, voc_object, write_files


def pictures(root, numbers, folder=""):
    return write_files(root, {f"{folder}{('red', 'green')[n % 2]}/{n}x.png": pattern(n, (64, 48)) for n in numbers})


def trained_on(data):
    """A kmodel with the record that training on this data gives, and how many pictures it held out."""
    division = divide(Scan.of(kpukit.load_dataset(data)))
    content = models.classifier()
    return with_card(content, Model(content).card, division.record), len(division.dataset.splits["val"])


@pytest.fixture
def learnt(tmp_path):
    data = pictures(tmp_path / "data", range(40))
    content, held = trained_on(data)
    (tmp_path / "model.kmodel").write_bytes(content)
    return tmp_path / "model.kmodel", data, held


def test_only_what_was_held_out_or_is_new_is_scored(learnt):
    model, data, held = learnt
    before = kpukit.evaluate(model, data)
    assert (before.images, before.basis) == (held, "held-out")
    assert f"{40 - held} pictures that the model learnt" in before.remark
    pictures(data, (40, 41))
    assert kpukit.evaluate(model, data).images == held + 2
    assert kpukit.evaluate(model, data, "val").confusion.tolist() == before.confusion.tolist()


def test_the_record_outlasts_a_new_card_a_package_and_a_zip(learnt, tmp_path, run_cli):
    model, data, held = learnt
    assert run_cli("card", model, "--threshold", "0.7", "--out", tmp_path / "new.kmodel").exit_code == 0
    (tmp_path / "new.kfpkg").write_bytes(pack_model((tmp_path / "new.kmodel").read_bytes()))
    archive = shutil.make_archive(tmp_path / "zipped", "zip", data)
    assert kpukit.evaluate(tmp_path / "new.kfpkg", archive).images == held


def test_the_board_gets_the_model_without_its_record(learnt):
    assert ModelFile.from_bytes(learnt[0].read_bytes()).board_data == models.classifier()


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_record_is_not_taken_for_none(learnt, damage):
    with pytest.raises(kpukit.KpukitError, match="damaged in its record"):
        kpukit.evaluate(Model(damage(learnt[0].read_bytes())), learnt[1])


@pytest.mark.parametrize("split", ["train", "all"])
def test_training_pictures_are_scored_if_asked_for_and_named_so(learnt, run_cli, split):
    model, data, _ = learnt
    assert "40 pictures INCLUDING ITS TRAINING PICTURES" in run_cli("eval", model, data, "--split", split).stdout
    assert kpukit.evaluate(model, data, split).basis == "learnt"


def test_with_only_learnt_pictures_the_figure_s_place_says_so(tmp_path, run_cli):
    data = pictures(pictures(tmp_path / "data", range(10), "train/"), range(10, 14), "val/")
    (tmp_path / "model.kmodel").write_bytes(trained_on(data)[0])
    arguments = "eval", tmp_path / "model.kmodel", data / "train"
    printed = json.loads(run_cli(*arguments, "--json").stdout)
    assert (printed["accuracy"], printed["images"], printed["basis"]) == (None, 0, "none")
    assert run_cli(*arguments).stdout.strip() == printed["remark"]
    assert "kpukit eval MODEL NEW_FOLDER" in printed["remark"]


def test_a_model_with_no_record_is_not_vouched_for(tmp_path):
    model, data = Model(models.classifier()), pictures(tmp_path, range(10))
    assert (kpukit.evaluate(model, data).images, kpukit.evaluate(model, data).basis) == (10, "unknown")
    assert kpukit.evaluate(model, data, "val").basis == "none"


def test_a_val_split_copied_from_train_scores_no_model(tmp_path):
    pictures(pictures(tmp_path, range(10), "train/"), range(4), "val/")
    scores = kpukit.evaluate(Model(models.classifier()), tmp_path)
    assert scores.accuracy is None
    assert "taken to be the train split" in scores.remark


@pytest.mark.parametrize("split", [None, "all"])
def test_unreviewed_boxes_are_no_truth(tmp_path, monkeypatch, split):
    picture = Image.fromarray(models.squares(("red", 32, 48)))
    label = voc(voc_object("red", (32, 48, 48, 64)), filename="a.png", size=(320, 240))
    dataset = kpukit.load_dataset(write_files(tmp_path, {"a.png": picture, "a.xml": label}))
    guessed = replace(dataset, splits={"train": [replace(dataset.samples[0], reviewed=False)]})
    monkeypatch.setattr(workflow, "load_dataset", lambda *_, **__: guessed)
    scores = kpukit.evaluate(Model(models.detector()), tmp_path, split)
    assert (scores.map50, "kpukit label" in scores.remark) == (None, True)


def test_saying_nothing_of_a_real_object_is_wrong(tmp_path):
    grey = Image.fromarray(np.full((48, 64, 3), 114, np.uint8))
    data = write_files(tmp_path, {"red/a.png": grey, "green/a.png": Image.new("RGB", (64, 48), (0, 255, 0))})
    scores = kpukit.evaluate(Model(models.classifier()), data)
    assert (scores.accuracy, scores.confusion[0, 3]) == (0.5, 1)
