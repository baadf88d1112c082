"""The report: what it draws and says, and where `eval` writes it."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kpukit
from kpukit.core.geometry import overlaps
from kpukit.evaluation import report
from kpukit.evaluation.frame_rate import frame_rate
from kpukit.evaluation.mistakes import judged_boxes, tags_for
from kpukit.evaluation.scoring import score_predictions, threshold_curves
from kpukit.kmodel.estimate import Estimate
from support import models
from support.datasets import voc, voc_object, write_files

LABELS = ("cat", "dog")
CORNERS = [(x, y, x + 60, y + 60) for x in (0, 10, 260) for y in (0, 180)]


def scene(root, first="red"):
    """For `models.detector`: one square that is right, one of another class, one unlabelled, and one not there."""
    picture = Image.fromarray(models.squares(("red", 32, 48), ("red", 96, 48), ("blue", 160, 48)))
    named = (first, 32), ("green", 96), ("green", 224)
    objects = "".join(voc_object(name, (x, 48, x + 16, 64)) for name, x in named)
    return write_files(root, {"a.png": picture, "a.xml": voc(objects, filename="a.png", size=(320, 240))})


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with a run and its data. Charts are left undrawn, since they are slow."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KPUKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(report, "_chart_url", repr)
    scene(tmp_path / "photos")
    return write_files(
        tmp_path, {"run/model.kmodel": models.detector(), "run/run.json": "{}", "run/report.html": "old"}
    )


def test_eval_writes_a_report_that_draws_each_outcome_its_own_way(project, run_cli):
    assert f"Report: {Path('run/eval-photos.html')}" in run_cli("eval", "run", "photos").stdout
    page = Path("run/eval-photos.html").read_text("utf-8")
    figure = page[page.index("<figure>") :]
    drawn = re.findall(r'<g class="(\w+)"><title>. (\w+).*?x="(\d+)', figure)
    assert sorted(drawn) == [
        ("false", "blue", "160"),
        ("false", "red", "96"),
        ("missed", "green", "224"),
        ("missed", "green", "96"),
        ("right", "red", "32"),
    ]
    assert re.findall(r"(\w+)</b> \((\d) in all", page) == [("right", "1"), ("false", "2"), ("missed", "2")]
    for words in ("green taken for red", "photos/a.png", "ThresholdChart", "about 30", "fit it</th><td>all"):
        assert words in page
    assert Path("run/report.html").read_text() == "old"


def test_a_threshold_changes_the_counts_and_not_the_map_or_the_model(project, run_cli):
    usual = kpukit.evaluate("run", "photos")
    strict = json.loads(run_cli("eval", "run", "photos", "--threshold", 1, "--json").stdout)
    assert (usual.overall.recall, usual.report) == (0.5, None)
    assert (strict["threshold"], strict["recall"], strict["map50"]) == (1, 0, usual.map50)
    assert "The board uses the card's, which is 0.5" in Path(strict["report"]).read_text("utf-8")
    with pytest.raises(kpukit.KpukitError, match="from 0 to 1"):
        kpukit.evaluate("run", "photos", threshold=50)


def test_a_classifier_s_mistakes_are_shown_and_then_listed(project, monkeypatch, run_cli):
    monkeypatch.setattr(report, "_MOST_DRAWN", 1)
    pictures = {f"kinds/{name}/a.png": models.squares(("red", 0, 0), side=120) for name in models.LABELS}
    write_files(project, {name: Image.fromarray(pixels) for name, pixels in pictures.items()})
    Path("m.kmodel").write_bytes(models.classifier())
    assert "--threshold changes nothing" in run_cli("eval", "m.kmodel", "kinds", "--threshold", 0.9).stderr
    page = Path("m-eval-kinds.html").read_text("utf-8")
    assert (page.count("<figure>"), page.count("<li>"), "in 2 of 3 pictures" in page) == (1, 1, True)


def test_eval_replaces_its_own_report_and_steps_round_the_user_s(project, run_cli):
    def written():
        return kpukit.evaluate("run/model.kmodel", "photos", report=True).report

    run_cli("eval", "run", "photos", "--no-report")
    assert not list(project.rglob("eval*"))
    assert written() == written() == Path("run/eval-photos.html")
    Path("run/eval-photos.html").write_text("mine")
    assert written() == written() == Path("run/eval-photos-2.html")
    assert Path("run/eval-photos.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run/report.html --overwrite", "training's own report"),
        ("photos/r.html --overwrite", "is inside"),
        ("run/model.kmodel --overwrite", "--report a file name that ends in .html"),
        ("mine.html", "add --overwrite"),
    ],
)
def test_a_named_report_destroys_nothing(project, run_cli, arguments, words):
    write_files(project, {"mine.html": "mine"})
    before = {path: path.read_bytes() for path in project.rglob("*.*")}
    result = run_cli("eval", "run", "photos", "--report", *arguments.split())
    assert (result.exit_code, words in result.stderr) == (1, True)
    assert {path: path.read_bytes() for path in project.rglob("*.*")} == before


def test_the_report_stays_out_of_data_that_holds_the_model_and_the_current_folder(project, monkeypatch):
    monkeypatch.chdir(write_files(project / "photos", {"m.kmodel": models.detector()}))
    assert kpukit.evaluate("m.kmodel", ".", report=True).report == project / "cache/reports/m-eval-photos.html"


def test_labels_stay_text_in_the_report(tmp_path):
    label = '"><script>$\\x$ 猫'
    model = kpukit.Model(models.detector(labels=(label, "green", "blue")))
    data = scene(tmp_path / "data", label.replace("<", "&lt;"))
    page = kpukit.evaluate(model, data, report=tmp_path / "r.html").report.read_text("utf-8")
    assert "&#34;&gt;&lt;script&gt;$\\x$ 猫" in page
    assert "<script" not in page


@given(
    st.lists(st.tuples(st.sampled_from(CORNERS), st.integers(0, 1), st.booleans()), max_size=4),
    st.lists(st.tuples(st.sampled_from(CORNERS), st.integers(0, 1), st.integers(1, 100)), max_size=5),
    st.integers(1, 99),
)
def test_the_drawings_and_the_curves_count_as_the_scores_do(objects, boxes, percent):
    sample = kpukit.Sample(Path(), (320, 240), *([row[column] for row in objects] for column in range(3)))
    boxes.sort(key=lambda box: -box[2])
    xyxy, classes, percents = ([row[column] for row in boxes] for column in range(3))
    found = kpukit.Detections(xyxy, np.array(percents) / 100, classes, LABELS)
    confusion = score_predictions([sample], [found], percent / 100).confusion
    right, answers, wanted = confusion[:2, :2].trace(), confusion[:, :2].sum(), confusion[:2].sum()

    judged = judged_boxes(sample, found, percent / 100)
    counts = [sum(box.outcome == outcome for box in judged) for outcome in ("right", "false", "missed")]
    assert counts == [right, answers - right, wanted - right]
    at_threshold = [curve[percent - 1] for curve in threshold_curves([sample], [found])]
    precision = right / answers if answers else np.nan
    expected = percent / 100, precision, right / max(wanted, 1), 2 * right / max(answers + wanted, 1)
    np.testing.assert_allclose(at_threshold, expected)

    places = np.reshape([tag.xyxy for tag in tags_for(judged)], (-1, 4))
    assert np.count_nonzero(overlaps(places, places)) == len(places)
    assert (places >= 0).all() and (places[:, 2:] <= (320, 240)).all()


def test_a_classifier_s_curves_leave_out_its_unsure_answers():
    samples = [kpukit.Sample(Path(), (8, 8), label=0)] * 2
    answers = [kpukit.Classification(np.array(scores), LABELS) for scores in ([0.9, 0.1], [0.4, 0.6])]
    _, precision, recall, _ = threshold_curves(samples, answers)
    assert (precision[49], precision[69], recall[69], recall[94]) == (0.5, 1, 0.5, 0)


DETECTOR = kpukit.Card("detector", LABELS, anchors=((1, 1),))
CLASSIFIER = kpukit.Card("classifier", LABELS)


@pytest.mark.parametrize(
    ("card", "model_ms", "kib", "boxes", "work_ms", "fps"),
    [  # as benchmarks/firmware_stages.py measured them; the first three are in docs/dev/firmware.md
        (DETECTOR, 4.0, 230, 9, 23.2, 30),
        (DETECTOR, 4.0, 230, 32, 30.5, 30),
        (replace(CLASSIFIER, input_size=(224, 224), crop=(40, 0, 240, 240)), 4.1, 500, 0, 28.8, 30),
        (replace(CLASSIFIER, input_size=(32, 32), crop=(40, 0, 240, 240)), 0.1, 2, 0, 15.9, 30),
        (CLASSIFIER, 18.3, 70, 0, 32.3, 30),
        (CLASSIFIER, 60.0, 214, 0, 74.0, 13),
        (CLASSIFIER, 2.7, 1781, 0, 16.7, 15),
    ],
)
def test_the_frame_rate_agrees_with_real_firmware(card, model_ms, kib, boxes, work_ms, fps):
    rate = frame_rate(card, Estimate((model_ms,), 0, kib << 10, 0), boxes)
    assert (rate.work_ms, rate.fps) == (pytest.approx(work_ms, abs=0.5), fps)


def test_a_slightly_slow_model_gives_20_frames_and_one_that_fits_no_build_gives_none():
    assert frame_rate(DETECTOR, Estimate((12.0,), 0, 0, 0), 32).fps == 20
    assert frame_rate(DETECTOR, Estimate((1.0,), 0, 6 << 20, 0)) is None
