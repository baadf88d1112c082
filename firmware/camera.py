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


class Camera:
    def __init__(self, hflip: bool, vflip: bool) -> None:
        """Make this before loading the model: the reset frees any frames that an earlier script left."""
        self.hflip, self.vflip = hflip, vflip
        self.timeouts = 0
        self.reset(True)

    def reset(self, double: bool) -> None:
        self.double = double
        try:
            sensor.reset(dual_buff=double)
        except OSError:
            raise failure("no-camera")

    def start(self) -> None:
        """Capture into a second buffer while the first is worked on, if the model has left room for one."""
        if self.double and not (self.allocate() and utils.heap_free() >= SPARE_BYTES):
            self.reset(False)
        if not self.double and not self.allocate():
            raise failure("memory")
        sensor.set_hmirror(self.hflip)
        sensor.set_vflip(self.vflip)
        sensor.run(1)

    def allocate(self) -> bool:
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
            self.reset(self.double)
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
    return memoryview(frame.cut(x, y, width, height).to_grayscale().to_bytes())
