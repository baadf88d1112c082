"""A chain must compute what the Keras network does, and a layer that cannot run must be named."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kpukit.compiler.networks import open_network
from kpukit.core.errors import KpukitError
from kpukit.kmodel.shapes import Pool
from support.networks import chain_output, keras, network, noise

L = keras.layers

BODIES = {
    "same": lambda: [L.Conv2D(4, 3, padding="same")],
    "valid": lambda: [L.Conv2D(3, 3, activation="relu")],
    "1x1": lambda: [L.Conv2D(5, 1, use_bias=False)],
    "2x2": lambda: [L.Conv2D(3, 2, padding="same")],
    "1x3": lambda: [L.Conv2D(3, (1, 3))],
    "5x5": lambda: [L.Conv2D(3, 5, padding="same")],
    "padded stride": lambda: [L.ZeroPadding2D(1), L.Conv2D(4, 3, 2)],
    "same stride": lambda: [L.Conv2D(4, 3, 2, "same")],
    "valid stride": lambda: [L.Conv2D(4, 3, 2)],
    "depthwise stride": lambda: [L.ZeroPadding2D(1), L.DepthwiseConv2D(3, 2)],
    "separable": lambda: [L.SeparableConv2D(4, 3, padding="same")],
    "norm": lambda: [L.BatchNormalization()],
    "rescale": lambda: [L.Rescaling(2, -1)],
    "relu6": lambda: [L.ReLU(6)],
    "leaky": lambda: [L.LeakyReLU(0.1)],
    "max": lambda: [L.MaxPooling2D()],
    "mean": lambda: [L.AveragePooling2D(2)],
    "max stride 1": lambda: [L.MaxPooling2D(2, 1, "same")],
    "mean stride 1": lambda: [L.AveragePooling2D(2, 1)],
    "idle": lambda: [L.SpatialDropout2D(0.5), L.RandomFlip()],
}
TAILS = {
    "none": lambda: [],
    "flatten": lambda: [L.Flatten(), L.Dense(6, "relu"), L.BatchNormalization(), L.Dense(3, "softmax")],
    "flat norm": lambda: [L.Flatten(), L.BatchNormalization(), L.Dense(3)],
    "average": lambda: [L.GlobalAveragePooling2D(), L.Softmax()],
    "mobilenet top": lambda: [L.GlobalAveragePooling2D(keepdims=True), L.Conv2D(3, 1), L.Reshape((3,)), L.Softmax()],
}


def assert_same(model):
    source = open_network(model)
    picture = noise(source.input, 1) / np.float32(255)
    np.testing.assert_allclose(chain_output(source.chain(), picture[0]), source.run(picture).ravel(), 1e-3, 1e-4)


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(list(BODIES)), min_size=2, max_size=5),
    st.sampled_from(list(TAILS)),
    st.sampled_from([(64, 48, 3), (64, 64, 1)]),
)
def test_random_networks_keep_their_meaning(bodies, tail, shape):
    halvings = sum(("stride" in name and name[-1] != "1") or name in ("max", "mean") for name in bodies)
    assume(
        halvings <= 3
        and not ("max stride 1" in bodies and {"valid", "1x3", "valid stride", "mean stride 1"} & {*bodies})
    )
    layers = [layer for name in bodies for layer in BODIES[name]()]
    assert_same(network(shape, L.Conv2D(3, 1), *layers, *TAILS[tail]()))


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [L.Conv2D(4, 3), L.Conv2D(4, 3), L.Conv2D(4, 3, padding="same")],
        lambda: [L.Rescaling(2, -1), L.Conv2D(4, 3, padding="same")],
        lambda: [L.Rescaling(2, -1), L.Conv2D(4, 5, padding="same"), L.ReLU(), L.Conv2D(4, 5), L.MaxPooling2D()],
        lambda: [L.Conv2D(2, 3), L.ZeroPadding2D(1), L.Conv2D(4, 5), L.Conv2D(4, 5, 2, "same")],
        lambda: [L.Rescaling(2, -1), L.Conv2D(12, 3, 2, "same"), L.Conv2D(48, 3)],
        lambda: [L.Resizing(16, 16), L.Rescaling(2, -1), L.Flatten(), L.ActivityRegularization(), L.Dense(2)],
        lambda: [L.Normalization(mean=[0.4, 0.5, 0.6], variance=[0.1, 0.2, 0.3]), L.Conv2D(4, 3)],
        lambda: [L.AveragePooling2D(4), L.Conv2D(4, 1)],
        lambda: [L.Conv2D(4, 1), L.MaxPooling2D(4), L.Conv2D(4, 1), L.MaxPooling2D(), L.Flatten(), L.Dense(2)],
        lambda: [L.Conv2D(4, 1), L.MaxPooling2D(4), L.Conv2D(4, 3, 2, "same")],
        lambda: [keras.Sequential([L.Conv2D(12, 1), L.ReLU()]), L.Reshape((16, 16, 2, 6))],
    ],
)
def test_awkward_networks_keep_their_meaning(layers):
    assert_same(network((16, 16, 3), *layers()))


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [L.MaxPooling2D(3, 2)],
        lambda: [L.MaxPooling2D(3, 1), L.MaxPooling2D(3, 2)],
        lambda: [L.MaxPooling2D(3, 2, "same")],
        lambda: [L.ReLU(), L.MaxPooling2D(3, 1, "same")],
        lambda: [L.ReLU(), L.ZeroPadding2D(1), L.MaxPooling2D(3, 2)],
        lambda: [L.AveragePooling2D(3, 2)],
        lambda: [L.ZeroPadding2D(1), L.AveragePooling2D(3, 1)],
    ],
)
def test_3x3_pools_keep_their_meaning(layers):
    assert_same(network((16, 20, 3), L.Conv2D(4, 1), *layers(), L.Conv2D(2, 3, padding="same")))


@pytest.mark.parametrize("padding", [((1, 1), (1, 1)), ((0, 1), (0, 1))])
def test_mobilenet_v2s_front_finds_room_at_the_cameras_size(padding):
    first = L.Rescaling(2, -1), L.ZeroPadding2D(padding), L.Conv2D(8, 3, 2)
    block = L.Conv2D(48, 1), L.ReLU(6), L.ZeroPadding2D(padding), L.DepthwiseConv2D(3, 2), L.ReLU(6), L.Conv2D(8, 1)
    assert_same(network((240, 320, 3), *first, *block))


def test_preprocessing_written_as_arithmetic():
    inputs = keras.Input((8, 8, 3))
    assert_same(keras.Model(inputs, L.Conv2D(2, 3)(keras.applications.mobilenet.preprocess_input(inputs * 255))))


@pytest.mark.parametrize("front", [lambda: [], lambda: [L.Reshape((8, 12, 1)), L.Conv2D(4, 3)]])
def test_a_grey_input_needs_no_channel_axis(front):
    assert_same(network((8, 12), *front(), L.Flatten(), L.Dense(3)))


def test_a_wide_first_layer_is_never_held_at_full_size():
    model = network((224, 224, 3), L.Conv2D(24, 3, 2, "same"), L.ReLU(6), L.DepthwiseConv2D(3, padding="same"))
    assert [shape.output for shape in open_network(model).chain().shapes()[:2]] == [(12, 224, 224), (24, 112, 112)]


def test_a_later_unpadded_layer_keeps_its_own_weights():
    model = network((8, 8, 3), L.Conv2D(16, 1), L.Conv2D(64, 3))
    assert open_network(model).chain().stages[1].weights.shape == (64, 16, 3, 3)


def test_a_last_sigmoid_scores_both_classes():
    source = open_network(network((8, 8, 3), L.Conv2D(2, 1), L.Flatten(), L.Dense(1, "sigmoid")))
    picture = noise(source.input, 1) / np.float32(255)
    score = source.run(picture).item()
    np.testing.assert_allclose(chain_output(source.chain(), picture[0]), [1 - score, score], 1e-4)


def test_a_depthwise_stride_costs_no_extra_layer():
    model = network((16, 16, 3), L.ZeroPadding2D(1), L.DepthwiseConv2D(3, 2), L.ReLU(), L.Conv2D(4, 1))
    assert [shape.pool for shape in open_network(model).chain().shapes()] == [Pool.NONE, Pool.TOP_LEFT_2]


@pytest.mark.parametrize(
    ("shape", "layers", "advice"),
    [
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 7, **n)], "two 3×3 layers"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 3, dilation_rate=2, **n)], "dilated"),
        ((8, 8, 3), lambda **n: [L.DepthwiseConv2D(3, depth_multiplier=2, **n)], "multiplier 1"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 3, activation="tanh", **n)], "Use ReLU"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 3, activation="sigmoid", **n)], "Use ReLU"),
        ((9, 8, 3), lambda **n: [L.Conv2D(4, 3, 2, "same", **n)], "MaxPooling2D"),
        ((9, 9, 3), lambda **n: [L.Conv2D(4, 1), L.MaxPooling2D(padding="same", **n)], "padding='valid'"),
        ((12, 12, 3), lambda **n: [L.Conv2D(4, 1), L.MaxPooling2D(3, **n)], "2×2 or 4×4"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 1), L.MaxPooling2D(3, 1, "same", **n)], "ReLU directly before"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 1), L.AveragePooling2D(3, 1, "same", **n)], "padding='valid'"),
        ((8, 8, 3), lambda **n: [L.ZeroPadding2D(2), L.Conv2D(4, 3, **n)], "at most 1"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 1), L.UpSampling2D(**n)], "fewer strides"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 1), L.GlobalMaxPooling2D(**n)], "GlobalAveragePooling2D"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 1), L.Softmax(**n)], "Flatten before it"),
        ((8, 8, 3), lambda **n: [L.Conv2D(33, 1), L.Conv2D(4, 5, **n)], "up to 32 channels"),
        ((8, 8, 3), lambda **n: [L.RandomCrop(6, 6, **n), L.Conv2D(4, 1)], "give the Input that size"),
        ((8, 8), lambda **n: [L.Dense(2, **n)], "Flatten before it"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 1, **n), L.MaxPooling2D(4), L.Conv2D(4, 1)], "4x4"),
        ((4, 4, 3), lambda **n: [L.Conv2D(512, 1), L.Conv2D(512, 3, padding="same", **n)], "86 loads"),
        ((240, 320, 3), lambda **n: [L.Conv2D(4, 1, **n)], "stride 2"),
        ((64, 64, 3), lambda **n: [L.Conv2D(8, 1), L.Flatten(), L.Dense(64, **n)], "GlobalAveragePooling2D"),
        ((8, 8, 3), lambda **n: [L.Conv2D(4, 1, bias_initializer=keras.initializers.Constant(np.nan), **n)], "NaN"),
    ],
)
def test_a_refusal_names_the_layer_and_what_to_use(shape, layers, advice):
    with pytest.raises(KpukitError, match=f"'culprit'.*{advice}"):
        open_network(keras.Sequential([keras.Input(shape), *layers(name="culprit")])).chain()


@pytest.mark.parametrize("shape", [(None, None, 3), (784,), (8, 8, 4)])
def test_the_input_must_be_a_picture(shape):
    with pytest.raises(KpukitError, match="'input'"):
        open_network(keras.Sequential([keras.Input(shape), L.Dense(2)])).chain()
