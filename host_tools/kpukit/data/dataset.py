"""The one type that every label format is read into."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray

from kpukit.core.card import Task
from kpukit.core.errors import KpukitError, UnreadablePicture
from kpukit.core.geometry import FRAME_SIZE, Floats, Picture, Size
from kpukit.core.progress import counted
from kpukit.media.pictures import read_picture

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """One picture and its labels. Sizes and boxes are in pixels of the upright picture.

    Attributes:
        path: The picture's file.
        size: Its width and height.
        boxes: The boxes as xyxy: a row of x1, y1, x2, y2 for each.
        classes: The class of each box, as its place in the data set's `labels`.
        ignored: Whether each box is marked as difficult or as a crowd, which no score counts. By default none is.
        label: For a classifier, the class of the whole picture.
        reviewed: False while its boxes are a model's guesses, which no score takes as the truth.
        shrunk: A large photograph's pixels at the camera's size, if a job has kept them to save decoding it again.
        from_words: Whether those guesses were found from words, by `find`.

    Raises:
        KpukitError: If the arrays do not agree, or the size is not a picture's.

    Example:
        >>> sample = kpukit.load_dataset("photos").splits["train"][0]
        >>> print(sample.path, sample.size, sample.boxes, sample.classes)
    """

    path: Path
    size: Size
    boxes: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    classes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    ignored: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    label: int | None = None
    reviewed: bool = True
    shrunk: Picture | None = None
    from_words: bool = False

    def __post_init__(self) -> None:
        if len(self.size) != 2 or min(self.size) <= 0:
            raise KpukitError(f"{self.path} cannot have the size {self.size}. Give its width and height in pixels.")
        for name, dtype in (("boxes", np.float32), ("classes", np.int64), ("ignored", bool)):
            values = getattr(self, name)
            if not isinstance(values, np.ndarray):
                object.__setattr__(self, name, np.array(values, dtype))
        if self.boxes.shape == (0,):
            object.__setattr__(self, "boxes", self.boxes.reshape(0, 4))
        if self.boxes.shape[1:] != (4,):
            raise KpukitError(f"`boxes` has the shape {self.boxes.shape}. Give a row of x1, y1, x2, y2 for each box.")

        count = len(self.boxes)
        if count and not self.ignored.size:
            object.__setattr__(self, "ignored", np.zeros(count, bool))
        for name, values in (("classes", self.classes), ("ignored", self.ignored)):
            if values.shape != (count,):
                raise KpukitError(f"`{name}` has the shape {values.shape}. Give one for each of {count} boxes.")

    @property
    def shown(self) -> NDArray[np.int64]:
        """The class of each thing in the picture: of its boxes, or for a classifier, of the picture itself."""
        return self.classes if self.label is None else np.array([self.label], np.int64)

    @property
    def camera_scale(self) -> float:
        """How many camera pixels one of its own covers, once it is fitted into the camera's frame."""
        width, height = self.size
        return min(FRAME_SIZE[0] / width, FRAME_SIZE[1] / height)

    @property
    def camera_sizes(self) -> Floats:
        """Each box's width and height, in camera pixels."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]) * self.camera_scale

    def read(self, at_least: Size = FRAME_SIZE) -> Picture:
        """Its RGB pixels, perhaps shrunk, but enough to fill a frame of `at_least`, which is at most the camera's.

        Raises:
            UnreadablePicture: If it cannot be decoded.
        """
        return read_picture(self.path, at_least) if self.shrunk is None else self.shrunk

    def __repr__(self) -> str:
        width, height = self.size
        content = counted(len(self.boxes), "box") if self.label is None else f"class {self.label}"
        return f"<Sample {self.path.name}: {width}x{height}, {content}>"


Member = tuple[str, Sample]  # a sample, after the name of its split


@dataclass(frozen=True)
class Problem:
    """Something wrong with a data set, and what was done about it.

    Attributes:
        kind: A fixed word for this sort of problem, such as "unlabelled" or "duplicate".
        path: The file at fault. None if the problem is with the whole data set.
        message: What is wrong, for a person to read.

    Example:
        >>> for problem in kpukit.check("photos").problems:
        ...     print(problem.kind, problem.path, problem.message)
    """

    kind: str
    path: Path | None
    message: str

    @classmethod
    def unreadable(cls, error: UnreadablePicture) -> Self:
        """The problem of a picture that is left out because it cannot be decoded."""
        return cls("unreadable", error.path, f"left out: {error.cause}")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Labelled pictures, whatever format they were saved in.

    Attributes:
        task: "detector" if the labels are boxes, or "classifier" if each picture has one class.
        format: How the labels were saved, such as "yolo", "folders" or "voc+labelme".
        root: The folder that it is in. For a zip, that is where it was unpacked.
        labels: The names of the classes, in order.
        splits: The samples of "train", "val" and "test". A split that the data lacks is absent.
        problems: What was left out or altered when it was read.

    Raises:
        KpukitError: If the task or a split's name is unknown, or a sample has a class that is not in `labels`.

    Example:
        >>> dataset = kpukit.load_dataset("photos")
        >>> print(dataset.labels, len(dataset.splits["train"]))
    """

    task: Task
    format: str
    root: Path
    labels: tuple[str, ...]
    splits: dict[str, list[Sample]]
    problems: tuple[Problem, ...] = ()

    def __post_init__(self) -> None:
        if self.task not in get_args(Task):
            raise KpukitError(f"{self.task!r} is not a task. Use {' or '.join(get_args(Task))}.")
        for split in self.splits:
            if split not in SPLITS:
                raise KpukitError(f"{split!r} is not a split. Use {', '.join(SPLITS)}.")
        numbers = set(range(len(self.labels)))
        for sample in self.samples:
            if not numbers.issuperset(sample.shown.tolist()):
                raise KpukitError(
                    f"{sample.path} has the classes {sample.shown.tolist()}, which are places in `labels`. "
                    f"Give whole numbers under {len(self.labels)}."
                )

    @property
    def samples(self) -> list[Sample]:
        """Every sample, of all the splits."""
        return [sample for samples in self.splits.values() for sample in samples]

    @property
    def members(self) -> list[Member]:
        """Every sample, after the name of its split."""
        return [(split, sample) for split, samples in self.splits.items() for sample in samples]

    def subset(self, samples: Container[Sample]) -> Self:
        """The same data set with only these samples. A split that is left with none is dropped."""
        return replace(self, splits=by_split((split, sample) for split, sample in self.members if sample in samples))

    def moved_to(self, root: Path) -> Self:
        """The same data set, after its folder was renamed to `root`."""
        splits: dict[str, list[Sample]] = {split: [] for split in self.splits}
        for split, sample in self.members:
            path = root / sample.path.relative_to(self.root)
            splits[split].append(replace(sample, path=path))
        return replace(self, root=root, splits=splits)

    def __str__(self) -> str:
        samples = self.samples
        splits = ", ".join(f"{len(members):,} {name}" for name, members in self.splits.items())
        text = f"{counted(len(samples), 'picture')} ({splits})"
        if self.task == "detector":
            boxes = sum(len(sample.boxes) for sample in samples)
            text += f" with {counted(boxes, 'box')}"
        return text

    def __repr__(self) -> str:
        return f"<Dataset for a {self.task}: {self}, {counted(len(self.labels), 'class')}>"


def by_split(members: Iterable[Member]) -> dict[str, list[Sample]]:
    """Sort samples into the splits of a data set. One that has none is absent."""
    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    for split, sample in members:
        splits[split].append(sample)
    return {split: samples for split, samples in splits.items() if samples}


def has_objects(samples: Iterable[Sample]) -> bool:
    """Whether any picture has a class, or a box that counts."""
    return any(sample.label is not None or not sample.ignored.all() for sample in samples)
