"""Whether the board's MaixPy is fit to run a model, and what to flash if it is not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kpukit.board import agent
from kpukit.board.repl import NoPrompt, Repl, open_repl
from kpukit.board.stream import printable
from kpukit.errors import KpukitError
from kpukit.kmodel.builds import CAMERA_AND_LCD_BYTES, GC_HEAP_BYTES
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.files import ModelFile

DOWNLOADS = "https://dl.sipeed.com/MAIX/MaixPy/release/master/"
GOOD_RELEASE = "maixpy_v0.6.3_2_gd8901fd22"
GOOD_BUILD = "minimum_with_ide_support"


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
            version = printable(repl.call(agent.give_version))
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


def check_memory(health: Health, model: ModelFile, port: str) -> None:
    cost = estimate(model.kmodel)
    needed = cost.main_ram_bytes + CAMERA_AND_LCD_BYTES
    if needed <= health.heap_bytes:
        return
    if needed <= health.heap_bytes + health.python_heap_bytes - GC_HEAP_BYTES:
        advice = f"Python's heap was enlarged: at the board's prompt, run Maix.utils.gc_heap_size({GC_HEAP_BYTES})."
    elif cost.fits:
        build = GOOD_BUILD if GOOD_BUILD in cost.fits else cost.fits[-1]
        advice = f"A smaller build of MaixPy leaves more. {flash_advice(port, build)}"
    else:
        advice = "No build of MaixPy leaves that much. Train a smaller model, with --size s."
    raise KpukitError(
        f"{model.name} needs {needed >> 10:,} KiB of memory with the camera and LCD on, and the board has "
        f"{health.heap_bytes >> 10:,} KiB free. Nothing was changed. {advice}"
    )
