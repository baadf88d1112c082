"""A model loaded into the board's memory."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kpukit.inference.engine import Engine
from kpukit.kmodel.estimate import layer_ms
from kpukit.kmodel.layers import U8, ChannelDequantize, Convolution, Layer, Tensor, ToKpu
from kpukit.kmodel.shapes import LINE_BYTES
from kpukit.kmodel.v3 import Kmodel
from kpukit.virtual.maixpy.binding import Record
from kpukit.virtual.maixpy.halts import Crash
from kpukit.virtual.maixpy.mod_image import Image
from kpukit.virtual.maixpy.pixels import GREY

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

PREFIX = "[MAIXPY]kpu: "
NULL = '"(null)"'


@dataclass(frozen=True)
class YoloSettings:
    threshold: float
    iou: float
    anchors: list[tuple[float, float]]


class LoadedModel:
    """What the firmware keeps for a task. It outlives the script's object until a collection."""

    def __init__(self, board: "Board", kmodel: Kmodel, block: object) -> None:
        self.kmodel = kmodel
        self.layer_count = len(kmodel.layers)
        self.outputs = list(kmodel.outputs)
        self.cut_short = False
        self.yolo: YoloSettings | None = None
        self._board, self._block = board, block
        self._engine = Engine(kmodel)
        self._address = board.addresses.address_of(self._engine.main.data)
        self._side_address: int | None = None  # of an output for which the model itself sets no memory aside
        board.models.append(self)

    @property
    def last_layer(self) -> Layer:
        return self.kmodel.layers[self.layer_count - 1]

    def free(self) -> None:
        if self in self._board.models:
            self._board.models.remove(self)
            self._board.addresses.release(self._address)
            self._release_side_buffer()
            self._block = None

    def stop_after(self, count: int) -> None:
        layer = self.kmodel.layers[count - 1]
        if isinstance(layer, ToKpu | ChannelDequantize):
            raise Crash(
                f"set_layers cannot make layer {count} ({layer.NAME}) the output, and the board would give stale "
                "data. Choose another layer; to run all layers again, load the model again."
            )
        self._release_side_buffer()
        self.layer_count, self.cut_short = count, True
        shape = self.kmodel.shapes[count - 1]
        if written := layer.writes():
            self.outputs[0] = replace(written, shape=shape)
        else:
            self._side_address = self._board.addresses.address_of(memoryview(bytearray(shape.size)))
            self.outputs[0] = Tensor(self._side_address - self._address, shape, U8)

    def address(self, index: int) -> int:
        return self._address + self.outputs[index].address

    def output(self, index: int) -> np.ndarray:
        tensor = self.outputs[index]
        return np.frombuffer(self._board.addresses.view(self.address(index), tensor.nbytes), tensor.dtype)

    def run(self, image: Image) -> None:
        source, last = self._input(image), self.last_layer
        stale = self.output(0)[-1]
        result = self._engine.run(source, self.layer_count)
        if self._side_address:
            self.output(0)[:] = result.ravel()
        if isinstance(last, Convolution) and last.shape.output.width % LINE_BYTES == 0:
            self.output(0)[-1] = stale  # the firmware's copy out of KPU RAM misses the last byte at these widths
        self._board.clock.spend(sum(map(layer_ms, self.kmodel.layers[: self.layer_count])) / 1000)

    def _input(self, image: Image) -> np.ndarray:
        if not self.kmodel.takes_pictures:
            raise ValueError(f"{PREFIX}first layer not conv layer!\r\n")
        shape, ai, grey = self.kmodel.input_shape, image._pix_ai(), image._array.dtype == GREY
        if ai is None:
            reason = "pix_ai is NULL!"
        elif (image.width(), image.height()) != (shape.width, shape.height):
            reason = f"img w={image.width()},h={image.height()}, but model w={shape.width},h={shape.height}"
        elif image._jpeg:
            reason = "img bpp not support yet!"
        elif shape.channels != (1 if grey else 3):
            reason = f"{'grayscale' if grey else 'RGB'} img, but model channel={shape.channels}"
        else:
            return ai[: shape.size].reshape(shape)
        self._board.print(f"{PREFIX}{reason}\n")
        raise ValueError(f"{PREFIX}check img format err!\r\n")

    def _release_side_buffer(self) -> None:
        if self._side_address:
            self._board.addresses.release(self._side_address)
        self._side_address = None


class KpuTask:
    """What `kpu.load` gives the script."""

    def __init__(self, board: "Board", model: LoadedModel, source: int | str) -> None:
        self._board, self._model, self._source = board, model, source

    def __repr__(self) -> str:
        return (
            f'{{"model_addr": {self.model_addr() or 0}, "model_size": {self.model_size()}, '
            f'"model_path": "{self.model_path() or "(null)"}", "net_args": {self.net_arg() or NULL}}}'
        )

    def model_addr(self) -> int | None:
        return self._source if isinstance(self._source, int) else None

    def model_path(self) -> str | None:
        return self._source if isinstance(self._source, str) else None

    def model_size(self) -> int:
        return self._model.kmodel.length

    def net_arg(self) -> Record | None:
        if not (yolo := self._model.yolo):
            return None
        anchor = sum(yolo.anchors, ())
        return Record(threshold=yolo.threshold, nms_value=yolo.iou, anchor_number=len(yolo.anchors), anchor=anchor)


def loaded(task: object) -> LoadedModel:
    if not isinstance(task, KpuTask):
        raise TypeError(f"{PREFIX}kpu_net type error")
    if task._model not in task._board.models:
        raise Crash("This task was freed by kpu.deinit, and the board would crash on it. Load the model again.")
    return task._model
