"""The memory that real firmware images leave for a model. flash/builds.toml and device/builds.py hold the results.

    python benchmarks/firmware_memory.py IMAGE [IMAGE ...]

It grows a ready-made model until it no longer loads, and until main.py no longer runs it. An image takes a minute.
"""

import bisect
import struct
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import kpukit
from kpukit.cli.output import print_table
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.linker import excerpt
from kpukit.device.models import read_model
from kpukit.kmodel.card import with_card
from kpukit.kmodel.estimate import estimate
from kpukit.onboard import cardreader

KIB = 1024
HEAD_BYTES = 36  # of a model, for `load`
STEP_KIB = 4  # the heap grows by this much at a time
SEED_MODEL = read_model("demo")
FAMILY = "\n".join(excerpt("family", ["MAIX", "new_task"]))


def model_of(ram_kib: int) -> bytes:
    """The seed model, with its last layer padded until it needs so much memory."""
    kmodel = SEED_MODEL.kmodel
    padding = ram_kib * KIB - estimate(kmodel).main_ram_bytes
    data = bytearray(SEED_MODEL.data[: kmodel.length] + bytes(padding))
    table = cardreader.layer_table(lambda offset, count: bytes(data[offset : offset + count]))
    _, first_body, _ = table[0]
    _, _, last_size = table[-1]
    struct.pack_into("<I", data, first_body - 4, last_size + padding)  # the table of layers ends with that size
    return with_card(bytes(data), SEED_MODEL.require_card())


def number_from(image: str, code: str, model: bytes = SEED_MODEL.data) -> int | None:
    """Boot an image and run some code. Gives the `result` that it sets, or None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "probe.py")
        script.write_text(f"{FAMILY}\n{code}\nprint('result', result)\n")
        run = kpukit.simulate(script, {MODEL_ADDRESS: model}, firmware=image, seconds=4)
    results = [int(line.split()[1]) for line in run.lines if line.startswith("result ")]
    return results[0] if results else None


def loads(image: str, ram_kib: int) -> bool:
    """Whether a model of this size loads from flash, with no camera and no LCD."""
    model = model_of(ram_kib)
    code = f"new_task().load({MODEL_ADDRESS}, {model[:HEAD_BYTES]!r}, {len(model)})\nresult = 1"
    return number_from(image, code, model) is not None


def runs(image: str, ram_kib: int) -> bool:
    """Whether main.py runs a model of this size, with commands on a header pin."""
    label = SEED_MODEL.require_card().labels[0]
    settings = kpukit.Settings(on=((label, "GO"),), tx_pin="D2", watchdog=5)
    picture = np.zeros((240, 320, 3), np.uint8)
    run = kpukit.simulate(None, model_of(ram_kib), [picture], firmware=image, settings=settings, seconds=8)
    return any(line.startswith("$D,") for line in run.lines)


def largest_kib(works: Callable[[int], bool], least: int, most: int) -> int:
    """The largest size that works, where the least does and the most does not."""
    sizes = range(least, most, STEP_KIB)
    first_failure = bisect.bisect(sizes, False, key=lambda size: not works(size))
    if not 0 < first_failure < len(sizes):
        sys.exit(f"The limit is not between {least} and {most} KiB.")
    return sizes[first_failure - 1]


def measure(image: str) -> tuple[str, ...]:
    """One image's row."""
    free_bytes = number_from(image, "result = MAIX.utils.heap_free()")
    if free_bytes is None:
        sys.exit(f"{image} does not tell its free memory.")
    free = free_bytes // KIB
    loaded = largest_kib(partial(loads, image), free - 500, free + 8)
    run = largest_kib(partial(runs, image), free - 620, free - 496)
    file_kib = loaded - estimate(SEED_MODEL.kmodel).working_bytes // KIB
    return Path(image).stem, str(free), str(free - file_kib), str(free - run), str(run)


def main(*images: str) -> None:
    """Print the table."""
    headings = ("KiB", "free at boot", "to load, beyond the file", "to run, beyond the model", "largest model")
    print_table(headings, [measure(image) for image in images])


if __name__ == "__main__":
    main(*sys.argv[1:])
