"""Paints scenes that hold none of the user's things: blank ones, and cluttered ones that stand in for the world.

The cluttered ones are "dead leaves": shapes of every size laid over each other, which have the edges and the spectrum
of natural photographs. The shapes are filled with drawn textures and with scraps of the user's own pictures, so that
being a real photograph is not enough to pass for an object.
"""

from collections.abc import Callable, Sequence
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Floats, Picture, Size
from kpukit.data.synth.backdrop import Tone, anywhere, backdrop, colour, polygon, smooth_noise

_TEXTURES = 48
_TEXTURE_KINDS = ("cloud", "cloud", "fur", "spots", "stripes", "grid")
_SCRAP_SHARE = 0.45  # of the shapes, filled from the user's pictures

_WIDTH, _HEIGHT = FRAME_SIZE
_PIXEL_GRID = np.dstack(np.meshgrid(range(_WIDTH), range(_HEIGHT))).astype(np.float32)  # each pixel's x and y
_OUTLINE_ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
_HARMONICS = np.arange(2, 9)

ScrapSource = Callable[[Generator], Picture | None]


def blank_scene(rng: Generator) -> Picture:
    """A 320x240 wall, sky or covered lens: one colour, lit evenly or not."""
    kind = rng.random()
    if kind < 0.3:
        tone = rng.uniform(0, 30) * rng.uniform(0.6, 1.4, 3)
    elif kind < 0.6:
        tone = np.full(3, rng.uniform(30, 290))  # past 255 it is overexposed
    else:
        tone = np.array(colour(rng))
    columns, rows = rng.integers(2, 5, 2)
    light = smooth_noise(rng, columns, rows, low=rng.choice([255, 220, 120]))
    shades = np.linspace(0, tone, 256).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(light, shades[:, None]))


class ScenePainter:
    """Paints 320x240 scenes of clutter.

    Args:
        scrap: Gives a piece of a real photograph that shows no object, or None if it finds none.
    """

    def __init__(self, scrap: ScrapSource = lambda rng: None) -> None:
        self._scrap = scrap

    def surface(self, rng: Generator) -> Picture:
        """A table or a floor with nothing on it, which is often the user's own."""
        scrap = self._scrap(rng)
        if scrap is None:
            return self._fill(rng, FRAME_SIZE, colour(rng))
        return _tiled(scrap, FRAME_SIZE, rng)

    def clutter(self, rng: Generator) -> Picture:
        """A background of shapes, with foreign things and specks before it."""
        scene = backdrop(rng, ()) if rng.random() < 0.3 else self._fill(rng, FRAME_SIZE, colour(rng))
        palette = [colour(rng) for _ in range(rng.integers(2, 9))]
        leaf_count = int(_log_uniform(rng, 2, 60))
        for _ in range(leaf_count):
            self._add_leaf(scene, rng, anywhere(rng), _log_uniform(rng, 8, 160), palette)
        if rng.random() < 0.35:  # the background is out of focus
            scene = np.asarray(cv2.GaussianBlur(scene, (0, 0), rng.uniform(1, 4)))
        thing_count = rng.choice([0, 1, 1, 2, 6])
        for _ in range(thing_count):
            self._add_thing(scene, rng)
        speck_count = rng.choice([0, 0, 10, 60])
        for _ in range(speck_count):
            self._add_leaf(scene, rng, anywhere(rng), _log_uniform(rng, 2, 16), palette)
        return _rippled(scene, rng) if rng.random() < 0.5 else scene

    def add_decoy(self, scene: Picture, rng: Generator, size: NDArray[np.floating]) -> None:
        """Paint a foreign object of this width and height, so that standing out at the right size is not enough."""
        centre = anywhere(rng)
        radius = float(size.min()) / 2
        palette = _contrasting_palette(rng)
        self._paint_outline(scene, rng, _silhouette(rng, centre, size), radius, palette)
        for _ in range(rng.integers(5)):
            mark_centre = centre + rng.uniform(-0.3, 0.3, 2) * size
            self._add_leaf(scene, rng, mark_centre, radius * rng.uniform(0.15, 0.6), palette)

    def _add_thing(self, scene: Picture, rng: Generator) -> None:
        """Something that stands out as an object does: a body, with smaller parts and marks on it."""
        centre = rng.uniform(0.15, 0.85, 2) * FRAME_SIZE
        radius = _log_uniform(rng, 12, 120)
        palette = _contrasting_palette(rng)
        self._add_leaf(scene, rng, centre, radius, palette)
        part_count = rng.integers(2, 12)
        part_sizes = rng.uniform(0.2, 0.8, part_count) ** 2
        for part_size in sorted(part_sizes, reverse=True):
            part_centre = centre + rng.normal(0, 0.4 * radius, 2)
            self._add_leaf(scene, rng, part_centre, radius * part_size, palette)

    def _add_leaf(
        self, scene: Picture, rng: Generator, centre: NDArray[np.float64], radius: float, palette: Sequence[Tone]
    ) -> None:
        """Lay one filled shape over the scene."""
        self._paint_outline(scene, rng, _outline(rng, centre, radius), radius, palette)

    def _paint_outline(
        self, scene: Picture, rng: Generator, outline: NDArray[np.int32], radius: float, palette: Sequence[Tone]
    ) -> None:
        left, top = outline.min(0).clip(0).tolist()
        right, bottom = np.minimum(outline.max(0) + 1, FRAME_SIZE).tolist()
        width, height = right - left, bottom - top
        if min(width, height) < 2:
            return
        mask = np.zeros((height, width), np.uint8)
        cv2.fillPoly(mask, [outline - (left, top)], (255,), cv2.LINE_AA)
        opacity = mask / np.float32(255)
        tone = palette[int(rng.integers(len(palette)))]
        fill = self._fill(rng, (width, height), tone)
        if rng.random() < 0.5:
            rim = int(radius * rng.uniform(0.1, 0.6)) + 1
            softened = cv2.blur(mask, (rim, rim), borderType=cv2.BORDER_CONSTANT)
            if rng.random() < 0.6:  # rounded: darker towards its rim
                shading = cv2.cvtColor(softened, cv2.COLOR_GRAY2RGB)
                fill = np.asarray(cv2.multiply(fill, shading, scale=1 / 235))
            else:  # fading into what is behind
                opacity = (softened / np.float32(127.5) - 1).clip(0, 1)
        behind = scene[top:bottom, left:right]
        behind[:] = cv2.blendLinear(fill, behind, opacity, 1 - opacity)

    def _fill(self, rng: Generator, size: Size, tone: Tone) -> Picture:
        """A patch of `size`: a drawn texture in the colour `tone`, or a scrap of a photograph."""
        scrap = self._scrap(rng) if rng.random() < _SCRAP_SHARE else None
        if scrap is None:
            pattern = _texture(int(rng.integers(_TEXTURES)))
            grey = _tiled(pattern, size, rng)
            texture = np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), np.uint8)
            return _recoloured(texture, tone, _log_uniform(rng, 0.1, 1.3), rng)
        patch = _tiled(scrap, size, rng)
        if rng.random() < 0.5:
            return patch
        return _recoloured(patch, tone, rng.uniform(0.5, 1.4), rng)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _tiled(source: Picture, size: Size, rng: Generator) -> Picture:
    """`source` turned, zoomed, and repeated by reflection until it covers `size`."""
    spread = rng.choice([3, 180])  # nearly upright, or any way up
    degrees = rng.normal(0, spread)
    zoom = _log_uniform(rng, 0.6, 2.2)
    matrix = cv2.getRotationMatrix2D((0, 0), degrees, zoom)
    height, width = source.shape[:2]
    matrix[:, 2] = -rng.random(2) * (width, height)
    return np.asarray(cv2.warpAffine(source, matrix, size, borderMode=cv2.BORDER_REFLECT))


def _recoloured(patch: Picture, tone: Tone, contrast: float, rng: Generator) -> Picture:
    """`patch` with its channels shuffled, and `tone` as its mean colour."""
    shuffle = np.eye(3)[rng.permutation(3)]
    mixing = contrast * (shuffle + rng.normal(0, 0.08, (3, 3)))
    offset = tone - mixing @ cv2.mean(patch)[:3]
    return np.asarray(cv2.transform(patch, np.column_stack([mixing, offset])))


def _contrasting_palette(rng: Generator) -> list[Tone]:
    dark = rng.uniform(0, 50)
    light = rng.uniform(180, 255)
    return [colour(rng), colour(rng), (dark, dark, dark), (light, light, light)]


def _silhouette(rng: Generator, centre: NDArray[np.float64], size: NDArray[np.floating]) -> NDArray[np.int32]:
    """An upright outline whose left side mirrors its right, as those of most made and living things do."""
    steps = rng.integers(2, 9)
    heights = np.linspace(-0.5, 0.5, steps)
    half_widths = rng.uniform(0.3, 1, steps)
    right_side = np.column_stack([half_widths / half_widths.max() / 2, heights])
    left_side = right_side[::-1] * (-1, 1)
    return (np.concatenate([right_side, left_side]) * size + centre).astype(np.int32)


def _outline(rng: Generator, centre: NDArray[np.float64], radius: float) -> NDArray[np.int32]:
    """A polygon, or a blob that may be long and thin."""
    if rng.random() < 0.35:
        return polygon(rng, centre, radius, rng.choice([3, 4, 4, 4, 5]))
    bumpiness = rng.uniform(0.1, 0.7)
    amplitudes = rng.normal(0, bumpiness, len(_HARMONICS)) / _HARMONICS
    phases = rng.uniform(0, 2 * np.pi, (len(_HARMONICS), 1))
    bumps = amplitudes @ np.cos(_HARMONICS[:, None] * _OUTLINE_ANGLES + phases)
    blob = radius * np.exp(bumps + 1j * _OUTLINE_ANGLES)  # as complex numbers, which are easy to turn
    thinness = _log_uniform(rng, 0.12, 1) ** rng.random()
    turn = np.exp(2j * np.pi * rng.random())
    points = (blob.real + 1j * thinness * blob.imag) * turn
    return (np.column_stack([points.real, points.imag]) + centre).astype(np.int32)


@cache
def _texture(number: int) -> NDArray[np.uint8]:
    """A grey pattern, the same for the same number."""
    rng = np.random.default_rng(number)
    kind = _TEXTURE_KINDS[number % len(_TEXTURE_KINDS)]
    stretch = rng.uniform(3, 10) if kind == "fur" else 1
    field: Floats = _fractal_noise(rng, stretch)
    periods = [_log_uniform(rng, 0.8, 8), _log_uniform(rng, 0.8, 8)]
    waviness = rng.choice([0, 0.3, 3])
    waves = np.sin(_PIXEL_GRID / periods + waviness * field[..., None])  # one across, and one down
    if kind == "spots":
        field = _two_toned(field, rng.uniform(-1, 1), sharpness=3)
    elif kind == "stripes":
        stripes = _two_toned(waves[..., 0], rng.uniform(-0.8, 0.8), sharpness=3)
        field = stripes + 0.3 * field
    elif kind == "grid":
        lines = _two_toned(waves.max(axis=-1), rng.uniform(0, 0.9), sharpness=4)
        field = lines + 0.3 * field
    return (128 + 55 * field).clip(0, 255).astype(np.uint8)


def _two_toned(field: Floats, level: float, sharpness: float) -> Floats:
    """Light above `level` and dark below it, with a soft edge between."""
    return 1.5 * np.tanh(sharpness * (field - level))


def _fractal_noise(rng: Generator, stretch: float) -> NDArray[np.float32]:
    """Noise at seven scales with a deviation of 1, drawn out downwards by `stretch`."""
    roughness = rng.uniform(0, 1.1)
    field = np.zeros((_HEIGHT, _WIDTH), np.float32)
    for columns in (3, 6, 12, 24, 48, 96, 192):
        rows = max(2, int(columns / stretch))
        octave = rng.standard_normal((rows, columns), np.float32)
        amplitude = columns ** (roughness - 1)
        field += cv2.resize(octave, FRAME_SIZE, interpolation=cv2.INTER_CUBIC) * amplitude
    return field / field.std()


def _rippled(scene: Picture, rng: Generator) -> Picture:
    """Bends straight edges and frays smooth ones, as in plants and animals."""
    cells = int(_log_uniform(rng, 4, 100))
    reach = np.float32(rng.uniform(20, 70) / cells**0.9)
    shifts = rng.standard_normal((cells, cells, 2), np.float32) * reach
    sources = _PIXEL_GRID + cv2.resize(shifts, FRAME_SIZE)
    source_x, source_y = sources[..., 0], sources[..., 1]
    return np.asarray(cv2.remap(scene, source_x, source_y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT))
