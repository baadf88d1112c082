"""`deploy --check-camera`: shows the camera's picture four ways, and asks which is upright."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kpukit.core.files import Outputs

if TYPE_CHECKING:
    from PIL.Image import Image

    from kpukit.board.camera import Flips
    from kpukit.core.geometry import Picture

_CAMERA_SHEET = Path("board-camera.png")
_VIEW_BORDER = (6, 32, 6, 6)  # left, top, right and bottom; the caption goes in the top one
_CAPTION_POSITION = (6, 4)


def check_sheet_is_free() -> None:
    """Make sure, before the board is touched, that the sheet would replace no file of the user's.

    Raises:
        KpukitError: If it would.
    """
    _outputs().check(_CAMERA_SHEET.name)


def ask_for_flips(picture: "Picture") -> "Flips | None":
    """Save the camera's picture four ways, and ask which is upright if there is a terminal to ask on."""
    from kpukit.board.camera import ALL_FLIPS
    from kpukit.media.pictures import encode

    sheet = encode(_camera_sheet(picture), _CAMERA_SHEET.suffix)
    _outputs().write(_CAMERA_SHEET.name, sheet)
    click.echo(
        f"{_CAMERA_SHEET} shows the camera's picture four ways. In the right one, writing reads normally.", err=True
    )
    if not sys.stdin.isatty():
        click.echo("If that is not the first, deploy again with the flags above it.", err=True)
        return None
    click.launch(str(_CAMERA_SHEET))
    number = click.prompt("Which is right", type=click.IntRange(1, len(ALL_FLIPS)), err=True)
    return ALL_FLIPS[number - 1]


def _outputs() -> Outputs:
    return Outputs(_CAMERA_SHEET.parent, "check-camera", overwrite=None)


def _camera_sheet(picture: "Picture") -> "Image":
    """The picture under each of `ALL_FLIPS`, two to a row, captioned with its number and its flags."""
    import numpy as np
    from PIL import Image, ImageDraw, ImageOps

    from kpukit.board.camera import ALL_FLIPS

    views = []
    for number, flips in enumerate(ALL_FLIPS, 1):
        view = Image.fromarray(picture)
        if flips.hflip:
            view = ImageOps.mirror(view)
        if flips.vflip:
            view = ImageOps.flip(view)
        view = ImageOps.expand(view, _VIEW_BORDER)
        flags = " ".join(f"--{name}" for name in flips.names)
        caption = f"{number}: {flags or 'no flip'}"
        ImageDraw.Draw(view).text(_CAPTION_POSITION, caption, "white", font_size=20)
        views.append(np.asarray(view))
    top_row = np.hstack(views[:2])
    bottom_row = np.hstack(views[2:])
    return Image.fromarray(np.vstack([top_row, bottom_row]))
