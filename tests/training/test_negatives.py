"""The generated scenes that teach a model to find nothing where there is nothing."""

from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.core.progress import SILENT
from kpukit.training.empty_scenes import ScenePainter
from kpukit.training.examples import Examples
from kpukit.training.negatives import MOST_OF_AN_OBJECT, Negatives, scrap_of
from kpukit.training.plan import Plan
from kpukit.training.recipe import TrainOptions, make_plan
from kpukit.training.targets import NEGATIVE_WEIGHT, assign
from support.scenes import backdrop, class_folders, detection_set, paint

WALLS = [np.full((240, 320, 3), tone, np.uint8) for tone in (0, 12, 128, 255, (230, 210, 170))]


def negatives_of(folder, **options):
    dataset = kpukit.load_dataset(folder)
    plan = make_plan(dataset, TrainOptions(**options), pretrained=False)
    return Negatives(Examples(dataset.splits["train"], plan, SILENT), plan), plan


@given(x=st.integers(0, 90), y=st.integers(0, 60), w=st.integers(1, 100), h=st.integers(1, 70), seed=st.integers(0, 99))
def test_a_scrap_shows_next_to_nothing_of_an_object(x, y, w, h, seed):
    picture = np.zeros((70, 100, 3), np.uint8)
    picture[y : y + h, x : x + w] = 1
    box = np.float32([(x, y, min(x + w, 100), min(y + h, 70))])
    scrap = scrap_of(picture, box, np.random.default_rng(seed))
    assert scrap is None or scrap.sum() <= MOST_OF_AN_OBJECT * picture.sum()


def test_a_picture_with_room_gives_a_scrap():
    scrap = scrap_of(np.zeros((70, 100, 3), np.uint8), np.zeros((0, 4), np.float32), np.random.default_rng(0))
    assert scrap.shape >= (35, 50, 3)


def test_a_detectors_negative_is_weighty_background_whatever_was_drawn_before(tmp_path):
    folder = detection_set(tmp_path, 10)
    (fresh, plan), (used, _) = negatives_of(folder, img="80x60"), negatives_of(folder, img="80x60")
    later = [used.draw(np.random.default_rng(seed)) for seed in range(8, -1, -1)][-1]
    first = fresh.draw(np.random.default_rng(0))
    assert first.picture.shape == (60, 80, 3)
    assert np.array_equal(first.picture, later.picture)
    targets = assign([first, first._replace(generated=False)], np.array(plan.card.anchors), plan.grid)
    assert (len(targets.slots), targets.background_weights.mean((1, 2)).tolist()) == (0, [NEGATIVE_WEIGHT, 1])


@given(width=st.integers(8, 60), height=st.integers(8, 60), seed=st.integers(0, 999))
def test_a_decoy_has_about_the_size_that_it_is_given(width, height, seed):
    scene = np.full((240, 320, 3), (1, 254, 1), np.uint8)
    ScenePainter().add_decoy(scene, np.random.default_rng(seed), np.array([width, height], float))
    painted = np.argwhere((scene != (1, 254, 1)).any(axis=2))
    painted_height, painted_width = np.ptp(painted, axis=0)
    assert width / 5 <= painted_width <= 2 * width + 4
    assert height / 5 <= painted_height <= 2 * height + 4


@pytest.mark.parametrize(
    ("classes", "labels", "taught"),
    [(("green", "red"), ("green", "red", "nothing"), 2), (("Nothing", "red"), ("Nothing", "red"), 0)],
)
def test_a_classifiers_negatives_join_the_datas_own_nothing_class(tmp_path, classes, labels, taught):
    negatives, plan = negatives_of(class_folders(tmp_path, dict.fromkeys(classes, 3)))
    assert (plan.card.labels, plan.data_labels) == (labels, classes)
    assert negatives.draw(np.random.default_rng(0)).classes.tolist() == [taught]


def test_a_two_class_classifier_says_nothing_to_a_wall(tmp_path):
    data = class_folders(tmp_path / "data", {"left": 40, "right": 40})
    trained = kpukit.train(data, tmp_path / "run", size="s", epochs=60)
    assert trained.scores.accuracy == 1
    assert [trained.model.predict(wall).label for wall in WALLS] == ["nothing"] * len(WALLS)
    rng = np.random.default_rng(1)
    table = backdrop(rng, (240, 240))
    assert trained.model.predict(table).label == "nothing"
    paint(table, "right", (120, 120), 80)
    assert trained.model.predict(table).label == "right"


def test_a_plan_of_0_2_0_gets_no_negatives_when_it_resumes(tmp_path):
    _, plan = negatives_of(class_folders(tmp_path, {"green": 3, "red": 3}))
    saved = {name: value for name, value in asdict(plan).items() if name not in ("negative_share", "adds_nothing")}
    assert (plan.negative_share, Plan.from_dict(saved).negative_share) == (0.1, 0)
