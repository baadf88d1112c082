"""`KPU`."""

import struct
from collections.abc import Callable
from functools import partial

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.kmodel import v3
from kpukit.kmodel.layers import Convolution, Layer
from kpukit.onboard import cardreader
from kpukit.virtual.halts import Crash, on_host
from kpukit.virtual.maixpy import yolo2
from kpukit.virtual.maixpy.arguments import integer, items, real
from kpukit.virtual.maixpy.binding import Members, Part, Record, not_simulated, public
from kpukit.virtual.maixpy.fmap import Fmap
from kpukit.virtual.maixpy.mod_image import Image, as_image
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.maixpy.task import PREFIX, KpuTask, LoadedModel, YoloSettings, model_of

_MAX_MODELS = 5
_MODEL_SUFFIXES = (".kmodel", ".smodel", ".emodel")
_V4_START = v3.LATER_MAGIC + (4).to_bytes(4, "little")
_ENCRYPTED_START = (10003).to_bytes(4, "little")
_FLASH_BUFFER_BYTES = 256 << 10  # freed before the working memory is taken
_WORKING_BYTES_FIELD = 5  # of a v3 header

_BAD_PARAMETER = 2001
_BAD_VERSION = 2002
_BAD_FORMAT = 2003
_UNREADABLE = 2005
_NO_MEMORY = 2006
_MODELS_FULL = 2009
_LOAD_ERRORS = {
    _BAD_VERSION: "ERR_KMODEL_VERSION: only support kmodel V3",
    _BAD_FORMAT: "ERR_KMODEL_FORMAT: layer_header.body_size <=0",
    _UNREADABLE: "ERR_READ_FILE: read file failed",
    _NO_MEMORY: "ERR_NO_MEM: memory not enough",
    _MODELS_FULL: "ERR_MODELS_FULL: we only support load 5 models in the same time",
}
# The fields of `netinfo`, and the register that each comes from.
_NETINFO_REGISTERS = {
    "wi": "in_width",
    "hi": "in_height",
    "wo": "out_width",
    "ho": "out_height",
    "chi": "in_channels",
    "cho": "out_channels",
    "dw": "depthwise",
    "kernel_type": "kernel_type",
    "pool_type": "pool",
}

_ReadBytes = Callable[[int, int], bytes]  # given an offset into a model and a count


def members(board: BoardState) -> Members:
    """What `import KPU` gives."""
    return public(Kpu(board))


class Kpu(Part):
    """The functions of MaixPy's `KPU`, for kmodel v3."""

    def load(self, source: int | str, /, *_: object, **ignored: object) -> KpuTask:
        read = self._reader(source)
        if len(self._board.models) >= _MAX_MODELS:
            raise self._load_error(_MODELS_FULL)
        self._refuse_later_kmodel(read, is_file=isinstance(source, str))
        length, working_bytes = self._sizes(read)
        if isinstance(source, int) and 0 <= self._board.system_heap.free - length < _FLASH_BUFFER_BYTES:
            raise Crash(
                f"kpu.load from flash briefly needs {_FLASH_BUFFER_BYTES >> 10} KiB more than the model's size, and "
                "without it the board crashes. Load the model before the camera and the LCD start, or from an SD card."
            )
        allocation = self._board.system_heap.claim(length + working_bytes, self._load_error(_NO_MEMORY))
        try:
            kmodel = v3.parse(read(0, length), "The script's model")
            model = LoadedModel(self._board, kmodel, allocation)
        except KpukitError as error:
            raise Crash(f"{error} The board would load it unchecked, then crash or give nonsense.") from None
        task = KpuTask(model, source)
        self._board.gc_heap.finalise(task, partial(self._on_collected, model))
        return task

    def deinit(self, task: KpuTask, /) -> bool:
        if not isinstance(task, KpuTask):
            raise TypeError(f"{PREFIX}kpu_net type error")
        task._model.free()
        return True

    def init_yolo2(
        self, task: KpuTask, threshold: float, nms_value: float, anchor_number: int, anchor: object, /, dma: int = -1
    ) -> bool:
        model = model_of(task)
        _refuse_dma(dma)
        threshold = _fraction(threshold, "threshold")
        iou = _fraction(nms_value, "nms_value")
        if integer(anchor_number) <= 0:
            raise ValueError(f"{PREFIX}anchor_number should > 0")
        sides = [real(side) for side in items(anchor, 2 * anchor_number)]
        widths, heights = sides[::2], sides[1::2]
        anchors = list(zip(widths, heights, strict=True))
        model.yolo = YoloSettings(threshold, iou, anchors)
        return True

    def run_yolo2(self, task: KpuTask, image: Image, /, *_: object, **ignored: object) -> list[yolo2.YoloBox] | None:
        return yolo2.run(self._board, model_of(task), as_image(image))

    def forward(self, task: KpuTask, /, img: object = None, out_index: int = 0, dma: int = -1) -> Fmap | None:
        """What is not a task gives None, and no error."""
        if not isinstance(task, KpuTask):
            return None
        _refuse_dma(dma)
        if isinstance(img, list):
            not_simulated("kpu.forward on a list")
        if isinstance(img, str):
            raise Crash("kpu.forward can take a string for a pointer and crash the board. Give it an image.")
        if not isinstance(img, Image):
            raise ValueError("input not support")
        model_of(task).run(img)
        return self._output(task, integer(out_index), "sipeed_kpu_get_output err")

    def get_output(self, task: KpuTask, index: int, /) -> Fmap:
        if not isinstance(task, KpuTask) or type(index) is not int:
            raise ValueError(f"{PREFIX}get_output arg format error: get_output(task, int idx)")
        return self._output(task, index, str(_BAD_PARAMETER))

    def set_outputs(self, task: KpuTask, index: int, width: int, height: int, channels: int, /) -> bool:
        """Only checked: a v3 model knows its own shapes."""
        all_ints = all(type(each) is int for each in (index, width, height, channels))
        if not isinstance(task, KpuTask) or not all_ints:
            raise ValueError(f"{PREFIX}set_outputs arg format error: set_outputs(task, int idx, int w, int h, int ch)")
        outputs = model_of(task).outputs
        if not 0 <= index < len(outputs):
            reason = f"kmodel output idx {index} out of range"
        elif width * height * channels != outputs[index].shape.size:
            reason = " w,c,ch size not match output size"
        else:
            return True
        self._board.print(f"{PREFIX}set_outputs arg value error:{reason}\n")
        return False

    def set_layers(self, task: KpuTask, count: int, /) -> bool:
        """A count of 0 or less means all."""
        model = model_of(task)
        total = len(model.kmodel.layers)
        if integer(count) > total:
            self._board.print(f"err: set layers_length to {count}, but max {total}\n")
            return False
        model.stop_after(count if count > 0 else total)
        return True

    def fmap(self, fmap: Fmap, channel: int, /) -> Image:
        if not 0 <= integer(channel) < fmap.ch():
            raise ValueError(f"{PREFIX}ch err,input 0~{fmap.ch()}\r\n")
        if fmap._holds_floats:
            raise ValueError(f"{PREFIX}can't convet float fmap yet\r\n")
        area = fmap.w() * fmap.h()
        memory = self._board.addresses.view(fmap._address + channel * area, area)
        plane = np.frombuffer(memory, np.uint8).reshape(fmap.h(), fmap.w())
        return Image(self._board, plane)

    def fmap_free(self, fmap: Fmap, /) -> None:
        """Does nothing on the board either."""

    def netinfo(self, task: KpuTask, /) -> list[Record]:
        model = model_of(task)
        records = []
        for index, layer in enumerate(model.layers):
            size = model.kmodel.body_bytes[index]
            self._board.print(f"layer[{index}]: {layer.NAME}, {size} bytes\n")
            records.append(_layer_record(index, layer, size))
        return records

    def memtest(self) -> None:
        self._board.print(f"###free gc heap memory : {self._board.gc_heap.free // 1024} KB\n")
        self._board.print(f"###free sys heap memory: {self._board.system_heap.free // 1024} KB\n")

    def _reader(self, source: object) -> _ReadBytes:
        if type(source) is int:
            return self._flash_reader(source)
        if isinstance(source, str):
            return self._file_reader(source)
        raise TypeError(f"{PREFIX}only accept int or string")

    def _flash_reader(self, address: int) -> _ReadBytes:
        if address <= 0:
            raise ValueError(f"{PREFIX}model_addr must > 0 ")
        self._move_model(address)
        return lambda offset, count: self._board.read_flash(address + offset, count)

    def _file_reader(self, path: str) -> _ReadBytes:
        if not any(suffix in path for suffix in _MODEL_SUFFIXES):
            raise ValueError(f"{PREFIX}model format don't match, only supply .kmodel ")
        filesystem = self._board.filesystem
        self._move_model(filesystem.resolve(path))
        if not filesystem.is_file(path):
            raise self._load_error(_UNREADABLE)
        data = filesystem.read(path)
        return lambda offset, count: data[offset : offset + count]

    def _move_model(self, place: int | str) -> None:
        with on_host():
            self._board.place_movable_model(place)

    def _refuse_later_kmodel(self, read: _ReadBytes, is_file: bool) -> None:
        """A build that loads v4 takes any later version for a v4 too."""
        start = read(0, len(_V4_START))
        if not self._board.build.kmodel_v4 or not start.startswith(v3.LATER_MAGIC):
            return
        if start == _V4_START:
            not_simulated("kmodel v4")
        if is_file:
            raise Crash("A kmodel v5 in a file crashes the board. Make a v3 from the network, with `kpukit compile`.")
        raise self._load_error(_BAD_FORMAT)

    def _sizes(self, read: _ReadBytes) -> tuple[int, int]:
        """The model's length and its working memory, from its header."""
        if read(0, len(_ENCRYPTED_START)) == _ENCRYPTED_START:
            self._board.print("encrypted model\n")  # with another chip's key, it then looks like no kmodel
        try:
            table = cardreader.layer_table(read)
        except cardreader.CardError:
            raise self._load_error(_BAD_VERSION) from None
        except struct.error:  # a file that ends inside its header
            raise self._load_error(_UNREADABLE) from None
        for _, _, body_bytes in table:
            if not 0 < body_bytes < 2**31:
                raise self._load_error(_BAD_FORMAT)
        length = cardreader.model_length(read)
        header = v3.HEADER.unpack(read(0, v3.HEADER.size))
        return length, header[_WORKING_BYTES_FIELD]

    def _load_error(self, code: int) -> ValueError:
        reason = _LOAD_ERRORS[code]
        if code == _BAD_VERSION and self._board.build.kmodel_v4:
            reason += "/V4 now"
        return ValueError(f"{PREFIX}load error:{code}, {reason}")

    def _on_collected(self, model: LoadedModel) -> None:
        self._board.print("kpu_net __del__\n")
        model.free()

    def _output(self, task: KpuTask, index: int, failure: str) -> Fmap:
        model = model_of(task)
        if not 0 <= index < len(model.outputs):
            raise OSError(failure)
        return Fmap(self._board, model, index)


def _refuse_dma(channel: int) -> None:
    if integer(channel) != -1:
        not_simulated("The KPU's dma option")


def _fraction(value: float, name: str) -> float:
    if not 0 <= real(value) <= 1:
        raise ValueError(f"{PREFIX}{name} only support 0 to 1")
    return real(value)


def _layer_record(index: int, layer: Layer, size: int) -> Record:
    fields = dict.fromkeys(_NETINFO_REGISTERS, 0)
    if isinstance(layer, Convolution):
        for field, register in _NETINFO_REGISTERS.items():
            fields[field] = getattr(layer.registers, register)
        size = layer.registers.channels_per_load * layer.shape.filter_bytes
    return Record(index=index, type=layer.TYPE, **fields, para_size=size)
