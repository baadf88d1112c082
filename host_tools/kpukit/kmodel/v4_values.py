"""The arrays of a v4 model while it is converted. Work on them is put off, since the next node often undoes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kpukit.kmodel import idioms, kpu_copies, layers
from kpukit.kmodel.assembly import Assembly, Inexpressible
from kpukit.kmodel.convolution import F32, U8
from kpukit.kmodel.idioms import BYTES, Window
from kpukit.kmodel.shapes import Shape

PICTURE = -1  # in place of an address: the model's input, which is only in KPU RAM


class V4Padding(NamedTuple):
    """Padding, cropping or striding that is yet to be done to maps of `shape`."""

    shape: Shape
    window: Window
    fill: float


@dataclass(frozen=True, eq=False)
class Value:
    """An array in main memory, and what is yet to be done to it.

    Attributes:
        address: In the `Assembly`.
        length: How many values lie there.
        table: If they are bytes, the byte or the float that each stands for. None if they are floats.
        line: The scale and the bias that give a table of floats, if any do.
        largest: No float that lies there is further from zero.
        transposed: The shape of the maps that lie there, if their channels are yet to be put last.
        padding: What is yet to be done to their edges.
    """

    address: int
    length: int
    table: np.ndarray | None = None
    line: tuple[float, float] | None = None
    largest: float = np.inf
    transposed: Shape | None = None
    padding: V4Padding | None = None

    @property
    def is_float(self) -> bool:
        """Whether the v4 model sees floats, whatever lies in memory."""
        return self.table is None or self.table.dtype != U8

    @property
    def bound(self) -> float:
        """No value that it stands for is further from zero."""
        return self.largest if self.table is None else float(np.abs(self.table).max())

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The same bytes, standing for a function of what they stood for.

        Raises:
            Inexpressible: If floats lie in memory.
        """
        if self.table is None:
            raise Inexpressible("v3 can do that only to what the KPU has just given, and here it follows other floats")
        return replace(self, table=function(self.table), line=None)

    def floats_at(self, address: int, largest: float) -> Self:
        """As many floats in the same order, at another address."""
        return replace(self, address=address, table=None, line=None, largest=largest)


class V4Values:
    """Does what was put off, by adding layers to a model.

    Attributes:
        model: The layers so far.
        picture_line: Where the input lies in KPU RAM.
        picture_shape: Its shape.
    """

    def __init__(self, picture_shape: Shape) -> None:
        self.model = Assembly()
        self.picture_line = self.model.new_array()
        self.picture_shape = picture_shape
        self._picture_address: int | None = None

    def address(self, value: Value) -> int:
        """Where a value lies in main memory. The picture is copied there when it is first needed."""
        if value.address != PICTURE:
            return value.address
        if self._picture_address is None:
            self._picture_address = kpu_copies.to_main_memory(self.model, self.picture_line, self.picture_shape)
        return self._picture_address

    def settled(self, value: Value) -> Value:
        """The value with its table applied, so that memory holds the very bytes or floats that it stands for."""
        if value.table is None:
            return value
        source = self.address(value)
        if not value.is_float:
            address = idioms.translate(self.model, source, value.length, value.table)
            return replace(value, address=address, table=BYTES)
        if value.line:
            return value.floats_at(self.model.run(layers.Dequantize, source, value.length, *value.line), value.bound)
        return value.floats_at(idioms.look_up(self.model, source, value.length, value.table), value.bound)

    def padded(self, value: Value) -> Value:
        """The value with its padding done.

        Raises:
            Inexpressible: If floats would have to grow.
        """
        if value.padding is None:
            return value
        shape, window, fill = value.padding
        if not value.is_float:
            value = self.settled(value)
        if value.table is None:
            raise Inexpressible("v3 cannot pad the floats that it reads")
        misses = np.abs(value.table.astype(np.float64) - fill)
        if not misses.min() <= np.spacing(np.float32(value.bound)):
            raise Inexpressible(f"v3 cannot pad what it reads with {fill:g}")
        address = idioms.pick(self.model, self.address(value), shape, window, int(misses.argmin()))
        return replace(value, address=address, length=Shape(shape.channels, *window.counts).size, padding=None)

    def in_order(self, value: Value) -> Value:
        """The value with its padding done, and its channels put last if they were to be."""
        value = self.padded(value)
        if value.transposed is None:
            return value
        return self.swapped(replace(value, transposed=None), value.transposed.channels, value.transposed.area)

    def swapped(self, value: Value, rows: int, columns: int) -> Value:
        """The value as matrices of so many rows and columns, each transposed. Bytes must go as floats."""
        if value.is_float:
            value = self.settled(value)
        source = self.address(value)
        if not value.is_float:
            source = self.model.run(layers.Dequantize, source, value.length, 1, 0)
        target = self.model.new_array()
        for offset in range(0, value.length * F32.itemsize, rows * columns * F32.itemsize):
            self.model.add(layers.Flatten(source + offset, target + offset, columns, 1, rows))
        if not value.is_float:
            target = self.model.run(layers.Quantize, target, value.length, 1, 0)
        return replace(value, address=target)
