"""The board's decoder on real MicroPython, against a plain scan of the floats, and the frame time that follows.

    python benchmarks/firmware.py DETECTOR PICTURES

It needs `micropython` on the PATH or in KPUKIT_MICROPYTHON. It times a grey frame and the most crowded picture.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from kpukit.api.models import load
from kpukit.cli.output import print_table
from kpukit.core.geometry import Picture
from kpukit.inference.capture import capture
from kpukit.inference.decode import decode
from kpukit.inference.engine import Engine
from kpukit.inference.model import Model
from kpukit.kmodel.estimate import estimate
from kpukit.media.camera import PADDING, to_frame
from kpukit.media.sources import frames
from kpukit.onboard import protocol

BOARD_TURN_US = 3  # of an empty loop: the one published timing of MicroPython on a K210
BYTE_MS = 10 / 115.2
LCD_MS = 10.2  # 153,600 bytes on an 8-bit bus at 15 MHz


def describe(model: Model) -> dict[str, Any]:
    """The decoder's arguments."""
    card = model.card
    channels, rows, columns = model.kmodel.outputs[0].shape
    dequantize: Any = model.kmodel.layers[-1]
    if hasattr(dequantize, "data"):  # a scale and a bias for each channel
        scales = np.frombuffer(dequantize.data, "<f4").reshape(-1, 2).tolist()
    else:
        scales = [(dequantize.scale, dequantize.bias)] * channels
    return {
        "scales": scales,
        "grid": (columns, rows),
        "anchors": card.anchors,
        "crop": card.crop,
        "threshold": card.threshold,
        "iou": card.iou,
    }


def measure(model: Model, pictures: list[Picture]) -> list[dict[str, Any]]:
    """What firmware_timing.py finds for each picture."""
    engine = Engine(model.kmodel)
    before_dequantize = len(model.kmodel.layers) - 1
    outputs = [engine.run(capture(picture, model.card), before_dequantize) for picture in pictures]
    with tempfile.TemporaryDirectory() as folder:
        description = Path(folder, "model.json")
        recording = Path(folder, "outputs")
        description.write_text(json.dumps(describe(model)))
        recording.write_bytes(np.stack(outputs).tobytes())
        script = Path(__file__).with_name("firmware_timing.py")
        printed = subprocess.check_output(
            [os.environ.get("KPUKIT_MICROPYTHON", "micropython"), script, description, recording],
            env=os.environ | {"MICROPYPATH": str(resources.files("kpukit.firmware"))},
        )
    return [json.loads(line) for line in printed.splitlines()]


def column(model: Model, result: dict[str, Any]) -> dict[str, str]:
    """One picture's figures, by the names of the table's rows."""
    boxes = [tuple(box) for box in result["boxes"]]
    line = protocol.boxes_line(1000, len(boxes), boxes) + "\r\n"
    parts = {
        "KPU": sum(estimate(model.kmodel).layer_ms[:-1]),  # the firmware skips the dequantize
        "decoding": result["us"] / result["turn_us"] * BOARD_TURN_US / 1000,
        "serial line": len(line) * BYTE_MS,
        "LCD": LCD_MS,
    }
    parts["sum"] = sum(parts.values())
    return {
        "boxes (plain scan's)": f"{len(boxes)} ({result['plain_boxes']})",
        "speed, in plain scans": f"{result['plain_us'] / result['us']:.1f}x",
        "bytes allocated": f"{result['bytes']:,}",
        **{f"board ms, estimated: {name}": f"{ms:.1f}" for name, ms in parts.items()},
    }


def main(detector: str, source: str) -> None:
    """Print the table."""
    model = load(detector)
    crowded = max(
        (to_frame(picture) for _, picture in frames(source)),
        key=lambda frame: len(decode(model.run(capture(frame, model.card)), model.card)),
    )
    grey = np.full_like(crowded, PADDING)
    empty, busy = (column(model, result) for result in measure(model, [grey, crowded]))
    print_table(("", "empty", "crowded"), [(name, empty[name], busy[name]) for name in empty])


if __name__ == "__main__":
    main(*sys.argv[1:])
