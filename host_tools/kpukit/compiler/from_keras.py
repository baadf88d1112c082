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
from kpukit.compiler.networks import ARITHMETIC, MAX_FILE_BYTES, Network, maps_first
from kpukit.compiler.programs import error_message, run
from kpukit.compiler.refusals import Unsupported

layers = keras.layers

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

# Layers that do nothing once training is over. Keras's augmentation layers, named Random..., are such too.
_IDLE = (
    layers.InputLayer,
    layers.Identity,
    layers.Dropout,
    layers.AlphaDropout,
    layers.GaussianNoise,
    layers.GaussianDropout,
    layers.ActivityRegularization,
)


def _as_layer(node: Any) -> Any:
    """A node's layer. Arithmetic with a constant, as in MobileNet's `preprocess_input`, becomes a Rescaling."""
    kind, arguments = type(node.operation).__name__.lower().removeprefix("true")[:3], node.arguments.args
    if kind in ARITHMETIC and len(arguments) == 2 and not keras.backend.is_keras_tensor(arguments[1]):
        return layers.Rescaling(*ARITHMETIC[kind](_array(arguments[1])), name=node.operation.name)
    return node.operation


def _in_order(model: Any, builder: Builder) -> Iterator[Any]:
    """The layers, those of nested models among them, if each takes only the result of the one before."""
    if isinstance(model, keras.Sequential):
        steps = model.layers
    else:
        nodes = [node for _, level in sorted(model._nodes_by_depth.items(), reverse=True) for node in level]
        joins = [node for node in nodes if len(node.input_tensors) > 1]
        if joins or len(model.outputs) > 1:
            builder.layer = (joins[0] if joins else nodes[-1]).operation.name
            raise builder.branched()
        steps = [_as_layer(node) for node in nodes]
    for step in steps:
        yield from _in_order(step, builder) if isinstance(step, keras.Sequential | keras.Function) else [step]


def _activate(builder: Builder, function: Any) -> None:
    if isinstance(function, layers.Layer):
        return _add(builder, function)
    match name := getattr(function, "__name__", type(function).__name__):
        case "linear":
            pass
        case "relu" | "relu6":
            builder.relu(ceiling=6 if name == "relu6" else math.inf)
        case "leaky_relu":
            builder.relu(slope=0.2)
        case "softmax" | "log_softmax":
            builder.softmax()
        case "sigmoid":
            builder.sigmoid()
        case _:
            raise builder.unknown(f"{name} activation")


def _array(variable: Any, absent: float = 0.0) -> np.ndarray:
    return np.array(absent if variable is None else keras.ops.convert_to_numpy(variable), np.float64)


def _depthwise(builder: Builder, layer: Any, kernel: Any, bias: Any) -> None:
    weights = _array(kernel).reshape(*layer.kernel_size, 1, -1).transpose(3, 2, 0, 1)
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
            weights, bias = _array(layer.kernel).transpose(3, 2, 0, 1), _array(layer.bias)
            builder.convolution(weights, bias, layer.strides, layer.padding, layer.groups, layer.dilation_rate)
        case layers.DepthwiseConv2D():
            _depthwise(builder, layer, layer.kernel, layer.bias)
        case layers.SeparableConv2D():
            _depthwise(builder, layer, layer.depthwise_kernel, None)
            builder.dense(_array(layer.pointwise_kernel)[0, 0].T, _array(layer.bias))
        case layers.Dense():
            builder.dense(_array(layer.kernel).T, _array(layer.bias))
        case layers.BatchNormalization() if layer.axis in (-1, 1 if builder.flat else 3):
            variance = _array(layer.moving_variance) + layer.epsilon
            builder.batch_norm(_array(layer.gamma, 1), _array(layer.beta), _array(layer.moving_mean), variance)
        case layers.Normalization() if not layer.invert:
            builder.batch_norm(1, 0, _array(layer.mean), np.maximum(_array(layer.variance), 1e-14))
        case layers.Rescaling():
            builder.affine(layer.scale, layer.offset)
        case layers.ZeroPadding2D():
            (top, bottom), (left, right) = layer.padding
            builder.pad(top, left, bottom, right)
        case layers.ReLU() if not layer.threshold:
            builder.relu(float(layer.negative_slope), math.inf if layer.max_value is None else float(layer.max_value))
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
        case _ if not (isinstance(layer, _IDLE) or type(layer).__name__.startswith("Random")):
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


class KerasNetwork(Network):
    def __init__(self, model: Any) -> None:
        inputs = getattr(model, "inputs", None)
        if not inputs:
            raise Unsupported(model.name, "its layers are joined by Python code", "Build it from a keras.Input")
        super().__init__(inputs[0].shape[1:])
        self._model = model

    @classmethod
    def load(cls, path: Path) -> Self:
        _check_whole(path)
        return cls(keras.models.load_model(path, compile=False, safe_mode=True))

    def describe(self, builder: Builder) -> None:
        for layer in _in_order(self._model, builder):
            builder.layer = layer.name
            _add(builder, layer)

    def run(self, batch: np.ndarray) -> np.ndarray:
        return maps_first(infer(partial(self._model, training=False), self._as_taken(batch)))
