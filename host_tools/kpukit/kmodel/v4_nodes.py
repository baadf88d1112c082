"""The nodes of a kmodel v4: their fields in file order, as nncase 0.2's `*_ops_body.h` has them, and their shapes."""

import struct
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from kpukit.kmodel.convolution import F32, U8, Convolution
from kpukit.kmodel.registers import ACTIVATION_BYTES, BATCH_NORM_BYTES, REGISTER_BYTES, Registers
from kpukit.kmodel.shapes import Shape

CONSTANTS, MAIN, KPU = range(3)  # the memories
PLACE = struct.Struct("<4I")  # memory, type, start, bytes
Dimensions = tuple[int, ...]  # four sizes. A map's are batch, channels, height and width, unless it was transposed.

_TYPES = (F32, U8)
_OPERATIONS = {
    "binary": ("add", "subtract", "multiply", "divide", "min", "max"),
    "reduce": ("mean", "min", "max", "sum"),
    "unary": ("abs", "ceil", "cos", "exp", "floor", "log", "negate", "rsqrt", "sin", "square"),
    "resize": ("bilinear", "nearest"),
}
_TABLE_GAPS = struct.Struct("<36xI4xI12xI")  # in a convolution's registers: before batch norm, weights and activation

# A field is `name:format`, in the letters of `struct`. A name with no format is a place in memory.
_WINDOW = "padding:4i kernel:2i stride:2i dilation:2i"
_CONVOLUTION = f"source target shape:4i groups:i out_channels:i {_WINDOW}"
_PAIR = "source other target operation:I shape:4i other_shape:4i out_shape:4i"
_MATRICES = "source other target rows:i inputs:i outputs:i"
_RESCALING = "source_offset:i other_offset:i mul:i shift:i out_offset:i"
_KINDS = {
    0x00: ("binary", f"{_PAIR} clamp:2f"),
    0x01: ("concat", "target inner_bytes:I outer:I count:I"),
    0x02: ("conv2d", f"{_CONVOLUTION} clamp:2f"),
    0x03: ("dequantize", "source target zero:i scale:f"),
    0x04: ("matmul", f"{_MATRICES} clamp:2f"),
    0x05: ("pad", "source target shape:4i padding:8i type:I value:4s"),
    0x06: ("quantize", "source target zero:i scale:f"),
    0x07: ("reduce", "source target operation:I shape:4i out_shape:4i start:f"),
    0x08: ("reduce_window2d", f"source target operation:I shape:4i {_WINDOW} start:f clamp:2f"),
    0x09: ("memory_copy", "source target"),
    0x0A: ("resize_image", "source target shape:4i size:2i operation:I"),
    0x0B: ("softmax", "source target inner:i outer:i beta:f"),
    0x0C: ("transpose", "source target shape:4i axes:4i"),
    0x0D: ("strided_slice", "source target shape:4i begin:4i end:4i stride:4i"),
    0x0E: ("unary", "source target operation:I"),
    0x0F: ("quantized_conv2d", f"{_CONVOLUTION} {_RESCALING}"),
    0x10: ("quantized_matmul", f"{_MATRICES} {_RESCALING}"),
    0x11: ("quantized_binary", f"{_PAIR} source_scaling:3i other_scaling:3i out_scaling:3i"),
    0x12: ("table_lookup1d", "source other target"),
    0x13: ("conv2d_transpose", "source target shape:4i out_shape:4i"),
    0x14: ("nnil_unary_method", "source target"),
    0x1001: ("cpu_conv2d", "source target"),
    0x1002: ("cpu_depthwise_conv2d", "source target"),
    0x1003: ("cpu_reduce_window2d", "source target"),
    0x1004: ("cpu_quantized_conv2d", "source target"),
    0x1005: ("cpu_quantized_depthwise_conv2d", "source target"),
    0x2001: ("kpu_upload", "source target shape:4i"),
    0x2002: ("kpu_conv2d", "target batches:i reserved:i"),
}


class Place(NamedTuple):
    """An array in one of the model's memories. `start` and `size` are in bytes."""

    memory: int
    dtype: np.dtype[Any]
    start: int
    size: int

    @classmethod
    def of(cls, memory: int, type_number: int, start: int, size: int) -> Self:
        """Make one from the four numbers that the file holds.

        Raises:
            ValueError: If there is no such memory or type.
        """
        if memory > KPU or type_number >= len(_TYPES):
            raise ValueError("an array has an unknown type or memory")
        return cls(memory, _TYPES[type_number], start, size)

    @property
    def length(self) -> int:
        """The number of values."""
        return self.size // self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Node:
    """One step of a v4 model. `node["zero"]` gives a field.

    Attributes:
        kind: nncase's name for it.
        fields: By their names above. A `kpu_conv2d` also has its `layer`, and a `concat` its `parts`.
        rest: What follows the fields in its body, such as weights.
        body_bytes: Its share of the file.
    """

    kind: str
    fields: dict[str, Any]
    rest: bytes
    body_bytes: int

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @property
    def is_on_kpu(self) -> bool:
        """Whether it is a convolution that the KPU runs."""
        return self.kind == "kpu_conv2d"

    @property
    def title(self) -> str:
        """Its kind, with its operation if it has one."""
        operation = self.fields.get("operation")
        return f"{self.kind} ({operation})" if operation else self.kind

    @property
    def sources(self) -> list[Place]:
        """What it reads, apart from the input of a convolution on the KPU."""
        return self.fields.get("parts") or [self[name] for name in ("source", "other") if name in self.fields]

    @property
    def dimensions(self) -> Dimensions | None:
        """Of its output, or None if it knows only how many values that has."""
        fields = self.fields
        if self.is_on_kpu:
            return (self["batches"], *self["layer"].shape.output)
        if "out_shape" in fields:
            return tuple(self["out_shape"])
        if "rows" in fields:
            return (1, 1, self["rows"], self["outputs"])
        if "shape" not in fields:
            return None
        batch, channels, *sides = shape = self["shape"]
        if "kernel" in fields:
            return (batch, fields.get("out_channels", channels), *self._window_counts())
        match self.kind:
            case "pad":
                return tuple(map(sum, zip(shape, self["padding"][::2], self["padding"][1::2], strict=True)))
            case "transpose":
                return tuple(shape[axis] for axis in self["axes"])
            case "strided_slice":
                return tuple(map(len, map(range, self["begin"], self["end"], self["stride"])))
        return (batch, channels, *fields.get("size", sides))

    def _window_counts(self) -> list[int]:
        counts = []
        for axis, side in enumerate(self["shape"][2:]):
            padded = side + sum(self["padding"][2 * axis : 2 * axis + 2])
            reach = (self["kernel"][axis] - 1) * self["dilation"][axis] + 1
            counts.append((padded - reach) // self["stride"][axis] + 1)
        return counts


def read_node(opcode: int, body: bytes) -> Node:
    """Read one node, and check that its sizes agree.

    Raises:
        ValueError: If it is of no known kind, or is damaged.
    """
    if opcode not in _KINDS:
        raise ValueError(f"the type is {opcode}, which the K210's runtime does not have")
    kind, layout = _KINDS[opcode]
    fields, rest = _read_fields(layout, body)
    if "operation" in fields:
        names = next(names for family, names in _OPERATIONS.items() if family in kind)
        if fields["operation"] >= len(names):
            raise ValueError("the operation is unknown")
        fields["operation"] = names[fields["operation"]]
    if kind == "kpu_conv2d":
        fields["layer"] = _read_convolution(rest)
    elif kind == "concat":
        table = rest[: PLACE.size * fields["count"]]
        if not 0 < len(table) == PLACE.size * fields["count"]:
            raise ValueError("its table is cut short")
        fields["parts"] = [Place.of(*numbers) for numbers in PLACE.iter_unpack(table)]
    node = Node(kind, fields, rest, len(body))
    _check_sizes(node)
    return node


def as_shape(dimensions: Dimensions) -> Shape:
    """The last three sizes, with any batch counted among the first of them. A lone row is a vector."""
    *outer, height, width = dimensions
    if prod(outer) == height == 1:
        return Shape(width)
    return Shape(prod(outer), height, width)


def _read_fields(layout: str, body: bytes) -> tuple[dict[str, Any], bytes]:
    fields: dict[str, Any] = {}
    offset = 0
    for field in layout.split():
        name, _, letters = field.partition(":")
        packing = struct.Struct(f"<{letters}") if letters else PLACE
        if offset + packing.size > len(body):
            raise ValueError("its fields are cut short")
        values = packing.unpack_from(body, offset)
        offset += packing.size
        if letters:
            fields[name] = values if len(values) > 1 else values[0]
        else:
            fields[name] = Place.of(*values)
    return fields, body[offset:]


def _read_convolution(data: bytes) -> Convolution:
    """Where the chip wants the address of each table, the file's registers hold the gap that comes before it."""
    if len(data) < REGISTER_BYTES:
        raise ValueError("its fields are cut short")
    batch_norm_gap, weights_gap, activation_gap = _TABLE_GAPS.unpack_from(data)
    batch_norm = REGISTER_BYTES + batch_norm_gap
    activation = batch_norm + BATCH_NORM_BYTES * Registers.unpack(data).out_channels + activation_gap
    weights = activation + ACTIVATION_BYTES + weights_gap
    return Convolution.unpack(data, data[weights:], data[batch_norm:], data[activation:])


def _check_sizes(node: Node) -> None:
    fields = node.fields
    has_bad_axes = sorted(fields.get("axes", range(4))) != list(range(4))
    if has_bad_axes or 0 in fields.get("stride", ()):
        raise ValueError("its axes or strides are impossible")
    sized = [("source", fields.get("shape")), ("other", fields.get("other_shape")), ("target", node.dimensions)]
    for name, dimensions in sized:
        if dimensions is None:
            continue
        place = node[name]
        is_dense = place.memory != KPU and (place.size or not node.is_on_kpu)
        if min(dimensions) < 1 or (is_dense and prod(dimensions) != place.length):
            raise ValueError("its sizes disagree")
