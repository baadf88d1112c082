"""`compare`: runs of every format side by side, and whether their scores mean the same."""

import json
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kpukit
from kpukit.core.record import PictureRecord
from kpukit.evaluation.scores import Scores
from kpukit.kmodel.card import with_card
from kpukit.training.results import RunResults
from kpukit.training.run import KMODEL, RECORD, Run
from support.datasets import write_files

OLD_RUN = Path(__file__).parent / "format-1-detector"
NEW_IN_FORMAT_3 = ("kpukit", "training_seconds", "results")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {f"data/{name}": name for name in "abc"}))


def finished(name, pictures="ab", map50=0.9, box=(0, 0, 9, 9), data="/cups", complete=True, **card_changes):
    """A run of today's format, which was scored on the files of those one-letter names."""
    run = replace(Run.open(OLD_RUN), folder=Path("runs", name), data=data, training_seconds=90.0, kpukit="0.3.0")
    held_out = tuple(zlib.crc32(letter.encode()).to_bytes(4, "little") + bytes(20) for letter in pictures)
    run.pictures = PictureRecord((bytes(24),), held_out, complete=complete)
    figures = {"map50": map50, "map50_95": 0.5} if pictures else {}
    card = replace(run.plan.card, scores=figures, **card_changes)
    model = kpukit.Model(with_card((OLD_RUN / KMODEL).read_bytes(), card, run.pictures))
    samples = [kpukit.Sample(Path("data", letter), (32, 32), [box], [0]) for letter in pictures]
    basis = "none" if not pictures else "held-out" if complete else "unknown"
    scores = Scores(card.labels, (), np.zeros((0, 0)), np.zeros(len(samples)), basis=basis)
    run.results = RunResults.of_scoring(model.file, scores, samples, "good")
    run.save()
    (run.folder / KMODEL).write_bytes(model.file.data)
    return run.folder


def as_format_2(folder):
    saved = json.loads((folder / RECORD).read_bytes())
    older = {name: value for name, value in saved.items() if name not in NEW_IN_FORMAT_3}
    (folder / RECORD).write_text(json.dumps(older | {"format": 2}))
    return folder


def test_runs_on_the_same_pictures_are_set_side_by_side(run_cli):
    finished("a")
    finished("b", "ba", map50=0.75)
    header, _, first, second, _, note = run_cli("compare").stdout.splitlines()
    assert " ".join(header.split()) == "run verdict images mAP50 mAP50-95 KB KPU ms fps minutes"
    assert first.split() == [str(Path("runs/a")), "good", "2", "0.900", "0.500", "52", "0.4", "30", "1.5"]
    assert (second.split()[3], note) == ("0.750", "All were scored on the same pictures.")
    rows = [json.loads(line) for line in run_cli("compare", "runs/b", "runs/a", "--json").stdout.splitlines()]
    assert [(row["map50"], row["group"]) for row in rows] == [(0.75, 1), (0.9, 1)]
    assert (rows[0]["training_seconds"], rows[0]["kpukit"]) == (90, kpukit.__version__)
    comparison = kpukit.compare("runs")
    assert comparison.comparable and "0.750" in repr(comparison)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"pictures": "ac"}, "the data of group 1, but other pictures were held out"),
        ({"pictures": "c", "data": "/mugs"}, "the classes of group 1, but was scored on other pictures"),
        ({"box": (0, 0, 20, 20)}, "their labels were changed"),
        ({"labels": ("w", "x", "y", "z"), "data": "/mugs"}, "a detector of other classes, from mugs"),
        ({"pictures": "", "remark": "No honest score."}, "b: No honest score."),
        ({"complete": False}, "b: The score may be of pictures that the model learnt"),
    ],
)
def test_scores_that_are_not_comparable_are_named_with_the_reason(changes, words):
    comparison = kpukit.compare(finished("a"), finished("b", **changes))
    assert not comparison.comparable
    assert words in " ".join(comparison.notes)


def test_a_run_of_format_2_opens_whole_and_is_compared_from_its_card():
    today = Run.open(finished("a"))
    older = as_format_2(finished("b"))
    assert Run.open(older) == replace(today, folder=older, **dict.fromkeys(NEW_IN_FORMAT_3))
    new, old = comparison = kpukit.compare("runs")
    assert old == replace(new, run=str(older), grade=None, kpukit=None, training_seconds=None)
    assert comparison.comparable


def test_a_run_of_format_1_opens_whole_and_is_shown_from_its_card():
    saved, run = json.loads((OLD_RUN / RECORD).read_bytes()), Run.open(OLD_RUN)
    assert (run.history, run.data, run.kpukit, run.results) == (saved["history"], saved["data"], None, None)
    _, old = comparison = kpukit.compare(finished("a"), OLD_RUN)
    assert (old.map50, old.group) == (kpukit.load(OLD_RUN).card.scores["map50"], None)
    assert "no record of which pictures" in comparison.notes[0] and not comparison.comparable


def test_results_are_not_believed_of_another_kmodel_and_outlast_a_missing_one():
    folder = finished("a")
    shutil.copy(finished("b", map50=0.2) / KMODEL, folder)
    assert kpukit.compare(folder)[0].map50 == 0.2
    (folder / KMODEL).unlink()
    assert kpukit.compare(folder)[0].map50 == 0.9


def test_unfinished_and_damaged_runs_are_listed_and_other_files_passed_over(run_cli):
    run = Run.open(finished("a"))
    replace(run, folder=Path("runs/b"), results=None).save()
    replace(run, folder=Path("runs/c"), results=None, history=[]).save()
    shutil.copy("runs/a/model.kmodel", "runs/e.kmodel")
    write_files(Path("runs"), {"d/run.json": "{", "f.kmodel": "x", "log.txt": ""})
    result = run_cli("compare", *sorted(Path("runs").iterdir()), "demo", "--json")
    states = [json.loads(line)["state"] for line in result.stdout.splitlines()]
    assert states == ["finished", "not compiled", "unfinished", "unreadable", "finished", "unreadable", "finished"]
    assert [json.loads(line)["group"] for line in result.stdout.splitlines()] == [1, None, None, None, 1, None, 2]
    for words in ("log.txt", "kpukit compile RUN", "--resume", "run.json is damaged"):
        assert words in result.stderr


@pytest.mark.parametrize("given", [["runs/*"], [["runs/a", Path("runs/b")]], ["runs/a/*", "runs"]])
def test_patterns_lists_and_a_run_s_own_files_name_each_run_once(given):
    folders = [finished("a"), finished("b")]
    assert [Path(run.run) for run in kpukit.compare(*given)] == folders


@pytest.mark.parametrize(("given", "words"), [([], "runs does not exist"), (["data"], "There is no run in data")])
def test_with_no_run_the_message_says_what_to_give(run_cli, given, words):
    result = run_cli("compare", *given)
    assert (result.exit_code, words in result.stderr) == (1, True)


def test_comparing_imports_nothing_slow():
    finished("a")
    code = (
        "import sys, kpukit; kpukit.compare(); print({'tensorflow', 'keras', 'cv2', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
