"""The KPU's arithmetic for one convolution, written plainly in 64-bit integers. This is the specification."""

from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kpukit.kmodel.convolution import Convolution
from kpukit.kmodel.registers import Activation, BatchNorm
from kpukit.kmodel.shapes import Pool

Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

MAX_POOLS = (Pool.MAX_2, Pool.MAX_4, Pool.MAX_2_STRIDE_1)
MEAN_POOLS = (Pool.MEAN_2, Pool.MEAN_4, Pool.MEAN_2_STRIDE_1)


def convolve(layer: Convolution, source: Bytes) -> Bytes:
    """One layer's output from its input, both as channels, height, width."""
    normalised = normalise(layer.batch_norm, sums(layer, source))
    activated = activate(layer.activation, normalised)
    return pool(activated, layer.shape.pool)


def sums(layer: Convolution, source: Bytes) -> Integers:
    """Each window's sum of products, with the three terms that take away the zero points of inputs and weights."""
    registers, kernel = layer.registers, layer.shape.kernel
    edge = (kernel // 2, kernel // 2)
    padded = np.pad(source, ((0, 0), edge, edge), constant_values=registers.pad_value)

    # Floats are for BLAS, and are exact here: no sum can reach 2**53.
    windows = sliding_window_view(padded.astype(np.float64), (kernel, kernel), axis=(1, 2))
    weights = layer.weights.astype(np.float64)
    if registers.depthwise:
        products = np.einsum("chwij,cij->chw", windows, weights[:, 0])
        input_sums = windows.sum(axis=(3, 4))
    else:
        products = np.tensordot(weights, windows, ((1, 2, 3), (0, 3, 4)))
        input_sums = windows.sum(axis=(0, 3, 4))
    weight_sums = weights.sum(axis=(1, 2, 3)).astype(np.int64)

    input_term = (registers.arg_x * input_sums.astype(np.int64)) >> registers.shr_x
    weight_term = (registers.arg_w * _by_channel(weight_sums)) >> registers.shr_w
    constant_term = registers.arg_add * weights.shape[1]
    return products.astype(np.int64) + input_term + weight_term + constant_term


def normalise(norm: BatchNorm, values: Integers) -> Integers:
    """Batch norm: multiply, shift and add, by each channel's own numbers."""
    scaled = (values * _by_channel(norm.mul)) >> _by_channel(norm.shift)
    return scaled + _by_channel(norm.add)


def activate(table: Activation, values: Integers) -> Bytes:
    """Put each value through the last of the table's straight pieces that starts below it, rounding half to even."""
    lowest_from_here = np.minimum.accumulate(table.start[::-1])[::-1]  # so that unsorted starts also work
    starts_below = np.searchsorted(lowest_from_here, values)
    segment = np.maximum(starts_below - 1, 0)
    product = (values - table.start[segment]) * table.mul[segment]
    shift = table.shift[segment]

    whole = product >> shift
    remainder = product - (whole << shift)
    half = 1 << np.maximum(shift - 1, 0)
    is_odd = (whole & 1) == 1
    rounds = (remainder > half) | ((remainder == half) & is_odd)
    rounded = whole + np.where(rounds, np.sign(product), 0)

    outputs = rounded + table.bias[segment]
    return outputs.clip(0, 255).astype(np.uint8)


def pool(maps: Bytes, kind: Pool) -> Bytes:
    """Pool each channel. A pool of stride 1 repeats the last row and column, so that the size is kept."""
    stride = kind.stride
    height = maps.shape[1] // stride
    width = maps.shape[2] // stride
    if stride < kind.window:
        maps = np.pad(maps, ((0, 0), (0, 1), (0, 1)), mode="edge")

    def combined(values: np.ndarray, combine: np.ufunc) -> np.ndarray:
        offsets = range(kind.window)
        rows = reduce(combine, [values[:, y::stride][:, :height] for y in offsets])
        return reduce(combine, [rows[:, :, x::stride][:, :, :width] for x in offsets])

    if kind in MAX_POOLS:
        return combined(maps, np.maximum)
    if kind in MEAN_POOLS:
        totals = combined(maps.astype(np.uint16), np.add)
        return (totals // kind.window**2).astype(np.uint8)
    picked = maps[:, ::stride, first_column(kind) :: stride]
    return picked[:, :height, :width]


def first_column(kind: Pool) -> int:
    """Which column of each window is kept by a pool that only picks."""
    return 1 if kind == Pool.TOP_RIGHT_2 else 0


def _by_channel(values: Integers) -> Integers:
    """A number for each channel, shaped to go with maps of channels, height, width."""
    return values[:, None, None]
