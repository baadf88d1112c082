"""`eval` says so when a model's labels would fit far better in another order."""

import pytest
from PIL import Image

import kpukit
from support.models import LABELS, classifier, detector, squares

TURNED = ("green", "blue", "red")
ADVICE = '--labels "red,green,blue"'


def write_classes(folder, count, shown=LABELS):
    for label, colour in zip(LABELS, shown, strict=True):
        (folder / label).mkdir()
        for index in range(count):
            Image.fromarray(squares((colour, 40 * index, 50), side=120)).save(folder / label / f"{index}.png")
    return folder


def test_a_classifier(run_cli, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "m.kmodel").write_bytes(classifier(LABELS[::-1]))
    result = run_cli("eval", tmp_path / "m.kmodel", write_classes(tmp_path / "data", 3))
    assert "accuracy is 33.3%, where another order gives 100.0%" in result.stdout
    assert ADVICE in result.stdout


@pytest.mark.parametrize(
    ("labels", "count", "shown"),
    [(LABELS, 3, LABELS), (TURNED, 1, LABELS), (TURNED, 4, ("red", "red", "red"))],
    ids=["right", "too few to tell", "one answer for all"],
)
def test_no_other_order_is_suggested_without_cause(tmp_path, labels, count, shown):
    scores = kpukit.evaluate(kpukit.Model(classifier(labels)), write_classes(tmp_path, count, shown))
    assert scores.images and "order" not in scores.remark


def test_a_detector(tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(LABELS))
    for index in range(3):
        marks = [(colour, 64 * number + 16, 48 * index + 16) for number, colour in enumerate(LABELS)]
        Image.fromarray(squares(*marks)).save(tmp_path / f"{index}.png")
        rows = [f"{LABELS.index(colour)} {(x + 8) / 320} {(y + 8) / 240} 0.05 {16 / 240}" for colour, x, y in marks]
        (tmp_path / f"{index}.txt").write_text("\n".join(rows))
    remark = kpukit.evaluate(kpukit.Model(detector(TURNED)), tmp_path).remark
    assert "mAP50 is 0.000, where another order gives 1.000" in remark
    assert ADVICE in remark
    assert ADVICE in kpukit.evaluate(kpukit.Model(detector(TURNED)), tmp_path, threshold=1).remark
    assert "order" not in kpukit.evaluate(kpukit.Model(detector()), tmp_path).remark
