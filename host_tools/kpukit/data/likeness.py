"""Finding pictures that look alike, from thumbnails."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import UnreadablePicture
from kpukit.core.geometry import Picture, Size
from kpukit.core.parallel import on_all_cores, one_blas_thread
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.dataset import Problem, Sample

SIDE = 24  # of a thumbnail, in pixels

# Sizes to decode at. A JPEG that is decoded roughly is slightly stretched.
ROUGH = (2 * SIDE, 2 * SIDE)
FINE = (160, 160)

NEAR_DUPLICATE = 0.98  # the correlation over which two pictures belong on one side of a split
SAME_VIEW = 0.995  # and over which they are near-copies even though the user keeps them apart
_SAME_PLACE = 0.15  # of a box's size: the most that its edges move in a near-copy
_MOST_BOXES = 0.9  # the share of a near-copy's boxes that must be in the same place
_CLEARLY_NEARER = 4  # times nearer to its own class's picture than to any other class's, for a near-copy

_PICTURES_A_BATCH = 32  # that one core decodes at a time
_BLOCK = 256  # pictures that are compared with all the others at a time
_COMPONENTS = 31
_ROUNDING = 1e-5  # of a float32 product

Signatures = NDArray[np.float32]  # a unit vector for each picture


class SimilarPair(NamedTuple):
    """Two pictures that look alike, by their places in a list."""

    correlation: float
    later: int
    earlier: int


def thumbnails(
    samples: Sequence[Sample], problems: list[Problem], reporter: Reporter = SILENT, detail: Size = ROUGH
) -> dict[Sample, Picture]:
    """Decode every picture, on all cores, and shrink it to `SIDE` by `SIDE`.

    Args:
        samples: The pictures.
        problems: Gains a problem for each that cannot be decoded.
        reporter: Hears of the progress.
        detail: `ROUGH` or `FINE`.

    Returns:
        The thumbnail of each picture that can be decoded, in the same order.
    """

    def decode_batch(start: int) -> list[Picture | Problem]:
        batch = samples[start : start + _PICTURES_A_BATCH]
        return [_thumbnail(sample, detail) for sample in batch]

    starts = range(0, len(samples), _PICTURES_A_BATCH)
    results = chain.from_iterable(on_all_cores(decode_batch, starts))
    thumbs = {}
    with reporter.task("Reading pictures", len(samples)) as advance:
        for done, (sample, result) in enumerate(zip(samples, results, strict=True), 1):
            if isinstance(result, Problem):
                problems.append(result)
            else:
                thumbs[sample] = result
            advance(done)
    return thumbs


def signatures(thumbs: Sequence[Picture]) -> Signatures:
    """Unit vectors whose dot product is the pictures' correlation, whatever their brightness and contrast."""
    halved = [cv2.resize(thumb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for thumb in thumbs]
    vectors = np.array(halved, np.float32).reshape(len(thumbs), -1)
    vectors -= vectors.mean(axis=1, keepdims=True) - 0.01  # the offset keeps a blank picture from being all zeros
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def nearest_earlier(vectors: Signatures, limits: NDArray[np.intp], least: float) -> list[SimilarPair]:
    """For each picture, find the earlier one that is most like it.

    Args:
        vectors: What `signatures` gave.
        limits: Picture i is compared with the pictures before `limits[i]`. They must not descend.
        least: The correlation that a pair must be over.

    Returns:
        A pair for each picture that has one, in order.
    """
    pairs = []
    first_with_earlier = int(np.searchsorted(limits, 1))
    with one_blas_thread():
        reduced = _reduced(vectors)
        for start in range(first_with_earlier, len(vectors), _BLOCK):
            block = slice(start, start + _BLOCK)
            upper_bounds = reduced[block] @ reduced[: limits[block][-1]].T
            candidates = np.flatnonzero(upper_bounds.max(axis=0) > least - 100 * _ROUNDING)
            correlations = vectors[block] @ vectors[candidates].T
            ends = np.searchsorted(candidates, limits[block])

            for later, (row, end) in enumerate(zip(correlations, ends, strict=True), start):
                if not end:
                    continue
                best = float(row[:end].max())
                if best > least:
                    # The first of several exact copies, whichever this machine's rounding favours.
                    first_of_best = (row > best - _ROUNDING).argmax()
                    pairs.append(SimilarPair(best, later, int(candidates[first_of_best])))
    return pairs


def near_copies(
    candidates: Sequence[Sample], originals: Sequence[Sample], thumbs: Mapping[Sample, Picture], least: float
) -> set[Sample]:
    """Find the pictures whose answer could be had by remembering another.

    Looking alike is not enough, since all pictures from a fixed camera do. A detector's picture must also have the
    original's boxes. A classifier's must have its class, and be much nearer to it than to any picture of another.

    Args:
        candidates: The pictures to judge.
        originals: The pictures that they may be copies of.
        thumbs: The thumbnails of both.
        least: The correlation that a near-copy is over.

    Returns:
        Those of `candidates` that are near-copies.
    """
    if not candidates or not originals:
        return set()
    samples = [*originals, *candidates]
    vectors = signatures([thumbs[sample] for sample in samples])
    limits = np.full(len(samples), len(originals))
    limits[: len(originals)] = 0  # originals are not compared with each other
    pairs = nearest_earlier(vectors, limits, least)
    original_labels = np.array([sample.label or 0 for sample in originals])

    copies = set()
    for start in range(0, len(pairs), _BLOCK):
        block = pairs[start : start + _BLOCK]
        laters = [pair.later for pair in block]
        with one_blas_thread():
            correlations = vectors[laters] @ vectors[: len(originals)].T
        for pair, row in zip(block, correlations, strict=True):
            sample, original = samples[pair.later], samples[pair.earlier]
            if sample.label is None:
                is_copy = _same_boxes(sample, original)
            else:
                best_of_other_classes = row[original_labels != sample.label].max(initial=-1)
                clearly_nearer = _CLEARLY_NEARER * (1 - pair.correlation) < 1 - best_of_other_classes
                is_copy = original.label == sample.label and clearly_nearer
            if is_copy:
                copies.add(sample)
    return copies


def _same_boxes(sample: Sample, original: Sample) -> bool:
    """Whether most boxes of each picture have one of their class in the same place in the other."""
    if not len(sample.boxes) or not len(original.boxes):
        return len(sample.boxes) == len(original.boxes)
    xyxy = sample.boxes / np.tile(sample.size, 2)
    original_xyxy = original.boxes / np.tile(original.size, 2)
    slack = _SAME_PLACE * np.tile(xyxy[:, 2:] - xyxy[:, :2], 2)
    gaps = abs(xyxy[:, None] - original_xyxy)
    same_place = (gaps <= slack[:, None]).all(axis=2)
    same_class = sample.classes[:, None] == original.classes
    paired = same_place & same_class
    share_of_sample = paired.any(axis=1).mean()
    share_of_original = paired.any(axis=0).mean()
    return bool(min(share_of_sample, share_of_original) > _MOST_BOXES)


def _reduced(vectors: Signatures) -> Signatures:
    """Short vectors whose dot product is never less: the principal components, and the length of all the rest."""
    step = 1 + len(vectors) // 1000
    axes = np.linalg.svd(vectors[::step], full_matrices=False).Vh[:_COMPONENTS]
    principal = vectors @ axes.T
    rest_squared = 1 - (principal**2).sum(axis=1)
    return np.column_stack([principal, np.sqrt(rest_squared.clip(0))])


def _thumbnail(sample: Sample, detail: Size) -> Picture | Problem:
    try:
        picture = sample.read(detail)
    except UnreadablePicture as error:
        return Problem.unreadable(error)
    return np.asarray(cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
