"""The pictures that users give a simulated model or camera: files, folders, videos, webcams and arrays."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL.Image import Image

from kpukit.data.pictures import Picture, read_picture
from kpukit.data.sources import VIDEO_SUFFIXES, Source, frames, is_webcam
from kpukit.data.tree import pictures_under
from kpukit.errors import KpukitError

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
