"""The record of the pictures that a model learnt from, which keeps them out of its scores."""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Self

# A fingerprint is the CRC-32 of the file, the middle of its boxes, and its look: mean colour and coarsest waves.
Fingerprint = bytes
FINGERPRINT_BYTES = 24
MOST_PICTURES = 300_000  # in a record, so that a kmodel with it still fits the board's flash
_COUNTS = struct.Struct("<4I")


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
