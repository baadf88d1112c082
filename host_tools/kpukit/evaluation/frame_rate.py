"""An estimate of the frames a second that kpukit's firmware gives with a model.

The figures are those of benchmarks/firmware_stages.py, on MaixPy's standard image in the emulator, and not of a board.
"""

import math
from typing import NamedTuple

import numpy as np

from kpukit.core.card import Card
from kpukit.core.geometry import FRAME_SIZE
from kpukit.device.builds import BUILDS, CAMERA_BYTES_PER_PIXEL, builds_with_room
from kpukit.kmodel.estimate import Estimate

CAMERA_FPS = 30
FEW_BOXES = 4

_CAMERA_FRAME_MS = 1000 / CAMERA_FPS
_LATE_FPS = 20  # a loop that is only just too slow misses every third frame
_TWO_BUFFERS_BYTES = 2 * CAMERA_BYTES_PER_PIXEL * math.prod(FRAME_SIZE) + (32 << 10)  # as firmware/camera.py wants
_LOOP_MS = {"classifier": 14.2, "detector": 15.9}  # the LCD, the serial line, and starting the KPU
_BOX_MS = 0.335  # to decode and draw
_CROPPING_MS = {32 * 32: 1.7, 128 * 128: 7.9, 224 * 224: 10.6}  # by the pixels of the input


class FrameRate(NamedTuple):
    """How fast the firmware's loop goes.

    Attributes:
        fps: Frames a second.
        work_ms: The time of one frame, without the wait for the next.
        build: The MaixPy build that this is for: the standard one, or else the roomiest.
        two_buffers: Whether the model leaves the camera room to take one frame while the last is worked on.
    """

    fps: int
    work_ms: float
    build: str
    two_buffers: bool


def frame_rate(card: Card, cost: Estimate, boxes: float = FEW_BOXES) -> FrameRate | None:
    """Estimate a model's frame rate, with no app and no tracking.

    Args:
        card: The model's card.
        cost: Its own time and memory.
        boxes: How many objects a detector finds in each frame.

    Returns:
        The rate, or None if no build has room for the model.
    """
    fitting = builds_with_room(cost.main_ram_bytes)
    if not fitting:
        return None
    build = "standard" if "standard" in fitting else max(fitting, key=lambda name: BUILDS[name].heap_bytes)
    two_buffers = BUILDS[build].heap_bytes - cost.main_ram_bytes >= _TWO_BUFFERS_BYTES

    work_ms = _cropping_ms(card) + cost.total_ms + _LOOP_MS[card.task]
    if card.task == "detector":
        work_ms += _BOX_MS * boxes

    camera_frames = math.ceil(work_ms / _CAMERA_FRAME_MS)
    if not two_buffers:  # the camera then takes a whole frame's time of its own
        fps = CAMERA_FPS / (camera_frames + 1)
    elif camera_frames == 1:
        fps = CAMERA_FPS
    else:
        fps = min(_LATE_FPS, 1000 / work_ms)
    return FrameRate(max(1, math.floor(fps)), work_ms, build, two_buffers)


def _cropping_ms(card: Card) -> float:
    if card.takes_frame:
        return 0.0
    return float(np.interp(math.prod(card.input_size), list(_CROPPING_MS), list(_CROPPING_MS.values())))
