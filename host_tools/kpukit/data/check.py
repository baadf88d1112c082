"""A data set's figures, and the faults that show only when every picture is decoded."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.data import likeness
from kpukit.data.dataset import Dataset, Problem, Sample
from kpukit.data.problems import where

TINY = 8  # camera pixels across; the KPU's detectors seldom find anything narrower
_SAME_CORRELATION = 0.995
_SAME_PIXEL = 12  # the most that any pixel may differ between thumbnails of one picture
_UNREVIEWED = "its boxes are a model's guesses, so no score uses it; review it with `kpukit label`"


def checked(dataset: Dataset, reporter: Reporter = SILENT) -> Dataset:
    """The data set less the pictures that do not decode, with every further problem added."""
    problems = list(dataset.problems)
    thumbs = likeness.thumbnails(dataset.samples, problems, reporter)
    splits = {name: kept for name, samples in dataset.splits.items() if (kept := [s for s in samples if s in thumbs])}
    if not splits:
        raise KpukitError(f"No picture in {dataset.root} can be decoded. Copy or download the data again.")
    dataset = replace(dataset, splits=splits)
    problems += [*_missing_classes(dataset), *_tiny_classes(dataset), *_duplicates(dataset, thumbs)]
    problems += [Problem("unreviewed", sample.path, _UNREVIEWED) for sample in dataset.samples if not sample.reviewed]
    return replace(dataset, problems=tuple(problems))


def figures(dataset: Dataset) -> dict[str, Any]:
    """What `check --json` prints."""
    splits = {
        name: {
            "images": len(samples),
            "boxes": sum(len(sample.boxes) for sample in samples),
            "backgrounds": sum(sample.label is None and not len(sample.boxes) for sample in samples),
        }
        for name, samples in dataset.splits.items()
    }
    counts = class_counts(dataset)
    classes = [
        {
            "label": label,
            "counts": {split: int(row[index]) for split, row in counts.items()},
            "box_size": _spread(sizes),
        }
        for index, (label, sizes) in enumerate(zip(dataset.labels, camera_sizes(dataset), strict=True))
    ]
    return {
        "task": dataset.task,
        "format": dataset.format,
        "labels": list(dataset.labels),
        "images": sum(split["images"] for split in splits.values()),
        "boxes": sum(split["boxes"] for split in splits.values()),
        "unreviewed": sum(not sample.reviewed for sample in dataset.samples),
        "splits": splits,
        "classes": classes,
        "problems": [{"kind": p.kind, "path": where(p, dataset.root), "message": p.message} for p in dataset.problems],
    }


def class_counts(dataset: Dataset) -> dict[str, NDArray[np.intp]]:
    """For each split, how many boxes (or for a classifier, pictures) each class has."""
    return {
        split: np.bincount(np.concatenate([sample.shown for sample in samples]), minlength=len(dataset.labels))
        for split, samples in dataset.splits.items()
    }


def camera_sizes(dataset: Dataset) -> list[NDArray[np.float64]]:
    """For each class, its boxes' widths and heights once their pictures are letterboxed into the camera's frame."""
    samples = dataset.samples
    sizes = np.concatenate([sample.camera_sizes for sample in samples], dtype=np.float64)
    classes = np.concatenate([sample.classes for sample in samples])
    return [sizes[classes == index] for index in range(len(dataset.labels))]


def _spread(sizes: NDArray[np.float64]) -> dict[str, list[float]] | None:
    """The width and height of the smallest, middle and largest box."""
    if not len(sizes):
        return None
    ordered = sizes[np.argsort(sizes.prod(axis=1))].round(1).tolist()
    return {"smallest": ordered[0], "median": ordered[len(ordered) // 2], "largest": ordered[-1]}


def _missing_classes(dataset: Dataset) -> list[Problem]:
    counts = class_counts(dataset)
    problems = []
    for index, label in enumerate(dataset.labels):
        if lacking := [split for split, row in counts.items() if not row[index]]:
            effect = "it cannot be learnt" if "train" in lacking else "it cannot be scored there"
            problems.append(Problem("missing-class", None, f"{label!r} is missing from {', '.join(lacking)}: {effect}"))
    return problems


def _tiny_classes(dataset: Dataset) -> list[Problem]:
    return [
        Problem(
            "tiny-boxes",
            None,
            f"{tiny:,} of {len(sizes):,} {label!r} boxes are under {TINY} pixels across in the camera's "
            f"{FRAME_SIZE[0]}x{FRAME_SIZE[1]} frame, and will often be missed; take the pictures from closer",
        )
        for label, sizes in zip(dataset.labels, camera_sizes(dataset), strict=True)
        if (tiny := int((sizes.min(axis=1) < TINY).sum())) > len(sizes) / 10
    ]


def _duplicates(dataset: Dataset, thumbs: dict[Sample, Picture]) -> list[Problem]:
    """Pictures that an earlier split has too, even if resized or saved again. They flatter the scores."""
    if len(dataset.splits) < 2:
        return []
    members = dataset.members
    lengths = np.array([len(samples) for samples in dataset.splits.values()])
    vectors = likeness.signatures([thumbs[sample] for _, sample in members])
    problems = []
    starts = np.repeat(lengths.cumsum() - lengths, lengths)
    for _, later, earlier in likeness.nearest_earlier(vectors, starts, _SAME_CORRELATION):
        (split, sample), (first_split, first) = members[later], members[earlier]
        if np.abs(thumbs[sample].astype(int) - thumbs[first]).max() <= _SAME_PIXEL:
            message = f"a duplicate in {split} of {first.path.name} in {first_split}, which flatters the score"
            problems.append(Problem("duplicate", sample.path, message))
    return problems
