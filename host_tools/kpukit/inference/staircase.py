"""Batch norm and activation by looking up: the same bytes as `exact` gives, from sums in floats.

An activation's output is a staircase of at most a few hundred steps. The range of its input is cut into equal buckets,
so batch norm in float32 only has to choose a bucket. The few sums whose bucket holds a step, or lies within rounding
error of one, are done again in integers.
"""

import threading
from functools import cache
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from kpukit.core.geometry import Floats
from kpukit.inference import exact
from kpukit.inference.exact import Bytes, Integers
from kpukit.kmodel.registers import Activation
from kpukit.media.opencv import look_up

_BUCKETS = 1 << 16
_MARGIN = 64  # buckets before the first step, and after the last
_RELATIVE_ERROR = 2.0**-21  # four roundings to float32, with as much to spare
_UNSURE = 251  # marks a bucket; an output that really is 251 is only computed twice
_TILE = 1 << 17  # values that are worked on together, to stay in the processor's cache

_buffers = threading.local()


def staircase(table: Activation, low: int, high: int) -> tuple[Integers, Bytes]:
    """Find where an activation's output changes.

    Args:
        table: An activation with no falling piece.
        low: The lowest input to consider.
        high: The highest.

    Returns:
        The inputs at which the output changes, and the outputs: the one before the first step, then one after each.
    """
    # The output can change only where a piece starts, or where it passes half way between two whole numbers.
    halves = (np.arange(256) + 0.5) * 2.0 ** table.shift[:, None]
    distances = halves / np.maximum(table.mul, 1)[:, None]
    crossings = (table.start[:, None] + distances)[table.mul > 0]
    near = crossings.clip(low, high).astype(np.int64).ravel()
    candidates = np.concatenate([[low], table.start + 1, near - 1, near, near + 1])
    points = np.unique(candidates.clip(low, high))

    levels = exact.activate(table, points)
    changes = np.flatnonzero(levels[1:] != levels[:-1]) + 1
    return points[changes], np.append(levels[0], levels[changes])


class Buckets:
    """Turns each channel's sums into output bytes. Bucket `int(sum * gain + offset)` holds the output.

    Args:
        steps: From `staircase`.
        levels: From `staircase`.
        mul: For each channel. The activation's input is `(sum * mul + add) >> shift`.
        add: For each channel.
        shift: For each channel.
    """

    def __init__(self, steps: Integers, levels: Bytes, mul: Integers, add: Integers, shift: Integers) -> None:
        self._steps = steps
        self._levels = levels
        self._norm = np.array([mul, add, shift])

        first, last = (steps[0], steps[-1]) if len(steps) else (0, 0)
        buckets_per_value = (_BUCKETS - 2 * _MARGIN) / (last - first + 1)
        divisor = 2.0**shift
        gain = mul / divisor * buckets_per_value
        offset = (add / divisor - first) * buckets_per_value + _MARGIN
        self._gain = gain.astype(np.float32)[:, None]
        self._offset = offset.astype(np.float32)[:, None]

        step_places = (steps - first) * buckets_per_value + _MARGIN
        error = (abs(offset).max() + _BUCKETS) * _RELATIVE_ERROR
        starts = _bucket_of(step_places - error)
        ends = _bucket_of(step_places + error)
        self._outputs = np.repeat(levels, np.diff(starts, prepend=0, append=_BUCKETS))
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            self._outputs[start : end + 1] = _UNSURE

    def __call__(self, sums: Floats) -> Bytes:
        """The output for each sum. There is a row of them for each channel."""
        maps = np.empty(sums.shape, np.uint8)
        for tile in tiles(*sums.shape):
            buckets = scratch("columns", maps[tile].shape, sums.dtype)
            np.multiply(sums[tile], self._gain[tile], out=buckets)
            buckets += self._offset[tile]
            buckets.clip(0, _BUCKETS - 1, out=buckets)  # the first and the last reach to infinity
            look_up(copied("buckets", buckets, np.uint16), self._outputs, maps[tile])
        self._redo_unsure(sums, maps)
        return maps

    def _redo_unsure(self, sums: Floats, maps: Bytes) -> None:
        (unsure,) = (maps.ravel() == _UNSURE).nonzero()
        channels = unsure // sums.shape[1]
        mul, add, shift = self._norm.take(channels, 1)
        whole_sums = sums.take(unsure).astype(np.int64)
        values = (whole_sums * mul + add) >> shift
        steps_passed = self._steps.searchsorted(values, "right")
        maps.put(unsure, self._levels.take(steps_passed))


@cache
def tiles(rows: int, row_length: int) -> list[slice]:
    """Groups of rows, each small enough to stay in the processor's cache."""
    step = max(1, _TILE // row_length)
    return [slice(start, start + step) for start in range(0, rows, step)]


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """This thread's buffer of that name. Fresh arrays would spend a third of a run on page faults."""
    size = prod(shape) * np.dtype(dtype).itemsize
    buffers = vars(_buffers)
    if name not in buffers or len(buffers[name]) < size:
        buffers[name] = np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, buffers[name])


def copied(name: str, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """`values` as `dtype`, in this thread's buffer of that name."""
    copy = scratch(name, values.shape, dtype)
    copy[...] = values
    return copy


def _bucket_of(places: Floats) -> np.ndarray:
    return np.floor(places).clip(0, _BUCKETS - 1).astype(np.intp)
