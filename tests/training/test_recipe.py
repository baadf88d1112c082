"""The choices made before training starts."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit import KpukitError
from kpukit.data.dataset import Dataset, Sample
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training.layers import FILTER_SOURCE, up_to
from kpukit.training.plan import Plan
from kpukit.training.recipe import TrainOptions, make_plan, smallness_warning, wants_pretraining
from kpukit.training.run import Run, new_folder


def boxes(side, count=600, classes=3):
    """Pictures of twice the camera's size, each with one object `side` camera pixels across."""
    sample = Sample(
        Path("a.jpg"), (640, 480), np.float32([(0, 0, 2 * side, 2 * side)]), np.array([0]), np.zeros(1, bool)
    )
    return Dataset("detector", "voc", Path(), tuple(map(str, range(classes))), {"train": [sample] * count})


def folders(size, count=100):
    return Dataset("classifier", "folders", Path(), ("a", "b"), {"train": [Sample(Path("a"), size, label=0)] * count})


@pytest.mark.parametrize(
    ("side", "pretrained", "grid"),
    [
        (9, False, (40, 30)),
        (30, False, (20, 15)),
        (150, False, (10, 7)),
        (9, True, (40, 30)),
        (50, True, (20, 15)),
        (150, True, (10, 7)),
    ],
)
def test_the_grid_suits_the_objects_and_the_model_suits_the_board(side, pretrained, grid):
    plans = [make_plan(boxes(side), TrainOptions(size=size), pretrained) for size in "sml"]
    small, default, large = (estimate_chain(plan.shapes) for plan in plans)
    assert plans[1].grid == grid
    assert np.median(plans[1].card.anchors, 0) == pytest.approx((side * grid[0] / 320, side * grid[1] / 240), rel=0.1)
    assert small.total_ms < default.total_ms < large.total_ms
    assert default.total_ms <= 12
    assert default.model_bytes <= 10**6


@pytest.mark.parametrize(
    ("size", "pretrained", "working", "crop"),
    [
        ((35, 35), False, (32, 32), (40, 0, 240, 240)),
        ((100, 100), True, (128, 128), (40, 0, 240, 240)),
        ((256, 256), True, (224, 224), (40, 0, 240, 240)),
        ((640, 480), False, (160, 120), (0, 0, 320, 240)),
        ((640, 480), True, (320, 240), (0, 0, 320, 240)),
    ],
)
def test_a_classifier_sees_what_its_pictures_show(size, pretrained, working, crop):
    plan = make_plan(folders(size), TrainOptions(), pretrained)
    assert (plan.working_size, plan.card.crop) == (working, crop)
    assert estimate_chain(plan.shapes).total_ms <= 12


@settings(max_examples=15)
@given(side=st.sampled_from([9, 30, 150]), classes=st.integers(1, 25), pretrained=st.booleans())
def test_the_default_keeps_to_12_ms_up_to_25_classes(side, classes, pretrained):
    dataset = boxes(side, 5, classes)
    plan = make_plan(dataset, TrainOptions(), pretrained and wants_pretraining(dataset))
    assert estimate_chain(plan.shapes).total_ms <= 12


def test_a_few_more_small_boxes_do_not_change_the_network():
    def network(*parts):
        samples = [sample for side, count in parts for sample in boxes(side, count).splits["train"]]
        dataset = replace(boxes(1), splits={"train": samples})
        return make_plan(dataset, TrainOptions(), wants_pretraining(dataset)).layers

    assert network((120, 100), (50, 20)) == network((120, 100), (50, 60))
    large, middling = network((101, 100)), network((99, 100))
    assert up_to(FILTER_SOURCE, large) == up_to(FILTER_SOURCE, middling)
    assert large != middling


@pytest.mark.parametrize("side", [9, 30, 50, 150])
def test_size_s_is_the_quick_one(side):
    dataset = boxes(side)
    plan = make_plan(dataset, TrainOptions(size="s"), wants_pretraining(dataset, "s"))
    assert estimate_chain(plan.shapes).total_ms < 3


@pytest.mark.parametrize(
    ("side", "classes", "options", "filtered"),
    [
        (150, 1, TrainOptions(), True),
        (150, 16, TrainOptions(), True),
        (150, 2, TrainOptions(img="256x192"), True),
        (150, 17, TrainOptions(), False),
        (150, 1, TrainOptions(size="s"), False),
        (50, 1, TrainOptions(), False),
    ],
)
def test_large_objects_get_the_lookalike_filter_within_the_limits(side, classes, options, filtered):
    plan = make_plan(boxes(side, 20, classes), options, pretrained=True)
    cost = estimate_chain(plan.shapes)
    assert plan.filters_lookalikes == filtered
    assert cost.total_ms <= 12 and cost.model_bytes <= 10**6


def test_large_objects_start_from_imagenet_at_size_s_too():
    samples = boxes(40, 30).splits["train"] + boxes(110, 70).splits["train"]
    assert wants_pretraining(replace(boxes(1), splits={"train": samples}), "s")


def test_the_grid_can_be_kept_for_stock_maixpy():
    plan = make_plan(boxes(9), TrainOptions(stock_grid=True), pretrained=False)
    assert (plan.grid, len(plan.card.anchors)) == ((20, 15), 5)


@pytest.mark.parametrize(
    ("dataset", "wanted"),
    [
        (boxes(30, count=100), True),
        (boxes(150, count=5000), True),
        (folders((640, 480)), True),
        (boxes(30, count=5000), True),
        (boxes(12, count=100), False),
        (folders((35, 35)), False),
    ],
)
def test_imagenet_is_for_all_but_small_objects_and_thumbnails(dataset, wanted):
    assert wants_pretraining(dataset) == wanted


def test_tiny_objects_are_warned_of():
    assert "320x240" in smallness_warning(boxes(5))
    assert smallness_warning(boxes(20)) is None


@given(
    width=st.integers(16, 320),
    height=st.integers(16, 240),
    pretrained=st.booleans(),
    dataset=st.sampled_from([boxes(9, 5), boxes(40, 5), boxes(150, 5), folders((99, 99))]),
)
def test_any_size_gives_a_plan_that_is_stored_whole_or_names_a_layer(width, height, pretrained, dataset):
    try:
        plan = make_plan(dataset, TrainOptions(img=f"{width}x{height}"), pretrained)
    except KpukitError as error:
        assert "layer" in str(error)
    else:
        assert plan.working_size == (width, height)
        assert plan.grid == (plan.shapes[-1].output.width, plan.shapes[-1].output.height)
        assert Plan.from_dict(json.loads(json.dumps(asdict(plan)))) == plan


@pytest.mark.parametrize(("img", "size"), [("160", (160, 120)), ("224X224", (224, 224)), (" 96, 64", (96, 64))])
def test_img_as_people_type_it(img, size):
    assert make_plan(boxes(40), TrainOptions(img=img), pretrained=False).working_size == size


@pytest.mark.parametrize(
    ("dataset", "img", "words"),
    [(boxes(40), "640", "320x240"), (boxes(40), "big", "not a size"), (boxes(40, classes=300), None, "layer '?head")],
)
def test_what_cannot_fit_is_refused(dataset, img, words):
    with pytest.raises(KpukitError, match=words):
        make_plan(dataset, TrainOptions(img=img), pretrained=False)


def test_epochs_are_passes_over_the_data():
    plan = make_plan(boxes(40, 123), TrainOptions(epochs=7, batch=4), pretrained=False)
    assert (plan.epochs, plan.epoch_pictures, plan.batch) == (7, 123, 4)


def test_run_folders_are_numbered_and_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/cats").mkdir(parents=True)
    Path("runs/cats/run.json").write_bytes((Path(__file__).parent / "format-1/run.json").read_bytes())
    assert new_folder("cats", None) == Path("runs/cats-2")
    with pytest.raises(KpukitError, match="`overwrite=True`"):
        new_folder("cats", Path("runs/cats"))
    assert new_folder("cats", Path("runs/cats"), overwrite=True) == Path("runs/cats")


def test_a_run_of_format_1_still_opens():
    run = Run.open(Path(__file__).parent / "format-1")
    assert (run.plan.card.labels, run.plan.grid, run.trained) == (("left", "right"), (20, 15), True)


@pytest.mark.parametrize(("text", "words"), [('{"format": 99}', "by a newer"), ("{", "damaged"), ("[]", "damaged")])
def test_an_unreadable_run_is_named(tmp_path, text, words):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(KpukitError, match=words):
        Run.open(tmp_path)
