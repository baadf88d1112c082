"""The demo's six signs, drawn by code."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from kpukit.core.files import whole_folder
from kpukit.data.synth.artwork import read_artwork, write_sheet

_SIDE = 1000  # drawn at this size and halved, which smooths the edges
_MIDDLE = _SIDE // 2
_CENTRE = (_MIDDLE, _MIDDLE)

_BLUE = "#1258c4"
_RED = "#d81e28"
_GREEN = "#14b04b"
_YELLOW = "#ffc814"
_GREY = "#555a64"
_BLACK = "#1b1d22"


def signs_pdf() -> bytes:
    """A page of the signs, to print and cut out."""
    with tempfile.TemporaryDirectory() as scratch:
        sheet = Path(scratch, "sheet.pdf")
        write_sheet(read_artwork(draw_signs(Path(scratch, "signs"))), sheet)
        return sheet.read_bytes()


def draw_signs(folder: Path) -> Path:
    """Write the signs as PNGs that are named after their classes.

    Two differ only by direction and two only by colour, so a detector that confuses either is found out.

    Args:
        folder: A new or empty folder.

    Returns:
        That folder.

    Raises:
        KpukitError: If it holds anything.
    """
    signs: dict[str, Callable[[ImageDraw.ImageDraw], None]] = {
        "danger": _danger,
        "green": partial(_traffic_light, colour=_GREEN),
        "left": partial(_arrow, direction=-1),
        "red": partial(_traffic_light, colour=_RED),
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
    pen.circle(_CENTRE, 499, _BLUE)
    pen.circle(_CENTRE, 474, "white")
    pen.circle(_CENTRE, 452, _BLUE)
    upper_half = [(-330, -85), (20, -85), (20, -265), (370, 0)]
    lower_half = [(x, -y) for x, y in reversed(upper_half)]
    outline = [(_MIDDLE + direction * x, _MIDDLE + y) for x, y in upper_half + lower_half]
    pen.polygon(outline, "white")


def _stop(pen: ImageDraw.ImageDraw) -> None:
    for half_width, colour in ((499, _RED), (478, "white"), (448, _RED)):
        radius = half_width / math.cos(math.pi / 8)
        pen.regular_polygon((_CENTRE, radius), 8, fill=colour)
    pen.text(_CENTRE, "STOP", "white", ImageFont.load_default(310), anchor="mm", stroke_width=12)


def _danger(pen: ImageDraw.ImageDraw) -> None:
    corners = [(500, 130), (930, 875), (70, 875)]
    closed = corners + corners[:2]  # past the first corner again, so that it is rounded too
    for border, colour in ((138, _BLACK), (16, _YELLOW)):
        pen.polygon(corners, colour)
        pen.line(closed, colour, border, joint="curve")

    # The exclamation mark: a stroke with round ends, and a dot.
    pen.polygon([(438, 400), (562, 400), (535, 650), (465, 650)], _BLACK)
    pen.circle((_MIDDLE, 400), 62, _BLACK)
    pen.circle((_MIDDLE, 650), 35, _BLACK)
    pen.circle((_MIDDLE, 775), 56, _BLACK)


def _traffic_light(pen: ImageDraw.ImageDraw, colour: str) -> None:
    pen.rounded_rectangle((0, 0, 999, 999), 170, _BLACK)
    pen.rounded_rectangle((40, 40, 959, 959), 135, outline="white", width=18)
    pen.circle(_CENTRE, 385, _GREY)
    pen.circle(_CENTRE, 355, colour)
    pen.arc((215, 215, 785, 785), 200, 255, "white", 36)
