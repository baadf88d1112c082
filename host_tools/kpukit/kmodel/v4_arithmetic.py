"""The v4 nodes that work out numbers, in v3's layers. Each function takes a node's inputs and gives its output."""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from kpukit.kmodel import idioms, layers
from kpukit.kmodel.assembly import Inexpressible
from kpukit.kmodel.convolution import F32, U8
from kpukit.kmodel.idioms import BYTES, Window
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v4_nodes import Node
from kpukit.kmodel.v4_values import PICTURE, V4Values, Value

Operand = Value | np.ndarray  # an array is a constant

_FUNCTIONS: dict[str, Any] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "negate": np.negative,
    "rsqrt": lambda values: 1 / np.sqrt(values),
    "sin": np.sin,
    "square": np.square,
}
_NO_LIMIT = float(np.finfo(np.float32).max)
_ACTIVATIONS = {(-_NO_LIMIT, _NO_LIMIT): "none", (0, _NO_LIMIT): "relu", (0, 6): "relu6"}
_MOST_SHIFT = 62
_NUDGES = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4], F32)  # in a float's last bit


def activation_of(node: Node) -> str:
    """The name of a node's fused activation.

    Raises:
        Inexpressible: If it is no ReLU or ReLU6.
    """
    low, high = np.clip(node["clamp"], -_NO_LIMIT, _NO_LIMIT).tolist()
    if (low, high) not in _ACTIVATIONS:
        raise Inexpressible(f"it clamps to between {low:g} and {high:g}")
    return _ACTIVATIONS[low, high]


def clamped(values: V4Values, value: Value, node: Node) -> Value:
    """A value after a node's fused activation."""
    activation = activation_of(node)
    if activation == "none":
        return value
    if value.table is not None:
        return value.mapped(lambda table: table.clip(*node["clamp"]))
    return value.floats_at(*idioms.activate(values.model, value.address, value.length, value.bound, activation))


def quantized(node: Node, floats: Any) -> np.ndarray:
    """What a quantize node makes of some floats: one rounding for the product and sum, and then ties go to even."""
    scaled = np.asarray(floats, np.float64) * node["scale"] + node["zero"]
    return np.rint(np.nan_to_num(scaled.astype(F32))).clip(0, 255).astype(U8)


def quantize(values: V4Values, node: Node, value: Value) -> Value:
    """From floats to bytes. Any padding that was put off is put off further, so that it is done to the bytes.

    The firmware rounds values two at a time. Of an odd one at the end, it drops the fraction.
    """
    if padding := value.padding:
        value = replace(value, padding=padding._replace(fill=int(quantized(node, padding.fill))))
    has_odd_one = value.length % 2 and not padding and value.address != PICTURE
    if value.table is not None and not has_odd_one:
        return value.mapped(lambda table: quantized(node, table))
    source = values.settled(value).address
    rounding = idioms.rounding(node["scale"], node["zero"])
    target = values.model.new_array()
    if has_odd_one:
        values.model.add(
            layers.Quantize(source, target, value.length, 1 / node["scale"], -node["zero"] / node["scale"])
        )
    if count := value.length - bool(has_odd_one):
        values.model.add(layers.Quantize(source, target, count, *rounding))
    return replace(value, address=target, table=BYTES, line=None)


def dequantize(values: V4Values, node: Node, value: Value) -> Value:
    """From bytes to floats."""
    scale = 1 / np.float32(node["scale"])
    bias = np.float32(-node["zero"]) * scale
    if not np.array_equal(value.table, BYTES):  # type: ignore[arg-type]
        value = values.settled(value)
    table = BYTES * np.float64(scale) + np.float64(bias)
    return replace(value, table=table.astype(F32), line=(float(scale), float(bias)))


def unary(node: Node, value: Value) -> Value:
    """A function of each float."""
    return value.mapped(_FUNCTIONS[node["operation"]])


def binary(values: V4Values, node: Node, first: Operand, second: Operand) -> Value:
    """Floats with one constant, or the sum of two arrays of them."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return clamped(values, _with_constant(_FUNCTIONS[node["operation"]], first, second), node)
    if node["operation"] == "subtract":
        second = second.mapped(np.negative)
    return clamped(values, _sum(values, node, first, second), node)


def quantized_binary(values: V4Values, node: Node, first: Operand, second: Operand) -> Value:
    """The same for bytes, which are each scaled to whole numbers first."""
    operation = node["operation"]
    out_offset, out_mul, out_shift = node["out_scaling"]

    def scaled(table: np.ndarray, operand: str) -> np.ndarray:
        offset, mul, shift = node[f"{operand}_scaling"]
        return _rescaled(table.astype(np.int64) + offset, mul, shift)

    def combined(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        result = _FUNCTIONS[operation](scaled(left, "source"), scaled(right, "other"))
        return (_rescaled(result, out_mul, out_shift) + out_offset).clip(0, 255).astype(U8)

    if operation == "divide":
        raise Inexpressible("v3 cannot divide")
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return _with_constant(combined, first, second)
    sign = -1 if operation == "subtract" else 1
    first = first.mapped(lambda table: scaled(table, "source").astype(F32))
    second = second.mapped(lambda table: (sign * scaled(table, "other")).astype(F32))
    return _to_bytes(values, _sum(values, node, first, second), out_mul, out_shift, out_offset)


def matmul(values: V4Values, node: Node, value: Value, matrix: np.ndarray) -> Value:
    """A vector times a constant matrix, in floats or in bytes."""
    if node["rows"] != 1 or value.length != node["inputs"]:
        raise Inexpressible("v3 can multiply only one vector by a matrix")
    weights = matrix.reshape(node["inputs"], node["outputs"]).T
    if node.kind == "matmul":
        bias = np.frombuffer(node.rest, F32, node["outputs"])
        return _dense(values, value, weights, bias, activation_of(node))
    centred = value.mapped(lambda table: table.astype(F32) + node["source_offset"])
    bias = np.frombuffer(node.rest, "<i4", node["outputs"])
    sums = _dense(values, centred, weights.astype(F32) + node["other_offset"], bias, "none")
    return _to_bytes(values, sums, node["mul"], node["shift"], node["out_offset"])


def depthwise(values: V4Values, node: Node, value: Value) -> Value:
    """A depthwise convolution that nncase left in floats, before its activation.

    For each place in the kernel, the bytes are shifted and then dequantized by that place's weight in each channel.
    """
    batch, channels, height, width = node["shape"]
    if batch != 1 or not node["groups"] == node["out_channels"] == channels:
        raise Inexpressible("it is a convolution that nncase left to the CPU, where v3 has none")
    if value.line is None or value.table is None or np.abs(value.table).min() > np.spacing(np.float32(value.bound)):
        raise Inexpressible("it is a convolution in floats that does not follow a layer on the KPU")
    kernel, dilation = node["kernel"], node["dilation"]
    numbers = np.frombuffer(node.rest, F32, channels * (prod(kernel) + 1)).astype(np.float64)
    weights = numbers[:-channels].reshape(channels, *kernel)
    bias = numbers[-channels:]
    shape = Shape(channels, height, width)
    output = Shape(*node.dimensions[1:])  # type: ignore[index]
    zero = int(np.abs(value.table).argmin())

    model = values.model
    total = None
    for row, column in product(*map(range, kernel)):
        above, _, left, _ = node["padding"]
        window = Window(output[1:], (above - row * dilation[0], left - column * dilation[1]), stride=node["stride"])
        shifted = idioms.pick(model, values.address(value), shape, window, zero)
        lines = np.outer(weights[:, row, column], value.line)
        if total is None:
            lines[:, 1] += bias
        part = model.run(layers.ChannelDequantize, shifted, channels, output.area, lines.astype(F32).tobytes())
        total = idioms.accumulate(model, total, part, output.size)
    assert total is not None
    largest_sums = np.abs(weights).sum(axis=(1, 2)) * value.bound + np.abs(bias)
    return Value(total, output.size, largest=float(largest_sums.max()))


def _dense(values: V4Values, value: Value, weights: np.ndarray, bias: np.ndarray, activation: str) -> Value:
    source = values.settled(value).address
    outputs = len(bias)
    if value.bound < np.inf:
        address, largest = idioms.fully_connected(values.model, source, weights, bias, value.bound, activation)
        return Value(address, outputs, largest=largest)
    # Only a model that takes floats has no bound. MaixPy cannot run those, and all else applies the layer's own ReLU.
    number = layers.FULLY_CONNECTED_ACTIVATIONS.index(activation)
    numbers = np.append(weights, bias).astype(F32).tobytes()
    return Value(values.model.run(layers.FullyConnected, source, value.length, outputs, number, numbers), outputs)


def _with_constant(function: Any, first: Operand, second: Operand) -> Value:
    value, constant = (first, second) if isinstance(first, Value) else (second, first)
    if not isinstance(value, Value) or not isinstance(constant, np.ndarray) or np.ptp(constant):
        raise Inexpressible("its constant differs from place to place")
    if value is first:
        return value.mapped(lambda table: function(table, constant[:1]))
    return value.mapped(lambda table: function(constant[:1], table))


def _sum(values: V4Values, node: Node, first: Value, second: Value) -> Value:
    if node["operation"] not in ("add", "subtract") or node["shape"] != node["other_shape"]:
        raise Inexpressible("v3 can only add two arrays, which must have one shape")
    if first.transposed != second.transposed:
        first, second = values.in_order(first), values.in_order(second)
    addresses = values.settled(first).address, values.settled(second).address
    return first.floats_at(idioms.add(values.model, *addresses, first.length), first.bound + second.bound)


def _to_bytes(values: V4Values, sums: Value, mul: int, shift: int, offset: int) -> Value:
    """Scale whole numbers as nncase does in integers. Of the floats near its scale and bias, the truest are taken."""
    gain = mul / 2 ** _checked(shift)
    steps = np.floor((BYTES - 0.5 - offset) / gain).astype(np.int64)
    beside_steps = np.concatenate([steps, steps + 1])
    wanted = (_rescaled(beside_steps, mul, shift) + offset).clip(0, 255)

    def misses(line: tuple[np.float32, np.float32]) -> int:
        scale, bias = line
        found = (beside_steps.astype(F32) - bias) * (1 / scale)
        return int(np.count_nonzero(found.clip(0, 255).astype(U8) != wanted))

    neighbours = [number + np.spacing(number) * _NUDGES for number in np.array(idioms.rounding(gain, offset), F32)]
    scale, bias = min(product(*neighbours), key=misses)
    address = values.model.run(layers.Quantize, sums.address, sums.length, float(scale), float(bias))
    return replace(sums, address=address, table=BYTES)


def _rescaled(numbers: np.ndarray, mul: int, shift: int) -> np.ndarray:
    """nncase's `mul_and_carry_shift`, in which a half rounds up."""
    half = (1 << _checked(shift)) >> 1
    return (numbers * mul + half) >> shift


def _checked(shift: int) -> int:
    if not 0 <= shift <= _MOST_SHIFT:
        raise ValueError("a shift is out of range")
    return shift
