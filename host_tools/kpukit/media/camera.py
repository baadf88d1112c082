"""A picture as the board's camera would see it: letterboxed into its frame, and spoilt by a poor lens or poor light."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Floats, Picture, Size, placement
from kpukit.media.pictures import read_picture

PADDING = 114  # the grey of the letterbox's bars

# The poor cameras under which a model is scored.
CONDITIONS: dict[str, Callable[[Picture, np.random.Generator], Picture]] = {
    "blur": lambda frame, rng: blurred(frame, 1.2),
    "noise": lambda frame, rng: noisy(frame, 10, rng),
    "dim": lambda frame, rng: noisy(exposed(frame, 0.4), 3, rng),
}

_LEVELS = np.linspace(0, 1, 256)[:, None]
_WHITE = np.full(3, 255.0)


def to_frame(picture: Picture, frame: Size = FRAME_SIZE) -> Picture:
    """An RGB picture as the camera would see it: as large as fits, centred on grey, never stretched."""
    height, width = picture.shape[:2]
    x, y, new_width, new_height = placement((width, height), frame)
    method = cv2.INTER_AREA if new_width < width else cv2.INTER_LINEAR
    resized = cv2.resize(picture, (new_width, new_height), interpolation=method)
    frame_width, frame_height = frame
    boxed = np.full((frame_height, frame_width, 3), PADDING, np.uint8)
    boxed[y : y + new_height, x : x + new_width] = resized
    return boxed


def read_frame(path: str | Path) -> Picture:
    """A picture file as the camera would see it.

    Raises:
        UnreadablePicture: If it cannot be decoded.
    """
    return to_frame(read_picture(path, FRAME_SIZE))


def blurred(picture: Picture, sigma: float) -> Picture:
    """With a Gaussian blur of `sigma` pixels."""
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), sigma))


def noisy(picture: Picture, sigma: float, rng: np.random.Generator) -> Picture:
    """With Gaussian noise of `sigma` levels."""
    # Drawing fresh noise would cost more than all the other augmentation together.
    stock = _noise(2 * picture.size)
    start = rng.integers(picture.size)
    noise = stock[start : start + picture.size].reshape(picture.shape)
    return np.asarray(cv2.addWeighted(picture, 1, noise, sigma, 0, dtype=cv2.CV_8U))


def exposed(picture: Picture, gains: Floats | float, gamma: float = 1, lift: float = 0) -> Picture:
    """Change the light in a picture.

    Args:
        picture: RGB.
        gains: What to multiply by: one number, or one for each of red, green and blue.
        gamma: The power to which each level, from 0 to 1, is first raised.
        lift: Levels to add at the end.

    Returns:
        The new picture.
    """
    levels = _LEVELS**gamma * (_WHITE * gains) + lift
    table = levels.round().clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.LUT(picture, table[None]))


@cache
def _noise(count: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(count, np.float32)
