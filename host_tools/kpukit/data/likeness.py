"""Finding pictures that look alike, from thumbnails."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import UnreadablePicture
from kpukit.core.geometry import Picture
from kpukit.core.parallel import on_all_cores, one_blas_thread
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.dataset import Problem, Sample
from kpukit.media.pictures import read_picture

SIDE = 24
ROUGH, FINE = (2 * SIDE, 2 * SIDE), (160, 160)  # sizes to decode at; a JPEG decoded roughly is slightly stretched
NEAR_DUPLICATE = 0.98  # the correlation over which two pictures belong on one side of a split
SAME_VIEW = 0.995  # and over which they are near-copies even though the user keeps them apart
_SAME_PLACE = 0.15  # of a box's size: the most that its edges move in a near-copy
_CLEARLY_NEARER = 4  # times nearer to its own class's picture than to any other class's, for a near-copy
_BLOCK = 256
_COMPONENTS = 31
_ROUNDING = 1e-5  # of a float32 product

SimilarPair = tuple[float, int, int]  # the correlation of two pictures, and which they are


def thumbnails(
    samples: Sequence[Sample], problems: list[Problem], reporter: Reporter = SILENT, detail: tuple[int, int] = ROUGH
) -> dict[Sample, Picture]:
    """Decode every picture, on all cores, to SIDE x SIDE. One that fails goes into `problems` instead."""
    thumbs = {}
    batches = (samples[start : start + 32] for start in range(0, len(samples), 32))
    results = chain.from_iterable(on_all_cores(lambda batch: [_thumbnail(s.path, detail) for s in batch], batches))
    with reporter.task("Reading pictures", len(samples)) as advance:
        for done, (sample, result) in enumerate(zip(samples, results, strict=True), 1):
            if isinstance(result, Problem):
                problems.append(result)
            else:
                thumbs[sample] = result
            advance(done)
    return thumbs


def signatures(thumbs: Sequence[Picture]) -> NDArray[np.float32]:
    """Unit vectors whose dot product is the pictures' correlation, whatever their brightness and contrast."""
    halved = [cv2.resize(thumb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for thumb in thumbs]
    vectors = np.array(halved, np.float32).reshape(len(thumbs), -1)
    vectors -= vectors.mean(axis=1, keepdims=True) - 0.01  # the offset keeps a blank picture from being all zeros
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def nearest_earlier(vectors: NDArray[np.float32], limits: NDArray[np.intp], least: float) -> list[SimilarPair]:
    """For each picture i, the most like it among those before `limits[i]`, if more than `least`. Limits ascend."""
    with one_blas_thread():
        outlines, links = _outlines(vectors), []
        for start in range(int(np.searchsorted(limits, 1)), len(vectors), _BLOCK):
            ends = limits[start : start + _BLOCK]
            bounds = outlines[start : start + _BLOCK] @ outlines[: ends[-1]].T
            hopeful = np.flatnonzero(bounds.max(axis=0) > least - 100 * _ROUNDING)
            rows = vectors[start : start + _BLOCK] @ vectors[hopeful].T
            for index, (row, end) in enumerate(zip(rows, np.searchsorted(hopeful, ends), strict=True), start):
                if end and (alike := float(row[:end].max())) > least:
                    # The first of several exact copies, whichever this machine's rounding favours.
                    links.append((alike, index, int(hopeful[(row > alike - _ROUNDING).argmax()])))
    return links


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
    count = len(originals)
    vectors = signatures([thumbs[sample] for sample in (*originals, *candidates)])
    limits = np.repeat([0, count], [count, len(candidates)])
    labels = np.array([sample.label or 0 for sample in originals])
    links = nearest_earlier(vectors, limits, least)
    copies = set()
    for start in range(0, len(links), _BLOCK):
        block = links[start : start + _BLOCK]
        with one_blas_thread():
            rows = vectors[[later for _, later, _ in block]] @ vectors[:count].T
        for (alike, later, earlier), row in zip(block, rows, strict=True):
            sample = candidates[later - count]
            if sample.label is None:
                remembered = _same_boxes(sample, originals[earlier])
            else:
                rival = row[labels != sample.label].max(initial=-1)
                remembered = labels[earlier] == sample.label and _CLEARLY_NEARER * (1 - alike) < 1 - rival
            if remembered:
                copies.add(sample)
    return copies


def _same_boxes(sample: Sample, original: Sample) -> bool:
    """Whether most boxes of each picture have one of their class in the same place in the other."""
    if not len(sample.boxes) or not len(original.boxes):
        return len(sample.boxes) == len(original.boxes)
    ours, theirs = (each.boxes / np.tile(each.size, 2) for each in (sample, original))
    slack = _SAME_PLACE * np.tile(ours[:, 2:] - ours[:, :2], 2)
    in_place = (abs(ours[:, None] - theirs) <= slack[:, None]).all(axis=2)
    paired = in_place & (sample.classes[:, None] == original.classes)
    return bool(min(paired.any(axis=1).mean(), paired.any(axis=0).mean()) > 0.9)


def _outlines(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Short vectors whose dot product is never less: the main components, and the length of all the others."""
    some = vectors[:: 1 + len(vectors) // 1000]
    main = vectors @ np.linalg.svd(some, full_matrices=False).Vh[:_COMPONENTS].T
    return np.column_stack([main, np.sqrt((1 - (main**2).sum(axis=1)).clip(0))])


def _thumbnail(path: Path, detail: tuple[int, int]) -> Picture | Problem:
    try:
        picture = read_picture(path, detail)
    except UnreadablePicture as error:
        return Problem.unreadable(error)
    return np.asarray(cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
