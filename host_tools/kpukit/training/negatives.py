"""Negative examples, from which a model learns to stay quiet when none of its things is in view.

People photograph only what they want found, so their data seldom shows a wall, a covered lens or the rest of the world.
"""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Picture, Size, Xyxy
from kpukit.media.camera import PADDING
from kpukit.training.empty_scenes import ScenePainter, blank_scene
from kpukit.training.examples import Example, Examples
from kpukit.training.plan import Plan
from kpukit.training.transforms import saturated

MOST_OF_AN_OBJECT = 0.07  # the share of its box that a scrap may show

_BLANK_SHARE = 0.15  # of the negatives
_SURFACE_SHARE = 0.1  # and the rest are cluttered
_LETTERBOXED_SHARE = 0.3  # or the grey bars round a user's pictures would tell of an object
_USES_OF_A_SCENE = 4  # a cluttered scene takes 25 ms to paint, so each is shown several times, in other views
_MOST_SCENES = 500
_MOST_DECOYS = 16  # in a scene
_DECOY_COVER = 0.25  # the most of a scene that they may cover
_SCRAPS = 200
_SCRAP_ATTEMPTS = 12
_THUMBNAIL_SCALE = 0.25
_UNSEEN_SEED = 2**31  # past any that a run may have


class Negatives:
    """Draws negative examples at a plan's working size. Threads may share it, and timing changes nothing.

    Args:
        examples: The user's training pictures, from which scraps of background are cut.
        plan: Gives the size, the seed, and the number of negatives that the run will need.
    """

    def __init__(self, examples: Examples, plan: Plan) -> None:
        self._examples = examples
        self._plan = plan
        needed = plan.negative_share * plan.epochs * plan.epoch_pictures
        self._scene_count = min(1 + int(needed / _USES_OF_A_SCENE), _MOST_SCENES)
        classes = [] if plan.card.task == "detector" else [plan.nothing_class]
        self._classes = np.array(classes, np.int64)
        xyxy = np.concatenate(examples.xyxy)
        self._box_sizes = (xyxy[:, 2:] - xyxy[:, :2]) / plan.scale
        self._scene = cache(self._paint_scene)
        self._scrap = cache(self._cut_scrap)
        self._painter = ScenePainter(self._random_scrap)

    def draw(self, rng: Generator) -> Example:
        """One picture with no box, or for a classifier, of the class `nothing`."""
        kind = rng.random()
        if kind < _BLANK_SHARE:
            scene = self._shrunk(blank_scene(rng))
        elif kind < _BLANK_SHARE + _SURFACE_SHARE:
            scene = self._shrunk(self._painter.surface(rng))
        else:
            scene = self._scene(int(rng.integers(self._scene_count)))
            if rng.random() < 0.5:
                scene = _in_other_colours(scene, rng)
        picture = _view_of(scene, self._plan.working_size, rng)
        if rng.random() < _LETTERBOXED_SHARE:
            _add_bars(picture, rng)
        no_xyxy = np.zeros((0, 4), np.float32)
        return Example(picture, no_xyxy, self._classes, ignored=np.zeros(0, bool), generated=True)

    def _paint_scene(self, number: int) -> Picture:
        rng = np.random.default_rng((self._plan.seed, number))
        scene = self._painter.clutter(rng)
        for size in self._decoy_sizes(rng):
            self._painter.add_decoy(scene, rng, size)
        if self._plan.scale < _THUMBNAIL_SCALE:  # the whole scene would be only specks
            return self._shrunk(scene, zoom=rng.uniform(1, 3))
        return self._shrunk(scene)

    def _decoy_sizes(self, rng: Generator) -> NDArray[np.floating]:
        """The sizes of a few of the user's boxes, in camera pixels. A classifier has none."""
        if not len(self._box_sizes):
            return self._box_sizes
        sizes = rng.choice(self._box_sizes, _MOST_DECOYS)
        area_so_far = sizes.prod(axis=1).cumsum()
        return sizes[area_so_far <= _DECOY_COVER * FRAME_SIZE[0] * FRAME_SIZE[1]]

    def _shrunk(self, scene: Picture, zoom: float = 1) -> Picture:
        factor = self._plan.scale * zoom
        return np.asarray(cv2.resize(scene, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA))

    def _random_scrap(self, rng: Generator) -> Picture | None:
        return self._scrap(int(rng.integers(_SCRAPS)))

    def _cut_scrap(self, number: int) -> Picture | None:
        """A piece of the background of one of the user's pictures, at the camera's scale."""
        rng = np.random.default_rng((number, self._plan.seed, _SCRAPS))
        example = self._examples[int(rng.integers(len(self._examples)))]
        if self._plan.card.task == "detector":
            xyxy = example.xyxy
        else:  # a classifier's object is taken to fill the middle of its picture
            middle = np.concatenate([0.2 * example.size, 0.8 * example.size])
            xyxy = middle.reshape(1, 4)
        scrap = scrap_of(example.picture, xyxy, rng)
        if scrap is None:
            return None
        factor = 1 / self._plan.scale
        return np.asarray(cv2.resize(scrap, None, fx=factor, fy=factor))


def scrap_of(picture: Picture, xyxy: Xyxy, rng: Generator) -> Picture | None:
    """Cut a part from a picture that shows too little of any object to be one.

    Args:
        picture: RGB pixels.
        xyxy: The boxes of its objects.
        rng: Chooses the place.

    Returns:
        The part, or None if ever smaller tries all showed an object.
    """
    height, width = picture.shape[:2]
    size = np.array([width, height])
    top_left, bottom_right = xyxy[:, :2], xyxy[:, 2:]
    allowed_areas = MOST_OF_AN_OBJECT * (bottom_right - top_left).prod(axis=1)
    for attempt in range(_SCRAP_ATTEMPTS):
        extent = size * rng.uniform(0.5, 1, 2) * 0.85**attempt
        extent = np.ceil(extent).astype(int)
        start = rng.integers(size - extent + 1)
        end = start + extent
        overlap = np.minimum(bottom_right, end) - np.maximum(top_left, start)
        shown_areas = overlap.clip(0).prod(axis=1)
        if (shown_areas <= allowed_areas).all():
            (left, top), (right, bottom) = start, end
            return picture[top:bottom, left:right]
    return None


def empty_frames(count: int) -> Iterator[Picture]:
    """Camera frames that show no object and that no training has seen, always the same ones. One in five is blank."""
    rng = np.random.default_rng(_UNSEEN_SEED)
    painter = ScenePainter()
    for number in range(count):
        if number % (_USES_OF_A_SCENE + 1) == 0:
            scene = painter.clutter(rng)
            yield blank_scene(rng)
        else:
            yield _view_of(_in_other_colours(scene, rng), FRAME_SIZE, rng)


def _in_other_colours(scene: Picture, rng: Generator) -> Picture:
    saturation = rng.uniform(0.3, 1.2)
    shuffle = np.eye(3)[rng.permutation(3)]
    return saturated(scene, saturation, shuffle)


def _view_of(scene: Picture, size: Size, rng: Generator) -> Picture:
    """The scene turned any way up, zoomed and shifted."""
    quarter_turns = int(rng.integers(4))
    degrees = 90 * quarter_turns + rng.normal(0, 8)
    zoom = 1.5 ** rng.uniform(-1, 1)
    matrix = cv2.getRotationMatrix2D((0, 0), degrees, zoom)
    height, width = scene.shape[:2]
    focus = rng.normal(0.5, 0.15, 2) * (width, height)
    matrix[:, 2] = np.divide(size, 2) - matrix[:, :2] @ focus
    return np.asarray(cv2.warpAffine(scene, matrix, size, borderMode=cv2.BORDER_REFLECT))


def _add_bars(picture: Picture, rng: Generator) -> None:
    """Letterbox bars, at the sides as for an upright picture, or above and below as for a wide one."""
    lines = picture.swapaxes(0, 1) if rng.random() < 0.6 else picture
    thickness = 1 + int(len(lines) * rng.uniform(0, 0.25))
    lines[:thickness] = PADDING
    lines[-thickness:] = PADDING
