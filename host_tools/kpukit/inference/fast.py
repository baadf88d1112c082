"""The same bytes as `exact.convolve`, many times sooner.

Sums are whole numbers, so BLAS computes them exactly in float32 while they stay under 2**24. Batch norm in float32
then only has to choose a bucket of the activation's staircase. The few sums whose bucket holds a step, or lies
within rounding error of one, are done again in integers.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from kpukit.inference import exact
from kpukit.inference.exact import Bytes, Integers
from kpukit.kmodel import limits
from kpukit.kmodel.layers import Convolution
from kpukit.kmodel.registers import Activation
from kpukit.kmodel.shapes import Pool

Floats = NDArray[np.floating[Any]]

_BUCKETS = 1 << 16
_UNSURE = 251  # marks a bucket; an output that really is 251 is only computed twice
_TILE = 1 << 17  # values that are worked on together, to stay in the processor's cache

_buffers = threading.local()


def prepare(layer: Convolution) -> Callable[[Bytes], Bytes]:
    """A function from the layer's input to its output. No compiler writes the layers that take the slow way."""
    r, norm, table = layer.registers, layer.batch_norm, layer.activation
    reach = np.array(limits.sum_range(layer), float) * norm.mul / 2.0**norm.shift + norm.add
    low, high = int(reach.min()) - 2, int(reach.max()) + 2
    whole_zero_point = r.arg_x % (1 << r.shr_x) == 0
    if whole_zero_point and r.in_channels == r.out_channels and layer.shape.kernel == 1 and not r.depthwise:
        others = layer.weights[~np.eye(r.in_channels, dtype=bool)]
        if (others == -r.arg_x >> r.shr_x).all():
            return _by_table(layer)
    if whole_zero_point and table.mul.min() >= 0 and table.start.min() < low and high < 1 << limits.ACCUMULATOR_BITS:
        return _FastConvolution(layer, *staircase(table, low, high))
    return partial(exact.convolve, layer)


def _by_table(layer: Convolution) -> Callable[[Bytes], Bytes]:
    """For a layer in which each channel sees only its own value, as in one that shrinks the camera's frame."""
    unpooled = replace(layer, registers=replace(layer.registers, pool=Pool.NONE))
    tables = exact.convolve(unpooled, np.tile(np.arange(256, dtype=np.uint8), (len(layer.weights), 1, 1)))
    return lambda source: exact.pool(np.stack([*map(cv2.LUT, source, tables)]), layer.shape.pool)


def staircase(table: Activation, low: int, high: int) -> tuple[Integers, Bytes]:
    """The values from `low` to `high` at which the activation's output changes, and the outputs around them."""
    ties = (np.arange(256) + 0.5) * 2.0 ** table.shift[:, None] / np.maximum(table.mul, 1)[:, None]
    near = (table.start[:, None] + ties)[table.mul > 0].clip(low, high).astype(np.int64).ravel()
    points = np.unique(np.concatenate([[low], table.start + 1, near - 1, near, near + 1]).clip(low, high))
    levels = exact.activate(table, points)
    changes = np.flatnonzero(levels[1:] != levels[:-1]) + 1
    return points[changes], np.append(levels[0], levels[changes])


class _FastConvolution:
    def __init__(self, layer: Convolution, steps: Integers, levels: Bytes) -> None:
        r, norm, self.shape = layer.registers, layer.batch_norm, layer.shape
        self.pad_value, self.steps, self.levels = r.pad_value, steps, levels

        # With every multiplier made positive, a larger sum never gives a smaller value.
        sign = np.where(norm.mul < 0, -1, 1)
        raw = layer.weights.reshape(r.out_channels, -1).astype(np.int64)
        weights = sign[:, None] * (raw + (r.arg_x >> r.shr_x))
        constant = sign * ((r.arg_w * raw.sum(1) >> r.shr_w) + r.arg_add * layer.weights.shape[1])
        mul = sign * norm.mul
        self.norm = np.array([mul, constant * mul + (norm.add << norm.shift), norm.shift])  # multiply, add, shift
        largest = 255 * max(weights.clip(0).sum(1).max(), (-weights).clip(0).sum(1).max())
        self.weights = weights.astype(np.float32 if largest <= 1 << 24 else np.float64)
        self._make_buckets()

        # Sums are needed only where pooling keeps them, and a rising activation lets a max pool come first.
        kind = self.shape.pool
        self.stride, self.offsets, self.late_pool = kind.stride, [(0, int(kind == Pool.TOP_RIGHT_2))], Pool.NONE
        if kind in (Pool.MAX_2, Pool.MAX_4) and (levels[1:] > levels[:-1]).all() and not r.depthwise:
            self.offsets = [(y, x) for y in range(kind.window) for x in range(kind.window)]
        elif kind in (*exact.MAX_POOLS, *exact.MEAN_POOLS) or r.depthwise:
            self.stride, self.offsets, self.late_pool = 1, [(0, 0)], kind
        self.height, self.width = r.in_height // self.stride, r.in_width // self.stride
        self.edge = self.shape.kernel // 2
        self.pitch = self.width + self.edge
        self.places = self.height * self.pitch

    def _make_buckets(self) -> None:
        """Bucket `int(sum * gain + offset)` holds the output. The first and the last reach to infinity."""
        first, last = (self.steps[0], self.steps[-1]) if len(self.steps) else (0, 0)
        per_value = (_BUCKETS - 128) / (last - first + 1)
        ratio, start = self.norm[:2] / 2.0 ** self.norm[2]
        offset = (start - first) * per_value + 64
        self.gain, self.offset = (part.astype(np.float32)[:, None] for part in (ratio * per_value, offset))
        places = (self.steps - first) * per_value + 64
        error = (abs(offset).max() + _BUCKETS) * 2.0**-21  # four roundings to float32, with as much to spare
        starts, ends = (np.floor(places + side).clip(0, _BUCKETS - 1).astype(np.intp) for side in (-error, error))
        self.buckets = np.repeat(self.levels, np.diff(starts, prepend=0, append=_BUCKETS))
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            self.buckets[start : end + 1] = _UNSURE

    def __call__(self, source: Bytes) -> Bytes:
        sums = _scratch("sums", (len(self.weights), self.places), self.weights.dtype)
        inputs = self._phases(source) if self.edge else source
        (self._depthwise_sums if self.shape.depthwise else self._dense_sums)(inputs, sums)
        maps = self._activate(sums).reshape(-1, self.height, self.pitch)[:, :, : self.width]
        return exact.pool(maps, self.late_pool) if self.late_pool else maps

    def _phases(self, source: Bytes) -> Floats:
        """The padded input as (row % stride, column % stride, channel, place), so that each tap is one unbroken run.

        Rows are `pitch` long: the padding that starts one row also ends the row before it.
        """
        stride = self.stride
        shape = (stride, stride, len(source), self.height + 3, self.pitch)
        phases = _scratch("phases", shape, np.uint8)
        phases.fill(self.pad_value)
        for y, x in product(range(stride), repeat=2):
            target = phases[(y + 1) % stride, (x + 1) % stride, :, (y + 1) // stride :, (x + 1) // stride :]
            part = source[:, y::stride, x::stride][:, : target.shape[1], : target.shape[2]]
            target[:, : part.shape[1], : part.shape[2]] = part
        return _copied("inputs", phases.reshape(*shape[:3], -1), self.weights.dtype)

    def _columns(self, inputs: NDArray[Any], y: int, x: int) -> Floats:
        """What each weight meets at every output, for the window at (y, x) of each pooling block."""
        stride, kind = self.stride, self.weights.dtype
        if not self.edge:
            kept = inputs[:, y : stride * self.height : stride, x : stride * self.width : stride]
            return _copied("inputs", kept, kind).reshape(-1, self.places)
        if stride == 1:
            return _copied("columns", self._windows(inputs), kind).reshape(-1, self.places)
        columns = _scratch("columns", (inputs.shape[2], 3, 3, self.places), kind)
        for row, column in product(range(3), repeat=2):
            (down, y_phase), (across, x_phase) = divmod(y + row, stride), divmod(x + column, stride)
            start = down * self.pitch + across
            columns[:, row, column] = inputs[y_phase, x_phase, :, start : start + self.places]
        return columns.reshape(-1, self.places)

    def _windows(self, phases: Floats) -> Floats:
        """A view of the one phase of stride 1, as (channel, kernel row, kernel column, place)."""
        step = phases.itemsize
        strides = (phases.strides[2], self.pitch * step, step, step)
        return np.ndarray((phases.shape[2], 3, 3, self.places), phases.dtype, phases, 0, strides)

    def _dense_sums(self, inputs: NDArray[Any], sums: Floats) -> None:
        np.matmul(self.weights, self._columns(inputs, *self.offsets[0]), out=sums)
        for offset in self.offsets[1:]:
            rival = _scratch("rival", sums.shape, sums.dtype)
            np.maximum(sums, np.matmul(self.weights, self._columns(inputs, *offset), out=rival), out=sums)

    def _depthwise_sums(self, inputs: NDArray[Any], sums: Floats) -> None:
        windows, taps = self._windows(inputs) if self.edge else inputs, self.weights.shape[1]
        for tile in _tiles(len(sums), taps * self.places):
            columns = _copied("columns", windows[tile], sums.dtype).reshape(-1, taps, self.places)
            np.matmul(self.weights[tile, None], columns, out=sums[tile, None])

    def _activate(self, sums: Floats) -> Bytes:
        maps = np.empty(sums.shape, np.uint8)
        for tile in _tiles(*sums.shape):
            bucket = np.multiply(sums[tile], self.gain[tile], out=_scratch("columns", maps[tile].shape, sums.dtype))
            bucket += self.offset[tile]
            bucket.clip(0, _BUCKETS - 1, out=bucket)
            cv2.LUT(_copied("buckets", bucket, np.uint16), self.buckets, maps[tile])
        (unsure,) = (maps.ravel() == _UNSURE).nonzero()
        mul, add, shift = self.norm.take(unsure // self.places, 1)
        values = sums.take(unsure).astype(np.int64) * mul + add >> shift
        maps.put(unsure, self.levels.take(self.steps.searchsorted(values, "right")))
        return maps


@cache
def _tiles(rows: int, row_length: int) -> list[slice]:
    step = max(1, _TILE // row_length)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """This thread's buffer of that name. Fresh arrays would spend a third of a run on page faults."""
    size, buffers = prod(shape) * np.dtype(dtype).itemsize, vars(_buffers)
    if name not in buffers or len(buffers[name]) < size:
        buffers[name] = np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, buffers[name])


def _copied(name: str, values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    copy = _scratch(name, values.shape, dtype)
    copy[...] = values
    return copy
