"""The record of the pictures that a model learnt from, which keeps them out of its scores."""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Self

# The CRC-32 of a picture's file, the centre of its boxes, its mean colour and its lowest frequencies.
Fingerprint = bytes
FINGERPRINT_BYTES = 24
MOST_PICTURES = 300_000  # in a record, so that a kmodel with it still fits the board's flash
_HEADER = struct.Struct("<4I")  # the three counts, and `complete`


@dataclass(frozen=True, repr=False)
class PictureRecord:
    """What a model learnt from, and what was held out to score it. Its run folder and its kmodel both keep this.

    Attributes:
        trained: The pictures that it was trained on.
        held_out: Those that were kept for validation.
        seen: Those that a run that it started from learnt, and near-copies of learnt pictures.
        complete: False if it may have learnt others, in a run that kept no record.
    """

    trained: tuple[Fingerprint, ...] = ()
    held_out: tuple[Fingerprint, ...] = ()
    seen: tuple[Fingerprint, ...] = ()
    complete: bool = True

    @cached_property
    def learnt(self) -> tuple[Fingerprint, ...]:
        """Every picture that would flatter a score."""
        return self.trained + self.seen

    def to_bytes(self) -> bytes:
        """The three counts and `complete`, then the fingerprints."""
        header = _HEADER.pack(len(self.trained), len(self.held_out), len(self.seen), self.complete)
        return header + b"".join(self.trained + self.held_out + self.seen)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Read what `to_bytes` gave.

        Raises:
            ValueError: If the length does not agree with the counts.
        """
        padded = content.ljust(_HEADER.size)  # so that a cut header fails the test of length too
        trained, held_out, seen, complete = _HEADER.unpack_from(padded)
        if len(content) != _HEADER.size + (trained + held_out + seen) * FINGERPRINT_BYTES:
            raise ValueError("its record of pictures has the wrong length")
        starts = range(_HEADER.size, len(content), FINGERPRINT_BYTES)
        fingerprints = tuple(content[start : start + FINGERPRINT_BYTES] for start in starts)
        first_seen = trained + held_out
        return cls(
            trained=fingerprints[:trained],
            held_out=fingerprints[trained:first_seen],
            seen=fingerprints[first_seen:],
            complete=bool(complete),
        )

    def __repr__(self) -> str:
        return f"<PictureRecord: {len(self.learnt):,} learnt, {len(self.held_out):,} held out>"
