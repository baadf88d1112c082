from pathlib import Path

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.core.predictions import Detections
from kpukit.data.dataset import Sample
from kpukit.evaluation.coco import precision_by_class
from kpukit.evaluation.detector import score_detector
from kpukit.evaluation.scoring import score_classifier
from kpukit.inference.model import Model
from kpukit.media.pictures import write_picture
from support import models
from support.datasets import voc, voc_object, write_files

LABELS = ("cat", "dog", "absent")
HERE, THERE, ELSEWHERE = (0, 0, 100, 100), (150, 0, 250, 100), (0, 120, 100, 220)


def truth(*objects, ignored=()):
    boxes = np.float32([box for _, box in objects]).reshape(-1, 4)
    classes = np.array([label for label, _ in objects], np.int64)
    return Sample(Path("a.jpg"), (320, 240), boxes, classes, np.isin(np.arange(len(objects)), ignored))


def detections(*objects):
    labels, boxes, scores = zip(*objects, strict=True) if objects else ((), (), ())
    return Detections(np.reshape(boxes, (-1, 4)).astype(float), np.array(scores), np.array(labels, int), LABELS)


@pytest.mark.parametrize(
    ("found", "map50", "map50_95", "precision", "recall"),
    [
        (detections(), 0, 0, 0, 0),
        (detections((0, HERE, 0.9), (0, THERE, 0.8)), 1, 1, 1, 1),
        (detections((0, HERE, 0.9)), 51 / 101, 51 / 101, 1, 0.5),
        (detections((0, HERE, 0.9), (0, THERE, 0.1)), 1, 1, 1, 0.5),
        (detections((0, ELSEWHERE, 0.9), (0, HERE, 0.8), (0, THERE, 0.7)), 2 / 3, 2 / 3, 2 / 3, 1),
        (detections((0, (0, 0, 100, 72), 0.9), (0, (150, 0, 250, 72), 0.8)), 1, 0.5, 1, 1),
        (detections((1, HERE, 0.9), (1, THERE, 0.8)), 0, 0, 0, 0),
    ],
)
def test_figures_worked_out_by_hand(found, map50, map50_95, precision, recall):
    (row,) = score_detector([truth((0, HERE), (0, THERE))], [found], 0.5).classes
    assert (row.map50, row.map50_95, row.precision, row.recall) == pytest.approx((map50, map50_95, precision, recall))


def test_a_difficult_object_counts_neither_way():
    sample = truth((0, HERE), (0, THERE), ignored=[1])
    for found in (detections((0, HERE, 0.8)), detections((0, THERE, 0.9), (0, HERE, 0.8))):
        overall = score_detector([sample], [found], 0.5).overall
        assert (overall.instances, overall.map50, overall.f1) == (1, 1, 1)


def test_the_threshold_falls_between_the_true_and_the_false():
    assert score_detector([truth((0, HERE))], [detections((0, HERE, 0.7), (0, THERE, 0.5))]).threshold == pytest.approx(
        0.6, abs=0.011
    )


@pytest.mark.parametrize(("false", "quiet", "expected"), [(0.9, 0, 0.93), (0.1, 0.8, 0.8), (0.1, 1, 0.96)])
def test_the_threshold_may_be_high_and_rises_to_keep_quiet_while_objects_are_found(false, quiet, expected):
    found = detections((0, HERE, 0.965), (0, THERE, false))
    assert score_detector([truth((0, HERE))], [found], quiet_threshold=quiet).threshold == expected


objects = st.tuples(st.integers(0, 1), st.sampled_from([HERE, THERE, ELSEWHERE]))


@given(st.lists(st.tuples(st.lists(objects, max_size=4), st.lists(objects, max_size=4)), min_size=1, max_size=3))
def test_the_confusion_matrix_counts_each_object_and_each_box_once(pictures):
    samples = [truth(*real) for real, _ in pictures]
    confusion = score_detector(
        samples, [detections(*((*o, 0.9) for o in found)) for _, found in pictures], 0.5
    ).confusion
    for label in (0, 1):
        assert confusion[label].sum() == sum(o[0] == label for real, _ in pictures for o in real)
        assert confusion[:, label].sum() == sum(o[0] == label for _, found in pictures for o in found)


def as_coco(pictures):
    """Every (class, box, score, ignored) of every picture, with nothing spared."""
    rows = [(picture, *row) for picture, rows in enumerate(pictures) for row in rows]
    annotations = [
        {"id": number, "image_id": picture, "category_id": int(label), "score": float(score), "iscrowd": int(crowd)}
        | {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()], "area": 1}
        for number, (picture, label, box, score, crowd) in enumerate(rows, 1)
    ]
    images = [{"id": picture} for picture in range(len(pictures))]
    return COCO({"images": images, "categories": [{"id": 0}, {"id": 1}], "annotations": annotations})


@pytest.mark.parametrize("seed", range(3))
def test_precision_is_the_librarys_on_the_whole_list_with_ties_and_crowds(seed):
    rng = np.random.default_rng(seed)

    def thing():
        corner = rng.integers(0, 8, 2)
        return rng.integers(2), (*corner, *(corner + rng.integers(4, 12, 2)))

    samples = [truth(*(thing() for _ in range(n % 4)), ignored=[2]) for n in range(20)]
    found = [detections(*((*thing(), score) for score in np.sort(rng.integers(1, 9, 30))[::-1] / 10)) for _ in samples]
    judge = COCOeval_faster(
        as_coco([zip(s.classes, s.boxes, s.ignored, s.ignored, strict=True) for s in samples]),
        as_coco([zip(d.classes, d.xyxy, d.scores, d.scores < 0, strict=True) for d in found]),
        "bbox",
    )
    judge.evaluate()
    judge.accumulate()
    ours = np.stack(list(precision_by_class(samples, found).values()), axis=-1)
    assert ours.any()
    assert np.array_equal(ours, judge.eval["precision"][..., 0, -1])


def test_a_classifier():
    scores = score_classifier([0, 0, 0, 1], np.eye(3)[[0, 0, 1, 1]], LABELS)
    assert scores.headline == {"accuracy": 0.75}
    assert [(row.label, row.precision, row.recall) for row in scores.classes] == [("cat", 1, 2 / 3), ("dog", 0.5, 1)]


def test_the_f1_of_all_classes_is_the_mean_of_its_column():
    scores = score_classifier([0, 0, 0, 1], np.eye(3)[[0, 0, 1, 1]], LABELS)
    assert scores.as_json()["f1"] == pytest.approx((0.8 + 2 / 3) / 2)
    assert [row[-1] for row in scores.table()[1]] == ["0.733", "0.800", "0.667"]


def square_set(root, name):
    write_picture(root / "a.png", models.squares(("red", 32, 48)))
    return write_files(root, {"a.xml": voc(voc_object(name, (32, 48, 48, 64)), filename="a.png", size=(320, 240))})


def test_eval_matches_classes_by_name(tmp_path):
    model = Model(models.detector())
    assert kpukit.evaluate(model, square_set(tmp_path / "same", "RED"), conditions=True).map50 == 1
    with pytest.raises(kpukit.KpukitError, match="none of the model's classes"):
        kpukit.evaluate(model, square_set(tmp_path / "other", "cat"))
    with pytest.raises(kpukit.KpukitError, match="no split 'test'"):
        kpukit.evaluate(model, tmp_path / "same", "test")
    with pytest.raises(kpukit.KpukitError, match="is a classifier"):
        kpukit.evaluate(Model(models.classifier()), tmp_path / "same")
