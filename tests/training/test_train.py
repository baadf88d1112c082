"""Real, very short trainings, through the real compiler and simulator."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest

import kpukit
from kpukit.api import train as workflow
from kpukit.compiler.environment import CompilerUnavailable
from kpukit.core.progress import Reporter
from kpukit.device.kfpkg import read_package
from kpukit.device.settings import Settings
from kpukit.onboard import protocol
from kpukit.training import pretrained, run
from support.scenes import backdrop, class_folders, detection_set

QUICK = {"epochs": 3, "size": "s"}


class Listener(Reporter):
    def __init__(self, stop_at="never"):
        self.text, self.stop_at = "", stop_at

    def say(self, text):
        self.text += text + "\n"
        if text.startswith(self.stop_at):
            raise KeyboardInterrupt

    warn = say


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    return detection_set(tmp_path_factory.mktemp("signs"), 120)


@pytest.fixture(scope="module")
def detector(signs, tmp_path_factory, run_cli):
    folder = tmp_path_factory.mktemp("run")
    result = run_cli(  # with half the epochs, a CPU's rounding can decide whether left is told from right
        "train", signs, "--out", folder, "--img", "80x60", "--weights", "none", "--epochs", 80, "--size", "s"
    )
    assert result.exit_code == 0, result.output
    return folder, result


@pytest.fixture(scope="module")
def thumbnails(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("thumbnails"), {"red": 30, "green": 30})


@pytest.fixture
def no_compiler(monkeypatch):
    def refuse(reporter):
        raise CompilerUnavailable("No Python 3.10.")

    monkeypatch.setattr(workflow, "ensure_compiler", refuse)
    return monkeypatch


def test_a_run_holds_all_that_the_board_needs(detector):
    folder, result = detector
    assert {path.name for path in folder.iterdir()} == set(run.FILES) - {run.CHECKPOINT}
    (entry,) = read_package((folder / "model.kfpkg").read_bytes(), "package")
    assert (entry.address, entry.data) == (0x300000, (folder / "model.kmodel").read_bytes())
    assert "Epoch 80/80  box" in result.stderr
    assert f"kpukit deploy {folder / 'model.kmodel'}" in result.stdout


def test_a_detector_keeps_directions_and_colours_apart(detector, tmp_path, run_cli):
    unseen = detection_set(tmp_path, 40, seed=1)
    scores = json.loads(run_cli("eval", detector[0], unseen, "--json").stdout)
    assert scores["images"] == 40
    assert {row["label"]: row["map50"] > 0.85 for row in scores["classes"]} == dict.fromkeys(scores["labels"], True)


def test_the_card_holds_the_score_that_eval_finds(detector, signs):
    card = kpukit.load(detector[0]).card
    assert kpukit.evaluate(detector[0], signs, "val").headline == pytest.approx(card.scores, abs=1e-4)


def test_fine_tuning_keeps_what_it_can(detector, tmp_path):
    data = detection_set(tmp_path / "data", 40, ("right", "red", "left"), seed=2)
    tuned = kpukit.train(data, tmp_path / "run", weights=detector[0] / "model.keras", epochs=4)
    assert tuned.model.card.labels == ("right", "red", "left")
    assert tuned.scores.map50 > 0.7  # from scratch, so few steps give next to nothing


def test_a_classifier_steers_a_robot_and_stays_idle_at_nothing(tmp_path):
    counts = {"left": 120, "right": 30, "red": 40, "green": 40, "nothing": 40}
    trained = kpukit.train(class_folders(tmp_path / "data", counts), tmp_path / "run", epochs=20, size="s")
    unseen = class_folders(tmp_path / "unseen", dict.fromkeys(counts, 10), seed=1)
    assert kpukit.evaluate(trained.model, unseen).accuracy >= 0.96

    def commands(pictures):
        lines = kpukit.simulate(
            None, trained.path, pictures, settings=Settings(on=(("left", "L"), ("right", "R")))
        ).serial
        actions = map(protocol.parse_line, lines.splitlines())
        return {action.command for action in actions if isinstance(action, protocol.Action)} - {Settings().idle}

    assert commands(unseen / "right") == {"R"}
    assert commands([backdrop(np.random.default_rng(seed), (320, 240)) for seed in range(10)]) == set()


def test_a_resumed_run_ends_as_an_unbroken_one_does(thumbnails, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = kpukit.train(thumbnails, "whole", **QUICK)
    with pytest.raises(KeyboardInterrupt):
        kpukit.train(thumbnails, **QUICK, reporter=Listener(stop_at="Epoch 2"))
    listener = Listener()
    resumed = kpukit.train(thumbnails, resume=True, reporter=listener)
    assert [line[:9] for line in listener.text.splitlines() if line.startswith("Epoch")] == ["Epoch 3/3"]
    assert resumed.path.read_bytes() == whole.path.read_bytes()
    assert resumed.history == whole.history


def test_a_notebook_is_shown_progress_a_short_result_and_its_curves(thumbnails, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr("kpukit.training.session.train_network", Mock(side_effect=KeyboardInterrupt))
        kpukit.train(thumbnails, "in-a-pipe", **QUICK)
    assert capsys.readouterr() == ("", "")

    monkeypatch.setattr(kpukit.ConsoleReporter, "watched", True)
    trained = kpukit.train(thumbnails, "run", **QUICK)
    assert "Epoch 3/3" in capsys.readouterr().err
    figures = f"accuracy {trained.scores.accuracy:.1%}, {trained.verdict.grade}"
    assert repr(trained) == f"<Trained classifier {trained.path}: {figures}>"
    _, score_axes = trained.plot().axes
    assert score_axes.lines[0].get_ydata().tolist() == [epoch["accuracy"] for epoch in trained.history]
    assert trained.save("curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_checkpoint_with_no_averages_resumes(thumbnails, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        kpukit.train(thumbnails, tmp_path, epochs=30, size="s", reporter=Listener(stop_at="Epoch 29"))
    with np.load(tmp_path / run.CHECKPOINT) as saved:
        arrays = [saved[f"arr_{index}"] for index in range(len(saved) - 1)]
        progress = json.loads(str(saved["progress"]))
    del progress["flips"]["sideways"]
    averages = 5 * len(run.Run.open(tmp_path).plan.layers) + 2
    np.savez(tmp_path / run.CHECKPOINT, *arrays[:-averages], progress=json.dumps(progress))
    assert kpukit.train(thumbnails, tmp_path, resume=True).scores.accuracy == 1


def test_with_no_compiler_the_run_is_saved_for_another_machine(thumbnails, tmp_path, no_compiler, run_cli):
    listener = Listener()
    with pytest.raises(CompilerUnavailable, match="kpukit compile"):
        kpukit.train(thumbnails, tmp_path / "run", minutes=0.02, size="s", reporter=listener)
    assert listener.text.index("No kmodel can be made here") < listener.text.index("Epoch")
    no_compiler.undo()
    moved = shutil.move(tmp_path / "run", tmp_path / "elsewhere")
    assert run_cli("compile", moved, "--data", thumbnails).exit_code == 0
    assert kpukit.load(moved).card.labels[:2] == ("green", "red")


def test_with_no_network_training_starts_from_scratch(tmp_path, no_compiler):
    no_compiler.setenv("KPUKIT_CACHE", str(tmp_path / "cache"))
    no_compiler.setenv("KERAS_HOME", str(tmp_path / "keras"))
    no_compiler.setattr(pretrained, "URL", (tmp_path / "absent.h5").as_uri())
    data, listener = class_folders(tmp_path / "data", {"red": 8, "green": 8}, (160, 120)), Listener(stop_at="Data:")
    with pytest.raises(KeyboardInterrupt):
        kpukit.train(data, tmp_path / "run", reporter=listener)
    assert "Starting from scratch" in listener.text
    assert not run.Run.open(tmp_path / "run").plan.pretrained


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--weights", "yolov5s.pt"], "another network"),
        (["--weights", "nowhere"], "not a run folder"),
        (["--img", "640"], "--img 640 is larger"),
        (["--epochs", "3", "--minutes", "1"], "--epochs and --minutes both say"),
        (["--batch", "0"], "--batch 0 is out of range"),
        (["--resume"], "with --out, or leave out --resume"),
    ],
)
def test_bad_options_are_explained_before_anything_is_written(signs, tmp_path, monkeypatch, run_cli, arguments, words):
    monkeypatch.chdir(tmp_path)
    result = run_cli("train", signs, *arguments)
    assert (result.exit_code, words in result.stderr, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize(("amounts", "words"), [({"scenes": 3}, "`scenes=3`"), ({"epochs": 0}, "`epochs=0`")])
def test_the_demo_refuses_bad_amounts_before_it_draws(tmp_path, amounts, words):
    with pytest.raises(kpukit.KpukitError, match=words):
        kpukit.demo(str(tmp_path / "demo"), **amounts)
    assert list(tmp_path.iterdir()) == []
