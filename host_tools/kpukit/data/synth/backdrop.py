"""What lies behind and around the signs: drawn rooms and clutter, or the user's own photographs.

A seed must always give the same pixels, so the order of the random draws matters here.
"""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.media.camera import blurred

WIDTH, HEIGHT = FRAME_SIZE
Tone = tuple[float, ...]  # red, green and blue, from 0 to 255

_LETTERS = list("ABCDEFGHIJKLMNOPRSTUVWXYZabcdeghkmnorstu0123456789  ")


def backdrop(rng: Generator, photographs: Sequence[Picture]) -> Picture:
    """A frame with no sign in it: part of one of the photographs, or if there are none, a drawn room."""
    if photographs:
        index = int(rng.integers(len(photographs)))
        return _view_of(photographs[index], rng)

    picture = _surface(rng)
    for _ in range(rng.integers(3)):  # walls, floors and tables meet along straight edges
        outline = polygon(rng, anywhere(rng), radius=rng.uniform(80, 300), corners=4)
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        cv2.fillConvexPoly(mask, outline, (255,))
        cv2.copyTo(_surface(rng), mask, picture)
    for _ in range(rng.choice([0, 4, 12, 40])):
        _draw_clutter(picture, rng)
    if rng.random() < 0.4:
        return blurred(picture, sigma=rng.uniform(0.5, 1.5))
    return picture


def draw_decoy(picture: Picture, rng: Generator, colours: NDArray[np.uint8]) -> None:
    """Draw a plain shape in a sign's colours, so that neither colour nor outline alone passes for the sign."""
    centre = anywhere(rng)
    radius = rng.uniform(8, 55)
    corners = rng.choice([3, 4, 4, 5, 6, 24])
    outline = polygon(rng, centre, radius, corners)
    fill, stripe = colours[rng.integers(len(colours), size=2)].tolist()
    cv2.fillConvexPoly(picture, outline, fill, cv2.LINE_AA)
    if rng.random() < 0.4:
        border = colour(rng)
        thickness = int(rng.integers(1, 5))
        cv2.polylines(picture, [outline], True, border, thickness, cv2.LINE_AA)
    if rng.random() < 0.3:
        start, end = rng.permutation(outline)[:2].tolist()
        thickness = int(rng.integers(1, 6))
        cv2.line(picture, start, end, stripe, thickness, cv2.LINE_AA)


def colour(rng: Generator) -> Tone:
    """A random colour, mostly dull, as rooms and streets are."""
    hue, saturation, value = rng.random(3)
    saturation = saturation**2.2
    value = 0.08 + 0.92 * value**0.8
    return tuple(255 * part for part in colorsys.hsv_to_rgb(hue, saturation, value))


def anywhere(rng: Generator) -> NDArray[np.float64]:
    """The x and y of a random point in the frame."""
    return rng.random(2) * FRAME_SIZE


def polygon(rng: Generator, centre: NDArray[np.float64], radius: float, corners: int) -> NDArray[np.int32]:
    """The corners of a regular polygon that is squashed, and as often as not nearly upright."""
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    xs = np.cos(angles) * rng.uniform(0.4, 1)
    ys = np.sin(angles) * rng.uniform(0.4, 1)
    points = radius * (xs + 1j * ys)  # as complex numbers, which a product turns
    spread = rng.choice([0.05, 2])
    points *= np.exp(1j * rng.normal(0, spread))
    offsets = np.column_stack([points.real, points.imag])
    return (offsets + centre).astype(np.int32)


def smooth_noise(rng: Generator, columns: int, rows: int, low: int = 0) -> NDArray[np.uint8]:
    """A frame-sized grey field from `low` to 255 that varies about this many times across and down."""
    coarse = rng.integers(low, 256, (rows, columns), np.uint8)
    return np.asarray(cv2.resize(coarse, FRAME_SIZE, interpolation=cv2.INTER_LINEAR))


def _surface(rng: Generator) -> Picture:
    """Two colours mixed at two scales, which gives plaster, wood grain, carpet or foliage."""
    log_cells = rng.uniform(np.log(3), np.log(160), 2)
    fine_share = rng.uniform(0, 0.8)
    fine = smooth_noise(rng, *np.exp(log_cells).astype(int))
    coarse = smooth_noise(rng, *rng.integers(2, 7, 2))
    mix = cv2.addWeighted(fine, fine_share, coarse, 1 - fine_share, 0)

    one = np.array(colour(rng))
    is_shade_of_one = rng.random() < 0.6
    other = one * rng.uniform(0.4, 1) if is_shade_of_one else colour(rng)
    palette = np.linspace(one, other, 256).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(mix, palette[:, None]))


def _draw_clutter(picture: Picture, rng: Generator) -> None:
    kind = rng.random()
    place = anywhere(rng)
    if kind < 0.55:
        _draw_shape(picture, rng, place)
    elif kind < 0.85:
        _draw_lines(picture, rng, place)
    else:
        _draw_word(picture, rng, place)


def _draw_shape(picture: Picture, rng: Generator, centre: NDArray[np.float64]) -> None:
    radius = np.exp(rng.uniform(1.5, 4.3))
    corners = rng.choice([3, 4, 4, 4, 7, 20])
    outline = polygon(rng, centre, radius, corners)
    cv2.fillConvexPoly(picture, outline, colour(rng), cv2.LINE_AA)


def _draw_lines(picture: Picture, rng: Generator, start: NDArray[np.float64]) -> None:
    """One line or five side by side, mostly level or upright, as cables, railings and shelves are."""
    reach = rng.normal(0, 70, 2)
    slant = rng.random() ** 3
    reach *= rng.permutation([1, slant])
    gap = rng.normal(0, 9, 2)
    ink = colour(rng)
    count = rng.choice([1, 1, 5])
    thickness = int(rng.integers(1, 4))

    starts = start + gap * np.arange(count)[:, None]
    lines = np.stack([starts, starts + reach], axis=1).astype(np.int32)
    cv2.polylines(picture, list(lines), False, ink, thickness, cv2.LINE_AA)


def _draw_word(picture: Picture, rng: Generator, start: NDArray[np.float64]) -> None:
    length = rng.integers(2, 9)
    word = "".join(rng.choice(_LETTERS, length))
    scale = rng.uniform(0.3, 1.2)
    origin = start.astype(int).tolist()
    cv2.putText(picture, word, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, colour(rng), 2, cv2.LINE_AA)


def _view_of(photograph: Picture, rng: Generator) -> Picture:
    """A random part of a photograph that has the frame's shape, mirrored half the time."""
    full_height, full_width = photograph.shape[:2]
    largest_scale = min(full_width / WIDTH, full_height / HEIGHT)
    scale = largest_scale * rng.uniform(0.5, 1)
    width = max(1, int(WIDTH * scale))
    height = max(1, int(HEIGHT * scale))
    x = rng.integers(full_width - width + 1)
    y = rng.integers(full_height - height + 1)

    part = photograph[y : y + height, x : x + width]
    view = cv2.resize(part, FRAME_SIZE, interpolation=cv2.INTER_LINEAR)
    if rng.random() < 0.5:
        view = cv2.flip(view, 1)
    return np.asarray(view)
