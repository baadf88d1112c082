"""Layers that a network does not have, added where the KPU needs them."""

from dataclasses import replace
from itertools import product

import numpy as np

from kpukit.compiler.chain import Stage
from kpukit.kmodel.shapes import ConvStep, Pool, defer_depthwise_strides

Pair = tuple[int, int]  # rows, columns

# Along one axis, each tap of a 3×3 or 5×5 kernel is reached by a tap of the second half, and then one of the first.
_TAPS_OF_HALVES = {
    3: [(0, 0), (0, 1), (1, 1)],
    5: [(0, 0), (1, 0), (1, 1), (1, 2), (2, 2)],
}


def lower(stages: list[Stage]) -> list[Stage]:
    """Add the stages that move maps, and those that pool for a depthwise layer.

    Args:
        stages: The network's own.

    Returns:
        Stages that the KPU can run one for one.
    """
    return _without_depthwise_pools(with_moves(stages))


def identity(name: str, channels: int) -> Stage:
    """A 1×1 stage that changes nothing, which can be given a pool."""
    weights = np.eye(channels)[:, :, None, None]
    return Stage(name, weights, np.zeros(channels))


def mover(name: str, channels: int, move: Pair) -> Stage:
    """A stage that copies a map, moved up and left by -1, 0 or 1, with zeros coming in behind."""
    up, left = move
    weights = np.zeros((channels, 1, 3, 3))
    weights[:, 0, 1 + up, 1 + left] = 1
    return Stage(name, weights, np.zeros(channels), depthwise=channels > 1)


def as_kpu_kernel(weights: np.ndarray) -> np.ndarray:
    """Pad a kernel of up to 3×3 to one that the KPU has. An axis of 1 or 2 taps starts at the centre of its 3."""
    rows, columns = weights.shape[2:]
    if rows == columns == 1:
        return weights
    pads = {1: (1, 1), 2: (1, 0), 3: (0, 0)}
    return np.pad(weights, [(0, 0), (0, 0), pads[rows], pads[columns]])


def is_better_halved(weights: np.ndarray, channels: int, edges: np.ndarray) -> bool:
    """Whether a convolution of `channels` inputs, padded by `edges`, should become the two that `halves` gives.

    A 5×5 must. So should a wide first 3×3 with no padding at its top and left: moving its result would take two maps
    of that size before any pool, where its few inputs can be copied instead.
    """
    outputs, _, rows, columns = weights.shape
    if max(rows, columns) == 5:
        return True
    is_wide_first = channels <= 3 and outputs >= 4 * channels
    return rows == columns == 3 and is_wide_first and not edges[:2].any()


def halves(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split a 3×3 kernel into two 2×2 that follow each other, or a 5×5 into two 3×3.

    Returns:
        The weights of each. The first only copies each of its taps to a channel of its own. The second reads its edge
        taps only for the outermost weights, so the two may share the padding.
    """
    outputs, inputs, size, _ = weights.shape
    half = size // 2 + 1
    copies = np.eye(inputs * half * half).reshape(-1, inputs, half, half)
    sums = np.zeros((outputs, inputs, half, half, half, half))
    taps = _TAPS_OF_HALVES[size]
    for y, x in product(range(size), repeat=2):
        second_row, first_row = taps[y]
        second_column, first_column = taps[x]
        sums[:, :, first_row, first_column, second_row, second_column] = weights[:, :, y, x]
    return copies, sums.reshape(outputs, -1, half, half)


def with_moves(stages: list[Stage]) -> list[Stage]:
    """The same stages, with a layer of its own for each move."""
    result = []
    for stage in stages:
        if any(stage.move):
            moving = mover(stage.name, len(stage.bias), stage.move)
            result.append(replace(stage, pool=Pool.NONE, move=(0, 0)))
            result.append(replace(moving, pool=stage.pool))
        else:
            result.append(stage)
    return result


def _without_depthwise_pools(stages: list[Stage]) -> list[Stage]:
    """A depthwise layer cannot pool. What it cannot hand to the next layer goes to a new one."""
    steps = [ConvStep(stage.name, len(stage.bias), stage.kernel, stage.depthwise, stage.pool) for stage in stages]
    result = []
    for stage, step in zip(stages, defer_depthwise_strides(steps), strict=True):
        if step.depthwise and step.pool:
            pooling = identity(step.name, step.out_channels)
            result.append(replace(stage, pool=Pool.NONE))
            result.append(replace(pooling, pool=step.pool))
        else:
            result.append(replace(stage, pool=step.pool))
    return result
