"""Reads a float ONNX file, as PyTorch, Keras and tf2onnx write them."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import onnx
from onnx.helper import get_attribute_value
from onnx.numpy_helper import to_array
from onnx.reference import ReferenceEvaluator

from kpukit.compiler.builder import Builder
from kpukit.compiler.networks import Network, to_nchw
from kpukit.compiler.onnx_operators import TO_LAST, OperatorReader
from kpukit.compiler.refusals import unknown_join
from kpukit.compiler.skips import Join
from kpukit.compiler.wiring import PICTURE, LayerGraph

_MAX_BATCH = 1024
_JOINS: dict[str, Join] = {"Add": "add", "Sum": "add", "Concat": "concatenate"}


class ONNXNetwork(Network):
    """An ONNX model, which OpenCV runs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        onnx.checker.check_model(model)
        weights = {tensor.name for tensor in model.graph.initializer}
        source = next(value for value in model.graph.input if value.name not in weights)
        batch_axis = source.type.tensor_type.shape.dim[0]
        self._batch = max(batch_axis.dim_value, 1)  # a fixed size is kept, as it is written into the reshapes too
        if self._batch > _MAX_BATCH:
            raise ValueError(f"its batch size is {self._batch:,}, and the limit is {_MAX_BATCH:,}")
        batch_axis.dim_value = self._batch
        del model.graph.value_info[:]
        self._model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        self._source = source.name
        sides = _sides(source)
        channels_last = bool(sides) and sides[-1] in (1, 3) and sides[0] not in (1, 3)
        super().__init__(sides, channels_last)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a .onnx file."""
        return cls(onnx.load(path))

    def add_layers(self, builder: Builder) -> None:
        """Add each operator that works on the picture to `builder`, and compute those that work only on constants."""
        graph = self._model.graph
        opsets = {opset.domain: opset.version for opset in self._model.opset_import}
        shapes = {value.name: _sides(value) for value in (*graph.value_info, *graph.output)}
        constants: dict[str, Any] = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        constants[""] = None  # an input that is left out
        wiring = LayerGraph(builder)
        maps = {self._source: PICTURE}  # the tensors that are made from the picture
        channels_last = {self._source: self._channels_last}  # of each of those, once it is built

        def add(node: onnx.NodeProto, sources: list[str]) -> None:
            output = node.output[0]
            attributes = {each.name: get_attribute_value(each) for each in node.attribute}
            reader = OperatorReader(builder, channels_last[sources[0]], opsets[""])
            if len(sources) == 1:
                operands = _operands(node, sources[0], constants, builder)
                reader.add(node.op_type, attributes, operands, shapes.get(output, ()))
            else:
                reader.check_join(node.op_type, attributes, [channels_last[name] for name in sources])
            channels_last[output] = reader.channels_last

        for node in graph.node:
            builder.layer = node.name or node.output[0]
            if node.domain or "Quantize" in node.op_type:
                raise builder.unknown(f"{node.op_type} operation")
            if all(name in constants for name in node.input):
                results = ReferenceEvaluator(node, opsets).run(None, constants)
                constants.update(zip(node.output, results, strict=True))
            input_maps = [name for name in node.input if name in maps]
            if node.op_type == "Shape" or not input_maps:
                continue
            sources = [maps[name] for name in input_maps]
            action = partial(add, node, input_maps)
            if len(sources) == 1:
                maps[node.output[0]] = wiring.layer(builder.layer, sources[0], action)
            elif node.op_type in _JOINS and len(sources) == len(node.input):
                maps[node.output[0]] = wiring.join(builder.layer, _JOINS[node.op_type], sources, action)
            else:
                raise unknown_join(builder.layer, node.op_type)
        wiring.build([maps[value.name] for value in graph.output])

    def run(self, batch: np.ndarray) -> np.ndarray:
        """The outputs for float32 NCHW inputs."""
        content = np.frombuffer(self._model.SerializeToString(), np.uint8)
        outputs = []
        try:
            network = cv2.dnn.readNetFromONNX(content)
            for start in range(0, len(batch), self._batch):
                part = self._in_own_layout(batch[start : start + self._batch])
                full_batch = np.resize(part, (self._batch, *self._sides))
                network.setInput(full_batch)
                outputs += list(network.forward()[: len(part)].copy())
        except cv2.error as error:
            raise ValueError(f"OpenCV cannot run it to compare with ({error.err.strip()})") from error
        stacked = np.array(outputs)
        return to_nchw(stacked) if self._ends_channels_last() else stacked

    def _ends_channels_last(self) -> bool:
        """Whether the last transpose puts the channels last."""
        for node in reversed(self._model.graph.node):
            if node.op_type == "Transpose" and node.attribute:
                return list(node.attribute[-1].ints) == TO_LAST
        return False


def _operands(node: onnx.NodeProto, map_name: str, constants: dict[str, Any], builder: Builder) -> list[Any]:
    """The values of a node's inputs other than the map, which must all be constants."""
    if node.input[0] != map_name and node.op_type not in ("Add", "Mul"):
        raise builder.unknown(f"{node.op_type} of a constant by a map")
    names = [name for name in node.input if name != map_name]
    if node.op_type != "Reshape" and not all(name in constants for name in names):
        raise builder.unknown(f"{node.op_type} with a second input that is not a constant")
    return [constants.get(name) for name in names]


def _sides(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Without the batch, and 0 where the size is not fixed."""
    return tuple(side.dim_value for side in value.type.tensor_type.shape.dim[1:])
