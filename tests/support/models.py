"""Small kmodels built by hand, which find pure red, green and blue. They need neither nncase nor ../shared."""

from functools import cache

import numpy as np

from kpukit.core.card import Card, centre_crop
from kpukit.kmodel.card import with_card
from kpukit.kmodel.layers import Convolution, GlobalAveragePool, Softmax
from kpukit.kmodel.registers import Activation, BatchNorm, Registers
from kpukit.kmodel.shapes import ConvShape, Pool, Shape
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write, write_chain

LABELS = ("red", "green", "blue")
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def relu():
    """The identity from 0 to 255 in steps of 1024, laid out as the vendor's compilers do."""
    start = np.array([-(2**35), 0, *range(2**35 - 15, 2**35 - 1)])
    return Activation(start, np.eye(16, dtype=np.int64)[1], np.full(16, 10), np.zeros(16, np.int64))


def convolution(source, weights, *, gain=1.0, bias=0.0, pool=Pool.NONE):
    """`clamp(gain * (weights . x) + bias)` on a map of shape `source`, for whole `weights` from -128 to 127."""
    weights = np.asarray(weights)
    if weights.ndim == 2:
        weights = weights[:, :, None, None]
    shape = ConvShape(source, len(weights), weights.shape[-1], pool=pool)
    each = np.ones(len(weights), np.int64)
    norm = BatchNorm(each * round(gain * 2**20), np.rint(each * np.asarray(bias) * 1024).astype(np.int64), each * 10)
    return Convolution(Registers.for_shape(shape, arg_x=-128), (weights + 128).astype(np.uint8), norm, relu())


def _colourfulness(source, pools):
    """Layers giving, for each cell, how much of it is pure red, green and blue."""
    layers = [convolution(source, 2 * np.eye(3, dtype=int) - 1, pool=pools[0])]
    for pool in pools[1:]:
        layers.append(convolution(layers[-1].shape.output, np.eye(3, dtype=int), pool=pool))
    return layers


@cache
def detector(labels=LABELS, *, anchors=5, cell=16, input_size=(320, 240), per_channel=True):
    """Gives a box for each grid cell that is over half filled with one colour; see `squares`.

    The box is the cell itself, and its score rises with the filling. Classes past the third are never found.
    `cell` is 8, 16 or 32 input pixels. Another `input_size` takes the middle of the frame.
    """
    pools = {8: [Pool.MEAN_4, Pool.MEAN_2], 16: [Pool.MEAN_4] * 2, 32: [Pool.MEAN_4, Pool.MEAN_4, Pool.MEAN_2]}[cell]
    layers = _colourfulness(Shape(3, *input_size[::-1]), pools)
    # One step of the output is 1/16, and 128 stands for zero.
    weights, bias = np.zeros((anchors, 5 + len(labels), 3), int), np.full((anchors, 5 + len(labels)), 128)
    bias[:, 4] = 0
    weights[0, 4] = 1
    weights[0, 5:8] = np.eye(3, dtype=int)[: len(labels)]
    layers.append(convolution(layers[-1].shape.output, weights.reshape(-1, 3), bias=bias.ravel()))
    scale = np.full(bias.size, 1 / 16) if per_channel else 1 / 16
    sizes = tuple((1.0 + index, 1.0 + index) for index in range(anchors))
    card = Card("detector", labels, input_size, sizes, crop=centre_crop(input_size))
    return with_card(write_chain(layers, scale, -8.0), card)


@cache
def classifier(labels=(*LABELS, "nothing"), *, input_size=(320, 240)):
    """Names the colour that covers most of what it sees, or its fourth label if none covers a twentieth."""
    layers = _colourfulness(Shape(3, *input_size[::-1]), [Pool.MEAN_4, Pool.MEAN_2])
    bias = 12 * (np.arange(len(labels)) == 3)
    layers.append(convolution(layers[-1].shape.output, np.eye(len(labels), 3, dtype=int), bias=bias))
    card = Card("classifier", labels, input_size, crop=centre_crop(input_size))
    return with_card(write(classifying(layers, 0.25, 0.0)), card)


def classifying(convolutions, scale, bias):
    """The layers of a chain that ends by averaging each channel and taking the softmax."""
    layers = parse(write_chain(convolutions, scale, bias)).layers
    floats, (channels, height, width) = layers[-1].target, convolutions[-1].shape.output
    return [*layers, GlobalAveragePool(floats, 0, height * width, channels), Softmax(0, floats, channels)]


def squares(*marks, size=(320, 240), side=16):
    """A grey RGB picture with a square for each (colour, x, y). On multiples of 16, `detector()` boxes each exactly."""
    picture = np.full((size[1], size[0], 3), 114, np.uint8)
    for colour, x, y in marks:
        picture[y : y + side, x : x + side] = COLOURS[colour]
    return picture


def crowd(count):
    """So many small squares, in rows of ten."""
    return squares(*((LABELS[n % 3], 32 * (n % 10), 32 * (n // 10)) for n in range(count)))
