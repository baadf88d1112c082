"""The user's pictures of the signs to be detected, and the sheet that prints them."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from kpukit.core.errors import KpukitError
from kpukit.data.formats.base import class_name
from kpukit.media.folders import pictures_under, walk
from kpukit.media.pictures import read_cutout

MAX_PICTURES = 500
_LARGEST = (320, 320)  # no sign is wider than the frame
_REDUCTIONS = (1, 2, 4, 8, 16)
_COLOUR_STEP = 97  # one pixel in so many gives a sample of the colours
_SOFT_RIM = 5  # pixels about a sign's outline, where paper behind its soft edge would show as a halo
_PAPER_LEVEL = 240  # a pixel whose red, green and blue all reach this is white, with room for JPEG's noise

# The sheet, in pixels.
_DPI = 200
_PAGE = (1654, 2200)  # as wide as A4 and as tall as US Letter, so that it prints unscaled on either
_CELL = 680  # 86 mm
_MARGIN = 60  # inside a cell
_COLUMNS = 2
_ROWS = 3


@dataclass(frozen=True, eq=False)
class Artwork:
    """One picture of a sign, ready to be placed in scenes.

    Attributes:
        path: Its file.
        mipmaps: Its pixels as premultiplied RGBA, each half the size of the last.
        outline: Points round its opaque part, as fractions of its width and height.
        colours: A sample of its opaque pixels.
    """

    path: Path
    mipmaps: list[NDArray[np.uint8]]
    outline: NDArray[np.float32]
    colours: NDArray[np.uint8]


ArtworkByClass = dict[str, list[Artwork]]


def read_artwork(folder: Path) -> ArtworkByClass:
    """Read the pictures of the signs.

    Args:
        folder: Has NAME.png for each class, or several pictures of it in NAME/.

    Returns:
        The pictures of each class.

    Raises:
        KpukitError: If there are none or too many, or one cannot be used.
    """
    paths = []
    if folder.is_dir():
        paths = pictures_under(folder)
        _refuse_svg(folder, paths)
    if not 0 < len(paths) <= MAX_PICTURES:
        raise KpukitError(
            f"{folder} must be a folder of 1 to {MAX_PICTURES} pictures, each named after its class, such as stop.png."
        )
    by_class: ArtworkByClass = {}
    for path in paths:
        name = path.relative_to(folder).with_suffix("").parts[0]
        by_class.setdefault(class_name(name), []).append(_prepared(path))
    return by_class


def write_sheet(by_class: ArtworkByClass, path: Path) -> None:
    """Write a PDF with six signs to a page, inside lines to cut along."""
    signs = [(name, artwork) for name in by_class for artwork in by_class[name]]
    left = (_PAGE[0] - _COLUMNS * _CELL) // 2
    top = (_PAGE[1] - _ROWS * _CELL) // 2
    pages = []
    for index, (name, artwork) in enumerate(signs):
        cell = index % (_COLUMNS * _ROWS)
        if cell == 0:
            pages.append(Image.new("RGB", _PAGE, "white"))
        row, column = divmod(cell, _COLUMNS)
        _draw_cell(pages[-1], left + column * _CELL, top + row * _CELL, name, artwork)
    first, *others = pages
    first.save(path, "PDF", save_all=True, append_images=others, resolution=_DPI, quality=95)


def _refuse_svg(folder: Path, pictures: list[Path]) -> None:
    """Signs are often downloaded as SVG. To pass over one would lose its class."""
    readable = {path.with_suffix("") for path in pictures}
    for path in walk(folder):
        if path.suffix.lower() == ".svg" and path.with_suffix("") not in readable:
            raise KpukitError(f"{path} is an SVG drawing, which kpukit cannot read. Save it as {path.stem}.png.")


def _draw_cell(page: Image.Image, x: int, y: int, name: str, artwork: Artwork) -> None:
    room = _CELL - 2 * _MARGIN
    image = ImageOps.contain(_trimmed(artwork.path), (room, room), Image.Resampling.LANCZOS)
    image_x = x + (_CELL - image.width) // 2
    image_y = y + (_CELL - image.height) // 2
    page.paste(image, (image_x, image_y), mask=image)

    pen = ImageDraw.Draw(page)
    pen.rectangle((x, y, x + _CELL, y + _CELL), outline="#bbbbbb", width=2)
    caption = _without_accents(name)
    if caption.isascii():  # Pillow's own font has little else
        baseline = (x + 16, y + _CELL - 14)
        pen.text(baseline, caption[:40], "#999999", ImageFont.load_default(22), anchor="ls")


def _without_accents(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", text) if not unicodedata.combining(char))


def _trimmed(path: Path) -> Image.Image:
    """A picture without its transparent margin or, if it has no transparency, without its white one."""
    image = read_cutout(path)
    opaque = image.getchannel("A").point(lambda alpha: alpha > 127)
    bounds = opaque.getbbox()
    if bounds is None:
        raise KpukitError(f"{path} is transparent all over. Replace it with a picture of the card.")
    has_transparency = opaque.getextrema()[0] == 0
    if not has_transparency:  # a paint program saves its whole canvas, and printed white is just more paper
        ink = image.convert("RGB").point(lambda level: level < _PAPER_LEVEL)
        bounds = ink.getbbox() or bounds
    return image.crop(bounds)


def _prepared(path: Path) -> Artwork:
    image = ImageOps.contain(_trimmed(path), _LARGEST)
    pixels = np.asarray(image.convert("RGBa"))
    alpha = pixels[..., 3]
    opaque = alpha >= alpha.max() / 2

    points = np.argwhere(opaque)[:, ::-1]  # as x, y
    hull = cv2.convexHull(points.astype(np.float32))[:, 0]
    outline = (hull + 0.5) / image.size
    colours = pixels[opaque][::_COLOUR_STEP, :3]
    printed = _on_paper(image, hull.astype(np.int32)).convert("RGBa")
    mipmaps = [np.asarray(printed.reduce(factor)) for factor in _REDUCTIONS]
    return Artwork(path, mipmaps, outline.astype(np.float32), colours)


def _on_paper(image: Image.Image, hull: NDArray[np.int32]) -> Image.Image:
    """White shows between the lines of a printed drawing. Were the room to show there, any ring would pass for an O."""
    inside = np.zeros((image.height, image.width), np.uint8)
    cv2.fillConvexPoly(inside, hull, (255,))
    cv2.polylines(inside, [hull], isClosed=True, color=(0,), thickness=_SOFT_RIM)
    paper = Image.new("RGBA", image.size, "white")
    paper.putalpha(Image.fromarray(inside))
    return Image.alpha_composite(paper, image)
