"""A user's float network, whichever framework saved it."""

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np

from kpukit.compiler.builder import Builder, Values
from kpukit.compiler.chain import Chain, Dense, Stage
from kpukit.compiler.refusals import Unsupported
from kpukit.core.errors import KpukitError
from kpukit.kmodel import limits
from kpukit.kmodel.estimate import WORKING_BYTES_PER_OUTPUT
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v3 import MAX_MAIN_BYTES

MAX_FILE_BYTES = 256 << 20
_BATCH = 16
_HUGE = 1e15  # no trained network has such numbers, and float32 can hardly hold their squares

# The scale and the shift that each operation with a constant comes to.
ARITHMETIC: dict[str, Callable[[np.ndarray], tuple[Values, Values]]] = {
    "add": lambda constant: (1, constant),
    "sub": lambda constant: (1, -constant),
    "mul": lambda constant: (constant, 0),
    "div": lambda constant: (1 / constant, 0),
}

_KINDS = {".keras": "Keras", ".h5": "Keras", ".hdf5": "Keras", ".tflite": "TFLite", ".onnx": "ONNX"}
_EXPORTS = {
    ".pt": "Export it with torch.onnx.export",
    ".pth": "Export it with torch.onnx.export",
    ".pb": 'Save it with model.save("model.keras"), or convert it with tf.lite.TFLiteConverter',
}
_SAVING = {
    "Keras": "save the whole network again, not only its weights, with no custom layers, and Rescaling for a Lambda",
    "TFLite": "convert the network again with tf.lite.TFLiteConverter",
    "ONNX": "export the network again, with opset 13 and a batch size of 1",
}
_SUFFIXES = ".keras, .h5, .tflite or .onnx"


class Network(ABC):
    """A float network: the chain that it comes to, and its outputs to compare a kmodel's with."""

    path: Path | None = None  # of its file, if it came from one
    input_range: tuple[float, float] | None = None  # the values that it takes, if its file says
    loss: str = ""  # the name of the loss that it was trained with, if its file says

    def __init__(self, sides: tuple[Any, ...], channels_last: bool = True) -> None:
        """`sides` are the input's as the file has them, without the batch. A grey picture may have no channel axis."""
        if len(sides) not in (2, 3) or not all(side and side > 0 for side in sides):
            raise Unsupported(
                "input", "it is not a picture of one fixed size", "Give it a height, a width and 1 or 3 channels"
            )
        self._sides = tuple(map(int, sides))
        self._channels_last = channels_last
        if len(sides) == 2:
            self.input = Shape(1, *self._sides)
        elif channels_last:
            height, width, channels = self._sides
            self.input = Shape(channels, height, width)
        else:
            self.input = Shape(*self._sides)

    @classmethod
    @abstractmethod
    def load(cls, path: Path) -> Self:
        """Read a file of this framework. For a damaged one, it may raise anything."""

    @abstractmethod
    def add_layers(self, builder: Builder) -> None:
        """Add each layer to `builder` in turn."""

    @abstractmethod
    def run(self, batch: np.ndarray) -> np.ndarray:
        """The float outputs for float32 NCHW inputs, from a runtime that is not ours. Maps are NCHW too."""

    def chain(self, scale: Values = 1.0, shift: Values = 0.0) -> Chain:
        """The network for the chip, if it takes `pixels / 255 * scale + shift`.

        Raises:
            KpukitError: If the chip cannot run it, or its file is damaged.
        """
        builder = Builder(self.input.channels, self.input[1:])
        builder.affine(scale, shift)
        with _as_file_error(self.path):
            self.add_layers(builder)
            chain = builder.finish()
            for part in chain.parts():
                limits.check(part.shapes())
            _check_weights(chain)
            _check_size(chain)
        return chain

    @cached_property
    def plain(self) -> Chain:
        """The chain for pixels / 255, to look at and not to change."""
        return self.chain()

    def outputs(self, pictures: np.ndarray, scale: Values, shift: Values) -> np.ndarray:
        """What the kmodel should give for uint8 NCHW pictures: a row of scores, or a CHW map, for each."""
        scale = np.reshape(scale, (-1, 1, 1))
        shift = np.reshape(shift, (-1, 1, 1))
        batches = []
        with _as_file_error(self.path):
            for start in range(0, len(pictures), _BATCH):
                inputs = pictures[start : start + _BATCH] / 255 * scale + shift
                batches.append(self.run(inputs.astype(np.float32)))
            outputs = np.concatenate(batches)
            self._check_outputs(outputs, len(pictures))
        if self.plain.output.area == 1:  # a row of numbers, whatever axes the file gives it
            outputs = outputs.reshape(len(outputs), -1)
        if self.plain.softmax and outputs[0].size == 1:  # a sigmoid, which became two classes
            return np.column_stack([1 - outputs, outputs])
        if self.plain.softmax and outputs.max() <= 0:  # a log-softmax, which became a softmax
            return np.exp(outputs)
        return outputs

    def _check_outputs(self, outputs: np.ndarray, pictures: int) -> None:
        expected = self.plain.output.size
        after_sigmoid = self.plain.softmax and expected == 2 and outputs.size == pictures
        if len(outputs) != pictures or not (outputs[0].size == expected or after_sigmoid):
            raise ValueError(f"it gives {outputs.size // pictures} values, where its layers should give {expected}")
        if not _are_plausible(outputs):
            raise ValueError("its outputs are NaN or enormous")

    def _in_own_layout(self, batch: np.ndarray) -> np.ndarray:
        """NCHW pictures, in the layout of the file's input."""
        if self._channels_last:
            batch = batch.transpose(0, 2, 3, 1)
        return batch.reshape(-1, *self._sides)


def to_nchw(outputs: np.ndarray) -> np.ndarray:
    """NCHW from NHWC, even where a YOLO head has split its channels by anchor. Scores are left as they are."""
    if outputs.ndim < 4:
        return outputs
    nhwc = outputs.reshape(*outputs.shape[:3], -1)
    return nhwc.transpose(0, 3, 1, 2)


def open_network(source: Any) -> Network:
    """Read a float network. Only the framework that it needs is loaded.

    Args:
        source: A Keras model, or the path of a Keras, TFLite or ONNX file.

    Returns:
        The network. Damage that shows only when it is followed or run is a KpukitError from its methods.

    Raises:
        KpukitError: If the file is missing, too large, of another kind or damaged.
    """
    if not isinstance(source, str | Path):
        return _reader("Keras")(source)
    path = Path(source)
    reader = _reader(_kind(path))
    with _as_file_error(path):
        network = reader.load(path)
    network.path = path
    return network


def _reader(kind: str) -> Any:
    """The subclass of `Network` for a kind of file."""
    module = import_module(f"kpukit.compiler.from_{kind.lower()}")
    return getattr(module, f"{kind}Network")


def _are_plausible(values: np.ndarray) -> bool:
    return bool((np.abs(values) < _HUGE).all())


def _check_weights(chain: Chain) -> None:
    layers: list[Stage | Dense] = [*chain.stages, *chain.dense]
    for layer in layers:
        if not (_are_plausible(layer.weights) and _are_plausible(layer.bias)):
            advice = "Copy the file again if it may be damaged, or else train with a lower learning rate"
            raise Unsupported(layer.name, "some of its weights are NaN or infinite, or enormous", advice)


def _check_size(chain: Chain) -> None:
    layers: list[Stage | Dense] = [*chain.stages, *chain.dense]
    total = sum(map(_weight_bytes, layers)) + WORKING_BYTES_PER_OUTPUT * chain.kpu_output.size
    if total > MAX_MAIN_BYTES:
        largest = max(layers, key=_weight_bytes)
        raise Unsupported(
            largest.name,
            f"it takes {_weight_bytes(largest) / 2**20:.1f} of the network's {total / 2**20:.1f} MB, "
            "and the chip has 6",
            "Use fewer channels or a smaller output, and GlobalAveragePooling2D in place of Flatten",
        )


def _weight_bytes(layer: Stage | Dense) -> int:
    """The KPU's weights are bytes, and the CPU's are floats."""
    return 4 * layer.weights.size if isinstance(layer, Dense) else layer.weights.size


@contextmanager
def _as_file_error(path: Path | None) -> Iterator[None]:
    """Put any failure down to the file, if there is one: a framework raises whatever its parser met."""
    try:
        with np.errstate(all="ignore"):  # damaged numbers are refused once they are all known
            yield
    except (KpukitError, PermissionError):
        raise
    except Exception as error:
        if path is None:
            raise
        kind = _KINDS[path.suffix.lower()]
        sentence = re.split(r"\n|\. ", str(error).strip())[0]
        cause = textwrap.shorten(sentence, 200).rstrip(".") or type(error).__name__
        raise KpukitError(
            f"{path} cannot be read as a network in {kind} format: {cause}. "
            f"It may be damaged, so copy it again. Or {_SAVING[kind]}."
        ) from error


def _kind(path: Path) -> str:
    if not path.exists():
        raise KpukitError(f"{path} does not exist. Give a run folder, or a {_SUFFIXES} file.")
    suffix = path.suffix.lower()
    if suffix not in _KINDS or not path.is_file():
        advice = _EXPORTS.get(".pb" if path.is_dir() else suffix, f"Give a {_SUFFIXES} file")
        raise KpukitError(f"{path} is not a network that kpukit compiles. {advice}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise KpukitError(f"{path} is over {MAX_FILE_BYTES >> 20} MB, and the K210 has 6. Use a far smaller network.")
    return _KINDS[suffix]
