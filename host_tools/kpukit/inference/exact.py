"""The KPU's arithmetic for one convolution, written plainly in 64-bit integers. This is the specification."""

from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kpukit.kmodel.layers import Convolution
from kpukit.kmodel.registers import Activation
from kpukit.kmodel.shapes import Pool

Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

MAX_POOLS = (Pool.MAX_2, Pool.MAX_4, Pool.MAX_2_STRIDE_1)
MEAN_POOLS = (Pool.MEAN_2, Pool.MEAN_4, Pool.MEAN_2_STRIDE_1)


def convolve(layer: Convolution, source: Bytes) -> Bytes:
    norm = layer.batch_norm
    mul, shift, add = (column[:, None, None] for column in (norm.mul, norm.shift, norm.add))
    return pool(activate(layer.activation, (sums(layer, source) * mul >> shift) + add), layer.shape.pool)


def sums(layer: Convolution, source: Bytes) -> Integers:
    r, kernel = layer.registers, layer.shape.kernel
    edge = (kernel // 2, kernel // 2)
    padded = np.pad(source, ((0, 0), edge, edge), constant_values=r.pad_value).astype(np.float64)
    windows = sliding_window_view(padded, (kernel, kernel), axis=(1, 2))
    weights = layer.weights.astype(np.float64)  # for BLAS, and exact: no sum can reach 2**53
    if r.depthwise:
        products, inputs = np.einsum("chwij,cij->chw", windows, weights[:, 0]), windows.sum((3, 4))
    else:
        products, inputs = np.tensordot(weights, windows, ((1, 2, 3), (0, 3, 4))), windows.sum((0, 3, 4))
    weight_sums = weights.sum((1, 2, 3)).astype(np.int64)[:, None, None]
    return (
        products.astype(np.int64)
        + (r.arg_x * inputs.astype(np.int64) >> r.shr_x)
        + (r.arg_w * weight_sums >> r.shr_w)
        + r.arg_add * weights.shape[1]
    )


def activate(table: Activation, values: Integers) -> Bytes:
    lowest_from_here = np.minimum.accumulate(table.start[::-1])[::-1]  # so that unsorted starts also work
    segment = np.maximum(np.searchsorted(lowest_from_here, values) - 1, 0)
    product, shift = (values - table.start[segment]) * table.mul[segment], table.shift[segment]
    whole = product >> shift
    dropped, half = product - (whole << shift), 1 << np.maximum(shift - 1, 0)
    rounds = (dropped > half) | ((dropped == half) & (whole & 1 == 1))
    return (whole + rounds * np.sign(product) + table.bias[segment]).clip(0, 255).astype(np.uint8)


def pool(maps: Bytes, kind: Pool) -> Bytes:
    stride = kind.stride
    height, width = maps.shape[1] // stride, maps.shape[2] // stride
    if stride < kind.window:
        maps = np.pad(maps, ((0, 0), (0, 1), (0, 1)), mode="edge")
    if kind in MEAN_POOLS:
        maps = maps.astype(np.uint16)
    elif kind not in MAX_POOLS:
        return maps[:, ::stride, kind == Pool.TOP_RIGHT_2 :: stride][:, :height, :width]
    combine, offsets = np.maximum if kind in MAX_POOLS else np.add, range(kind.window)
    rows = reduce(combine, [maps[:, y::stride][:, :height] for y in offsets])
    blocks = reduce(combine, [rows[:, :, x::stride][:, :, :width] for x in offsets])
    return blocks if kind in MAX_POOLS else (blocks // kind.window**2).astype(np.uint8)
