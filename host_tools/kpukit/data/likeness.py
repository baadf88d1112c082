"""Finding pictures that look alike, from thumbnails."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.data.dataset import Problem, Sample
from kpukit.data.pictures import Picture, UnreadablePicture, read_picture
from kpukit.parallel import on_all_cores, one_blas_thread
from kpukit.progress import SILENT, Reporter

SIDE = 24
_BLOCK = 256
_COMPONENTS = 31
_ROUNDING = 1e-5  # of a float32 product

Link = tuple[float, int, int]  # the correlation of two pictures, and which they are


def thumbnails(
    samples: Sequence[Sample], problems: list[Problem], reporter: Reporter = SILENT
) -> dict[Sample, Picture]:
    """Decode every picture, on all cores, to SIDE x SIDE. One that fails goes into `problems` instead."""
    thumbs = {}
    batches = (samples[start : start + 32] for start in range(0, len(samples), 32))
    results = chain.from_iterable(on_all_cores(lambda batch: [_thumbnail(s.path) for s in batch], batches))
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


def nearest_earlier(vectors: NDArray[np.float32], limits: NDArray[np.intp], least: float) -> list[Link]:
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


def _outlines(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Short vectors whose dot product is never less: the main components, and the length of all the others."""
    some = vectors[:: 1 + len(vectors) // 1000]
    main = vectors @ np.linalg.svd(some, full_matrices=False).Vh[:_COMPONENTS].T
    return np.column_stack([main, np.sqrt((1 - (main**2).sum(axis=1)).clip(0))])


def _thumbnail(path: Path) -> Picture | Problem:
    try:
        picture = read_picture(path, (2 * SIDE, 2 * SIDE))
    except UnreadablePicture as error:
        return error.problem
    return np.asarray(cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
