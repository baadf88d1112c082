"""Networks that start from ImageNet: their weights, their quick training steps, and their layers on the KPU."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

import kpukit
from kpukit.compiler.backend import keras
from kpukit.compiler.networks import open_network
from kpukit.training import pretrained
from kpukit.training.checks import check_plan
from kpukit.training.examples import Examples
from kpukit.training.layers import PlannedLayer
from kpukit.training.learner import Learner
from kpukit.training.network import build, for_export
from kpukit.training.plan import Plan
from kpukit.training.recipe import TrainOptions, make_plan, with_todays_mobilenet
from support.scenes import class_folders, detection_set


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    return kpukit.load_dataset(detection_set(tmp_path_factory.mktemp("signs"), 8))


@pytest.fixture(scope="module")
def detector(signs, shared):
    plan = make_plan(signs, TrainOptions(stock_grid=True), pretrained=True)
    network = build(plan)
    pretrained.load_mobilenet(network, plan, shared / "weights" / pretrained.NAME)
    return plan, network


def test_imagenet_weights_give_keras_s_own_features(shared, tmp_path):
    weights = shared / "weights" / pretrained.NAME
    photos = kpukit.load_dataset(class_folders(tmp_path, {"red": 2, "green": 2}, (160, 120)))
    plan = make_plan(photos, TrainOptions(img="128x128"), pretrained=True)
    ours = build(plan)
    pretrained.load_mobilenet(ours, plan, weights)
    theirs = keras.applications.MobileNetV2((128, 128, 3), alpha=0.35, include_top=False, weights=str(weights))

    # The two pad opposite sides. So a picture that is turned round, for kernels that are too, meets the same padding.
    for layer in theirs.layers:
        if hasattr(layer, "kernel"):
            layer.kernel.assign(layer.kernel.numpy()[::-1, ::-1])
    pictures = np.random.default_rng(0).random((2, 8, 8, 3), np.float32).repeat(16, 1).repeat(16, 2)
    after_first = keras.Model(theirs.get_layer("Conv1_relu").output, theirs.output)
    first, last = keras.Model(ours.input, [ours.get_layer(f"{name}_relu").output for name in ("first", "last")])(
        pictures
    )
    wanted = after_first(first[:, ::-1, ::-1]).numpy()[:, ::-1, ::-1, :1024]
    assert wanted.std() > 0.1
    np.testing.assert_allclose(last, wanted, atol=2e-3)

    # In the first layer they also pad with different colours, so its edge is left out.
    their_first = keras.Model(theirs.input, theirs.get_layer("Conv1_relu").output)(2 * pictures[:, ::-1, ::-1] - 1)
    np.testing.assert_allclose(first[:, 1:, 1:], their_first[:, ::-1, ::-1][:, 1:, 1:], atol=1e-3)


def test_a_step_moves_only_what_may_learn_and_the_export_gives_the_same(detector, signs):
    plan, network = detector
    examples = list(Examples(signs.splits["train"][:2], plan, kpukit.Reporter()))
    before = {weight.path: weight.numpy() for weight in network.weights}
    learner = Learner(network, plan)
    learner.learn(learner.batch(examples), learning_rate=0.01, blend=1)
    moved = {weight.path for weight in network.weights if (weight.numpy() != before[weight.path]).any()}
    assert {"block_6_expand/kernel", "block_12_depthwise/kernel", "head/kernel"} <= moved
    assert not {"block_5_project/kernel", "block_5_project_bn/beta", "block_6_expand_bn/moving_mean"} & moved

    exported = for_export(network, plan)
    pictures = np.stack([example.picture for example in examples]) / np.float32(255)
    np.testing.assert_allclose(learner.outputs(examples), exported(pictures), atol=1e-3)
    compiled = open_network(exported).chain().shapes()
    assert [replace(shape, name="") for shape in compiled] == [replace(shape, name="") for shape in plan.shapes]


@pytest.mark.parametrize(("count", "frozen"), [(11, 7), (23, 9), (27, 11)])
def test_an_older_plan_keeps_the_layers_that_it_froze_or_starts_anew(signs, count, frozen):
    names = ["conv1", *(f"conv_pw_{number}" for number in range(1, count))]
    saved = asdict(make_plan(signs, TrainOptions(epochs=3, img="160x120", seed=4), pretrained=False))
    saved["layers"] = [{"name": name, "channels": 8, "pretrained": True} for name in names]
    plan = Plan.from_dict(json.loads(json.dumps(saved)))
    assert [layer.frozen for layer in plan.layers] == [True] * frozen + [False] * (count - frozen)

    anew = with_todays_mobilenet(plan, signs)
    assert (anew.pretrained, anew.has_mobilenet_v1) == (True, False)
    assert (anew.epochs, anew.working_size, anew.seed) == (3, (160, 120), 4)


@pytest.mark.parametrize(
    "layers",
    [
        [PlannedLayer("a", 8, stride=2), PlannedLayer("b", 8, frozen=True)],
        [PlannedLayer("a", 8, stride=2, frozen=True), PlannedLayer("b", 8, skip=2)],
        [PlannedLayer("a", 8, stride=2), PlannedLayer("b", 16, skip=1)],
        [PlannedLayer("a", 10**9, stride=2)],
    ],
)
def test_a_plan_that_cannot_be_built_is_refused(signs, layers):
    plan = make_plan(signs, TrainOptions(img="80x60"), pretrained=False)
    with pytest.raises((ValueError, kpukit.KpukitError), match=r"cannot be built|different shapes"):
        check_plan(replace(plan, layers=tuple(layers)))
