"""Draws boxes and labels on pictures."""

import colorsys
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kpukit.core.geometry import Picture
from kpukit.core.predictions import Classification, Prediction

Colour = tuple[int, int, int]

_FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"


def class_colour(index: int) -> Colour:
    """Bright enough for black text, and far in hue from the classes next to it."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(0.33 + 0.618034 * index, 0.65, 1))
    return red, green, blue


@cache
def _font_file(text: str) -> str | None:
    """A font with all of these letters: Matplotlib's, which has accents, Greek and Cyrillic, or else the system's."""
    usual = str(distribution("matplotlib").locate_file(_FONT))
    if text.isascii():  # without the time that importing takes
        return usual
    from matplotlib import font_manager, ft2font

    # Plain faces have the shortest names. A "last resort" font has a box for every letter.
    for path in [usual, *sorted(font_manager.findSystemFonts(), key=len)]:
        with suppress(OSError, RuntimeError):  # not a font that FreeType can scale
            font = ft2font.FT2Font(path)
            if font.scalable and "LastResort" not in path and all(font.get_char_index(ord(each)) for each in text):
                return path
    return None


_font = cache(ImageFont.truetype)


def draw(picture: Picture, prediction: Prediction, *, scores: bool = True) -> Picture:
    """A copy of an RGB picture with a prediction, in that picture's pixels, drawn on it."""
    image = Image.fromarray(picture)
    draw_on(image, prediction, scores=scores)
    return np.array(image)


def draw_on(image: Image.Image, prediction: Prediction, *, scores: bool = True) -> None:
    """Draw a prediction, in an RGB image's own pixels, on that very image."""
    if isinstance(prediction, Classification):
        _tag(image, (0, 0), prediction.index, prediction.label, prediction.score)
        return
    found = list(zip(prediction, prediction.classes.tolist(), strict=True))[::-1]  # the best ends on top
    for box, index in found:
        corners = box.x, box.y, max(box.x, box.x + box.w - 1), max(box.y, box.y + box.h - 1)
        ImageDraw.Draw(image).rectangle(corners, outline=class_colour(index), width=max(2, max(image.size) // 400))
    for box, index in found:
        _tag(image, (box.x, box.y), index, box.label, box.score if scores else None)


def _tag(image: Image.Image, corner: tuple[float, float], index: int, label: str, score: float | None) -> None:
    """Text on a patch of colour just above `corner`, moved as needed to stay in the picture.

    A class whose name no font has goes by its number.
    """
    size, label = max(10, max(image.size) // 60), " ".join(label.split())
    texts = label if _font_file(label) else f"class {index}", "" if score is None else f" {score:.0%}"
    pen, fonts = ImageDraw.Draw(image), [_font(_font_file(text), size) for text in texts]
    widths = [pen.textlength(text, font) for text, font in zip(texts, fonts, strict=True)]
    width, height = sum(widths) + 4, round(size * 1.25)
    x, y = max(0, min(corner[0], image.width - width)), max(0, corner[1] - height)
    pen.rectangle((x, y, x + width, y + height), fill=class_colour(index))
    for text, font, start in zip(texts, fonts, (0, widths[0]), strict=True):
        pen.text((x + 2 + start, y + size), text, "black", font, anchor="ls")
