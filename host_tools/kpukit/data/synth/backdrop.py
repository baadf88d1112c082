"""What lies behind and around the cards: drawn rooms and clutter, or the user's own photographs."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Picture

WIDTH, HEIGHT = FRAME_SIZE
Tone = tuple[float, ...]
_LETTERS = list("ABCDEFGHIJKLMNOPRSTUVWXYZabcdeghkmnorstu0123456789  ")


def backdrop(rng: Generator, photographs: Sequence[Picture]) -> Picture:
    if photographs:
        return _view_of(photographs[int(rng.integers(len(photographs)))], rng)
    picture = _surface(rng)
    for _ in range(rng.integers(3)):  # walls, floors and tables meet along straight edges
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        cv2.fillConvexPoly(mask, polygon(rng, anywhere(rng), rng.uniform(80, 300), 4), (255,))
        cv2.copyTo(_surface(rng), mask, picture)
    for _ in range(rng.choice([0, 4, 12, 40])):
        _clutter(picture, rng)
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.5, 1.5))) if rng.random() < 0.4 else picture


def decoy(picture: Picture, rng: Generator, colours: NDArray[np.uint8]) -> None:
    """Draw a plain shape in a card's colours, so that neither colour nor outline alone passes for the card."""
    shape = polygon(rng, anywhere(rng), rng.uniform(8, 55), rng.choice([3, 4, 4, 5, 6, 24]))
    fill, edge = colours[rng.integers(len(colours), size=2)].tolist()
    cv2.fillConvexPoly(picture, shape, fill, cv2.LINE_AA)
    if rng.random() < 0.4:
        cv2.polylines(picture, [shape], True, colour(rng), int(rng.integers(1, 5)), cv2.LINE_AA)
    if rng.random() < 0.3:
        cv2.line(picture, *rng.permutation(shape)[:2].tolist(), edge, int(rng.integers(1, 6)), cv2.LINE_AA)  # type: ignore[call-overload]


def colour(rng: Generator) -> Tone:
    """Mostly dull, as rooms and streets are."""
    hue, saturation, value = rng.random(3)
    return tuple(255 * part for part in colorsys.hsv_to_rgb(hue, saturation**2.2, 0.08 + 0.92 * value**0.8))


def anywhere(rng: Generator) -> NDArray[np.float64]:
    return rng.random(2) * (WIDTH, HEIGHT)


def polygon(rng: Generator, centre: NDArray[np.float64], radius: float, corners: int) -> NDArray[np.int32]:
    """A regular polygon, squashed, and as often as not nearly upright."""
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    points = radius * (np.cos(angles) * rng.uniform(0.4, 1) + 1j * np.sin(angles) * rng.uniform(0.4, 1))
    points *= np.exp(1j * rng.normal(0, rng.choice([0.05, 2])))
    return (np.column_stack([points.real, points.imag]) + centre).astype(np.int32)


def smooth_noise(rng: Generator, columns: int, rows: int, low: int = 0) -> NDArray[np.uint8]:
    """A frame-sized grey field from `low` to 255 that varies about this many times across and down."""
    coarse = rng.integers(low, 256, (rows, columns), np.uint8)
    return np.asarray(cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR))


def _surface(rng: Generator) -> Picture:
    """Two colours mixed at two scales, which gives plaster, wood grain, carpet or foliage."""
    fine = np.exp(rng.uniform(np.log(3), np.log(160), 2)).astype(int)
    share = rng.uniform(0, 0.8)
    mix = cv2.addWeighted(smooth_noise(rng, *fine), share, smooth_noise(rng, *rng.integers(2, 7, 2)), 1 - share, 0)
    one = np.array(colour(rng))
    other = one * rng.uniform(0.4, 1) if rng.random() < 0.6 else colour(rng)
    return np.asarray(cv2.applyColorMap(mix, np.linspace(one, other, 256).astype(np.uint8)[:, None]))


def _clutter(picture: Picture, rng: Generator) -> None:
    kind, place = rng.random(), anywhere(rng)
    x, y = place.astype(int).tolist()
    if kind < 0.55:
        shape = polygon(rng, place, np.exp(rng.uniform(1.5, 4.3)), rng.choice([3, 4, 4, 4, 7, 20]))
        cv2.fillConvexPoly(picture, shape, colour(rng), cv2.LINE_AA)
    elif kind < 0.85:  # cables, railings and shelves
        reach, gap, ink = (
            rng.normal(0, 70, 2) * rng.permutation([1, rng.random() ** 3]),
            rng.normal(0, 9, 2),
            colour(rng),
        )
        starts = place + gap * np.arange(rng.choice([1, 1, 5]))[:, None]
        lines = np.stack([starts, starts + reach], axis=1).astype(np.int32)
        cv2.polylines(picture, list(lines), False, ink, int(rng.integers(1, 4)), cv2.LINE_AA)
    else:
        word = "".join(rng.choice(_LETTERS, rng.integers(2, 9)))
        cv2.putText(picture, word, (x, y), cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 1.2), colour(rng), 2, cv2.LINE_AA)


def _view_of(photograph: Picture, rng: Generator) -> Picture:
    height, width = photograph.shape[:2]
    scale = min(width / WIDTH, height / HEIGHT) * rng.uniform(0.5, 1)
    across, down = max(1, int(WIDTH * scale)), max(1, int(HEIGHT * scale))
    x, y = rng.integers(width - across + 1), rng.integers(height - down + 1)
    view = cv2.resize(photograph[y : y + down, x : x + across], (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.flip(view, 1) if rng.random() < 0.5 else view)
