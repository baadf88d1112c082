"""Writes pictures as an MP4 or a GIF, one at a time, so that a long film takes no more memory than a short one."""

import mmap
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self, cast

import cv2
import numpy as np
from PIL import GifImagePlugin, Image, ImageOps

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.geometry import Picture, Size
from kpukit.media.opencv import silence_opencv
from kpukit.media.video import MAX_FPS, is_video

_LOWEST_FPS = 0.01
_GIF_TICKS = 100  # in a second
_FEWEST_GIF_TICKS = 2  # browsers show a briefer frame for a tenth of a second
_MOST_GIF_TICKS = 0xFFFF


def names_a_recording(path: Path) -> bool:
    """Whether a place to save is named as a video or a GIF, and is not a folder."""
    return (is_video(path) or path.suffix.lower() == ".gif") and not path.is_dir()


class Recording:
    """An MP4 or a GIF that is being written. Use it as `with Recording(path, job) as recording`, and call `add`.

    The file appears, whole, when the block ends or `finish` is called. If the block raises, nothing is changed.
    The first picture sets the size, up to 3840 pixels a side for an MP4 and 640 for a GIF. Others are fitted into it.

    Args:
        path: It ends in .mp4 or .gif.
        job: As for `Outputs`: only a file that the same job wrote is replaced.
        fps: Frames a second. It may be changed until the first picture is added.
        overwrite: As for `Outputs`.

    Raises:
        KpukitError: At once, if `path` has another ending, a file is in the way, or `fps` is out of range.
    """

    def __init__(self, path: Path, job: object, *, fps: float = 30, overwrite: bool | None = False) -> None:
        if path.suffix.lower() not in _ENCODERS:
            raise KpukitError(f"{path} is not a kind of video that kpukit writes. End it in .mp4 or .gif.")
        if not _LOWEST_FPS <= fps <= MAX_FPS:
            raise KpukitError(f"`fps={fps}` is out of range. Give from {_LOWEST_FPS} to {MAX_FPS} frames a second.")
        self.path = path
        self.fps = fps
        self._outputs = Outputs(path.parent, job, overwrite=overwrite)
        self._outputs.check(path.name)
        self._cleanup = ExitStack()
        self._encoder: _Mp4 | _Gif | None = None

    def add(self, picture: Picture | Image.Image, seconds: float | None = None) -> None:
        """Add an RGB picture.

        Args:
            picture: It is copied.
            seconds: When it was taken, on any clock. Pictures are then repeated or left out to keep that pace.
                By default it comes one frame after the last.

        Raises:
            KpukitError: If the file cannot be made.
        """
        image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        if self._encoder is None:
            self._encoder = self._start(image.size)
            self._began = self._latest = seconds or 0.0
        else:
            self._latest = self._latest + 1 / self.fps if seconds is None else seconds
            self._encoder.show(self._held, until=self._latest - self._began)
        size = self._encoder.size
        is_odd_by_a_pixel = (image.width - image.width % 2, image.height - image.height % 2) == size
        self._held: Image.Image = image.crop((0, 0, *size)) if is_odd_by_a_pixel else ImageOps.pad(image, size)

    def finish(self) -> None:
        """End the film and put it in its place. With no pictures, or a second time, this does nothing.

        Raises:
            KpukitError: If it could not all be written, or a file has appeared in its way.
        """
        encoder, self._encoder = self._encoder, None
        if encoder is None:
            return
        with self._cleanup:
            encoder.end(self._held, until=self._latest - self._began + 1 / self.fps)
            with encoder.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                self._outputs.write(self.path.name, cast(bytes, content))

    def _start(self, size: Size) -> "_Mp4 | _Gif":
        suffix = self.path.suffix.lower()
        kind = _ENCODERS[suffix]
        scale = min(1, kind.LONGEST_SIDE / max(size))
        width, height = (max(2, round(side * scale) // 2 * 2) for side in size)  # an MP4's sides are even
        self.path.parent.mkdir(parents=True, exist_ok=True)
        scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".kpukit-", dir=self.path.parent))
        encoder = kind(Path(scratch).absolute() / f"unfinished{suffix}", (width, height), self.fps)
        self._cleanup.enter_context(closing(encoder))
        return encoder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if error_type is None:
                self.finish()


class _Mp4:
    """MPEG-4 Part 2, since OpenCV's wheels have no H.264 encoder."""

    LONGEST_SIDE = 3840

    def __init__(self, path: Path, size: Size, fps: float) -> None:
        silence_opencv()
        self.path = path
        self.size = size
        self._fps = fps
        self._frames = 0
        self._writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), fps, size)
        if not self._writer.isOpened():
            raise KpukitError(f"OpenCV cannot write an MP4 at {fps:g} frames a second here. Save a .gif instead.")

    def show(self, image: Image.Image, until: float) -> None:
        bgr = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
        while self._frames < round(until * self._fps):
            self._writer.write(bgr)
            self._frames += 1

    def end(self, image: Image.Image, until: float) -> None:
        self.show(image, max(until, (self._frames + 1) / self._fps))
        self.close()
        written = cv2.VideoCapture(str(self.path)).get(cv2.CAP_PROP_FRAME_COUNT)
        if written != self._frames:  # OpenCV tells of no failure to write
            raise KpukitError("The video could not be written to its end. Check that the disk has room.")

    def close(self) -> None:
        self._writer.release()


class _Gif:
    """Each frame has its own palette and is written at once. Pillow's `save_all` would keep them all in memory."""

    LONGEST_SIDE = 640

    def __init__(self, path: Path, size: Size, fps: float) -> None:
        self.path = path
        self.size = size
        self._ticks = 0
        self._file = path.open("wb")
        header, _ = GifImagePlugin.getheader(Image.new("P", size), info={"loop": 0})
        self._file.writelines(header)

    def show(self, image: Image.Image, until: float) -> None:
        ticks = round(until * _GIF_TICKS) - self._ticks
        if ticks < _FEWEST_GIF_TICKS:
            return
        self._ticks += ticks
        milliseconds = min(ticks, _MOST_GIF_TICKS) * 1000 // _GIF_TICKS
        indexed = image.quantize(method=Image.Quantize.FASTOCTREE)
        chunks = GifImagePlugin.getdata(indexed, duration=milliseconds, include_color_table=True)
        self._file.writelines(chunks)
        chunks.clear()  # Pillow's list belongs to a class of its own, which only the cycle collector frees

    def end(self, image: Image.Image, until: float) -> None:
        self.show(image, max(until, (self._ticks + _FEWEST_GIF_TICKS) / _GIF_TICKS))
        self._file.write(b";")
        self.close()

    def close(self) -> None:
        self._file.close()


_ENCODERS: dict[str, type[_Mp4] | type[_Gif]] = {".mp4": _Mp4, ".gif": _Gif}
