"""Draws boxes and labels on pictures."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kpukit.core.counting import Counts, Line, direction_names
from kpukit.core.geometry import Picture
from kpukit.core.predictions import Classification, Prediction

Colour = tuple[int, int, int]

_FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
_FIRST_HUE = 0.33  # green
_HUE_STEP = 0.618034  # the golden ratio, which never comes back to a hue
_SATURATION = 0.65
_TAG_MARGIN = 2  # pixels on each side of the text
_ARROWS = {"right": "→", "left": "←", "up": "↑", "down": "↓"}

_font = cache(ImageFont.truetype)


def class_colour(index: int) -> Colour:
    """Bright enough for black text, and far in hue from the classes next to it."""
    hue = _FIRST_HUE + _HUE_STEP * index
    red, green, blue = colorsys.hsv_to_rgb(hue, _SATURATION, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw(picture: Picture, prediction: Prediction, *, scores: bool = True) -> Picture:
    """A copy of an RGB picture, drawn on as by `draw_on`."""
    image = Image.fromarray(picture)
    draw_on(image, prediction, scores=scores)
    return np.array(image)


def draw_on(image: Image.Image, prediction: Prediction, *, scores: bool = True) -> None:
    """Draw boxes, or a classifier's label, on an image.

    Args:
        image: An RGB image, which is changed.
        prediction: What to draw, in the image's own pixels.
        scores: Whether each box's tag has its score too.
    """
    if isinstance(prediction, Classification):
        _tag(image, (0, 0), prediction.index, prediction.label, f" {prediction.score:.0%}")
        return
    boxes = list(zip(prediction, prediction.classes.tolist(), strict=True))
    boxes.reverse()  # the best ends on top
    pen = ImageDraw.Draw(image)
    thickness = _thickness(image)
    for box, index in boxes:
        right = max(box.x, box.x + box.w - 1)
        bottom = max(box.y, box.y + box.h - 1)
        pen.rectangle((box.x, box.y, right, bottom), outline=class_colour(index), width=thickness)
    for box, index in boxes:
        track_id = "" if box.id is None else f" #{box.id}"
        percent = f" {box.score:.0%}" if scores else ""
        _tag(image, (box.x, box.y), index, box.label, track_id + percent)


def draw_counts(image: Image.Image, line: Line, counts: Counts, labels: Sequence[str]) -> None:
    """Draw a counting line, and in the top left corner the totals of each class that has crossed it.

    Args:
        image: An RGB image, which is changed.
        line: In the image's own pixels.
        counts: Each label's two totals.
        labels: All the model's labels, whose order gives their colours.
    """
    pen = ImageDraw.Draw(image)
    pen.line(line, "black", 2 * _thickness(image))
    pen.line(line, "yellow", _thickness(image))
    first_arrow, second_arrow = (_ARROWS[name] for name in direction_names(line))
    bottom = 0.0
    for label, (first, second) in counts.items():
        if first or second:
            bottom += _tag_height(image) + 1
            _tag(image, (0, bottom), labels.index(label), label, f"  {first_arrow} {first}  {second_arrow} {second}")


def _thickness(image: Image.Image) -> int:
    return max(2, max(image.size) // 400)


def _text_size(image: Image.Image) -> int:
    return max(10, max(image.size) // 60)


def _tag_height(image: Image.Image) -> int:
    return round(_text_size(image) * 1.25)


def _tag(image: Image.Image, corner: tuple[float, float], index: int, label: str, figures: str) -> None:
    """Write on a patch of colour just above `corner`, moved as needed to stay in the picture."""
    label = " ".join(label.split())
    if not _font_file(label):
        label = f"class {index}"

    size = _text_size(image)
    label_font = _font(_font_file(label), size)
    figures_font = _font(_font_file(""), size)
    pen = ImageDraw.Draw(image)
    label_width = pen.textlength(label, label_font)
    width = label_width + pen.textlength(figures, figures_font) + 2 * _TAG_MARGIN
    height = _tag_height(image)

    x = max(0, min(corner[0], image.width - width))
    y = max(0, corner[1] - height)
    pen.rectangle((x, y, x + width, y + height), fill=class_colour(index))
    start, baseline = x + _TAG_MARGIN, y + size
    pen.text((start, baseline), label, "black", label_font, anchor="ls")
    pen.text((start + label_width, baseline), figures, "black", figures_font, anchor="ls")


@cache
def _font_file(text: str) -> str | None:
    """A font with all of these letters: Matplotlib's, which has accents, Greek and Cyrillic, or else the system's."""
    usual = str(distribution("matplotlib").locate_file(_FONT))
    if text.isascii():  # without the time that importing takes
        return usual
    from matplotlib import font_manager

    system_fonts = sorted(font_manager.findSystemFonts(), key=len)  # plain faces have the shortest names
    for path in [usual, *system_fonts]:
        if _has_letters(path, text):
            return path
    return None


def _has_letters(font_path: str, text: str) -> bool:
    from matplotlib import ft2font

    if "LastResort" in font_path:  # which has a box for every letter
        return False
    try:
        font = ft2font.FT2Font(font_path)
        return font.scalable and all(font.get_char_index(ord(letter)) for letter in text)
    except (OSError, RuntimeError):  # not a font that FreeType can read
        return False
