"""Skip connections on a KPU that cannot add or join two maps.

Branches that leave one map and meet again run side by side, as the channels of one chain of layers. A short branch
waits in channels that only copy it. To add the branches, their last layers sum into the same output channels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Literal

import numpy as np

from kpukit.compiler.chain import Stage
from kpukit.compiler.lowering import mover, with_moves
from kpukit.compiler.refusals import Unsupported
from kpukit.kmodel.limits import MAX_CHANNELS
from kpukit.kmodel.shapes import Pool

Join = Literal["add", "concatenate"]
Branch = list[Stage]
Column = list[Stage]  # one stage of each branch, which become one KPU layer

_FOLDING_COST = 1.5  # how many times as long one folded layer may take as the two that it replaces


def joined(name: str, kind: Join, branches: list[Branch], channels: int) -> list[Stage]:
    """Rewrite branches as one chain that gives exactly their sum or their concatenation.

    Args:
        name: Of the layer at which they meet.
        kind: What that layer does.
        branches: The stages of each. A plain skip has none.
        channels: Of the map that they all start from.

    Returns:
        The stages of the chain.

    Raises:
        Unsupported: If the branches pool in different ways, or are too wide together.
    """
    branches = [with_moves(branch) for branch in branches]
    pools = {tuple(stage.pool for stage in branch if stage.pool) for branch in branches}
    if len(pools) > 1:
        raise Unsupported(name, "its branches pool in different ways", "Give them all the same strides and pools")
    columns = _in_step(name, branches, channels)
    can_be_summed = all(stage.linear and not stage.has_true_pool for stage in columns[-1])
    if kind == "add" and not can_be_summed:
        columns.append([_copy(name, len(stage.bias)) for stage in columns[-1]])
    columns = [part for column in columns for part in _one_activation_each(column)]

    stages = []
    for column in columns:
        is_first = column is columns[0]
        is_sum = kind == "add" and column is columns[-1]
        width = sum(len(stage.bias) for stage in column)
        if width > MAX_CHANNELS and not is_sum:
            reason = f"its branches have {width} channels together"
            raise Unsupported(name, reason, f"Keep them to {MAX_CHANNELS}")
        stages.append(_merged(column, same_input=is_first, summed=is_sum))
    return stages


def without_bottlenecks(stages: list[Stage]) -> list[Stage]:
    """Fold each linear 1×1 layer into a 1×1 layer that follows it, where that costs little.

    The few channels between two blocks lose much to eight bits: in MobileNetV2, the first such map loses more than all
    its other layers together.
    """
    result = stages[:1]
    for stage in stages[1:]:
        before = result[-1]
        is_pair = all(each.kernel == 1 and not each.depthwise for each in (before, stage))
        middle, inputs, _, _ = before.weights.shape
        outputs = len(stage.bias)
        is_cheap = inputs * outputs <= _FOLDING_COST * middle * (inputs + outputs)
        if is_pair and is_cheap and before.linear and not before.pool and not any(before.move):
            second = stage.weights[:, :, 0, 0]
            weights = second @ before.weights[:, :, 0, 0]
            bias = stage.bias + second @ before.bias
            merged = stage.merged or before.merged
            result[-1] = replace(stage, weights=weights[:, :, None, None], bias=bias, merged=merged)
        else:
            result.append(stage)
    return result


def with_true_zeros(stages: list[Stage]) -> list[Stage]:
    """Add a copying layer wherever padding would be read beside a channel that bypassed an activation.

    Such a channel is stored shifted (see `scaling`), so the KPU's padding is not its zero. A copy shifts it back.
    """
    result = stages[:1]
    for stage in stages[1:]:
        before = result[-1]
        if (before.bypassing & stage.reads_neighbours).any():
            result.append(_copy(before.name, len(before.bias)))
        result.append(stage)
    return result


def _copy(name: str, channels: int, pool: Pool = Pool.NONE) -> Stage:
    return replace(mover(name, channels, (0, 0)), pool=pool)


def _in_step(name: str, branches: list[Branch], channels: int) -> list[Column]:
    """Line the branches up from their ends, so that their pools fall in the same columns. Copies fill the gaps."""
    waiting = [list(branch) for branch in branches]
    columns: list[Column] = []
    while any(waiting) or not columns:
        unpooled = [branch for branch in waiting if branch and not branch[-1].pool]
        column = []
        for branch in waiting:
            if branch and not (unpooled and branch[-1].pool):
                column.append(branch.pop())
            else:
                column.append(_copy(name, len(branch[-1].bias) if branch else channels))
        columns.insert(0, column)
    return columns


def _one_activation_each(column: Column) -> list[Column]:
    """A KPU layer has one activation. Where branches differ, some put theirs off to a layer that only copies."""
    activations = [(stage.slope, stage.ceiling) for stage in column if not stage.linear]
    if len(set(activations)) <= 1:
        return [column]
    now, later = [], []
    for stage in column:
        copy = _copy(stage.name, len(stage.bias), stage.pool)
        if stage.linear or (stage.slope, stage.ceiling) == activations[0]:
            now.append(replace(stage, pool=Pool.NONE))
            later.append(copy)
        else:
            now.append(Stage(stage.name, stage.weights, stage.bias, stage.depthwise))
            later.append(replace(copy, slope=stage.slope, ceiling=stage.ceiling, bypass=stage.bypass))
    return [now, *_one_activation_each(later)]


def _merged(column: Column, *, same_input: bool, summed: bool) -> Stage:
    """One stage that does the work of all in a column."""
    depthwise = not (same_input or summed) and all(
        stage.depthwise or stage.weights[:, :, 0, 0].size == 1 for stage in column
    )
    gather: Callable[[list[np.ndarray]], np.ndarray] = _sum if summed else np.concatenate
    if depthwise:
        weights = np.concatenate([_as_3x3(stage.weights) for stage in column])
    else:
        blocks = [_as_3x3(stage.dense_weights) for stage in column]
        weights = gather(blocks if same_input else _on_own_inputs(blocks))
        if not any(stage.reads_neighbours.any() for stage in column):
            weights = weights[:, :, 1:2, 1:2]
    bias = gather([stage.bias for stage in column])

    leader = min(column, key=lambda stage: (stage.linear, stage.copies))
    merged = replace(leader, weights=weights, bias=bias, depthwise=depthwise, merged=True)
    if not leader.linear:
        merged.bypass = np.concatenate([stage.bypassing | stage.linear for stage in column])
    return merged


def _sum(arrays: list[np.ndarray]) -> np.ndarray:
    return reduce(np.add, arrays)


def _as_3x3(weights: np.ndarray) -> np.ndarray:
    is_pointwise = weights.shape[-1] == 1
    return np.pad(weights, [(0, 0), (0, 0), (1, 1), (1, 1)]) if is_pointwise else weights


def _on_own_inputs(blocks: list[np.ndarray]) -> list[np.ndarray]:
    """Widen each branch's weights to the inputs of all, with zeros for those of the others."""
    ends = np.cumsum([block.shape[1] for block in blocks])
    widened = []
    for block, end in zip(blocks, ends, strict=True):
        others = (end - block.shape[1], ends[-1] - end)
        widened.append(np.pad(block, [(0, 0), others, (0, 0), (0, 0)]))
    return widened
