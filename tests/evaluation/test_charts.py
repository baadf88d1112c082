"""Scores in a notebook: their repr, their charts, and saving those."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.data.dataset import Sample
from kpukit.evaluation.charts import history_charts
from kpukit.evaluation.scoring import score_classifier, score_predictions

LABELS = ("$\\x$ 猫", "dog", "absent")


@pytest.fixture
def scores():
    return score_classifier([0, 0, 0, 1], np.eye(3)[[0, 0, 1, 1]], LABELS)


def test_the_repr_is_the_headline(scores):
    assert repr(scores) == "<Scores: accuracy 75.0%, on 4 pictures that it was not trained on>"
    assert repr(kpukit.Scores.none(LABELS, "Why.")) == "<Scores: no honest score>"


def test_a_classifier_s_plot_is_its_confusion_matrix_and_shows_itself(scores):
    figure = scores.plot()
    (axes,) = figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(LABELS[:2])
    assert {text.get_position(): text.get_text() for text in axes.texts} == {(0, 0): "2", (1, 0): "1", (1, 1): "1"}
    assert Image.open(io.BytesIO(figure._repr_png_())).format == "PNG"
    assert figure.canvas.manager is None  # pyplot does not hold it


def test_a_detector_s_plot_starts_with_its_precision():
    xyxy = np.float32([[0, 0, 10, 10], [50, 50, 60, 60]])
    sample = Sample(Path(), (320, 240), xyxy, np.array([1, 1]), np.zeros(2, bool))
    one_of_two = kpukit.Detections(xyxy[:1], [0.9], [1], LABELS)
    precision, confusion = score_predictions([sample], [one_of_two]).plot().axes
    assert precision.lines[0].get_ydata().tolist() == [1] * 51 + [0] * 50
    assert [label.get_text() for label in confusion.get_xticklabels()] == ["dog", "background"]


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.jpg", b"\xff\xd8"), ("a.pdf", b"%PDF")])
def test_saving_replaces_its_own_file_and_no_other(scores, tmp_path, name, start):
    path = tmp_path / name
    path.write_bytes(b"mine")
    with pytest.raises(kpukit.KpukitError, match="already exists"):
        scores.save(path)
    assert path.read_bytes() == b"mine"
    scores.save(path, overwrite=True)
    assert scores.save(str(path)).read_bytes().startswith(start)


@pytest.mark.parametrize(("first", "top"), [(640, 6), (3, None), (float("nan"), None)])
def test_one_wild_loss_does_not_flatten_the_chart(first, top):
    (chart,) = history_charts([{"box": 1, "val_loss": first}, {"box": 1, "val_loss": 1}])
    assert chart.top == top


def test_what_cannot_be_drawn_is_explained(scores, tmp_path):
    with pytest.raises(kpukit.KpukitError, match=r"End the name in \.png"):
        scores.save(tmp_path / "model.kmodel")
    with pytest.raises(kpukit.KpukitError, match=r"nothing to plot\. Why"):
        kpukit.Scores.none(LABELS, "Why.").plot()
    assert list(tmp_path.iterdir()) == []
