"""Reads a float ONNX file, as PyTorch, Keras and tf2onnx write them."""

from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from kpukit.compiler.builder import Builder
from kpukit.compiler.networks import Network, maps_first
from kpukit.compiler.onnx_operators import TO_LAST, OperatorReader

_MAX_BATCH = 1024


class ONNXNetwork(Network):
    def __init__(self, model: onnx.ModelProto) -> None:
        onnx.checker.check_model(model)
        weights = {tensor.name for tensor in model.graph.initializer}
        source = next(value for value in model.graph.input if value.name not in weights)
        batch = source.type.tensor_type.shape.dim[0]
        self._batch = batch.dim_value = max(batch.dim_value, 1)  # a fixed size is written into the reshapes too
        if self._batch > _MAX_BATCH:
            raise ValueError(f"its batch size is {self._batch:,}, and the limit is {_MAX_BATCH:,}")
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
        maps, reader = [self._source], OperatorReader(builder, self._channels_last, opsets[""])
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
            others = [name for name in node.input if name != taken[0]]
            if node.op_type != "Reshape" and not all(name in constants for name in others):
                raise builder.unknown(f"{node.op_type} with a second input that is not a constant")
            values = [constants.get(name) for name in others]
            options = {option.name: onnx.helper.get_attribute_value(option) for option in node.attribute}
            reader.add(node.op_type, options, [*values, None, None, None], shapes.get(node.output[0], ()))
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
            raise ValueError(f"OpenCV cannot run it to compare with ({error.err.strip()})") from error
        transposes = [node for node in self._model.graph.node if node.op_type == "Transpose"]
        turns = [list(permutation.ints) for node in transposes for permutation in node.attribute]
        return maps_first(np.array(outputs)) if turns[-1:] == [TO_LAST] else np.array(outputs)


def _sides(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Without the batch, and 0 where the size is not fixed."""
    return tuple(side.dim_value for side in value.type.tensor_type.shape.dim[1:])
