"""The kmodel, on our engine, against the float network."""

import numpy as np
import pytest

from kpukit import compile_network
from kpukit.compiler.networks import open_network
from kpukit.core.errors import KpukitError
from kpukit.inference.model import Model
from kpukit.media.camera import to_frame
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import read_picture
from support.networks import keras, lenet, network, noise

L = keras.layers


def outputs(model, pictures, unseen, **options):
    """The kmodel, its outputs for `unseen`, and the float network's."""
    kmodel = Model(compile_network(model, pictures, **options))
    wanted = open_network(model).run(unseen / np.float32(255))
    return kmodel.kmodel, np.array([kmodel.run(picture) for picture in unseen]).reshape(wanted.shape), wanted


def relative_error(found, wanted):
    """For each channel of NCHW maps."""
    return np.sqrt(((found - wanted) ** 2).mean(axis=(0, 2, 3))) / wanted.std(axis=(0, 2, 3))


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_a_lenet_ends_in_cpu_layers(padding):
    kmodel, found, wanted = outputs(lenet(padding), noise((1, 32, 32), 64), noise((1, 32, 32), 8, seed=1))
    names = [layer.NAME for layer in kmodel.layers]
    assert (names.count("fully connected"), names[-1], kmodel.lost_activations) == (3, "softmax", [])
    np.testing.assert_allclose(np.log(found), np.log(wanted), atol=0.05)


def test_5x5_kernels_lose_no_more_than_others():
    model = network((16, 16, 1), L.Conv2D(6, 5, padding="same", activation="relu"), L.MaxPooling2D(), L.Conv2D(4, 5))
    _, found, wanted = outputs(model, noise((1, 16, 16), 64), noise((1, 16, 16), 8, seed=1))
    assert relative_error(found, wanted).max() < 0.03


def test_a_last_pool_too_small_for_the_kpu_runs_on_the_cpu():
    model = network((7, 7, 3), L.Conv2D(4, 3, padding="same"), L.LeakyReLU(0.1), L.MaxPooling2D())
    _, found, wanted = outputs(model, noise((3, 7, 7), 200), noise((3, 7, 7), 8, seed=1))
    assert (found - wanted).std() < 0.01 * wanted.std()


def test_quiet_dead_and_constant_channels_cost_nothing():
    model = network((16, 16, 3), L.Conv2D(6, 3, padding="same"), L.ReLU(), L.Conv2D(4, 1))
    (first, first_bias), (head, head_bias) = model.layers[0].get_weights(), model.layers[2].get_weights()
    inner, outer = np.array([1000, 1, 0.001, 1, 1e-20, 0]), np.array([100, 1, 0.01, 1])
    model.layers[0].set_weights([first * inner, np.array([*first_bias[:3] * inner[:3], 0.1, -5, 2])])
    model.layers[2].set_weights([head / np.where(inner < 1e-9, 1, inner)[:, None] * outer, head_bias + 30])
    _, found, wanted = outputs(model, noise((3, 16, 16), 64), noise((3, 16, 16), 8, seed=1))
    assert relative_error(found, wanted).max() < 0.03


def test_a_channel_that_never_fired_does_not_coarsen_its_neighbours():
    layers = L.Conv2D(3, 1, activation="relu"), L.DepthwiseConv2D(3, padding="same", use_bias=False), L.ReLU()
    model = network((16, 16, 3), *layers)
    model.set_weights([np.eye(3)[None, None], np.array([0, 0, -2]), abs(model.get_weights()[2])])
    _, found, wanted = outputs(model, noise((3, 16, 16), 64), noise((3, 16, 16), 8, seed=1))
    assert relative_error(found[:, :2], wanted[:, :2]).max() < 0.01


def test_a_class_missing_from_calibration_can_still_win():
    model = network((8, 8, 3), L.Conv2D(3, 1), L.GlobalAveragePooling2D(), L.Softmax())
    model.set_weights([(10 * np.eye(3) + 0.1)[None, None], np.zeros(3)])
    colours = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255], [128, 128, 255]])
    pictures = np.tile(colours[:, :, None, None], (8, 8))
    _, found, _ = outputs(model, pictures[:2], pictures[2:])
    assert found.argmax(axis=1).tolist() == [2, 2]


def test_nncase_leaves_no_file_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compile_network(network((8, 8, 3), L.Conv2D(2, 1)), noise((3, 8, 8), 1))
    assert not list(tmp_path.iterdir())


def test_output_ranges_get_all_the_levels_and_the_rest_saturates():
    model, pictures = network((16, 16, 3), L.Conv2D(2, 3, padding="same")), noise((3, 16, 16), 16)
    ranges = np.quantile(open_network(model).run(pictures / np.float32(255)), [0.4, 0.6], axis=(0, 2, 3)).T
    _, found, wanted = outputs(model, pictures, pictures, output_ranges=ranges)
    for channel, (low, high) in enumerate(ranges):
        assert len(np.unique(found[:, channel])) > 230
        np.testing.assert_allclose(found[:, channel], wanted[:, channel].clip(low, high), atol=0.02)


@pytest.mark.parametrize("shrink", [2, 4])
def test_a_shrinking_front_is_one_exact_kpu_layer_even_after_dark_calibration(shrink):
    model = network((240, 320, 3), L.Conv2D(3, 1, use_bias=False), L.AveragePooling2D(shrink))
    model.set_weights([np.eye(3)[None, None]])
    bright = np.random.default_rng(0).integers(0, 256, (1, 3, 240, 320), np.uint8)
    kmodel, found, wanted = outputs(model, bright // 8, bright)
    assert [layer.NAME for layer in kmodel.layers] == ["convolution", "dequantize by channel"]
    np.testing.assert_array_equal(np.rint(found * 255), np.floor(wanted * 255 + 1e-3))


def mobilenet(size, weights=None):
    """Keras's MobileNetV1 0.25, with ZeroPadding2D(1) before each stride."""
    stock = keras.applications.MobileNet((size, size, 3), 0.25, include_top=False, weights=weights)
    first = L.Conv2D(8, 3, 2, use_bias=False)
    rest = [L.ZeroPadding2D(1) if "pad" in layer.name else layer for layer in stock.layers[2:]]
    layers = [L.Rescaling(2, -1), L.ZeroPadding2D(1), first, *rest, L.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((size, size, 3)), *layers])
    first.set_weights(stock.layers[1].get_weights())
    return model


def test_imagenet_mobilenet_keeps_its_features(shared):
    model = mobilenet(128, str(shared / "weights" / "mobilenet_2_5_224_tf_no_top.h5"))
    paths = pictures_under(shared / "datasets" / "raccoon")[:56]
    pictures = np.array([to_frame(read_picture(path), (128, 128)).transpose(2, 0, 1) for path in paths])
    kmodel, found, wanted = outputs(model, pictures[:48], pictures[48:])
    assert len(kmodel.convolutions) == 28  # the rescaling, then each of MobileNet's own
    assert (found - wanted).std() < 0.12 * wanted.std()


def test_mobilenet_runs_wholly_on_the_kpu():
    model = mobilenet(128)
    for layer in model.layers:  # as it starts out, its signal fades to nothing
        if isinstance(layer, L.Conv2D | L.DepthwiseConv2D):
            inputs = np.prod(layer.kernel.shape[: 3 if isinstance(layer, L.Conv2D) else 2])
            layer.kernel.assign(layer.kernel / np.std(layer.kernel) * (2 / inputs) ** 0.5)
    kmodel, found, wanted = outputs(model, noise((3, 128, 128), 24), noise((3, 128, 128), 4, seed=1))
    assert [layer.NAME for layer in kmodel.layers[28:]] == ["dequantize by channel", "global average pool"]
    assert (found - wanted).std() < 0.05 * wanted.std()


@pytest.mark.parametrize(
    "pictures", [np.zeros((0, 3, 8, 8), np.uint8), np.zeros((1, 8, 8, 3), np.uint8), np.zeros((1, 3, 8, 8))]
)
def test_wrong_calibration_pictures_are_explained(pictures):
    with pytest.raises(KpukitError, match=r"uint8 of shape \(N, 3, 8, 8\)"):
        compile_network(network((8, 8, 3), L.Conv2D(2, 1)), pictures)
