"""A picture as the board's camera would see it: letterboxed into its frame, and spoilt by a poor lens or poor light."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Picture, Size, placement
from kpukit.media.pictures import read_picture

PADDING = 114


def to_frame(picture: Picture, frame: Size = FRAME_SIZE) -> Picture:
    """An RGB picture as the camera would see it: as large as fits, centred on grey, never stretched."""
    height, width = picture.shape[:2]
    x, y, w, h = placement((width, height), frame)
    boxed = np.full((frame[1], frame[0], 3), PADDING, np.uint8)
    method = cv2.INTER_AREA if w < width else cv2.INTER_LINEAR
    boxed[y : y + h, x : x + w] = cv2.resize(picture, (w, h), interpolation=method)
    return boxed


def read_frame(path: str | Path) -> Picture:
    """A picture file as the camera would see it."""
    return to_frame(read_picture(path, FRAME_SIZE))


_LEVELS = np.linspace(0, 1, 256)[:, None]
_WHITE = np.full(3, 255.0)


def blurred(picture: Picture, sigma: float) -> Picture:
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), sigma))


def noisy(picture: Picture, sigma: float, rng: np.random.Generator) -> Picture:
    # Drawing fresh noise would cost more than all the other augmentation together.
    start = rng.integers(picture.size)
    noise = _noise(2 * picture.size)[start : start + picture.size].reshape(picture.shape)
    return np.asarray(cv2.addWeighted(picture, 1, noise, sigma, 0, dtype=cv2.CV_8U))


def exposed(picture: Picture, gains: NDArray[np.floating] | float, gamma: float = 1, lift: float = 0) -> Picture:
    """Scale the light, by one gain or by one for each of red, green and blue."""
    levels = _LEVELS**gamma * (_WHITE * gains) + lift
    return np.asarray(cv2.LUT(picture, levels.round().clip(0, 255).astype(np.uint8)[None]))


@cache
def _noise(count: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(count, np.float32)


CONDITIONS: dict[str, Callable[[Picture, np.random.Generator], Picture]] = {
    "blur": lambda frame, rng: blurred(frame, 1.2),
    "noise": lambda frame, rng: noisy(frame, 10, rng),
    "dim": lambda frame, rng: noisy(exposed(frame, 0.4), 3, rng),
}
