from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kpukit.core.card import Card
from kpukit.core.predictions import Detections
from kpukit.data.dataset import Sample
from kpukit.evaluation.detector import score_detector
from kpukit.evaluation.scores import Scores
from kpukit.evaluation.scoring import score_classifier
from kpukit.evaluation.verdict import judge

LABELS = ("cat", "dog", "fox", "nothing")
CLASSIFIER, DETECTOR = Card("classifier", LABELS), Card("detector", ("cat",), anchors=((1, 1),))
PERFECT = [[10, 0, 0], [0, 10, 0], [0, 0, 10]]


def classified(confusion, counts=(60, 60, 60), size=(320, 240), **options):
    pairs = [(truth, predicted) for (truth, predicted), count in np.ndenumerate(confusion) for _ in range(count)]
    truth, predicted = map(list, zip(*pairs, strict=True))
    training = [Sample(Path(), size, label=label) for label, count in enumerate(counts) for _ in range(count)]
    return judge(score_classifier(truth, np.eye(4)[predicted], LABELS), CLASSIFIER, training, **options)


def detected(side, found, **options):
    boxes, classes = np.float32([[0, 0, side, side]]), np.zeros(1, int)
    samples = [Sample(Path(), (320, 240), boxes, classes, np.zeros(1, bool))] * 40
    predictions = [Detections(boxes, np.array([0.9]), classes, ("cat",))] * found
    predictions += [Detections(boxes[:0], np.zeros(0), classes[:0], ("cat",))] * (40 - found)
    return judge(score_detector(samples, predictions, 0.5), DETECTOR, samples, **options)


@pytest.mark.parametrize(
    ("verdict", "grade", "remedy"),
    [
        (lambda: classified(PERFECT), "good", None),
        (lambda: detected(60, 38), "good", None),
        (lambda: classified(np.eye(3, dtype=int)), "unproven", "Add more pictures"),
        (lambda: classified([[20]]), "unproven", "Add more pictures"),
        (lambda: detected(6, 0), "bad", "too small as the network sees them: cat (6 pixels)"),
        (lambda: detected(24, 20, shrink=4), "weak", '`img="320x240"`'),
        (lambda: detected(60, 0, hurried=True), "bad", "Leave out `epochs`"),
        (lambda: detected(60, 0), "bad", "wrong or missing labels"),
        (lambda: classified([[50, 0, 0], [0, 50, 0], [2, 2, 1]], (60, 60, 7)), "weak", "to learn from: fox (7)"),
        (lambda: classified([[10, 0, 0], [0, 6, 4], [0, 4, 6]]), "weak", "confuses dog with fox (8 times in 20)"),
        (lambda: classified(np.full((3, 3), 4), size=(1080, 1920)), "bad", "portrait, so 58% of"),
        (lambda: classified([[90, 0], [10, 0]], (90, 60)), "bad", None),  # 90% right by always saying cat
    ],
)
def test_the_grade_and_the_likeliest_remedy(verdict, grade, remedy):
    given = verdict()
    assert (given.grade, bool(given.remedies)) == (grade, grade != "good")
    assert remedy is None or remedy in given.remedies[0]


def test_a_model_with_no_honest_score_is_never_called_good():
    training = [Sample(Path(), (320, 240), label=label) for label in (0, 1)]
    perfect = score_classifier([0, 1] * 10, np.eye(4)[[0, 1] * 10], LABELS)
    kinds = perfect, replace(perfect, basis="unknown"), Scores.none(LABELS, "None.")
    assert [judge(scores, CLASSIFIER, training).grade for scores in kinds] == ["good", "unproven", "unproven"]
