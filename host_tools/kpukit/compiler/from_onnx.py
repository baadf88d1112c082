"""Reads a float ONNX file, as PyTorch, Keras and tf2onnx write them."""

import math
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from kpukit.compiler.builder import Builder, Padding
from kpukit.compiler.networks import ARITHMETIC, Network, maps_first
from kpukit.errors import KpukitError

_TO_FIRST, _TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class ONNXNetwork(Network):
    def __init__(self, model: onnx.ModelProto) -> None:
        onnx.checker.check_model(model)
        weights = {tensor.name for tensor in model.graph.initializer}
        source = next(value for value in model.graph.input if value.name not in weights)
        batch = source.type.tensor_type.shape.dim[0]
        self._batch = batch.dim_value = max(batch.dim_value, 1)  # a fixed size is written into the reshapes too
        del model.graph.value_info[:]
        self._model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        self._source, sides = source.name, _sides(source)
        super().__init__(sides, channels_last=sides[-1:] in [(1,), (3,)] and sides[0] not in (1, 3))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(onnx.load(path))

    def describe(self, builder: Builder) -> None:
        graph = self._model.graph
        opsets = {opset.domain: opset.version for opset in self._model.opset_import}
        constants: dict[str, Any] = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        constants[""] = None  # an input that is left out
        shapes = {value.name: _sides(value) for value in (*graph.value_info, *graph.output)}
        maps, reader = [self._source], _Reader(builder, self._channels_last)
        for node in graph.node:
            builder.layer = node.name or node.output[0]
            if node.domain or "Quantize" in node.op_type:
                raise builder.unknown(f"{node.op_type} operation")
            if all(name in constants for name in node.input):
                constants.update(zip(node.output, ReferenceEvaluator(node, opsets).run(None, constants), strict=True))
            if node.op_type == "Shape" or not (taken := [name for name in node.input if name in maps]):
                continue
            if len(taken) > 1 or taken[0] != maps[-1]:
                raise builder.branched()
            if node.input[0] != taken[0] and node.op_type not in ("Add", "Mul"):
                raise builder.unknown(f"{node.op_type} of a constant by a map")
            values = [constants.get(name) for name in node.input if name != taken[0]]
            options = {option.name: onnx.helper.get_attribute_value(option) for option in node.attribute}
            reader.add(node.op_type, options, [*values, None, None], shapes.get(node.output[0], ()))
            maps.append(node.output[0])
        if [value.name for value in graph.output] != maps[-1:]:
            raise builder.branched()

    def run(self, batch: np.ndarray) -> np.ndarray:
        outputs = []
        try:
            network = cv2.dnn.readNetFromONNX(np.frombuffer(self._model.SerializeToString(), np.uint8))
            for start in range(0, len(batch), self._batch):
                part = self._as_taken(batch[start : start + self._batch])
                network.setInput(np.resize(part, (self._batch, *self._sides)))
                outputs += list(network.forward()[: len(part)].copy())
        except cv2.error as error:
            raise KpukitError(
                f"OpenCV cannot run this ONNX file to compare with: {error.err.strip()}. "
                "Export it again with opset 13 and a batch size of 1."
            ) from error
        turns = [list(node.attribute[0].ints) for node in self._model.graph.node if node.op_type == "Transpose"]
        return maps_first(np.array(outputs)) if turns[-1:] == [_TO_LAST] else np.array(outputs)


def _sides(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Without the batch, and 0 where the size is not fixed."""
    return tuple(side.dim_value for side in value.type.tensor_type.shape.dim[1:])


class _Reader:
    """Follows where the channels are, since networks that come from Keras move them to the end and back."""

    def __init__(self, builder: Builder, channels_last: bool) -> None:
        self._builder, self._channels_last = builder, channels_last

    def add(self, kind: str, options: dict[str, Any], values: list[Any], shape: tuple[int, ...]) -> None:
        builder, (first, second, *_) = self._builder, values
        axes, bias = [1, 2] if self._channels_last else [2, 3], 0 if second is None else second
        strides, dilation = options.get("strides", (1, 1)), options.get("dilations", (1, 1))
        match kind:
            case "Conv" if first is not None and first.ndim == 4:
                builder.convolution(first, bias, strides, self._padding(options), options.get("group", 1), dilation)
            case "Gemm" if first is not None and not options.get("transA"):
                weights = first if options.get("transB") else first.T
                builder.dense(weights * options.get("alpha", 1), np.ravel(bias) * options.get("beta", 1))
            case "MatMul" if first is not None and first.ndim == 2 and (builder.flat or self._channels_last):
                builder.dense(first.T, 0)
            case "BatchNormalization":
                builder.batch_norm(first, second, values[2], values[3] + options.get("epsilon", 1e-5))
            case "Add" | "Sub" | "Mul" | "Div" if first is not None and self._by_channel(first):
                builder.affine(*ARITHMETIC[kind.lower()](first))
            case "MaxPool" | "AveragePool" if max(dilation) == 1:
                self._pool("max" if kind == "MaxPool" else "mean", options, strides)
            case "GlobalAveragePool":
                builder.global_average()
            case "ReduceMean" if sorted(np.mod(options.get("axes", [] if first is None else first), 4)) == axes:
                builder.global_average()
            case "Pad" if options.get("mode", b"constant") == b"constant" and not options.get("value", np.any(bias)):
                self._pad(np.array(options.get("pads", first)), axes)
            case "Relu" | "LeakyRelu":
                builder.relu(slope=0 if kind == "Relu" else options.get("alpha", 0.01))
            case "Clip" if options.get("min", first) == 0:
                builder.relu(ceiling=float(options.get("max", bias) or math.inf))
            case "Softmax" | "LogSoftmax":
                builder.softmax()
            case "Sigmoid":
                builder.sigmoid()
            case "Transpose" if options.get("perm") == (_TO_FIRST if self._channels_last else _TO_LAST):
                self._channels_last = not self._channels_last
            case "Reshape" if builder.channels == 1 and len(shape) == 3:  # with one channel, that is a transpose
                self._channels_last = shape[0] != 1
            case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze":
                builder.reshape(shape or (0,), self._channels_last)
            case "Identity" | "Dropout":
                pass
            case "Cast" if options["to"] == onnx.TensorProto.FLOAT:
                pass
            case _:
                raise builder.unknown(f"{kind} operation like this one")

    def _by_channel(self, constant: np.ndarray) -> bool:
        axis = -1 if self._builder.flat or self._channels_last else -3
        return constant.size == 1 or (constant.ndim >= -axis and constant.shape[axis] == constant.size)

    def _padding(self, options: dict[str, Any]) -> Padding:
        if options.get("auto_pad") == b"SAME_LOWER":
            raise self._builder.refuse("it pads by SAME_LOWER", "Give its pads as numbers")
        return "same" if options.get("auto_pad") == b"SAME_UPPER" else tuple(options.get("pads", (0, 0, 0, 0)))

    def _pool(self, kind: Any, options: dict[str, Any], strides: tuple[int, int]) -> None:
        if options.get("count_include_pad") and any(options.get("pads", ())):
            raise self._builder.refuse("it averages over its padding", "Pool without padding")
        padding = "same" if options.get("ceil_mode") else self._padding(options)
        self._builder.pool(kind, options["kernel_shape"], strides, padding)

    def _pad(self, pads: np.ndarray, axes: list[int]) -> None:
        if pads.size != 8 or pads.min() < 0 or np.delete(pads.reshape(2, 4), axes, axis=1).any():
            raise self._builder.refuse("it pads channels, or crops", "Pad only the height and the width")
        self._builder.pad(*pads.reshape(2, 4)[:, axes].ravel())
