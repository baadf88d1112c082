"""The last bits of floats: against exact fractions, and against what the real firmware's machine code gave."""

import random
import zlib
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kpukit.inference import cpu
from kpukit.inference.floats import exp, fused_sum, multiply_add
from kpukit.kmodel import layers as kinds

OUT = 1 << 20
BYTES = np.arange(256, dtype=np.uint8)
floats = st.floats(-(2.0**60), 2.0**60, width=32)


def nearest_float32(exact):
    """A tie goes to the even one."""
    guess = np.float32(float(exact))
    candidates = [np.nextafter(guess, np.float32(-np.inf)), guess, np.nextafter(guess, np.float32(np.inf))]
    return min(candidates, key=lambda each: (abs(Fraction(float(each)) - exact), each.view(np.uint32) & 1))


def exact_multiply_add(a, b, c):
    return nearest_float32(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))


@given(floats, floats)
@example(1 + 2.0**-23, 2.0**-60)  # 3 times this scale is a tie, which a bias too small for float64 must break
@example(1 + 2.0**-23, -(2.0**-60))
@example(2.0**-149, -(2.0**-126))
def test_dequantize_is_rounded_once_for_every_byte(scale, bias):
    expected = [exact_multiply_add(byte, scale, bias) for byte in BYTES]
    by_channel = kinds.ChannelDequantize(0, OUT, 1, 256, np.float32([scale, bias]).tobytes())
    for layer in (kinds.Dequantize(0, OUT, 256, scale, bias), by_channel):
        assert cpu.compute(layer, [BYTES.reshape(1, 1, -1)]).ravel().tolist() == expected


@given(floats, floats, floats)
@example(2.0**-75 * (1 - 2.0**-23), 2.0**-75 * (1 + 2.0**-23), 2.0**-127 + 2.0**-149)  # just short of a subnormal tie
@example(1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80)
def test_multiply_add_is_rounded_once(a, b, c):
    assert multiply_add(np.float32([a]), b, c) == exact_multiply_add(a, b, c)


def test_what_is_not_finite_passes_through():
    result = multiply_add(np.float32([np.inf, np.nan, 3e38, 0]), 2, 1)
    np.testing.assert_array_equal(result, [np.inf, np.nan, np.inf, 1])
    np.testing.assert_array_equal(exp(np.float32([np.inf, np.nan, -np.inf, 0])), [np.inf, np.nan, 0, 1])


@given(st.integers(0, 999))
def test_a_fused_sum_is_a_multiply_add_for_each_row(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 20, 5)).astype(np.float32)
    expected = np.zeros(5, np.float32)
    for a, b in zip(first, second, strict=True):
        expected = multiply_add(a, b, expected)
    np.testing.assert_array_equal(fused_sum(first.astype(np.float64) * second), expected)


def test_exp_is_within_one_unit_in_the_last_place():
    values = np.linspace(-104, 88.7, 50_000, dtype=np.float32)
    np.testing.assert_array_max_ulp(exp(values), np.exp(values.astype(np.float64)).astype(np.float32), 1)


def noise(count, largest=8):
    generator = random.Random(count)
    return np.float32([largest * (2 * generator.random() - 1) for _ in range(count)])


# Each CRC is of the output that `ai_step` in MaixPy v0.6.2_84 gave, when it was run on an emulated RISC-V core.
MEASURED = [
    (kinds.Dequantize(0, OUT, 256, 0.0731, -9.417), BYTES, 0x840C4441),
    (kinds.ChannelDequantize(0, OUT, 8, 32, noise(16).tobytes()), BYTES, 0xF1328F29),
    (kinds.Quantize(0, OUT, 999, 0.0531, -6.2), noise(999), 0x9E3E15A8),
    (kinds.GlobalAveragePool(0, OUT, 49, 40), noise(1960), 0xA2E95A3F),
    (kinds.AveragePool(0, OUT, 9, 9, 4, 5, 5, 4, 3, 3, 2, 2, 1, 1), noise(324), 0x501C80E2),
    (kinds.L2Normalize(0, OUT, 128), noise(128), 0xBCE87C48),
    (kinds.Softmax(0, OUT, 1000), noise(1000), 0xC914397F),
    (kinds.Logistic(0, OUT, 2000), noise(2000), 0xE2EA7E65),
    (kinds.Logistic(0, OUT, 2000), noise(2000, largest=120), 0x53F09636),
    (kinds.FullyConnected(0, OUT, 64, 30, 0, noise(65 * 30).tobytes()), noise(64), 0xEE903D39),
    (kinds.FullyConnected(0, OUT, 63, 30, 0, noise(64 * 30).tobytes()), noise(63), 0x91CD1AE9),
]


@pytest.mark.parametrize(("layer", "source", "crc"), MEASURED, ids=[case[0].NAME for case in MEASURED])
def test_a_layer_gives_the_firmwares_very_bits(layer, source, crc):
    result = cpu.compute(layer, [source.reshape(layer.reads()[0].shape)])
    assert zlib.crc32(result.tobytes()) == crc
