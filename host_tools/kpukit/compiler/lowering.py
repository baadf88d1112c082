"""Layers that a network does not have, added where the KPU needs them."""

from dataclasses import replace
from itertools import product

import numpy as np

from kpukit.compiler.chain import STRIDE_2, Stage
from kpukit.kmodel.shapes import Pool

Pair = tuple[int, int]  # rows, columns


def lower(stages: list[Stage], moves: dict[int, Pair]) -> list[Stage]:
    """`moves` says, by stage, how far its result must move up and left before its pool."""
    return _pool_in_dense_layers(_with_moves(stages, moves))


def identity(name: str, channels: int) -> Stage:
    return Stage(name, np.eye(channels)[:, :, None, None], np.zeros(channels))


def mover(name: str, channels: int, move: Pair) -> Stage:
    """Copies a map, moved up and left by -1, 0 or 1, with zeros coming in behind."""
    weights = np.zeros((channels, 1, 3, 3))
    weights[:, 0, 1 + move[0], 1 + move[1]] = 1
    return Stage(name, weights, np.zeros(channels), depthwise=channels > 1)


def halves(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two 2×2 kernels that together make this 3×3, or two 3×3 for a 5×5. The first only copies each of its taps.

    The second reads its edge taps only for the outermost weights, so the two may share the padding.
    """
    outputs, inputs, size, _ = weights.shape
    half = size // 2 + 1
    copies = np.eye(inputs * half * half).reshape(-1, inputs, half, half)
    steps = [(0, 0), (0, 1), (1, 1)] if size == 3 else [(0, 0), (1, 0), (1, 1), (1, 2), (2, 2)]  # second, first
    sums = np.zeros((outputs, inputs, half, half, half, half))
    for (y, (row, inner_row)), (x, (column, inner_column)) in product(enumerate(steps), repeat=2):
        sums[:, :, inner_row, inner_column, row, column] = weights[:, :, y, x]
    return copies, sums.reshape(outputs, -1, half, half)


def _with_moves(stages: list[Stage], moves: dict[int, Pair]) -> list[Stage]:
    result = []
    for index, stage in enumerate(stages):
        if any(move := moves.get(index, (0, 0))):
            result += [
                replace(stage, pool=Pool.NONE),
                replace(mover(stage.name, len(stage.bias), move), pool=stage.pool),
            ]
        else:
            result.append(stage)
    return result


def _pool_in_dense_layers(stages: list[Stage]) -> list[Stage]:
    """A depthwise layer cannot pool. It leaves a stride to the 1×1 layer after it, and any other pool to a new one."""
    result = []
    for stage, after in zip(stages, [*stages[1:], None], strict=True):
        result.append(stage)
        if stage.depthwise and stage.pool:
            if not (stage.pool == STRIDE_2 and after and after.kernel == 1 and not (after.depthwise or after.pool)):
                result.append(after := identity(stage.name, len(stage.bias)))
            after.pool, stage.pool = stage.pool, Pool.NONE
    return result
