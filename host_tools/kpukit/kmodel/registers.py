"""The bit fields that set the KPU up for one convolution: twelve registers, batch norm and the activation table."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.kmodel.shapes import ConvShape

REGISTER_BYTES = 96
BATCH_NORM_BYTES = 8  # for each output channel
ACTIVATION_BYTES = 144
SEGMENTS = 16


class BitField(NamedTuple):
    """Some bits of an integer, or of each integer in an int64 array."""

    lowest_bit: int
    width: int
    signed: bool = False

    def extract(self, word: Any) -> Any:
        """The value that these bits of `word` hold."""
        mask = (1 << self.width) - 1
        value = (word >> self.lowest_bit) & mask
        if not self.signed:
            return value
        sign_bit = value >> (self.width - 1)
        return value - (sign_bit << self.width)

    def insert(self, value: Any) -> Any:
        """A word that holds `value` in these bits, and zeros elsewhere.

        Raises:
            ValueError: If the value does not fit.
        """
        mask = (1 << self.width) - 1
        word = (value & mask) << self.lowest_bit
        if np.any(self.extract(word) != value):
            raise ValueError(f"{value} does not fit in {self.width} bits")
        return word


_NORM_MUL = BitField(0, 24, signed=True)
_NORM_ADD = BitField(24, 32, signed=True)
_NORM_SHIFT = BitField(56, 4)

_SEGMENT_SHIFT = BitField(0, 8)
_SEGMENT_MUL = BitField(8, 16, signed=True)
_SEGMENT_START = BitField(24, 36, signed=True)


def _bits(register: int, bit: int, width: int, *, less: int = 0, signed: bool = False) -> Any:
    """Declare a field of `Registers`. With `less=1` the chip stores the value less one."""
    place = BitField(64 * register + bit, width, signed)
    return field(default=less, metadata={"place": place, "less": less})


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
        """Read the registers from the start of `data`."""
        word = int.from_bytes(data[:REGISTER_BYTES], "little")
        values = []
        for each in fields(cls):
            stored = each.metadata["place"].extract(word)
            values.append(stored + each.metadata["less"])
        return cls(*values)

    def pack(self) -> bytes:
        """The registers as the file holds them.

        Raises:
            ValueError: If a value is too wide for its field.
        """
        word = 0
        for each in fields(self):
            stored = int(getattr(self, each.name)) - each.metadata["less"]
            word |= each.metadata["place"].insert(stored)
        return word.to_bytes(REGISTER_BYTES, "little")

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
            channel_bytes=target.area,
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
        """Read a word for each channel from the whole of `data`."""
        words = np.frombuffer(data, "<i8")
        return cls(
            mul=_NORM_MUL.extract(words),
            add=_NORM_ADD.extract(words),
            shift=_NORM_SHIFT.extract(words),
        )

    def pack(self) -> bytes:
        """The table as the file holds it."""
        words = _NORM_MUL.insert(self.mul)
        words |= _NORM_ADD.insert(self.add)
        words |= _NORM_SHIFT.insert(self.shift)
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
        """Read a word for each segment from the start of `data`, and then a byte of bias for each."""
        words = np.frombuffer(data, "<i8", SEGMENTS)
        bias = np.frombuffer(data, np.uint8, SEGMENTS, words.nbytes)
        return cls(
            start=_SEGMENT_START.extract(words),
            mul=_SEGMENT_MUL.extract(words),
            shift=_SEGMENT_SHIFT.extract(words),
            bias=bias.astype(np.int64),
        )

    def pack(self) -> bytes:
        """The table as the file holds it."""
        words = _SEGMENT_START.insert(self.start)
        words |= _SEGMENT_MUL.insert(self.mul)
        words |= _SEGMENT_SHIFT.insert(self.shift)
        bias = self.bias.astype(np.uint8)
        return words.astype("<i8").tobytes() + bias.tobytes()
