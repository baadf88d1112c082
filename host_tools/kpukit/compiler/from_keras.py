"""Reads a Keras model."""

import math
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

import numpy as np

from kpukit.compiler.backend import infer, keras
from kpukit.compiler.builder import Builder
from kpukit.compiler.networks import ARITHMETIC, MAX_FILE_BYTES, Network, to_nchw
from kpukit.compiler.programs import error_message, run
from kpukit.compiler.refusals import Unsupported

layers = keras.layers

_TO_OIHW = (3, 2, 0, 1)  # from the order of a Keras kernel: row, column, in, out

HDF5_SECONDS = 20
_READ_ALL_HDF5 = """
import h5py, sys
def read(name, item):
    dict(item.attrs)
    if isinstance(item, h5py.Dataset):
        item[()]
with h5py.File(sys.argv[1]) as file:
    read("", file)
    file.visititems(read)
"""

_ARITHMETIC_OPERATIONS = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Divide": "div",
    "TrueDivide": "div",
    "DivideNoNan": "div",
}

# Layers that do nothing once training is over. Keras's augmentation layers, named Random..., are such too.
_TRAINING_ONLY = (
    layers.InputLayer,
    layers.Identity,
    layers.Dropout,
    layers.AlphaDropout,
    layers.GaussianNoise,
    layers.GaussianDropout,
    layers.ActivityRegularization,
)


class KerasNetwork(Network):
    """A Keras model, which Keras itself runs."""

    def __init__(self, model: Any) -> None:
        inputs = getattr(model, "inputs", None)
        if not inputs:
            raise Unsupported(model.name, "its layers are joined by Python code", "Build it from a keras.Input")
        super().__init__(inputs[0].shape[1:])
        self._model = model

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a .keras or .h5 file, running no code that is in it."""
        _check_whole(path)
        return cls(keras.models.load_model(path, compile=False, safe_mode=True))

    def add_layers(self, builder: Builder) -> None:
        """Add each layer to `builder` in turn."""
        for layer in _in_order(self._model, builder):
            builder.layer = layer.name
            _add(builder, layer)

    def run(self, batch: np.ndarray) -> np.ndarray:
        """The outputs for float32 NCHW inputs."""
        predict = partial(self._model, training=False)
        outputs = infer(predict, self._in_own_layout(batch))
        return to_nchw(outputs)


def _as_layer(node: Any) -> Any:
    """A node's layer. Arithmetic with a constant, as in MobileNet's `preprocess_input`, becomes a Rescaling."""
    operation = node.operation
    arguments = node.arguments.args
    kind = _ARITHMETIC_OPERATIONS.get(type(operation).__name__)
    if kind and len(arguments) == 2 and not keras.backend.is_keras_tensor(arguments[1]):
        scale, shift = ARITHMETIC[kind](_array(arguments[1]))
        return layers.Rescaling(scale, shift, name=operation.name)
    return operation


def _in_order(model: Any, builder: Builder) -> Iterator[Any]:
    """The layers, those of nested models among them, if each takes only the result of the one before."""
    steps = model.layers if isinstance(model, keras.Sequential) else _graph_layers(model, builder)
    for step in steps:
        if isinstance(step, keras.Sequential | keras.Function):
            yield from _in_order(step, builder)
        else:
            yield step


def _graph_layers(model: Any, builder: Builder) -> list[Any]:
    nodes = []
    for depth in sorted(model._nodes_by_depth, reverse=True):
        nodes += model._nodes_by_depth[depth]
    joins = [node for node in nodes if len(node.input_tensors) > 1]
    if joins or len(model.outputs) > 1:
        at_fault = joins[0] if joins else nodes[-1]
        builder.layer = at_fault.operation.name
        raise builder.branched()
    return [_as_layer(node) for node in nodes]


def _activate(builder: Builder, function: Any) -> None:
    if isinstance(function, layers.Layer):
        return _add(builder, function)
    name = getattr(function, "__name__", type(function).__name__)
    match name:
        case "linear":
            pass
        case "relu":
            builder.relu()
        case "relu6":
            builder.relu(ceiling=6)
        case "leaky_relu":
            builder.relu(slope=0.2)
        case "softmax" | "log_softmax":
            builder.softmax()
        case "sigmoid":
            builder.sigmoid()
        case _:
            raise builder.unknown(f"{name} activation")


def _array(variable: Any, absent: float = 0.0) -> np.ndarray:
    """A layer's variable as float64, or `absent` if the layer has none."""
    values = absent if variable is None else keras.ops.convert_to_numpy(variable)
    return np.array(values, np.float64)


def _depthwise(builder: Builder, layer: Any, kernel: Any, bias: Any) -> None:
    one_input_each = _array(kernel).reshape(*layer.kernel_size, 1, -1)
    weights = one_input_each.transpose(_TO_OIHW)
    builder.convolution(weights, _array(bias), layer.strides, layer.padding, builder.channels, layer.dilation_rate)


def _works_on_channels(layer: Any, flat: bool) -> bool:
    """False for a layer whose `axis` is not the last."""
    if not isinstance(layer, layers.Softmax | layers.Normalization):
        return True
    axes = np.ravel(() if layer.axis is None else layer.axis)
    return set(axes) <= ({-1, 1, 3} if flat else {-1, 3})


def _add(builder: Builder, layer: Any) -> None:
    if getattr(layer, "data_format", None) == "channels_first":
        raise builder.refuse("it has its channels first", "Use data_format='channels_last'")
    if getattr(layer, "quantization_mode", None):
        raise builder.refuse("it is quantised already", "Save the float network, since kpukit quantises it")
    if not _works_on_channels(layer, builder.flat):
        raise builder.refuse(f"it works along axis {layer.axis}", "Leave its axis at -1, the channels")
    match layer:
        case layers.Conv2D():
            weights = _array(layer.kernel).transpose(_TO_OIHW)
            bias = _array(layer.bias)
            builder.convolution(weights, bias, layer.strides, layer.padding, layer.groups, layer.dilation_rate)
        case layers.DepthwiseConv2D():
            _depthwise(builder, layer, layer.kernel, layer.bias)
        case layers.SeparableConv2D():
            _depthwise(builder, layer, layer.depthwise_kernel, None)
            weights = _array(layer.pointwise_kernel)[0, 0]
            builder.pointwise(weights.T, _array(layer.bias))
        case layers.Dense():
            builder.dense(_array(layer.kernel).T, _array(layer.bias))
        case layers.BatchNormalization() if layer.axis in (-1, 1 if builder.flat else 3):
            variance = _array(layer.moving_variance) + layer.epsilon
            gamma = _array(layer.gamma, absent=1)
            builder.batch_norm(gamma, _array(layer.beta), _array(layer.moving_mean), variance)
        case layers.Normalization() if not layer.invert:
            variance = np.maximum(_array(layer.variance), 1e-14)
            builder.batch_norm(1, 0, _array(layer.mean), variance)
        case layers.Rescaling():
            builder.affine(layer.scale, layer.offset)
        case layers.ZeroPadding2D():
            (top, bottom), (left, right) = layer.padding
            builder.pad(top, left, bottom, right)
        case layers.ReLU() if not layer.threshold:
            ceiling = math.inf if layer.max_value is None else float(layer.max_value)
            builder.relu(float(layer.negative_slope), ceiling)
        case layers.LeakyReLU():
            builder.relu(float(layer.negative_slope))
        case layers.MaxPooling2D():
            builder.pool("max", layer.pool_size, layer.strides, layer.padding)
        case layers.AveragePooling2D():
            builder.pool("mean", layer.pool_size, layer.strides, layer.padding)
        case layers.GlobalAveragePooling2D():
            builder.global_average()
        case layers.Flatten():
            builder.flatten(channels_last=True)
        case layers.Reshape():
            builder.reshape(layer.target_shape, channels_last=True)
        case layers.Softmax():
            builder.softmax()
        case layers.Activation():
            pass
        case layers.Resizing() | layers.CenterCrop() | layers.RandomCrop():
            if (layer.height, layer.width) != tuple(builder.size):
                raise builder.refuse("it changes the picture's size", "Leave it out, and give the Input that size")
        case _ if not (isinstance(layer, _TRAINING_ONLY) or type(layer).__name__.startswith("Random")):
            raise builder.unknown(f"{type(layer).__name__} layer")
    if activation := getattr(layer, "activation", None):
        _activate(builder, activation)


def _check_whole(path: Path) -> None:
    """The HDF5 library can loop for ever on damage, and Keras reads its own zips without checking their sums."""
    if path.suffix.lower() == ".keras":
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to over {MAX_FILE_BYTES >> 20} MB")
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} in it has a wrong checksum")
        return
    result = run(sys.executable, "-P", "-c", _READ_ALL_HDF5, path, timeout=HDF5_SECONDS)
    if result.returncode:
        raise ValueError(error_message(result))
