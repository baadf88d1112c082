"""A user's float network, whichever framework saved it."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kpukit.compiler.builder import Builder
from kpukit.compiler.chain import Chain, Unsupported
from kpukit.kmodel import limits
from kpukit.kmodel.shapes import Shape


class Network(ABC):
    def __init__(self, sides: tuple[Any, ...]) -> None:
        """`sides` are the input's channels, height and width, as the file has them."""
        if len(sides) != 3 or not all(side and side > 0 for side in sides):
            raise Unsupported(
                "input", "it is not a picture of one fixed size", "Give it a height, a width and 1 or 3 channels"
            )
        self.input = Shape(*map(int, sides))

    @abstractmethod
    def describe(self, builder: Builder) -> None:
        """Tell `builder` of each layer in turn."""

    @abstractmethod
    def run(self, batch: np.ndarray) -> np.ndarray:
        """The float outputs for float32 NCHW inputs, from a runtime that is not ours. Maps are NCHW too."""

    def chain(self, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Chain:
        """The network for the chip, if it takes `pixels / 255 * scale + shift`. Refuses what the chip cannot run."""
        builder = Builder(self.input.channels, self.input[1:])
        builder.affine(scale, shift)
        self.describe(builder)
        chain = builder.finish()
        limits.check(chain.shapes())
        return chain


def maps_first(outputs: np.ndarray) -> np.ndarray:
    """NCHW from NHWC, even where a YOLO head has split its channels by anchor. Scores are left as they are."""
    return outputs if outputs.ndim < 4 else outputs.reshape(*outputs.shape[:3], -1).transpose(0, 3, 1, 2)


def open_network(source: Any) -> Network:
    """From a Keras model, or the path of a Keras file."""
    from kpukit.compiler.backend import keras
    from kpukit.compiler.from_keras import KerasNetwork

    return KerasNetwork(keras.models.load_model(source, compile=False) if isinstance(source, Path) else source)
