"""Reads kmodel v4, which nncase 0.2 writes for aXeleRate, MaixHub and CanMV, and checks every address in it."""

import struct
from dataclasses import dataclass
from functools import cached_property
from math import prod

from kpukit.core.errors import KpukitError
from kpukit.kmodel.shapes import KPU_LINES, LINE_BYTES, Shape
from kpukit.kmodel.v3 import ALIGNMENT, LATER_MAGIC
from kpukit.kmodel.v4_nodes import CONSTANTS, KPU, MAIN, PLACE, Dimensions, Node, Place, as_shape, read_node

V4_MAGIC = LATER_MAGIC + b"\4\0\0\0"
MAX_NODES = 4096  # and as many inputs and outputs

_HEADER = struct.Struct("<16x5I4x")  # bytes of constants, bytes of main memory, nodes, inputs, outputs
_DIMENSIONS = struct.Struct("<4i")
_NODE_ENTRY = struct.Struct("<2I")  # opcode, bytes of its body


@dataclass(frozen=True, eq=False)
class KmodelV4:
    """The nodes of a v4 model.

    Attributes:
        inputs: Where each input goes, with its dimensions.
        outputs: Where each output is left.
        constants: The memory that holds matrices and tables.
        nodes: In the order that they run.
        main_bytes: The working memory that it asks for.
        data: The file, with anything that follows the model.
    """

    inputs: tuple[tuple[Place, Dimensions], ...]
    outputs: tuple[Place, ...]
    constants: bytes
    nodes: tuple[Node, ...]
    main_bytes: int
    data: bytes

    @property
    def input_shape(self) -> Shape:
        """The shape of its first input."""
        _, dimensions = self.inputs[0]
        return as_shape(dimensions)

    @cached_property
    def shapes(self) -> list[Shape]:
        """The shape of each node's output. Nodes that know only a count take their shape from what they read."""
        by_place = {place: as_shape(dimensions) for place, dimensions in self.inputs}
        shapes = []
        for node in self.nodes:
            target = node["target"]
            read = by_place.get(node.sources[0]) if node.sources else None
            if dimensions := node.dimensions:
                shape = as_shape(dimensions)
            elif read and read.size == target.length:
                shape = read
            elif read and node.kind == "concat" and node["outer"] == 1 and target.length % read.area == 0:
                shape = read._replace(channels=target.length // read.area)
            else:
                shape = Shape(target.length)
            by_place[target] = shape
            shapes.append(shape)
        return shapes

    @property
    def output_shapes(self) -> list[Shape]:
        """The shape of each output, as the last node to write it left it."""
        by_place = {node["target"]: shape for node, shape in zip(self.nodes, self.shapes, strict=True)}
        return [by_place.get(place, Shape(place.length)) for place in self.outputs]


def parse_v4(data: bytes, name: str = "The model") -> KmodelV4:
    """Read and check a kmodel v4.

    Args:
        data: The file, which starts with `V4_MAGIC`. Bytes past the model's end are ignored.
        name: What messages call it.

    Returns:
        Its nodes.

    Raises:
        KpukitError: If it is damaged.
    """
    try:
        return _parse(data)
    except ValueError as error:
        raise KpukitError(f"{name} is a damaged kmodel v4: {error}. Copy or download it again.") from None


class _Cursor:
    """Takes the parts of a file in turn."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def take(self, count: int, may_lack: int = 0) -> bytes:
        start = self._offset
        self._offset += count
        if self._offset - may_lack > len(self._data):
            raise ValueError(f"it is cut short, and should have at least {self._offset:,} bytes")
        return self._data[start : self._offset]

    def rows(self, row: struct.Struct, count: int) -> list[tuple[int, ...]]:
        return list(row.iter_unpack(self.take(row.size * count)))


def _parse(data: bytes) -> KmodelV4:
    cursor = _Cursor(data)
    constant_bytes, main_bytes, *counts = _HEADER.unpack(cursor.take(_HEADER.size))
    if min(counts) < 1 or max(counts) > MAX_NODES:
        raise ValueError("its header counts {:,} nodes, {:,} inputs and {:,} outputs".format(*counts))
    node_count, input_count, output_count = counts
    inputs = [Place.of(*row) for row in cursor.rows(PLACE, input_count)]
    input_dimensions = cursor.rows(_DIMENSIONS, input_count)
    outputs = [Place.of(*row) for row in cursor.rows(PLACE, output_count)]
    constants = cursor.take(constant_bytes)

    memory_bytes = {CONSTANTS: constant_bytes, MAIN: main_bytes, KPU: KPU_LINES * LINE_BYTES}
    _check_places([*inputs, *outputs], memory_bytes)
    for place, dimensions in zip(inputs, input_dimensions, strict=True):
        if min(dimensions) < 1 or prod(dimensions) > place.length:
            raise ValueError("the sizes of its input disagree")

    nodes = []
    for index, (opcode, size) in enumerate(cursor.rows(_NODE_ENTRY, node_count)):
        is_last = index == node_count - 1  # nncase leaves off that body's padding
        body = cursor.take(size, may_lack=ALIGNMENT - 1 if is_last else 0)
        try:
            node = read_node(opcode, body)
            _check_places([*node.sources, node["target"]], memory_bytes)
        except ValueError as error:
            raise ValueError(f"in layer {index}, {error}") from None
        nodes.append(node)
    shaped_inputs = tuple(zip(inputs, input_dimensions, strict=True))
    return KmodelV4(shaped_inputs, tuple(outputs), constants, tuple(nodes), main_bytes, data)


def _check_places(places: list[Place], memory_bytes: dict[int, int]) -> None:
    for place in places:
        if place.start + place.size > memory_bytes[place.memory]:
            raise ValueError(f"{place.size:,} bytes at address {place.start:,} lie outside its memory")
