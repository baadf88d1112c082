"""A float network in the chip's own terms: KPU layers one for one, then a tail of CPU layers."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kpukit.kmodel.limits import MAX_CHANNELS
from kpukit.kmodel.shapes import ConvShape, ConvStep, Pool, Shape, chain_shapes

STRIDE_2 = Pool.TOP_LEFT_2
MEANS = (Pool.MEAN_2, Pool.MEAN_4, Pool.MEAN_2_STRIDE_1)
FILTER_AXES = (1, 2, 3)  # of a stage's weights: all but the output channel


@dataclass
class Stage:
    """One KPU layer: a 1×1 or 3×3 convolution that keeps the map's size, an activation, and perhaps a pool.

    Attributes:
        name: Of the network's layer that it comes from.
        weights: Out, in (1 if depthwise), row, column.
        bias: One for each output channel.
        depthwise: Whether each channel is convolved alone.
        slope: Of the activation below zero: 1 is no activation, and 0 is ReLU.
        floor: The least value, which is applied before the slope.
        ceiling: The greatest.
        pool: What follows the activation.
        move: How far its result must move up and left before the pool. `lower` gives that a layer of its own.
        bypass: Marks the channels that the activation leaves alone, as it must a skip connection.
        merged: Whether it does the work of several branches.
    """

    name: str
    weights: np.ndarray
    bias: np.ndarray
    depthwise: bool = False
    slope: float = 1.0
    floor: float = -math.inf
    ceiling: float = math.inf
    pool: Pool = Pool.NONE
    move: tuple[int, int] = (0, 0)
    bypass: np.ndarray | None = None
    merged: bool = False

    @property
    def kernel(self) -> int:
        """The kernel's side."""
        return self.weights.shape[-1]

    @property
    def groups(self) -> int:
        """How many groups of channels are convolved apart."""
        return len(self.bias) if self.depthwise else 1

    @property
    def stride(self) -> int:
        """The convolution's stride, which the KPU does as a pool."""
        return 2 if self.pool == STRIDE_2 else 1

    @property
    def has_true_pool(self) -> bool:
        """Whether it ends in a max or a mean, and not only in a stride."""
        return self.pool not in (Pool.NONE, STRIDE_2)

    @property
    def linear(self) -> bool:
        """Whether it has no activation."""
        return self.slope == 1

    @property
    def leaky(self) -> bool:
        """Whether its activation is a leaky ReLU."""
        return 0 < self.slope < 1

    @property
    def bounds(self) -> tuple[float, float]:
        """What its sums are clipped to. A ReLU is a clip at zero."""
        return self.floor if self.slope else 0, self.ceiling

    @property
    def copies(self) -> bool:
        """Whether each output is only one of the inputs, scaled."""
        taps = np.count_nonzero(self.weights, axis=FILTER_AXES)
        return bool(taps.max() <= 1)

    @property
    def bypassing(self) -> np.ndarray:
        """For each output channel, whether it goes round the activation."""
        return np.zeros(len(self.bias), bool) if self.bypass is None else self.bypass

    @property
    def reads_neighbours(self) -> np.ndarray:
        """For each input channel, whether any tap but the kernel's centre reads it."""
        taps = np.asarray(self.weights.any(axis=1 if self.depthwise else 0))
        taps[:, self.kernel // 2, self.kernel // 2] = False
        return np.asarray(taps.any(axis=(1, 2)))

    @property
    def dense_weights(self) -> np.ndarray:
        """Its weights as those of a layer that is not depthwise."""
        if not self.depthwise:
            return self.weights
        return np.eye(len(self.bias))[:, :, None, None] * self.weights

    def can_absorb(self, scale: np.ndarray) -> bool:
        """Whether scaling its sums is the same as scaling its result. A negative scale turns a max into a min."""
        return self.linear and (scale.min() > 0 or not self.has_true_pool)

    def rescale_inputs(self, scale: np.ndarray, shift: np.ndarray | float = 0.0) -> None:
        """Take in a multiplication and a shift of each input channel. The shift is wrong where padding is read."""
        by_input = (-1, 1, 1, 1) if self.depthwise else (1, -1, 1, 1)
        weighted_shifts = self.weights * np.reshape(shift, by_input)
        self.bias = self.bias + weighted_shifts.sum(axis=FILTER_AXES)
        self.weights = self.weights * scale.reshape(by_input)

    def rescale_outputs(self, scale: np.ndarray, shift: np.ndarray | float = 0.0) -> None:
        """Multiply and shift each output channel, before the activation."""
        self.weights = self.weights * scale[:, None, None, None]
        self.bias = self.bias * scale + shift

    def windows(self, maps: np.ndarray) -> np.ndarray:
        """What the filters read in one picture's CHW maps: by group and weight, then row and column of the result."""
        size = maps.shape[1:]
        if self.kernel > 1:
            maps = sliding_window_view(np.pad(maps, ((0, 0), (1, 1), (1, 1))), size, axis=(1, 2))
        strided = maps[..., :: self.stride, :: self.stride]
        return strided.reshape(self.groups, -1, *strided.shape[-2:])

    def convolve(self, windows: np.ndarray) -> np.ndarray:
        """The sums of what `windows` gave: one picture's maps before the activation, already strided."""
        groups, filter_size, height, width = windows.shape
        filters = self.weights.astype(np.float32, copy=False).reshape(groups, -1, filter_size)
        sums = (filters @ windows.reshape(groups, filter_size, -1)).reshape(-1, height, width)
        sums += self.bias.astype(np.float32)[:, None, None]
        return sums

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """Apply the activation and the pool to what `convolve` gave."""
        maps = np.clip(sums, *self.bounds)
        if self.leaky:
            maps = np.maximum(maps, maps * self.slope)
        if self.bypass is not None:
            maps[self.bypass] = sums[self.bypass]
        return _pooled(maps, self.pool) if self.has_true_pool else maps


class CpuPool(NamedTuple):
    """A max pool on the CPU that stops at `output`. With a window of 1 it is a crop."""

    output: Shape
    window: int = 1
    stride: int = 1


@dataclass
class Dense:
    """A fully connected CPU layer."""

    name: str
    weights: np.ndarray  # out, in
    bias: np.ndarray
    activation: Literal["none", "relu", "relu6"] = "none"

    def rescale_outputs(self, scale: np.ndarray, shift: np.ndarray) -> None:
        """Multiply and shift each output, before the activation."""
        self.weights = self.weights * scale[:, None]
        self.bias = self.bias * scale + shift


@dataclass
class Chain:
    """A network that takes pixels / 255. Its parts run in the order of these fields."""

    input: Shape
    stages: list[Stage] = field(default_factory=list)
    cpu_pool: CpuPool | None = None
    average: bool = False  # a global average pool
    dense: list[Dense] = field(default_factory=list)
    softmax: bool = False

    @property
    def kpu_output(self) -> Shape:
        """The shape of the map that the KPU hands to the CPU."""
        return self.shapes()[-1].output

    @property
    def output(self) -> Shape:
        """The shape of the network's output."""
        if self.dense:
            return Shape(len(self.dense[-1].bias))
        maps = self.cpu_pool.output if self.cpu_pool else self.kpu_output
        return Shape(maps.channels) if self.average else maps

    def parts(self) -> list["Chain"]:
        """Chains that differ only in their last stage, of which each has some of this one's channels.

        A layer before a global average may have more channels than the KPU allows, as MobileNetV2's does. It then runs
        in parts, which all read the same map. Any other chain is its own only part.
        """
        *front, last = self.stages
        if not self.average or last.depthwise:
            return [self]
        parts = []
        for channels in channel_groups(len(last.bias)):
            stage = replace(last, weights=last.weights[channels], bias=last.bias[channels])
            parts.append(replace(self, stages=[*front, stage]))
        return parts

    def shapes(self) -> list[ConvShape]:
        """The shape of each stage, as nncase sees it: to it, a layer from one channel to one is depthwise."""
        steps = []
        for stage in self.stages:
            depthwise = stage.depthwise or stage.weights.shape[:2] == (1, 1)
            steps.append(ConvStep(f"'{stage.name}'", len(stage.bias), stage.kernel, depthwise, stage.pool))
        return chain_shapes(self.input, steps)


def channel_groups(channels: int) -> list[np.ndarray]:
    """The numbers of so many channels, in as few groups as the KPU can compute at once."""
    return np.array_split(np.arange(channels), math.ceil(channels / MAX_CHANNELS))


def _pooled(maps: np.ndarray, pool: Pool) -> np.ndarray:
    stride = pool.stride
    _, height, width = maps.shape
    height -= height % stride
    width -= width % stride
    if stride == 1:  # the KPU repeats the last row and column
        maps = np.pad(maps, ((0, 0), (0, 1), (0, 1)), "edge")
    taps = []
    for y, x in np.ndindex(pool.window, pool.window):
        taps.append(maps[:, y : y + height : stride, x : x + width : stride])
    return np.mean(taps, axis=0) if pool in MEANS else np.max(taps, axis=0)
