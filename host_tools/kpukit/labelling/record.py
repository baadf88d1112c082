"""The boxes that words found for a run, as its run.json keeps them. With these it resumes with no labelling model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kpukit.core.files import file_digest
from kpukit.core.parallel import on_all_cores
from kpukit.data.dataset import Member, Sample

# By the digest of each picture: its boxes between spaces, each as x1,y1,x2,y2,class,doubtful
FoundRecord = dict[str, str]
_VALUES = 6


def record_of(samples: Sequence[Sample]) -> FoundRecord:
    """Note the boxes of some pictures."""
    record = {}
    for sample, digest in zip(samples, _digests(samples), strict=True):
        rows = np.column_stack([sample.boxes, sample.classes, sample.ignored]).tolist()
        record[digest] = " ".join(",".join(f"{value:g}" for value in row) for row in rows)
    return record


def check_record(record: Mapping[str, str], classes: int) -> None:
    """Make sure that a record can be used for a run with so many classes.

    Raises:
        ValueError: If a box is malformed.
    """
    for text in record.values():
        rows = _rows(text)
        has_area = (rows[:, 2:4] > rows[:, :2]).all()
        if not (np.isfinite(rows).all() and has_area and np.isin(rows[:, 4], range(classes)).all()):
            raise ValueError(f"found has the boxes {text!r:.40}")


def recalled(members: Sequence[Member], record: Mapping[str, str]) -> list[Member]:
    """Those of some unlabelled pictures that are in a record, with their boxes."""
    found = []
    for (split, sample), digest in zip(members, _digests([sample for _, sample in members]), strict=True):
        if digest in record:
            rows = _rows(record[digest])
            boxes, classes, ignored = rows[:, :4].astype(np.float32), rows[:, 4].astype(np.int64), rows[:, 5] != 0
            with_boxes = replace(sample, boxes=boxes, classes=classes, ignored=ignored)
            found.append((split, replace(with_boxes, reviewed=False, from_words=True)))
    return found


def _digests(samples: Sequence[Sample]) -> Iterable[str]:
    return on_all_cores(file_digest, [sample.path for sample in samples])


def _rows(text: str) -> np.ndarray:
    boxes = text.split()
    return np.array([box.split(",") for box in boxes], np.float64).reshape(len(boxes), _VALUES)
