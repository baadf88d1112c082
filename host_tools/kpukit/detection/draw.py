"""Draws boxes and labels on pictures."""

import colorsys
from functools import cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kpukit.detection.pixels import Pixels
from kpukit.detection.results import Classification, Prediction

Colour = tuple[int, int, int]

_FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"


def class_colour(index: int) -> Colour:
    """Bright enough for black text, and far in hue from the classes next to it."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(0.33 + 0.618034 * index, 0.65, 1))
    return red, green, blue


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has accents, Greek and Cyrillic. It is found without the time that importing takes."""
    return ImageFont.truetype(str(distribution("matplotlib").locate_file(_FONT)), size)


def draw(picture: Pixels, prediction: Prediction, *, scores: bool = True) -> Pixels:
    """A copy of an RGB picture with a prediction, in that picture's pixels, drawn on it."""
    image = Image.fromarray(picture)
    if isinstance(prediction, Classification):
        _tag(image, (0, 0), f"{prediction.label} {prediction.score:.0%}", class_colour(prediction.index))
        return np.array(image)
    found = list(zip(prediction, map(class_colour, prediction.classes), strict=True))[::-1]  # the best ends on top
    for box, colour in found:
        corners = box.x, box.y, max(box.x, box.x + box.w - 1), max(box.y, box.y + box.h - 1)
        ImageDraw.Draw(image).rectangle(corners, outline=colour, width=max(2, max(image.size) // 400))
    for box, colour in found:
        _tag(image, (box.x, box.y), f"{box.label} {box.score:.0%}" if scores else box.label, colour)
    return np.array(image)


def _tag(image: Image.Image, corner: tuple[float, float], text: str, colour: Colour) -> None:
    """Text on a patch of colour just above `corner`, moved as needed to stay in the picture."""
    size = max(10, max(image.size) // 60)
    pen, font, text = ImageDraw.Draw(image), _font(size), " ".join(text.split())
    width, height = pen.textlength(text, font) + 4, round(size * 1.25)
    x, y = max(0, min(corner[0], image.width - width)), max(0, corner[1] - height)
    pen.rectangle((x, y, x + width, y + height), fill=colour)
    pen.text((x + 2, y), text, "black", font)
