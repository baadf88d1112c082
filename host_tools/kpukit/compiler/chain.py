"""A float network in the chip's own terms: KPU layers one for one, then a tail of CPU layers."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from kpukit.kmodel.shapes import ConvShape, Pool, Shape

STRIDE_2 = Pool.TOP_LEFT_2
MEANS = (Pool.MEAN_2, Pool.MEAN_4, Pool.MEAN_2_STRIDE_1)


@dataclass
class Stage:
    """One KPU layer: a 1×1 or 3×3 convolution that keeps the map's size, an activation, and perhaps a pool."""

    name: str
    weights: np.ndarray  # out, in (1 if depthwise), row, column
    bias: np.ndarray
    depthwise: bool = False
    slope: float = 1.0  # of the activation below zero: 1 is none, 0 is ReLU
    floor: float = -math.inf  # bounds that are applied before the slope
    ceiling: float = math.inf
    pool: Pool = Pool.NONE

    @property
    def kernel(self) -> int:
        return self.weights.shape[-1]

    @property
    def groups(self) -> int:
        return len(self.bias) if self.depthwise else 1

    @property
    def linear(self) -> bool:
        return self.slope == 1

    @property
    def copies(self) -> bool:
        """Whether each output is only one of the inputs, scaled."""
        return bool(np.count_nonzero(self.weights, axis=(1, 2, 3)).max() <= 1)

    def rescale_inputs(self, scale: np.ndarray, shift: np.ndarray | float = 0.0) -> None:
        """Take in a multiplication and a shift of each input channel. The shift is wrong where padding is read."""
        by_input = (-1, 1, 1, 1) if self.depthwise else (1, -1, 1, 1)
        self.bias = self.bias + (self.weights * np.reshape(shift, by_input)).sum(axis=(1, 2, 3))
        self.weights = self.weights * scale.reshape(by_input)

    def rescale_outputs(self, scale: np.ndarray, shift: np.ndarray | float = 0.0) -> None:
        """Multiply and shift each output channel, before the activation."""
        self.weights = self.weights * scale[:, None, None, None]
        self.bias = self.bias * scale + shift

    def windows(self, maps: np.ndarray) -> np.ndarray:
        """A view of one picture's CHW maps by channel, kernel row, kernel column, then row and column of the result."""
        step, edge = 2 if self.pool == STRIDE_2 else 1, self.kernel // 2
        padded = np.pad(maps, ((0, 0), (edge, edge), (edge, edge))) if edge else maps
        return np.lib.stride_tricks.sliding_window_view(padded, maps.shape[1:], axis=(1, 2))[..., ::step, ::step]

    def convolve(self, maps: np.ndarray) -> np.ndarray:
        """One picture's maps before the activation, already strided."""
        windows = self.windows(maps)
        weights = self.weights.astype(np.float32, copy=False).reshape(self.groups, -1, self.weights[0].size)
        sums = weights @ windows.reshape(self.groups, weights.shape[2], -1)
        return sums.reshape(-1, *windows.shape[-2:]) + self.bias.astype(np.float32)[:, None, None]

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """The activation and the pool, on what `convolve` gave."""
        maps = np.clip(sums, self.floor if self.slope else 0, self.ceiling)
        if 0 < self.slope < 1:
            maps = np.maximum(maps, maps * self.slope)
        if self.pool in (Pool.NONE, STRIDE_2):
            return maps
        size, stride = self.pool.window, self.pool.stride
        height, width = (side // stride * stride for side in maps.shape[1:])
        if stride == 1:
            maps = np.pad(maps, ((0, 0), (0, 1), (0, 1)), "edge")
        taps = [maps[:, y : y + height : stride, x : x + width : stride] for y, x in np.ndindex(size, size)]
        return np.mean(taps, axis=0) if self.pool in MEANS else np.max(taps, axis=0)


class Window(NamedTuple):
    """A max pool on the CPU that stops at `output`. With a size of 1 it is a crop."""

    output: Shape
    size: int = 1
    stride: int = 1


@dataclass
class Dense:
    """A fully connected CPU layer."""

    name: str
    weights: np.ndarray  # out, in
    bias: np.ndarray
    activation: Literal["none", "relu", "relu6"] = "none"


@dataclass
class Chain:
    """Takes pixels / 255. The tail's parts run in the order of these fields."""

    input: Shape
    stages: list[Stage] = field(default_factory=list)
    window: Window | None = None
    average: bool = False  # a global average pool
    dense: list[Dense] = field(default_factory=list)
    softmax: bool = False

    @property
    def output(self) -> Shape:
        maps = self.window.output if self.window else self.shapes()[-1].output
        if self.dense:
            return Shape(len(self.dense[-1].bias))
        return Shape(maps.channels) if self.average else maps

    def shapes(self) -> list[ConvShape]:
        shapes, source = [], self.input
        for stage in self.stages:
            depthwise = stage.depthwise or stage.weights.shape[:2] == (1, 1)  # as nncase sees it
            shapes.append(
                ConvShape(source, len(stage.bias), stage.kernel, depthwise, stage.pool, name=f"'{stage.name}'")
            )
            source = shapes[-1].output
        return shapes
