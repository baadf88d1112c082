"""The camera module and whatever stands in front of it."""

from collections.abc import Iterable

import numpy as np

from kpukit.media.sources import Shot
from kpukit.virtual.maixpy.halts import Stopped, on_host

CAMERA_IDS = {"gc0328": 0x9D, "ov2640": 0x2642}


class CameraModule:
    """Takes one picture for each snapshot. `kind` is a key of CAMERA_IDS, or None if it is unplugged."""

    def __init__(self, kind: str | None, pictures: Iterable[Shot]) -> None:
        self.kind = kind
        self.taken = 0
        self.upright = False  # whether it is mounted so that the script's flips give the pictures as they are
        self.show(pictures)

    def show(self, pictures: Iterable[Shot]) -> None:
        self._pictures = iter(pictures)

    def take(self) -> tuple[str, np.ndarray] | None:
        with on_host():
            try:
                shot = next(self._pictures)
            except StopIteration:
                raise Stopped("The pictures ran out.") from None
        if shot is None or self.kind is None:
            return None
        self.taken += 1
        return shot if isinstance(shot, tuple) else (f"picture{self.taken}", shot)
