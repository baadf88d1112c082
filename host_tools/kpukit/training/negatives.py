"""Negative examples, from which a model learns to stay quiet when none of its things is in view.

People photograph only what they want found, so their data seldom shows a wall, a covered lens or the rest of the world.
"""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Picture, Size
from kpukit.media.camera import PADDING
from kpukit.training.empty_scenes import ScenePainter, blank_scene
from kpukit.training.examples import Example, Examples
from kpukit.training.plan import Plan

BLANK_SHARE, SURFACE_SHARE = 0.15, 0.1  # of the negatives; the rest are cluttered
LETTERBOXED_SHARE = 0.3  # or the grey bars round a user's pictures would tell of an object
USES_OF_A_SCENE = 4  # a cluttered scene takes 25 ms to paint, so each is shown several times, in other views
MOST_SCENES = 500
SCRAPS = 200
MOST_OF_AN_OBJECT = 0.07  # the share of its box that a scrap may show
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
        self._scale = plan.working_size[0] / plan.card.crop[2]  # the network's pixels to one of the camera's
        needed = plan.negative_share * plan.epochs * plan.epoch_pictures
        self._scene_count = min(1 + int(needed / USES_OF_A_SCENE), MOST_SCENES)
        self._classes = np.array([] if plan.card.task == "detector" else [plan.nothing_class], np.int64)
        self._scene = cache(self._paint_scene)
        self._scrap = cache(self._cut_scrap)
        self._painter = ScenePainter(lambda rng: self._scrap(int(rng.integers(SCRAPS))))

    def draw(self, rng: Generator) -> Example:
        """One picture with no box, or for a classifier, of the class `nothing`."""
        kind = rng.random()
        if kind < BLANK_SHARE:
            scene = self._shrunk(blank_scene(rng))
        elif kind < BLANK_SHARE + SURFACE_SHARE:
            scene = self._shrunk(self._painter.surface(rng))
        else:
            scene = self._scene(int(rng.integers(self._scene_count)))
            scene = _in_other_colours(scene, rng) if rng.random() < 0.5 else scene
        picture = _view_of(scene, self._plan.working_size, rng)
        if rng.random() < LETTERBOXED_SHARE:
            _add_bars(picture, rng)
        return Example(picture, np.zeros((0, 4), np.float32), self._classes, np.zeros(0, bool), generated=True)

    def _paint_scene(self, number: int) -> Picture:
        rng = np.random.default_rng((self._plan.seed, number))
        scene = self._painter.clutter(rng)
        close_up = rng.uniform(1, 3) if self._scale < 0.25 else 1  # or a thumbnail would show only specks
        return self._shrunk(scene, close_up)

    def _shrunk(self, scene: Picture, zoom: float = 1) -> Picture:
        factor = self._scale * zoom
        return np.asarray(cv2.resize(scene, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA))

    def _cut_scrap(self, number: int) -> Picture | None:
        rng = np.random.default_rng((number, self._plan.seed, SCRAPS))
        example = self._examples[int(rng.integers(len(self._examples.boxes)))]
        if self._plan.card.task == "detector":
            objects = example.boxes
        else:  # a classifier's object is taken to fill the middle of its picture
            objects = np.concatenate([0.2 * example.size, 0.8 * example.size])[None]
        scrap = scrap_of(example.picture, objects, rng)
        return None if scrap is None else np.asarray(cv2.resize(scrap, None, fx=1 / self._scale, fy=1 / self._scale))


def scrap_of(picture: Picture, boxes: NDArray[np.floating], rng: Generator) -> Picture | None:
    """Cut a part from a picture that shows too little of any object to be one.

    Args:
        picture: RGB pixels.
        boxes: Its objects, as rows of x1, y1, x2, y2.
        rng: Chooses the place.

    Returns:
        The part, or None if ever smaller tries all showed an object.
    """
    size = np.array(picture.shape[1::-1])
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for attempt in range(12):
        extent = np.ceil(size * rng.uniform(0.5, 1, 2) * 0.85**attempt).astype(int)
        start = rng.integers(size - extent + 1)
        end = start + extent
        overlap = np.minimum(boxes[:, 2:], end) - np.maximum(boxes[:, :2], start)
        if (overlap.clip(0).prod(1) <= MOST_OF_AN_OBJECT * areas).all():
            return picture[start[1] : end[1], start[0] : end[0]]
    return None


def empty_frames(count: int) -> Iterator[Picture]:
    """Camera frames that show no object and that no training has seen, always the same ones. One in five is blank."""
    rng = np.random.default_rng(_UNSEEN_SEED)
    painter = ScenePainter()
    for number in range(count):
        if number % (USES_OF_A_SCENE + 1) == 0:
            scene = painter.clutter(rng)
            yield blank_scene(rng)
        else:
            yield _view_of(_in_other_colours(scene, rng), FRAME_SIZE, rng)


def _in_other_colours(scene: Picture, rng: Generator) -> Picture:
    saturation = rng.uniform(0.3, 1.2)
    shuffle = np.eye(3)[rng.permutation(3)]
    return np.asarray(cv2.transform(scene, saturation * shuffle + (1 - saturation) / 3))


def _view_of(scene: Picture, size: Size, rng: Generator) -> Picture:
    """The scene turned any way up, zoomed and shifted."""
    degrees = 90 * int(rng.integers(4)) + rng.normal(0, 8)
    placing = cv2.getRotationMatrix2D((0, 0), degrees, 1.5 ** rng.uniform(-1, 1))
    focus = rng.normal(0.5, 0.15, 2) * scene.shape[1::-1]
    placing[:, 2] = np.divide(size, 2) - placing[:, :2] @ focus
    return np.asarray(cv2.warpAffine(scene, placing, size, borderMode=cv2.BORDER_REFLECT))


def _add_bars(picture: Picture, rng: Generator) -> None:
    """Letterbox bars, at the sides as for an upright picture, or above and below as for a wide one."""
    lines = picture.swapaxes(0, 1) if rng.random() < 0.6 else picture
    thickness = 1 + int(len(lines) * rng.uniform(0, 0.25))
    lines[:thickness] = lines[-thickness:] = PADDING
