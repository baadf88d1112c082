"""`sensor`."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from kpukit.core.geometry import Picture, Rect, Size
from kpukit.device.builds import CAMERA_BYTES_PER_PIXEL
from kpukit.virtual.camera import CAMERA_IDS, FRAME_SECONDS, View
from kpukit.virtual.halts import Crash
from kpukit.virtual.maixpy.arguments import integer, integers, os_error, require
from kpukit.virtual.maixpy.binding import Members, Part, not_simulated, numbered, public
from kpukit.virtual.maixpy.memory import Allocation
from kpukit.virtual.maixpy.mod_image import FORMAT_GRAYSCALE, FORMAT_RGB565, Image
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.rgb565 import RGB565, to_grey, to_rgb565

_FORMATS = ("BAYER", "RGB565", "YUV422", "GRAYSCALE", "JPEG")
_SIZES = {
    "QQCIF": (88, 72), "QCIF": (176, 144), "CIF": (352, 288), "QQSIF": (88, 60), "QSIF": (176, 120), "SIF": (352, 240),
    "QQQQVGA": (40, 30), "QQQVGA": (80, 60), "QQVGA": (160, 120), "QVGA": (320, 240), "VGA": (640, 480),
    "HQQQVGA": (60, 40), "HQQVGA": (120, 80), "HQVGA": (240, 160), "B64X32": (64, 32), "B64X64": (64, 64),
    "B128X64": (128, 64), "B128X128": (128, 128), "B240X240": (240, 240), "LCD": (128, 160), "QQVGA2": (128, 160),
    "WVGA": (720, 480), "WVGA2": (752, 480), "SVGA": (800, 600), "SXGA": (1280, 1024), "UXGA": (1600, 1200),
}  # fmt: skip
_QVGA = _SIZES["QVGA"]
_GC0328_MODES = [_SIZES[name] for name in ("QQVGA", "QVGA", "VGA")]
_WINDOW_OFFSET_SINCE = (0, 5, 1)
_GC0328_SQUARE_LEFT = 40  # its B240X240 is the middle of QVGA
# Both are measured on the standard image.
_TIMEOUT_SECONDS = 0.3
_DEFAULT_SKIP_SECONDS = 0.3
_RESET_MESSAGES = {
    "gc0328": ["sensor id = 9d", "find gc0328"],
    "ov2640": ["find ov2640", "find ov sensor"],
    None: ["no sensor"],
}
# The calls that only tune the real camera, and what each returns.
_TUNING = {
    "set_brightness": True,
    "set_contrast": True,
    "set_saturation": True,
    "set_gainceiling": True,
    "set_auto_gain": None,
    "set_auto_exposure": None,
    "set_auto_whitebal": None,
    "set_jb_quality": None,
}


def members(board: BoardState) -> Members:
    """What `import sensor` gives."""
    return {
        **public(Sensor(board)),
        **numbered(_FORMATS, start=1),
        **numbered(_SIZES, start=1),
        **{call: partial(_tune, board, call) for call in _TUNING},
        "OV2640": CAMERA_IDS["ov2640"],
    }


class _FrameBuffer(NamedTuple):
    """The flat memory that the camera fills: RGB565 pixels, and a plane of each colour for the KPU."""

    pixels: np.ndarray
    ai: np.ndarray


class Sensor(Part):
    """The functions of MaixPy's `sensor`."""

    def __init__(self, board: BoardState) -> None:
        super().__init__(board)
        self.deinit()

    def deinit(self) -> None:
        self._kind: str | None = None  # of the camera that `reset` found
        self._size: Size = (0, 0)
        self._window: Rect = (0, 0, 0, 0)
        self._format = 0
        self._mirror = False
        self._flip = False
        self._running = False
        self._allocation: Allocation | None = None
        self._buffers: list[_FrameBuffer] = []
        self._buffer_count = 1
        self._last_snapshot_at = self._board.clock.now

    def reset(self, *_: object, dual_buff: bool = False, **options: object) -> None:
        self.deinit()
        kind = self._board.camera.kind
        for line in _RESET_MESSAGES[kind]:
            self._board.print(f"[MAIXPY]: {line}\n")
        require(kind, "Reset Failed")
        self._kind = kind
        self._mirror = kind == "ov2640"  # MaixPy's table of its registers sets that bit
        self._buffer_count = 2 if dual_buff else 1

    def get_id(self) -> int:
        return CAMERA_IDS[self._kind] if self._kind else 0

    def set_pixformat(self, pixformat: int, /, **_: object) -> bool:
        is_supported = self._kind and FORMAT_RGB565 <= integer(pixformat) <= FORMAT_GRAYSCALE
        require(is_supported, "Pixel format is not supported!")
        self._format = pixformat
        return True

    def set_framesize(self, framesize: int, /, **_: object) -> None:
        if not self._kind:
            raise os_error("EIO")
        if not 1 <= integer(framesize) <= len(_SIZES):
            raise Crash(f"{framesize} is not a frame size, and the board would not check it. Use one like sensor.QVGA.")
        width, height = list(_SIZES.values())[framesize - 1]
        self._allocate_buffers(width * height)
        self._size = (width, height)
        self._window = (0, 0, width, height)
        self._running = True

    def set_windowing(self, roi: object, /) -> bool:
        """Only a GC0328 at QVGA puts the window where it is asked to. Otherwise it is at the top left."""
        numbers = integers(roi)
        full_width, full_height = self._size
        if len(numbers) == 4:
            x, y, width, height = numbers
        elif len(numbers) == 2:
            width, height = numbers
            x = full_width // 2 - width // 2
            y = full_height // 2 - height // 2
        else:
            raise ValueError("The tuple/list must either be (x, y, w, h) or (w, h)")
        if width < 8 or height < 8:
            raise ValueError("The selected window is too small")
        if x < 0 or y < 0 or x + width > full_width or y + height > full_height:
            raise ValueError("The selected window is outside the bounds of the frame")
        if width % 8 or height % 8:
            raise ValueError("value must be multiple of 8")
        camera_can_move_it = self._kind == "gc0328" and self._size == _QVGA
        if not camera_can_move_it or self._board.version < _WINDOW_OFFSET_SINCE:
            x = y = 0
        self._window = (x, y, width, height)
        return True

    def set_hmirror(self, enabled: object, /) -> None:
        self._mirror = self._flips(enabled)

    def set_vflip(self, enabled: object, /) -> None:
        self._flip = self._flips(enabled)

    def run(self, enabled: int, /) -> bool:
        self._running = bool(integer(enabled))
        return True

    def width(self) -> int:
        return self._size[0]

    def height(self) -> int:
        return self._size[1]

    def skip_frames(self, count: int | None = None, /, *, time: int | None = None) -> None:
        """Takes the time, but none of the pictures: each of those is kept for a snapshot."""
        limits = []
        if count is not None:
            limits.append(integer(count) * FRAME_SECONDS)
        if time is not None:
            limits.append(integer(time) / 1000)
        seconds = min(limits, default=_DEFAULT_SKIP_SECONDS)
        self._board.clock.spend(max(0, seconds))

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
            board.clock.spend(_TIMEOUT_SECONDS)
            raise RuntimeError("Sensor timeout!")
        name, picture = shot
        board.screen.start_frame(name, board.camera.taken)
        self._wait_for_frame()
        return self._store(self._view(picture))

    def _allocate_buffers(self, area: int) -> None:
        self._allocation = None  # the old ones are freed first
        self._buffers = []
        size = self._buffer_count * area * CAMERA_BYTES_PER_PIXEL
        self._allocation = self._board.system_heap.claim(size, os_error("ENOMEM"))
        for _ in range(self._buffer_count):
            pixels = np.zeros(area, RGB565)
            ai = np.zeros(3 * area, np.uint8)
            self._buffers.append(_FrameBuffer(pixels, ai))

    def _flips(self, enabled: object) -> bool:
        if not self._kind:
            raise ValueError("Sensor control failed!")
        return bool(enabled)

    def _wait_for_frame(self) -> None:
        """A buffer takes the first frame to start once it is free: from this snapshot, or with two, the last."""
        clock = self._board.clock
        free_since = self._last_snapshot_at if self._buffer_count == 2 else clock.now
        frame_number = math.ceil(free_since / FRAME_SECONDS - 1e-6)
        ready_at = (frame_number + 1) * FRAME_SECONDS
        clock.spend(max(0.0, ready_at - clock.now))
        self._last_snapshot_at = clock.now

    def _mode(self) -> Size:
        """The size that the camera sends. A GC0328 with no mode of the size asked for sends a larger one."""
        if self._kind != "gc0328" or self._size in _GC0328_MODES:
            return self._size
        fits_qvga = self.width() <= _QVGA[0] and self.height() <= _QVGA[1]
        return _QVGA if fits_qvga else _SIZES["VGA"]

    def _view(self, picture: Picture) -> Picture:
        """The part of a picture that reaches the frame buffer."""
        x, y, width, height = self._window
        if self._kind == "gc0328" and self._size == _SIZES["B240X240"]:
            x += _GC0328_SQUARE_LEFT
        view = View(self._mode(), (x, y, width, height), self._mirror, self._flip)
        frame = self._board.see(picture, view)
        if frame is None:
            raise RuntimeError("Sensor timeout!")
        self._board.note_flips(view)
        return frame

    def _store(self, rgb: Picture) -> Image:
        self._buffers.reverse()  # two take turns
        buffer = self._buffers[0]
        colour = to_rgb565(rgb)
        if self._format == FORMAT_GRAYSCALE:  # one buffer serves for both, so the KPU sees what is drawn
            pixels = _copy_into(buffer.ai, to_grey(colour))
        else:
            _copy_into(buffer.ai, rgb.transpose(2, 0, 1))
            pixels = _copy_into(buffer.pixels, colour)
        return Image(self._board, pixels, buffer.ai)


def _copy_into(memory: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Put `values` at the start of flat memory, and give a view of them there."""
    view = memory[: values.size].reshape(values.shape)
    view[...] = values
    return view


def _tune(board: BoardState, call: str, _value: object, /, *more: object, **options: object) -> bool | None:
    board.note(f"sensor.{call} has no effect on the simulated camera's pictures.")
    return _TUNING[call]
