"""main.py's frame rate with each feature, and beside the vendor's own loop, on a real firmware image.

    python benchmarks/firmware_rate.py IMAGE MODEL PICTURE [ROW ...]

A ROW is a row's name, such as --track or vendor; with none, all are measured. Frames and lines a second are what a
plain terminal gets. The times are the emulated board's, so they are the same on every computer.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import kpukit
from kpukit.cli.output import print_table
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.models import read_model
from kpukit.onboard import protocol

WARM_UP_FRAMES = 6
TIMED_FRAMES = 31  # a second, so that one line of labels is among them

# Sipeed's demo_find_face.py, with this model's anchors and thresholds, and main.py's second camera buffer as an option.
_VENDOR_LOOP = """
import sensor, lcd, KPU as kpu
lcd.init()
sensor.reset(dual_buff={two_buffers})
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.run(1)
task = kpu.load(0x300000)
kpu.init_yolo2(task, {card.threshold}, {card.iou}, {count}, {anchors})
while True:
    img = sensor.snapshot()
    for box in kpu.run_yolo2(task, img) or ():
        print(box)
        img.draw_rectangle(box.rect())
    lcd.display(img)
"""


class Run:
    """One simulation of a still picture.

    Attributes:
        rate: Frames a second.
        line_rate: How many of them a second reached USB.
    """

    def __init__(self, image: str, picture: str, script: Path | None, model: Any, **options: Any) -> None:
        taken: list[float] = []

        def prepare(board: kpukit.SimulatedBoard) -> None:
            board.camera.on_picture = lambda number: taken.append(board.clock.now)

        pictures = [picture] * (WARM_UP_FRAMES + TIMED_FRAMES + 1)
        run = kpukit.simulate(script, model, pictures, firmware=image, keep_frames=False, prepare=prepare, **options)
        run.check()
        self.rate = float(1 / np.diff(taken[WARM_UP_FRAMES:]).mean())
        messages = map(protocol.parse_line, run.serial.splitlines())
        sent = [message.sequence for message in messages if isinstance(message, protocol.Boxes | protocol.Verdict)]
        self.line_rate = self.rate * (len(sent) - 1) / (sent[-1] - sent[0]) if len(sent) > 1 else self.rate


def features(model: str, folder: Path) -> dict[str, dict[str, Any]]:
    """The settings for each row."""
    card = read_model(model).require_card()
    rules = tuple((label, "GO") for label in card.labels)
    rows: dict[str, dict[str, Any]] = {
        "default": {},
        "--tx-pin": {"tx_pin": 21},
        "--on": {"on": rules},
        "--on --tx-pin": {"on": rules, "tx_pin": 21},
        "--rotation 1": {"rotation": 1},
    }
    if card.task == "detector":
        rows["--track"] = {"track": True}
        rows["--count-line"] = {"count_line": (160, 0, 160, 240)}
    app = folder / "empty.py"
    app.write_text("def on_frame(frame):\n    pass\n")
    return rows | {"an empty app": {"app": app}}


def vendor_loop(model: str, two_buffers: bool, folder: Path) -> Path:
    """Write the vendor's script for a model."""
    card = read_model(model).require_card()
    anchors = tuple(side for anchor in card.anchors for side in anchor)
    script = folder / "vendor.py"
    script.write_text(_VENDOR_LOOP.format(card=card, two_buffers=two_buffers, count=len(card.anchors), anchors=anchors))
    return script


def main(image: str, model: str, picture: str, *wanted: str) -> None:
    """Print the table."""

    def is_wanted(name: str) -> bool:
        return not wanted or name == "default" or name in wanted

    table = []
    rates = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, settings in features(model, Path(scratch)).items():
            if is_wanted(name):
                terminal = Run(image, picture, None, model, settings=settings, every_frame=False)
                monitor = Run(image, picture, None, model, settings=settings)
                rates[name] = terminal.rate
                table.append([name, f"{terminal.rate:.1f}", f"{terminal.line_rate:.1f}", f"{monitor.rate:.1f}"])
        if is_wanted("vendor") and read_model(model).require_card().task == "detector":
            for name, two_buffers in (("vendor's loop", False), ("vendor's, two buffers", True)):
                script = vendor_loop(model, two_buffers, Path(scratch))
                rate = Run(image, picture, script, {MODEL_ADDRESS: model}).rate
                table.append([f"{name} (default is {rates['default'] / rate:.1f} times it)", f"{rate:.1f}", "", ""])
    print_table(["", "frames a second", "lines a second", "frames with monitor"], table)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 3 else sys.exit(__doc__)
