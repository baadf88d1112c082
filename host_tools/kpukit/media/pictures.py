"""Reading any picture as upright RGB, and writing one."""

import io
import os
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps

from kpukit.core.errors import UnreadablePicture
from kpukit.core.files import write_atomically
from kpukit.core.geometry import FRAME_SIZE, Picture, Size

RARE_SUFFIXES = frozenset({".heic", ".heif", ".avif", ".jfif"})  # which labelling tools do not open
SUFFIXES = RARE_SUFFIXES | {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".webp"}
MAX_PIXELS = 120_000_000
_PHOTO_PIXELS = 2_000_000  # decoding more than this costs more than training on it
_HUGE_PIXELS = 25_000_000  # past this, pictures are opened one at a time, however many cores there are
_ONE_HUGE_PICTURE = threading.RLock()
_STRIP_ROWS = 512
_END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_opened` keeps to a limit of its own


@dataclass(frozen=True)
class Header:
    size: Size  # when upright
    orientation: int  # EXIF's: 1 is stored upright, and 5 to 8 are stored on their side


def read_header(path: Path) -> Header:
    """Measure a picture without decoding it, unless it looks cut short."""
    with _opened(path) as image:
        header = _header(image)
        if not _ends_properly(path, _END_MARKERS.get(image.format or "", b"")):
            image.draft(None, (1, 1))
            image.load()
        return header


def read_picture(path: str | Path, at_least: Size | None = None) -> Picture:
    """Decode a picture as it is meant to be seen. With `at_least` it may come smaller, but still fills that frame."""
    with _opened(Path(path)) as image:
        if at_least and np.less_equal(at_least, FRAME_SIZE).all() and image.width * image.height > _PHOTO_PIXELS:
            return _shrunk_photo(Path(path).absolute(), os.stat(path).st_mtime_ns).copy()
        return np.array(_decoded(image, at_least))


@lru_cache(1500)
def _shrunk_photo(path: Path, modified: int) -> Picture:
    """Splitting, training, calibrating and scoring all want a photograph at the camera's size, so decode it once."""
    with _opened(path) as image:
        return np.asarray(ImageOps.contain(_decoded(image, FRAME_SIZE), FRAME_SIZE, Image.Resampling.BOX))


def _decoded(image: Image.Image, at_least: Size | None) -> Image.Image:
    header = _header(image)
    if at_least:
        width, height = header.size
        scale = min(at_least[0] / width, at_least[1] / height)
        image.draft(None, (int(np.ceil(image.width * scale)), int(np.ceil(image.height * scale))))
    if header.orientation != 1:
        ImageOps.exif_transpose(image, in_place=True)
    plain = _plain_rgb(image)
    if at_least and plain.width * plain.height > _HUGE_PIXELS:  # only JPEG can be decoded smaller
        return plain.reduce(max(1, int(max(np.divide(plain.size, at_least)))))
    return plain


@contextmanager
def whole_picture(path: Path) -> Iterator[Image.Image]:
    """Decode a picture at its full size without the copies that an array takes.

    Yields:
        An upright RGB image, which may be drawn on until the block ends.

    Raises:
        UnreadablePicture: If it cannot be decoded.
    """
    with _opened(path) as image:
        yield _decoded(image, None)
        image.close()  # frees its pixels before the next huge one is let in


def read_cutout(path: Path) -> Image.Image:
    """Decode a picture as upright RGBA, keeping its transparency."""
    with _opened(path) as image:
        return _eight_bit(ImageOps.exif_transpose(image)).convert("RGBA")


def write_picture(path: Path, picture: Picture) -> None:
    """Write a picture in the format of its suffix, in a place that kpukit already holds."""
    write_atomically(path, encode(Image.fromarray(picture), path.suffix))


def encode(image: Image.Image, suffix: str) -> bytes:
    """The bytes of a file with this suffix, such as .png, that shows the image."""
    encoded = io.BytesIO()
    file_format = Image.registered_extensions()[suffix.lower()]
    image.info.clear()  # what the camera noted, such as which way up it was, no longer holds
    image.save(encoded, file_format, quality=92, compress_level=1)  # each format takes its own
    return encoded.getvalue()


def encode_jpeg(picture: Picture, quality: int = 95) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "JPEG", quality=quality)
    return encoded.getvalue()


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            with _ONE_HUGE_PICTURE if image.width * image.height > _HUGE_PIXELS else nullcontext():
                yield image
    except Image.DecompressionBombError as error:
        raise UnreadablePicture(path, f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadablePicture(path, "empty, damaged or not a picture") from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:  # Pillow's decoders raise all of these
        raise UnreadablePicture(path, getattr(error, "strerror", None) or str(error).strip()) from error


def _header(image: Image.Image) -> Header:
    # A PNG's getexif() decodes every pixel, so ask only where the header has EXIF or XMP.
    has_exif = "exif" in image.info or "xmp" in image.info
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
    if orientation not in range(1, 9):
        orientation = 1
    return Header((image.height, image.width) if orientation >= 5 else image.size, orientation)


def _ends_properly(path: Path, marker: bytes) -> bool:
    with path.open("rb") as file:
        file.seek(-len(marker), os.SEEK_END)
        return file.read() == marker


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey down, which Pillow's own conversion would clip to white."""
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I") else image


def _plain_rgb(image: Image.Image) -> Image.Image:
    """As 8-bit RGB. It is converted a strip at a time, since each step makes a copy."""
    if image.mode == "RGB" and not image.has_transparency_data:
        image.load()
        return image
    plain = Image.new("RGB", image.size)
    for top in range(0, image.height, _STRIP_ROWS):
        strip = image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))
        plain.paste(_on_white(_eight_bit(strip)), (0, top))
    return plain


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
