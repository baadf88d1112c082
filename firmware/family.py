"""All that differs between MaixPy and CanMV: the name of one module, and how a model is loaded and run.

Each is told by what it has, never by its version. `deploy` sends parts of this file to the board's prompt, for
agent.py, so it imports no other module of the firmware.
"""

import struct
import sys

import uctypes
import utime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODEL_HEAD = "<9I"  # a kmodel v3's header, and then its first output's place and size
MODEL_HEAD_BYTES = 36
OUTPUT_ROWS_OFFSET = 28
NO_MEMORY = "2006"  # in the text of kpu.load's error
NO_WORKING_MEMORY = "Failed to init model"  # all that CanMV says of it
CTRL_C_SWEEP_MS = 500

RAM_STARTS = (0x80000000, 0x40000000)  # the same memory, through the cache and past it
RAM_BYTES = 6 << 20
POINTER_BYTES = 8

# The start of kpu_model_context_t, in the SDK's kpu.h: is_nncase, padding, model_buffer, main_buffer, output_count,
# padding, outputs, layer_headers, body_start and layers_length.
CONTEXT = "<IIQQIIQQQI"
LAYER_COUNT_OFFSET = 56


class UnknownFirmware(Exception):
    """This firmware runs models in some way that kpukit does not know."""


def find_maix() -> "Any":
    """The module of the chip's own parts: MaixPy's `Maix`, or CanMV's `maix`."""
    names = ("maix", "Maix") if sys.platform == "CanMV" else ("Maix", "maix")  # a miss takes a tenth of a second
    for name in names:
        try:
            module = __import__(name)
        except ImportError:
            continue
        if hasattr(module, "GPIO"):  # any folder of that name on the SD card can be imported too
            return module
    raise UnknownFirmware


MAIX = find_maix()


def has_flash_read() -> bool:
    """Whether a script can read the flash, as it can from MaixPy 0.5.1."""
    return hasattr(MAIX, "utils") and hasattr(MAIX.utils, "flash_read")


def new_task() -> "MaixPyTask | CanMVTask":
    """This firmware's way to run a model. Raises UnknownFirmware if it has neither."""
    return CanMVTask() if hasattr(MAIX, "KPU") else MaixPyTask()


def wait_out_ctrl_c() -> None:
    """Some CanMV builds free every model once 400 ms have passed since a Ctrl-C, and no code is running."""
    if hasattr(MAIX, "KPU"):
        utime.sleep_ms(CTRL_C_SWEEP_MS)


class MaixPyTask:
    """A model, run by the module `KPU`."""

    def __init__(self) -> None:
        try:
            self.kpu = __import__("KPU")
        except ImportError:
            raise UnknownFirmware
        if not hasattr(self.kpu, "forward"):
            raise UnknownFirmware
        self.task = None

    def load(self, source: "int | str", head: bytes, length: int) -> None:
        """Load a model. Raises MemoryError if there is no room.

        Args:
            source: Its address in flash, or its path.
            head: Its first MODEL_HEAD_BYTES.
            length: Its bytes, without the card.
        """
        try:
            self.task = self.kpu.load(source)
        except ValueError as error:
            if NO_MEMORY in str(error):
                raise MemoryError
            raise

    def stop_after(self, layers: int, distance: int) -> None:
        """Run only so many layers. The last of them leaves its bytes at this distance from the model's output."""
        self.kpu.set_layers(self.task, layers)

    def run(self, picture: "Any") -> int:
        """Run the model, and give the address of its output."""
        return uctypes.addressof(self.kpu.forward(self.task, picture))

    def close(self) -> None:
        """Give back the model's memory, if one was loaded."""
        if self.task:
            self.kpu.deinit(self.task)


class CanMVTask:
    """A model, run by the class `maix.KPU`. The methods are those of `MaixPyTask`.

    That class gives an output only as a list, which a detector's would not fit the heap as, and cannot stop early.
    So both are done through the SDK's own record of the model.
    """

    def __init__(self) -> None:
        if not (hasattr(MAIX.KPU, "load_kmodel") and hasattr(MAIX.KPU, "run_with_output")):
            raise UnknownFirmware
        self.kpu = MAIX.KPU()

    def load(self, source: "int | str", head: bytes, length: int) -> None:
        """Raises UnknownFirmware if that record is not found."""
        try:
            self.kpu.load_kmodel(source, length)
        except OSError as error:
            if NO_WORKING_MEMORY in str(error):
                raise MemoryError
            raise
        (self.context,) = struct.unpack("<Q", memory_at(id(self.kpu) + POINTER_BYTES, POINTER_BYTES))
        self.output = output_address(self.context, head)

    def stop_after(self, layers: int, distance: int) -> None:
        """Lower the record's count of layers."""
        struct.pack_into("<I", memory_at(self.context + LAYER_COUNT_OFFSET, 4), 0, layers)
        self.output += distance

    def run(self, picture: "Any") -> int:
        """The output stays in one place."""
        self.kpu.run_with_output(picture)
        return self.output

    def close(self) -> None:
        """It does nothing if no model is loaded."""
        self.kpu.deinit()


def output_address(context: int, head: bytes) -> int:
    """Where a model's first output lies. Raises UnknownFirmware unless `context` is the SDK's record of that model."""
    _, _, _, layers, _, working_bytes, outputs, output_offset, _ = struct.unpack(MODEL_HEAD, head)
    record = struct.unpack(CONTEXT, memory_at(context, struct.calcsize(CONTEXT)))
    is_nncase, _, model, working, output_count, _, output_rows, _, _, layer_count = record
    if (is_nncase, output_count, layer_count, output_rows - model) != (0, outputs, layers, OUTPUT_ROWS_OFFSET):
        raise UnknownFirmware
    if bytes(memory_at(model, len(head))) != head:
        raise UnknownFirmware
    memory_at(working, working_bytes)
    return working + output_offset


def memory_at(address: int, count: int) -> bytearray:
    """The bytes that a pointer leads to. Raises UnknownFirmware unless they are all in RAM."""
    for start in RAM_STARTS:
        if start <= address <= start + RAM_BYTES - count:
            return uctypes.bytearray_at(address, count)
    raise UnknownFirmware
