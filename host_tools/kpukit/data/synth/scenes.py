"""One labelled scene: printed cards held or stood before a cheap camera. Cards are never mirrored."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import Picture
from kpukit.data.synth.backdrop import HEIGHT, WIDTH, anywhere, backdrop, colour, decoy, smooth_noise
from kpukit.data.synth.cards import Deck, Face

SMALLEST, LARGEST = 26, 180  # pixels along the longer side
_CARD_COUNTS = (0.1, 0.25, 0.3, 0.22, 0.13)  # how often a scene has 0, 1, 2, 3 and 4 cards
_SKIN = np.array([(241, 194, 167), (88, 56, 40)])
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)

Matrix = NDArray[np.float64]  # from fractions of a card to pixels of the frame


class Scene(NamedTuple):
    picture: Picture
    boxes: NDArray[np.float32]  # x1, y1, x2, y2
    classes: NDArray[np.int64]  # positions in the deck


def scene(
    deck: Deck,
    rng: Generator,
    photographs: Sequence[Picture] = (),
    turn: float = 20,
    cards: int | None = None,
    smallest: float = SMALLEST,
) -> Scene:
    """A 320x240 scene with up to `cards` cards (by default none to four), each turned by at most `turn` degrees."""
    classes = list(deck.values())

    def pick() -> tuple[int, Face]:
        index = int(rng.integers(len(classes)))
        return index, classes[index][rng.integers(len(classes[index]))]

    def side() -> float:
        return smallest * (LARGEST / smallest) ** rng.random()

    picture = backdrop(rng, photographs)
    for _ in range(rng.integers(4)):
        decoy(picture, rng, pick()[1].colours)
    if rng.random() < 0.25:  # blank paper and fingers are not cards
        blank = _pose(rng, pick()[1], side(), turn)
        _paper(picture, rng, blank)
        _occlude(picture, rng, blank)
    placed: list[tuple[int, Face, Matrix, NDArray[np.float32]]] = []
    for _ in range(rng.choice(len(_CARD_COUNTS), p=_CARD_COUNTS) if cards is None else cards):
        index, face = pick()
        if found := _free_place(rng, face, side(), turn, [box for *_, box in placed]):
            placed.append((index, face, *found))
    placed.sort(key=lambda card: -_area(card[3]))  # so that the thumb on a large card hides no small one
    for _, _, pose, _ in placed:  # all paper first, so that it hides no card
        if rng.random() < 0.6:
            _paper(picture, rng, pose)
    for _, face, pose, _ in placed:
        _print(picture, rng, face, pose)
        if rng.random() < 0.3:
            _occlude(picture, rng, pose)
    boxes = np.array([box for *_, box in placed], np.float32).reshape(-1, 4)
    return Scene(_photographed(picture, rng), boxes, np.array([index for index, *_ in placed], np.int64))


def _pose(rng: Generator, face: Face, side: float, turn: float) -> Matrix:
    """A card somewhere in the frame: leaning, turned to one side, rolled, and seen through a lens."""
    height, width = face.levels[0].shape[:2]
    corners = (_SQUARE - 0.5) * (width, height) / max(width, height)
    roll = np.radians(rng.triangular(-turn, 0, turn) if 0 < turn < 90 else rng.uniform(-turn, turn))
    tilt = cv2.Rodrigues(np.array([rng.triangular(-0.6, 0, 0.6), rng.triangular(-0.8, 0, 0.8), 0]))[0]
    points = corners @ (cv2.Rodrigues(np.array([0, 0, roll]))[0] @ tilt)[:, :2].T
    seen = points[:, :2] / (1 + points[:, 2:] * side / WIDTH) * side + anywhere(rng)
    return np.asarray(cv2.getPerspectiveTransform(_SQUARE, seen.astype(np.float32)), np.float64)


def _project(points: NDArray[np.floating], pose: Matrix) -> NDArray[np.float32]:
    return np.asarray(cv2.perspectiveTransform(points[None].astype(np.float32), pose)[0], np.float32)


def _free_place(
    rng: Generator, face: Face, side: float, turn: float, taken: list[NDArray[np.float32]]
) -> tuple[Matrix, NDArray[np.float32]] | None:
    """A pose, and its box, that is nearly all inside the frame and hardly covers another card."""
    for _ in range(20):
        pose = _pose(rng, face, side, turn)
        outline = _project(face.outline, pose)
        whole = np.concatenate([outline.min(axis=0), outline.max(axis=0)])
        box = whole.clip(0, (WIDTH, HEIGHT) * 2).astype(np.float32)
        if _area(box) > 0.8 * _area(whole) and not any(_overlap(box, other) for other in taken):
            return pose, box
    return None


def _area(box: NDArray[np.float32]) -> float:
    return float(max(box[2] - box[0], 0) * max(box[3] - box[1], 0))


def _overlap(one: NDArray[np.float32], other: NDArray[np.float32]) -> bool:
    common = np.concatenate([np.maximum(one[:2], other[:2]), np.minimum(one[2:], other[2:])])
    return _area(common) > 0.1 * min(_area(one), _area(other))


def _paper(picture: Picture, rng: Generator, pose: Matrix) -> None:
    """The white margin that scissors leave, and its shadow."""
    margins = rng.uniform(0.02, rng.choice([0.15, 0.15, 0.5]), (2, 2))
    corners = _project(np.where(_SQUARE, 1 + margins[0], -margins[1]), pose)
    white = rng.uniform(185, 255)
    if rng.random() < 0.4:
        cv2.fillConvexPoly(picture, (corners + rng.normal(0, 2, 2)).astype(np.int32), (60, 60, 60), cv2.LINE_AA)
    cv2.fillConvexPoly(picture, corners.astype(np.int32), (white,) * 3, cv2.LINE_AA)


def _print(picture: Picture, rng: Generator, face: Face, pose: Matrix) -> None:
    """Draw the card as a printer and a lamp render it: weaker colours, greyer blacks, duller whites."""
    corners = _project(_SQUARE, pose)
    x1, y1 = np.floor(corners.min(axis=0)).clip(0).astype(int)
    x2, y2 = np.ceil(corners.max(axis=0)).clip(0, (WIDTH, HEIGHT)).astype(int)
    side = np.ptp(corners, axis=0).max()
    level = next((level for level in reversed(face.levels) if max(level.shape[:2]) >= 0.8 * side), face.levels[0])
    height, width = level.shape[:2]
    from_level = np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])
    to_patch = np.array([[1, 0, -x1 - 0.5], [0, 1, -y1 - 0.5], [0, 0, 1]])
    card = cv2.warpPerspective(level, to_patch @ pose @ from_level, (x2 - x1, y2 - y1))
    saturation, black, white = rng.uniform(0.6, 1.1), rng.uniform(0, 0.2), rng.uniform(0.72, 1.05)
    inks = (saturation * np.eye(3) + (1 - saturation) / 3) * (white - black)
    printed = cv2.transform(card, np.column_stack([inks, np.full(3, black)]))
    patch = picture[y1:y2, x1:x2]
    behind = cv2.multiply(patch, cv2.cvtColor(255 - card[..., 3], cv2.COLOR_GRAY2RGB), scale=1 / 255)
    patch[:] = cv2.add(behind, printed)


def _occlude(picture: Picture, rng: Generator, pose: Matrix) -> None:
    """A thumb, or something else, over one edge of the card. It never reaches the middle."""
    angle = rng.uniform(0, 2 * np.pi)
    outward = np.array([np.cos(angle), np.sin(angle)])
    outward /= np.abs(outward).max()
    tip, base = _project(0.5 + outward * [[rng.uniform(0.36, 0.5)], [rng.uniform(0.7, 1)]], pose)
    thickness = np.ptp(_project(_SQUARE, pose), axis=0).min() * rng.uniform(0.1, 0.24)
    tone = (_SKIN[0] + rng.random() * (_SKIN[1] - _SKIN[0])).tolist() if rng.random() < 0.7 else colour(rng)
    cv2.line(picture, tip.astype(int).tolist(), base.astype(int).tolist(), tone, int(thickness) + 1, cv2.LINE_AA)


def _photographed(picture: Picture, rng: Generator) -> Picture:
    """Uneven light, a wrong white balance and exposure, blur and sensor noise."""
    light = smooth_noise(rng, *rng.integers((2, 2, 110), (6, 6, 240)).tolist())
    lit = cv2.multiply(picture, cv2.cvtColor(light, cv2.COLOR_GRAY2RGB), scale=1 / float(light[::8, ::8].mean()))
    gains = rng.triangular(0.4, 1, 1.3) * rng.triangular(0.82, 1, 1.18, 3)
    curve = (np.linspace(0, 1, 256)[:, None] * gains).clip(0, 1) ** np.exp(rng.normal(0, 0.15))
    haze = rng.uniform(0, 25)
    seen = cv2.LUT(lit, (haze + curve * (255 - haze)).astype(np.uint8)[None])
    if rng.random() < 0.2:  # a moving hand or robot
        seen = cv2.blur(seen, rng.permutation([int(rng.choice([3, 5])), 1]).tolist())
    seen = cv2.GaussianBlur(seen, (5, 5), rng.triangular(0.3, 0.4, 1.4))
    noise = np.frombuffer(rng.bytes(seen.size), np.uint8).reshape(seen.shape)
    strength = rng.triangular(0, 0.02, 0.14)
    return np.asarray(cv2.addWeighted(seen, 1, noise, strength, -127.5 * strength))
