"""Reads a float TensorFlow Lite file."""

import math
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np

from kpukit.compiler.backend import tf
from kpukit.compiler.builder import Builder, Padding
from kpukit.compiler.networks import ARITHMETIC, Network, maps_first

from tensorflow.lite.python import schema_py_generated as schema  # isort: skip

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_ACTIVATIONS = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
_TYPES = {schema.TensorType.FLOAT32: "<f4", schema.TensorType.FLOAT16: "<f2", schema.TensorType.INT32: "<i4"}


class TFLiteNetwork(Network):
    def __init__(self, content: bytes) -> None:
        with warnings.catch_warnings(action="ignore"):  # TensorFlow advertises another package here
            plain = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            self._interpreter = tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=plain)
        self._model = schema.ModelT.InitFromPackedBuf(content)
        self._graph = self._model.subgraphs[0]
        super().__init__(_shape(self._graph.tensors[self._graph.inputs[0]])[1:])

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(path.read_bytes())

    def describe(self, builder: Builder) -> None:
        maps = [self._graph.inputs[0]]  # the tensors that are made from the picture
        constants = {i: tensor for i, tensor in enumerate(self._graph.tensors) if self._data(tensor) is not None}
        for operator in self._graph.operators:
            code = self._model.operatorCodes[operator.opcodeIndex]
            kind, result = _OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)], operator.outputs[0]
            if kind == "DEQUANTIZE" and operator.inputs[0] in constants:  # weights stored as float16
                constants[result] = constants[operator.inputs[0]]
            if kind == "SHAPE" or not (taken := [index for index in operator.inputs if index in maps]):
                continue
            builder.layer = _layer_name(self._graph.tensors[result].name.decode(errors="replace"), kind)
            if len(taken) > 1 or taken[0] != maps[-1]:
                raise builder.branched()
            tensors = [constants[index] for index in operator.inputs if index in constants]
            if any(tensor.type not in _TYPES for tensor in (*tensors, self._graph.tensors[taken[0]])):
                raise builder.refuse(
                    "it is quantised already", "Convert the network with no `optimizations`, as floats"
                )
            if kind in ("SUB", "DIV") and operator.inputs[0] != taken[0]:
                raise builder.unknown(f"{kind} of a constant by a map")
            values = [np.frombuffer(self._data(t), _TYPES[t.type]).reshape(_shape(t)).astype(float) for t in tensors]
            _add(builder, kind, operator.builtinOptions, values, _shape(self._graph.tensors[result]))
            maps.append(result)
        if list(self._graph.outputs) != maps[-1:]:
            raise builder.branched()

    def run(self, batch: np.ndarray) -> np.ndarray:
        source, target = self._graph.inputs[0], self._graph.outputs[0]
        self._interpreter.resize_tensor_input(source, (1, *self._sides))
        self._interpreter.allocate_tensors()
        outputs = []
        for picture in self._as_taken(batch):
            self._interpreter.set_tensor(source, picture[None])
            self._interpreter.invoke()
            outputs.append(self._interpreter.get_tensor(target)[0])
        return maps_first(np.array(outputs))

    def _data(self, tensor: Any) -> Any:
        return self._model.buffers[tensor.buffer].data


def _shape(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(tensor.shape)


def _layer_name(tensor: str, kind: str) -> str:
    """Tensors are named like `model/conv/Relu;model/conv/BiasAdd`, but for the output, which tells nothing."""
    name = tensor.split(";")[0]
    return name if "/" in name else f"{kind} ({name})"


def _add(builder: Builder, kind: str, options: Any, values: list[np.ndarray], shape: tuple[int, ...]) -> None:
    bias = values[1] if len(values) > 1 else 0
    match kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            weights = values[0].transpose((0, 3, 1, 2) if kind == "CONV_2D" else (3, 0, 1, 2))
            strides, dilation = (options.strideH, options.strideW), (options.dilationHFactor, options.dilationWFactor)
            builder.convolution(
                weights, bias, strides, _padding(options), builder.channels // weights.shape[1], dilation
            )
        case "FULLY_CONNECTED":
            if values[0].shape[1] != builder.channels:
                builder.flatten(channels_last=True)
            builder.dense(values[0], bias)
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            window, strides = (options.filterHeight, options.filterWidth), (options.strideH, options.strideW)
            builder.pool("max" if kind == "MAX_POOL_2D" else "mean", window, strides, _padding(options))
        case "MEAN" if sorted(values[0].ravel() % 4) == [1, 2]:
            builder.global_average()
        case "PAD" if values[0].shape == (4, 2) and not values[0][[0, 3]].any():
            builder.pad(*values[0][1:3].T.ravel().astype(int))
        case "ADD" | "SUB" | "MUL" | "DIV" if values[0].size in (1, *values[0].shape[-1:]):  # not by position
            builder.affine(*ARITHMETIC[kind.lower()](values[0]))
        case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
            builder.reshape(shape[1:], channels_last=True)
        case "RELU" | "RELU6":
            builder.relu(ceiling=6 if kind == "RELU6" else math.inf)
        case "LEAKY_RELU":
            builder.relu(slope=options.alpha)
        case "SOFTMAX" if options.beta == 1:
            builder.softmax()
        case "LOG_SOFTMAX":
            builder.softmax()
        case "LOGISTIC":
            builder.sigmoid()
        case _:
            raise builder.unknown(f"{kind} operation")
    if fused := getattr(options, "fusedActivationFunction", 0):
        _add(builder, _ACTIVATIONS[fused], None, [], shape)


def _padding(options: Any) -> Padding:
    return "same" if options.padding == schema.Padding.SAME else "valid"
