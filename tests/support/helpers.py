"""Runs a stand-alone script beside kpukit_board.py, on the mock or on real firmware."""

import re

import cv2
import numpy as np

import kpukit
from kpukit.device.helpers import HELPER_CLASSES, helpers_module
from support.real import real

# `frames(n)` is a loop at 30 frames a second. `costs` has the microseconds of each frame's background work.
PRELUDE = """
import gc, utime
from kpukit_board import *
costs = []
def frames(count=10**6):
    for number in range(count):
        yield number
        if len(costs) % 50 == 0:
            gc.collect()
        start = utime.ticks_us()
        run_background()
        costs.append(utime.ticks_diff(utime.ticks_us(), start))
        utime.sleep_ms(33)
def until(condition):
    for _ in frames():
        if condition():
            return
"""
CAMERA = """
import sensor
sensor.reset(dual_buff=True)
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.run(1)
print('>>>')
"""
NOISE = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8), (0, 0), 1)


def run_with_helpers(folder, script, image=None, files=(), cues=(), prepare=None, seconds=120, **options):
    """The run, and the lines that the script and its helpers printed.

    `cues` maps a line that the script prints to a function of the board, which is called at that moment.
    """
    path = folder / "script.py"
    path.write_text(f"{PRELUDE}\nprint('>>>')\n{script}\nprint('<<<')\n", "utf-8")
    module = helpers_module(name for name in HELPER_CLASSES if re.search(rf"\b{name}\b", script))

    def set_up(board):
        for name, data in dict(files).items():
            board.store(name, data)
        waiting = dict(cues)

        def listen(data):
            board.console.sent.extend(data)
            for line in [line for line in waiting if board.console.sent.endswith(f"\n{line}\r\n".encode())]:
                waiting.pop(line)(board)

        board.console.listener = listen
        if prepare:
            prepare(board)
        board.store("kpukit_board.py", module.encode())

    options.setdefault("source", [NOISE] * 1000)
    run = kpukit.simulate(path, firmware=image and real(image), seconds=seconds, prepare=set_up, **options)
    run.check()
    assert "<<<" in run.lines, run.lines[-20:]
    start = max(place for place, line in enumerate(run.lines) if line == ">>>")  # after the camera's own messages
    return run, run.lines[start + 1 : run.lines.index("<<<")]
