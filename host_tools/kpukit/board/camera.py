"""Pictures from the board's own camera, and which way up it is mounted."""

import io
import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from kpukit.board.ports import find_port
from kpukit.board.repl import CallFailed, Repl, fast_stream, open_repl
from kpukit.board.storage import Drive, download_buffer
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.onboard import agent

_FLIPS_FILE = "kpukit-camera.json"  # in /flash, since the mounting belongs to the board and not to a model


class Flips(NamedTuple):
    """How the camera's picture must be mirrored to be upright: left to right, and top to bottom."""

    hflip: bool = False
    vflip: bool = False

    @property
    def names(self) -> list[str]:
        """The settings that are on."""
        return [name for name in self._fields if getattr(self, name)]


NO_FLIPS = Flips()
ALL_FLIPS = (NO_FLIPS, Flips(hflip=True), Flips(vflip=True), Flips(hflip=True, vflip=True))


def stored_flips(repl: Repl) -> Flips:
    """Give the flips that `store_flips` left on this board. A missing or damaged file means none."""
    content = Drive(repl).read(_FLIPS_FILE)
    for flips in ALL_FLIPS:
        if content == _encode(flips):
            return flips
    return NO_FLIPS


def store_flips(repl: Repl, flips: Flips) -> None:
    """Keep on the board which way up its camera is."""
    Drive(repl).write(_FLIPS_FILE, _encode(flips))


def start_camera(repl: Repl, flips: Flips) -> None:
    """Make the camera ready for `take_picture`.

    Raises:
        KpukitError: If no camera answers.
    """
    with _explaining_camera_errors():
        repl.call(agent.start_camera, flips.hflip, flips.vflip)


def take_picture(repl: Repl) -> Picture:
    """Give one 320x240 RGB picture, which crosses the line as a JPEG.

    Raises:
        KpukitError: If the camera gives none.
    """
    with _explaining_camera_errors():
        repl.call(agent.take_picture)
    jpeg = io.BytesIO(download_buffer(repl))
    return np.array(Image.open(jpeg).convert("RGB"))


def board_frames(port: str | None = None, reporter: Reporter = SILENT) -> Generator[Picture]:
    """Take pictures with a board's camera, until the generator is closed.

    Args:
        port: The board's port. Unless given, it is found.
        reporter: Is warned if the line fails at the fast speed. At the slow one, a picture takes seconds.

    Yields:
        Upright 320x240 RGB pictures.

    Raises:
        KpukitError: If the board or its camera does not answer.
    """
    with open_repl(find_port(port)) as repl:
        pictures = partial(_pictures, repl, stored_flips(repl))
        yield from fast_stream(repl, pictures, reporter, "a picture every few seconds")


def _pictures(repl: Repl, flips: Flips) -> Iterator[Picture]:
    start_camera(repl, flips)
    while True:
        yield take_picture(repl)


def _encode(flips: Flips) -> bytes:
    return json.dumps(flips._asdict()).encode()


@contextmanager
def _explaining_camera_errors() -> Iterator[None]:
    try:
        yield
    except CallFailed as error:
        raise KpukitError(
            f"The camera gives no picture ({error.cause}). "
            "Unplug the board and push the camera's ribbon fully into its socket."
        ) from error
