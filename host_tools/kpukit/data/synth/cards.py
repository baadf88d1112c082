"""A folder of card pictures, and the sheet that prints them."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from kpukit.core.errors import KpukitError
from kpukit.data.formats.base import class_name
from kpukit.media.folders import pictures_under
from kpukit.media.pictures import read_cutout

MAX_CARDS = 500
_LARGEST = 320  # no card is wider than the frame
_DPI = 200
_PAGE = (1654, 2200)  # as wide as A4 and as tall as US Letter, so that it prints unscaled on either
_CELL = 680  # 86 mm


@dataclass(frozen=True, eq=False)
class Face:
    """One picture of a card, ready to be placed in scenes."""

    path: Path
    levels: list[NDArray[np.uint8]]  # premultiplied RGBA, each half the size of the last
    outline: NDArray[np.float32]  # points round its opaque part, as fractions of its width and height
    colours: NDArray[np.uint8]  # a sample of its pixels


Deck = dict[str, list[Face]]  # by class


def read_cards(folder: Path) -> Deck:
    """Read NAME.png for each class, or several pictures of it from NAME/."""
    paths = pictures_under(folder) if folder.is_dir() else []
    if not 0 < len(paths) <= MAX_CARDS:
        raise KpukitError(
            f"{folder} must be a folder of 1 to {MAX_CARDS} pictures, each named after its class, such as stop.png."
        )
    deck: Deck = {}
    for path in paths:
        deck.setdefault(class_name(path.relative_to(folder).with_suffix("").parts[0]), []).append(_face(path))
    return deck


def write_sheet(deck: Deck, path: Path) -> None:
    """A PDF with six cards to a page, inside lines to cut along."""
    faces = [(name, face) for name, faces in deck.items() for face in faces]
    pages = [Image.new("RGB", _PAGE, "white") for _ in range(0, len(faces), 6)]
    for index, (name, face) in enumerate(faces):
        page, pen = pages[index // 6], ImageDraw.Draw(pages[index // 6])
        x, y = _PAGE[0] // 2 + (index % 2 - 1) * _CELL, (_PAGE[1] - 3 * _CELL) // 2 + index % 6 // 2 * _CELL
        card = ImageOps.contain(_trimmed(face.path), (_CELL - 120, _CELL - 120), Image.Resampling.LANCZOS)
        page.paste(card, (x + (_CELL - card.width) // 2, y + (_CELL - card.height) // 2), card)
        pen.rectangle((x, y, x + _CELL, y + _CELL), outline="#bbbbbb", width=2)
        if name.isascii():  # Pillow's own font has little else
            pen.text((x + 16, y + _CELL - 14), name[:40], "#999999", ImageFont.load_default(22), anchor="ls")
    pages[0].save(path, "PDF", save_all=True, append_images=pages[1:], resolution=_DPI, quality=95)


def _trimmed(path: Path) -> Image.Image:
    image = read_cutout(path)
    bounds = image.getchannel("A").point(lambda alpha: alpha > 127).getbbox()
    if bounds is None:
        raise KpukitError(f"{path} is transparent all over. Replace it with a picture of the card.")
    return image.crop(bounds)


def _face(path: Path) -> Face:
    image = ImageOps.contain(_trimmed(path), (_LARGEST, _LARGEST)).convert("RGBa")
    levels = [np.asarray(image.reduce(factor)) for factor in (1, 2, 4, 8, 16)]
    opaque = levels[0][..., 3] >= levels[0][..., 3].max() / 2
    outline = cv2.convexHull(np.argwhere(opaque)[:, ::-1].astype(np.float32))[:, 0]
    return Face(path, levels, ((outline + 0.5) / image.size).astype(np.float32), levels[0][opaque][::97, :3])
