"""The look-alike filter: its arithmetic, its layers on the KPU, and what it makes of real photographs."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import kpukit
from kpukit.compiler.backend import keras
from kpukit.compiler.networks import open_network
from kpukit.core.progress import SILENT
from kpukit.inference.capture import capture
from kpukit.media.camera import read_frame
from kpukit.training import lookalikes, pretrained
from kpukit.training.augment import Augmenter
from kpukit.training.checks import check_plan
from kpukit.training.examples import Examples
from kpukit.training.export import FloatModel
from kpukit.training.network import build, for_export
from kpukit.training.plan import OBJECTNESS
from kpukit.training.recipe import TrainOptions, make_plan
from kpukit.training.run import Run


def plan_for(class_count):
    boxes = [(20, 20, 200, 200)] * class_count
    sample = kpukit.Sample("a.png", (320, 240), boxes, list(range(class_count)))
    dataset = kpukit.Dataset("detector", "voc", "", tuple(map(str, range(class_count))), {"train": [sample]})
    return make_plan(dataset, TrainOptions(), pretrained=True)


def part(exported, first, last):
    return keras.Model(exported.get_layer(first).input, exported.get_layer(last).output)


@pytest.mark.parametrize("class_count", [1, 5, 16])
def test_objectness_loses_the_least_shortfall_of_any_class_and_nothing_else_changes(class_count):
    plan = plan_for(class_count)
    exported = for_export(build(plan), plan)
    rng = np.random.default_rng(0)
    means = np.linalg.qr(rng.normal(size=(112, class_count)))[0].T
    classes = np.arange(class_count)
    lookalikes._set_doubts(exported, plan, 3 * means, classes)

    features = rng.uniform(-1, 2, (2, 7, 10, 1)) * means[rng.integers(class_count, size=(2, 7, 10))]
    features += rng.normal(0, 0.1, features.shape)
    given = part(exported, "filter_signs", "filter_head_bn")(features).numpy().reshape(2, 7, 10, 5, -1)
    lengths = np.linalg.norm(features, axis=-1)
    cosines = (features @ means.T).max(axis=-1) / lengths
    wanted = -16 * np.maximum(0.5 - cosines, 0) * lengths / 3
    assert (wanted == 0).any() and wanted.min() < -1
    for anchor in range(5):
        np.testing.assert_allclose(given[..., anchor, OBJECTNESS], wanted, atol=0.5)  # the length is only estimated
    assert not np.delete(given, OBJECTNESS, axis=-1).any()


def test_a_filter_is_refused_on_layers_that_cannot_have_one():
    plan = plan_for(1)
    check_plan(plan)
    with pytest.raises(ValueError, match="cannot have a look-alike filter"):
        check_plan(replace(plan, layers=plan.layers[:20]))


@pytest.fixture(scope="module")
def raccoons(shared):
    """A filter for raccoons, behind a trunk whose channels have drifted."""
    weights = shared / "weights" / pretrained.NAME
    dataset = kpukit.load_dataset(shared / "datasets" / "raccoon")
    plan = replace(make_plan(dataset, TrainOptions(), pretrained=True), epochs=1, epoch_pictures=100)
    network = build(plan)
    pretrained.load_mobilenet(network, plan, weights)
    network.get_layer("block_12_project_bn").beta.assign_add(np.full(32, 6, np.float32))
    exported = for_export(network, plan)
    unseen, seen = dataset.splits["train"][:16], dataset.splits["train"][16:]
    lookalikes.fit_filter(exported, plan, Augmenter(Examples(seen, plan, SILENT), plan), weights)
    return unseen, plan, exported


def test_unseen_raccoons_pass_and_other_things_are_doubted(raccoons, shared):
    unseen, _, exported = raccoons
    correction = keras.Model(exported.input, exported.get_layer("filter_head_bn").output)

    def least_penalties(paths):
        frames = np.stack([read_frame(path) for path in paths]) / np.float32(255)
        return -correction(frames).numpy()[:, 2:5, 3:7, OBJECTNESS].max(axis=(1, 2))

    assert np.mean(least_penalties([sample.path for sample in unseen]) < 0.2) > 0.8
    assert (least_penalties([shared / "kmodels" / name for name in ("dog.png", "astronaut.png")]) > 0.4).all()


def test_the_plan_foresees_the_filter_s_layers_on_the_kpu(raccoons):
    _, plan, exported = raccoons
    compiled = open_network(exported).chain().shapes()
    assert [replace(shape, name="") for shape in compiled] == [replace(shape, name="") for shape in plan.shapes]


def test_a_run_s_kmodel_has_the_filter_and_keeps_to_the_limits(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    shutil.copytree(shared / "weights", tmp_path / "models")
    trained = kpukit.train(shared / "datasets" / "raccoon", tmp_path / "run", epochs=2)
    run = Run.open(trained.folder)
    assert run.plan.filters_lookalikes
    assert run.results.kpu_ms <= 12 and run.results.bytes <= 10**6

    float_model = FloatModel(run)
    planes = capture(read_frame(shared / "kmodels" / "astronaut.png"), run.plan.card)
    filtered = float_model.run(planes)[OBJECTNESS::6].clip(-7)
    float_model.network.get_layer("filter_head").kernel.assign(np.zeros((1, 1, 1, 30)))
    unfiltered = float_model.run(planes)[OBJECTNESS::6].clip(-7)
    on_kpu = trained.model.run(planes)[OBJECTNESS::6].clip(-7)
    assert abs(on_kpu - filtered).mean() < 0.2 * abs(on_kpu - unfiltered).mean()
