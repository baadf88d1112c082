"""Makes each training picture anew from the examples: placed, zoomed, flipped where safe, and badly photographed."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from kpukit.core.geometry import Floats, Picture, Size
from kpukit.core.progress import SILENT
from kpukit.data.dataset import Sample
from kpukit.media.camera import PADDING, blurred, exposed, noisy
from kpukit.training.examples import Example, Examples
from kpukit.training.negatives import Negatives
from kpukit.training.plan import Plan
from kpukit.training.symmetry import SafeFlips

SMALLEST_TILE = 60  # pixels
VISIBLE = 0.45  # a box with less than this showing is neither object nor background


class _Style(NamedTuple):
    """How far pictures are changed."""

    zoom: float  # in or out
    tilt: float  # degrees
    stretch: float
    mosaics: float = 0  # their share of the pictures
    context: float = 1  # a tile is at least this many times its object's size


SMALL_OBJECTS = _Style(1.3, 3, 1.1, 0.9, 2)  # they would vanish, and their boxes loosen, with more
LARGER_OBJECTS = _Style(1.6, 7, 1.2, 0.7, 1.5)
WHOLE_PICTURES = _Style(1.2, 12, 1.1)

Region = tuple[int, int, int, int]  # x, y, width, height


class _Subject(NamedTuple):
    """An example, the box of it to show (None for a patch of anything), its zoom, and the room that it then needs."""

    number: int
    box: list[float] | None
    zoom: float
    room: tuple[float, float]


class Augmenter:
    def __init__(self, examples: Examples, plan: Plan) -> None:
        self._examples = examples
        self._negatives = Negatives(examples, plan)
        self._negative_share = plan.negative_share
        self._size = plan.working_size
        self._detector = plan.card.task == "detector"
        objects = SMALL_OBJECTS if plan.working_size[0] < 12 * plan.grid[0] else LARGER_OBJECTS
        self._style = objects if self._detector else WHOLE_PICTURES
        self._rarity = np.maximum(np.bincount(np.concatenate(examples.classes), minlength=1), 1.0) ** -0.5
        # A picture is drawn as often as its rarest class deserves, within bounds that keep a stray label harmless.
        odds = np.array([self._rarity[c].max() if len(c) else np.nan for c in examples.classes])
        usual = np.nanmedian(odds) if any(map(len, examples.classes)) else 1.0
        odds = np.clip(np.nan_to_num(odds, nan=usual), None, 4 * usual)
        self._ladder = np.cumsum(odds)[:-1] / odds.sum()

    def draw(self, rng: np.random.Generator, flips: SafeFlips, strength: float) -> Example:
        """One picture. `strength` runs from 1 down to near 0, as training ends on pictures like the real ones."""
        if rng.random() < self._negative_share:
            negative = self._negatives.draw(rng)
            return negative._replace(picture=_photographed(negative.picture, rng, 1.0))
        return self._draw(rng, flips, strength, flips.sideways and rng.random() < 0.5)

    def probe(self, rng: np.random.Generator, sideways: bool) -> Example:
        """One picture that is not flipped, or one that surely lies on its side."""
        return self._draw(rng, SafeFlips(), 1.0, sideways)

    def _draw(self, rng: np.random.Generator, flips: SafeFlips, strength: float, sideways: bool) -> Example:
        size = self._size[::-1] if sideways else self._size
        if rng.random() < self._style.mosaics * strength:
            scene = self._mosaic(size, rng, flips)
        else:
            place = self._whole if self._detector else self._turned
            scene = _flipped(place(self._examples[self._pick(rng)], size, rng, strength), rng, flips)
        scene = scene.transposed() if sideways else scene
        return scene._replace(picture=_photographed(scene.picture, rng, strength))

    def _pick(self, rng: np.random.Generator) -> int:
        return int(self._ladder.searchsorted(rng.random()))

    def _whole(self, example: Example, size: Size, rng: np.random.Generator, strength: float) -> Example:
        zoom = self._style.zoom ** (rng.uniform(-1, 1) * (0.4 + 0.6 * strength))
        place = size * (0.5 + rng.uniform(-0.15, 0.15, 2) * (0.4 + 0.6 * strength))
        return _warped(example, self._transform(example.size / 2, place, zoom, strength, rng), size)

    def _turned(self, example: Example, size: Size, rng: np.random.Generator, strength: float) -> Example:
        amount = 0.5 + 0.5 * strength
        place = size * (0.5 + rng.uniform(-0.08, 0.08, 2) * amount)
        matrix = self._transform(
            example.size / 2, place, self._style.zoom ** (rng.uniform(-1, 1) * amount), amount, rng
        )
        # Reflecting the border would show a mirror image of the object.
        picture = cv2.warpAffine(example.picture, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        if rng.random() < 0.25 * strength:
            width, height = (size * rng.uniform(0.1, 0.35, 2)).astype(int)
            x, y = rng.integers(np.subtract(size, (width, height)))
            picture[y : y + height, x : x + width] = rng.integers(256)
        return example._replace(picture=np.asarray(picture))

    def _mosaic(self, size: Size, rng: np.random.Generator, flips: SafeFlips) -> Example:
        """Tiles cut round objects, as small as those allow, so that a step's arithmetic is not spent on sky."""
        canvas = np.empty((size[1], size[0], 3), np.uint8)
        tiles = []
        for (x, y, width, height), subject in self._tiles((0, 0, *size), self._subject(rng), rng):
            tile = _flipped(self._tile(subject, (width, height), rng), rng, flips)
            canvas[y : y + height, x : x + width] = tile.picture
            tiles.append((tile.boxes + np.array((x, y, x, y), np.float32), tile.classes, tile.ignored))
        boxes, classes, ignored = map(np.concatenate, zip(*tiles, strict=True))
        return Example(canvas, boxes, classes, ignored)

    def _tile(self, subject: _Subject, size: Size, rng: np.random.Generator) -> Example:
        example, tile = self._examples[subject.number], np.array(size)
        focus = np.add(subject.box[:2], subject.box[2:]) / 2 if subject.box else rng.random(2) * example.size
        slack = np.maximum(tile - np.divide(subject.room, self._style.context), 0.2 * tile)
        corner = tile / 2 + (rng.random(2) - 0.5) * slack - focus * subject.zoom
        spare = tile - example.size * subject.zoom
        corner = corner.clip(np.minimum(spare, 0), np.maximum(spare, 0))  # slide to cover the tile, where it can
        return _warped(example, self._transform(focus, corner + focus * subject.zoom, subject.zoom, 1, rng), size)

    def _tiles(self, region: Region, subject: _Subject, rng: np.random.Generator) -> list[tuple[Region, _Subject]]:
        x, y, width, height = region
        axis = int(height > width)
        length = (width, height)[axis]
        for _ in range(2 * (subject.room[axis] + SMALLEST_TILE <= length)):
            other = self._subject(rng)
            first, second = (subject, other) if rng.random() < 0.5 else (other, subject)
            low, high = first.room[axis], length - second.room[axis]
            if low <= high and other.room[1 - axis] / self._style.context <= (width, height)[1 - axis]:
                cut = int(rng.uniform(low, high))
                before = (x, y, width, cut) if axis else (x, y, cut, height)
                after = (x, y + cut, width, height - cut) if axis else (x + cut, y, width - cut, height)
                return self._tiles(before, first, rng) + self._tiles(after, second, rng)
        return [(region, subject)]

    def _subject(self, rng: np.random.Generator) -> _Subject:
        number, zoom = self._pick(rng), self._style.zoom ** rng.uniform(-1, 1)
        boxes = self._examples.boxes[number]
        if not len(boxes) or rng.random() < 0.1:  # background must be learnt too
            return _Subject(number, None, zoom, (SMALLEST_TILE, SMALLEST_TILE))
        odds = self._rarity[self._examples.classes[number]].cumsum()
        x1, y1, x2, y2 = box = boxes[odds[:-1].searchsorted(rng.random() * odds[-1])].tolist()
        width, height = (max(side * zoom * self._style.context, SMALLEST_TILE) for side in (x2 - x1, y2 - y1))
        return _Subject(number, box, zoom, (width, height))

    def _transform(self, focus: Floats, place: Floats, zoom: float, amount: float, rng: np.random.Generator) -> Floats:
        """The affine map that zooms about `focus`, tilts by up to `amount` of the most, and puts it at `place`."""
        stretch = self._style.stretch ** rng.uniform(-0.5, 0.5)
        angle = np.radians(self._style.tilt * rng.uniform(-amount, amount))
        cos, sin = np.cos(angle), np.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * (zoom * stretch, zoom / stretch)
        return np.column_stack([linear, place - linear @ focus])


def preview(samples: Sequence[Sample], plan: Plan) -> list[Example]:
    """A few training pictures as the network meets them."""
    rng = np.random.default_rng(plan.seed)
    augmenter = Augmenter(Examples([samples[i] for i in rng.permutation(len(samples))[:48]], plan, SILENT), plan)
    return [augmenter.draw(rng, SafeFlips(), 1.0) for _ in range(8)]


def _flipped(example: Example, rng: np.random.Generator, flips: SafeFlips) -> Example:
    """Flip at random where that is safe. In a mirror, an object of a handed class is taught as a box with no class."""
    if flips.mirrored and rng.random() < 0.5:
        safe = [label in flips.mirrored for label in example.classes.tolist()]
        if 2 * sum(safe) >= len(safe):
            example = example.flipped(0)._replace(classes=np.where(safe, example.classes, -1))
    if flips.upside_down and rng.random() < 0.5:
        example = example.flipped(1)
    return example


def _warped(example: Example, matrix: Floats, size: Size) -> Example:
    linear, shift = matrix[:, :2], matrix[:, 2]
    # Boxes measure from a pixel's corner, and OpenCV from its centre.
    for_pixels = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
    picture = cv2.warpAffine(example.picture, for_pixels, size, borderValue=(PADDING,) * 3)
    centres = (example.boxes[:, :2] + example.boxes[:, 2:]) / 2 @ linear.T + shift
    # A tilted object's extent, taking it as an ellipse: the box round its tilted box would be too loose.
    halves = np.sqrt(np.square((example.boxes[:, 2:] - example.boxes[:, :2]) / 2) @ np.square(linear.T))
    low, high = np.clip(centres - halves, 0, size), np.clip(centres + halves, 0, size)
    showing = ((high - low) / (2 * halves)).prod(1)
    kept = showing > 0.15
    ignored = example.ignored | (showing < VISIBLE) | ((high - low).min(1) < 2)
    boxes = np.concatenate([low, high], 1).astype(np.float32)
    return Example(np.asarray(picture), boxes[kept], example.classes[kept], ignored[kept])


def _photographed(picture: Picture, rng: np.random.Generator, strength: float) -> Picture:
    """Vary light, white balance, focus and noise. Hue is left alone, since it may be all that parts two classes."""
    often = 0.5 + 0.5 * strength
    if rng.random() < 0.5 * often:
        saturation = rng.uniform(0.7, 1.25)
        picture = np.asarray(cv2.transform(picture, saturation * np.eye(3) + (1 - saturation) / 3))
    if rng.random() < 0.15 * often:
        picture = blurred(picture, rng.uniform(0.3, 1) * max(picture.shape[1] / 240, 0.7))
    elif rng.random() < 0.3:  # warping softens every picture, so a sharp one would otherwise be new to the network
        amount = rng.uniform(0.3, 1.5)
        picture = np.asarray(cv2.addWeighted(picture, 1 + amount, cv2.GaussianBlur(picture, (3, 3), 0), -amount, 0))
    light = rng.uniform(0.35, 0.8) if rng.random() < 0.12 * often else rng.uniform(0.8, 1.2)
    picture = exposed(picture, light * rng.uniform(0.94, 1.06, 3), 1.2 ** rng.uniform(-1, 1), rng.uniform(-8, 8))
    if rng.random() < 0.25 * often:
        picture = noisy(picture, rng.uniform(1, 10) * min(light, 1), rng)
    return picture
