"""Colours, shapes, text and transformations on a 2-D array of grey or RGB565 pixels. Drawing is clipped to it."""

import re
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kpukit.core.geometry import Size
from kpukit.inference import pixels as arithmetic
from kpukit.virtual.maixpy.arguments import integers
from kpukit.virtual.rgb565 import GREY, RGB565, to_grey, to_rgb, to_rgb565

CELL_WIDTH, CELL_HEIGHT = 8, 12  # of a letter
_PRINTABLE = range(32, 127)
_LINE_END = re.compile(rb"\r\n|\r|\n")
_BLANK_BOUNDS = (0, 0, 2, 0)  # of a space, when letters are not all one width

_font = cache(ImageFont.load_default_imagefont)


def to_pixel(colour: object, dtype: np.dtype = RGB565) -> int:
    """A script's colour as a pixel: a number is taken as it is, and (r, g, b) is converted."""
    if isinstance(colour, int):
        return colour % 256**dtype.itemsize
    rgb = [min(max(part, 0), 255) for part in integers(colour, 3)]
    pixel = to_rgb565(np.array([rgb]))
    if dtype == GREY:
        pixel = to_grey(pixel)
    return int(pixel[0])


def clip(canvas: np.ndarray, x: int, y: int, width: int, height: int) -> np.ndarray:
    """A view of the part of a rectangle that lies on the canvas."""
    rows = slice(max(y, 0), max(y + height, 0))
    columns = slice(max(x, 0), max(x + width, 0))
    return canvas[rows, columns]


def fill(canvas: np.ndarray, x: int, y: int, width: int, height: int, pixel: int) -> None:
    """Draw a solid rectangle."""
    clip(canvas, x, y, width, height)[...] = pixel


def paste(canvas: np.ndarray, picture: np.ndarray, x: int, y: int) -> None:
    """Copy `picture` on to the canvas, with its top left corner at x, y."""
    covered, visible = _overlap(canvas, picture, x, y)
    covered[...] = visible


def rectangle(canvas: np.ndarray, x: int, y: int, width: int, height: int, pixel: int, thickness: int) -> None:
    """Draw an outline whose thickness straddles the rectangle's outermost pixels."""
    left = x - thickness // 2
    top = y - thickness // 2
    outer_width = width + thickness - 1
    outer_height = height + thickness - 1
    for row in (top, top + height - 1):
        fill(canvas, left, row, outer_width, thickness, pixel)
    for column in (left, left + width - 1):
        fill(canvas, column, top, thickness, outer_height, pixel)


def text(
    canvas: np.ndarray, x: int, y: int, words: str, pixel: int, scale: float, spacing: tuple[int, int], mono: bool
) -> None:
    """Draw text, laid out as the board does it, in cells of 8x12, but in Pillow's typeface.

    Args:
        canvas: What to draw on.
        x: The left of the first letter.
        y: The top of the first line.
        words: The text, which may have several lines.
        pixel: Its colour.
        scale: How much to enlarge the letters.
        spacing: The extra pixels between letters, and between lines.
        mono: Whether every letter takes the whole width of its cell.
    """
    x_spacing, y_spacing = spacing
    for line in _LINE_END.split(words.encode(errors="replace")):
        pen = x
        for byte in line:
            if byte not in _PRINTABLE:  # the pen stays
                _unprintable_box(canvas, pen, y, pixel, scale)
                continue
            mask, advance = _glyph(chr(byte), scale, mono)
            covered, visible_mask = _overlap(canvas, mask, pen, y)
            covered[visible_mask] = pixel
            pen += advance + x_spacing
        y += round(CELL_HEIGHT * scale) + y_spacing


def resized(pixels: np.ndarray, size: Size, beyond: np.ndarray | None) -> np.ndarray:
    """A copy at another size, by the arithmetic of the board's `resize`."""
    if pixels.dtype == GREY:
        return arithmetic.resize(pixels, size, beyond)
    return to_rgb565(arithmetic.resize(to_rgb(pixels), size))


def scaled(pixels: np.ndarray, x_scale: float, y_scale: float) -> np.ndarray:
    """A copy made larger or smaller by repeating or dropping pixels."""
    height, width = pixels.shape
    rows = np.arange(int(height * y_scale)) / y_scale
    columns = np.arange(int(width * x_scale)) / x_scale
    return pixels[np.ix_(rows.astype(int), columns.astype(int))]


def rotated(pixels: np.ndarray, degrees: float, shift: complex, zoom: float) -> np.ndarray:
    """A copy turned clockwise about its middle, moved and enlarged, on black. A point is the complex number x + yj."""
    height, width = pixels.shape
    middle = complex(width // 2, height // 2)
    targets = np.arange(width) + 1j * np.arange(height)[:, None]
    turn_back = np.exp(-1j * np.radians(degrees))
    from_middle = (targets - middle) / zoom - shift
    sources = (from_middle * turn_back + middle).round(4)
    x = sources.real.astype(int)  # the board truncates
    y = sources.imag.astype(int)
    inside_x = (x >= 0) & (x < width)
    inside_y = (y >= 0) & (y < height)
    result = pixels.take(y * width + x, mode="clip")
    result[~(inside_x & inside_y)] = 0
    return result


def stretched(grey: np.ndarray, darken_corners: bool) -> np.ndarray:
    """Grey values spread out so that the mean is black and the brightest is white, as `strech_char` does."""
    values = grey.astype(int)
    mean = values.sum() // values.size
    span = max(values.max() - mean, 1)
    result = np.clip((values - mean) * 255 // span, 0, 255)
    if not darken_corners:
        return result
    height, width = grey.shape
    x = np.arange(width) - width // 2
    y = np.arange(height)[:, None] - height // 2
    squared_distance = (x * x + y * y) / values.size
    return result / (1 + 32 * squared_distance**2)


def _overlap(canvas: np.ndarray, picture: np.ndarray, x: int, y: int) -> tuple[np.ndarray, np.ndarray]:
    """Views of the canvas and of a picture at x, y on it, each cut to where they meet."""
    height, width = picture.shape
    covered = clip(canvas, x, y, width, height)
    height, width = covered.shape
    return covered, clip(picture, max(-x, 0), max(-y, 0), width, height)


def _unprintable_box(canvas: np.ndarray, x: int, y: int, pixel: int, scale: float) -> None:
    """What stands for a byte that has no letter. Its width comes from the cell's height, and the other way round."""
    inset = round(3 * scale) // 2
    width = round(CELL_HEIGHT * scale) - 2 * inset
    height = round(CELL_WIDTH * scale) - 2 * inset
    rectangle(canvas, x + inset, y + inset, width, height, pixel, round(scale))


@cache
def _glyph(character: str, scale: float, mono: bool) -> tuple[np.ndarray, int]:
    """The pixels to set, and how far the pen then moves."""
    cell = Image.new("1", (CELL_WIDTH, CELL_HEIGHT))
    ImageDraw.Draw(cell).text((1, 0), character, 1, _font())
    advance = CELL_WIDTH
    if not mono:
        left, _, right, _ = cell.getbbox() or _BLANK_BOUNDS
        cell = cell.crop((left, 0, right, CELL_HEIGHT))
        advance = right - left + 1
    width = max(1, round(cell.width * scale))
    height = max(1, round(cell.height * scale))
    mask = cell.resize((width, height), Image.Resampling.NEAREST)
    return np.asarray(mask), round(advance * scale)
