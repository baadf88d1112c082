"""Finding pictures that look alike, from thumbnails."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.data.pictures import Picture, UnreadablePicture, read_picture

SIDE = 24
_BLOCK = 512


def thumbnails(paths: Sequence[Path]) -> Iterator[Picture | UnreadablePicture]:
    """Decode every picture, on all cores, to a SIDE x SIDE thumbnail or to the reason why it cannot be."""
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        for batch in pool.map(_thumbnails, (paths[start : start + 32] for start in range(0, len(paths), 32))):
            yield from batch
    finally:
        pool.shutdown(cancel_futures=True)


def signatures(thumbs: Sequence[Picture]) -> NDArray[np.float32]:
    """Unit vectors whose dot product is the pictures' correlation, whatever their brightness and contrast."""
    halved = [cv2.resize(thumb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for thumb in thumbs]
    vectors = np.array(halved, np.float32).reshape(len(thumbs), -1)
    vectors -= vectors.mean(axis=1, keepdims=True) - 0.01  # the offset keeps a blank picture from being all zeros
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def nearest_earlier(vectors: NDArray[np.float32], limits: NDArray[np.intp]) -> Iterator[tuple[float, int, int]]:
    """(correlation, i, j) for each picture i and the most like it among those before `limits[i]`, which ascend."""
    for start in range(int(np.searchsorted(limits, 1)), len(vectors), _BLOCK):
        ends = limits[start : start + _BLOCK]
        for offset, row in enumerate(vectors[start : start + _BLOCK] @ vectors[: ends[-1]].T):
            best = int(row[: ends[offset]].argmax())
            yield float(row[best]), start + offset, best


def _thumbnails(paths: Sequence[Path]) -> list[Picture | UnreadablePicture]:
    results: list[Picture | UnreadablePicture] = []
    for path in paths:
        try:
            picture = read_picture(path, (2 * SIDE, 2 * SIDE))
            results.append(np.asarray(cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)))
        except UnreadablePicture as error:
            results.append(error)
    return results
