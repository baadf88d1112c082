"""The fast convolution against the plain one, and the plain one against sums done by hand."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.inference import exact, fast
from kpukit.inference.staircase import staircase
from kpukit.kmodel.layers import Convolution
from kpukit.kmodel.registers import Activation, BatchNorm, Registers
from kpukit.kmodel.shapes import ConvShape, Pool, Shape
from support.models import convolution, relu


def random_table(rng, unit):
    """Up to sixteen pieces of about `unit` values an output step: rising, or with jumps either way."""
    start = np.append(-(2**35), np.sort(rng.integers(-100 * unit, 260 * unit, 15)))
    if rng.random() < 0.2:
        rng.shuffle(start[1:])
    shift = np.full(16, int(np.log2(unit)) + rng.integers(0, 13))
    mul = np.rint(2.0**shift / unit * rng.choice([0, 0.1, 1, 1, 2], 16)).astype(np.int64)
    mul[0] = 0
    bias = rng.integers(0, 256, 16)
    if rng.random() < 0.6:
        rises = np.ceil(np.diff(start) * mul[:-1] / 2.0 ** shift[:-1])
        bias = np.append(0, rises.cumsum()).clip(0, 255).astype(np.int64)
    return Activation(start, mul, shift, bias)


def random_layer(rng, shape, source, *, zero_point=None, weights=None):
    """A layer whose batch norm spreads this `source` over the whole activation table."""
    top = 256**shape.weight_bytes
    if weights is None:
        weights = rng.integers(0, top, shape.weights).astype(f"u{shape.weight_bytes}")
    shr_x, shr_w = rng.integers(0, 8, 2).tolist()
    registers = Registers.for_shape(
        shape,
        pad_value=int(rng.integers(256)),
        arg_x=-int((rng.integers(top) if zero_point is None else zero_point) * 2**shr_x),
        shr_x=shr_x,
        arg_w=-int(rng.integers(256 << shr_w)),
        shr_w=shr_w,
        arg_add=int(rng.integers(-(2**16), 2**16)),
    )
    unit = int(rng.choice([1, 7, 1024, 2**20]))
    zeros = np.zeros(shape.out_channels, np.int64)
    layer = Convolution(registers, weights, BatchNorm(zeros, zeros, zeros), random_table(rng, unit))
    sums = exact.sums(layer, source)
    ratio = rng.choice([-1, 1], len(zeros)) * 80 * unit / (sums.std((1, 2)) + 100)
    shift = np.minimum(15, np.log2(2**22 / abs(ratio)).astype(np.int64))
    mul = np.rint(ratio * 2.0**shift).astype(np.int64)
    add = (100 * unit - sums.mean((1, 2)) * mul / 2.0**shift).clip(-(2**31), 2**31 - 1).astype(np.int64)
    return replace(layer, batch_norm=BatchNorm(mul, add, shift))


@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**32),
    source=st.builds(Shape, st.integers(1, 12), st.integers(4, 21), st.integers(4, 70)),
    channels=st.integers(1, 12),
    kernel=st.sampled_from([1, 3]),
    depthwise=st.booleans(),
    pool=st.sampled_from(Pool),
    weight_bytes=st.sampled_from([1, 1, 2]),
)
def test_fast_equals_exact(seed, source, channels, kernel, depthwise, pool, weight_bytes):
    rng = np.random.default_rng(seed)
    shape = ConvShape(source, source.channels if depthwise else channels, kernel, depthwise, pool, weight_bytes)
    pixels = rng.integers(0, 256, source, np.uint8)
    layer = random_layer(rng, shape, pixels)
    np.testing.assert_array_equal(fast.prepare(layer)(pixels), exact.convolve(layer, pixels))


@pytest.mark.parametrize("pool", Pool)
def test_a_layer_that_keeps_its_channels_apart_equals_exact(pool):
    rng = np.random.default_rng(pool)
    shape, pixels = ConvShape(Shape(3, 9, 14), 3, 1, pool=pool), rng.integers(0, 256, (3, 9, 14), np.uint8)
    weights = np.uint8(100 + np.diag([155, -100, 7]))[:, :, None, None]
    layer = random_layer(rng, shape, pixels, zero_point=100, weights=weights)
    np.testing.assert_array_equal(fast.prepare(layer)(pixels), exact.convolve(layer, pixels))


@pytest.mark.parametrize("channels", [28, 29, 1024])  # 28 is the most whose sums fit in float32 at the extreme
@pytest.mark.parametrize(("weight", "zero_point"), [(255, 0), (0, 255)])
def test_sums_at_their_extremes_lose_no_bit(channels, weight, zero_point):
    """The output is the sum itself less a constant, so an error of one would show."""
    rng = np.random.default_rng(channels)
    shape = ConvShape(Shape(channels, 6, 6), 2)
    registers = Registers.for_shape(shape, pad_value=255, arg_x=-zero_point)
    weights = np.full(shape.weights, weight, np.uint8)
    weights[:, 0] = abs(zero_point - 1)
    pixels = np.full(shape.input, 255, np.uint8)
    pixels[0] -= rng.integers(0, 12, (6, 6), np.uint8)
    extreme = 9 * 255 * ((channels - 1) * 255 + 1) * (-1 if zero_point else 1)
    norm = BatchNorm(np.array([1, -1]), np.array([128 - extreme, 128 + extreme]), np.array([0, 0]))
    layer = Convolution(registers, weights, norm, replace(relu(), shift=np.zeros(16, np.int64)))
    result = fast.prepare(layer)(pixels)

    shortfall = np.lib.stride_tricks.sliding_window_view(np.pad(255 - pixels[0], 1), (3, 3)).sum((2, 3), dtype=int)
    assert not isinstance(fast.prepare(layer), partial)
    np.testing.assert_array_equal(result[1 if zero_point else 0], 128 - shortfall)
    np.testing.assert_array_equal(result, exact.convolve(layer, pixels))


def test_layers_that_no_compiler_writes_take_the_plain_way():
    rng = np.random.default_rng(0)
    shape, pixels = ConvShape(Shape(3, 8, 8), 4), rng.integers(0, 256, (3, 8, 8), np.uint8)
    layer = random_layer(rng, shape, pixels)
    half_zero_point = replace(layer, registers=replace(layer.registers, arg_x=-255, shr_x=1))
    falling = replace(layer, activation=replace(layer.activation, mul=-layer.activation.mul))
    assert [isinstance(fast.prepare(each), partial) for each in (layer, half_zero_point, falling)] == [
        False,
        True,
        True,
    ]


@given(seed=st.integers(0, 2**32), unit=st.sampled_from([1, 3, 100]))
def test_the_staircase_has_every_step(seed, unit):
    table = random_table(np.random.default_rng(seed), unit)
    values = np.arange(-120 * unit, 400 * unit)
    steps, levels = staircase(table, values[0], values[-1])
    np.testing.assert_array_equal(levels[steps.searchsorted(values, "right")], exact.activate(table, values))


def test_activation_rounds_half_to_even_and_clamps():
    values = np.array([-5000, 0, 511, 512, 513, 1536, 2560, 2561, 300_000])
    assert exact.activate(relu(), values).tolist() == [0, 0, 0, 0, 1, 2, 2, 3, 255]


def test_a_negative_product_rounds_away_as_nncase_has_it():
    falling = replace(relu(), mul=-relu().mul, bias=np.full(16, 100))
    assert exact.activate(falling, np.array([256, 768, 1024])).tolist() == [98, 99, 99]


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (Pool.MAX_2, [[5, 7], [13, 15]]),
        (Pool.MEAN_2, [[2, 4], [10, 12]]),
        (Pool.MAX_4, [[15]]),
        (Pool.MEAN_4, [[7]]),
        (Pool.TOP_LEFT_2, [[0, 2], [8, 10]]),
        (Pool.TOP_RIGHT_2, [[1, 3], [9, 11]]),
        (Pool.TOP_LEFT_4, [[0]]),
        (Pool.MEAN_2_STRIDE_1, [[2, 3, 4, 5], [6, 7, 8, 9], [10, 11, 12, 13], [12, 13, 14, 15]]),
        (Pool.MAX_2_STRIDE_1, [[5, 6, 7, 7], [9, 10, 11, 11], [13, 14, 15, 15], [13, 14, 15, 15]]),
    ],
)
def test_each_pool(pool, expected):
    pixels = np.arange(16, dtype=np.uint8).reshape(1, 4, 4)
    assert exact.convolve(convolution(Shape(1, 4, 4), [[1]], pool=pool), pixels)[0].tolist() == expected
