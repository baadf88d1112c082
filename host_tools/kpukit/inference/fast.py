"""The same bytes as `exact.convolve`, many times sooner.

Sums are whole numbers, so BLAS computes them exactly in float32 while they stay under 2**24, and in float64 beyond.
They are computed only where the pool keeps them. `staircase` then looks up each one's output.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import cv2
import numpy as np

from kpukit.core.geometry import Floats
from kpukit.inference import exact
from kpukit.inference.exact import Bytes, Integers
from kpukit.inference.staircase import Buckets, copied, scratch, staircase, tiles
from kpukit.kmodel import limits
from kpukit.kmodel.convolution import Convolution
from kpukit.kmodel.shapes import Pool

Convolver = Callable[[Bytes], Bytes]

_EXACT_IN_FLOAT32 = 1 << 24
_ROUNDING_SLACK = 2


def prepare(layer: Convolution) -> Convolver:
    """A function from the layer's input to its output. No compiler writes the layers that take the slow way."""
    registers, table = layer.registers, layer.activation
    has_whole_zero_point = registers.arg_x % (1 << registers.shr_x) == 0
    if has_whole_zero_point and _keeps_channels_apart(layer):
        return _by_table(layer)

    low, high = _activation_range(layer)
    never_falls = table.mul.min() >= 0
    in_range = table.start.min() < low and high < 1 << limits.ACCUMULATOR_BITS
    if has_whole_zero_point and never_falls and in_range:
        steps, levels = staircase(table, low, high)
        return _FastConvolution(layer, steps, levels)
    return partial(exact.convolve, layer)


def _activation_range(layer: Convolution) -> tuple[int, int]:
    """Bounds on what can reach the activation, over all inputs and channels."""
    norm = layer.batch_norm
    sums = np.array(limits.sum_range(layer), float)
    values = sums * norm.mul / 2.0**norm.shift + norm.add
    return int(values.min()) - _ROUNDING_SLACK, int(values.max()) + _ROUNDING_SLACK


def _keeps_channels_apart(layer: Convolution) -> bool:
    """Whether each output sees only its own channel's value, as in a layer that shrinks the camera's frame."""
    registers = layer.registers
    if layer.shape.kernel != 1 or registers.depthwise or registers.in_channels != registers.out_channels:
        return False
    zero_point = -registers.arg_x >> registers.shr_x
    off_diagonal = ~np.eye(registers.in_channels, dtype=bool)
    return bool((layer.weights[off_diagonal] == zero_point).all())


def _by_table(layer: Convolution) -> Convolver:
    """For such a layer, a table of 256 outputs for each channel."""
    unpooled = replace(layer, registers=replace(layer.registers, pool=Pool.NONE))
    every_byte = np.arange(256, dtype=np.uint8)
    tables = exact.convolve(unpooled, np.tile(every_byte, (len(layer.weights), 1, 1)))

    def convolve(source: Bytes) -> Bytes:
        maps = list(map(cv2.LUT, source, tables))
        return exact.pool(np.stack(maps), layer.shape.pool)

    return convolve


class _FastConvolution:
    """A convolution as matrix products.

    A map is held as one run of `places` for each channel. Its rows are `pitch` long: for a 3x3 kernel that is one more
    than the width, and the padding that starts one row also ends the row before it.
    """

    def __init__(self, layer: Convolution, steps: Integers, levels: Bytes) -> None:
        registers, norm = layer.registers, layer.batch_norm
        self.shape = layer.shape
        self.pad_value = registers.pad_value

        stored = layer.weights.reshape(registers.out_channels, -1).astype(np.int64)
        centred = stored + (registers.arg_x >> registers.shr_x)
        weight_term = (registers.arg_w * stored.sum(axis=1)) >> registers.shr_w
        constant = weight_term + registers.arg_add * layer.weights.shape[1]
        add = constant * norm.mul + (norm.add << norm.shift)

        # With every multiplier made positive, a larger sum never gives a smaller value.
        sign = np.where(norm.mul < 0, -1, 1)
        self.weights = _as_exact_floats(sign[:, None] * centred)
        self.activate = Buckets(steps, levels, sign * norm.mul, add, norm.shift)

        always_rises = bool((levels[1:] > levels[:-1]).all())
        self._plan_pool(always_rises)
        self.height = registers.in_height // self.stride
        self.width = registers.in_width // self.stride
        self.edge = self.shape.kernel // 2
        self.pitch = self.width + self.edge
        self.places = self.height * self.pitch

    def _plan_pool(self, always_rises: bool) -> None:
        """Choose where to compute sums: at `offsets` in each block of `stride`, keeping the largest.

        A rising activation lets a max pool come before it. Any pool that cannot is left as `late_pool`.
        """
        kind, depthwise = self.shape.pool, self.shape.depthwise
        self.stride = kind.stride
        self.late_pool = Pool.NONE
        self.offsets: list[tuple[int, ...]]
        if kind in (Pool.MAX_2, Pool.MAX_4) and always_rises and not depthwise:
            self.offsets = list(product(range(kind.window), repeat=2))
        elif kind in exact.MAX_POOLS or kind in exact.MEAN_POOLS or depthwise:
            self.stride = 1
            self.offsets = [(0, 0)]
            self.late_pool = kind
        else:
            self.offsets = [(0, exact.first_column(kind))]

    def __call__(self, source: Bytes) -> Bytes:
        sums = scratch("sums", (len(self.weights), self.places), self.weights.dtype)
        inputs = self._phases(source) if self.edge else source
        if self.shape.depthwise:
            self._depthwise_sums(inputs, sums)
        else:
            self._dense_sums(inputs, sums)
        rows = self.activate(sums).reshape(-1, self.height, self.pitch)
        maps = rows[:, :, : self.width]
        return exact.pool(maps, self.late_pool) if self.late_pool else maps

    def _phases(self, source: Bytes) -> Floats:
        """The padded input as (row % stride, column % stride, channel, place), so that each tap is one unbroken run."""
        stride, channels = self.stride, len(source)
        phases = scratch("phases", (stride, stride, channels, self.height + 3, self.pitch), np.uint8)
        phases.fill(self.pad_value)
        for y, x in product(range(stride), repeat=2):
            top, y_phase = divmod(y + 1, stride)  # one row and one column of padding come first
            left, x_phase = divmod(x + 1, stride)
            target = phases[y_phase, x_phase, :, top:, left:]
            _, max_rows, max_columns = target.shape
            part = source[:, y::stride, x::stride][:, :max_rows, :max_columns]
            _, rows, columns = part.shape
            target[:, :rows, :columns] = part
        runs = phases.reshape(stride, stride, channels, -1)
        return copied("inputs", runs, self.weights.dtype)

    def _columns(self, inputs: np.ndarray, y: int, x: int) -> Floats:
        """What each weight meets at every output, for the window at (y, x) of each pooling block."""
        stride, dtype = self.stride, self.weights.dtype
        if not self.edge:
            bottom, right = stride * self.height, stride * self.width
            columns = copied("inputs", inputs[:, y:bottom:stride, x:right:stride], dtype)
        elif stride == 1:
            columns = copied("columns", self._windows(inputs), dtype)
        else:
            columns = scratch("columns", (inputs.shape[2], 3, 3, self.places), dtype)
            for row, column in product(range(3), repeat=2):
                down, y_phase = divmod(y + row, stride)
                across, x_phase = divmod(x + column, stride)
                start = down * self.pitch + across
                columns[:, row, column] = inputs[y_phase, x_phase, :, start : start + self.places]
        return columns.reshape(-1, self.places)

    def _windows(self, phases: Floats) -> Floats:
        """A view of the one phase of stride 1, as (channel, kernel row, kernel column, place)."""
        shape = (phases.shape[2], 3, 3, self.places)
        step = phases.itemsize
        strides = (phases.strides[2], self.pitch * step, step, step)
        return np.ndarray(shape, phases.dtype, phases, 0, strides)

    def _dense_sums(self, inputs: np.ndarray, sums: Floats) -> None:
        first, *others = self.offsets
        np.matmul(self.weights, self._columns(inputs, *first), out=sums)
        for offset in others:
            other_sums = scratch("other sums", sums.shape, sums.dtype)
            np.matmul(self.weights, self._columns(inputs, *offset), out=other_sums)
            np.maximum(sums, other_sums, out=sums)

    def _depthwise_sums(self, inputs: np.ndarray, sums: Floats) -> None:
        windows = self._windows(inputs) if self.edge else inputs
        taps = self.weights.shape[1]
        for tile in tiles(len(sums), taps * self.places):
            columns = copied("columns", windows[tile], sums.dtype)
            columns = columns.reshape(-1, taps, self.places)
            np.matmul(self.weights[tile, None], columns, out=sums[tile, None])


def _as_exact_floats(weights: Integers) -> Floats:
    """A row of weights for each channel, in the smaller float type that holds every sum of them times bytes."""
    positive = weights.clip(0).sum(axis=1)
    negative = (-weights).clip(0).sum(axis=1)
    largest_sum = 255 * max(positive.max(), negative.max())
    return weights.astype(np.float32 if largest_sum <= _EXACT_IN_FLOAT32 else np.float64)
