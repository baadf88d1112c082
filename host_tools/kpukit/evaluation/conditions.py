"""What a poor camera does to a picture. Models are scored under each, and trained on random amounts of all."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.data.pictures import Picture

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
