"""What `predict` gives: a prediction that knows its picture, and can draw itself on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kpukit.core.counting import Counts, Crossing, Line
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.geometry import Floats, Picture, Size, Xyxy
from kpukit.core.predictions import Box, Classification, Detections, Prediction
from kpukit.core.progress import counted
from kpukit.media.draw import draw_counts, draw_on
from kpukit.media.pictures import encode, whole_picture
from kpukit.media.sources import Input
from kpukit.media.video import Video

SAVED_SUFFIXES = (".jpg", ".jpeg", ".png")
DRAWING_JOB = "predict"  # on the receipts of drawn pictures, so that any later drawing may replace them

_OF_A_DETECTOR = frozenset({"xyxy", "xywh", "classes", "ids", "counts", "crossings", "count_line"})
_OF_A_CLASSIFIER = frozenset({"label", "score", "index"})


class WrongResult(KpukitError, AttributeError):
    """A result was asked for what only another kind has, such as a classifier's for its boxes."""


@dataclass(eq=False)
class Origin:
    """Where a result's picture can be found again. Pixels are kept only where no file has them."""

    name: str
    size: Size
    pixels: Picture | None = None
    path: Path | None = None
    video: Video | None = None
    number: int = 0

    @classmethod
    def of(cls, source: Input, size: Size) -> "Origin":
        """The origin of one picture from a source."""
        if isinstance(source.picture, Path):
            return cls(source.name, size, path=source.picture.absolute())
        return cls(source.name, size, source.picture, video=source.video, number=source.number)

    def forget_frame(self) -> None:
        """Let go of a video's frame, which can be read again when it is wanted."""
        if self.video:
            self.pixels = None

    @contextmanager
    def opened(self) -> Iterator[Image.Image]:
        """Yield the picture at its full size, to be read or drawn on until the block ends."""
        if self.path:
            with whole_picture(self.path) as image:
                yield image
        elif self.pixels is not None:
            yield Image.fromarray(self.pixels)
        else:
            assert self.video, "only a video's frame is ever forgotten"
            yield Image.fromarray(self.video.frame(self.number))


class Result:
    """What a model found in one picture.

    A detector's result is also a `Detections`: loop over it for each `Box`. A classifier's is also a
    `Classification`, with a `label` and a `score`. Asking one for what only the other has raises `KpukitError`.

    With a `count_line`, `counts` gives each label's two totals so far, and `crossings` lists this frame's `Crossing`s.

    Example:
        >>> result = kpukit.load("chess").predict("board.jpg")
        >>> print(result.name, len(result))
        >>> result.plot().show()
        >>> result.save("board-drawn.jpg")
    """

    origin: Origin

    if TYPE_CHECKING:  # The task is known only when the model is read, so a type checker is shown both.
        labels: tuple[str, ...]
        scores: Floats
        xyxy: Xyxy
        classes: NDArray[np.intp]
        ids: NDArray[np.intp] | None
        count_line: Line | None
        counts: Counts
        crossings: tuple[Crossing, ...]

        @property
        def xywh(self) -> Floats: ...
        @property
        def label(self) -> str: ...
        @property
        def score(self) -> float: ...
        @property
        def index(self) -> int: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Box]: ...
        def __getitem__(self, index: int) -> Box: ...
        def as_json(self) -> dict[str, Any]: ...

    @property
    def name(self) -> str:
        """The picture's path, or a frame's name such as "clip_00012". It is empty for an array or a Pillow image."""
        return self.origin.name

    @property
    def picture(self) -> Picture:
        """The picture with nothing drawn on it, as an RGB array. A file is read again each time."""
        with self.origin.opened() as image:
            return np.array(image)

    @property
    def saved(self) -> Path | None:
        """Where the drawn picture was last saved, if it has been."""
        return vars(self).get("saved")

    def plot(self) -> Image.Image:
        """Draw the boxes or the label on a copy of the picture.

        Returns:
            A Pillow image of the picture's own size. A notebook shows it.

        Raises:
            KpukitError: If the picture's file can no longer be read.
        """
        with self._drawn() as image:
            return image.copy()

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Save the picture with the boxes or the label drawn on it.

        Args:
            path: A .jpg or .png file. It may replace a drawing that kpukit saved there before.
            overwrite: Replace any other file of that name too, except the picture itself.

        Returns:
            The file's path.

        Raises:
            KpukitError: If `path` has another ending, or a file of yours is in the way.
        """
        path = Path(path)
        if path.suffix.lower() not in SAVED_SUFFIXES:
            raise KpukitError(f"{path} is not the name of a picture. End it in .jpg or .png.")
        return save_drawing(self, Outputs(path.parent, DRAWING_JOB, overwrite=overwrite), path.name)

    @contextmanager
    def _drawn(self) -> Iterator[Image.Image]:
        assert isinstance(self, Prediction), "every result is a detector's or a classifier's"
        with self.origin.opened() as image:
            draw_on(image, self)
            if isinstance(self, DetectorResult) and self.count_line:
                draw_counts(image, self.count_line, self.counts, self.labels)
            yield image

    def __repr__(self) -> str:
        prediction = super().__repr__()
        return f"{self.name}: {prediction}" if self.name else prediction


@dataclass(frozen=True, eq=False, repr=False)
class DetectorResult(Result, Detections):
    """The boxes in one picture."""

    origin: Origin = field(kw_only=True)
    count_line: Line | None = field(default=None, kw_only=True)
    counts: Counts = field(default_factory=dict, kw_only=True)
    crossings: tuple[Crossing, ...] = field(default=(), kw_only=True)

    def as_json(self) -> dict[str, Any]:
        """The boxes, and any counts, as plain data, as `predict --json` prints them."""
        plain = super().as_json()
        if self.count_line:
            plain["counts"] = {label: list(totals) for label, totals in self.counts.items()}
            plain["crossings"] = [crossing._asdict() for crossing in self.crossings]
        return plain

    def __getattr__(self, name: str) -> Any:
        if name in _OF_A_CLASSIFIER:
            raise WrongResult(
                f"A detector finds boxes, so its result has no .{name}. "
                "Loop over it, as in: for box in result: print(box.label, box.score)"
            )
        return object.__getattribute__(self, name)


@dataclass(frozen=True, eq=False, repr=False)
class ClassifierResult(Result, Classification):
    """The class of one picture."""

    origin: Origin = field(kw_only=True)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_A_DETECTOR:
            self._refuse_boxes()
        return object.__getattribute__(self, name)

    def _refuse_boxes(self, *_: object) -> NoReturn:
        raise _NoBoxes("A classifier names the whole picture, so its result has no boxes. Use its .label and .score.")

    __iter__ = __len__ = __getitem__ = _refuse_boxes

    def __bool__(self) -> bool:
        return True


class _NoBoxes(WrongResult, TypeError):
    """A TypeError too, since that is how Python and its libraries learn that a thing has no length."""


class Results(list[Result]):
    """A list with a `Result` for each picture, in order. Files and videos are not kept in memory, but read again.

    Example:
        >>> results = kpukit.load("chess").predict(["first.jpg", "second.jpg"])
        >>> for result in results:
        ...     print(result.name, len(result))
    """

    def __repr__(self) -> str:
        return f"<Results: {counted(len(self), 'picture')}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            is_public = not name.startswith("_")
            if is_public and (hasattr(Result, name) or name in _OF_A_CLASSIFIER | _OF_A_DETECTOR):
                raise WrongResult(f"These are the results of many pictures. Pick one, as in results[0].{name}.")
            return object.__getattribute__(self, name)


if TYPE_CHECKING:
    # A path may name one picture, whose result holds boxes, or a folder or a video, whose list holds results. A type
    # checker cannot tell which, so it allows what either can do, and still catches a name that neither has.

    class BoxOrResult(Result, Box):  # type: ignore[misc]
        """An item of what `predict` gives for a path."""

    class ResultOrResults(Result):
        """What `predict` gives for a path."""

        def __iter__(self) -> Iterator[BoxOrResult]: ...
        def __getitem__(self, index: int | slice) -> Any: ...


def result_of(prediction: Prediction, source: Input, size: Size) -> Result:
    """Join a prediction to the picture that it is about, which is of `size`."""
    origin = Origin.of(source, size)
    if isinstance(prediction, Classification):
        return ClassifierResult(prediction.scores, prediction.labels, origin=origin)
    return DetectorResult(prediction.xyxy, prediction.scores, prediction.classes, prediction.labels, origin=origin)


def save_drawing(result: Result, outputs: Outputs, name: str) -> Path:
    """Write a result's drawn picture as the file `name` among `outputs`, and give its path.

    Raises:
        KpukitError: If that would replace the picture itself, or anything else that `outputs` may not replace.
    """
    path = outputs.folder / name
    original = result.origin.path
    if original and original.resolve() == path.resolve():
        raise KpukitError(f"{path} is the picture itself, which would be drawn over. Save under another name.")
    with result._drawn() as image:
        content = encode(image, path.suffix)
    outputs.write(name, content)
    vars(result)["saved"] = path
    return path
