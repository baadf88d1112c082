"""Networks with skip connections: their chains must be exact, and their kmodels close."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit import compile_network
from kpukit.compiler.networks import open_network
from kpukit.core.errors import KpukitError
from kpukit.inference.model import Model
from support.networks import chain_output, keras, lively, network, noise

L = keras.layers


def convolution(x, channels=None, activation=None, kernel=3, stride=1):
    return L.Conv2D(channels or x.shape[-1], kernel, stride, "same", activation=activation)(x)


def inverted(x):
    wide = L.ReLU(6)(L.BatchNormalization()(convolution(x, 12, kernel=1)))
    wide = L.DepthwiseConv2D(3, padding="same", activation="relu6")(wide)
    return L.Add()([x, convolution(wide, x.shape[-1], kernel=1)])


def projected(x):
    main = convolution(convolution(x, 6, "relu", stride=2))
    return L.ReLU()(L.Add()([main, L.BatchNormalization()(convolution(x, 6, kernel=1, stride=2))]))


def overlapping(x):
    first = convolution(x, 2, "relu")
    return L.Concatenate()([x, first, convolution(first, 3, "leaky_relu")])


BLOCKS = {
    "inverted": inverted,
    "residual": lambda x: L.ReLU()(x + convolution(convolution(x, 5, "relu"), x.shape[-1])),
    "projected": projected,
    "activated first": lambda x: x + convolution(L.ReLU()(L.BatchNormalization()(x))),
    "activated last": lambda x: x + convolution(convolution(x, 2, "leaky_relu", 1), x.shape[-1], "leaky_relu"),
    "dense": lambda x: L.Concatenate()([x, convolution(x, 2, "relu")]),
    "two activations": lambda x: L.Concatenate()([convolution(x, 2, "relu6", 1), convolution(x, 3, "leaky_relu")]),
    "pooled": lambda x: L.MaxPooling2D()(convolution(x)) + L.MaxPooling2D()(x),
    "unpadded": lambda x: L.Conv2D(3, 3)(x) + L.Conv2D(3, 3)(convolution(x, 2, "relu")),
    "nested": lambda x: x + convolution(inverted(convolution(x, 3, "relu")), x.shape[-1]),
    "overlapping": overlapping,
    "doubled": lambda x: x + x,
}


def made_of(names):
    picture = keras.Input((32, 40, 3))
    x = convolution(picture, 4)
    for name in names:
        x = BLOCKS[name](x)
    return lively(keras.Model(picture, convolution(x, 3)))


def assert_exact(model):
    source = open_network(model)
    picture = noise(source.input, 1) / np.float32(255)
    np.testing.assert_allclose(chain_output(source.chain(), picture[0]), source.run(picture).ravel(), 1e-3, 1e-3)


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block_keeps_its_meaning(name):
    assert_exact(made_of([name]))


@settings(max_examples=5)
@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=2, max_size=3, unique=True))
def test_blocks_in_a_row_keep_their_meaning(names):
    assert_exact(made_of(names))


def test_mobilenet_v2s_block_costs_channels_and_no_layers():
    shapes = open_network(made_of(["inverted"])).chain().shapes()[1:-1]
    layers = [(shape.out_channels, shape.kernel, shape.depthwise) for shape in shapes]
    assert layers == [(12 + 4, 1, False), (12 + 4, 3, True), (4, 1, False)]


def test_a_linear_1x1_layer_is_folded_into_the_next():
    picture = keras.Input((8, 8, 3))
    narrow = convolution(convolution(inverted(picture), 8, "relu"), 4, kernel=1)
    model = lively(keras.Model(picture, convolution(narrow, 10, "relu", 1)))
    assert [shape.out_channels for shape in open_network(model).chain().shapes()[-2:]] == [8, 10]
    assert_exact(model)


def test_the_kmodel_has_no_cpu_layer_and_agrees_with_float():
    model = made_of(["inverted", "dense", "projected", "activated last", "two activations"])
    kmodel = Model(compile_network(model, noise((3, 32, 40), 32)))
    unseen = noise((3, 32, 40), 4, seed=1)
    wanted = open_network(model).outputs(unseen, 1, 0)
    found = np.array([kmodel.run(picture) for picture in unseen])
    assert len(kmodel.kmodel.layers) == len(kmodel.kmodel.convolutions) + 1
    assert np.sqrt(np.mean((found - wanted) ** 2)) < 0.04 * wanted.std()


def test_a_last_layer_of_1280_channels_runs_in_two_parts():
    model = network((4, 4, 3), L.Conv2D(4, 1), L.Conv2D(1280, 1), L.ReLU(6), L.GlobalAveragePooling2D())
    pictures = noise((3, 4, 4), 32)
    kmodel = Model(compile_network(model, pictures))
    assert [layer.shape.out_channels for layer in kmodel.kmodel.convolutions] == [4, 640, 640]
    wanted = open_network(model).outputs(pictures[:1], 1, 0)
    np.testing.assert_allclose(kmodel.run(pictures[0]).ravel(), wanted[0], atol=0.02)


@pytest.mark.parametrize(
    ("join", "reason"),
    [
        (lambda x, **n: L.Multiply(**n)([x, convolution(x)]), "joins maps by Multiply"),
        (lambda x, **n: L.Concatenate(axis=1, **n)([x, x]), "along the channels"),
        (lambda x, **n: L.Add(**n)([x, convolution(x, 1)]), "different shapes"),
        (lambda x, **n: L.Add(**n)([L.MaxPooling2D()(x), convolution(x, stride=2)]), "pool in different ways"),
        (lambda x, **n: L.Add(**n)([L.Flatten()(x), L.Flatten()(x)]), "rows of values"),
        (lambda x, **n: L.Concatenate(**n)([x, convolution(x, 1022)]), "1025 channels together"),
        (lambda x, **n: [L.ReLU(**n)(x), L.ReLU(**n | {"name": "culprit2"})(x)], "2 outputs"),
    ],
)
def test_other_joins_are_refused_by_name(join, reason):
    picture = keras.Input((8, 8, 3))
    with pytest.raises(KpukitError, match=f"'culprit2?'.*{reason}"):
        open_network(keras.Model(picture, join(picture, name="culprit"))).chain()
