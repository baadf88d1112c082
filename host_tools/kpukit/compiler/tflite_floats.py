"""Turns a quantised TensorFlow Lite model back into a float one, since the KPU needs levels of its own."""

from typing import Any

import numpy as np

from kpukit.compiler.backend import tf  # noqa: F401  (sets TensorFlow up before its parts are imported)

from tensorflow.lite.python import schema_py_generated as schema  # isort: skip
from tensorflow.lite.tools.flatbuffer_utils import convert_object_to_bytearray  # isort: skip

_INTEGERS = {schema.TensorType.UINT8: "u1", schema.TensorType.INT8: "i1", schema.TensorType.INT32: "<i4"}
_CONVERSIONS = (schema.BuiltinOperator.QUANTIZE, schema.BuiltinOperator.DEQUANTIZE)


def operator_code(model: Any, operator: Any) -> int:
    """An operator's number in `schema.BuiltinOperator`, which old files keep in another field."""
    code = model.operatorCodes[operator.opcodeIndex]
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def is_quantised(tensor: Any) -> bool:
    """Whether its whole numbers stand for real ones."""
    return tensor.type in _INTEGERS and tensor.quantization is not None and tensor.quantization.scale is not None


def real_range(tensor: Any) -> tuple[float, float]:
    """The lowest and highest value that a quantised map can hold."""
    levels = np.iinfo(_INTEGERS[tensor.type])
    step, zero = float(tensor.quantization.scale[0]), int(tensor.quantization.zeroPoint[0])
    return (levels.min - zero) * step, (levels.max - zero) * step


def as_floats(model: Any) -> bytes:
    """Change a quantised `schema.ModelT` to compute in floats, and give the content of its file."""
    graph = model.subgraphs[0]
    same_as: dict[int, int] = {}
    operators = []
    for operator in graph.operators:
        operator.inputs = [same_as.get(index, index) for index in operator.inputs]
        source, result = operator.inputs[0], operator.outputs[0]
        is_conversion = operator_code(model, operator) in _CONVERSIONS
        if is_conversion and graph.tensors[source].type != schema.TensorType.FLOAT16:
            same_as[result] = source
        else:
            _restore_activation(operator.builtinOptions, graph.tensors[result])
            operators.append(operator)
    graph.operators = operators
    graph.outputs = [same_as.get(index, index) for index in graph.outputs]
    model.signatureDefs = None
    for tensor in filter(is_quantised, graph.tensors):
        _dequantise(model, tensor)
    return bytes(convert_object_to_bytearray(model))


def _restore_activation(options: Any, result: Any) -> None:
    """A converter may drop a ReLU or ReLU6, where the range of the result clips in the same way."""
    activations = schema.ActivationFunctionType
    if getattr(options, "fusedActivationFunction", None) != activations.NONE or not is_quantised(result):
        return
    low, high = real_range(result)
    if low == 0:
        options.fusedActivationFunction = activations.RELU6 if np.isclose(high, 6, atol=0.01) else activations.RELU


def _dequantise(model: Any, tensor: Any) -> None:
    data = model.buffers[tensor.buffer].data
    if data is not None and len(data):
        shape = () if tensor.shape is None else tuple(tensor.shape)
        levels = np.frombuffer(data, _INTEGERS[tensor.type]).reshape(shape or -1)
        by_channel = [1] * levels.ndim
        by_channel[min(tensor.quantization.quantizedDimension, levels.ndim - 1)] = -1
        step = np.reshape(tensor.quantization.scale, by_channel)
        zero = np.reshape(tensor.quantization.zeroPoint, by_channel)
        buffer = schema.BufferT()  # a new one, as tensors with different steps may share their levels
        buffer.data = ((levels - zero) * step).astype("<f4").ravel().view(np.uint8)
        tensor.buffer = len(model.buffers)
        model.buffers.append(buffer)
    tensor.type = schema.TensorType.FLOAT32
    tensor.quantization = None
