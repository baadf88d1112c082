"""Reading videos and webcams, frame by frame."""

import math
import os
import threading
import time
from collections.abc import Generator
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.media.opencv import silence_opencv

Source = str | Path | int  # a picture file, a folder of them, a video, or a webcam's number

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".3gp", ".mpg", ".mpeg", ".wmv", ".mts"})
MAX_FPS = 1000
_ROUNDING = 1e-6  # seconds


class Video:
    """A video file whose frames can be read again by number, so that nobody has to keep them.

    It reads onwards from the last frame that was asked for, as seeking lands on the wrong frame in some formats.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._lock = threading.Lock()
        self._capture: cv2.VideoCapture | None = None
        self._position = -1  # the number of the frame that the capture is at

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot go to another process, so the copy opens its own."""
        return Video, (self.path,)

    @cached_property
    def fps(self) -> float | None:
        """Its frames a second, if the file says."""
        fps = _open(str(self.path)).get(cv2.CAP_PROP_FPS)
        return fps if 0 < fps <= MAX_FPS else None

    @cached_property
    def seconds(self) -> float | None:
        """How long it is, if the file says."""
        frames = _open(str(self.path)).get(cv2.CAP_PROP_FRAME_COUNT)
        return frames / self.fps if self.fps and frames > 0 else None

    def frame(self, number: int) -> Picture:
        """Decode one frame, upright. The first is number 0.

        Raises:
            KpukitError: If the file no longer has that frame.
        """
        with self._lock:
            if self._capture is None or number < self._position:
                self._capture = _open(str(self.path))
                self._position = -1
            while self._position < number and self._capture.grab():
                self._position += 1
            decoded, bgr = self._capture.retrieve()
            if not decoded or self._position != number:
                self._capture = None
                raise KpukitError(f"{self.path} no longer has a frame {number}. Put the video back as it was.")
            return _rgb(bgr)


class Timer:
    """Fires every so many seconds of a source's own clock.

    Args:
        interval: With 0 it always fires, and with None it never does.
        start: When it first fires.
    """

    def __init__(self, interval: float | None, start: float = 0) -> None:
        self._interval = interval
        self._due = math.inf if interval is None else start

    def fires(self, seconds: float) -> bool:
        """Whether a frame at this time is due. The timer then waits for the next interval."""
        if seconds < self._due - _ROUNDING:
            return False
        if self._interval:
            missed = max(0, seconds - self._due) // self._interval
            self._due += self._interval * (1 + missed)
        return True


def is_webcam(source: object) -> bool:
    """Whether a source is a number, or digits that are not the name of a file."""
    if isinstance(source, str | Path):
        return str(source).isdecimal() and not os.path.exists(source)
    return isinstance(source, int)


def is_video(path: Path) -> bool:
    """Whether a file is named as a video is."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def clip_name(source: Source) -> str:
    """What the names of a video's or a webcam's frames start with, such as "clip" or "webcam0"."""
    if is_webcam(source):
        return f"webcam{int(str(source))}"
    return Path(str(source)).stem.replace(".", "_")


def timed_frames(source: Source, every: float = 0) -> Generator[tuple[float, Picture]]:
    """Read a video or a webcam.

    Args:
        source: The file, or the webcam's number.
        every: Give only one frame in so many seconds. The others are never turned into RGB, which for a phone's HDR
            video takes ten times as long as decoding them.

    Yields:
        Each frame's time in seconds from the start, and its picture, upright.

    Raises:
        KpukitError: If the file is no video, or the webcam stops giving pictures.
    """
    live = is_webcam(source)
    capture = _open(int(str(source)) if live else os.path.abspath(str(source)))
    start = time.monotonic()
    timer = Timer(every)
    has_frames = False
    try:
        while capture.grab():
            seconds = time.monotonic() - start if live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if every and not timer.fires(seconds):
                continue
            decoded, bgr = capture.retrieve()
            if not decoded:
                break
            has_frames = True
            yield seconds, _rgb(bgr)
    finally:
        capture.release()
    if live:
        raise KpukitError(
            f"Webcam {source} gives no pictures. Check that it is plugged in, that no other program is using "
            "it and that this terminal may use the camera, or try another number."
        )
    if not has_frames:
        raise KpukitError(f"{source} is not a video that can be read. Check the path, or save it as MP4.")


def _open(device: int | str) -> cv2.VideoCapture:
    silence_opencv()
    capture = cv2.VideoCapture(device)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 would leave a phone's video on its side
    return capture


def _rgb(bgr: np.ndarray) -> Picture:
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
