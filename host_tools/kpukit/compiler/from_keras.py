"""Reads a Keras model."""

import json
import math
import sys
from functools import partial
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

import h5py
import numpy as np

from kpukit.compiler.backend import infer, keras
from kpukit.compiler.builder import Builder
from kpukit.compiler.keras2 import load_keras2
from kpukit.compiler.networks import ARITHMETIC, MAX_FILE_BYTES, Network, to_nchw
from kpukit.compiler.programs import error_message, run
from kpukit.compiler.refusals import Unsupported, unknown_join
from kpukit.compiler.wiring import PICTURE, LayerGraph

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
        old_model = None if path.suffix.lower() == ".keras" else load_keras2(path)
        network = cls(old_model or keras.models.load_model(path, compile=False, safe_mode=True))
        network.loss = _loss_name(_training_config(path).get("loss"))
        return network

    def add_layers(self, builder: Builder) -> None:
        """Add each layer to `builder` in turn."""
        wiring = LayerGraph(builder)
        wiring.build(_wire_model(wiring, self._model, [PICTURE]))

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


def _wire_model(wiring: LayerGraph, model: Any, sources: list[int]) -> list[int]:
    """Note a model's layers, and those of the models in it. Returns the maps that it gives."""
    if isinstance(model, keras.Sequential):
        for layer in model.layers:
            sources = _wire(wiring, layer, sources)
        return sources
    if len(model.inputs) != len(sources):
        raise Unsupported(model.name, f"it has {len(model.inputs)} inputs", "Give it one picture")
    maps = dict(zip(map(id, model.inputs), sources, strict=True))
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if id(node.outputs[0]) not in maps:
                results = _wire(wiring, _as_layer(node), [maps[id(tensor)] for tensor in node.input_tensors])
                maps.update(zip(map(id, node.outputs), results * len(node.outputs), strict=False))
    return [maps[id(tensor)] for tensor in model.outputs]


def _wire(wiring: LayerGraph, layer: Any, sources: list[int]) -> list[int]:
    kind = type(layer).__name__  # of a layer, or of the operation in keras.ops that has the same name
    if isinstance(layer, keras.Sequential | keras.Function):
        return _wire_model(wiring, layer, sources)
    if len(sources) == 1:
        return [wiring.layer(layer.name, sources[0], partial(_add, wiring.builder, layer))]
    if kind == "Add":
        return [wiring.join(layer.name, "add", sources)]
    if kind == "Concatenate" and layer.axis in (-1, 3):
        return [wiring.join(layer.name, "concatenate", sources)]
    raise unknown_join(layer.name, kind)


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
        case _ if type(layer).__name__ == "Log":
            builder.log()
        case _ if not (isinstance(layer, _TRAINING_ONLY) or type(layer).__name__.startswith("Random")):
            raise builder.unknown(f"{type(layer).__name__} layer")
    if activation := getattr(layer, "activation", None):
        _activate(builder, activation)


def _training_config(path: Path) -> dict[str, Any]:
    """What the model's `compile` was given, as plain data. It is empty if the file does not say."""
    if path.suffix.lower() == ".keras":
        with ZipFile(path) as archive:
            return json.loads(archive.read("config.json")).get("compile_config") or {}
    with h5py.File(path) as file:
        return json.loads(file.attrs.get("training_config", "{}")) or {}


def _loss_name(loss: Any) -> str:
    """The name of a saved loss's function or class. It is empty if there is none, or several."""
    match loss:
        case str():
            return loss
        case {"class_name": "function", "config": name} | {"class_name": name}:
            return _loss_name(name)
        case dict():  # by the name of each output
            return _loss_name(list(loss.values()))
        case [only]:
            return _loss_name(only)
    return ""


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
