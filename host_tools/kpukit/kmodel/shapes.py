"""Shapes of feature maps and convolutions, and how they lie in the KPU's own RAM."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from math import ceil
from typing import NamedTuple

LINE_BYTES = 64  # KPU RAM is addressed in lines
KPU_LINES = 32768
WEIGHT_LOAD_BYTES = 30720  # the most that the KPU fetches at a time


class Shape(NamedTuple):
    """The shape of a feature map. It prints as width x height x channels.

    Attributes:
        channels: How many values each position has.
        height: In rows.
        width: In columns.

    Example:
        >>> channels, height, width = kpukit.inspect("chess").input
    """

    channels: int
    height: int = 1
    width: int = 1

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"

    @property
    def area(self) -> int:
        """The number of values in one channel."""
        return self.height * self.width

    @property
    def size(self) -> int:
        """The number of values in all."""
        return self.channels * self.height * self.width

    @property
    def pack(self) -> int:
        """How many channels share a line of KPU RAM."""
        if self.width <= 16:
            return 4
        return 2 if self.width <= 32 else 1

    @property
    def row_lines(self) -> int:
        """The lines of KPU RAM that one row takes."""
        return ceil(self.width / LINE_BYTES)

    @property
    def lines(self) -> int:
        """The lines of KPU RAM that the whole map takes."""
        return self.row_lines * self.height * ceil(self.channels / self.pack)


class Pool(IntEnum):
    """What the KPU does after the activation. Its kernel always moves by one, so stride 2 is `TOP_LEFT_2`."""

    NONE = 0
    MAX_2 = 1
    MEAN_2 = 2
    MAX_4 = 3
    MEAN_4 = 4
    TOP_LEFT_2 = 5
    TOP_RIGHT_2 = 6
    TOP_LEFT_4 = 7
    MEAN_2_STRIDE_1 = 8
    MAX_2_STRIDE_1 = 9

    @property
    def window(self) -> int:
        """The side of the square that gives one value."""
        if self == Pool.NONE:
            return 1
        return 4 if self in (Pool.MAX_4, Pool.MEAN_4, Pool.TOP_LEFT_4) else 2

    @property
    def stride(self) -> int:
        """How far the window moves from one value to the next."""
        return 1 if self in (Pool.MEAN_2_STRIDE_1, Pool.MAX_2_STRIDE_1) else self.window


@dataclass(frozen=True)
class ConvShape:
    """All that decides whether the chip can run a convolution, and how long it takes. No weights are needed."""

    input: Shape
    out_channels: int
    kernel: int = 3
    depthwise: bool = False
    pool: Pool = Pool.NONE
    weight_bytes: int = 1
    name: str = ""

    @property
    def output(self) -> Shape:
        """The shape of the result, after the pool."""
        stride = self.pool.stride
        return Shape(self.out_channels, self.input.height // stride, self.input.width // stride)

    @property
    def weights(self) -> tuple[int, int, int, int]:
        """Out channels, in channels for each of them, rows, columns."""
        in_channels = 1 if self.depthwise else self.input.channels
        return self.out_channels, in_channels, self.kernel, self.kernel

    @property
    def filter_bytes(self) -> int:
        """The weights of one output channel."""
        _, in_channels, rows, columns = self.weights
        return in_channels * rows * columns * self.weight_bytes

    @property
    def channels_per_load(self) -> int:
        """For how many output channels the KPU fetches weights at a time."""
        room = WEIGHT_LOAD_BYTES // self.filter_bytes
        return max(1, min(self.out_channels, room))

    @property
    def loads(self) -> int:
        """How many times the KPU fetches weights."""
        return ceil(self.out_channels / self.channels_per_load)


class ConvStep(NamedTuple):
    """A convolution in a chain, whose input is whatever the step before it gives."""

    name: str
    out_channels: int
    kernel: int = 3
    depthwise: bool = False
    pool: Pool = Pool.NONE


def chain_shapes(source: Shape, steps: Iterable[ConvStep]) -> list[ConvShape]:
    """The shape of each convolution in a chain whose input is `source`."""
    shapes = []
    for name, out_channels, kernel, depthwise, pool in steps:
        shape = ConvShape(source, out_channels, kernel, depthwise, pool, name=name)
        shapes.append(shape)
        source = shape.output
    return shapes


def defer_depthwise_strides(steps: Iterable[ConvStep]) -> list[ConvStep]:
    """Hand each depthwise layer's stride to the 1x1 layer after it, since the KPU cannot stride in a depthwise one.

    The network's output is the same, because a 1x1 layer treats each position alone.

    Returns:
        The same steps, with those strides moved. One that no plain 1x1 layer follows stays where it is.
    """
    steps = list(steps)
    for index in range(len(steps) - 1):
        step, following = steps[index : index + 2]
        has_stride = step.depthwise and step.pool == Pool.TOP_LEFT_2
        can_take_it = following.kernel == 1 and not following.depthwise and following.pool == Pool.NONE
        if has_stride and can_take_it:
            steps[index] = step._replace(pool=Pool.NONE)
            steps[index + 1] = following._replace(pool=Pool.TOP_LEFT_2)
    return steps
