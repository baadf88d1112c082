"""Whether the board's MaixPy is fit to run a model, and what to flash if it is not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kpukit.board.repl import NoPrompt, Repl, open_repl
from kpukit.board.stream import printable
from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.device.builds import CAMERA_AND_LCD_BYTES, GC_HEAP_BYTES, builds_with_room
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.shapes import LINE_BYTES
from kpukit.onboard import agent, cardreader

DOWNLOADS = "https://dl.sipeed.com/MAIX/MaixPy/release/master/"
GOOD_RELEASE = "maixpy_v0.6.3_2_gd8901fd22"
GOOD_BUILD = "minimum_with_ide_support"
_NO_BUILD = "No build of MaixPy leaves that much. Train a smaller model, with --size s."
_FIRMWARE_HEAP_BYTES = 180 << 10  # compiling main.py leaves what lasts of it scattered over this much
_RGB565_BYTES = 2


@dataclass(frozen=True)
class Health:
    version: str
    heap_bytes: int  # free system heap, which holds the model
    python_heap_bytes: int
    file_bytes: int  # free in /flash


def flash_advice(port: str, build: str = GOOD_BUILD) -> str:
    image = f"{GOOD_RELEASE}_{build}.bin"
    return (
        f"Download {image} (or a later build of that kind) from {DOWNLOADS} and run:\n"
        f"  kpukit flash {image} --port {port}\nThat keeps the models and files on the board."
    )


@contextmanager
def open_maixpy(port: str) -> Iterator[tuple[Repl, Health]]:
    """The prompt of a freshly started MaixPy that is new enough for kpukit."""
    try:
        with open_repl(port) as repl:
            version = printable(repl.call(agent.read_version))
            if not repl.call(agent.can_read_flash):
                raise KpukitError(
                    f"The board has MaixPy {version}, which is too old: kpukit needs 0.5.1 or later. "
                    + flash_advice(port)
                )
            yield repl, Health(version, *repl.call(agent.measure_memory))
    except NoPrompt as error:
        if error.is_k210:
            raise KpukitError(f"{error} It is absent or damaged. {flash_advice(port)}") from error
        raise


def check_runs(model: ModelFile) -> None:
    """Make sure, by the firmware's own rule, that it can make sense of a model's output.

    Args:
        model: A model with a card.

    Raises:
        KpukitError: If the firmware would stop with its `unsupported` fault.
    """
    distance = cardreader.bytes_from_output(lambda offset, count: model.data[offset : offset + count])
    if model.require_card().task == "detector" and distance is None:
        raise KpukitError(
            f"kpukit's firmware cannot run {model.name}: a detector's first output must come from its last layer, "
            "a dequantize. Nothing was changed. Make it again from its float network with `kpukit compile`, or write "
            "it with `kpukit flash` for a script of your own."
        )


def check_python_heap(model: ModelFile, heap_bytes: int = GC_HEAP_BYTES) -> None:
    """Make sure that Python's heap can hold the copies of the frame that the firmware makes a model's input from.

    Args:
        model: A model with a card.
        heap_bytes: The size of that heap.

    Raises:
        KpukitError: If the firmware would stop with its `heap` fault.
    """
    needed = _FIRMWARE_HEAP_BYTES + _copies_bytes(model.require_card())
    if needed > heap_bytes:
        raise KpukitError(
            f"The firmware needs {needed >> 10:,} KiB of Python's heap to make the input of {model.name}, and there "
            f"are {heap_bytes >> 10:,}. Nothing was changed. At the board's prompt, import Maix and run "
            f"Maix.utils.gc_heap_size({needed + _FIRMWARE_HEAP_BYTES}). Then deploy again; with --sd, add --force."
        )


def _copies_bytes(card: Card) -> int:
    """The heap that firmware/cropping.py takes. The KPU's planes have rows of whole lines."""
    if card.takes_frame:
        return 0
    (width, height), (_, _, crop_width, crop_height) = card.input_size, card.crop
    cut = _RGB565_BYTES * crop_width * crop_height
    if card.grey:
        return cut + width * height
    planes = 3 * height * (width + -width % LINE_BYTES)
    whole_cut = cut if width > crop_width else 0  # it is freed, but leaves a gap too small for the planes
    return whole_cut + _RGB565_BYTES * width * height + planes


def check_some_build_has_room(model: ModelFile) -> None:
    """Do what can be done of `check_memory` with no board to ask.

    Args:
        model: Any model.

    Raises:
        KpukitError: If it is too large for every build of MaixPy.
    """
    cost = estimate(model.kmodel)
    if not builds_with_room(cost.main_ram_bytes):
        needed = cost.main_ram_bytes + CAMERA_AND_LCD_BYTES
        raise KpukitError(
            f"{model.name} needs {needed >> 10:,} KiB of memory with the camera and LCD on. "
            f"Nothing was changed. {_NO_BUILD}"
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
    cost = estimate(model.kmodel)
    needed = cost.main_ram_bytes + CAMERA_AND_LCD_BYTES
    if needed <= health.heap_bytes:
        return
    if needed <= health.heap_bytes + health.python_heap_bytes - GC_HEAP_BYTES:
        advice = f"Python's heap was enlarged: at the board's prompt, run Maix.utils.gc_heap_size({GC_HEAP_BYTES})."
    elif builds_with_room(cost.main_ram_bytes):
        build = (
            GOOD_BUILD
            if GOOD_BUILD in builds_with_room(cost.main_ram_bytes)
            else builds_with_room(cost.main_ram_bytes)[-1]
        )
        advice = f"A smaller build of MaixPy leaves more. {flash_advice(port, build)}"
    else:
        advice = _NO_BUILD
    raise KpukitError(
        f"{model.name} needs {needed >> 10:,} KiB of memory with the camera and LCD on, and the board has "
        f"{health.heap_bytes >> 10:,} KiB free. Nothing was changed. {advice}"
    )
