"""The changes that augmentation makes to one example: warping, flipping, and photographing it badly."""

import cv2
import numpy as np
from numpy.random import Generator

from kpukit.core.geometry import Floats, Picture, Size
from kpukit.media.camera import PADDING, blurred, exposed, noisy
from kpukit.training.examples import NO_CLASS, Example
from kpukit.training.symmetry import SafeFlips

_VISIBLE_SHARE = 0.45  # a box with less than this showing is neither object nor background
_GONE_SHARE = 0.15  # and one with no more than this is background
_THINNEST = 2  # pixels


def warped(example: Example, matrix: Floats, size: Size) -> Example:
    """Move a picture and its boxes by a 2x3 affine matrix, onto a grey canvas of `size`."""
    linear = matrix[:, :2]
    shift = matrix[:, 2]
    # Boxes measure from a pixel's corner, and OpenCV from its centre.
    pixel_shift = shift + linear.sum(axis=1) / 2 - 0.5
    pixel_matrix = np.column_stack([linear, pixel_shift])
    picture = cv2.warpAffine(example.picture, pixel_matrix, size, borderValue=(PADDING, PADDING, PADDING))

    top_left = example.xyxy[:, :2]
    bottom_right = example.xyxy[:, 2:]
    centres = (top_left + bottom_right) / 2
    centres = centres @ linear.T + shift
    # A tilted object's extent, taking it as an ellipse: the box round its tilted box would be too loose.
    radii = (bottom_right - top_left) / 2
    radii = np.sqrt(np.square(radii) @ np.square(linear.T))
    top_left = np.clip(centres - radii, 0, size)
    bottom_right = np.clip(centres + radii, 0, size)
    xyxy = np.concatenate([top_left, bottom_right], axis=1).astype(np.float32)

    visible_sides = bottom_right - top_left
    visible_share = (visible_sides / (2 * radii)).prod(axis=1)
    too_thin = visible_sides.min(axis=1) < _THINNEST
    ignored = example.ignored | (visible_share < _VISIBLE_SHARE) | too_thin
    kept = visible_share > _GONE_SHARE
    return Example(np.asarray(picture), xyxy[kept], example.classes[kept], ignored[kept])


def randomly_flipped(example: Example, rng: Generator, flips: SafeFlips) -> Example:
    """Flip at random where that is safe. In a mirror, an object of a handed class is taught as a box with no class."""
    if flips.mirrored and rng.random() < 0.5:
        safe = [label in flips.mirrored for label in example.classes.tolist()]
        if safe.count(True) >= safe.count(False):
            classes = np.where(safe, example.classes, NO_CLASS)
            example = example.mirrored()._replace(classes=classes)
    if flips.upside_down and rng.random() < 0.5:
        example = example.upside_down()
    return example


def with_hole(picture: Picture, rng: Generator) -> Picture:
    """Cutout: hide a random rectangle of the picture under one grey."""
    size = np.array([picture.shape[1], picture.shape[0]])
    hole_size = (size * rng.uniform(0.1, 0.35, 2)).astype(int)
    left, top = rng.integers(size - hole_size)
    width, height = hole_size
    picture = picture.copy()
    picture[top : top + height, left : left + width] = rng.integers(256)
    return picture


def photographed(example: Example, rng: Generator, strength: float) -> Example:
    """Vary light, white balance, focus and noise. Hue is left alone, since it may be all that parts two classes."""
    picture = example.picture
    frequency = 0.5 + 0.5 * strength
    if rng.random() < 0.5 * frequency:
        picture = saturated(picture, rng.uniform(0.7, 1.25), np.eye(3))

    if rng.random() < 0.15 * frequency:
        widest_blur = max(picture.shape[1] / 240, 0.7)
        picture = blurred(picture, rng.uniform(0.3, 1) * widest_blur)
    elif rng.random() < 0.3:  # warping softens every picture, so a sharp one would otherwise be new to the network
        picture = _sharpened(picture, rng.uniform(0.3, 1.5))

    dim = rng.random() < 0.12 * frequency
    light = rng.uniform(0.35, 0.8) if dim else rng.uniform(0.8, 1.2)
    white_balance = rng.uniform(0.94, 1.06, 3)
    gamma = 1.2 ** rng.uniform(-1, 1)
    black_level = rng.uniform(-8, 8)
    picture = exposed(picture, light * white_balance, gamma, black_level)

    if rng.random() < 0.25 * frequency:
        picture = noisy(picture, rng.uniform(1, 10) * min(light, 1), rng)
    return example._replace(picture=picture)


def saturated(picture: Picture, saturation: float, channel_mix: Floats) -> Picture:
    """Mix the channels by a 3x3 matrix, and move the colours towards grey (`saturation` under 1) or away from it."""
    grey_share = (1 - saturation) / 3
    return np.asarray(cv2.transform(picture, saturation * channel_mix + grey_share))


def _sharpened(picture: Picture, amount: float) -> Picture:
    soft = cv2.GaussianBlur(picture, (3, 3), 0)
    return np.asarray(cv2.addWeighted(picture, 1 + amount, soft, -amount, 0))
