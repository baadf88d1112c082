"""The one way in for pictures: files, folders, videos, webcams, arrays and Pillow images, or many of these.

`frames` gives their pixels, and `camera_shots` the same for a simulated camera. `inputs` leaves each file to be
decoded later, on whichever thread uses it. In a list, every path is checked before the first is read. An iterator is
read only as far as it is needed, so it may be endless.
"""

from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import SUFFIXES, read_picture
from kpukit.media.video import Source, Video, clip_name, is_video, is_webcam, timed_frames

NamedPicture = tuple[str, Picture | Image | Path]
AnySource = Source | Picture | Image
Sources = AnySource | Iterable[AnySource | NamedPicture]
Shot = Picture | tuple[str, Picture] | None  # for a simulated camera: a picture, perhaps named, or one that never comes
CameraSource = AnySource | Iterable[AnySource | NamedPicture | None]

_LARGEST_FRAME = (640, 480)  # that the board has memory for


@dataclass(frozen=True, eq=False)
class Input:
    """One picture from a source.

    Attributes:
        name: A file's path, or a frame's name such as "clip_00012" or "webcam0_00012". An array or an image has none.
        picture: The file, not yet decoded, or the pixels.
        video: The video that it is a frame of, if any.
        number: Its place in that video, from 0.
    """

    name: str
    picture: Path | Picture
    video: Video | None = None
    number: int = 0


def frames(sources: Sources) -> Generator[tuple[str, Picture]]:
    """The name and the RGB pixels, at full size, of each picture or frame.

    Raises:
        KpukitError: At once, if a source is not there. Later, when a picture that cannot be read is reached.
    """
    return ((each.name, _full_size(each.picture)) for each in inputs(expanded(sources)))


def camera_shots(sources: CameraSource) -> Iterator[Shot]:
    """What a simulated camera is shown. It is as `frames`, but a large photograph comes smaller and None stays None.

    Raises:
        KpukitError: As `frames` does.
    """
    return chain.from_iterable(map(_shots_of, expanded(sources)))


def inputs(sources: Iterable[Any]) -> Generator[Input]:
    """Each picture or frame of what `expanded` gave, with picture files left undecoded."""
    for source in sources:
        yield from _inputs_of(source)


def expanded(sources: CameraSource) -> Iterable[Any]:
    """The sources, with a folder's pictures in its place, each path as a Path and each webcam as an int.

    Returns:
        A list, or an iterator if `sources` is one.

    Raises:
        KpukitError: If a path is not there, or is a folder with no pictures.
    """
    given: Any = sources if _is_many(sources) else [sources]
    each = chain.from_iterable(map(_expand, given))
    return list(each) if isinstance(given, Collection) else each


def one_picture(sources: Sources) -> Input | None:
    """The picture, if `sources` is just one. None if it is a list, a folder, a video or a webcam."""
    if _is_many(sources) or is_webcam(sources):
        return None
    if not isinstance(sources, str | Path):
        return Input("", as_picture(sources))
    path = Path(sources)
    if path.is_dir() or is_video(path):
        return None
    return Input(str(path), path)


def as_picture(picture: object) -> Picture:
    """A path, a Pillow image or an array as RGB pixels. A large photograph is decoded smaller, which is much quicker.

    Raises:
        KpukitError: If it is none of those, or the file cannot be read.
    """
    if isinstance(picture, str | Path):
        return read_picture(picture, _LARGEST_FRAME)
    if isinstance(picture, Image):
        picture = picture.convert("RGB")
    pixels = np.asarray(picture)
    is_grey = pixels.ndim == 2 or pixels.shape[2:] == (1,)
    if is_grey:
        pixels = np.dstack([pixels, pixels, pixels])
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise KpukitError(
            f"A picture is a path, a Pillow image or a uint8 array of height x width x RGB, "
            f"not {pixels.dtype} of shape {pixels.shape}."
        )
    return pixels


def _is_many(sources: object) -> bool:
    """Text, bytes and arrays can be iterated over too, but each is one thing."""
    is_one = isinstance(sources, str | bytes | bytearray | memoryview) or hasattr(sources, "__array__")
    return isinstance(sources, Iterable) and not is_one


def _expand(source: object) -> list[Any]:
    if is_webcam(source):
        return [int(str(source))]
    if not isinstance(source, str | Path):
        return [source]
    path = Path(source)
    if not path.exists():
        raise KpukitError(f"{path} does not exist. Give a picture, a folder of pictures, a video or a webcam's number.")
    if not path.is_dir():
        return [path]
    pictures = pictures_under(path)
    if not pictures:
        raise KpukitError(f"{path} holds no pictures. Give a folder with {', '.join(sorted(SUFFIXES))} files.")
    return pictures


def _inputs_of(source: object) -> Iterator[Input]:
    match source:
        case int():
            yield from _frames_of(source, None)
        case Path() if is_video(source):
            yield from _frames_of(source, Video(source))
        case Path():
            yield Input(str(source), source)
        case (str(name), picture):
            yield Input(name, as_picture(picture))
        case _:
            yield Input("", as_picture(source))


def _frames_of(source: Source, video: Video | None) -> Iterator[Input]:
    clip = clip_name(source)
    for number, (_, picture) in enumerate(timed_frames(source)):
        yield Input(f"{clip}_{number:05d}", picture, video, number)


def _shots_of(source: object) -> Iterator[Shot]:
    if source is None:
        yield None
        return
    for each in _inputs_of(source):
        picture = as_picture(each.picture)
        yield (each.name, picture) if each.name else picture


def _full_size(picture: Path | Picture) -> Picture:
    return read_picture(picture) if isinstance(picture, Path) else picture
