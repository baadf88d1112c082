"""The demo's six sign cards, drawn by code."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from kpukit.core.files import whole_folder

_SIDE = 1000  # drawn at this size and halved, which smooths the edges
_BLUE, _RED, _GREEN, _YELLOW, _INK = "#1258c4", "#d81e28", "#14b04b", "#ffc814", "#1b1d22"


def draw_sign_cards(folder: Path) -> Path:
    """Write the cards into the new `folder` as PNGs named after their classes, and give the folder.

    Two differ only by direction and two only by colour, so a detector that confuses either is found out.
    """
    signs: dict[str, Callable[[ImageDraw.ImageDraw], None]] = {
        "danger": _danger,
        "green": partial(_light, colour=_GREEN),
        "left": partial(_arrow, direction=-1),
        "red": partial(_light, colour=_RED),
        "right": partial(_arrow, direction=1),
        "stop": _stop,
    }
    with whole_folder(folder) as scratch:
        for name, draw in signs.items():
            image = Image.new("RGBA", (_SIDE, _SIDE))
            draw(ImageDraw.Draw(image))
            image.reduce(2).save(scratch / f"{name}.png")
    return folder


def _arrow(pen: ImageDraw.ImageDraw, direction: int) -> None:
    for radius, colour in ((499, _BLUE), (474, "white"), (452, _BLUE)):
        pen.circle((500, 500), radius, colour)
    upper = [(-330, -85), (20, -85), (20, -265), (370, 0)]
    outline = upper + [(x, -y) for x, y in reversed(upper)]
    pen.polygon([(500 + direction * x, 500 + y) for x, y in outline], "white")


def _stop(pen: ImageDraw.ImageDraw) -> None:
    for half_width, colour in ((499, _RED), (478, "white"), (448, _RED)):
        pen.regular_polygon((500, 500, half_width / math.cos(math.pi / 8)), 8, fill=colour)
    pen.text((500, 500), "STOP", "white", ImageFont.load_default(310), anchor="mm", stroke_width=12)


def _danger(pen: ImageDraw.ImageDraw) -> None:
    corners = [(500, 130), (930, 875), (70, 875)]
    for radius, colour in ((69, _INK), (8, _YELLOW)):
        pen.polygon(corners, colour)
        pen.line([*corners, *corners[:2]], colour, 2 * radius, joint="curve")
    pen.polygon([(438, 400), (562, 400), (535, 650), (465, 650)], _INK)
    for y, radius in ((400, 62), (650, 35), (775, 56)):
        pen.circle((500, y), radius, _INK)


def _light(pen: ImageDraw.ImageDraw, colour: str) -> None:
    pen.rounded_rectangle((0, 0, 999, 999), 170, _INK)
    pen.rounded_rectangle((40, 40, 959, 959), 135, outline="white", width=18)
    pen.circle((500, 500), 385, "#555a64")
    pen.circle((500, 500), 355, colour)
    pen.arc((215, 215, 785, 785), 200, 255, "white", 36)
