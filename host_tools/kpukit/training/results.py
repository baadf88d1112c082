"""What a run's kmodel came to: its scores, size and time. run.json keeps this, and a card can stand in for it."""

import hashlib
import json
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Self

from kpukit.core.record import Fingerprint
from kpukit.data.dataset import Sample
from kpukit.evaluation.scores import AGREEMENT_PREFIX, HEADLINE_NAMES, Basis, Scores
from kpukit.evaluation.verdict import Grade
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.model_file import ModelFile

_DIGEST_LETTERS = 16
_CHECKSUM_BYTES = 4  # with which a fingerprint starts


def kpukit_version() -> str:
    """The version that is running."""
    return metadata.version("kpukit")


@dataclass(frozen=True)
class RunResults:
    """A kmodel's final figures. The fields are stored in run.json under these names.

    Attributes:
        model_crc: The CRC-32 of the whole kmodel file that these are true of.
        bytes: How much of that file goes on the board.
        kpu_ms: The estimated time of one run of the model.
        scores: Its main figures on the validation pictures, by name. Empty if it has no honest score.
        threshold: A detector's.
        basis: What kind of pictures the scores are of, as `Scores` has it.
        remark: What a reader of the scores must know, or why there are none.
        images: How many pictures were scored.
        pictures_id: The same for two models that were scored on the same picture files.
        labels_id: The same if those pictures also had the same labels.
        grade: The verdict.
        kpukit: The version that compiled and scored it.

    Raises:
        ValueError: If a figure is out of range.
    """

    model_crc: int
    bytes: int
    kpu_ms: float
    scores: dict[str, float]
    threshold: float | None
    basis: Basis
    remark: str
    images: int | None = None
    pictures_id: str | None = None
    labels_id: str | None = None
    grade: Grade | None = None
    kpukit: str | None = None

    def __post_init__(self) -> None:
        if not all(0 <= figure <= 1 for figure in [*self.scores.values(), self.threshold or 0]):
            raise ValueError("its scores and its threshold must be from 0 to 1")
        if not all(0 <= amount < math.inf for amount in (self.bytes, self.kpu_ms, self.images or 0)):
            raise ValueError("its bytes, kpu_ms and images must be amounts")

    @classmethod
    def of_file(cls, file: ModelFile) -> Self:
        """As much as a kmodel says of itself, in its card and its record of pictures.

        Raises:
            KpukitError: If its record is damaged.
        """
        card, record = file.card, file.record
        noted = card.scores if card else {}
        is_agreement = any(name.startswith(AGREEMENT_PREFIX) for name in noted)
        noted = {name.removeprefix(AGREEMENT_PREFIX): figure for name, figure in noted.items()}
        scores = {name: noted[name] for name in HEADLINE_NAMES if 0 <= noted.get(name, -1) <= 1}
        held_out = record.held_out if record and scores else ()
        basis: Basis = "held-out" if record and record.complete else "unknown"
        if is_agreement:
            basis = "agreement"
        return cls(
            model_crc=zlib.crc32(file.data),
            bytes=len(file.board_data),
            kpu_ms=round(estimate(file.kmodel).total_ms, 2),
            scores=scores,
            threshold=card.threshold if card and card.task == "detector" else None,
            basis=basis if scores else "none",
            remark=card.remark if card else "",
            images=len(held_out) or None,
            pictures_id=_pictures_id(held_out),
        )

    @classmethod
    def of_scoring(cls, file: ModelFile, scores: Scores, samples: Sequence[Sample], grade: Grade) -> Self:
        """The results of a kmodel that has just been scored on `samples`, and has those scores in its card."""
        checksums = [zlib.crc32(sample.path.read_bytes()).to_bytes(_CHECKSUM_BYTES, "little") for sample in samples]
        labelled = [
            checksum + _labels_of(sample, scores.labels) for checksum, sample in zip(checksums, samples, strict=True)
        ]
        return replace(
            cls.of_file(file),
            basis=scores.basis,
            images=scores.images,
            pictures_id=_pictures_id(checksums),
            labels_id=_digest(labelled),
            grade=grade,
            kpukit=kpukit_version(),
        )

    def are_of(self, file: ModelFile) -> bool:
        """Whether this is the kmodel that was scored, and not one that was put in its place."""
        return self.model_crc == zlib.crc32(file.data)


def _pictures_id(fingerprints: Iterable[Fingerprint]) -> str | None:
    """Only the files' checksums count, since the rest of a fingerprint may differ a little between computers."""
    return _digest(fingerprint[:_CHECKSUM_BYTES] for fingerprint in fingerprints)


def _labels_of(sample: Sample, labels: Sequence[str]) -> bytes:
    """A picture's labels in a form that does not depend on their order, or on the numbers of the classes."""
    names = [labels[index].casefold() for index in sample.shown]
    if sample.label is not None:
        return json.dumps(names).encode()
    corners = sample.boxes.round().astype(int).tolist()
    return json.dumps(sorted(zip(names, corners, sample.ignored.tolist(), strict=True))).encode()


def _digest(parts: Iterable[bytes]) -> str | None:
    """A short name for some things in any order, or None if there are none."""
    joined = b"".join(sorted(parts))
    return hashlib.sha256(joined).hexdigest()[:_DIGEST_LETTERS] if joined else None
