"""Where main.py's time goes on a real firmware image: its start, and each stage of a frame.

    python benchmarks/firmware.py IMAGE MODEL PICTURE [PICTURE ...]

Each picture gets a column. The times are the emulated board's, so they are the same on every computer.
"""

import json
import sys
import tempfile
from pathlib import Path

import kpukit
from kpukit.cli.output import print_table
from kpukit.device.bundle import main_py
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.onboard import protocol

WARM_UP_FRAMES = 6
TIMED_FRAMES = 30
STAGES = {
    "waiting for the camera": "BoardCamera.take",
    "cropping": "Cropper.input_from",
    "the KPU": "type(new_task()).run",
    "decoding": "BoxDecoder.decode",
    "the serial line": "BoardOutputs.send",
    "drawing, and the LCD": "Overlay.show",
}

# Goes before main.py's last call. It prints the clock and each stage's total, in microseconds, at two frames.
_TIMERS = """
totals = {{}}
def time_calls(owner, name, stage):
    method = getattr(owner, name)
    totals[stage] = 0
    def timed(*arguments):
        start = utime.ticks_us()
        result = method(*arguments)
        totals[stage] += utime.ticks_diff(utime.ticks_us(), start)
        return result
    setattr(owner, name, timed)
{calls}
reports = []
count_on = next_sequence
def next_sequence(sequence):
    if sequence in (0, {first}, {last}):
        reports.append((utime.ticks_us(), dict(totals)))
    if sequence == {last}:
        print(json.dumps(reports))
    return count_on(sequence)
"""


def timed_script() -> str:
    """main.py, with a timer round each stage."""
    calls = []
    for stage, method in STAGES.items():
        owner, name = method.rsplit(".", 1)
        calls.append(f"time_calls({owner}, {name!r}, {stage!r})")
    timers = _TIMERS.format(calls="\n".join(calls), first=WARM_UP_FRAMES, last=WARM_UP_FRAMES + TIMED_FRAMES)
    return main_py().replace("\nmain(Settings)", f"{timers}\nmain(Settings)")


def measure(image: str, model: str, picture: str) -> dict[str, str]:
    """One picture's figures, by the names of the table's rows."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "timed.py")
        script.write_text(timed_script())
        pictures = [picture] * (WARM_UP_FRAMES + TIMED_FRAMES + 1)
        run = kpukit.simulate(script, {MODEL_ADDRESS: model}, pictures, firmware=image, keep_frames=False)
    run.check()
    (report,) = (line for line in run.lines if line.startswith("[["))
    (first_frame_us, _), (start_us, before), (end_us, after) = json.loads(report)

    stage_ms = {stage: (after[stage] - before[stage]) / TIMED_FRAMES / 1000 for stage in STAGES}
    frame_ms = (end_us - start_us) / TIMED_FRAMES / 1000
    stage_ms["all else"] = frame_ms - sum(stage_ms.values())
    messages = map(protocol.parse_line, run.serial.splitlines())
    boxes = [message.found for message in messages if isinstance(message, protocol.Boxes)]
    return {
        "boxes": str(boxes[-1]) if boxes else "",
        **{f"{stage}, ms": f"{ms:.1f}" for stage, ms in stage_ms.items()},
        "frames a second": f"{1000 / frame_ms:.1f}",
        "from reset to the first frame, s": f"{first_frame_us / 1e6:.2f}",
    }


def main(image: str, model: str, *pictures: str) -> None:
    """Print the table."""
    columns = [measure(image, model, picture) for picture in pictures]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    print_table(("", *(Path(picture).stem[:16] for picture in pictures)), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
