"""What `kpu.forward` gives: a window on the model's own memory, which the next run overwrites."""

from typing import TYPE_CHECKING, Any, NoReturn

from kpukit.kmodel.layers import F32, Convolution
from kpukit.virtual.maixpy.binding import Buffered, integer, real, require
from kpukit.virtual.maixpy.halts import Crash
from kpukit.virtual.maixpy.task import LoadedModel

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

POINTER_BYTES, FLOAT_OBJECT_BYTES = 8, 32


class Fmap(Buffered):
    def __init__(self, board: "Board", model: LoadedModel, index: int) -> None:
        last = model.last_layer
        written = last.writes()
        self._board, self._address, self._layer = board, model.address(index), model.layer_count - 1
        self._floats = bool(written and written.dtype == F32)  # by the last layer, whichever output this is
        self._size = model.outputs[index].nbytes
        if isinstance(last, Convolution):
            self._channels, self._height, self._width = last.shape.output
            self._size -= model.cut_short and index == 0  # `set_layers` records one byte too few
        else:
            self._channels, self._height, self._width = 1, 1, self._size % 2**16

    def __repr__(self) -> str:
        return (
            f'{{"fmap": "data"={self._address:#x}, "size"={self._size}, "index": {self._layer}, "w": {self._width}, '
            f'"h": {self._height}, "ch": {self._channels}, "typecode": {self._buffer().format}}}'
        )

    def __iter__(self) -> NoReturn:
        raise TypeError("'kpu_fmap' object isn't iterable")

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._buffer()[integer(index)]
        part = self._part(index)
        self._board.gc_heap.claim(len(part) * (POINTER_BYTES + FLOAT_OBJECT_BYTES * self._floats))
        return tuple(part)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        part = self._part(index) if isinstance(index, slice) else self._buffer()[integer(index) :][:1]
        values = value if isinstance(value, list) else [value] * len(part)
        require(len(values) == len(part), "cannot grow or shrink image")
        for place, each in enumerate(values):
            part[place] = real(each) if self._floats else integer(each) % 256

    def size(self) -> int:
        return self._size

    def index(self) -> int:
        return self._layer

    def w(self) -> int:
        return self._width

    def h(self) -> int:
        return self._height

    def ch(self) -> int:
        return self._channels

    def typecode(self) -> NoReturn:
        raise Crash("fmap.typecode() takes a letter for a pointer and crashes the board. Print the fmap instead.")

    def _part(self, index: slice) -> Any:
        require(index.step in (None, 1), "only slices with step=1 (aka None) are supported")
        return self._buffer()[index]

    def _buffer(self) -> Any:
        memory = self._board.addresses.view(self._address, self._size)
        return memory.cast("f") if self._floats else memory
