"""The camera, always at 320x240: the two kinds fitted to the Maixduino disagree about windows."""

from errno import ENOMEM

import sensor
from Maix import utils

from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SPARE_BYTES = 32 * 1024  # of system heap, for what the drivers allocate as they go
TIMEOUTS_BEFORE_RESET = 3


class BoardCamera:
    """Make this before loading the model, as its reset frees any frames that an earlier script left."""

    def __init__(self, hflip: bool, vflip: bool) -> None:
        self.hflip = hflip
        self.vflip = vflip
        self.timeouts = 0
        self.reset(two_buffers=True)

    def reset(self, two_buffers: bool) -> None:
        """With two buffers, the camera fills one while the other is worked on."""
        self.two_buffers = two_buffers
        try:
            sensor.reset(dual_buff=two_buffers)
        except OSError:
            raise failure("no-camera")

    def start(self) -> None:
        """Start capturing, with two buffers if the model has left room for them, and otherwise with one."""
        if self.two_buffers:
            has_room = self.allocate() and utils.heap_free() >= SPARE_BYTES
            if not has_room:
                self.reset(two_buffers=False)
        if not self.two_buffers and not self.allocate():
            raise failure("memory")
        sensor.set_hmirror(self.hflip)
        sensor.set_vflip(self.vflip)
        sensor.run(1)

    def allocate(self) -> bool:
        """Take the memory for the frames. Returns False if there is too little."""
        sensor.set_pixformat(sensor.RGB565)
        try:
            sensor.set_framesize(sensor.QVGA)
        except OSError as error:
            if error.args[0] != ENOMEM:
                raise failure("no-camera")
            return False
        return True

    def take(self) -> "Any":
        """The next frame, or None after a time-out."""
        if self.timeouts == TIMEOUTS_BEFORE_RESET:
            self.timeouts = 0
            self.reset(self.two_buffers)
            self.start()
        try:
            frame = sensor.snapshot()
        except RuntimeError:
            self.timeouts += 1
            return None
        self.timeouts = 0
        return frame


def grey_strip(frame: "Any", x: int, y: int, width: int, height: int) -> memoryview:
    """The grey levels of a part of a frame, row by row. The frame itself stays in colour."""
    strip = frame.cut(x, y, width, height)
    return memoryview(strip.to_grayscale().to_bytes())
