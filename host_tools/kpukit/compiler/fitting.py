"""Exact ways round a strided layer whose full-size maps are too large for the KPU.

The KPU strides by dropping results, and not at all in a depthwise layer, so a strided layer may hold two full-size
maps at once. Each rewriting here holds fewer, and takes longer.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kpukit.compiler.chain import STRIDE_2, Chain, Stage
from kpukit.compiler.lowering import identity, lower
from kpukit.compiler.skips import with_true_zeros
from kpukit.kmodel import limits
from kpukit.kmodel.estimate import convolution_ms
from kpukit.kmodel.shapes import Pool, Shape

_PHASES = list(np.ndindex(2, 2))  # the places in a 2×2 block of a map


def fitted(stages: list[Stage], source: Shape) -> list[Stage]:
    """Lower a network's stages, with the quickest rewritings that bring them within the chip's limits.

    Args:
        stages: The network's own.
        source: The shape of its input.

    Returns:
        Stages for the KPU, one for one. Those that fit as they are, and those that nothing helps, are not rewritten.
    """
    faults, _ = _cost(stages, source)
    while faults:
        best = min(_rewritings(stages), key=lambda other: _cost(other, source), default=stages)
        fewer, _ = _cost(best, source)
        if fewer >= faults:
            break
        stages, faults = best, fewer
    return _lowered(stages)


def _lowered(stages: list[Stage]) -> list[Stage]:
    return lower(with_true_zeros(stages))


def _cost(stages: list[Stage], source: Shape) -> tuple[int, float]:
    """How many limits of the chip are broken, and the time in milliseconds."""
    shapes = Chain(source, _lowered(stages)).shapes()
    faults = sum(len(list(limits.faults(shape))) for shape in shapes)
    return faults, sum(map(convolution_ms, shapes))


def _rewritings(stages: list[Stage]) -> Iterator[list[Stage]]:
    for index, stage in enumerate(stages):
        if stage.pool == Pool.NONE:
            continue
        before, after = stages[:index], stages[index + 1 :]
        if stage.depthwise:
            yield [*before, replace(stage, weights=stage.dense_weights, depthwise=False), *after]
        if stage.pool == STRIDE_2 and stage.kernel == 3:
            copy = identity(stage.name, len(stage.reads_neighbours))
            yield [*before, _by_phase(copy), _from_phases(stage), *after]
            if before and _is_pointwise(before[-1]):
                yield [*before[:-1], _by_phase(before[-1]), _from_phases(stage), *after]


def _is_pointwise(stage: Stage) -> bool:
    return not (stage.reads_neighbours.any() or stage.pool or any(stage.move))


def _by_phase(stage: Stage) -> Stage:
    """A pointwise stage at half the size, with a set of channels for each place in a 2×2 block."""
    centre = stage.kernel // 2
    pointwise = stage.dense_weights[:, :, centre, centre]
    weights = np.zeros((len(_PHASES), *pointwise.shape, 3, 3))
    for phase, (row, column) in enumerate(_PHASES):
        weights[phase, :, :, 1 + row, 1 + column] = pointwise
    return replace(
        stage,
        weights=np.concatenate(list(weights)),
        bias=np.tile(stage.bias, len(_PHASES)),
        bypass=np.tile(stage.bypassing, len(_PHASES)),
        depthwise=False,
        pool=STRIDE_2,
    )


def _from_phases(stage: Stage) -> Stage:
    """A 3×3 stage of stride 2, as one of stride 1 on what `_by_phase` gives."""
    dense = stage.dense_weights
    outputs, inputs, _, _ = dense.shape
    up, left = stage.move
    weights = np.zeros((outputs, 2, 2, inputs, 3, 3))
    for row, column in np.ndindex(3, 3):
        block_row, phase_row = divmod(row - 1 + up, 2)
        block_column, phase_column = divmod(column - 1 + left, 2)
        weights[:, phase_row, phase_column, :, 1 + block_row, 1 + block_column] = dense[:, :, row, column]
    return replace(stage, weights=weights.reshape(outputs, -1, 3, 3), depthwise=False, pool=Pool.NONE, move=(0, 0))
