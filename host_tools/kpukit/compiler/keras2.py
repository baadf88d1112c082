"""Rebuilds a network from a .h5 file of Keras 2, many of which Keras 3 cannot load."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from kpukit.compiler.backend import keras
from kpukit.compiler.networks import ARITHMETIC
from kpukit.compiler.refusals import unknown_layer

KerasConfig = dict[str, Any]
Weights = list[tuple[str, np.ndarray]]  # each with its path in the file, such as "conv/kernel:0"

_MODELS = ("Sequential", "Functional", "Model")
_LAYERS = re.compile(
    r"(Depthwise|Separable)?Conv2D|Dense|(Batch)?Normalization|Rescaling|ZeroPadding2D|(Leaky)?ReLU|Activation|Softmax"
    r"|(Max|Average|GlobalAverage)Pooling2D|Flatten|Reshape|Resizing|CenterCrop|RandomCrop|Add|Concatenate"
)
_IDLE = re.compile(r"InputLayer|.*Dropout.*|GaussianNoise|ActivityRegularization|Random(?!Crop).*")
_NOT_FOR_INFERENCE = re.compile(r".*_(initializer|regularizer|constraint)|renorm.*|fused|dtype|batch_input_shape")
_OPERATIONS = {  # what tf.keras made of arithmetic on a tensor
    "__operators__.add": "add",
    "math.add": "add",
    "math.subtract": "sub",
    "math.multiply": "mul",
    "math.truediv": "div",
}


def load_keras2(path: Path) -> Any:
    """Read a .h5 file as one flat Keras model, running no code that is in it.

    Returns:
        The model, or None if the file is not a whole network of Keras 2.

    Raises:
        Unsupported: For a kind of layer that the chip lacks. For a damaged file, it may raise anything.
    """
    with h5py.File(path) as file:
        if "model_config" not in file.attrs or not _text(file.attrs.get("keras_version", "")).startswith("2."):
            return None
        model = json.loads(_text(file.attrs["model_config"]))
        weights = {layer["config"]["name"]: _saved_weights(file, layer) for layer in _layers_of(model)}
    picture = keras.Input(_input_sides(model))
    output = _Rebuilder().model(model, picture, weights)
    return keras.Model(picture, output)


class _Rebuilder:
    """Makes each layer anew and calls it on a Keras tensor, taking nested models apart."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def model(self, model: KerasConfig, source: Any, weights: dict[str, Weights]) -> Any:
        if model["class_name"] == "Sequential":
            for layer in _layers_of(model):
                source = self._layer(layer, [source], weights)
            return source
        config = model["config"]
        tensors = {config["input_layers"][0][0]: source}
        for layer in config["layers"]:
            if len(layer["inbound_nodes"]) > 1:
                raise ValueError(f"its layer {layer['name']} is used twice")
            for call in layer["inbound_nodes"]:
                if layer["class_name"] == "TFOpLambda":
                    tensors[layer["name"]] = self._arithmetic(layer, call, tensors)
                else:
                    tensors[layer["name"]] = self._layer(layer, [tensors[link[0]] for link in call], weights)
        outputs = [tensors[link[0]] for link in config["output_layers"]]
        return outputs[0] if len(outputs) == 1 else outputs

    def _layer(self, layer: KerasConfig, sources: list[Any], weights: dict[str, Weights]) -> Any:
        kind, name = layer["class_name"], layer["config"]["name"]
        if kind in _MODELS:
            return self.model(layer, sources[0], _shared_out(weights[name], layer))
        if _IDLE.fullmatch(kind):
            return sources[0]
        made = _new_layer(layer, self._unique(name))
        result = made(sources if len(sources) > 1 else sources[0])
        made.set_weights([values for _, values in weights[name]])
        if kind == "Normalization":
            made.finalize_state()
        return result

    def _arithmetic(self, layer: KerasConfig, call: list[Any], tensors: dict[str, Any]) -> Any:
        function = layer["config"]["function"]
        kind = _OPERATIONS.get(function)
        other = call[3].get("y") if kind else None
        name = self._unique(layer["name"])
        if kind and call[0] in tensors and isinstance(other, int | float):
            scale, shift = ARITHMETIC[kind](np.array(other))
            return keras.layers.Rescaling(float(scale), float(shift), name=name)(tensors[call[0]])
        if kind == "add" and isinstance(other, list) and call[0] in tensors and other[0] in tensors:
            return keras.layers.Add(name=name)([tensors[call[0]], tensors[other[0]]])
        raise unknown_layer(name, f"tf.{function} operation like this one")

    def _unique(self, name: str) -> str:
        """Nested models may repeat a name, and Keras 3 allows no slash in one."""
        name = name.replace("/", ".")
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}.{self._uses[name]}"


def _new_layer(layer: KerasConfig, name: str) -> Any:
    kind = layer["class_name"]
    if not _LAYERS.fullmatch(kind):
        raise unknown_layer(name, f"{kind} layer")
    options = {key: value for key, value in layer["config"].items() if not _NOT_FOR_INFERENCE.fullmatch(key)}
    options["name"] = name
    if kind in ("DepthwiseConv2D", "SeparableConv2D"):
        options.pop("groups", None)
    if kind == "LeakyReLU":
        options["negative_slope"] = options.pop("alpha")
    if kind == "BatchNormalization" and isinstance(options.get("axis"), list):
        (options["axis"],) = options["axis"]
    for key, value in options.items():
        if isinstance(value, dict) and key == "activation":
            options[key] = _new_layer(value, name)
        elif isinstance(value, dict) and "value" in value:  # how Keras 2.2 wrote a NumPy number
            options[key] = value["value"]
    return getattr(keras.layers, kind)(**options)


def _layers_of(model: KerasConfig) -> list[KerasConfig]:
    """Until Keras 2.2.2, a Sequential's config was its list of layers."""
    config = model["config"]
    return list(config if isinstance(config, list) else config["layers"])


def _input_sides(model: KerasConfig) -> list[int]:
    """The first layer has them, whether or not it is an InputLayer."""
    first = _layers_of(model)[0]
    if first["class_name"] in _MODELS:
        return _input_sides(first)
    shape = first["config"].get("batch_input_shape") or model["config"]["build_input_shape"]
    return list(shape[1:])


def _saved_weights(file: h5py.File, layer: KerasConfig) -> Weights:
    group = file["model_weights"].get(layer["config"]["name"])
    weights = []
    for name in [] if group is None else group.attrs.get("weight_names", []):
        array = group[_text(name)]
        if array.file != file or array.external or array.is_virtual:
            raise ValueError("it keeps weights in another file")
        weights.append((_text(name), array[()]))
    return weights


def _shared_out(weights: Weights, model: KerasConfig) -> dict[str, Weights]:
    """A nested model's weights by layer. The file has them in one list, in an order that depends on what was frozen."""
    owners = _owners(model)
    folders = [path.rpartition("/")[0] for path, _ in weights]
    found = [_owner(folder, owners) for folder in folders]
    if None in found:  # TensorFlow 1 numbered the folders of a model that was built a second time
        found = [_owner(re.sub(r"_\d+$", "", folder), owners) for folder in folders]
    shares: dict[str, Weights] = {owner: [] for owner in owners.values()}
    for owner, (path, values) in zip(found, weights, strict=True):
        if owner is None:
            raise ValueError(f"its weights {path} belong to no layer")
        shares[owner].append((path, values))
    return shares


def _owners(model: KerasConfig) -> dict[str, str]:
    """For the name of each layer at any depth, that of the model's own layer which holds it."""
    owners: dict[str, str] = {}
    for layer in _layers_of(model):
        name = layer["config"]["name"]
        inner = _owners(layer) if layer["class_name"] in _MODELS else {}
        owners |= dict.fromkeys([name, *inner], name)
    return owners


def _owner(folder: str, owners: dict[str, str]) -> str | None:
    """The folder may start with the names of the models round its layer."""
    while folder and folder not in owners:
        folder = folder.partition("/")[2]
    return owners.get(folder)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
