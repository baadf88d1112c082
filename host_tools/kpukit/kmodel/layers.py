"""Every layer that the vendor's v3 runtime has: its fields in file order, and the memory it reads and writes.

`source` and `target` are byte addresses in the model's main memory; a `line` is an address in KPU RAM.
"""

import struct
from dataclasses import astuple, dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.kmodel.registers import ACTIVATION_BYTES, Activation, BatchNorm, Registers
from kpukit.kmodel.shapes import ConvShape, Pool, Shape

U8, F32 = np.dtype("u1"), np.dtype("<f4")


@dataclass(frozen=True)
class Tensor:
    """A dense CHW array in main memory."""

    address: int
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return self.shape.size * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Convolution:
    """Convolution, batch norm, activation and pooling, from one place in KPU RAM to another."""

    TYPE: ClassVar[int] = 10240
    NAME: ClassVar[str] = "convolution"

    registers: Registers
    weights: NDArray[np.uint8 | np.uint16]  # shaped as ConvShape.weights
    batch_norm: BatchNorm
    activation: Activation
    target: int | None = None  # where a copy of the output goes, if anywhere

    @classmethod
    def unpack(
        cls, registers: bytes, weights: bytes, batch_norm: bytes, activation: bytes, weight_bytes: int = 1
    ) -> Self:
        """From the four blocks that every kmodel version holds alike. Each may run on past its end."""
        fields = Registers.unpack(registers)
        shape = _conv_shape(fields, weight_bytes)
        if len(batch_norm) < 8 * shape.out_channels or len(activation) < ACTIVATION_BYTES:
            raise ValueError("its tables are cut short")
        if len(weights) < shape.out_channels * shape.filter_bytes:
            raise ValueError("its weights are cut short")
        return cls(
            fields,
            np.frombuffer(weights, f"<u{weight_bytes}", prod(shape.weights)).reshape(shape.weights),
            BatchNorm.unpack(batch_norm[: 8 * shape.out_channels]),
            Activation.unpack(activation),
        )

    @cached_property
    def shape(self) -> ConvShape:
        return _conv_shape(self.registers, self.weights.itemsize)

    def reads(self) -> list[Tensor]:
        return []

    def writes(self) -> Tensor | None:
        return None if self.target is None else Tensor(self.target, self.shape.output, U8)


def _conv_shape(r: Registers, weight_bytes: int) -> ConvShape:
    if r.kernel_type > 1 or r.pool > max(Pool):
        raise ValueError(f"the KPU has no kernel type {r.kernel_type} with pool type {r.pool}")
    source = Shape(r.in_channels, r.in_height, r.in_width)
    return ConvShape(source, r.out_channels, 1 + 2 * r.kernel_type, bool(r.depthwise), Pool(r.pool), weight_bytes)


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
        head = struct.Struct(f"<4x{cls.FORMAT}")
        if len(body) < head.size:
            raise ValueError("its fields are cut short")
        values = head.unpack_from(body)
        length = cls.data_length(values)
        if length is None:
            return cls(*values)
        if len(body) < head.size + length:
            raise ValueError("its table is cut short")
        return cls(*values, bytes(body[head.size : head.size + length]))  # type: ignore[call-arg]

    def pack(self) -> bytes:
        values = astuple(self)
        data = values[-1] if isinstance(values[-1], bytes) else None
        return struct.pack(f"<I{self.FORMAT}", 1, *(values if data is None else values[:-1])) + (data or b"")

    @staticmethod
    def data_length(fields: tuple[int, ...]) -> int | None:
        """The bytes that follow the fields, for a layer that has `data`."""
        return None

    def reads(self) -> list[Tensor]:
        raise NotImplementedError

    def writes(self) -> Tensor | None:
        raise NotImplementedError


@dataclass(frozen=True)
class _Unary(CpuLayer):
    source: int
    target: int

    def shapes(self) -> tuple[Shape, Shape]:
        """Of the input and the output."""
        raise NotImplementedError

    def reads(self) -> list[Tensor]:
        return [Tensor(self.source, self.shapes()[0], self.READS)]

    def writes(self) -> Tensor | None:
        return Tensor(self.target, self.shapes()[1], self.WRITES)


@dataclass(frozen=True)
class _Flat(_Unary):
    FORMAT = "3I"
    count: int

    def shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.count), Shape(self.count)


class L2Normalize(_Flat):
    TYPE, NAME = 14, "L2 normalize"


class Softmax(_Flat):
    TYPE, NAME = 15, "softmax"


class Logistic(_Flat):
    TYPE, NAME = 25, "logistic"


@dataclass(frozen=True)
class _Scaled(_Flat):
    FORMAT = "3I2f"
    scale: float
    bias: float


class Quantize(_Scaled):
    TYPE, NAME, WRITES = 11, "quantize", U8


class Dequantize(_Scaled):
    TYPE, NAME, READS = 12, "dequantize", U8


@dataclass(frozen=True)
class Requantize(_Flat):
    TYPE, NAME, READS, WRITES = 13, "requantize", U8, U8
    data: bytes  # the new value of each byte

    @staticmethod
    def data_length(fields: tuple[int, ...]) -> int:
        return 256


@dataclass(frozen=True)
class ChannelDequantize(_Unary):
    TYPE, NAME, FORMAT, READS = 24, "dequantize by channel", "4I", U8
    channels: int
    channel_size: int
    data: bytes  # float32 scale and bias of each channel

    @staticmethod
    def data_length(fields: tuple[int, ...]) -> int:
        return 8 * fields[2]

    def shapes(self) -> tuple[Shape, Shape]:
        shape = Shape(self.channels, 1, self.channel_size)
        return shape, shape


@dataclass(frozen=True)
class GlobalAveragePool(_Unary):
    TYPE, NAME, FORMAT = 5, "global average pool", "4I"
    channel_size: int
    channels: int

    def shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.channels, 1, self.channel_size), Shape(self.channels)


@dataclass(frozen=True)
class FullyConnected(_Unary):
    TYPE, NAME, FORMAT = 18, "fully connected", "5I"
    inputs: int
    outputs: int
    activation: int  # 0 none, 1 ReLU, 2 ReLU6
    data: bytes  # float32 weights [outputs][inputs], then biases

    @staticmethod
    def data_length(fields: tuple[int, ...]) -> int:
        return 4 * (fields[2] + 1) * fields[3]

    def shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.inputs), Shape(self.outputs)


@dataclass(frozen=True)
class _Spatial(_Unary):
    width: int
    height: int
    channels: int

    @property
    def input(self) -> Shape:
        return Shape(self.channels, self.height, self.width)


class Flatten(_Spatial):
    TYPE, NAME, FORMAT = 20, "flatten", "5I"

    def shapes(self) -> tuple[Shape, Shape]:
        return self.input, Shape(self.input.size)


@dataclass(frozen=True)
class Resize(_Spatial):
    TYPE, NAME, FORMAT = 22, "resize", "8I"
    out_width: int
    out_height: int
    align_corners: int = 0  # which the runtime ignores

    def shapes(self) -> tuple[Shape, Shape]:
        return self.input, Shape(self.channels, self.out_height, self.out_width)


class QuantizedResize(Resize):
    TYPE, NAME, READS, WRITES = 23, "quantized resize", U8, U8


@dataclass(frozen=True)
class WindowPool(_Spatial):
    FORMAT = "14I"  # an average pool has one more word, an activation that the runtime never applies
    out_width: int
    out_height: int
    out_channels: int
    kernel_width: int
    kernel_height: int
    stride_width: int
    stride_height: int
    padding_width: int
    padding_height: int

    def shapes(self) -> tuple[Shape, Shape]:
        return self.input, Shape(self.out_channels, self.out_height, self.out_width)


class QuantizedMaxPool(WindowPool):
    TYPE, NAME, READS, WRITES = 8, "max pool", U8, U8


class AveragePool(WindowPool):
    TYPE, NAME, FORMAT = 9, "average pool", "14I4x"


@dataclass(frozen=True)
class Add(CpuLayer):
    TYPE, NAME, FORMAT = 1, "add", "4I"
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
    TYPE, NAME, FORMAT, READS, WRITES = 2, "quantized add", "4I9i", U8, U8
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
    TYPE, NAME, FORMAT = 16, "concatenate", "2I"
    target: int
    count: int
    data: bytes  # address and byte count of each input

    @staticmethod
    def data_length(fields: tuple[int, ...]) -> int:
        return 8 * fields[1]

    def reads(self) -> list[Tensor]:
        ranges = struct.iter_unpack("<2I", self.data)
        return [Tensor(address, Shape(size // self.READS.itemsize), self.READS) for address, size in ranges]

    def writes(self) -> Tensor:
        return Tensor(self.target, Shape(sum(part.shape.size for part in self.reads())), self.WRITES)


class QuantizedConcat(Concat):
    TYPE, NAME, READS, WRITES = 17, "quantized concatenate", U8, U8


class RemovePadding(_Flat):
    """Takes the corner of each 4x4 map."""

    TYPE, NAME, READS, WRITES = 10242, "remove padding", U8, U8

    def shapes(self) -> tuple[Shape, Shape]:
        return Shape(self.count, 4, 4), Shape(self.count)


@dataclass(frozen=True)
class ToKpu(CpuLayer):
    """A layer that copies bytes from main memory into KPU RAM."""

    source: int
    line: int

    @property
    def output(self) -> Shape:
        raise NotImplementedError

    def writes(self) -> None:
        return None


@dataclass(frozen=True)
class Upload(ToKpu):
    TYPE, NAME, FORMAT = 10243, "upload", "5I"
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

    TYPE, NAME, FORMAT = 10241, "add padding", "3I"
    channels: int

    @property
    def output(self) -> Shape:
        return Shape(self.channels, 4, 4)

    def reads(self) -> list[Tensor]:
        return [Tensor(self.source, Shape(self.channels), U8)]


Layer = Convolution | CpuLayer
