"""Writes KPU stages as the ONNX graph that nncase turns into exactly those layers."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kpukit.compiler.chain import MEANS, Stage
from kpukit.kmodel.shapes import Shape

_OPSET = 11


def to_onnx(stages: list[Stage], shape: Shape) -> onnx.ModelProto:
    """The graph of these stages, for one NCHW picture of `shape`."""
    nodes = _NodeChain()
    for stage in stages:
        nodes.add_stage(stage)
    source = helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, [1, *shape])
    result = helper.make_tensor_value_info(nodes.output, onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes.nodes, "kpukit", [source], [result], nodes.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
    return onnx.shape_inference.infer_shapes(model)


class _NodeChain:
    """ONNX nodes of which each takes the result of the one before."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    @property
    def output(self) -> str:
        return f"t{len(self.nodes)}"

    def add_stage(self, stage: Stage) -> None:
        edge = stage.kernel // 2
        strides = [stage.stride, stage.stride]
        self._add("Conv", stage.weights, stage.bias, pads=[edge, edge, edge, edge], strides=strides, group=stage.groups)
        self._add("Clip", *stage.bounds)
        if stage.leaky:
            self._add("LeakyRelu", alpha=float(stage.slope))
        if stage.has_true_pool:
            window, stride = stage.pool.window, stage.pool.stride
            overhang = window - stride
            self._add(
                "AveragePool" if stage.pool in MEANS else "MaxPool",
                kernel_shape=[window, window],
                strides=[stride, stride],
                pads=[0, 0, overhang, overhang],
            )

    def _add(self, operator: str, *constants: np.ndarray | float, **attributes: Any) -> None:
        step = len(self.nodes)
        inputs = [self.output]
        for index, values in enumerate(constants):
            name = f"c{step}_{index}"
            self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
            inputs.append(name)
        node = helper.make_node(operator, inputs, [f"t{step + 1}"], f"n{step}", **attributes)
        self.nodes.append(node)
