"""The camera, always at 320x240: the two kinds fitted to the Maixduino disagree about windows."""

from errno import ENOMEM

import sensor
import utime

from actions import FRAME_HEIGHT, FRAME_WIDTH
from family import MAIX
from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FRAME_BYTES = 5 * FRAME_WIDTH * FRAME_HEIGHT  # RGB565, and three planes for the KPU
SPARE_BYTES = 32 * 1024  # of system heap, for what the drivers allocate as they go
TIMEOUTS_BEFORE_RESET = 3
FRAME_US = 33333
SNAPSHOT_US = 2000  # a snapshot's own work, and a little more with which a late loop catches up


class BoardCamera:
    """Make this before loading the model, as it frees any frames that an earlier script left. Start it after."""

    def __init__(self, hflip: bool, vflip: bool) -> None:
        self.hflip = hflip
        self.vflip = vflip
        self.timeouts = 0
        self.taken_at = 0
        sensor.deinit()

    def start(self) -> None:
        """Start capturing. With room for two buffers, the camera fills one while the other is worked on."""
        self.two_buffers = MAIX.utils.heap_free() >= 2 * FRAME_BYTES + SPARE_BYTES
        self.restart()

    def restart(self) -> None:
        """Set the camera up afresh, with as many buffers as before."""
        sensor.deinit()  # or the reset would start a capture that has no buffer, and the next snapshot would give it
        try:
            sensor.reset(dual_buff=self.two_buffers)
            sensor.set_pixformat(sensor.RGB565)
            sensor.set_framesize(sensor.QVGA)
        except OSError as error:
            raise failure("memory" if error.args[0] == ENOMEM else "no-camera")
        sensor.set_hmirror(self.hflip)
        sensor.set_vflip(self.vflip)
        sensor.run(1)
        try:
            sensor.skip_frames(1)  # it may have begun before the flips
        except RuntimeError:
            pass  # `take` will time out too

    def take(self) -> "Any":
        """The next frame, or None after a time-out."""
        if self.timeouts == TIMEOUTS_BEFORE_RESET:
            self.timeouts = 0
            self.restart()
        try:
            frame = sensor.snapshot()
        except RuntimeError:
            self.timeouts += 1
            return None
        self.timeouts = 0
        self.taken_at = utime.ticks_us()
        return frame

    def due_at(self) -> int:
        """The ticks_us until which the next `take` can be put off, and still get the same frame."""
        frames = 1
        if not self.two_buffers:  # the capture starts only with the next frame after `take`
            frames += (utime.ticks_us() - self.taken_at) // FRAME_US
        return self.taken_at + frames * FRAME_US - SNAPSHOT_US


def grey_strip(frame: "Any", x: int, y: int, width: int, height: int) -> memoryview:
    """The grey levels of a part of a frame, row by row. The frame itself stays in colour."""
    strip = frame.cut(x, y, width, height)
    return memoryview(strip.to_grayscale().to_bytes())
