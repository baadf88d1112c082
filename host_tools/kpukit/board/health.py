"""Whether the board's MaixPy is fit to run a model, and what to flash if it is not."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kpukit.board.repl import NoPrompt, Repl, open_repl
from kpukit.board.stream import printable
from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE
from kpukit.core.shell import quoted
from kpukit.device.builds import CAMERA_AND_LCD_BYTES, CANMV_GC_HEAP_BYTES, GC_HEAP_BYTES, builds_with_room
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.shapes import LINE_BYTES
from kpukit.onboard import agent, cardreader

_ADVISED_BUILD = "minimum_with_ide_support"
_NO_BUILD_ADVICE = "No build of MaixPy leaves that much. Train a smaller model, with `kpukit train --size s`."

_KIB = 1024
_FIRMWARE_HEAP_BYTES = 260 * _KIB  # compiling main.py leaves what lasts of it scattered over this much
_RGB565_BYTES = 2
_COLOUR_PLANES = 3
_STRIPS_BYTES = 20 * _KIB  # two strips of the frame at a time
_FRAME_PLANES_BYTES = _COLOUR_PLANES * math.prod(FRAME_SIZE)


@dataclass(frozen=True)
class Health:
    """What a freshly started MaixPy or CanMV says of itself.

    Attributes:
        family: "MaixPy" or "CanMV".
        version: Its version.
        heap_bytes: The free system heap, which holds the model.
        python_heap_bytes: The size of Python's own heap.
        file_bytes: The free space in /flash.
    """

    family: str
    version: str
    heap_bytes: int
    python_heap_bytes: int
    file_bytes: int

    @property
    def room_bytes(self) -> int:
        """What is left for a model and its working memory, with the camera and the LCD on."""
        return max(0, self.heap_bytes - CAMERA_AND_LCD_BYTES)

    @property
    def usual_python_heap_bytes(self) -> int:
        """The size of Python's heap as this firmware comes."""
        return CANMV_GC_HEAP_BYTES if self.family == "CanMV" else GC_HEAP_BYTES


@contextmanager
def open_maixpy(port: str) -> Iterator[tuple[Repl, Health]]:
    """Do as `open_repl` does, and make sure that kpukit can use the board's firmware.

    Yields:
        The board at its prompt, and what it says of itself.

    Raises:
        KpukitError: If it is absent, too old or of an unknown kind. The message says what to flash.
    """
    try:
        with open_repl(port) as repl:
            family, version = map(printable, repl.call(agent.read_version))
            if not repl.call(agent.can_read_flash):
                raise KpukitError(
                    f"The board has {family} {version}, which is too old: kpukit needs MaixPy 0.5.1 or later. "
                    + _flash_advice(port)
                )
            if not repl.call(agent.can_run_models):
                raise KpukitError(
                    f"The board has {family} {version}, which runs models in a way that kpukit does not know. "
                    + _flash_advice(port)
                )
            yield repl, Health(family, version, *repl.call(agent.measure_memory))
    except NoPrompt as error:
        if error.is_k210:
            raise KpukitError(f"{error} It is absent or damaged. {_flash_advice(port)}") from error
        raise


def check_supported(model: ModelFile) -> None:
    """Make sure, by the firmware's own rule, that it can make sense of a model's output.

    Args:
        model: A model with a card.

    Raises:
        KpukitError: If the firmware would stop with its `unsupported` fault.
    """

    def read(offset: int, count: int) -> bytes:
        return model.data[offset : offset + count]

    is_detector = model.require_card().task == "detector"
    if is_detector and cardreader.bytes_from_output(read) is None:
        raise KpukitError(
            f"kpukit's firmware cannot run {model.name}: a detector's first output must come from its last layer, "
            "a dequantize. Nothing was changed. Make it again from its float network with `kpukit compile`, or write "
            "it with `kpukit flash` for a script of your own."
        )


def check_memory(health: Health, model: ModelFile, port: str) -> None:
    """Make sure that a board has the memory to run a model with the camera and the LCD on.

    Args:
        health: What the board said of itself.
        model: A model with a card.
        port: The board's port, for the advice.

    Raises:
        KpukitError: If either heap is too small.
    """
    check_python_heap(model, health.python_heap_bytes)
    model_bytes = estimate(model.kmodel).main_ram_bytes
    needed = model_bytes + CAMERA_AND_LCD_BYTES
    if needed <= health.heap_bytes:
        return
    extra_python_heap = health.python_heap_bytes - GC_HEAP_BYTES
    if needed <= health.heap_bytes + extra_python_heap:
        advice = f"Python's heap is larger than it need be. {heap_advice(GC_HEAP_BYTES)}"
    else:
        advice = _build_advice(model_bytes, port)
    raise KpukitError(
        f"{model.name} needs {_kib(model_bytes)} KiB of memory, and the board has {_kib(health.room_bytes)} KiB "
        f"free with the camera and LCD on. Nothing was changed. {advice}"
    )


def check_memory_without_board(model: ModelFile) -> None:
    """Do what can be done of `check_memory` with no board to ask.

    Args:
        model: A model with a card.

    Raises:
        KpukitError: If it is too large for every build of MaixPy, or for Python's usual heap.
    """
    model_bytes = estimate(model.kmodel).main_ram_bytes
    if not builds_with_room(model_bytes):
        raise KpukitError(
            f"{model.name} needs {_kib(model_bytes)} KiB of memory. Nothing was changed. {_NO_BUILD_ADVICE}"
        )
    check_python_heap(model)


def check_python_heap(model: ModelFile, heap_bytes: int = GC_HEAP_BYTES) -> None:
    """Make sure that Python's heap can hold the copies of the frame that the firmware makes a model's input from.

    Args:
        model: A model with a card.
        heap_bytes: The size of that heap.

    Raises:
        KpukitError: If the firmware would stop with its `heap` fault.
    """
    needed = _FIRMWARE_HEAP_BYTES + _cropping_bytes(model.require_card())
    if needed > heap_bytes:
        advised = needed + _FIRMWARE_HEAP_BYTES
        raise KpukitError(
            f"The firmware needs {_kib(needed)} KiB of Python's heap to make the input of {model.name}, and there "
            f"are {_kib(heap_bytes)}. Nothing was changed. {heap_advice(advised)} "
            "Then deploy again; with `sd`, add `force=True`."
        )


def heap_advice(size: int) -> str:
    """Say how to give Python's heap this size."""
    return f"At the board's prompt, import Maix and run Maix.utils.gc_heap_size({size}). On CanMV, write maix."


def _cropping_bytes(card: Card) -> int:
    """The heap that firmware/cropper.py takes."""
    if card.takes_frame:
        return 0
    width, height = card.input_size
    planes_bytes = _COLOUR_PLANES * width * height
    if any(card.padding) and width == FRAME_SIZE[0] and planes_bytes > _FRAME_PLANES_BYTES:
        return planes_bytes  # all that firmware/padder.py keeps
    canvas_width, canvas_height, _ = cardreader.canvas_size(card.grid_area[2:], card.input_size, card.grey)
    total = _STRIPS_BYTES + _RGB565_BYTES * canvas_width * canvas_height  # a grey canvas starts as colour too
    if (canvas_width, canvas_height) != card.input_size:
        total += width * height * (1 if card.grey else _RGB565_BYTES)
    channels = 1 if card.grey else _COLOUR_PLANES
    if channels * width * height > _FRAME_PLANES_BYTES:  # smaller planes take the place of the frame's own
        row_bytes = math.ceil(width / LINE_BYTES) * LINE_BYTES  # the KPU reads whole lines
        total += 2 * channels * height * row_bytes  # the last frame's may still be held
    return total


def _build_advice(model_bytes: int, port: str) -> str:
    builds = builds_with_room(model_bytes)
    if not builds:
        return _NO_BUILD_ADVICE
    build = _ADVISED_BUILD if _ADVISED_BUILD in builds else builds[-1]
    return f"A smaller build of MaixPy leaves more. {_flash_advice(port, build)}"


def _flash_advice(port: str, build: str = _ADVISED_BUILD) -> str:
    return (
        "The command below downloads and installs a suitable build, and keeps your models and files:\n"
        f"  kpukit flash {build} --port {quoted(port)}"
    )


def _kib(byte_count: int) -> str:
    return f"{byte_count // _KIB:,}"
