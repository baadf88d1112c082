"""`sensor`."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kpukit.device.builds import CAMERA_BYTES_PER_PIXEL
from kpukit.media.camera import to_frame
from kpukit.virtual.maixpy import pixels
from kpukit.virtual.maixpy.binding import Part, integer, integers, numbered, os_error, public, require, unsimulated
from kpukit.virtual.maixpy.camera import CAMERA_IDS
from kpukit.virtual.maixpy.halts import Crash, not_simulated
from kpukit.virtual.maixpy.mod_image import FORMAT_GRAYSCALE, FORMAT_RGB565, Image

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

FORMATS = numbered("BAYER RGB565 YUV422 GRAYSCALE JPEG", start=1)
SIZES = {
    "QQCIF": (88, 72), "QCIF": (176, 144), "CIF": (352, 288), "QQSIF": (88, 60), "QSIF": (176, 120), "SIF": (352, 240),
    "QQQQVGA": (40, 30), "QQQVGA": (80, 60), "QQVGA": (160, 120), "QVGA": (320, 240), "VGA": (640, 480),
    "HQQQVGA": (60, 40), "HQQVGA": (120, 80), "HQVGA": (240, 160), "B64X32": (64, 32), "B64X64": (64, 64),
    "B128X64": (128, 64), "B128X128": (128, 128), "B240X240": (240, 240), "LCD": (128, 160), "QQVGA2": (128, 160),
    "WVGA": (720, 480), "WVGA2": (752, 480), "SVGA": (800, 600), "SXGA": (1280, 1024), "UXGA": (1600, 1200),
}  # fmt: skip
QVGA = SIZES["QVGA"]
GC0328_MODES = [SIZES[name] for name in ("QQVGA", "B240X240", "QVGA", "VGA")]
WINDOW_OFFSET_SINCE = (0, 5, 1)
FRAME_TIME = 1 / 30  # an assumption: both cameras' nominal rate
TIMEOUT = 0.3
GREETINGS = {"gc0328": ("sensor id = 9d", "find gc0328"), "ov2640": ("find ov2640", "find ov sensor")}
# Each of these tunes the real camera, and with it what the call returns.
TUNING = dict.fromkeys(["set_brightness", "set_contrast", "set_saturation", "set_gainceiling"], True) | dict.fromkeys(
    ["set_auto_gain", "set_auto_exposure", "set_auto_whitebal", "set_jb_quality"]
)


class Sensor(Part):
    def __init__(self, board: "Board") -> None:
        super().__init__(board)
        self.deinit()

    def deinit(self) -> None:
        self._kind: str | None = None
        self._size = (0, 0)
        self._window = (0, 0, 0, 0)
        self._format = 0
        self._mirror = self._flip = self._running = False
        self._block: object = None
        self._buffers: list[tuple[np.ndarray, np.ndarray]] = []
        self._buffer_count = 1
        self._freed_at = self._board.clock.now

    def reset(self, *_: object, dual_buff: bool = False, **options: object) -> None:
        self.deinit()
        self._board.clock.spend(0.04)
        for line in GREETINGS.get(self._board.camera.kind or "", ["no sensor"]):
            self._board.print(f"[MAIXPY]: {line}\n")
        require(self._board.camera.kind, "Reset Failed")
        self._kind, self._buffer_count = self._board.camera.kind, 2 if dual_buff else 1

    def get_id(self) -> int:
        return CAMERA_IDS.get(self._kind or "", 0)

    def set_pixformat(self, pixformat: int, /, **_: object) -> bool:
        require(
            self._kind and FORMAT_RGB565 <= integer(pixformat) <= FORMAT_GRAYSCALE, "Pixel format is not supported!"
        )
        self._format = pixformat
        return True

    def set_framesize(self, framesize: int, /, **_: object) -> None:
        if not self._kind:
            raise os_error("EIO")
        if not 1 <= integer(framesize) <= len(SIZES):
            raise Crash(f"{framesize} is not a frame size, and the board would not check it. Use one like sensor.QVGA.")
        width, height = list(SIZES.values())[framesize - 1]
        self._block, self._buffers = None, []
        self._block = self._board.system_heap.claim(
            self._buffer_count * width * height * CAMERA_BYTES_PER_PIXEL, os_error("ENOMEM")
        )
        self._buffers = [
            (np.zeros(width * height, pixels.RGB565), np.zeros(3 * width * height, np.uint8))
            for _ in range(self._buffer_count)
        ]
        self._size, self._window, self._running = (width, height), (0, 0, width, height), True

    def set_windowing(self, roi: object, /) -> bool:
        if len(given := integers(roi)) not in (2, 4):
            raise ValueError("The tuple/list must either be (x, y, w, h) or (w, h)")
        (full_width, full_height), (width, height) = self._size, given[-2:]
        x, y = given[:-2] or (full_width // 2 - width // 2, full_height // 2 - height // 2)
        if width < 8 or height < 8:
            raise ValueError("The selected window is too small")
        if x < 0 or y < 0 or x + width > full_width or y + height > full_height:
            raise ValueError("The selected window is outside the bounds of the frame")
        if width % 8 or height % 8:
            raise ValueError("value must be multiple of 8")
        honoured = self._kind == "gc0328" and self._size == QVGA and self._board.version >= WINDOW_OFFSET_SINCE
        self._window = (x, y, width, height) if honoured else (0, 0, width, height)
        return True

    def set_hmirror(self, enabled: object, /) -> None:
        self._mirror = self._flipping("set_hmirror", enabled)

    def set_vflip(self, enabled: object, /) -> None:
        self._flip = self._flipping("set_vflip", enabled)

    def run(self, enabled: int, /) -> bool:
        self._running = bool(integer(enabled))
        return True

    def width(self) -> int:
        return self._size[0]

    def height(self) -> int:
        return self._size[1]

    def skip_frames(self, count: int | None = None, /, *, time: int | None = None) -> None:
        """Takes the time, but none of the pictures: each of those is kept for a snapshot."""
        limits = [] if count is None else [integer(count) * FRAME_TIME]
        limits += [] if time is None else [integer(time) / 1000]
        self._board.clock.spend(max(0, min(limits, default=0.3)))

    def snapshot(self, *_: object, **options: object) -> Image:
        """A view of a frame buffer, which a later snapshot overwrites."""
        if not self._kind:
            raise TypeError("not found sensor")
        if not self._buffers:
            raise RuntimeError("Not init!")
        if not self._format:
            not_simulated("A snapshot before sensor.set_pixformat")
        board = self._board
        board.screen.flush()
        shot = board.camera.take() if self._running else None
        if shot is None:
            board.clock.spend(TIMEOUT)
            raise RuntimeError("Sensor timeout!")
        board.screen.turn_to(shot[0], board.camera.taken)
        self._wait_for_frame()
        return self._store(self._view(shot[1]))

    def _flipping(self, call: str, enabled: object) -> bool:
        if not self._kind:
            raise ValueError("Sensor control failed!")
        if enabled and not self._board.camera.upright:
            self._board.note(
                f"sensor.{call} flips the pictures, for the KPU too. If it is there to undo how the camera is "
                "mounted, give --upright."
            )
        return bool(enabled) and not self._board.camera.upright

    def _wait_for_frame(self) -> None:
        """A buffer takes the first frame to start once it is free: from this snapshot, or with two, the last."""
        clock = self._board.clock
        free_since = self._freed_at if self._buffer_count == 2 else clock.now
        ready = (math.ceil(free_since / FRAME_TIME - 1e-6) + 1) * FRAME_TIME
        clock.spend(max(0.0, ready - clock.now))
        self._freed_at = clock.now

    def _view(self, picture: np.ndarray) -> np.ndarray:
        """What the camera sends. A GC0328 with no mode of this size sends a larger one, whose corner is kept."""
        mode = self._size
        if self._kind == "gc0328" and mode not in GC0328_MODES:
            mode = QVGA if mode[0] <= QVGA[0] and mode[1] <= QVGA[1] else SIZES["VGA"]
        x, y, width, height = self._window
        view = to_frame(picture, mode)[:: -1 if self._flip else 1, :: -1 if self._mirror else 1]
        if x + width > mode[0] or y + height > mode[1]:
            raise RuntimeError("Sensor timeout!")
        return view[y : y + height, x : x + width]

    def _store(self, rgb: np.ndarray) -> Image:
        self._buffers.reverse()
        colour, ai = self._buffers[0]
        shape, area = rgb.shape[:2], rgb[..., 0].size
        if self._format == FORMAT_GRAYSCALE:  # one buffer serves for both, so the KPU sees what is drawn
            ai[:area] = pixels.to_grey(pixels.from_rgb(rgb)).ravel()
            return Image(self._board, ai[:area].reshape(shape), ai)
        ai[: 3 * area].reshape(3, *shape)[...] = rgb.transpose(2, 0, 1)
        colour[:area] = pixels.from_rgb(rgb).ravel()
        return Image(self._board, colour[:area].reshape(shape), ai)


def _tune(board: "Board", call: str, _value: object, /, *more: object, **options: object) -> bool | None:
    board.note(f"sensor.{call} has no effect on the simulated camera's pictures.")
    return TUNING[call]


def members(board: "Board") -> dict[str, Any]:
    rest = """
        binocular_reset sleep shutdown flush get_fb set_framerate set_colorbar get_gain_db get_exposure_us
        get_rgb_gain_db set_special_effect set_lens_correction __write_reg __read_reg
    """
    return {
        **public(Sensor(board)),
        **FORMATS,
        **numbered(list(SIZES), start=1),
        **{call: partial(_tune, board, call) for call in TUNING},
        **unsimulated("sensor", rest),
        "OV2640": CAMERA_IDS["ov2640"],
    }
