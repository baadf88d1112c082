"""The bit fields that set the KPU up for one convolution: twelve registers, batch norm and the activation table."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.kmodel.shapes import ConvShape

REGISTER_BYTES = 96
ACTIVATION_BYTES = 144
SEGMENTS = 16


def _extract(word: Any, bit: int, width: int, signed: bool = False) -> Any:
    """A bit field of an integer, or of each in an int64 array."""
    value = word >> bit & (1 << width) - 1
    return value - (value >> width - 1 << width) if signed else value


def _insert(value: Any, bit: int, width: int, signed: bool = False) -> Any:
    if np.any(_extract(value, 0, width, signed) != value):
        raise ValueError(f"{value} does not fit in {width} bits")
    return _extract(value, 0, width) << bit


def _bits(register: int, bit: int, width: int, *, less: int = 0, signed: bool = False) -> Any:
    """Declare a field. With `less=1` the chip stores the value less one."""
    return field(default=less, metadata={"place": (64 * register + bit, width, signed), "less": less})


@dataclass(frozen=True)
class Registers:
    """Counts and sizes are their true values. The addresses that the runtime fills in are left out."""

    interrupt: int = _bits(0, 0, 1)
    ram_flag: int = _bits(0, 1, 1)
    full_add: int = _bits(0, 2, 1)
    depthwise: int = _bits(0, 3, 1)
    source_line: int = _bits(1, 0, 15)
    target_line: int = _bits(1, 32, 15)
    in_channels: int = _bits(2, 0, 10, less=1)
    out_channels: int = _bits(2, 32, 10, less=1)
    channels_per_load: int = _bits(2, 48, 10, less=1)
    in_width: int = _bits(3, 0, 10, less=1)
    in_height: int = _bits(3, 10, 9, less=1)
    out_width: int = _bits(3, 32, 10, less=1)
    out_height: int = _bits(3, 42, 9, less=1)
    kernel_type: int = _bits(4, 0, 3)  # 0 is 1x1 and 1 is 3x3
    pad_type: int = _bits(4, 3, 1)
    pool: int = _bits(4, 4, 4)
    first_stride: int = _bits(4, 8, 1)
    bypass: int = _bits(4, 9, 1)
    load_parameters: int = _bits(4, 10, 1)
    burst: int = _bits(4, 16, 8)
    pad_value: int = _bits(4, 24, 8)
    load_coefficients: int = _bits(5, 0, 1)
    loads: int = _bits(5, 1, 6, less=1)
    load_bytes: int = _bits(5, 15, 17)
    coefficient_column: int = _bits(6, 0, 4)
    coefficient_row: int = _bits(6, 4, 12)
    in_channel_lines: int = _bits(7, 0, 15)
    in_row_lines: int = _bits(7, 16, 4)
    coefficient_size: int = _bits(7, 20, 8)
    in_pack: int = _bits(7, 28, 3)
    load_activation: int = _bits(7, 31, 1)
    out_channel_lines: int = _bits(8, 0, 15)
    out_row_lines: int = _bits(8, 16, 4)
    out_pack: int = _bits(8, 20, 3)
    shr_w: int = _bits(9, 0, 4)
    shr_x: int = _bits(9, 4, 4)
    arg_w: int = _bits(9, 8, 24, signed=True)
    arg_x: int = _bits(9, 32, 24, signed=True)
    arg_add: int = _bits(10, 0, 40, signed=True)
    send_out: int = _bits(11, 0, 1)
    channel_bytes: int = _bits(11, 16, 16, less=1)
    total_bytes: int = _bits(11, 32, 32, less=1)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        word = int.from_bytes(data[:REGISTER_BYTES], "little")
        return cls(*(_extract(word, *f.metadata["place"]) + f.metadata["less"] for f in fields(cls)))

    def pack(self) -> bytes:
        parts = (_insert(int(getattr(self, f.name)) - f.metadata["less"], *f.metadata["place"]) for f in fields(self))
        return sum(parts).to_bytes(REGISTER_BYTES, "little")

    @classmethod
    def for_shape(cls, shape: ConvShape, **others: int) -> Self:
        """The registers as the vendor's compilers fill them. `others` are the arithmetic and the lines."""
        source, target = shape.input, shape.output
        return cls(
            depthwise=shape.depthwise,
            in_channels=source.channels,
            out_channels=target.channels,
            channels_per_load=shape.channels_per_load,
            in_width=source.width,
            in_height=source.height,
            out_width=target.width,
            out_height=target.height,
            kernel_type=shape.kernel // 2,
            pool=shape.pool,
            first_stride=source.height >= 256,
            load_parameters=1,
            burst=15,
            load_coefficients=1,
            loads=shape.loads,
            load_bytes=shape.channels_per_load * shape.filter_bytes,
            in_channel_lines=source.row_lines * source.height,
            in_row_lines=source.row_lines,
            in_pack=source.pack,
            load_activation=1,
            out_channel_lines=target.row_lines * target.height,
            out_row_lines=target.row_lines,
            out_pack=target.pack,
            channel_bytes=target.height * target.width,
            total_bytes=target.size,
            **others,
        )


@dataclass(frozen=True, eq=False)
class BatchNorm:
    """For each output channel, `v = (sum * mul >> shift) + add`."""

    mul: NDArray[np.int64]
    add: NDArray[np.int64]
    shift: NDArray[np.int64]

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        words = np.frombuffer(data, "<i8")
        return cls(_extract(words, 0, 24, True), _extract(words, 24, 32, True), _extract(words, 56, 4))

    def pack(self) -> bytes:
        words = _insert(self.mul, 0, 24, True) | _insert(self.add, 24, 32, True) | _insert(self.shift, 56, 4)
        return words.astype("<i8").tobytes()


@dataclass(frozen=True, eq=False)
class Activation:
    """Sixteen straight pieces. The last with `v > start` gives `((v - start) * mul >> shift) + bias`, rounded."""

    start: NDArray[np.int64]
    mul: NDArray[np.int64]
    shift: NDArray[np.int64]
    bias: NDArray[np.int64]

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        words = np.frombuffer(data, "<i8", SEGMENTS)
        bias = np.frombuffer(data, np.uint8, SEGMENTS, words.nbytes).astype(np.int64)
        return cls(_extract(words, 24, 36, True), _extract(words, 8, 16, True), _extract(words, 0, 8), bias)

    def pack(self) -> bytes:
        words = _insert(self.start, 24, 36, True) | _insert(self.mul, 8, 16, True) | _insert(self.shift, 0, 8)
        return words.astype("<i8").tobytes() + self.bias.astype(np.uint8).tobytes()
