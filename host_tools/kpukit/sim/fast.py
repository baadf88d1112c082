"""The same bytes as `exact.convolve`, many times sooner.

Sums are whole numbers, so BLAS computes them exactly in float32 while they stay under 2**24. Batch norm in float32
then only has to choose a bucket of the activation's staircase. The few sums whose bucket holds a step, or lies
within rounding error of one, are done again in integers.
"""

import threading
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from kpukit.kmodel import limits
from kpukit.kmodel.layers import Convolution
from kpukit.kmodel.registers import Activation
from kpukit.kmodel.shapes import Pool
from kpukit.sim import exact
from kpukit.sim.exact import Bytes, Integers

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
    if whole_zero_point and table.mul.min() >= 0 and table.start.min() < low and high < 1 << limits.ACCUMULATOR_BITS:
        return _FastConvolution(layer, *staircase(table, low, high))
    return partial(exact.convolve, layer)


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
        self.constant = sign * ((r.arg_w * raw.sum(1) >> r.shr_w) + r.arg_add * layer.weights.shape[1])
        self.mul, self.shift, self.add = sign * norm.mul, norm.shift, norm.add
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
        ratio = self.mul / 2.0**self.shift
        offset = (self.constant * ratio + self.add - first) * per_value + 64
        self.gain, self.offset = (part.astype(np.float32)[:, None] for part in (ratio * per_value, offset))
        places = (self.steps - first) * per_value + 64
        error = (abs(offset).max() + _BUCKETS) * 2.0**-21  # four roundings to float32, with as much to spare
        starts, ends = (np.floor(places + side).clip(0, _BUCKETS - 1).astype(np.intp) for side in (-error, error))
        self.buckets = np.repeat(self.levels, np.diff(starts, prepend=0, append=_BUCKETS))
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            self.buckets[start : end + 1] = _UNSURE

    def __call__(self, source: Bytes) -> Bytes:
        sums = _scratch("sums", (len(self.weights), self.places), self.weights.dtype)
        (self._depthwise_sums if self.shape.depthwise else self._dense_sums)(self._phases(source), sums)
        maps = self._activate(sums).reshape(-1, self.height, self.pitch)[:, :, : self.width]
        return exact.pool(maps, self.late_pool)

    def _phases(self, source: Bytes) -> Floats:
        """The padded input as (row % stride, column % stride, channel, place), so that each tap is one unbroken run.

        Rows are `pitch` long: the padding that starts one row also ends the row before it.
        """
        stride, edge = self.stride, self.edge
        shape = (stride, stride, len(source), self.height + 3 * edge, self.pitch)
        phases = _scratch("phases", shape, np.uint8)
        phases.fill(self.pad_value)
        for y, x in np.ndindex(stride, stride) if edge else self.offsets:
            target = phases[(y + edge) % stride, (x + edge) % stride, :, (y + edge) // stride :, (x + edge) // stride :]
            part = source[:, y::stride, x::stride][:, : target.shape[1], : target.shape[2]]
            target[:, : part.shape[1], : part.shape[2]] = part
        return _copied("inputs", phases.reshape(*shape[:3], -1), self.weights.dtype)

    def _columns(self, phases: Floats, y: int, x: int) -> Floats:
        """What each weight meets at every output, for the window at (y, x) of each pooling block."""
        if not self.edge:
            return phases[y, x]
        columns = _scratch("columns", (phases.shape[2], 3, 3, self.places), phases.dtype)
        for row, column in np.ndindex(3, 3):
            (down, y_phase), (across, x_phase) = divmod(y + row, self.stride), divmod(x + column, self.stride)
            start = down * self.pitch + across
            columns[:, row, column] = phases[y_phase, x_phase, :, start : start + self.places]
        return columns.reshape(-1, self.places)

    def _dense_sums(self, phases: Floats, sums: Floats) -> None:
        np.matmul(self.weights, self._columns(phases, *self.offsets[0]), out=sums)
        for offset in self.offsets[1:]:
            rival = _scratch("rival", sums.shape, sums.dtype)
            np.maximum(sums, np.matmul(self.weights, self._columns(phases, *offset), out=rival), out=sums)

    def _depthwise_sums(self, phases: Floats, sums: Floats) -> None:
        maps, kernel, step = phases[0, 0], self.shape.kernel, phases.itemsize
        strides = (maps.strides[0], self.pitch * step, step, step)
        windows = as_strided(maps, (len(maps), kernel, kernel, self.places), strides)
        for tile in _tiles(len(maps), kernel**2 * self.places):
            columns = _copied("columns", windows[tile], maps.dtype).reshape(-1, kernel**2, self.places)
            np.matmul(self.weights[tile, None], columns, out=sums[tile, None])

    def _activate(self, sums: Floats) -> Bytes:
        maps = np.empty(sums.shape, np.uint8)
        for tile in _tiles(*sums.shape):
            bucket = np.multiply(sums[tile], self.gain[tile], out=_scratch("columns", maps[tile].shape, sums.dtype))
            bucket += self.offset[tile]
            bucket.clip(0, _BUCKETS - 1, out=bucket)
            cv2.LUT(_copied("buckets", bucket, np.uint16), self.buckets, maps[tile])
        unsure = np.flatnonzero(maps == _UNSURE)
        channel = unsure // self.places
        exact_sums = sums.ravel()[unsure].astype(np.int64) + self.constant[channel]
        values = (exact_sums * self.mul[channel] >> self.shift[channel]) + self.add[channel]
        maps.ravel()[unsure] = self.levels[self.steps.searchsorted(values, "right")]
        return maps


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
