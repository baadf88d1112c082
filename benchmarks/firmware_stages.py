"""Where main.py's time goes on a real firmware image: its start, and each stage of a frame.

    python benchmarks/firmware_stages.py IMAGE MODEL PICTURE [PICTURE ...]

Each picture gets a column. The times are the emulated board's, so they are the same on every computer. The reader is
a plain terminal. What the serial line's timer costs is in whichever stage it interrupts.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import kpukit
from kpukit.cli.output import print_table
from kpukit.device.linker import program

WARM_UP_FRAMES = 6
TIMED_FRAMES = 30
STAGES = {
    "cropping": ["Cropper.input_from"],
    "the KPU": ["type(new_task()).run"],
    "decoding": ["BoxDecoder.decode"],
    "tracking and counting": ["Tally.update", "Tally.lines"],
    "the app and its helpers": ["AppRunner.show", "AppRunner.run_helpers"],
    "commands and short lines": ["BoardOutputs.command", "BoardOutputs.send_frame"],
    "drawing, and the LCD": ["Overlay.show"],
    "spare": ["BoardOutputs.use_spare_time", "BoardCamera.take"],
}

# Goes before main.py's last call. It reports the clock and each stage's total, in microseconds, at three frames.
_TIMERS = """
stage_totals = {{}}
def time_calls(owner, name, stage):
    method = getattr(owner, name)
    stage_totals[stage] = 0
    def timed(*arguments):
        start = utime.ticks_us()
        result = method(*arguments)
        stage_totals[stage] += utime.ticks_us() - start
        return result
    setattr(owner, name, timed)
{calls}
reports = []
count_on = next_sequence
def next_sequence(sequence):
    if sequence in (0, {first}, {last}):
        reports.append((utime.ticks_us(), dict(stage_totals)))
    if sequence == {last}:
        print("<%s>" % json.dumps(reports))
    return count_on(sequence)
"""


def timed_program(warm_up: int) -> str:
    """main.py's code, with a timer round each stage."""
    calls = []
    for stage, methods in STAGES.items():
        for method in methods:
            owner, name = method.rsplit(".", 1)
            calls.append(f"time_calls({owner}, {name!r}, {stage!r})")
    timers = _TIMERS.format(calls="\n".join(calls), first=warm_up, last=warm_up + TIMED_FRAMES)
    return program().replace("\nmain(Settings)", f"{timers}\nmain(Settings)")


def measure(image: str, model: str, picture: str, warm_up: int = WARM_UP_FRAMES, **options: Any) -> dict[str, float]:
    """Each stage's milliseconds, and the totals, by the names of the table's rows. `options` are `simulate`'s."""
    pictures = [picture] * (warm_up + TIMED_FRAMES + 1)
    with mock.patch("kpukit.device.bundle.program", lambda: timed_program(warm_up)):
        run = kpukit.simulate(None, model, pictures, firmware=image, keep_frames=False, every_frame=False, **options)
    run.check()
    (report,) = re.findall(rb"<(\[\[.*\]\])>", run.serial)
    (first_frame_us, _), (start_us, before), (end_us, after) = json.loads(report)

    stage_ms = {stage: (after[stage] - before[stage]) / TIMED_FRAMES / 1000 for stage in STAGES}
    frame_ms = (end_us - start_us) / TIMED_FRAMES / 1000
    return stage_ms | {
        "all else": frame_ms - sum(stage_ms.values()),
        "all but the spare": frame_ms - stage_ms["spare"],
        "frames a second": 1000 / frame_ms,
        "seconds to the first frame": first_frame_us / 1e6,
    }


def main(image: str, model: str, *pictures: str) -> None:
    """Print the table."""
    columns = [measure(image, model, picture) for picture in pictures]
    rows = [(name, *(f"{column[name]:.1f}" for column in columns)) for name in columns[0]]
    print_table(("milliseconds", *(Path(picture).stem[:16] for picture in pictures)), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
