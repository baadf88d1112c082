"""Choosing the frames of a video that are worth learning from, and keeping them as pictures in the cache."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir, file_digest, remove_unused, whole_folder
from kpukit.core.geometry import Picture
from kpukit.core.progress import Reporter
from kpukit.core.shell import quoted
from kpukit.media.folders import natural_order
from kpukit.media.pictures import encode_jpeg
from kpukit.media.video import Video, clip_name, timed_frames

MOST_FRAMES = 200  # of one video
MOST_MINUTES = 20
_INTERVAL = 0.2  # seconds between the frames that are looked at
_LONGEST_SIDE = 768  # of a kept frame, in pixels: all that the labelling model can use
_THUMB_SIZE = (32, 24)
_LEAST_CHANGE = 20  # levels of 255. If no part of a thumbnail changes by more, the frame is a near-copy
_KEPT_OF_NAME = 40
_KEPT_DAYS = 30  # in the cache, after their last use
_FRAME_TIME = re.compile(r"_([0-9]{7})ms$")


def keyframes(video: Path, reporter: Reporter) -> list[Path]:
    """Take up to five frames a second from a video, less those in which nothing has moved, and at most `MOST_FRAMES`.

    Args:
        video: The file. It is decoded only the first time.
        reporter: Hears of the progress.

    Returns:
        JPEG files in the cache, in order. `seconds_of` reads the time in each name.

    Raises:
        KpukitError: If the file is no video, or is over `MOST_MINUTES` long.
    """
    stated_seconds = Video(video).seconds
    _check_length(video, stated_seconds or 0)
    folder = cache_dir() / "frames" / f"{_short_name(video)}-{file_digest(video)}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not any(folder.glob("*.jpg")):
            _save_frames(video, stated_seconds, folder, reporter)
        os.utime(folder)
    remove_unused(folder.parent, _KEPT_DAYS)
    return sorted(folder.glob("*.jpg"), key=lambda path: natural_order(path.name))


def seconds_of(frame: Path) -> float | None:
    """How far into its video a frame from `keyframes` is. None for any other picture."""
    match = _FRAME_TIME.search(frame.stem)
    return int(match[1]) / 1000 if match else None


def _short_name(video: Path) -> str:
    return clip_name(video)[:_KEPT_OF_NAME].strip()


def _save_frames(video: Path, stated_seconds: float | None, folder: Path, reporter: Reporter) -> None:
    jpegs = {}
    with reporter.task(f"Reading {video.name}", stated_seconds) as advance:
        for seconds, picture in _changing_frames(video):
            jpegs[f"{_short_name(video)}_{round(1000 * seconds):07d}ms.jpg"] = encode_jpeg(picture)
            advance(seconds)
    names = list(jpegs)
    evenly_spread = np.linspace(0, len(names) - 1, min(len(names), MOST_FRAMES)).round().astype(int)
    with whole_folder(folder) as scratch:
        for index in evenly_spread:
            (scratch / names[index]).write_bytes(jpegs[names[index]])


def _changing_frames(video: Path) -> Iterator[tuple[float, Picture]]:
    """Frames that differ somewhere from the last one given. A small object before a fixed camera is enough."""
    last_thumb = None
    with closing(timed_frames(video, every=_INTERVAL)) as frames:
        for seconds, picture in frames:
            _check_length(video, seconds)
            shrunk = _shrunk(picture)
            thumb = cv2.resize(shrunk, _THUMB_SIZE, interpolation=cv2.INTER_AREA)
            if last_thumb is None or cv2.absdiff(thumb, last_thumb).max() > _LEAST_CHANGE:
                last_thumb = thumb
                yield seconds, shrunk


def _shrunk(picture: Picture) -> Picture:
    scale = _LONGEST_SIDE / max(picture.shape)
    if scale >= 1:
        return picture
    return np.asarray(cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def _check_length(video: Path, seconds: float) -> None:
    if seconds > 60 * MOST_MINUTES:
        raise KpukitError(
            f"{video} is over {MOST_MINUTES} minutes long. Cut it shorter, or take pictures from it with "
            f"`kpukit collect DIR --source {quoted(video)} --every 10`."
        )
