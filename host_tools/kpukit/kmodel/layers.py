"""Every layer that the vendor's v3 runtime has: its fields in file order, and the memory it reads and writes.

`source` and `target` are byte addresses in the model's main memory; a `line` is an address in KPU RAM.
"""

import struct
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from kpukit.kmodel.convolution import F32, U8, Convolution, Tensor
from kpukit.kmodel.shapes import Shape

FULLY_CONNECTED_ACTIVATIONS = ("none", "relu", "relu6")  # in the order of their numbers in the file

# Each CPU layer by its number in the file. A class that has a TYPE enters itself.
CPU_LAYERS: dict[int, type["CpuLayer"]] = {}


@dataclass(frozen=True)
class CpuLayer:
    """A body is a word of flags that no runtime reads, the fields as `FORMAT` has them, then perhaps `data`."""

    TYPE: ClassVar[int]
    NAME: ClassVar[str]
    FORMAT: ClassVar[str]
    READS: ClassVar[np.dtype[Any]] = F32
    WRITES: ClassVar[np.dtype[Any]] = F32

    def __init_subclass__(cls) -> None:
        if "TYPE" in vars(cls):
            CPU_LAYERS[cls.TYPE] = cls

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        """Read a layer of this type.

        Raises:
            ValueError: If the body is too short.
        """
        head = struct.Struct(f"<4x{cls.FORMAT}")
        if len(body) < head.size:
            raise ValueError("its fields are cut short")
        values = head.unpack_from(body)
        length = cls._data_length(values)
        if length is None:
            return cls(*values)
        data = bytes(body[head.size : head.size + length])
        if len(data) < length:
            raise ValueError("its table is cut short")
        return cls(*values, data)  # type: ignore[call-arg]

    def pack(self) -> bytes:
        """The layer's body, as the file holds it."""
        values = list(astuple(self))
        data = values.pop() if isinstance(values[-1], bytes) else b""
        flags = 1
        return struct.pack(f"<I{self.FORMAT}", flags, *values) + data

    @staticmethod
    def _data_length(fields: tuple[int, ...]) -> int | None:
        """The bytes that follow the fields, for a layer that has `data`."""
        return None

    def reads(self) -> list[Tensor]:
        """What it reads from main memory."""
        raise NotImplementedError

    def writes(self) -> Tensor | None:
        """What it writes to main memory, if anything."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Unary(CpuLayer):
    source: int
    target: int

    def _shapes(self) -> tuple[Shape, Shape]:
        """Of the input and the output."""
        raise NotImplementedError

    def reads(self) -> list[Tensor]:
        shape, _ = self._shapes()
        return [Tensor(self.source, shape, self.READS)]

    def writes(self) -> Tensor | None:
        _, shape = self._shapes()
        return Tensor(self.target, shape, self.WRITES)


@dataclass(frozen=True)
class _Flat(_Unary):
    FORMAT = "3I"
    count: int

    def _shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.count), Shape(self.count)


class L2Normalize(_Flat):
    """Scales the values so that their squares add up to one."""

    TYPE, NAME = 14, "L2 normalize"


class Softmax(_Flat):
    """Turns logits into probabilities."""

    TYPE, NAME = 15, "softmax"


class Logistic(_Flat):
    """The sigmoid of each value."""

    TYPE, NAME = 25, "logistic"


@dataclass(frozen=True)
class _Scaled(_Flat):
    FORMAT = "3I2f"
    scale: float
    bias: float


class Quantize(_Scaled):
    """From floats to bytes."""

    TYPE, NAME = 11, "quantize"
    WRITES = U8


class Dequantize(_Scaled):
    """From bytes to floats, as `q * scale + bias`."""

    TYPE, NAME = 12, "dequantize"
    READS = U8


@dataclass(frozen=True)
class Requantize(_Flat):
    """From bytes to bytes, by a table."""

    TYPE, NAME = 13, "requantize"
    READS = WRITES = U8
    data: bytes  # the new value of each byte

    @staticmethod
    def _data_length(fields: tuple[int, ...]) -> int:
        return 256


@dataclass(frozen=True)
class ChannelDequantize(_Unary):
    """From bytes to floats, with a scale and a bias for each channel."""

    TYPE, NAME = 24, "dequantize by channel"
    FORMAT = "4I"
    READS = U8
    channels: int
    channel_size: int
    data: bytes  # float32 scale and bias of each channel

    @staticmethod
    def _data_length(fields: tuple[int, ...]) -> int:
        _, _, channels, _ = fields
        return 8 * channels

    def _shapes(self) -> tuple[Shape, Shape]:
        shape = Shape(self.channels, 1, self.channel_size)
        return shape, shape


@dataclass(frozen=True)
class GlobalAveragePool(_Unary):
    """The mean of each channel."""

    TYPE, NAME = 5, "global average pool"
    FORMAT = "4I"
    channel_size: int
    channels: int

    def _shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.channels, 1, self.channel_size), Shape(self.channels)


@dataclass(frozen=True)
class FullyConnected(_Unary):
    """A dense layer, in floats."""

    TYPE, NAME = 18, "fully connected"
    FORMAT = "5I"
    inputs: int
    outputs: int
    activation: int  # its place in FULLY_CONNECTED_ACTIVATIONS
    data: bytes  # float32 weights [outputs][inputs], then biases

    @staticmethod
    def _data_length(fields: tuple[int, ...]) -> int:
        _, _, inputs, outputs, _ = fields
        return 4 * (inputs + 1) * outputs

    def _shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.inputs), Shape(self.outputs)


@dataclass(frozen=True)
class _Spatial(_Unary):
    width: int
    height: int
    channels: int

    @property
    def input(self) -> Shape:
        """The shape of the map that it reads."""
        return Shape(self.channels, self.height, self.width)


class Flatten(_Spatial):
    """Lays a map out with its channels last, as TensorFlow does."""

    TYPE, NAME = 20, "flatten"
    FORMAT = "5I"

    def _shapes(self) -> tuple[Shape, Shape]:
        return self.input, Shape(self.input.size)


@dataclass(frozen=True)
class Resize(_Spatial):
    """Nearest-neighbour resizing of floats."""

    TYPE, NAME = 22, "resize"
    FORMAT = "8I"
    out_width: int
    out_height: int
    align_corners: int = 0  # which the runtime ignores

    def _shapes(self) -> tuple[Shape, Shape]:
        return self.input, Shape(self.channels, self.out_height, self.out_width)


class QuantizedResize(Resize):
    """Nearest-neighbour resizing of bytes."""

    TYPE, NAME = 23, "quantized resize"
    READS = WRITES = U8


@dataclass(frozen=True)
class WindowPool(_Spatial):
    """A pool with any window, stride and padding. Padding below zero crops."""

    FORMAT = "12I2i"  # an average pool has one more word, an activation that the runtime never applies
    out_width: int
    out_height: int
    out_channels: int
    kernel_width: int
    kernel_height: int
    stride_width: int
    stride_height: int
    padding_width: int
    padding_height: int

    def _shapes(self) -> tuple[Shape, Shape]:
        return self.input, Shape(self.out_channels, self.out_height, self.out_width)


class QuantizedMaxPool(WindowPool):
    """The largest byte in each window."""

    TYPE, NAME = 8, "max pool"
    READS = WRITES = U8


class AveragePool(WindowPool):
    """The mean of the floats in each window."""

    TYPE, NAME = 9, "average pool"
    FORMAT = "12I2i4x"


@dataclass(frozen=True)
class Add(CpuLayer):
    """The sum of two arrays of floats."""

    TYPE, NAME = 1, "add"
    FORMAT = "4I"
    source: int
    other: int
    target: int
    count: int

    def reads(self) -> list[Tensor]:
        return [Tensor(address, Shape(self.count), self.READS) for address in (self.source, self.other)]

    def writes(self) -> Tensor:
        return Tensor(self.target, Shape(self.count), self.WRITES)


@dataclass(frozen=True)
class QuantizedAdd(Add):
    """The sum of two arrays of bytes, each with a scale of its own."""

    TYPE, NAME = 2, "quantized add"
    FORMAT = "4I9i"
    READS = WRITES = U8
    source_offset: int
    source_mul: int
    source_shift: int
    other_offset: int
    other_mul: int
    other_shift: int
    out_offset: int
    out_mul: int
    out_shift: int


@dataclass(frozen=True)
class Concat(CpuLayer):
    """Joins arrays of floats end to end."""

    TYPE, NAME = 16, "concatenate"
    FORMAT = "2I"
    target: int
    count: int
    data: bytes  # address and byte count of each input

    @staticmethod
    def _data_length(fields: tuple[int, ...]) -> int:
        _, count = fields
        return 8 * count

    def reads(self) -> list[Tensor]:
        ranges = struct.iter_unpack("<2I", self.data)
        return [Tensor(address, Shape(size // self.READS.itemsize), self.READS) for address, size in ranges]

    def writes(self) -> Tensor:
        size = sum(part.shape.size for part in self.reads())
        return Tensor(self.target, Shape(size), self.WRITES)


class QuantizedConcat(Concat):
    """Joins arrays of bytes end to end."""

    TYPE, NAME = 17, "quantized concatenate"
    READS = WRITES = U8


class RemovePadding(_Flat):
    """Takes the corner of each 4x4 map."""

    TYPE, NAME = 10242, "remove padding"
    READS = WRITES = U8

    def _shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.count, 4, 4), Shape(self.count)


@dataclass(frozen=True)
class ToKpu(CpuLayer):
    """A layer that copies bytes from main memory into KPU RAM."""

    source: int
    line: int

    @property
    def output(self) -> Shape:
        """The shape of the map that it leaves in KPU RAM."""
        raise NotImplementedError

    def writes(self) -> None:
        return None


@dataclass(frozen=True)
class Upload(ToKpu):
    """Copies a map into KPU RAM."""

    TYPE, NAME = 10243, "upload"
    FORMAT = "5I"
    width: int
    height: int
    channels: int

    @property
    def output(self) -> Shape:
        return Shape(self.channels, self.height, self.width)

    def reads(self) -> list[Tensor]:
        return [Tensor(self.source, self.output, U8)]


@dataclass(frozen=True)
class AddPadding(ToKpu):
    """Puts each value in the corner of a 4x4 map, the smallest that the KPU takes."""

    TYPE, NAME = 10241, "add padding"
    FORMAT = "3I"
    channels: int

    @property
    def output(self) -> Shape:
        return Shape(self.channels, 4, 4)

    def reads(self) -> list[Tensor]:
        return [Tensor(self.source, Shape(self.channels), U8)]


Layer = Convolution | CpuLayer
