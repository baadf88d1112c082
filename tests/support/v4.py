"""Writes small kmodel v4 files, laid out as nncase 0.2's runtime reads them, and works out in NumPy what they give."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kpukit.inference import exact
from kpukit.kmodel.shapes import KPU_LINES, Pool, Shape
from support.models import convolution

CONSTANTS, MAIN, KPU = range(3)
MOST = float(np.finfo(np.float32).max)
NO_CLAMP, RELU, RELU6 = (-MOST, MOST), (0, MOST), (0, 6)
BINARY = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide, "min": np.minimum}
BINARY["max"] = np.maximum
REDUCE = {"mean": np.mean, "min": np.min, "max": np.max, "sum": np.sum}
UNARY = {"abs": (0, np.abs), "exp": (3, np.exp), "negate": (6, np.negative)}


class Array(NamedTuple):
    """A place in one of the memories, and the four-dimensional values that it holds for the writer's input."""

    memory: int
    start: int
    values: np.ndarray

    @property
    def place(self):
        size = 64 * Shape(*self.values.shape[1:]).lines if self.memory == KPU else self.values.nbytes
        return struct.pack("<4I", self.memory, self.values.dtype == np.uint8, self.start, size)

    @property
    def shape(self):
        return ints(*self.values.shape)

    def reshape(self, *shape):
        return self._replace(values=self.values.reshape(shape))


def ints(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def floats(*numbers):
    return struct.pack(f"<{len(numbers)}f", *numbers)


def carry_shift(numbers, mul, shift):
    return (numbers.astype(np.int64) * mul + (1 << shift >> 1)) >> shift


class Writer:
    """Each method adds a node and gives its output. `source` is the input, as CHW."""

    def __init__(self, source, memory=KPU):
        self._nodes, self._constants, self._main_bytes, self._line = [], b"", 0, 0
        self._rng = np.random.default_rng(0)
        self.input = self._in_kpu(source[None]) if memory == KPU else self._in_main(source[None])

    def file(self, *outputs):
        counts = len(self._constants), self._main_bytes, len(self._nodes), 1, len(outputs)
        head = b"LDMK" + ints(4, 0, 1, *counts, 0) + self.input.place + self.input.shape
        head += b"".join(output.place for output in outputs) + self._constants
        offset = len(head) + 8 * len(self._nodes)
        bodies = b""
        for opcode, body in self._nodes:
            body = body(offset + len(bodies)) if callable(body) else body
            head += ints(opcode, len(body) + -len(body) % 8)
            bodies += body + bytes(-len(body) % 8)
        return head + bodies.removesuffix(bytes(-len(body) % 8))

    def constant(self, values):
        values = np.array(values, ndmin=4)
        array = Array(CONSTANTS, len(self._constants), values)
        self._constants += values.tobytes() + bytes(-values.nbytes % 8)
        return array

    def node(self, opcode, sources, values, *fields):
        target = self._in_main(values)
        self._nodes.append((opcode, b"".join([*(source.place for source in sources), target.place, *fields])))
        return target

    def upload(self, x):
        target = self._in_kpu(x.values)
        self._nodes.append((0x2001, x.place + target.place + x.shape))
        return target

    def kpu(self, x, channels, kernel=3, pool=Pool.NONE, download=True, layer=None):
        """A convolution with random weights, unless `layer` is given."""
        x = x if x.memory == KPU else self.upload(x)
        shape = Shape(*x.values.shape[1:])
        weights = self._rng.integers(-9, 10, (channels, shape.channels, kernel, kernel))
        gain = 0.12 / kernel / shape.channels**0.5
        bias = 128 - gain * weights.sum(axis=(1, 2, 3)) * x.values.mean()
        layer = layer or convolution(shape, weights, gain=gain, bias=bias, pool=pool)
        on_kpu = self._in_kpu(exact.convolve(layer, x.values[0])[None])
        target = self._in_main(on_kpu.values) if download else None

        def body(offset):
            head = (target.place if download else bytes(16)) + ints(1, 0)
            registers, tables = bytearray(layer.registers.pack()), b""
            struct.pack_into("<2I", registers, 8, x.start // 64, on_kpu.start // 64)
            for word, table in (
                (36, layer.batch_norm.pack()),
                (60, layer.activation.pack()),
                (44, layer.weights.tobytes()),
            ):
                gap = -(offset + len(head + registers + tables)) % 256
                struct.pack_into("<I", registers, word, gap)
                tables += bytes(gap) + table
            return head + registers + tables

        self._nodes.append((0x2002, body))
        return target or on_kpu

    def dequantize(self, x, zero=128, scale=20.0):
        return self.node(3, [x], (x.values.astype("f4") - zero) / np.float32(scale), ints(zero), floats(scale))

    def quantize(self, x, zero=128, scale=20.0):
        scaled = x.values.astype(float).ravel() * np.float32(scale) + zero
        if len(scaled) % 2:  # the firmware's `roundf`, which only an odd one gets, drops the fraction
            scaled[-1] = np.trunc(scaled[-1])
        values = np.rint(scaled).clip(0, 255).astype("u1").reshape(x.values.shape)
        return self.node(6, [x], values, ints(zero), floats(scale))

    def pad(self, x, rows, columns, fill=0, axes=(2, 3)):
        edges = np.zeros((4, 2), int)
        edges[list(axes)] = rows, columns
        grown = np.pad(x.values, edges.clip(0, None), constant_values=fill)
        kept = tuple(slice(max(0, -before), min(0, after) or None) for before, after in edges)
        value = x.values.dtype.type(fill).tobytes().ljust(4, b"\0")
        return self.node(5, [x], grown[kept], x.shape, ints(*edges.flat, x.values.dtype == np.uint8), value)

    def slice(self, x, begin, stride):
        values = x.values[tuple(slice(start, None, step) for start, step in zip(begin, stride, strict=True))]
        return self.node(0xD, [x], values, x.shape, ints(*begin), x.shape, ints(*stride), bytes(20))

    def transpose(self, x, *axes):
        return self.node(0xC, [x], x.values.transpose(axes), x.shape, ints(*axes))

    def reduce(self, x, operation, axes=(2, 3)):
        values = REDUCE[operation](x.values, axis=axes, keepdims=True)
        start = floats(-MOST if operation == "max" else 0)
        return self.node(7, [x], values, ints(list(REDUCE).index(operation)), x.shape, ints(*values.shape), start)

    def pool(self, x, operation, side, stride, edges=(0, 0)):
        padded = np.pad(x.values, ((0, 0), (0, 0), edges, edges), constant_values=np.nan)
        windows = sliding_window_view(padded, (side, side), (2, 3))[:, :, ::stride, ::stride]
        values = {"mean": np.nanmean, "max": np.nanmax}[operation](windows, axis=(4, 5))
        window = ints(*edges, *edges, side, side, stride, stride, 1, 1)
        numbers = floats(-MOST if operation == "max" else 0, *NO_CLAMP)
        return self.node(8, [x], values, ints(list(REDUCE).index(operation)), x.shape, window, numbers)

    def depthwise(self, x, stride=1, clamp=NO_CLAMP):
        channels = x.values.shape[1]
        weights, bias = self._rng.normal(0, 0.4, (channels, 3, 3)).astype("f4"), self._rng.normal(size=channels)
        padded = np.pad(x.values, ((0, 0), (0, 0), (1, 1), (1, 1)))
        windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
        values = (np.einsum("nchwij,cij->nchw", windows, weights) + bias[:, None, None]).clip(*clamp).astype("f4")
        sizes = ints(channels, channels, 1, 1, 1, 1, 3, 3, stride, stride, 1, 1)
        return self.node(2, [x], values, x.shape, sizes, floats(*clamp, *weights.flat, *bias))

    def matmul(self, x, outputs, clamp=NO_CLAMP):
        inputs = x.values.size
        matrix = self._rng.normal(0, 2 / inputs**0.5, (inputs, outputs)).astype("f4")
        bias = self._rng.normal(size=outputs).astype("f4")
        values = (x.values.reshape(1, 1, 1, -1) @ matrix + bias).clip(*clamp).astype("f4")
        return self.node(4, [x, self.constant(matrix)], values, ints(1, inputs, outputs), floats(*clamp, *bias))

    def quantized_matmul(self, x, outputs):
        inputs = x.values.size
        matrix, bias = self._rng.integers(0, 256, (inputs, outputs), "u1"), self._rng.integers(-999, 999, outputs)
        sums = (x.values.reshape(1, 1, 1, -1).astype(int) - 120) @ (matrix.astype(int) - 130) + bias
        values = (carry_shift(sums, 1234567, 31) + 125).clip(0, 255).astype("u1")
        return self.node(
            0x10, [x, self.constant(matrix)], values, ints(1, inputs, outputs, -120, -130, 1234567, 31, 125, *bias)
        )

    def binary(self, operation, x, y, clamp=NO_CLAMP):
        values = BINARY[operation](x.values, y.values).clip(*clamp).astype("f4")
        shapes = x.shape + y.shape + ints(*values.shape)
        return self.node(0, [x, y], values, ints(list(BINARY).index(operation)), shapes, floats(*clamp))

    def quantized_binary(self, operation, x, y):
        first, second = carry_shift(x.values.astype(int) - 120, 1357, 6), carry_shift(y.values.astype(int) - 99, 999, 6)
        values = (carry_shift(BINARY[operation](first, second), 54321, 21) + 110).clip(0, 255).astype("u1")
        shapes = x.shape + y.shape + ints(*values.shape)
        scalings = ints(-120, 1357, 6, -99, 999, 6, 110, 54321, 21)
        return self.node(0x11, [x, y], values, ints(list(BINARY).index(operation)), shapes, scalings)

    def unary(self, operation, x):
        number, function = UNARY[operation]
        return self.node(0xE, [x], function(x.values), ints(number))

    def look_up(self, x, table):
        return self.node(0x12, [x, self.constant(table)], table[x.values])

    def resize(self, x, times, nearest=True):
        values = x.values.repeat(times, 2).repeat(times, 3)
        return self.node(0xA, [x], values, x.shape, ints(*values.shape[2:], nearest, 0))

    def concat(self, *parts):
        values = np.concatenate([part.values for part in parts], axis=1)
        sizes = ints(values[0, 0].nbytes, 1, len(parts))
        return self.node(
            1, [], values, sizes, *(part.place for part in parts), ints(*(p.values.shape[1] for p in parts))
        )

    def softmax(self, x, by_table=False):
        """As nncase spells it."""
        x = x.reshape(1, 1, 1, -1)
        shifted = self.binary("subtract", x, self.reduce(x, "max"))
        if by_table:
            table = np.rint(255 * np.exp((np.arange(256) - 255) / 23.3)).astype("u1")
            powers = self.dequantize(self.look_up(self.quantize(shifted, 255, 23.3), table), 0, 255)
        else:
            powers = self.unary("exp", shifted)
        return self.binary("divide", powers, self.reduce(powers, "sum"))

    def _in_main(self, values):
        array = Array(MAIN, self._main_bytes, np.ascontiguousarray(values))
        self._main_bytes += values.nbytes + -values.nbytes % 8
        return array

    def _in_kpu(self, values):
        array = Array(KPU, 64 * self._line, values)
        self._line += Shape(*values.shape[1:]).lines
        assert self._line <= KPU_LINES
        return array
