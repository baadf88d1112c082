"""Knowing a picture again by its content, whatever it is now called and even if it was resized or saved again."""

import struct
import zlib
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from kpukit.core.geometry import Floats, Picture
from kpukit.core.record import FINGERPRINT_BYTES, Fingerprint
from kpukit.data.dataset import Sample

# The parts of a fingerprint.
CHECKSUM = slice(0, 4)  # the file's CRC-32
_BOX_CENTRE = slice(4, 6)  # x and y, in 255ths of the picture
_APPEARANCE = slice(6, 24)  # the mean colour, and the 15 lowest frequencies of the grey picture
_LAST_FREQUENCIES = slice(16, 24)

# The most that any byte may differ between copies. Resizing a photograph or saving it again moves one by 1 or 2, and
# two photographs of one chess board, with one piece moved, differ by 4 or more.
_TOLERANCE = 3
_CONTRAST_FLOOR = 24  # keeps the frequencies of a blank picture from being magnified noise


def fingerprint(sample: Sample, thumb: Picture) -> Fingerprint:
    """Sum a picture up in `FINGERPRINT_BYTES`, from which it cannot be drawn again.

    Args:
        sample: The picture's file and boxes.
        thumb: Its thumbnail, from `likeness.thumbnails`.

    Returns:
        Bytes that stay close when the picture is resized or saved again.
    """
    checksum = zlib.crc32(sample.path.read_bytes())
    mean_colour = cv2.mean(thumb)[:3]
    values = np.concatenate([_box_centre(sample), mean_colour, _low_frequencies(thumb)])
    levels = values.round().clip(0, 255).astype(np.uint8)
    return struct.pack("<I", checksum) + levels.tobytes()


def file_identity(fingerprint: Fingerprint) -> bytes:
    """The same for two copies of a file, whatever their labels. It is longer than a CRC, which could match by luck."""
    return fingerprint[CHECKSUM] + fingerprint[_LAST_FREQUENCIES]


def recognise(wanted: Iterable[Fingerprint], known: Sequence[Fingerprint]) -> list[Fingerprint | None]:
    """Find pictures among others.

    Args:
        wanted: The pictures to look for.
        known: Where to look. Of two that are as close, the earlier is taken.

    Returns:
        For each of `wanted`, the same file if that is known, else the closest copy, else None. A copy must have its
        boxes in the same place, which tells apart the pictures of a small object before a fixed camera.
    """
    index = _FingerprintIndex(known)
    return [index.closest(each) for each in wanted]


class _FingerprintIndex:
    """Fingerprints sorted by their last byte, so that a search compares only a few of them in full."""

    def __init__(self, known: Sequence[Fingerprint]) -> None:
        self._known = known
        self._exact = set(known)
        levels = np.frombuffer(b"".join(known), np.uint8).astype(np.int16)
        self._rows = levels.reshape(-1, FINGERPRINT_BYTES)
        self._order = np.argsort(self._rows[:, -1], kind="stable")
        self._last_bytes = self._rows[self._order, -1]

    def closest(self, wanted: Fingerprint) -> Fingerprint | None:
        if wanted in self._exact:
            return wanted
        row = np.frombuffer(wanted, np.uint8).astype(np.int16)
        last, red = row[-1], row[_APPEARANCE.start]
        start, end = np.searchsorted(self._last_bytes, (last - _TOLERANCE, last + _TOLERANCE + 1))
        candidates = self._order[start:end]
        as_red = abs(self._rows[candidates, _APPEARANCE.start] - red) <= _TOLERANCE
        candidates = np.sort(candidates[as_red])

        gaps = abs(self._rows[candidates] - row)
        same_file = ~gaps[:, CHECKSUM].any(axis=1)
        same_boxes = (gaps[:, _BOX_CENTRE] <= _TOLERANCE).all(axis=1)
        same_appearance = (gaps[:, _APPEARANCE] <= _TOLERANCE).all(axis=1)
        is_copy = same_appearance & (same_file | same_boxes)
        if not is_copy.any():
            return None
        distances = gaps[:, CHECKSUM.stop :].sum(axis=1)
        distances[same_file] = -1
        nearest: int = candidates[is_copy][distances[is_copy].argmin()]
        return self._known[nearest]


def _box_centre(sample: Sample) -> Floats:
    corners = sample.boxes.reshape(-1, 2)
    if not len(corners):
        return np.zeros(2)
    return np.asarray(255 * corners.mean(axis=0) / sample.size)


def _low_frequencies(thumb: Picture) -> Floats:
    """The cosine transform's first 4x4 terms but for the mean, scaled to lie around 128 whatever the contrast."""
    spectrum = cv2.dct(thumb.mean(axis=2, dtype=np.float32))
    spectrum[0, 0] = 0
    contrast = np.linalg.norm(spectrum[:8, :8]) + _CONTRAST_FLOOR
    lowest = spectrum[:4, :4].ravel()[1:]
    return np.asarray(128 + 127 * lowest / contrast)
