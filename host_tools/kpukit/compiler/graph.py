"""Writes KPU stages as the ONNX graph that nncase turns into exactly those layers."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kpukit.compiler.chain import MEANS, STRIDE_2, Stage
from kpukit.kmodel.shapes import Shape


def to_onnx(stages: list[Stage], shape: Shape) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(kind: str, *arrays: np.ndarray | float, **attributes: Any) -> None:
        step = len(nodes)
        names = [f"c{step}_{index}" for index in range(len(arrays))]
        constants.extend(
            numpy_helper.from_array(np.asarray(a, np.float32), n) for a, n in zip(arrays, names, strict=True)
        )
        nodes.append(helper.make_node(kind, [f"t{step}", *names], [f"t{step + 1}"], f"n{step}", **attributes))

    for stage in stages:
        add(
            "Conv",
            stage.weights,
            stage.bias,
            pads=[stage.kernel // 2] * 4,
            strides=[2 if stage.pool == STRIDE_2 else 1] * 2,
            group=stage.groups,
        )
        add("Clip", stage.floor if stage.slope else 0, stage.ceiling)
        if 0 < stage.slope < 1:
            add("LeakyRelu", alpha=float(stage.slope))
        if stage.pool and stage.pool != STRIDE_2:
            size, stride = stage.pool.window, stage.pool.stride
            window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [0, 0, *[size - stride] * 2]}
            add("AveragePool" if stage.pool in MEANS else "MaxPool", **window)

    source = helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, [1, *shape])
    result = helper.make_tensor_value_info(f"t{len(nodes)}", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "kpukit", [source], [result], constants)
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)]))
