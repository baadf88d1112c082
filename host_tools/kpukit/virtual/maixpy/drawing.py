"""Shapes and text on a 2-D array of pixels, clipped to it."""

import re
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

CELL_WIDTH, CELL_HEIGHT = 8, 12


def clip(canvas: np.ndarray, x: int, y: int, width: int, height: int) -> np.ndarray:
    """A view of the part of a rectangle that lies on the canvas."""
    return canvas[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]


def paste(canvas: np.ndarray, picture: np.ndarray, x: int, y: int) -> None:
    target = clip(canvas, x, y, *picture.shape[::-1])
    target[...] = _visible(picture, x, y, target)


def rectangle(canvas: np.ndarray, x: int, y: int, width: int, height: int, colour: int, thickness: int) -> None:
    """An outline whose thickness straddles the rectangle's outermost pixels."""
    left, top = x - thickness // 2, y - thickness // 2
    for row in (top, top + height - 1):
        clip(canvas, left, row, width + thickness - 1, thickness)[...] = colour
    for column in (left, left + width - 1):
        clip(canvas, column, top, thickness, height + thickness - 1)[...] = colour


def text(
    canvas: np.ndarray, x: int, y: int, words: str, colour: int, scale: float, spacing: tuple[int, int], mono: bool
) -> None:
    """Laid out as the board does it, in cells of 8x12, but in Pillow's typeface."""
    for line in re.split(rb"\r\n|\r|\n", words.encode(errors="replace")):
        pen = x
        for code in line:
            if not 32 <= code <= 126:  # each such byte gets a box, and the pen stays
                inset = round(3 * scale) // 2
                width, height = (round(side * scale) - 2 * inset for side in (CELL_HEIGHT, CELL_WIDTH))
                rectangle(canvas, pen + inset, y + inset, width, height, colour, round(scale))
                continue
            mask, advance = _glyph(chr(code), scale, mono)
            target = clip(canvas, pen, y, *mask.shape[::-1])
            target[_visible(mask, pen, y, target)] = colour
            pen += advance + spacing[0]
        y += round(CELL_HEIGHT * scale) + spacing[1]


def _visible(picture: np.ndarray, x: int, y: int, target: np.ndarray) -> np.ndarray:
    return clip(picture, max(-x, 0), max(-y, 0), *target.shape[::-1])


@cache
def _glyph(character: str, scale: float, mono: bool) -> tuple[np.ndarray, int]:
    """The pixels to set, and how far the pen then moves."""
    cell = Image.new("1", (CELL_WIDTH, CELL_HEIGHT))
    ImageDraw.Draw(cell).text((1, 0), character, 1, _font())
    advance = CELL_WIDTH
    if not mono:
        left, _, right, _ = cell.getbbox() or (0, 0, 2, 0)
        cell, advance = cell.crop((left, 0, right, CELL_HEIGHT)), right - left + 1
    size = (max(1, round(cell.width * scale)), max(1, round(cell.height * scale)))
    return np.asarray(cell.resize(size, Image.Resampling.NEAREST)), round(advance * scale)


_font = cache(ImageFont.load_default_imagefont)
