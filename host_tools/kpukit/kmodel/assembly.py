"""Collects v3 layers whose arrays have no places yet, then lays out both memories and writes the file."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from kpukit.kmodel import v3
from kpukit.kmodel.layers import Concat, Convolution, Layer, Tensor, ToKpu
from kpukit.kmodel.shapes import KPU_LINES
from kpukit.kmodel.writer import aligned, write
from kpukit.onboard import cardreader

# Until the file is written, an address or a line is an array's number times this, plus an offset into that array.
_ARRAY_STEP = 1 << 40
PART = struct.Struct("<2Q")  # of a `Concat` until then: such an address, and a byte count
_WRITTEN_PART = struct.Struct("<2I")
_ADDRESS_FIELDS = ("source", "other", "target")


class Inexpressible(Exception):
    """No kmodel v3 can do what was asked. Its text is a clause that says why."""


@dataclass
class _Lifetime:
    """The first and the last layer that use an array, and how much of it they use."""

    first: int
    last: int
    size: int


class Assembly:
    """A model in the making. Each array takes memory only from its first use to its last.

    Attributes:
        layers: In the order that they run.
    """

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._arrays = count(_ARRAY_STEP, _ARRAY_STEP)

    def new_array(self) -> int:
        """The address of a new array in main memory, or the line of one in KPU RAM. An offset may be added to it."""
        return next(self._arrays)

    def add(self, layer: Layer) -> None:
        """Append a layer.

        Raises:
            Inexpressible: If there are too many.
        """
        if len(self.layers) == cardreader.MAX_LAYERS:
            raise Inexpressible(f"it would take over {cardreader.MAX_LAYERS:,} layers")
        self.layers.append(layer)

    def run(self, kind: type[Any], source: int, *fields: Any) -> int:
        """Append a layer that reads one array and writes a new one, and give the new one's address."""
        target = self.new_array()
        self.add(kind(source, target, *fields))
        return target

    def write(self, outputs: Sequence[Tensor]) -> bytes:
        """Give every array a place, and write the model.

        Args:
            outputs: What is to be left in main memory at the end.

        Returns:
            The kmodel, with no card.

        Raises:
            Inexpressible: If the arrays do not fit in the chip.
        """
        main_uses = [list(_main_uses(layer)) for layer in self.layers]
        main_uses.append([(output.address, output.nbytes) for output in outputs])
        starts = _lay_out(main_uses, v3.MAX_MAIN_BYTES, in_kpu=False)
        starts |= _lay_out([list(_kpu_uses(layer)) for layer in self.layers], KPU_LINES, in_kpu=True)
        placed_outputs = [replace(output, address=_place(output.address, starts)) for output in outputs]
        return write([_placed(layer, starts) for layer in self.layers], placed_outputs)


def _main_uses(layer: Layer) -> Iterator[tuple[int, int]]:
    if isinstance(layer, Concat):
        parts = list(PART.iter_unpack(layer.data))
        yield from parts
        yield layer.target, sum(size for _, size in parts)
    else:
        yield from ((tensor.address, tensor.nbytes) for tensor in v3.tensors_of(layer))


def _kpu_uses(layer: Layer) -> Iterator[tuple[int, int]]:
    if isinstance(layer, Convolution):
        yield layer.registers.source_line, layer.shape.input.lines
        yield layer.registers.target_line, layer.shape.output.lines
    elif isinstance(layer, ToKpu):
        yield layer.line, layer.output.lines


def _lay_out(uses: list[list[tuple[int, int]]], room: int, *, in_kpu: bool) -> dict[int, int]:
    """Where each array starts, by its number. `uses` has the addresses and sizes that each layer touches."""
    lifetimes: dict[int, _Lifetime] = {}
    for index, layer_uses in enumerate(uses):
        for address, size in layer_uses:
            number, offset = divmod(address, _ARRAY_STEP)
            lifetime = lifetimes.setdefault(number, _Lifetime(index, index, 0))
            lifetime.last = index
            lifetime.size = max(lifetime.size, offset + size if in_kpu else aligned(offset + size))

    starts: dict[int, int] = {}
    live: list[int] = []
    for number, lifetime in lifetimes.items():
        live = [other for other in live if lifetimes[other].last >= lifetime.first]
        taken = sorted((starts[other], starts[other] + lifetimes[other].size) for other in live)
        gap_starts = [0, *(end for _, end in taken)]
        gap_ends = [*(start for start, _ in taken), room]
        gaps = [(start, end) for start, end in zip(gap_starts, gap_ends, strict=True) if end - start >= lifetime.size]
        if not gaps:
            raise Inexpressible(f"its arrays would not fit in the {'KPU' if in_kpu else 'chip'}'s RAM")
        lowest, highest = gaps[0][0], gaps[-1][1] - lifetime.size
        starts[number] = highest if in_kpu and lowest else lowest  # so a chain's maps go to the two ends by turns
        live.append(number)
    return starts


def _place(address: int, starts: dict[int, int]) -> int:
    number, offset = divmod(address, _ARRAY_STEP)
    return starts[number] + offset


def _placed(layer: Layer, starts: dict[int, int]) -> Layer:
    changes: dict[str, Any] = {}
    for field in (*_ADDRESS_FIELDS, "line"):
        if (address := getattr(layer, field, None)) is not None:
            changes[field] = _place(address, starts)
    if isinstance(layer, Convolution):
        source, target = layer.registers.source_line, layer.registers.target_line
        lines = {"source_line": _place(source, starts), "target_line": _place(target, starts)}
        changes["registers"] = replace(layer.registers, **lines)
    elif isinstance(layer, Concat):
        parts = PART.iter_unpack(layer.data)
        changes["data"] = b"".join(_WRITTEN_PART.pack(_place(address, starts), size) for address, size in parts)
    return replace(layer, **changes)
