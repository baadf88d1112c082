"""The faults of a data set that show only when it is looked at whole, with every picture decoded."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.data import likeness
from kpukit.data.dataset import Dataset, Problem, Sample
from kpukit.data.summary import camera_sizes, class_counts

TINY = 8  # camera pixels across; the KPU's detectors seldom find anything narrower
_SAME_CORRELATION = 0.995
_SAME_PIXEL = 12  # the most that any pixel may differ between thumbnails of one picture
_SAME_PIXEL_FOR_OTHER_CLASSES = 3  # before a fixed camera, a pawn and a rook on one square differ by little more


def checked(dataset: Dataset, reporter: Reporter = SILENT) -> Dataset:
    """Decode every picture, and look for faults.

    Args:
        dataset: As it was loaded.
        reporter: Hears of the progress.

    Returns:
        The data set less the pictures that do not decode, with every further problem added.

    Raises:
        KpukitError: If no picture decodes.
    """
    problems = list(dataset.problems)
    thumbs = likeness.thumbnails(dataset.samples, problems, reporter)
    if not thumbs:
        raise KpukitError(f"No picture in {dataset.root} can be decoded. Copy or download the data again.")
    readable = dataset.subset(thumbs)
    problems += _missing_classes(readable)
    problems += _tiny_boxes(readable)
    problems += _duplicates(readable, thumbs)
    problems += _unreviewed(readable)
    return replace(readable, problems=tuple(problems))


def _missing_classes(dataset: Dataset) -> Iterator[Problem]:
    counts = class_counts(dataset)
    for index, label in enumerate(dataset.labels):
        lacking = [split for split in counts if not counts[split][index]]
        if lacking:
            effect = "it cannot be learnt" if "train" in lacking else "it cannot be scored there"
            yield Problem("missing-class", None, f"{label!r} is missing from {', '.join(lacking)}: {effect}")


def _tiny_boxes(dataset: Dataset) -> Iterator[Problem]:
    width, height = FRAME_SIZE
    for label, sizes in zip(dataset.labels, camera_sizes(dataset), strict=True):
        tiny = np.count_nonzero(sizes.min(axis=1) < TINY)
        if tiny > len(sizes) / 10:
            message = (
                f"{tiny:,} of {len(sizes):,} {label!r} boxes are under {TINY} pixels across in the camera's "
                f"{width}x{height} frame, and will often be missed; take the pictures from closer"
            )
            yield Problem("tiny-boxes", None, message)


def _duplicates(dataset: Dataset, thumbs: dict[Sample, Picture]) -> Iterator[Problem]:
    """Pictures that an earlier split has too, even if resized or saved again. They flatter the scores."""
    if len(dataset.splits) < 2:
        return
    members = dataset.members
    vectors = likeness.signatures([thumbs[sample] for sample in dataset.samples])
    lengths = np.array([len(samples) for samples in dataset.splits.values()])
    start_of_own_split = np.repeat(lengths.cumsum() - lengths, lengths)

    for pair in likeness.nearest_earlier(vectors, start_of_own_split, _SAME_CORRELATION):
        split, sample = members[pair.later]
        first_split, first = members[pair.earlier]
        differences = np.abs(thumbs[sample].astype(int) - thumbs[first])
        classes, first_classes = set(sample.shown), set(first.shown)
        shows_other_classes = classes != first_classes and classes.isdisjoint(first_classes)
        if differences.max() <= (_SAME_PIXEL_FOR_OTHER_CLASSES if shows_other_classes else _SAME_PIXEL):
            message = f"a duplicate in {split} of {first.path.name} in {first_split}, which flatters the score"
            yield Problem("duplicate", sample.path, message)


def _unreviewed(dataset: Dataset) -> Iterator[Problem]:
    message = "its boxes are a model's guesses, so no score uses it; review it with `kpukit label`"
    for sample in dataset.samples:
        if not sample.reviewed:
            yield Problem("unreviewed", sample.path, message)
