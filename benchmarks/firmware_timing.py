"""Runs on MicroPython, started by firmware.py: times the board's decoder against a plain scan of the floats.

Arguments: a JSON description of the model's output, and a file of recorded outputs.
"""

import gc
import json
import sys
from array import array
from math import exp

import utime

from decoder import BoxDecoder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

REPEATS = 15


def plain_iou(a: "list[float]", b: "list[float]") -> float:
    """Of two boxes, each as its centre's x and y, its width and its height."""
    ax, ay, aw, ah = a
    bx, by, bw, bh = b
    width = min(ax + aw / 2, bx + bw / 2) - max(ax - aw / 2, bx - bw / 2)
    height = min(ay + ah / 2, by + bh / 2) - max(ay - ah / 2, by - bh / 2)
    if width <= 0 or height <= 0:
        return 0
    return width * height / (aw * ah + bw * bh - width * height)


def plain_scan(floats: "Any", model: "Any") -> "list[Any]":
    """YOLO2 as a script would write it: a sigmoid for each objectness, and the rest only for those that pass."""
    columns, rows = model["grid"]
    anchors = model["anchors"]
    threshold = model["threshold"]
    cells = columns * rows
    each = len(model["scales"]) // len(anchors)  # planes to an anchor
    found = []
    for index, (anchor_w, anchor_h) in enumerate(anchors):
        start = index * each * cells
        for cell in range(cells):
            objectness = 1 / (1 + exp(-floats[start + 4 * cells + cell]))
            if objectness <= threshold:
                continue
            values = [floats[start + entry * cells + cell] for entry in range(each)]
            top = max(values[5:])
            score = objectness / sum([exp(logit - top) for logit in values[5:]])
            if score > threshold:
                x = (cell % columns + 1 / (1 + exp(-values[0]))) / columns * 320
                y = (cell // columns + 1 / (1 + exp(-values[1]))) / rows * 240
                w = exp(values[2]) * anchor_w / columns * 320
                h = exp(values[3]) * anchor_h / rows * 240
                found.append((score, values[5:].index(top), [x, y, w, h]))
    kept = []  # type: list[Any]
    for score, class_id, box in sorted(found, reverse=True):
        if not any(other[1] == class_id and plain_iou(box, other[2]) > model["iou"] for other in kept):
            kept.append((score, class_id, box))
    return [
        (class_id, round(score * 100), round(x - w / 2), round(y - h / 2), round(w), round(h))
        for score, class_id, (x, y, w, h) in kept
    ]


def fastest_us(work: "Callable[[], object]") -> int:
    """The least of several timings, in microseconds."""
    times = []
    for _ in range(REPEATS):
        gc.collect()
        start = utime.ticks_us()
        work()
        times.append(utime.ticks_us() - start)
    return min(times)


def allocated(work: "Callable[[], object]") -> int:
    """Bytes of heap that one run takes."""
    gc.collect()
    before = gc.mem_alloc()  # type: ignore[attr-defined]
    work()
    return gc.mem_alloc() - before  # type: ignore[attr-defined]


def thousand_turns() -> None:
    """The loop whose time on a K210 is published."""
    total = 0
    for turn in range(1000):
        total += turn


def measure(model: "Any", recording: "Any") -> None:
    """Print a line of JSON for each recorded output."""
    cells = model["grid"][0] * model["grid"][1]
    output = bytearray(cells * len(model["scales"]))
    floats = array("f", (0 for _ in output))
    decoder = BoxDecoder(
        memoryview(output),
        model["scales"],
        model["grid"],
        model["anchors"],
        model["crop"],
        model["threshold"],
        model["iou"],
    )
    while recording.readinto(output):
        for channel, (scale, bias) in enumerate(model["scales"]):
            for at in range(channel * cells, (channel + 1) * cells):
                floats[at] = output[at] * scale + bias
        result = {
            "boxes": decoder.decode(),
            "plain_boxes": len(plain_scan(floats, model)),
            "us": fastest_us(decoder.decode),
            "plain_us": fastest_us(lambda: plain_scan(floats, model)),
            "turn_us": fastest_us(thousand_turns) / 1000,
            "bytes": allocated(decoder.decode),
        }
        print(json.dumps(result))


with open(sys.argv[1]) as description, open(sys.argv[2], "rb") as outputs:
    measure(json.load(description), outputs)
