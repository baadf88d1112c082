"""Makes each training picture anew from the examples: placed, zoomed, flipped where safe, and badly photographed.

A seed gives one model, so the order of the random draws here is part of the recipe.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, Rect, Size
from kpukit.core.progress import SILENT
from kpukit.data.dataset import Sample
from kpukit.training.examples import Example, Examples
from kpukit.training.negatives import Negatives
from kpukit.training.plan import Plan
from kpukit.training.symmetry import SafeFlips
from kpukit.training.transforms import photographed, randomly_flipped, warped, with_hole

_SMALLEST_TILE = 60  # pixels
_SPLIT_ATTEMPTS = 2  # at finding a second subject that fits beside the first
_BACKGROUND_TILE_SHARE = 0.1
_MOST_OVERSAMPLING = 4  # times the usual picture, so that a stray label is harmless
_FINE_CELL = 12  # pixels: a grid of smaller cells is for small objects
_PREVIEW_SOURCES = 48
_PREVIEW_PICTURES = 8


class _Limits(NamedTuple):
    """How far pictures are changed."""

    zoom: float  # in or out
    tilt: float  # degrees
    stretch: float
    mosaic_share: float = 0  # of the pictures
    context: float = 1  # a tile is at least this many times its object's size


# Small objects would vanish, and their boxes loosen, with more.
_SMALL_OBJECTS = _Limits(zoom=1.3, tilt=3, stretch=1.1, mosaic_share=0.9, context=2)
_LARGER_OBJECTS = _Limits(zoom=1.6, tilt=7, stretch=1.2, mosaic_share=0.7, context=1.5)
_WHOLE_PICTURES = _Limits(zoom=1.2, tilt=12, stretch=1.1)
# MobileNet learns a few photographs by heart with less. More tilt could turn one arrow into another.
_WHOLE_PHOTOS = _Limits(zoom=1.5, tilt=15, stretch=1.25)


class _Subject(NamedTuple):
    """What one tile of a mosaic shows."""

    number: int  # of the example
    xyxy: list[float] | None  # the object in it, or None for a patch of anything
    zoom: float
    room: tuple[float, float]  # the width and height that it needs at that zoom


class Augmenter:
    """Draws training pictures at a plan's working size. Threads may share it, since each brings its own generator."""

    def __init__(self, examples: Examples, plan: Plan) -> None:
        self._examples = examples
        self._negatives = Negatives(examples, plan)
        self._negative_share = plan.negative_share
        self._size = plan.working_size
        self._is_detector = plan.card.task == "detector"
        self._limits = _limits_for(plan)
        class_counts = np.bincount(np.concatenate(examples.classes), minlength=1)
        self._class_weights = np.maximum(class_counts, 1.0) ** -0.5
        weights = _picture_weights(examples.classes, self._class_weights)
        self._cumulative_shares = np.cumsum(weights)[:-1] / weights.sum()

    def draw(self, rng: Generator, flips: SafeFlips, strength: float) -> Example:
        """Make one picture, which may be a negative example.

        Args:
            rng: The source of every choice.
            flips: The flips that may be used.
            strength: From 1 down to near 0, as training ends on pictures like the real ones.
        """
        if rng.random() < self._negative_share:
            return photographed(self._negatives.draw(rng), rng, 1.0)
        sideways = flips.sideways and rng.random() < 0.5
        return self._draw(rng, flips, strength, sideways)

    def probe(self, rng: Generator, sideways: bool) -> Example:
        """One picture that is not flipped, or one that surely lies on its side."""
        return self._draw(rng, SafeFlips(), 1.0, sideways)

    def _draw(self, rng: Generator, flips: SafeFlips, strength: float, sideways: bool) -> Example:
        size = self._size[::-1] if sideways else self._size
        if rng.random() < self._limits.mosaic_share * strength:
            scene = self._mosaic(size, rng, flips)
        else:
            example = self._examples[self._pick(rng)]
            place = self._placed_for_detector if self._is_detector else self._placed_for_classifier
            scene = randomly_flipped(place(example, size, rng, strength), rng, flips)
        if sideways:
            scene = scene.transposed()
        return photographed(scene, rng, strength)

    def _pick(self, rng: Generator) -> int:
        return int(self._cumulative_shares.searchsorted(rng.random()))

    def _placed_for_detector(self, example: Example, size: Size, rng: Generator, strength: float) -> Example:
        amount = 0.4 + 0.6 * strength
        zoom = self._limits.zoom ** (rng.uniform(-1, 1) * amount)
        offset = rng.uniform(-0.15, 0.15, 2) * amount
        place = np.multiply(size, 0.5 + offset)
        matrix = self._affine(example.size / 2, place, zoom, strength, rng)
        return warped(example, matrix, size)

    def _placed_for_classifier(self, example: Example, size: Size, rng: Generator, strength: float) -> Example:
        amount = 0.5 + 0.5 * strength
        offset = rng.uniform(-0.08, 0.08, 2) * amount
        place = np.multiply(size, 0.5 + offset)
        zoom = self._limits.zoom ** (rng.uniform(-1, 1) * amount)
        matrix = self._affine(example.size / 2, place, zoom, amount, rng)
        # Reflecting the border would show a mirror image of the object.
        picture = np.asarray(cv2.warpAffine(example.picture, matrix, size, borderMode=cv2.BORDER_REPLICATE), np.uint8)
        if rng.random() < 0.25 * strength:
            picture = with_hole(picture, rng)
        return example._replace(picture=picture)

    def _mosaic(self, size: Size, rng: Generator, flips: SafeFlips) -> Example:
        """Tiles cut round objects, as small as those allow, so that a step's arithmetic is not spent on sky."""
        layout = self._layout((0, 0, *size), self._subject(rng), rng)
        canvas = np.empty((size[1], size[0], 3), np.uint8)
        xyxy, classes, ignored = [], [], []
        for (x, y, width, height), subject in layout:
            tile = self._tile(subject, (width, height), rng)
            tile = randomly_flipped(tile, rng, flips)
            canvas[y : y + height, x : x + width] = tile.picture
            xyxy.append(tile.xyxy + np.array((x, y, x, y), np.float32))
            classes.append(tile.classes)
            ignored.append(tile.ignored)
        return Example(canvas, np.concatenate(xyxy), np.concatenate(classes), np.concatenate(ignored))

    def _layout(self, region: Rect, subject: _Subject, rng: Generator) -> list[tuple[Rect, _Subject]]:
        """Cut a region across its longer side, again and again, while another subject fits in it."""
        _, _, width, height = region
        sides = (width, height)
        along, across = (1, 0) if height > width else (0, 1)
        if subject.room[along] + _SMALLEST_TILE > sides[along]:
            return [(region, subject)]

        for _ in range(_SPLIT_ATTEMPTS):
            other = self._subject(rng)
            first, second = (subject, other) if rng.random() < 0.5 else (other, subject)
            earliest_cut = first.room[along]
            latest_cut = sides[along] - second.room[along]
            fits_across = other.room[across] / self._limits.context <= sides[across]
            if earliest_cut <= latest_cut and fits_across:
                before, after = _cut(region, along, int(rng.uniform(earliest_cut, latest_cut)))
                return self._layout(before, first, rng) + self._layout(after, second, rng)
        return [(region, subject)]

    def _subject(self, rng: Generator) -> _Subject:
        number = self._pick(rng)
        zoom = self._limits.zoom ** rng.uniform(-1, 1)
        objects = self._examples.xyxy[number]
        if not len(objects) or rng.random() < _BACKGROUND_TILE_SHARE:
            return _Subject(number, None, zoom, (_SMALLEST_TILE, _SMALLEST_TILE))

        classes = self._examples.classes[number]
        cumulative_weights = self._class_weights[classes].cumsum()
        chosen = cumulative_weights[:-1].searchsorted(rng.random() * cumulative_weights[-1])
        xyxy = objects[chosen].tolist()
        left, top, right, bottom = xyxy
        width = (right - left) * zoom * self._limits.context
        height = (bottom - top) * zoom * self._limits.context
        room = (max(width, _SMALLEST_TILE), max(height, _SMALLEST_TILE))
        return _Subject(number, xyxy, zoom, room)

    def _tile(self, subject: _Subject, size: Size, rng: Generator) -> Example:
        """The subject's picture, zoomed and shifted so that its object lies somewhere inside a tile of `size`."""
        example = self._examples[subject.number]
        tile_size = np.array(size)
        focus = _centre(subject.xyxy) if subject.xyxy else rng.random(2) * example.size
        zoomed_focus = focus * subject.zoom

        object_size = np.divide(subject.room, self._limits.context)
        slack = np.maximum(tile_size - object_size, 0.2 * tile_size)
        offset = (rng.random(2) - 0.5) * slack
        corner = tile_size / 2 + offset - zoomed_focus
        spare = tile_size - example.size * subject.zoom
        corner = corner.clip(np.minimum(spare, 0), np.maximum(spare, 0))  # slide to cover the tile, where it can
        matrix = self._affine(focus, corner + zoomed_focus, subject.zoom, 1, rng)
        return warped(example, matrix, size)

    def _affine(self, focus: Floats, place: Floats, zoom: float, amount: float, rng: Generator) -> Floats:
        """The matrix that zooms about `focus`, tilts by up to `amount` of the most, and puts `focus` at `place`."""
        stretch = self._limits.stretch ** rng.uniform(-0.5, 0.5)
        angle = np.radians(self._limits.tilt * rng.uniform(-amount, amount))
        cos, sin = np.cos(angle), np.sin(angle)
        rotation = np.array([[cos, -sin], [sin, cos]])
        linear = rotation * (zoom * stretch, zoom / stretch)
        return np.column_stack([linear, place - linear @ focus])


def preview(samples: Sequence[Sample], plan: Plan) -> list[Example]:
    """A few training pictures as the network meets them."""
    rng = np.random.default_rng(plan.seed)
    chosen = rng.permutation(len(samples))[:_PREVIEW_SOURCES]
    examples = Examples([samples[index] for index in chosen], plan, SILENT)
    augmenter = Augmenter(examples, plan)
    return [augmenter.draw(rng, SafeFlips(), 1.0) for _ in range(_PREVIEW_PICTURES)]


def _limits_for(plan: Plan) -> _Limits:
    if plan.card.task == "classifier":
        return _WHOLE_PHOTOS if plan.pretrained else _WHOLE_PICTURES
    return _SMALL_OBJECTS if plan.cell_width < _FINE_CELL else _LARGER_OBJECTS


def _picture_weights(classes: Sequence[NDArray[np.int64]], class_weights: Floats) -> Floats:
    """A picture is drawn as often as its rarest class deserves, and one with no object as often as is usual."""
    weights = np.array([class_weights[shown].max() if len(shown) else np.nan for shown in classes])
    usual = 1.0 if np.isnan(weights).all() else np.nanmedian(weights)
    weights = np.nan_to_num(weights, nan=usual)
    return np.minimum(weights, _MOST_OVERSAMPLING * usual)


def _centre(xyxy: list[float]) -> Floats:
    return np.add(xyxy[:2], xyxy[2:]) / 2


def _cut(region: Rect, axis: int, length: int) -> tuple[Rect, Rect]:
    """The first `length` pixels of a region along x (axis 0) or y (axis 1), and the rest of it."""
    x, y, width, height = region
    if axis == 0:
        return (x, y, length, height), (x + length, y, width - length, height)
    return (x, y, width, length), (x, y + length, width, height - length)
