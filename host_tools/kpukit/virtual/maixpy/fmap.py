"""What `kpu.forward` gives: a window on the model's own memory, which the next run overwrites."""

from typing import Any, NoReturn

from kpukit.kmodel.layers import F32, Convolution
from kpukit.virtual.halts import Crash
from kpukit.virtual.maixpy.arguments import Buffered, integer, real, require
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.maixpy.task import LoadedModel

_POINTER_BYTES = 8
_FLOAT_OBJECT_BYTES = 32
_WIDTH_MASK = 0xFFFF  # the firmware keeps the width in 16 bits


class Fmap(Buffered):
    """MaixPy's feature map, over output `index` of a model. It can be indexed and sliced, but has no length."""

    def __init__(self, board: BoardState, model: LoadedModel, index: int) -> None:
        last = model.layers[-1]
        written = last.writes()
        self._board = board
        self._address = model.address(index)
        self._layer_index = model.layer_count - 1
        self._holds_floats = bool(written and written.dtype == F32)  # by the last layer, whichever output this is
        self._size = model.outputs[index].nbytes
        if isinstance(last, Convolution):
            self._channels, self._height, self._width = last.shape.output
            if model.cut_short and index == 0:
                self._size -= 1  # `set_layers` records one byte too few
        else:
            self._channels = self._height = 1
            self._width = self._size & _WIDTH_MASK

    def __repr__(self) -> str:
        return (
            f'{{"fmap": "data"={self._address:#x}, "size"={self._size}, "index": {self._layer_index}, '
            f'"w": {self._width}, "h": {self._height}, "ch": {self._channels}, "typecode": {self._buffer().format}}}'
        )

    def __iter__(self) -> NoReturn:
        raise TypeError("'kpu_fmap' object isn't iterable")

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._buffer()[integer(index)]
        part = self._slice(index)
        item_bytes = _POINTER_BYTES
        if self._holds_floats:
            item_bytes += _FLOAT_OBJECT_BYTES
        self._board.gc_heap.claim(len(part) * item_bytes)
        return tuple(part)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        if isinstance(index, slice):
            part = self._slice(index)
        else:
            onwards = self._buffer()[integer(index) :]
            part = onwards[:1]
        values = value if isinstance(value, list) else [value] * len(part)
        require(len(values) == len(part), "cannot grow or shrink image")
        for place, each in enumerate(values):
            part[place] = real(each) if self._holds_floats else integer(each) % 256

    def size(self) -> int:
        return self._size

    def index(self) -> int:
        return self._layer_index

    def w(self) -> int:
        return self._width

    def h(self) -> int:
        return self._height

    def ch(self) -> int:
        return self._channels

    def typecode(self) -> NoReturn:
        raise Crash("fmap.typecode() takes a letter for a pointer and crashes the board. Print the fmap instead.")

    def _slice(self, index: slice) -> Any:
        require(index.step in (None, 1), "only slices with step=1 (aka None) are supported")
        return self._buffer()[index]

    def _buffer(self) -> Any:
        memory = self._board.addresses.view(self._address, self._size)
        return memory.cast("f") if self._holds_floats else memory
