"""The layers that the vendor's runtime leaves to the CPU, in its float32 and with its order of summing.

They follow the machine code of MaixPy and CanMV, which differs from the runtime's C source: it was compiled with
-ffast-math, which fused each multiply-add, and turned each division in a loop into a product with the reciprocal.
"""

import numpy as np

from kpukit.inference.floats import exp, fused_sum, multiply_add
from kpukit.inference.pixels import nearest_indices
from kpukit.kmodel import layers
from kpukit.kmodel.convolution import F32

_SMALLEST_SQUARED_NORM = np.float32(1e-10)
_UNROLLED_INPUTS = 8  # of a fully connected layer, in one turn of the runtime's loop


@np.errstate(all="ignore")  # like C, overflow quietly
def compute(layer: layers.CpuLayer, inputs: list[np.ndarray]) -> np.ndarray:
    """The values that `layer` writes, in order. `inputs` are shaped as `layer.reads()` says."""
    source = inputs[0]
    match layer:
        case layers.QuantizedAdd():
            return _quantized_add(layer, *inputs)
        case layers.Add():
            return source + inputs[1]
        case layers.Concat():
            return np.concatenate(inputs)
        case layers.Dequantize():
            return multiply_add(source, np.float32(layer.scale), np.float32(layer.bias))
        case layers.ChannelDequantize():
            return _dequantize_by_channel(layer, source)
        case layers.Quantize():
            return _quantize(layer, source)
        case layers.Requantize():
            table = np.frombuffer(layer.data, np.uint8)
            return table[source]
        case layers.GlobalAveragePool():
            return _sum_in_order(source) * (1 / np.float32(layer.channel_size))
        case layers.QuantizedMaxPool():
            return _pooled(layer, source, np.maximum)
        case layers.AveragePool():
            counts = _pooled(layer, np.ones_like(source[:1]), np.add)
            return _pooled(layer, source, np.add) / counts
        case layers.L2Normalize():
            return _l2_normalize(source)
        case layers.Softmax():
            largest = source.max(initial=0)  # the runtime starts its search at zero
            powers = exp(source - largest)
            return powers * (1 / _sum_in_order(powers.ravel()))
        case layers.Logistic():
            return 1 / (1 + exp(-source))
        case layers.FullyConnected():
            return _fully_connected(layer, source.ravel())
        case layers.Flatten():
            return source.transpose(1, 2, 0)
        case layers.Resize():
            rows = source.take(nearest_indices(layer.height, layer.out_height), axis=1)
            return rows.take(nearest_indices(layer.width, layer.out_width), axis=2)
        case layers.RemovePadding():
            return source[:, 0, 0]
    raise NotImplementedError(layer.NAME)


def _sum_in_order(values: np.ndarray) -> np.ndarray:
    """Along the last axis and one value after another, where `np.sum` would go in pairs."""
    return values.cumsum(axis=-1)[..., -1]


def _quantize(layer: layers.Quantize, source: np.ndarray) -> np.ndarray:
    """The source calls `roundf`, but both firmwares link one of their own (sipeed_math.c), which drops the fraction."""
    inverse_scale = 1 / np.float32(layer.scale)
    scaled = (source - np.float32(layer.bias)) * inverse_scale
    return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)


def _dequantize_by_channel(layer: layers.ChannelDequantize, source: np.ndarray) -> np.ndarray:
    pairs = np.frombuffer(layer.data, F32).reshape(-1, 2)
    scale, bias = pairs.T[:, :, None, None]
    return multiply_add(source, scale, bias)


def _l2_normalize(source: np.ndarray) -> np.ndarray:
    squares = np.square(source, dtype=np.float64)
    (squared_norm,) = fused_sum(squares.reshape(-1, 1))
    norm = np.sqrt(np.maximum(squared_norm, _SMALLEST_SQUARED_NORM))
    return source * (1 / norm)


def _fully_connected(layer: layers.FullyConnected, source: np.ndarray) -> np.ndarray:
    """With its activation, as CanMV and the C SDK run it. `Engine` first takes away any that MaixPy leaves out."""
    values = np.frombuffer(layer.data, F32)
    weights, bias = np.split(values, [layer.inputs * layer.outputs])
    weights_by_input = weights.reshape(layer.outputs, layer.inputs).T
    products = np.multiply(weights_by_input, source[:, None], dtype=np.float64, order="C")
    if layer.inputs % _UNROLLED_INPUTS == 0:  # each turn adds its first two products together, and then to the sum
        firsts = slice(0, None, _UNROLLED_INPUTS)
        seconds = slice(1, None, _UNROLLED_INPUTS)
        rounded_seconds = products[seconds].astype(np.float32)
        products[firsts] = multiply_add(weights_by_input[firsts], source[firsts, None], rounded_seconds)
        products[seconds] = 0
    result = fused_sum(products) + bias
    if layer.activation == layers.FULLY_CONNECTED_ACTIVATIONS.index("relu"):
        return result.clip(0, None)
    if layer.activation == layers.FULLY_CONNECTED_ACTIVATIONS.index("relu6"):
        return result.clip(0, 6)
    return result


def _quantized_add(layer: layers.QuantizedAdd, source: np.ndarray, other: np.ndarray) -> np.ndarray:
    first = (source.astype(np.int64) + layer.source_offset) * layer.source_mul
    second = (other.astype(np.int64) + layer.other_offset) * layer.other_mul
    if layer.source_shift == layer.other_shift:
        total = (first + second) >> layer.source_shift
    else:
        total = (first >> layer.source_shift) + (second >> layer.other_shift)
    total *= layer.out_mul
    if layer.out_shift:
        halves = total >> (layer.out_shift - 1)
        odd_half = halves & 1
        total = (halves >> 1) + odd_half * np.sign(halves)
    total += layer.out_offset
    return total.clip(0, 255).astype(np.uint8)


def _pooled(layer: layers.WindowPool, source: np.ndarray, combine: np.ufunc) -> np.ndarray:
    """Each window's values, combined in reading order. Whatever lies outside the input is left out."""
    result = np.zeros((len(source), layer.out_height, layer.out_width), source.dtype)
    columns = _taps(layer.width, layer.out_width, layer.kernel_width, layer.stride_width, layer.padding_width)
    rows = _taps(layer.height, layer.out_height, layer.kernel_height, layer.stride_height, layer.padding_height)
    for out_rows, in_rows in rows:
        for out_columns, in_columns in columns:
            part = result[:, out_rows, out_columns]
            combine(part, source[:, in_rows, in_columns], out=part)
    return result


def _taps(size: int, out_size: int, kernel: int, stride: int, padding: int) -> list[tuple[slice, slice]]:
    """For each place in the kernel along one axis: the outputs for which it is inside the input, and where."""
    taps = []
    for offset in range(-padding, min(kernel - padding, size)):
        first = max(0, -(offset // stride))
        last = min(out_size - 1, (size - 1 - offset) // stride)
        if first <= last:
            outputs = slice(first, last + 1)
            inputs = slice(first * stride + offset, last * stride + offset + 1, stride)
            taps.append((outputs, inputs))
    return taps
