"""The camera module and whatever stands in front of it."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture, Rect, Size
from kpukit.inference.capture import has_detail, without_bars
from kpukit.media.sources import Shot
from kpukit.virtual.halts import Stopped, on_host

CAMERA_IDS = {"gc0328": 0x9D, "ov2640": 0x2642}
_RAN_OUT = "The pictures ran out."
FRAME_SECONDS = 1 / 30  # an assumption: both cameras' nominal rate


class View(NamedTuple):
    """How a camera is set up: the size to which it scales the scene, the part of that which is kept, and its flips."""

    size: Size
    window: Rect
    mirror: bool
    flip: bool


class CameraModule:
    """Takes one picture for each snapshot.

    Attributes:
        kind: A key of CAMERA_IDS, or None if the camera is unplugged.
        taken: How many pictures it has taken.
        upright: Whether it is mounted so that the script's flips give the pictures as they are.
        on_run_out: If set, it is called when there is no picture left, and the camera times out rather than stop.
        on_picture: Is told the number of each picture, from 1, just before the script gets it.

    Raises:
        KpukitError: If there is no such kind of camera.
    """

    def __init__(self, kind: str | None, shots: Iterable[Shot]) -> None:
        if kind is not None and kind not in CAMERA_IDS:
            raise KpukitError(f"There is no camera called {kind!r}. Choose from: {', '.join(CAMERA_IDS)}.")
        self.kind = kind
        self.taken = 0
        self.upright = False
        self.on_picture: Callable[[int], None] = lambda number: None
        self.on_run_out: Callable[[str], None] | None = None
        self.show(shots)

    def show(self, shots: Iterable[Shot]) -> None:
        """Put these in front of the camera, in place of any that are left."""
        self._shots = iter(shots)
        self._next: list[Shot] = []  # the one that `facing` has looked at, and no snapshot has taken
        self._last: Shot = None

    def facing(self) -> Picture | None:
        """The picture that the next snapshot will take, or the last once they have run out."""
        if not self._next:
            with on_host():
                self._next = list(islice(self._shots, 1))
        shot = self._next[0] if self._next else self._last
        return shot[1] if isinstance(shot, tuple) else shot

    def has_more(self) -> bool:
        """Whether there is a picture left to take."""
        self.facing()
        return bool(self._next)

    def check_not_run_out(self) -> None:
        """Raise `Stopped` if there is no picture left to take, unless `on_run_out` is set."""
        if self.has_more():
            return
        if self.on_run_out is None:
            raise Stopped(_RAN_OUT)
        self.on_run_out(_RAN_OUT)

    def take(self) -> tuple[str, Picture] | None:
        """The next picture and its name, or None for a frame that never comes.

        Raises:
            Stopped: If the pictures have run out.
        """
        self.check_not_run_out()
        if not self._next:
            return None
        shot = self._last = self._next.pop()
        if shot is None or self.kind is None:
            return None
        self.taken += 1
        self.on_picture(self.taken)
        if isinstance(shot, tuple):
            return shot
        return f"picture{self.taken}", shot


def fill_if_blank(crop: Rect, shot: Shot) -> Shot:
    """Make a picture with no detail in `crop` fill the frame.

    A camera that faces a blank wall sees no bars beside it, whatever the shape of the wall's photograph.
    """

    def filled(picture: Picture) -> Picture:
        return picture if has_detail(picture, crop) else without_bars(picture)

    if shot is None:
        return None
    if isinstance(shot, tuple):
        name, picture = shot
        return name, filled(picture)
    return filled(shot)
