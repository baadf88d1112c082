"""Reading any picture as upright RGB, and writing one."""

import base64
import io
import math
import os
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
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
LFS_POINTER = b"version https://git-lfs"  # how a file starts that Git has not downloaded

PHOTO_PIXELS = 2_000_000  # past this, a picture that is wanted small comes at just the camera's size
_HUGE_PIXELS = 25_000_000  # past this, pictures are opened one at a time, however many cores there are
_ONE_HUGE_PICTURE = threading.RLock()
_STRIP_ROWS = 512
_JPEG_SCAN = b"\xff\xda"
_JPEG_END = b"\xff\xd9"
_END_MARKERS = {"JPEG": _JPEG_END, "MPO": _JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_COMMON_FORMATS = ("JPEG", "MPO", "PNG", "BMP")

# A JPEG that is cut short is used if it has lost no more than a strip along its bottom.
_JPEG_FILL = 128  # the grey that libjpeg gives to what is missing
_MOST_LOST_ROWS = 32
_MOST_LOST_SHARE = 0.05  # of a taller picture's rows

# EXIF's orientations.
_UPRIGHT = 1
_ON_ITS_SIDE = range(5, 9)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, struct.error)  # Pillow's decoders raise all of these

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_opened` keeps to a limit of its own
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about damaged EXIF notes


@dataclass(frozen=True)
class Header:
    """What a picture file says of itself.

    Attributes:
        size: When it is upright.
        orientation: EXIF's: 1 is stored upright, and 5 to 8 are stored on their side.
    """

    size: Size
    orientation: int


def read_header(path: Path) -> Header:
    """Measure a picture without decoding it, unless it looks cut short.

    Raises:
        UnreadablePicture: If it is no picture, is too large, or is cut short.
    """
    with _opened(path) as image:
        header = _header(image)
        end_marker = _END_MARKERS.get(image.format or "", b"")
        if not _ends_with(path, end_marker):
            image.draft(None, (1, 1))
            image.load()
        return header


def is_plain(path: Path) -> bool:
    """Whether any tool reads a picture as kpukit does: it is a whole JPEG, PNG or BMP, and is stored upright.

    Raises:
        UnreadablePicture: If it is no picture.
    """
    with _opened(path) as image:
        return image.format in _COMMON_FORMATS and _header(image).orientation == _UPRIGHT and not _is_cut(path, image)


def read_picture(path: str | Path, at_least: Size | None = None) -> Picture:
    """Decode a picture as it is meant to be seen: upright, and on white where it is transparent.

    Args:
        path: The file.
        at_least: A frame that the picture is going into. It may then come smaller, which is quicker, but still large
            enough to fill that frame's width or height.

    Returns:
        Its RGB pixels.

    Raises:
        UnreadablePicture: If it cannot be decoded.
    """
    with _opened(Path(path)) as image:
        is_wanted_small = at_least and at_least[0] <= FRAME_SIZE[0] and at_least[1] <= FRAME_SIZE[1]
        if is_wanted_small and _area(image) > PHOTO_PIXELS:
            photo = _decoded(image, FRAME_SIZE)
            return np.array(ImageOps.contain(photo, FRAME_SIZE, Image.Resampling.BOX))
        return np.array(_decoded(image, at_least))


@contextmanager
def whole_picture(path: Path) -> Iterator[Image.Image]:
    """Decode a picture at its full size without the copies that an array takes.

    Yields:
        An upright RGB image, which may be drawn on until the block ends.

    Raises:
        UnreadablePicture: If it cannot be decoded.
    """
    with _opened(path) as image, closing(_decoded(image, None)) as upright:
        yield upright  # closing it frees its pixels before the next huge one is let in


def read_cutout(path: Path) -> Image.Image:
    """Decode a picture as upright RGBA, keeping its transparency.

    Raises:
        UnreadablePicture: If it cannot be decoded.
    """
    with _opened(path) as image:
        return _eight_bit(_upright(image)).convert("RGBA")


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
    """The bytes of a JPEG file that shows the picture. `quality` is from 1 to 100."""
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "JPEG", quality=quality)
    return encoded.getvalue()


def data_url(kind: str, content: bytes) -> str:
    """A picture file of a kind such as "jpeg", as an address that a web page can hold."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if _area(image) > MAX_PIXELS:
                raise Image.DecompressionBombError
            turn = _ONE_HUGE_PICTURE if _area(image) > _HUGE_PIXELS else nullcontext()
            with turn:
                ended = _with_its_end(path) if _is_cut(path, image) else None
                with Image.open(ended) if ended else nullcontext(image) as usable:
                    yield usable
    except Image.DecompressionBombError as error:
        raise UnreadablePicture(path, f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        with path.open("rb") as file:
            is_pointer = file.read(len(LFS_POINTER)) == LFS_POINTER
        cause = "a Git LFS pointer; run `git lfs pull`" if is_pointer else "empty, damaged or not a picture"
        raise UnreadablePicture(path, cause) from error
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise UnreadablePicture(path, cause) from error


def _area(image: Image.Image) -> int:
    return image.width * image.height


def _header(image: Image.Image) -> Header:
    orientation = _UPRIGHT
    if "exif" in image.info or "xmp" in image.info:  # without either, a PNG's getexif() would decode every pixel
        with suppress(*_DAMAGE, TypeError):  # damaged notes do no harm to the pixels
            orientation = image.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)
    if orientation not in _TO_UPRIGHT:
        orientation = _UPRIGHT
    if orientation in _ON_ITS_SIDE:
        return Header((image.height, image.width), orientation)
    return Header(image.size, orientation)


def _ends_with(path: Path, marker: bytes) -> bool:
    with path.open("rb") as file:
        file.seek(-len(marker), os.SEEK_END)
        return file.read() == marker


def _is_cut(path: Path, image: Image.Image) -> bool:
    """Whether it is a JPEG whose last scan has no end. Phones put notes and clips after the end, which is no fault."""
    if _END_MARKERS.get(image.format or "") != _JPEG_END or _ends_with(path, _JPEG_END):
        return False
    content = path.read_bytes()
    return content.rfind(_JPEG_END) < content.rfind(_JPEG_SCAN)


def _with_its_end(path: Path) -> io.BytesIO | None:
    """A cut JPEG, ended so that it decodes. None if too much of it is lost."""
    ended = io.BytesIO(path.read_bytes() + _JPEG_END)
    with Image.open(ended) as image:
        height = image.height
        image.draft("L", (1, 1))
        last_column = np.asarray(image.convert("L"))[:, -1]
    last_kept = np.flatnonzero(last_column != _JPEG_FILL).max(initial=-1)
    lost_share = 1 - (last_kept + 1) / len(last_column)
    is_little = lost_share <= _MOST_LOST_SHARE or (lost_share * height <= _MOST_LOST_ROWS and lost_share <= 0.5)
    return ended if is_little else None


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's exif_transpose also writes the notes out again, which fails on many that editors have saved."""
    turn = _TO_UPRIGHT.get(_header(image).orientation)
    if turn is None:
        return image
    with closing(image):
        return image.transpose(turn)


def _decoded(image: Image.Image, at_least: Size | None) -> Image.Image:
    header = _header(image)
    if at_least:
        width, height = header.size
        scale = min(at_least[0] / width, at_least[1] / height)
        enough = math.ceil(image.width * scale), math.ceil(image.height * scale)
        image.draft(None, enough)  # only JPEG can be decoded smaller
    plain = _plain_rgb(_upright(image))
    if at_least and _area(plain) > _HUGE_PIXELS:
        factor = max(plain.width // at_least[0], plain.height // at_least[1], 1)
        return plain.reduce(factor)
    return plain


def _plain_rgb(image: Image.Image) -> Image.Image:
    """As 8-bit RGB. It is converted a strip at a time, since each step makes a copy."""
    if image.mode == "RGB" and not image.has_transparency_data:
        image.load()
        return image
    plain = Image.new("RGB", image.size)
    for top in range(0, image.height, _STRIP_ROWS):
        bottom = min(top + _STRIP_ROWS, image.height)
        strip = image.crop((0, top, image.width, bottom))
        plain.paste(_on_white(_eight_bit(strip)), (0, top))
    return plain


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey down, which Pillow's own conversion would clip to white."""
    if not image.mode.startswith("I"):
        return image
    high_bytes = np.asarray(image) >> 8
    return Image.fromarray(high_bytes.astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
