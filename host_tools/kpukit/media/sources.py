"""Pictures one after another, from files, folders, videos and webcams."""

import os
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from PIL.Image import Image

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import SUFFIXES, read_picture

Source = str | Path | int
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".3gp", ".mpg", ".mpeg", ".wmv", ".mts"})


def is_webcam(source: Source) -> bool:
    return isinstance(source, int) or (str(source).isdecimal() and not os.path.exists(source))


def frames(sources: Source | Iterable[Source]) -> Generator[tuple[str, Picture]]:
    """A name and an RGB picture for every frame. All sources are checked before the first is read.

    A picture's name is its path; a frame's is like `clip_00012` or `webcam0_00012`.
    """
    listed = [sources] if isinstance(sources, Source) else sources
    return _frames([each for source in listed for each in _expanded(source)])


def clip_name(source: Source) -> str:
    """What the names of a video's or webcam's frames start with."""
    return f"webcam{int(str(source))}" if is_webcam(source) else Path(str(source)).stem.replace(".", "_")


def timed_frames(source: Source) -> Generator[tuple[float, Picture]]:
    """The frames of a video or webcam, upright, each with its time in seconds from the start."""
    live = is_webcam(source)
    capture = _open(int(str(source)) if live else os.path.abspath(str(source)))
    start = time.monotonic()
    try:
        for index in count():
            got, frame = capture.read()
            if not got and live:
                raise KpukitError(
                    f"Webcam {source} gives no pictures. Check that it is plugged in, that no other program is using "
                    "it and that this terminal may use the camera, or try another number."
                )
            if not got and index == 0:
                raise KpukitError(f"{source} is not a video that can be read. Check the path, or save it as MP4.")
            if not got:
                return
            seconds = time.monotonic() - start if live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield seconds, np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    finally:
        capture.release()


def _open(device: int | str) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # silent: failures are told in our own words
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    return cv2.VideoCapture(device)


def _expanded(source: Source) -> list[Path | int]:
    if is_webcam(source):
        return [int(str(source))]
    path = Path(str(source))
    if not path.exists():
        raise KpukitError(f"{path} does not exist. Give a picture, a folder of pictures, a video or a webcam's number.")
    if not path.is_dir():
        return [path]
    if pictures := pictures_under(path):
        return [*pictures]
    raise KpukitError(f"{path} holds no pictures. Give a folder with {', '.join(sorted(SUFFIXES))} files.")


def _frames(sources: list[Path | int]) -> Generator[tuple[str, Picture]]:
    for source in sources:
        if isinstance(source, Path) and source.suffix.lower() not in VIDEO_SUFFIXES:
            yield str(source), read_picture(source)
            continue
        for index, (_, picture) in enumerate(timed_frames(source)):
            yield f"{clip_name(source)}_{index:05d}", picture


AnyPicture = Picture | Image | str | Path

_LARGEST_FRAME = (640, 480)  # that the board has memory for


def as_picture(picture: AnyPicture) -> Picture:
    """An RGB array. A large photograph is decoded at a fraction of its size, which is several times as fast."""
    if isinstance(picture, str | Path):
        return read_picture(picture, _LARGEST_FRAME)
    pixels = np.asarray(picture.convert("RGB") if isinstance(picture, Image) else picture)
    if pixels.shape[2:] in [(), (1,)] and pixels.ndim >= 2:
        pixels = np.dstack([pixels] * 3)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise KpukitError(
            f"A picture is a path, a Pillow image or a uint8 array of height x width x RGB, "
            f"not {pixels.dtype} of shape {pixels.shape}."
        )
    return pixels


def listed(sources: Sequence[Source]) -> list[Source]:
    """With each folder's pictures in its place. Raises `KpukitError` at once for a source that is not there."""
    frames(sources)
    found: list[Source] = []
    for source in sources:
        found += pictures_under(Path(str(source))) if Path(str(source)).is_dir() else [source]
    return found


def is_still(source: Source) -> bool:
    return not is_webcam(source) and Path(str(source)).suffix.lower() not in VIDEO_SUFFIXES


def named(inputs: Iterable[Source]) -> Iterator[tuple[str, Picture | Path]]:
    """Each picture or frame of what `listed` gave. Stills are left as paths, for their user to decode."""
    for source in inputs:
        yield from [(str(source), Path(str(source)))] if is_still(source) else frames(source)
