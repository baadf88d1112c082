"""Pictures from the board's own camera, and which way up it is mounted."""

import io
import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from kpukit.board.ports import FAST_BAUD, REPL_BAUD, find_port
from kpukit.board.repl import BoardError, Garbled, Repl, open_repl
from kpukit.board.storage import Drive, fetch_held
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.onboard import agent

Flips = tuple[bool, bool]  # left to right, and top to bottom
NO_FLIPS = (False, False)
ALL_FLIPS: tuple[Flips, ...] = (NO_FLIPS, (True, False), (False, True), (True, True))
_FLIPS_FILE = "kpukit-camera.json"


def flip_flags(flips: Flips) -> str:
    return " ".join(flag for flag, wanted in zip(("--hflip", "--vflip"), flips, strict=True) if wanted) or "no flip"


def stored_flips(repl: Repl) -> Flips:
    """What `deploy --check-camera` found. It is kept on the board, since it belongs to the board and not to a model."""
    drive = Drive(repl, "/flash")
    content = drive.read(_FLIPS_FILE) if drive.find(_FLIPS_FILE) else None
    return next((flips for flips in ALL_FLIPS if content == _encoded(flips)), NO_FLIPS)


def store_flips(repl: Repl, flips: Flips) -> None:
    Drive(repl, "/flash").write(_FLIPS_FILE, _encoded(flips))


def _encoded(flips: Flips) -> bytes:
    return json.dumps({"hflip": flips[0], "vflip": flips[1]}).encode()


@contextmanager
def _camera_faults() -> Iterator[None]:
    try:
        yield
    except BoardError as error:
        raise KpukitError(
            f"The camera gives no picture ({error.cause}). "
            "Unplug the board and push the camera's ribbon fully into its socket."
        ) from error


def start_camera(repl: Repl, flips: Flips) -> None:
    with _camera_faults():
        repl.call(agent.start_camera, *flips)


def take_picture(repl: Repl) -> np.ndarray:
    with _camera_faults():
        repl.call(agent.take_picture)
    return np.array(Image.open(io.BytesIO(fetch_held(repl))).convert("RGB"))


def board_frames(port: str | None = None, reporter: Reporter = SILENT) -> Generator[np.ndarray]:
    """Upright 320x240 RGB pictures. Each crosses the line as a JPEG, which takes seconds at the prompt's own speed."""
    with open_repl(find_port(port)) as repl:
        flips = stored_flips(repl)
        with suppress(Garbled):
            repl.set_baud(FAST_BAUD)
            yield from _pictures(repl, flips)
        reporter.warn(f"The line fails at {FAST_BAUD:,} baud. Going on at {REPL_BAUD:,}, a picture every few seconds.")
        repl.enter()
        yield from _pictures(repl, flips)


def _pictures(repl: Repl, flips: Flips) -> Iterator[np.ndarray]:
    start_camera(repl, flips)
    while True:
        yield take_picture(repl)


def flip_sheet(picture: np.ndarray) -> np.ndarray:
    """The picture under each of ALL_FLIPS, numbered from 1."""
    views = []
    for number, (hflip, vflip) in enumerate(ALL_FLIPS, 1):
        view = ImageOps.expand(Image.fromarray(picture[:: -1 if vflip else 1, :: -1 if hflip else 1]), (6, 32, 6, 6))
        ImageDraw.Draw(view).text((6, 4), f"{number}: {flip_flags((hflip, vflip))}", "white", font_size=20)
        views.append(np.asarray(view))
    return np.vstack([np.hstack(views[:2]), np.hstack(views[2:])])
