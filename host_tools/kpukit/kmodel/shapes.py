"""Shapes of feature maps and convolutions, and how they lie in the KPU's own RAM."""

from dataclasses import dataclass
from enum import IntEnum
from math import ceil
from typing import NamedTuple

LINE_BYTES = 64  # KPU RAM is addressed in lines
KPU_LINES = 32768
WEIGHT_LOAD_BYTES = 30720  # the most that the KPU fetches at a time


class Shape(NamedTuple):
    channels: int
    height: int = 1
    width: int = 1

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def pack(self) -> int:
        """How many channels share a line of KPU RAM."""
        return 4 if self.width <= 16 else 2 if self.width <= 32 else 1

    @property
    def row_lines(self) -> int:
        return ceil(self.width / LINE_BYTES)

    @property
    def lines(self) -> int:
        return self.row_lines * self.height * ceil(self.channels / self.pack)


class Pool(IntEnum):
    """What the KPU does after the activation. Its window always moves by one, so stride 2 is `TOP_LEFT_2`."""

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
        return (1, 2, 2, 4, 4, 2, 2, 4, 2, 2)[self]

    @property
    def stride(self) -> int:
        return 1 if self >= Pool.MEAN_2_STRIDE_1 else self.window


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
        return Shape(self.out_channels, self.input.height // self.pool.stride, self.input.width // self.pool.stride)

    @property
    def weights(self) -> tuple[int, int, int, int]:
        """Out channels, in channels for each of them, rows, columns."""
        return self.out_channels, 1 if self.depthwise else self.input.channels, self.kernel, self.kernel

    @property
    def filter_bytes(self) -> int:
        """The weights of one output channel."""
        return self.weights[1] * self.kernel**2 * self.weight_bytes

    @property
    def channels_per_load(self) -> int:
        return max(1, min(self.out_channels, WEIGHT_LOAD_BYTES // self.filter_bytes))

    @property
    def loads(self) -> int:
        return ceil(self.out_channels / self.channels_per_load)
