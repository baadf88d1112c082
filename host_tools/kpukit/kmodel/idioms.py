"""What kmodel v3 has no layer for, built from the layers that it has. Each gives the same on MaixPy and on CanMV.

A function that appends to an `Assembly` takes the address of its input, and returns that of its result.
"""

from math import ceil, log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.kmodel import layers
from kpukit.kmodel.assembly import Assembly, Inexpressible
from kpukit.kmodel.shapes import Shape

BYTES = np.arange(256, dtype=np.uint8)

_DIGIT_BITS = 8
_DIGIT_VALUES = 1 << _DIGIT_BITS
_FLOAT_DIGITS = 3  # as many bytes as a float32 has of precision
_CLAMP_FRACTION_BITS = 16


class Window(NamedTuple):
    """How a pool walks over a map. Each pair is for rows, then columns.

    Attributes:
        counts: How many windows there are.
        before: How far outside the map the first one starts. Below zero, it starts inside.
        kernel: The size of each.
        stride: From one to the next.
    """

    counts: tuple[int, ...]
    before: tuple[int, ...] = (0, 0)
    kernel: tuple[int, ...] = (1, 1)
    stride: tuple[int, ...] = (1, 1)


def pool(model: Assembly, kind: type[layers.WindowPool], source: int, shape: Shape, window: Window) -> int:
    """Run a pool. With windows of one value, it crops or strides."""
    output = Shape(shape.channels, *window.counts)
    columns_first = [shape, output, window.kernel, window.stride, window.before]
    return model.run(kind, source, *(size for sizes in columns_first for size in reversed(sizes)))


def pick(model: Assembly, source: int, shape: Shape, window: Window, fill: int = 0) -> int:
    """Pad, crop or stride maps of bytes. Whatever `window` picks from outside them is `fill`.

    A max pool gives 0 for a window that lies before its input, or just after it. Any further out, the runtime reads the
    next row. So the maps grow by one row and column at a time.
    """
    walks = zip(window.counts, window.stride, window.before, strict=True)
    reach = [(count - 1) * stride - before + 1 for count, stride, before in walks]
    is_padded = max(window.before) > 0 or reach[0] > shape.height or reach[1] > shape.width
    turn = np.uint8(fill if is_padded else 0)  # the bytes are turned so that `fill` is 0, and then back
    source = translate(model, source, shape.size, BYTES - turn)
    while reach[0] > shape.height + 1 or reach[1] > shape.width + 1:
        grown = Shape(shape.channels, min(shape.height + 1, reach[0]), min(shape.width + 1, reach[1]))
        source = pool(model, layers.QuantizedMaxPool, source, shape, Window(grown[1:]))
        shape = grown
    picked = pool(model, layers.QuantizedMaxPool, source, shape, window)
    return translate(model, picked, Shape(shape.channels, *window.counts).size, BYTES + turn)


def translate(model: Assembly, source: int, count: int, table: NDArray[np.uint8]) -> int:
    """Replace each byte by its entry in a table."""
    if np.array_equal(table, BYTES):
        return source
    return model.run(layers.Requantize, source, count, table.tobytes())


def look_up(model: Assembly, source: int, count: int, table: NDArray[np.float32]) -> int:
    """Replace each byte by a float from a table, to 24 bits of the table's range. It is built up a byte at a time.

    Raises:
        Inexpressible: If the table holds an infinity.
    """
    if not np.isfinite(table).all():
        raise Inexpressible("it can give an infinite value")
    lowest = float(table.min())
    heights = table.astype(np.float64) - lowest
    range_bits = int(np.frexp(heights.max())[1])
    step = 2.0 ** (range_bits - _FLOAT_DIGITS * _DIGIT_BITS)
    whole_steps = (heights / step).astype(np.int64)
    total = None
    for place in reversed(range(_FLOAT_DIGITS)):
        digits = (whole_steps >> place * _DIGIT_BITS).astype(np.uint8)
        if total is None or digits.any():
            digit = translate(model, source, count, digits)
            worth = step * _DIGIT_VALUES**place
            part = model.run(layers.Dequantize, digit, count, worth, lowest if total is None else 0)
            total = accumulate(model, total, part, count)
    assert total is not None
    return total


def add(model: Assembly, source: int, other: int, count: int) -> int:
    """Add two arrays of floats."""
    target = model.new_array()
    model.add(layers.Add(source, other, target, count))
    return target


def accumulate(model: Assembly, total: int | None, part: int, count: int) -> int:
    """Add floats to a running total, in its own memory. With no total yet, the part becomes it."""
    if total is None:
        return part
    model.add(layers.Add(total, part, total, count))
    return total


def rounding(gain: float, zero: float) -> tuple[float, float]:
    """The scale and bias of a quantize that gives the byte nearest to `x * gain + zero`, though it drops fractions."""
    return 1 / gain, -(zero + 0.5) / gain


def rectify(model: Assembly, source: int, count: int, ceiling: float) -> int:
    """Keep floats between 0 and `ceiling`, to within 1/65,536: a ReLU that MaixPy does not leave out.

    Only quantize clamps. So it takes each value's highest byte, then the next byte of what is left, and so on, and
    the bytes are added up again. Each is 0 for a value below zero, and 255 for one above the ceiling.
    """
    digits = max(_FLOAT_DIGITS, ceil((log2(ceiling) + _CLAMP_FRACTION_BITS) / _DIGIT_BITS))
    total = None
    for place in range(1, digits + 1):
        worth = ceiling / _DIGIT_VALUES**place
        digit = model.run(layers.Quantize, source, count, worth, 0)
        if place < digits:
            taken_away = model.run(layers.Dequantize, digit, count, -worth, 0)
            source = accumulate(model, taken_away, source, count)
        total = accumulate(model, total, model.run(layers.Dequantize, digit, count, worth, 0), count)
    assert total is not None
    return total


def fully_connected(
    model: Assembly, source: int, weights: np.ndarray, bias: np.ndarray, bound: float, activation: str = "none"
) -> tuple[int, float]:
    """Run a dense layer, with an activation that works on every firmware.

    Args:
        model: What it is added to.
        source: The address of its inputs.
        weights: By output, then input.
        bias: One for each output.
        bound: No input is further from zero than this.
        activation: One of `FULLY_CONNECTED_ACTIVATIONS`.

    Returns:
        The address of its outputs, and the same bound for them.
    """
    outputs, inputs = weights.shape
    numbers = np.append(weights, bias).astype(layers.F32)
    sums = model.run(layers.FullyConnected, source, inputs, outputs, 0, numbers.tobytes())
    largest_sums = np.abs(weights).sum(axis=1, dtype=np.float64) * bound + np.abs(bias)
    return activate(model, sums, outputs, float(largest_sums.max()), activation)


def activate(model: Assembly, source: int, count: int, bound: float, activation: str) -> tuple[int, float]:
    """Apply "none", "relu" or "relu6" to floats within `bound` of zero. Give the result's address and its bound.

    Raises:
        Inexpressible: If a ReLU's input has no bound.
    """
    if activation == "none":
        return source, bound
    if activation == "relu6":
        return rectify(model, source, count, 6), 6
    if not bound < np.finfo(np.float32).max / 2:
        raise Inexpressible("its values can overflow")
    power_of_two = 2.0 ** int(np.frexp(bound)[1])  # by which every step of `rectify` is exact
    return rectify(model, source, count, power_of_two), bound
