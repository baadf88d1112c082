"""`KPU`."""

import struct
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.device import flashmap
from kpukit.kmodel import v3
from kpukit.kmodel.layers import Convolution, Layer
from kpukit.onboard import cardreader
from kpukit.virtual.maixpy import yolo2
from kpukit.virtual.maixpy.binding import Part, Record, integer, items, public, real, unsimulated
from kpukit.virtual.maixpy.fmap import Fmap
from kpukit.virtual.maixpy.halts import Crash, not_simulated, on_host
from kpukit.virtual.maixpy.mod_image import Image, as_image
from kpukit.virtual.maixpy.task import PREFIX, KpuTask, LoadedModel, YoloSettings, loaded

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

MAX_MODELS = 5
BAD_PARAMETER, BAD_VERSION, BAD_FORMAT, UNREADABLE, NO_MEMORY, FULL = 2001, 2002, 2003, 2005, 2006, 2009
LOAD_ERRORS = {
    BAD_VERSION: "ERR_KMODEL_VERSION: only support kmodel V3",
    BAD_FORMAT: "ERR_KMODEL_FORMAT: layer_header.body_size <=0",
    UNREADABLE: "ERR_READ_FILE: read file failed",
    NO_MEMORY: "ERR_NO_MEM: memory not enough",
    FULL: "ERR_MODELS_FULL: we only support load 5 models in the same time",
}
SHAPE_FIELDS = ("wi", "hi", "wo", "ho", "chi", "cho", "dw", "kernel_type", "pool_type")

ReadBytes = Callable[[int, int], bytes]


class Kpu(Part):
    def load(self, source: int | str, /, *_: object, **ignored: object) -> KpuTask:
        read = self._reader(source)
        if len(self._board.models) >= MAX_MODELS:
            raise self._load_error(FULL)
        length, working_bytes = self._sizes(read)
        block = self._board.system_heap.claim(length + working_bytes, self._load_error(NO_MEMORY))
        try:
            model = LoadedModel(self._board, v3.parse(read(0, length), "The script's model"), block)
        except KpukitError as error:
            raise Crash(f"{error} The board would load it unchecked, then crash or give nonsense.") from None
        task = KpuTask(self._board, model, source)
        self._board.gc_heap.finalise(task, partial(self._collected, model))
        return task

    def deinit(self, task: KpuTask, /) -> bool:
        if not isinstance(task, KpuTask):
            raise TypeError(f"{PREFIX}kpu_net type error")
        task._model.free()
        return True

    def init_yolo2(
        self, task: KpuTask, threshold: float, nms_value: float, anchor_number: int, anchor: object, /, dma: int = -1
    ) -> bool:
        model = loaded(task)
        _refuse_dma(dma)
        for name, value in (("threshold", threshold), ("nms_value", nms_value)):
            if not 0 <= real(value) <= 1:
                raise ValueError(f"{PREFIX}{name} only support 0 to 1")
        if integer(anchor_number) <= 0:
            raise ValueError(f"{PREFIX}anchor_number should > 0")
        sizes = [real(size) for size in items(anchor, 2 * anchor_number)]
        model.yolo = YoloSettings(real(threshold), real(nms_value), list(zip(sizes[::2], sizes[1::2], strict=True)))
        return True

    def run_yolo2(self, task: KpuTask, image: Image, /, *_: object, **ignored: object) -> list[yolo2.YoloBox] | None:
        return yolo2.run(self._board, loaded(task), as_image(image))

    def forward(self, task: KpuTask, /, img: object = None, out_index: int = 0, dma: int = -1) -> Fmap | None:
        if not isinstance(task, KpuTask):
            return None
        _refuse_dma(dma)
        if isinstance(img, list):
            not_simulated("kpu.forward on a list")
        if not isinstance(img, Image):
            raise ValueError("input not support")
        loaded(task).run(img)
        return self._output(task, integer(out_index), "sipeed_kpu_get_output err")

    def get_output(self, task: KpuTask, index: int, /) -> Fmap:
        if not isinstance(task, KpuTask) or type(index) is not int:
            raise ValueError(f"{PREFIX}get_output arg format error: get_output(task, int idx)")
        return self._output(task, index, str(BAD_PARAMETER))

    def set_outputs(self, task: KpuTask, index: int, width: int, height: int, channels: int, /) -> bool:
        """Only checked: a v3 model knows its own shapes."""
        if not isinstance(task, KpuTask) or any(type(each) is not int for each in (index, width, height, channels)):
            raise ValueError(f"{PREFIX}set_outputs arg format error: set_outputs(task, int idx, int w, int h, int ch)")
        outputs = loaded(task).outputs
        if not 0 <= index < len(outputs):
            reason = f"kmodel output idx {index} out of range"
        elif width * height * channels != outputs[index].shape.size:
            reason = " w,c,ch size not match output size"
        else:
            return True
        self._board.print(f"{PREFIX}set_outputs arg value error:{reason}\n")
        return False

    def set_layers(self, task: KpuTask, count: int, /) -> bool:
        model = loaded(task)
        if integer(count) > (most := len(model.kmodel.layers)):
            self._board.print(f"err: set layers_length to {count}, but max {most}\n")
            return False
        model.stop_after(count if count > 0 else most)
        return True

    def fmap(self, fmap: Fmap, channel: int, /) -> Image:
        if not 0 <= integer(channel) < fmap.ch():
            raise ValueError(f"{PREFIX}ch err,input 0~{fmap.ch()}\r\n")
        if fmap._floats:
            raise ValueError(f"{PREFIX}can't convet float fmap yet\r\n")
        area = fmap.w() * fmap.h()
        memory = self._board.addresses.view(fmap._address + channel * area, area)
        return Image(self._board, np.frombuffer(memory, np.uint8).reshape(fmap.h(), fmap.w()))

    def fmap_free(self, fmap: Fmap, /) -> None:
        """Does nothing on the board either."""

    def netinfo(self, task: KpuTask, /) -> list[Record]:
        model = loaded(task)
        layers = list(enumerate(zip(model.kmodel.layers, model.kmodel.body_bytes, strict=True)))[: model.layer_count]
        for index, (layer, size) in layers:
            self._board.print(f"layer[{index}]: {layer.NAME}, {size} bytes\n")
        return [_layer_record(index, layer, size) for index, (layer, size) in layers]

    def memtest(self) -> None:
        self._board.print(f"###free gc heap memory : {self._board.gc_heap.free // 1024} KB\n")
        self._board.print(f"###free sys heap memory: {self._board.system_heap.free // 1024} KB\n")

    def _reader(self, source: object) -> ReadBytes:
        if type(source) is int:
            if source <= 0:
                raise ValueError(f"{PREFIX}model_addr must > 0 ")
            self._bring_model(source)
            return lambda offset, count: self._board.read_flash(source + offset, count)
        if not isinstance(source, str):
            raise TypeError(f"{PREFIX}only accept int or string")
        if not any(suffix in source for suffix in (".kmodel", ".smodel", ".emodel")):
            raise ValueError(f"{PREFIX}model format don't match, only supply .kmodel ")
        self._bring_model(self._board.filesystem.resolve(source))
        if not self._board.filesystem.is_file(source):
            raise self._load_error(UNREADABLE)
        data = self._board.filesystem.read(source)
        return lambda offset, count: data[offset : offset + count]

    def _bring_model(self, place: int | str) -> None:
        """Put the board's movable model, if it has one, where the script first looks for one."""
        board = self._board
        model, board.movable_model = board.movable_model, None
        if model and place != flashmap.MODEL_ADDRESS:
            with on_host():
                board.store(place, model)
            where = f"flash it at {place:#x}" if isinstance(place, int) else f"copy it to {place}"
            board.note(f"The model was put where the script loads it from. On a board, {where}.")

    def _sizes(self, read: ReadBytes) -> tuple[int, int]:
        """The model's length and its working memory, from its header."""
        if read(0, 8) == b"LDMK\4\0\0\0" and self._board.build.kmodel_v4:
            not_simulated("kmodel v4")
        try:
            table = cardreader.layer_table(read)
        except cardreader.CardError:
            raise self._load_error(BAD_VERSION) from None
        except struct.error:  # a file that ends inside its header
            raise self._load_error(UNREADABLE) from None
        if not all(0 < size < 2**31 for _, _, size in table):
            raise self._load_error(BAD_FORMAT)
        return cardreader.model_length(read), v3.HEADER.unpack(read(0, v3.HEADER.size))[5]

    def _load_error(self, code: int) -> ValueError:
        newer = "/V4 now" if code == BAD_VERSION and self._board.build.kmodel_v4 else ""
        return ValueError(f"{PREFIX}load error:{code}, {LOAD_ERRORS[code]}{newer}")

    def _collected(self, model: LoadedModel) -> None:
        self._board.print("kpu_net __del__\n")
        model.free()

    def _output(self, task: KpuTask, index: int, failure: str) -> Fmap:
        if not 0 <= index < len(loaded(task).outputs):
            raise OSError(failure)
        return Fmap(self._board, loaded(task), index)


def _refuse_dma(channel: int) -> None:
    if integer(channel) != -1:
        not_simulated("The KPU's dma option")


def _layer_record(index: int, layer: Layer, size: int) -> Record:
    values = [0] * len(SHAPE_FIELDS)
    if isinstance(layer, Convolution):
        r = layer.registers
        values = [r.in_width, r.in_height, r.out_width, r.out_height, r.in_channels, r.out_channels]
        values += [r.depthwise, r.kernel_type, r.pool]
        size = r.channels_per_load * layer.shape.filter_bytes
    return Record(index=index, type=layer.TYPE, **dict(zip(SHAPE_FIELDS, values, strict=True)), para_size=size)


def members(board: "Board") -> dict[str, Any]:
    return public(Kpu(board)) | unsimulated("KPU", "load_flash face_encode face_compare classifier")
