"""One labelled scene: printed signs held or stood before a cheap camera. Signs are never mirrored.

A seed must always give the same pixels, so the order of the random draws matters here.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE, Floats, Picture, clip_boxes
from kpukit.data.synth.artwork import Artwork, ArtworkByClass
from kpukit.data.synth.backdrop import WIDTH, anywhere, backdrop, colour, draw_decoy, smooth_noise

# Pixels along a sign's longer side.
SMALLEST = 26
LARGEST = 180

_SIGN_COUNT_CHANCES = (0.1, 0.25, 0.3, 0.22, 0.13)  # how often a scene has 0, 1, 2, 3 and 4 signs
_PLACING_TRIES = 20
_LEAST_IN_FRAME = 0.8  # of a sign's box
_MOST_COVERED = 0.1
_LIGHT_SKIN = np.array([241, 194, 167])
_DARK_SKIN = np.array([88, 56, 40])
_SHADOW = (60, 60, 60)
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)

Homography = NDArray[np.float64]  # from fractions of a sign to pixels of the frame


class Scene(NamedTuple):
    """A drawn frame and its labels.

    Attributes:
        picture: Of the camera's size.
        xyxy: The box of each sign.
        classes: The class of each, as its place among the artwork's classes.
    """

    picture: Picture
    xyxy: NDArray[np.float32]
    classes: NDArray[np.int64]


class _PlacedSign(NamedTuple):
    label: int
    artwork: Artwork
    pose: Homography
    xyxy: Floats


def draw_scene(
    by_class: ArtworkByClass,
    rng: Generator,
    photographs: Sequence[Picture] = (),
    turn: float = 20,
    signs: int | None = None,
    smallest: float = SMALLEST,
) -> Scene:
    """Draw a scene with signs in it.

    Args:
        by_class: The pictures of the signs.
        rng: Makes every choice.
        photographs: Backgrounds to choose from. With none, the background is drawn.
        turn: The most degrees that a sign is turned.
        signs: How many signs to try to place. By default it is from none to four.
        smallest: How many pixels long the farthest signs are.

    Returns:
        The scene.
    """
    classes = list(by_class.values())

    def random_artwork() -> tuple[int, Artwork]:
        label = int(rng.integers(len(classes)))
        choices = classes[label]
        return label, choices[rng.integers(len(choices))]

    def random_length() -> float:
        return smallest * (LARGEST / smallest) ** rng.random()

    picture = backdrop(rng, photographs)
    for _ in range(rng.integers(4)):
        _, artwork = random_artwork()
        draw_decoy(picture, rng, artwork.colours)
    if rng.random() < 0.25:  # blank paper and fingers are not signs
        _, artwork = random_artwork()
        blank = _random_pose(rng, artwork, random_length(), turn)
        _draw_paper(picture, rng, blank)
        _draw_thumb(picture, rng, blank)

    if signs is None:
        signs = rng.choice(len(_SIGN_COUNT_CHANCES), p=_SIGN_COUNT_CHANCES)
    placed: list[_PlacedSign] = []
    for _ in range(signs):
        label, artwork = random_artwork()
        place = _free_place(rng, artwork, random_length(), turn, placed)
        if place:
            placed.append(_PlacedSign(label, artwork, *place))
    placed.sort(key=lambda sign: -_area(sign.xyxy))  # so that the thumb on a large sign hides no small one
    _draw_signs(picture, rng, placed)

    xyxy = np.array([sign.xyxy for sign in placed], np.float32).reshape(-1, 4)
    labels = np.array([sign.label for sign in placed], np.int64)
    return Scene(_photographed(picture, rng), xyxy, labels)


def _random_pose(rng: Generator, artwork: Artwork, length: float, turn: float) -> Homography:
    """A sign somewhere in the frame: leaning, turned to one side, rolled, and seen through a lens."""
    height, width = artwork.mipmaps[0].shape[:2]
    flat = (_UNIT_SQUARE - 0.5) * (width, height) / max(width, height)
    mostly_upright = 0 < turn < 90
    degrees = rng.triangular(-turn, 0, turn) if mostly_upright else rng.uniform(-turn, turn)
    pitch = rng.triangular(-0.6, 0, 0.6)
    yaw = rng.triangular(-0.8, 0, 0.8)

    tilt, _ = cv2.Rodrigues(np.array([pitch, yaw, 0]))
    roll, _ = cv2.Rodrigues(np.array([0, 0, np.radians(degrees)]))
    rotation = roll @ tilt
    in_space = flat @ rotation[:, :2].T
    distance = 1 + in_space[:, 2:] * length / WIDTH
    in_frame = in_space[:, :2] / distance * length + anywhere(rng)
    pose = cv2.getPerspectiveTransform(_UNIT_SQUARE, in_frame.astype(np.float32))
    return np.asarray(pose, np.float64)


def _project(points: Floats, pose: Homography) -> NDArray[np.float32]:
    projected = cv2.perspectiveTransform(points[None].astype(np.float32), pose)
    return np.asarray(projected[0], np.float32)


def _free_place(
    rng: Generator, artwork: Artwork, length: float, turn: float, placed: list[_PlacedSign]
) -> tuple[Homography, Floats] | None:
    """A pose, and its box, that is nearly all inside the frame and hardly covers another sign."""
    for _ in range(_PLACING_TRIES):
        pose = _random_pose(rng, artwork, length, turn)
        outline = _project(artwork.outline, pose)
        whole = np.concatenate([outline.min(axis=0), outline.max(axis=0)])
        xyxy = clip_boxes(whole, FRAME_SIZE).astype(np.float32)
        in_frame = _area(xyxy) > _LEAST_IN_FRAME * _area(whole)
        if in_frame and not any(_covers(xyxy, sign.xyxy) for sign in placed):
            return pose, xyxy
    return None


def _area(xyxy: Floats) -> float:
    x1, y1, x2, y2 = xyxy
    return float(max(x2 - x1, 0) * max(y2 - y1, 0))


def _covers(one: Floats, other: Floats) -> bool:
    top_left = np.maximum(one[:2], other[:2])
    bottom_right = np.minimum(one[2:], other[2:])
    shared = _area(np.concatenate([top_left, bottom_right]))
    return shared > _MOST_COVERED * min(_area(one), _area(other))


def _draw_signs(picture: Picture, rng: Generator, placed: list[_PlacedSign]) -> None:
    for sign in placed:  # all paper first, so that it hides no sign
        if rng.random() < 0.6:
            _draw_paper(picture, rng, sign.pose)
    for sign in placed:
        _draw_artwork(picture, rng, sign.artwork, sign.pose)
        if rng.random() < 0.3:
            _draw_thumb(picture, rng, sign.pose)


def _draw_paper(picture: Picture, rng: Generator, pose: Homography) -> None:
    """The white margin that scissors leave, and its shadow."""
    widest = rng.choice([0.15, 0.15, 0.5])
    after, before = rng.uniform(0.02, widest, (2, 2))
    corners = _project(np.where(_UNIT_SQUARE, 1 + after, -before), pose)
    white = rng.uniform(185, 255)
    if rng.random() < 0.4:
        shadow = corners + rng.normal(0, 2, 2)
        cv2.fillConvexPoly(picture, shadow.astype(np.int32), _SHADOW, cv2.LINE_AA)
    cv2.fillConvexPoly(picture, corners.astype(np.int32), (white, white, white), cv2.LINE_AA)


def _draw_artwork(picture: Picture, rng: Generator, artwork: Artwork, pose: Homography) -> None:
    corners = _project(_UNIT_SQUARE, pose)
    x1, y1 = np.floor(corners.min(axis=0)).clip(0).astype(int)
    x2, y2 = np.ceil(corners.max(axis=0)).clip(0, FRAME_SIZE).astype(int)
    mipmap = _mipmap_for(artwork, length=np.ptp(corners, axis=0).max())

    height, width = mipmap.shape[:2]
    to_fractions = np.array(
        [
            [1 / width, 0, 0.5 / width],
            [0, 1 / height, 0.5 / height],
            [0, 0, 1],
        ]
    )
    to_patch = np.array(
        [
            [1, 0, -x1 - 0.5],
            [0, 1, -y1 - 0.5],
            [0, 0, 1],
        ]
    )
    warped = cv2.warpPerspective(mipmap, to_patch @ pose @ to_fractions, (x2 - x1, y2 - y1))
    printed = cv2.transform(warped, _printing_matrix(rng))

    patch = picture[y1:y2, x1:x2]
    transparency = cv2.cvtColor(255 - warped[..., 3], cv2.COLOR_GRAY2RGB)
    behind = cv2.multiply(patch, transparency, scale=1 / 255)
    patch[:] = cv2.add(behind, printed)


def _mipmap_for(artwork: Artwork, length: float) -> NDArray[np.uint8]:
    """The smallest that is sharp enough for a sign of this many pixels."""
    for mipmap in reversed(artwork.mipmaps):
        if max(mipmap.shape[:2]) >= 0.8 * length:
            return mipmap
    return artwork.mipmaps[0]


def _printing_matrix(rng: Generator) -> Floats:
    """From RGBA to RGB as a printer and a lamp render it: weaker colours, greyer blacks, duller whites."""
    saturation = rng.uniform(0.6, 1.1)
    black = rng.uniform(0, 0.2)
    white = rng.uniform(0.72, 1.05)
    desaturation = saturation * np.eye(3) + (1 - saturation) / 3
    return np.column_stack([desaturation * (white - black), np.full(3, black)])


def _draw_thumb(picture: Picture, rng: Generator, pose: Homography) -> None:
    """A thumb, or something else, over one edge of the sign. It never reaches the middle."""
    angle = rng.uniform(0, 2 * np.pi)
    outward = np.array([np.cos(angle), np.sin(angle)])
    outward /= np.abs(outward).max()
    tip = 0.5 + outward * rng.uniform(0.36, 0.5)
    base = 0.5 + outward * rng.uniform(0.7, 1)
    start, end = _project(np.array([tip, base]), pose).astype(int).tolist()

    shorter_side = np.ptp(_project(_UNIT_SQUARE, pose), axis=0).min()
    thickness = int(shorter_side * rng.uniform(0.1, 0.24)) + 1
    if rng.random() < 0.7:
        skin = _LIGHT_SKIN + rng.random() * (_DARK_SKIN - _LIGHT_SKIN)
        tone = tuple(skin.tolist())
    else:
        tone = colour(rng)
    cv2.line(picture, start, end, tone, thickness, cv2.LINE_AA)


def _photographed(picture: Picture, rng: Generator) -> Picture:
    """The scene as a cheap camera sees it."""
    picture = _unevenly_lit(picture, rng)
    picture = _badly_exposed(picture, rng)
    picture = _shaken_and_defocused(picture, rng)
    return _with_sensor_noise(picture, rng)


def _unevenly_lit(picture: Picture, rng: Generator) -> Picture:
    columns, rows, darkest = rng.integers((2, 2, 110), (6, 6, 240)).tolist()
    light = smooth_noise(rng, columns, rows, darkest)
    mean_light = float(light[::8, ::8].mean())
    light_rgb = cv2.cvtColor(light, cv2.COLOR_GRAY2RGB)
    return np.asarray(cv2.multiply(picture, light_rgb, scale=1 / mean_light))


def _badly_exposed(picture: Picture, rng: Generator) -> Picture:
    exposure = rng.triangular(0.4, 1, 1.3)
    white_balance = rng.triangular(0.82, 1, 1.18, 3)
    gamma = np.exp(rng.normal(0, 0.15))
    haze = rng.uniform(0, 25)

    levels = np.linspace(0, 1, 256)[:, None]
    gains = exposure * white_balance
    curve = (levels * gains).clip(0, 1) ** gamma
    table = haze + curve * (255 - haze)
    return np.asarray(cv2.LUT(picture, table.astype(np.uint8)[None]))


def _shaken_and_defocused(picture: Picture, rng: Generator) -> Picture:
    if rng.random() < 0.2:  # a moving hand or robot
        streak = int(rng.choice([3, 5]))
        across_or_down = rng.permutation([streak, 1]).tolist()
        picture = np.asarray(cv2.blur(picture, across_or_down))
    sigma = rng.triangular(0.3, 0.4, 1.4)
    return np.asarray(cv2.GaussianBlur(picture, (5, 5), sigma))


def _with_sensor_noise(picture: Picture, rng: Generator) -> Picture:
    noise = np.frombuffer(rng.bytes(picture.size), np.uint8).reshape(picture.shape)
    strength = rng.triangular(0, 0.02, 0.14)
    return np.asarray(cv2.addWeighted(picture, 1, noise, strength, -127.5 * strength))
