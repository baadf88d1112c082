"""The layers that the vendor's runtime leaves to the CPU, in its float32 and with its order of summing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.inference.pixels import nearest_indices
from kpukit.kmodel import layers as kinds
from kpukit.kmodel.layers import F32, CpuLayer

Array = NDArray[Any]


@np.errstate(all="ignore")  # like C, overflow quietly
def compute(layer: CpuLayer, inputs: list[Array]) -> Array:
    """The values that `layer` writes, in order. `inputs` are shaped as `layer.reads()` says."""
    x = inputs[0]
    match layer:
        case kinds.QuantizedAdd():
            return _quantized_add(layer, *inputs)
        case kinds.Add():
            return x + inputs[1]
        case kinds.Concat():
            return np.concatenate(inputs)
        case kinds.Dequantize():
            return x * np.float32(layer.scale) + np.float32(layer.bias)
        case kinds.ChannelDequantize():
            scale, bias = np.frombuffer(layer.data, F32).reshape(-1, 2).T[:, :, None, None]
            return x * scale + bias
        case kinds.Quantize():
            scaled = (x - np.float32(layer.bias)) * (1 / np.float32(layer.scale))
            return np.floor(np.nan_to_num(scaled).astype(np.float64) + 0.5).clip(0, 255).astype(np.uint8)
        case kinds.Requantize():
            return np.frombuffer(layer.data, np.uint8)[x]
        case kinds.GlobalAveragePool():
            return _sum(x) / np.float32(layer.channel_size)
        case kinds.QuantizedMaxPool():
            return _pooled(layer, x, np.maximum)
        case kinds.AveragePool():
            return _pooled(layer, x, np.add) / _pooled(layer, np.ones_like(x[:1]), np.add)
        case kinds.L2Normalize():
            return x * (1 / np.sqrt(np.maximum(_sum(np.square(x).ravel()), np.float32(1e-10))))
        case kinds.Softmax():  # the runtime starts its search for the largest logit at zero
            powers = np.exp(x - x.max(initial=0))
            return powers / _sum(powers.ravel())
        case kinds.Logistic():
            return 1 / (1 + np.exp(-x))
        case kinds.FullyConnected():
            return _fully_connected(layer, x.ravel())
        case kinds.Flatten():
            return x.transpose(1, 2, 0)
        case kinds.Resize():
            rows = x.take(nearest_indices(layer.height, layer.out_height), 1)
            return rows.take(nearest_indices(layer.width, layer.out_width), 2)
        case kinds.RemovePadding():
            return x[:, 0, 0]
    raise NotImplementedError(layer.NAME)


def _sum(values: Array) -> Array:
    """Along the last axis and one value after another, where `np.sum` would go in pairs."""
    return values.cumsum(axis=-1)[..., -1]


def _fully_connected(layer: kinds.FullyConnected, x: Array) -> Array:
    weights, bias = np.split(np.frombuffer(layer.data, F32), [layer.inputs * layer.outputs])
    y = _sum(weights.reshape(layer.outputs, layer.inputs) * x) + bias
    return y.clip(0, 6 if layer.activation == 2 else None) if layer.activation in (1, 2) else y


def _quantized_add(layer: kinds.QuantizedAdd, first: Array, second: Array) -> Array:
    a = (first.astype(np.int64) + layer.source_offset) * layer.source_mul
    b = (second.astype(np.int64) + layer.other_offset) * layer.other_mul
    if layer.source_shift == layer.other_shift:
        total = (a + b >> layer.source_shift) * layer.out_mul
    else:
        total = ((a >> layer.source_shift) + (b >> layer.other_shift)) * layer.out_mul
    if layer.out_shift:
        total >>= layer.out_shift - 1
        total = (total >> 1) + (total & 1) * np.sign(total)
    return (total + layer.out_offset).clip(0, 255).astype(np.uint8)


def _pooled(layer: kinds.WindowPool, x: Array, combine: np.ufunc) -> Array:
    """Each window's values, combined in reading order. Whatever lies outside the input is left out."""
    result = np.zeros((len(x), layer.out_height, layer.out_width), x.dtype)
    columns = _taps(layer.width, layer.out_width, layer.kernel_width, layer.stride_width, layer.padding_width)
    rows = _taps(layer.height, layer.out_height, layer.kernel_height, layer.stride_height, layer.padding_height)
    for out_rows, in_rows in rows:
        for out_columns, in_columns in columns:
            part = result[:, out_rows, out_columns]
            combine(part, x[:, in_rows, in_columns], out=part)
    return result


def _taps(size: int, out_size: int, kernel: int, stride: int, padding: int) -> list[tuple[slice, slice]]:
    """For each place in the kernel along one axis: the outputs for which it is inside the input, and where."""
    taps = []
    for offset in range(-padding, min(kernel - padding, size)):
        first, last = max(0, -(offset // stride)), min(out_size - 1, (size - 1 - offset) // stride)
        if first <= last:
            taps.append((slice(first, last + 1), slice(first * stride + offset, last * stride + offset + 1, stride)))
    return taps
