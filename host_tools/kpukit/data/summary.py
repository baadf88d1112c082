"""What a data set holds, counted by split and by class."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats
from kpukit.core.progress import counted
from kpukit.data.dataset import Dataset, Problem, Sample
from kpukit.data.problems import short_path


@dataclass(frozen=True)
class SplitSummary:
    """How much one split holds.

    Attributes:
        images: How many pictures it has.
        boxes: How many boxes they have in all.
        backgrounds: How many of a detector's pictures have no box.

    Example:
        >>> print(kpukit.check("photos").splits["train"].images)
    """

    images: int
    boxes: int
    backgrounds: int


class BoxSizes(NamedTuple):
    """The width and height of three boxes of one class, in pixels of the camera's 320x240 frame.

    Attributes:
        smallest: Of the box with the least area.
        median: Of the middle one.
        largest: Of the box with the most area.

    Example:
        >>> sizes = kpukit.check("photos").classes[0].box_size
        >>> if sizes:
        ...     width, height = sizes.median
    """

    smallest: tuple[float, float]
    median: tuple[float, float]
    largest: tuple[float, float]


@dataclass(frozen=True)
class ClassSummary:
    """How much of one class there is.

    Attributes:
        label: The name of the class.
        counts: For each split, how many boxes of it there are. For a classifier, how many pictures.
        box_size: How large its boxes are. None if it has none.

    Example:
        >>> for each in kpukit.check("photos").classes:
        ...     print(each.label, each.counts["train"])
    """

    label: str
    counts: dict[str, int]
    box_size: BoxSizes | None


@dataclass(frozen=True, eq=False, repr=False)
class DataReport:
    """What `check` found in a data set.

    Attributes:
        dataset: The data set, without the pictures that cannot be decoded.
        splits: How much each split holds.
        classes: How much of each class there is, in the order of `dataset.labels`.
        unreviewed: How many pictures have a model's boxes that nobody has reviewed.

    Example:
        >>> report = kpukit.check("photos")
        >>> print(report.dataset.labels, report.splits["train"].boxes, len(report.problems))
    """

    dataset: Dataset
    splits: dict[str, SplitSummary]
    classes: tuple[ClassSummary, ...]
    unreviewed: int

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Count what a data set holds."""
        splits = {split: _split_summary(samples) for split, samples in dataset.splits.items()}
        unreviewed = [sample for sample in dataset.samples if not sample.reviewed]
        return cls(dataset, splits, _class_summaries(dataset), len(unreviewed))

    @property
    def problems(self) -> tuple[Problem, ...]:
        """Everything that is wrong with the data."""
        return self.dataset.problems

    def as_json(self) -> dict[str, Any]:
        """The report as plain values, with the keys of `kpukit check --json`."""
        classes = [
            {"label": each.label, "counts": each.counts, "box_size": each.box_size and each.box_size._asdict()}
            for each in self.classes
        ]
        problems = [
            {"kind": problem.kind, "path": short_path(problem, self.dataset.root), "message": problem.message}
            for problem in self.problems
        ]
        return {
            "task": self.dataset.task,
            "format": self.dataset.format,
            "labels": list(self.dataset.labels),
            "images": sum(split.images for split in self.splits.values()),
            "boxes": sum(split.boxes for split in self.splits.values()),
            "unreviewed": self.unreviewed,
            "splits": {name: asdict(split) for name, split in self.splits.items()},
            "classes": classes,
            "problems": problems,
        }

    def __repr__(self) -> str:
        return f"<DataReport: {self.dataset}, {counted(len(self.problems), 'problem')}>"


def class_counts(dataset: Dataset) -> dict[str, NDArray[np.intp]]:
    """For each split, how many boxes (or for a classifier, pictures) each class has."""
    counts = {}
    for split, samples in dataset.splits.items():
        classes = np.concatenate([sample.shown for sample in samples])
        counts[split] = np.bincount(classes, minlength=len(dataset.labels))
    return counts


def camera_sizes(dataset: Dataset) -> list[Floats]:
    """For each class, its boxes' widths and heights once their pictures are letterboxed into the camera's frame."""
    samples = dataset.samples
    sizes = np.concatenate([sample.camera_sizes for sample in samples], dtype=np.float64)
    classes = np.concatenate([sample.classes for sample in samples])
    return [sizes[classes == index] for index in range(len(dataset.labels))]


def _split_summary(samples: list[Sample]) -> SplitSummary:
    boxes = sum(len(sample.boxes) for sample in samples)
    backgrounds = [sample for sample in samples if not len(sample.shown)]
    return SplitSummary(len(samples), boxes, len(backgrounds))


def _class_summaries(dataset: Dataset) -> tuple[ClassSummary, ...]:
    counts_by_split = class_counts(dataset)
    sizes = camera_sizes(dataset)
    summaries = []
    for index, label in enumerate(dataset.labels):
        counts = {split: int(row[index]) for split, row in counts_by_split.items()}
        summaries.append(ClassSummary(label, counts, _box_sizes(sizes[index])))
    return tuple(summaries)


def _box_sizes(sizes: Floats) -> BoxSizes | None:
    if not len(sizes):
        return None
    by_area = sizes[np.argsort(sizes.prod(axis=1))]
    chosen = by_area[[0, len(sizes) // 2, -1]].round(1)
    return BoxSizes(*((width, height) for width, height in chosen.tolist()))
