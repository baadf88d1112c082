"""Run folders: what they remember, what they never lose, and what happens when their files are damaged."""

import json
import os
import shutil
from dataclasses import asdict
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.core.files import locked
from kpukit.core.progress import Reporter
from kpukit.data.holdout import Scan
from kpukit.device.bundle import main_py
from kpukit.evaluation.selection import LOST
from kpukit.kmodel.card import check_room
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training import run as runs
from kpukit.training import run_data, unrecorded
from kpukit.training.results import RunResults
from kpukit.training.run import Run
from support.datasets import pattern, write_files
from support.scenes import detection_set

QUICK = {"epochs": 2, "size": "s", "batch": 8}
OLD_RUN = Path(__file__).parent / "format-1-detector"  # what kpukit 0.2.0 made of detection_set(root, 60)
OLD_RECORD = (OLD_RUN / runs.RECORD).read_bytes()


class StopAt(Reporter):
    def __init__(self, start):
        self.start = start

    def say(self, text):
        if text.startswith(self.start):
            raise KeyboardInterrupt


def stopped(data, out, start="Epoch 1", **options):
    with pytest.raises(KeyboardInterrupt):
        kpukit.train(data, out, **QUICK | options, reporter=StopAt(start))
    return out


def random_labels(root, numbers=range(80)):
    return write_files(root, {f"{'ab'[n % 2]}/{n}x.png": pattern(n, (32, 32)) for n in numbers})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, run_cli):
    root = tmp_path_factory.mktemp("finished")
    result = run_cli("train", random_labels(root / "data"), "--out", root / "run", "--epochs", 2, "--size", "s")
    assert result.exit_code == 0, result.output
    return root, result


@pytest.fixture
def copy(finished, tmp_path):
    """A finished run and its data, to change at will."""
    return [Path(shutil.copytree(finished[0] / name, tmp_path / name)) for name in ("run", "data")]


def test_a_bad_model_is_called_bad_and_not_sent_to_a_board(finished):
    root, result = finished
    assert "This model is bad" in result.stdout and "1. It trained only briefly" in result.stdout
    assert "Leave out --epochs and --minutes" in result.stdout
    assert "deploy" not in result.stdout
    assert "This model is bad" in (root / "run" / runs.REPORT).read_text("utf-8")


def test_run_json_holds_the_results_that_compiling_again_keeps_true(copy):
    folder, data = copy
    saved = json.loads((folder / runs.RECORD).read_bytes())
    results, model = saved["results"], kpukit.load(folder)
    assert (saved["format"], saved["kpukit"], results["kpukit"]) == (4, kpukit.__version__, kpukit.__version__)
    assert (results["scores"], results["bytes"]) == (model.card.scores, len(model.file.board_data))
    assert (results["images"], results["grade"]) == (len(model.file.record.held_out), "bad")
    assert saved["training_seconds"] > 0
    assert results["kpu_ms"] == pytest.approx(kpukit.inspect(folder).kpu_ms, abs=0.01)

    before = shutil.copytree(folder, folder.with_name("before"))
    Scan.of(kpukit.load_dataset(data)).find(model.file.record).held_out[0].path.unlink()
    scores = kpukit.compile(folder, data).scores
    now = Run.open(folder).results
    assert (now.images, now.scores["accuracy"]) == (results["images"] - 1, round(scores.accuracy, 4))
    assert not kpukit.compare(before, folder).comparable


def test_compiling_again_keeps_the_run_s_own_split_and_the_user_s_files(copy, tmp_path, run_cli):
    folder, data = copy
    before, out = contents(folder), tmp_path / "mine.kmodel"
    write_files(random_labels(data, (80, 81)), {"c/new.png": pattern(82, (32, 32))})
    out.write_text("mine")
    refused = run_cli("compile", folder, "--data", data, "--out", out)
    assert ("--overwrite" in refused.stderr, out.read_text()) == (True, "mine")
    summary = json.loads(run_cli("compile", folder, "--data", data, "--out", out, "--overwrite", "--json").stdout)
    assert (summary["images"], summary["verdict"]["grade"]) == (len(Run.open(folder).pictures.held_out), "bad")
    assert out.read_bytes() == (folder / runs.KMODEL).read_bytes() == before[runs.KMODEL]


def test_overwriting_keeps_the_old_model_until_the_new_one_exists(copy):
    folder, data = copy
    (folder / runs.SCRIPT).write_text(main_py() + "# mine\n", "utf-8")
    before = contents(folder)
    stopped(data, folder, overwrite=True, seed=1)
    assert contents(folder) == before
    began_with = Run.open(runs.latest_in(folder)).pictures

    trained = kpukit.train(random_labels(data, range(80, 100)), folder, resume=True)
    after = contents(folder)
    assert sorted(os.listdir(folder)) == sorted(before)
    assert [name for name in before if after[name] == before[name]] == [runs.SCRIPT]
    assert (trained.model.file.record, trained.scores.images) == (began_with, len(began_with.held_out))
    assert trained.path.read_bytes() == trained.model.file.data


def test_with_no_honest_score_there_is_still_a_model_and_every_place_says_why(tmp_path, run_cli):
    def frame(scene, number):
        noise = np.random.default_rng(number).integers(-3, 4, (32, 32, 3))
        return Image.fromarray((np.asarray(pattern(scene, (32, 32))) + noise).clip(0, 255).astype(np.uint8))

    data = write_files(tmp_path / "data", {f"{c}/f{n}.png": frame(ord(c), n) for c in "ab" for n in range(20)})
    folder = write_files(tmp_path / "run", {runs.SCRIPT: "mine"})
    result = run_cli("train", data, "--out", folder, "--epochs", 1, "--size", "s")
    card = kpukit.load(folder).card
    assert (card.scores, card.remark.startswith("No honest score")) == ({}, True)
    assert "(no honest score)" in result.stderr and "accuracy" not in result.output
    for text in (result.stdout, run_cli("inspect", folder).stdout, (folder / runs.REPORT).read_text("utf-8")):
        assert card.remark in text
    assert (folder / runs.SCRIPT).read_text() == "mine"


def test_fine_tuning_inherits_the_record(copy, tmp_path):
    folder, _ = copy
    tuned = stopped(random_labels(tmp_path / "other", range(100, 120)), tmp_path / "tuned", "Data:", weights=folder)
    assert set(Run.open(tuned).pictures.seen) == set(Run.open(folder).pictures.trained)


def test_two_trainings_never_take_one_folder(copy, tmp_path, monkeypatch):
    folder, data = copy
    monkeypatch.chdir(tmp_path)
    assert [runs.new_folder("cups", None).name for _ in range(2)] == ["cups", "cups-2"]
    for options in ({"overwrite": True}, {"resume": True}):
        with locked(folder), pytest.raises(kpukit.KpukitError, match="Another kpukit"):
            kpukit.train(data, folder, **options)


@pytest.mark.parametrize("name", [runs.NETWORK, runs.KMODEL, runs.RECORD, runs.REPORT])
def test_overwriting_spares_files_that_are_no_run_s(copy, tmp_path, name):
    folder = write_files(tmp_path / "project", {name: "mine"})
    with pytest.raises(kpukit.KpukitError, match="no run of kpukit's"):
        kpukit.train(copy[1], folder, overwrite=True)
    assert contents(folder) == {name: b"mine"}


def test_a_run_is_never_put_inside_its_data(copy, monkeypatch):
    _, data = copy
    with pytest.raises(kpukit.KpukitError, match="is inside"):
        kpukit.train(data, data / "run")
    monkeypatch.chdir(data)
    stopped(".", None, "Data:")
    assert sorted(os.listdir(data)) == ["a", "b"]
    assert Run.open(data.parent / "runs" / "data").data == str(data.resolve())


def test_labels_too_long_for_the_card_are_found_before_training(tmp_path):
    data = detection_set(tmp_path / "data", 6, [f"{n:0250}" for n in range(300)])
    with pytest.raises(kpukit.KpukitError, match="Shorten the labels"):
        kpukit.train(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_cut_checkpoint_is_named(copy, tmp_path):
    checkpoint = stopped(copy[1], tmp_path / "stopped") / runs.CHECKPOINT
    checkpoint.write_bytes(checkpoint.read_bytes()[:50_000])
    with pytest.raises(kpukit.KpukitError, match=r"checkpoint\.npz is damaged.*delete it"):
        kpukit.train(copy[1], checkpoint.parent, resume=True)


@pytest.mark.parametrize("kept", [None, 0, 50_000])
def test_a_cut_or_missing_network_is_named_and_the_kmodel_stays(copy, tmp_path, run_cli, kept):
    folder, data = copy
    network = folder / runs.NETWORK
    network.unlink() if kept is None else network.write_bytes(network.read_bytes()[:kept])
    before = contents(folder)
    for job in (
        ("compile", folder, "--data", data),
        ("train", data, "--out", folder, "--resume"),
        ("train", data, "--out", tmp_path / "tuned", "--weights", folder),
    ):
        result = run_cli(*job)
        assert (result.exit_code, runs.NETWORK in result.stderr) == (1, True)
    assert (contents(folder), (tmp_path / "tuned").exists()) == (before, False)


def test_a_network_that_is_another_run_s_is_named(copy):
    run = Run.open(OLD_RUN)
    run.folder = copy[0]
    with pytest.raises(kpukit.KpukitError, match="not the network that"):
        run.load_network()


def places(value, path=()):
    """The path to every value in some JSON, through the first item of each list."""
    inner = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    return [found for key, item in inner for found in [(*path, key), *places(item, (*path, key))]]


def changed(saved, path, value):
    saved = json.loads(json.dumps(saved))
    reduce(getitem, path[:-1], saved)[path[-1]] = value
    return json.dumps(saved)


@pytest.mark.parametrize("value", [None, "", "x", -1, 0, 0.5, 10**40, float("nan"), [], [None], {}, True])
def test_any_value_in_run_json_is_either_refused_or_usable(tmp_path, value):
    saved = json.loads((OLD_RUN / runs.RECORD).read_bytes()) | {"pictures": None}
    saved |= {"kpukit": "0.3.0", "training_seconds": 9.5}
    saved["results"] = asdict(RunResults.of_file(kpukit.load(OLD_RUN).file))
    saved["plan"] |= {"negative_share": 0.1, "adds_nothing": False, "filters_lookalikes": False}
    for path in places(saved):
        (tmp_path / runs.RECORD).write_text(changed(saved, path, value))
        try:
            run = Run.open(tmp_path)
        except kpukit.KpukitError as error:
            assert "damaged" in str(error) or "newer" in str(error)
            continue
        check_room(run.plan.card)
        json.dumps([run.training_seconds, run.results and asdict(run.results)], allow_nan=False)
        assert 0 <= run.plan.negative_share < 1 and run.plan.data_labels == run.plan.card.labels, path
        assert estimate_chain(run.plan.shapes).total_ms > 0 and Path(run.data).name, path
        assert len(range(run.plan.epochs * run.plan.epoch_pictures * run.plan.batch)), path
        assert np.array([figure for row in run.history for figure in row.values()]).dtype == float, path


def test_a_null_in_run_json_is_named(copy, run_cli):
    record = copy[0] / runs.RECORD
    record.write_text(changed(json.loads(record.read_bytes()), ["data"], None))
    assert "run.json is damaged (data is None)" in run_cli("compile", copy[0]).stderr


@pytest.fixture
def old_run(tmp_path):
    data, folder = detection_set(tmp_path / "data", 60), Path(shutil.copytree(OLD_RUN, tmp_path / "run"))
    saved = json.loads((folder / runs.RECORD).read_bytes())
    (folder / runs.RECORD).write_text(changed(saved, ["data"], str(data.resolve())))
    return folder, data


def test_a_kmodel_of_0_2_0_is_scored_on_the_split_that_it_had(old_run):
    scores = kpukit.evaluate(OLD_RUN / runs.KMODEL, old_run[1])
    assert (scores.images, scores.basis) == (9, "held-out")
    assert scores.headline == pytest.approx(kpukit.load(OLD_RUN).card.scores, abs=1e-4)


def test_a_run_of_0_2_0_passes_over_newer_pictures_and_owns_up_to_lost_ones(old_run, tmp_path):
    folder, data = old_run
    for path in detection_set(tmp_path / "more", 2, seed=9).glob("*x.*"):
        os.utime(shutil.copy(path, data), (2**32 - 1, 2**32 - 1))
    assert kpukit.evaluate(folder, data, "val").headline == pytest.approx(kpukit.load(folder).card.scores, abs=1e-4)
    min(data.glob("*.png")).unlink()
    assert kpukit.evaluate(folder, data).remark == LOST


def test_a_run_of_0_2_0_resumes_and_is_fine_tuned_with_its_own_split(tmp_path, monkeypatch):
    data, folder = random_labels(tmp_path / "data"), tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr("kpukit.data.holdout.hold_out", lambda thumbs, *_: unrecorded._held_out_by_0_2_0(list(thumbs)))
        record = Run.open(stopped(data, folder)).pictures

    def as_format_1():
        saved = json.loads((folder / runs.RECORD).read_bytes())
        saved = {name: value for name, value in saved.items() if name in json.loads(OLD_RECORD)}
        (folder / runs.RECORD).write_text(changed(saved, ["format"], 1))
        return Run.open(folder)

    as_format_1()
    assert kpukit.train(data, folder, resume=True).model.file.record == record
    dataset = kpukit.load_dataset(data)
    assert run_data.new_division(dataset, data, as_format_1(), Reporter()).record == record

    Scan.of(dataset).find(record).trained[0].path.unlink()
    lost = run_data.pictures_of(as_format_1(), data, Reporter())
    assert (lost.dataset.splits["val"], lost.remark) == ([], LOST)
