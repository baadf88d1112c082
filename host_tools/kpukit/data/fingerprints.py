"""Knowing a picture again by its content, whatever it is now called and even if it was resized or saved again."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kpukit.core.record import FINGERPRINT_BYTES, Fingerprint
from kpukit.data.dataset import Sample

if TYPE_CHECKING:
    from kpukit.core.geometry import Picture

CHECKSUM, _MIDDLE, _LOOK = slice(0, 4), slice(4, 6), slice(6, 24)

# The most that any byte may differ between copies. Resizing a photograph or saving it again moves one by 1 or 2, and
# two photographs of one chess board, with one piece moved, differ by 4 or more.
_TOLERANCE = 3
_NO_CONTRAST = 24  # keeps the waves of a blank picture from being magnified noise


def fingerprint(sample: Sample, thumb: "Picture") -> Fingerprint:
    """Sum a picture up in `FINGERPRINT_BYTES`, from which it cannot be drawn again.

    Args:
        sample: The picture's file and boxes.
        thumb: Its thumbnail, from `likeness.thumbnails`.

    Returns:
        Bytes that stay close when the picture is resized or saved again.
    """
    import cv2  # slow to import, and `inspect` only reads records

    waves = cv2.dct(thumb.mean(axis=2, dtype=np.float32))
    waves[0, 0] = 0
    contrast = np.linalg.norm(waves[:8, :8]) + _NO_CONTRAST
    coarsest = 128 + 127 * waves[:4, :4].ravel()[1:] / contrast
    corners = sample.boxes.reshape(-1, 2)
    middle = 255 * corners.mean(axis=0) / sample.size if len(corners) else np.zeros(2)
    values = np.concatenate([middle, cv2.mean(thumb)[:3], coarsest]).round().clip(0, 255)
    return struct.pack("<I", zlib.crc32(sample.path.read_bytes())) + values.astype(np.uint8).tobytes()


def recognise(prints: Iterable[Fingerprint], known: Sequence[Fingerprint]) -> list[Fingerprint | None]:
    """Find pictures among others.

    Args:
        prints: The pictures to look for.
        known: Where to look. Of two that are as close, the earlier is taken.

    Returns:
        For each of `prints`, the same file if that is known, else the closest copy, else None. A copy must have its
        boxes in the same place, which tells apart the pictures of a small object before a fixed camera.
    """
    exact = set(known)
    rows = np.frombuffer(b"".join(known), np.uint8).reshape(-1, FINGERPRINT_BYTES).astype(np.int16)
    by_last = np.argsort(rows[:, -1], kind="stable")
    lasts = rows[by_last, -1]

    def closest(wanted: Fingerprint) -> Fingerprint | None:
        row = np.frombuffer(wanted, np.uint8).astype(np.int16)
        start, end = np.searchsorted(lasts, (row[-1] - _TOLERANCE, row[-1] + _TOLERANCE + 1))
        near = by_last[start:end]
        near = np.sort(near[abs(rows[near, _LOOK.start] - row[_LOOK.start]) <= _TOLERANCE])
        gaps = abs(rows[near] - row)
        same_file = ~gaps[:, CHECKSUM].any(axis=1)
        same_boxes = (gaps[:, _MIDDLE] <= _TOLERANCE).all(axis=1)
        fitting = (gaps[:, _LOOK] <= _TOLERANCE).all(axis=1) & (same_file | same_boxes)
        distances = np.where(same_file, -1, gaps[:, CHECKSUM.stop :].sum(axis=1))
        return known[near[fitting][distances[fitting].argmin()]] if fitting.any() else None

    return [wanted if wanted in exact else closest(wanted) for wanted in prints]
