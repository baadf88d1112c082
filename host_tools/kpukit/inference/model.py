"""A kmodel that runs on the PC: what `kpukit.load` gives."""

import threading
from collections.abc import Generator, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture, Size
from kpukit.core.predictions import Prediction
from kpukit.inference.capture import capture
from kpukit.inference.decode import interpret, softmax
from kpukit.inference.engine import Engine, prepare_all
from kpukit.inference.results import Result, Results, result_of
from kpukit.inference.streams import check_frames, collected, result_stream, sources_to_run
from kpukit.inference.tracking import CountLine, Follower, Only
from kpukit.kmodel.card_fit import gives_probabilities
from kpukit.kmodel.model_file import ModelFile
from kpukit.media.camera import to_frame
from kpukit.media.pictures import read_header
from kpukit.media.sources import AnySource, Input, Sources, as_picture, one_picture

if TYPE_CHECKING:
    from kpukit.inference.results import ResultOrResults


class Model:
    """A kmodel that runs on the PC, and computes what the KPU would, integer for integer.

    Get one from `kpukit.load`. Several threads may use one model at once, and it can be pickled.

    Attributes:
        file: The kmodel file, with its bytes as `data`.
        kmodel: Its layers, `input_shape` and `outputs`.

    Example:
        >>> model = kpukit.load("chess")
        >>> for box in model.predict("board.jpg", threshold=0.4):
        ...     print(box.label, box.score)
    """

    def __init__(self, source: bytes | ModelFile) -> None:
        self.file = source if isinstance(source, ModelFile) else ModelFile.from_bytes(source)
        self.kmodel = self.file.kmodel
        self._convolvers = prepare_all(self.kmodel)
        self._local = threading.local()

    def __repr__(self) -> str:
        card = self.file.card
        kind = f"{card.task} of {', '.join(card.labels)}" if card else "no card"
        return f"<Model {self.file.name}: input {self.kmodel.input_shape}, {kind}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a model can go to another process."""
        return Model, (self.file.data,)

    @property
    def card(self) -> Card:
        """The model's task, labels and anchors. If it has no card, this raises `KpukitError` with how to add one."""
        return self.file.require_card()

    @overload
    def predict(
        self,
        picture: Sources,
        threshold: float | None = None,
        iou: float | None = None,
        *,
        only: Only = None,
        track: bool = False,
        count_line: CountLine = None,
        frames: int | None = None,
        stream: Literal[True],
    ) -> Generator[Result]: ...

    @overload
    def predict(
        self,
        picture: np.ndarray | Image,
        threshold: float | None = None,
        iou: float | None = None,
        *,
        only: Only = None,
    ) -> Result: ...

    @overload
    def predict(  # type: ignore[overload-overlap]
        self,
        picture: str | Path,
        threshold: float | None = None,
        iou: float | None = None,
        *,
        only: Only = None,
        track: bool = False,
        count_line: CountLine = None,
        frames: int | None = None,
        stream: Literal[False] = False,
    ) -> "ResultOrResults": ...

    @overload
    def predict(
        self,
        picture: int | Iterable[AnySource],
        threshold: float | None = None,
        iou: float | None = None,
        *,
        only: Only = None,
        track: bool = False,
        count_line: CountLine = None,
        frames: int | None = None,
        stream: Literal[False] = False,
    ) -> Results: ...

    def predict(
        self,
        picture: Sources,
        threshold: float | None = None,
        iou: float | None = None,
        *,
        only: Only = None,
        track: bool = False,
        count_line: CountLine = None,
        frames: int | None = None,
        stream: bool = False,
    ) -> Result | Results | Generator[Result]:
        """Find what the board would in a picture, or in each of many. Boxes are in the picture's own pixels.

        Args:
            picture: A path, a Pillow image or an RGB array. Or a folder, a video, a webcam's number, or a list of any.
            threshold: The score that a box must beat, from 0 to 1. By default it is the model's own.
            iou: The most that two boxes of a class may overlap, from 0 to 1. By default it is the model's own.
            only: Keep only the boxes with these labels: a list, or text such as "cup,pen".
            track: Take the pictures as frames, in order, and give each box an `id` that its object keeps.
            count_line: X1, Y1, X2, Y2, in the pictures' own pixels. This tracks, and each result's `counts` then gives
                each label's two totals of crossings. For a line drawn downwards, the first is left to right.
            frames: Stop after this many pictures.
            stream: Give each result as soon as it is ready, for a `for` loop.

        Returns:
            One `Result` for one picture, and `Results` for many. With `stream=True`, a generator of results.

        Raises:
            KpukitError: If the model has no card, a picture cannot be read, a webcam would never stop, or `only` or
                `count_line` is wrong.

        Example:
            >>> model = kpukit.load("chess")
            >>> model.predict("board.jpg").save("drawn.jpg")
            >>> for result in model.predict("game.mp4"):
            ...     print(result.name, len(result))
        """
        work = partial(predict_input, self, threshold=threshold, iou=iou)
        follower = Follower(self.card, only, track, count_line)
        single = one_picture(picture)
        if single and not stream:
            check_frames(frames)
            return follower.follow(work(single))
        found = result_stream(work, sources_to_run(picture, frames, stream), frames)
        results = (follower.follow(result) for result in found)
        return results if stream else collected(results)

    def predict_frame(
        self, frame: Picture, threshold: float | None = None, iou: float | None = None, *, size: Size | None = None
    ) -> Prediction:
        """Find what the board would in one frame of its camera.

        Args:
            frame: An RGB array of 320x240 pixels.
            threshold: As for `predict`.
            iou: As for `predict`.
            size: The width and height of a picture that was fitted into the frame. Boxes then come in its pixels.

        Returns:
            `Detections` or a `Classification`. With no `size`, boxes may reach past the edges of the frame.

        Raises:
            KpukitError: If the model has no card, or `threshold` or `iou` is out of range.
        """
        card = card_with(self.card, threshold, iou)
        output = self.run(capture(frame, card))
        output = np.nan_to_num(output)  # the runtime's softmax can underflow to 0 / 0
        if card.task == "classifier" and not gives_probabilities(self.kmodel):
            output = softmax(output.ravel())
        return interpret(output, card, size=size)

    def run(self, source: ArrayLike) -> NDArray[np.float32]:
        """Run the network alone, with no resizing before it and no decoding after it. This needs no card.

        Args:
            source: uint8 pixels of exactly the model's input shape: channels, height, width.

        Returns:
            The first output, as float32 of channels, height, width.

        Raises:
            KpukitError: If `source` has another shape or type.
        """
        first_output = self.run_all(source)[0]
        return first_output.astype(np.float32, copy=False)

    def run_all(self, source: ArrayLike) -> list[NDArray[Any]]:
        """As `run`, but give every output of the model, each as the float32 or uint8 that it is."""
        values = np.asarray(source)
        self._check_input(values)
        engine = self._engine()
        engine.run(values)
        return [engine.view(output).copy() for output in self.kmodel.outputs]

    def _engine(self) -> Engine:
        """This thread's own simulated chip."""
        if not hasattr(self._local, "engine"):
            self._local.engine = Engine(self.kmodel, self._convolvers)
        return self._local.engine

    def _check_input(self, values: NDArray[Any]) -> None:
        shape = self.kmodel.input_shape
        is_picture = values.dtype == np.uint8 and values.shape == shape
        if self.kmodel.takes_pictures and not is_picture:
            raise KpukitError(
                f"The model takes uint8 of shape {tuple(shape)}, channels first, not {values.dtype} of shape "
                f"{values.shape}. For a picture of any size, use `predict`."
            )
        if values.size != shape.size:
            raise KpukitError(f"The model takes {shape.size} numbers, not {values.size}.")


def card_with(card: Card, threshold: float | None, iou: float | None) -> Card:
    """A card with whichever of the two limits are given in place of its own.

    Raises:
        KpukitError: If one is out of range.
    """
    if threshold is not None:
        card = replace(card, threshold=threshold)
    if iou is not None:
        card = replace(card, iou=iou)
    return card


def predict_input(model: Model, source: Input, threshold: float | None, iou: float | None) -> Result:
    """Decode one picture from a source, and run a model on it."""
    pixels = as_picture(source.picture)
    height, width = pixels.shape[:2]
    if isinstance(source.picture, Path):  # which may have been decoded smaller than it is
        width, height = read_header(source.picture).size
    prediction = model.predict_frame(to_frame(pixels), threshold, iou, size=(width, height))
    return result_of(prediction, source, (width, height))
