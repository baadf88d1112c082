"""Knowing a picture again by its content, whatever it is now called and even if it was resized or saved again."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from kpukit.data.dataset import Sample

if TYPE_CHECKING:
    from kpukit.data.pictures import Picture

# A fingerprint is the CRC-32 of the file, the middle of its boxes, and its look: mean colour and coarsest waves.
Fingerprint = bytes
FINGERPRINT_BYTES = 24
CHECKSUM, _MIDDLE, _LOOK = slice(0, 4), slice(4, 6), slice(6, 24)
MOST_PICTURES = 300_000  # in a record, so that a kmodel with it still fits the board's flash

# The most that any byte may differ between copies. Resizing a photograph or saving it again moves one by 1 or 2, and
# two photographs of one chess board, with one piece moved, differ by 4 or more.
_TOLERANCE = 3
_NO_CONTRAST = 24  # keeps the waves of a blank picture from being magnified noise
_COUNTS = struct.Struct("<4I")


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


@dataclass(frozen=True)
class PictureRecord:
    """What a model learnt from, and what was held out to score it. Its run folder and its kmodel both keep this."""

    trained: tuple[Fingerprint, ...] = ()
    held_out: tuple[Fingerprint, ...] = ()
    seen: tuple[Fingerprint, ...] = ()  # learnt by a run that this one started from, or near-copies of learnt pictures
    complete: bool = True  # False if it may have learnt others, in a run that kept no record

    @cached_property
    def learnt(self) -> tuple[Fingerprint, ...]:
        """Every picture that would flatter a score."""
        return self.trained + self.seen

    def to_bytes(self) -> bytes:
        """The three counts and `complete`, then the fingerprints."""
        counts = _COUNTS.pack(len(self.trained), len(self.held_out), len(self.seen), self.complete)
        return counts + b"".join(self.trained + self.held_out + self.seen)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Read what `to_bytes` gave.

        Raises:
            ValueError: If the length does not agree with the counts.
        """
        trained, held_out, seen, complete = _COUNTS.unpack_from(content.ljust(_COUNTS.size))
        if len(content) != _COUNTS.size + (trained + held_out + seen) * FINGERPRINT_BYTES:
            raise ValueError("its record of pictures has the wrong length")
        starts = range(_COUNTS.size, len(content), FINGERPRINT_BYTES)
        prints = tuple(content[start : start + FINGERPRINT_BYTES] for start in starts)
        return cls(prints[:trained], prints[trained : trained + held_out], prints[trained + held_out :], bool(complete))
