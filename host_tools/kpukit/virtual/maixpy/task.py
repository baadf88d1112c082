"""A model loaded into the board's memory, and the task by which a script holds it."""

from dataclasses import dataclass, replace

import numpy as np

from kpukit.inference.engine import Engine
from kpukit.kmodel.estimate import layer_ms
from kpukit.kmodel.layers import U8, ChannelDequantize, Convolution, Layer, Tensor, ToKpu
from kpukit.kmodel.shapes import LINE_BYTES
from kpukit.kmodel.v3 import Kmodel
from kpukit.virtual.halts import Crash
from kpukit.virtual.maixpy.binding import Record
from kpukit.virtual.maixpy.memory import Allocation
from kpukit.virtual.maixpy.mod_image import Image
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.rgb565 import GREY

PREFIX = "[MAIXPY]kpu: "  # of the module's messages


@dataclass(frozen=True)
class YoloSettings:
    """What `kpu.init_yolo2` was given."""

    threshold: float
    iou: float
    anchors: list[tuple[float, float]]


class LoadedModel:
    """What the firmware keeps for a task. It outlives the script's object until a collection.

    Args:
        board: The board, among whose `models` it stays until `free`.
        kmodel: The model.
        allocation: Its share of the system heap.

    Attributes:
        layer_count: How many of the layers are run.
        outputs: Where each output lies in the model's working memory.
        cut_short: Whether `kpu.set_layers` has chosen the last layer.
        yolo: What `kpu.init_yolo2` was given, if it has been called.
    """

    def __init__(self, board: BoardState, kmodel: Kmodel, allocation: Allocation) -> None:
        self.kmodel = kmodel
        self.layer_count = len(kmodel.layers)
        self.outputs = list(kmodel.outputs)
        self.cut_short = False
        self.yolo: YoloSettings | None = None
        self._board = board
        self._allocation: Allocation | None = allocation
        self._engine = Engine(kmodel)
        self._address = board.addresses.address_of(self._engine.main.data)
        self._side_address: int | None = None  # of an output for which the model itself sets no memory aside
        board.models.append(self)

    @property
    def layers(self) -> list[Layer]:
        """The layers that are run."""
        return list(self.kmodel.layers[: self.layer_count])

    @property
    def is_freed(self) -> bool:
        """Whether its memory has been given back."""
        return self not in self._board.models

    def free(self) -> None:
        """Give its memory back, unless that has been done."""
        if self.is_freed:
            return
        self._board.models.remove(self)
        self._board.addresses.release(self._address)
        self._release_side_buffer()
        self._allocation = None

    def stop_after(self, count: int) -> None:
        """Run only the first `count` layers from now on, and make the last of them output 0.

        Raises:
            Crash: If the firmware cannot make that layer an output.
        """
        layer = self.kmodel.layers[count - 1]
        if isinstance(layer, ToKpu | ChannelDequantize):
            raise Crash(
                f"set_layers cannot make layer {count} ({layer.NAME}) the output, and the board would give stale "
                "data. Choose another layer; to run all layers again, load the model again."
            )
        self._release_side_buffer()
        self.layer_count = count
        self.cut_short = True
        shape = self.kmodel.shapes[count - 1]
        if written := layer.writes():
            self.outputs[0] = replace(written, shape=shape)
        else:
            side_buffer = memoryview(bytearray(shape.size))
            self._side_address = self._board.addresses.address_of(side_buffer)
            self.outputs[0] = Tensor(self._side_address - self._address, shape, U8)

    def address(self, index: int) -> int:
        """Where an output lies in the board's memory."""
        return self._address + self.outputs[index].address

    def output(self, index: int) -> np.ndarray:
        """A flat view of an output, which the next run overwrites."""
        tensor = self.outputs[index]
        memory = self._board.addresses.view(self.address(index), tensor.nbytes)
        return np.frombuffer(memory, tensor.dtype)

    def run(self, image: Image) -> None:
        """Run the model on an image's `pix_ai`, and take the board's time for it.

        Raises:
            ValueError: If the image does not suit the model.
        """
        planes = self._input(image)
        layers = self.layers
        output = self.output(0)
        old_last_value = output[-1]
        result = self._engine.run(planes, self.layer_count)
        if self._side_address:
            output[:] = result.ravel()
        last = layers[-1]
        if isinstance(last, Convolution) and last.shape.output.width % LINE_BYTES == 0:
            output[-1] = old_last_value  # the firmware's copy out of KPU RAM misses the last byte at these widths
        milliseconds = sum(map(layer_ms, layers))
        self._board.clock.spend(milliseconds / 1000)

    def _input(self, image: Image) -> np.ndarray:
        if not self.kmodel.takes_pictures:
            raise ValueError(f"{PREFIX}first layer not conv layer!\r\n")
        shape = self.kmodel.input_shape
        ai = image._pix_ai()
        width, height = image.width(), image.height()
        colours, channels = ("grayscale", 1) if image._array.dtype == GREY else ("RGB", 3)
        if ai is None:
            reason = "pix_ai is NULL!"
        elif (width, height) != (shape.width, shape.height):
            reason = f"img w={width},h={height}, but model w={shape.width},h={shape.height}"
        elif image._jpeg:
            reason = "img bpp not support yet!"
        elif channels != shape.channels:
            reason = f"{colours} img, but model channel={shape.channels}"
        else:
            return ai[: shape.size].reshape(shape)
        self._board.print(f"{PREFIX}{reason}\n")
        raise ValueError(f"{PREFIX}check img format err!\r\n")

    def _release_side_buffer(self) -> None:
        if self._side_address:
            self._board.addresses.release(self._side_address)
        self._side_address = None


class KpuTask:
    """What `kpu.load` gives the script. `source` is the flash address or the path that it was loaded from."""

    def __init__(self, model: LoadedModel, source: int | str) -> None:
        self._model = model
        self._source = source

    def __repr__(self) -> str:
        address = self.model_addr() or 0
        path = self.model_path() or "(null)"
        arguments = self.net_arg() or '"(null)"'
        return (
            f'{{"model_addr": {address}, "model_size": {self.model_size()}, '
            f'"model_path": "{path}", "net_args": {arguments}}}'
        )

    def model_addr(self) -> int | None:
        return self._source if isinstance(self._source, int) else None

    def model_path(self) -> str | None:
        return self._source if isinstance(self._source, str) else None

    def model_size(self) -> int:
        return self._model.kmodel.length

    def net_arg(self) -> Record | None:
        yolo = self._model.yolo
        if not yolo:
            return None
        sides = tuple(side for anchor in yolo.anchors for side in anchor)
        return Record(threshold=yolo.threshold, nms_value=yolo.iou, anchor_number=len(yolo.anchors), anchor=sides)


def model_of(task: object) -> LoadedModel:
    """The model of a script's argument that must be a task.

    Raises:
        TypeError: If it is not a task.
        Crash: If its model has been freed.
    """
    if not isinstance(task, KpuTask):
        raise TypeError(f"{PREFIX}kpu_net type error")
    if task._model.is_freed:
        raise Crash("This task was freed by kpu.deinit, and the board would crash on it. Load the model again.")
    return task._model
