"""A kmodel that runs on the PC: what `kpukit.load` gives."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.core.predictions import Prediction
from kpukit.inference.capture import capture
from kpukit.inference.decode import interpret, softmax
from kpukit.inference.engine import Engine, prepare_all
from kpukit.kmodel.card import gives_probabilities
from kpukit.kmodel.model_file import ModelFile
from kpukit.media.camera import to_frame
from kpukit.media.pictures import read_header
from kpukit.media.sources import AnyPicture, as_picture


class Model:
    """Computes what the KPU would, integer for integer. Several threads may use one model at once."""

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
        """Raises `KpukitError`, saying how to add one, if the model has none."""
        return self.file.require_card()

    def run(self, source: ArrayLike) -> NDArray[np.float32]:
        """From uint8 CHW pixels, of exactly the model's input shape, to its first output as float32 CHW."""
        return self.run_all(source)[0].astype(np.float32, copy=False)

    def run_all(self, source: ArrayLike) -> list[NDArray[Any]]:
        """Every output of the model, each as the float32 or uint8 that it is."""
        if not hasattr(self._local, "engine"):
            self._local.engine = Engine(self.kmodel, self._convolvers)
        engine: Engine = self._local.engine
        engine.run(self._checked(np.asarray(source)))
        return [engine.view(output).copy() for output in self.kmodel.outputs]

    def predict(self, picture: AnyPicture, threshold: float | None = None, iou: float | None = None) -> Prediction:
        """What the board would report for a picture, with boxes in that picture's pixels."""
        pixels = as_picture(picture)
        size = read_header(Path(picture)).size if isinstance(picture, str | Path) else pixels.shape[1::-1]
        return self.predict_frame(to_frame(pixels), threshold, iou, size=(size[0], size[1]))

    def predict_frame(
        self,
        frame: Picture,
        threshold: float | None = None,
        iou: float | None = None,
        *,
        size: tuple[int, int] | None = None,
    ) -> Prediction:
        """As `predict`, for a 320x240 camera frame. Boxes may reach past its edges.

        With `size`, boxes are in the pixels of the picture of that size that was letterboxed into the frame.
        """
        given: dict[str, Any] = {"threshold": threshold, "iou": iou}
        card = replace(self.card, **{name: value for name, value in given.items() if value is not None})  # checks them
        output = np.nan_to_num(self.run(capture(frame, card)))  # the runtime's softmax can underflow to 0 / 0
        if card.task == "classifier" and not gives_probabilities(self.kmodel):
            output = softmax(output.ravel())
        return interpret(output, card, size=size)

    def _checked(self, source: NDArray[Any]) -> NDArray[Any]:
        shape = self.kmodel.input_shape
        if self.kmodel.takes_pictures and (source.dtype != np.uint8 or source.shape != shape):
            raise KpukitError(
                f"The model takes uint8 of shape {tuple(shape)}, channels first, not {source.dtype} of shape "
                f"{source.shape}. For a picture of any size, use `predict`."
            )
        if source.size != shape.size:
            raise KpukitError(f"The model takes {shape.size} numbers, not {source.size}.")
        return source
