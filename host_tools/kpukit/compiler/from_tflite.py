"""Reads a TensorFlow Lite file."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from kpukit.compiler.backend import tf
from kpukit.compiler.builder import Builder, Padding, Values
from kpukit.compiler.networks import ARITHMETIC, Network, to_nchw
from kpukit.compiler.refusals import unknown_join
from kpukit.compiler.tflite_floats import as_floats, is_quantised, operator_code, real_range
from kpukit.compiler.wiring import PICTURE, LayerGraph

from tensorflow.lite.python import schema_py_generated as schema  # isort: skip

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_ACTIVATIONS = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
_TYPES = {schema.TensorType.FLOAT32: "<f4", schema.TensorType.FLOAT16: "<f2", schema.TensorType.INT32: "<i4"}


class TFLiteNetwork(Network):
    """A TensorFlow Lite model, which TensorFlow's own interpreter runs."""

    def __init__(self, content: bytes) -> None:
        self._interpreter = _interpreter(content)
        self._model = schema.ModelT.InitFromPackedBuf(content)
        self._graph = self._model.subgraphs[0]
        source = self._graph.tensors[self._graph.inputs[0]]
        if is_quantised(source):
            self.input_range = real_range(source)
        if any(map(is_quantised, self._graph.tensors)):
            self._interpreter = _interpreter(as_floats(self._model))
        super().__init__(_shape(source)[1:])

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a .tflite file."""
        return cls(path.read_bytes())

    def add_layers(self, builder: Builder) -> None:
        """Add each operator that works on the picture to `builder`."""
        tensors = self._graph.tensors
        constants = {index: tensor for index, tensor in enumerate(tensors) if self._data(tensor) is not None}
        wiring = LayerGraph(builder)
        maps = {self._graph.inputs[0]: PICTURE}  # the tensors that are made from the picture
        for operator in self._graph.operators:
            kind = self._kind(operator)
            inputs, output = operator.inputs, operator.outputs[0]
            if kind == "DEQUANTIZE" and inputs[0] in constants:  # weights stored as float16
                constants[output] = constants[inputs[0]]
            sources = [maps[index] for index in inputs if index in maps]
            if kind == "SHAPE" or not sources:
                continue
            name = builder.layer = _layer_name(tensors[output], kind)
            options, shape = operator.builtinOptions, _shape(tensors[output])
            operands = [constants[index] for index in inputs if index in constants]
            if any(tensor.type not in _TYPES for tensor in (*operands, tensors[inputs[0]])):
                raise builder.refuse("its numbers are neither floats nor 8-bit", "Convert the network as floats")
            if kind in ("SUB", "DIV") and inputs[0] not in maps:
                raise builder.unknown(f"{kind} of a constant by a map")
            activate = partial(_add_fused_activation, builder, options)
            if len(sources) == 1:
                values = [self._array(tensor) for tensor in operands]
                maps[output] = wiring.layer(name, sources[0], partial(_add, builder, kind, options, values, shape))
            elif kind == "ADD":
                maps[output] = wiring.join(name, "add", sources, activate)
            elif kind == "CONCATENATION" and options.axis in (-1, 3) and not operands:
                maps[output] = wiring.join(name, "concatenate", sources, activate)
            else:
                raise unknown_join(name, kind)
        wiring.build([maps[index] for index in self._graph.outputs])

    def run(self, batch: np.ndarray) -> np.ndarray:
        """The outputs for float32 NCHW inputs."""
        source, target = self._graph.inputs[0], self._graph.outputs[0]
        self._interpreter.resize_tensor_input(source, (1, *self._sides))
        self._interpreter.allocate_tensors()
        outputs = []
        for picture in self._in_own_layout(batch):
            self._interpreter.set_tensor(source, picture[None])
            self._interpreter.invoke()
            outputs.append(self._interpreter.get_tensor(target)[0])
        return to_nchw(np.array(outputs))

    def _kind(self, operator: Any) -> str:
        return _OPERATORS[operator_code(self._model, operator)]

    def _array(self, tensor: Any) -> np.ndarray:
        values = np.frombuffer(self._data(tensor), _TYPES[tensor.type])
        return values.reshape(_shape(tensor)).astype(float)

    def _data(self, tensor: Any) -> Any:
        return self._model.buffers[tensor.buffer].data


def _interpreter(content: bytes) -> Any:
    with warnings.catch_warnings(action="ignore"):  # TensorFlow advertises another package here
        plain = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=plain)


def _shape(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(tensor.shape)


def _layer_name(tensor: Any, kind: str) -> str:
    """Tensors are named like `model/conv/Relu;model/conv/BiasAdd`, but for the output, which tells nothing."""
    name = tensor.name.decode(errors="replace").split(";")[0]
    return name if "/" in name else f"{kind} ({name})"


def _add(builder: Builder, kind: str, options: Any, values: list[np.ndarray], shape: tuple[int, ...]) -> None:
    bias = values[1] if len(values) > 1 else 0
    match kind:
        case "CONV_2D":
            _convolution(builder, values[0].transpose(0, 3, 1, 2), bias, options)
        case "DEPTHWISE_CONV_2D":
            _convolution(builder, values[0].transpose(3, 0, 1, 2), bias, options)
        case "FULLY_CONNECTED":
            if values[0].shape[1] != builder.channels:
                builder.flatten(channels_last=True)
            builder.dense(values[0], bias)
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            window = options.filterHeight, options.filterWidth
            strides = options.strideH, options.strideW
            builder.pool("max" if kind == "MAX_POOL_2D" else "mean", window, strides, _padding(options))
        case "MEAN" if _are_map_axes(values[0]):
            builder.global_average()
        case "PAD" if _pads_only_map(values[0]):
            _, (top, bottom), (left, right), _ = values[0].astype(int)
            builder.pad(top, left, bottom, right)
        case "ADD" | "SUB" | "MUL" | "DIV" if _is_by_channel(values[0]):
            builder.affine(*ARITHMETIC[kind.lower()](values[0]))
        case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
            builder.reshape(shape[1:], channels_last=True)
        case "RELU":
            builder.relu()
        case "RELU6":
            builder.relu(ceiling=6)
        case "LEAKY_RELU":
            builder.relu(slope=options.alpha)
        case "SOFTMAX" if options.beta == 1:
            builder.softmax()
        case "LOG_SOFTMAX":
            builder.softmax()
        case "LOG":
            builder.log()
        case "LOGISTIC":
            builder.sigmoid()
        case _:
            raise builder.unknown(f"{kind} operation")
    _add_fused_activation(builder, options)


def _add_fused_activation(builder: Builder, options: Any) -> None:
    if fused := getattr(options, "fusedActivationFunction", 0):
        _add(builder, _ACTIVATIONS[fused], None, [], ())


def _convolution(builder: Builder, weights: np.ndarray, bias: Values, options: Any) -> None:
    strides = options.strideH, options.strideW
    dilation = options.dilationHFactor, options.dilationWFactor
    groups = builder.channels // weights.shape[1]
    builder.convolution(weights, bias, strides, _padding(options), groups, dilation)


def _are_map_axes(axes: np.ndarray) -> bool:
    """Whether these are the rows and the columns of an NHWC tensor, counted from either end."""
    return sorted(axes.ravel() % 4) == [1, 2]


def _pads_only_map(pads: np.ndarray) -> bool:
    """Whether the padding, before and after on each NHWC axis, leaves the batch and the channels alone."""
    return pads.shape == (4, 2) and not pads[0].any() and not pads[3].any()


def _is_by_channel(constant: np.ndarray) -> bool:
    """Whether it is one number, or one for each channel, and so does not vary by position."""
    return constant.size == 1 or constant.size == constant.shape[-1]


def _padding(options: Any) -> Padding:
    return "same" if options.padding == schema.Padding.SAME else "valid"
