"""The one type that every label format is read into."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kpukit.core.card import Task
from kpukit.core.errors import UnreadablePicture
from kpukit.core.geometry import FRAME_SIZE

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Sample:
    """One picture and its labels. Sizes and boxes are in pixels of the upright picture."""

    path: Path
    size: tuple[int, int]  # width, height
    boxes: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 4), np.float32))  # x1, y1, x2, y2
    classes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # one for each box
    ignored: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))  # difficult or crowd boxes
    label: int | None = None  # the class of the whole picture, for a classifier
    reviewed: bool = True  # False while its boxes are a model's guesses, which no score may take as truth

    @property
    def shown(self) -> NDArray[np.int64]:
        """The class of each thing in the picture, for either task."""
        return self.classes if self.label is None else np.array([self.label], np.int64)

    @property
    def camera_scale(self) -> float:
        """Camera pixels to one of the picture's own, once it is letterboxed into the frame."""
        return min(FRAME_SIZE[0] / self.size[0], FRAME_SIZE[1] / self.size[1])

    @property
    def camera_sizes(self) -> NDArray[np.floating]:
        """Each box's width and height, in camera pixels."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]) * self.camera_scale


@dataclass(frozen=True)
class Problem:
    """Something wrong with a data set, and what was done about it."""

    kind: str
    path: Path | None
    message: str

    @classmethod
    def unreadable(cls, error: UnreadablePicture) -> "Problem":
        """The problem of a picture that is left out because it cannot be decoded."""
        return cls("unreadable", error.path, f"left out: {error.cause}")


@dataclass(frozen=True, eq=False)
class Dataset:
    task: Task
    format: str
    root: Path
    labels: tuple[str, ...]
    splits: dict[str, list[Sample]]  # keys from SPLITS; a split that the data lacks is absent
    problems: tuple[Problem, ...] = ()

    @property
    def samples(self) -> list[Sample]:
        return [sample for _, sample in self.members]

    @property
    def members(self) -> list[tuple[str, Sample]]:
        """Every sample, with the name of its split."""
        return [(split, sample) for split, samples in self.splits.items() for sample in samples]

    def moved_to(self, root: Path) -> Self:
        """The same data, after its folder was renamed to `root`."""
        splits = {
            split: [replace(sample, path=root / sample.path.relative_to(self.root)) for sample in samples]
            for split, samples in self.splits.items()
        }
        return replace(self, root=root, splits=splits)

    def __str__(self) -> str:
        samples = self.samples
        splits = ", ".join(f"{len(members):,} {name}" for name, members in self.splits.items())
        boxes = f" with {sum(len(sample.boxes) for sample in samples):,} boxes" if self.task == "detector" else ""
        return f"{len(samples):,} pictures ({splits}){boxes}"


def has_objects(samples: Iterable[Sample]) -> bool:
    """Whether any picture has a class or a box that counts."""
    return any(sample.label is not None or not sample.ignored.all() for sample in samples)
