"""Runs kmodels on real firmware with exact pixels, many to a boot, and brings back their raw outputs."""

import base64
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

import kpukit
from kpukit.device.flashmap import MODELS, next_block

# The picture is a small one whose record is then pointed at planes from flash, as RGB565 could not hold them.
SCRIPT = """
import binascii, image, struct, sys, uctypes, utime
planes = bytearray(max(shape[0] * shape[1] * shape[2] for _, _, shape, _, _ in JOBS) + 4096)
is_canmv = sys.platform == "CanMV"
maix = __import__("maix" if is_canmv else "Maix")

def forward(address, length, picture, outputs):
    if is_canmv:
        task = maix.KPU()
        task.load_kmodel(address, length)
        values = task.run_with_output(picture, getlist=True)
        task.deinit()
        return send(0, struct.pack("%df" % len(values), *values))
    import KPU
    task = KPU.load(address)
    for index, size in enumerate(outputs):
        if maix.utils.flash_read(address, 4) == b"LDMK":
            KPU.set_outputs(task, index, size // 4, 1, 1)
    for index, size in enumerate(outputs):
        start = utime.ticks_us()
        found = KPU.forward(task, picture, index)
        send(utime.ticks_us() - start, uctypes.bytearray_at(uctypes.addressof(found), size))
    KPU.deinit(task)

def send(microseconds, data):
    print("output", microseconds)
    for start in range(0, len(data), 1500):
        print("data " + binascii.b2a_base64(data[start : start + 1500]).decode().strip())

for address, length, (channels, height, width), pictures, outputs in JOBS:
    print("next job")
    try:
        for place in pictures:
            for start in range(0, channels * height * width, 4096):
                planes[start : start + 4096] = maix.utils.flash_read(place + start, 4096)
            picture = image.Image(size=(8, 8))
            picture = picture.to_grayscale() if channels == 1 else picture
            record = uctypes.bytearray_at(id(picture), 40)
            struct.pack_into("<ii", record, 8, width, height)
            struct.pack_into("<Q", record, 32, uctypes.addressof(planes))
            forward(address, length, picture, outputs)
            struct.pack_into("<Q", record, 32, 0)
    except Exception as error:
        print("failure", repr(error))
"""


class Forward(NamedTuple):
    """A model's bytes, its inputs as CHW, and the type and the length of each of its outputs."""

    model: bytes
    pictures: list
    outputs: list


@dataclass
class Result:
    """The flat outputs for each picture, and the board's time for the last run."""

    outputs: list = field(default_factory=list)
    ms: float = 0.0
    failure: str = ""


def forward_on_firmware(jobs, firmware):
    """A `Result` for each `Forward`. The board boots again only when its flash is full."""
    results, flash, rows, batch = [], {}, [], []
    address = MODELS.start
    for job in jobs:
        contents = [job.model, *(picture.tobytes() for picture in job.pictures)]
        if address + sum(next_block(len(content)) for content in contents) > MODELS.stop:
            results += _boot(batch, rows, flash, firmware)
            flash, rows, batch = {}, [], []
            address = MODELS.start
        places = []
        for content in contents:
            flash[address] = content
            places.append(address)
            address = next_block(address + len(content))
        sizes = [np.dtype(dtype).itemsize * length for dtype, length in job.outputs]
        rows.append((places[0], len(job.model), job.pictures[0].shape, places[1:], sizes))
        batch.append(job)
    return results + _boot(batch, rows, flash, firmware)


def _boot(jobs, rows, flash, firmware):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "forward.py"
        script.write_text(f"JOBS = {rows}\n{SCRIPT}")
        run = kpukit.simulate(script, flash, firmware=firmware, seconds=600)
    reports = "\n".join(run.lines).split("\nnext job")[1:]
    if run.failure:  # the model that it stopped at has failed, and those after it need another boot
        assert reports, run.failure
        done = len(reports)
        results = [_result(job, report) for job, report in zip(jobs, reports[:-1], strict=False)]
        rest = _boot(jobs[done:], rows[done:], flash, firmware) if jobs[done:] else []
        return [*results, Result(failure=f"{run.failure.splitlines()[0]} {reports[-1][-200:]}"), *rest]
    return [_result(job, report) for job, report in zip(jobs, reports, strict=True)]


def _result(job, report):
    result = Result()
    contents = []
    for word, _, rest in (line.partition(" ") for line in report.splitlines()):
        if word == "failure":
            return Result(failure=rest)
        if word == "output":
            result.ms = int(rest) / 1000
            contents.append(b"")
        elif word == "data":
            contents[-1] += base64.b64decode(rest)
    for _ in job.pictures:
        result.outputs.append([np.frombuffer(contents.pop(0), dtype) for dtype, _ in job.outputs])
    return result
