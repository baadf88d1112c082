"""Builds a transformer for ONNX Runtime from its weights, so that running one needs no PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

Weights = Mapping[str, NDArray[np.float32]]  # by their names in PyTorch
Value = str  # the name of an input of the graph, or of a node's result

_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
_OPSET, _IR_VERSION = 20, 9
_HEAD_WIDTH = 64
_LAYER_NORM_EPSILON = 1e-5
_WEIGHT_LEVELS = 63  # on each side of zero. With 127, the sums of AVX2's 8-bit multiplication would overflow
_TINY = np.float32(1e-8)
_ERRORS_ONLY = 3


class Graph:
    """A network that is being built. Each method adds nodes, and gives the name of their result.

    Args:
        weights: Those of all its layers.
    """

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._nodes: list[Any] = []
        self._constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: Value | ArrayLike, **attributes: Any) -> Value:
        """Add any operator. An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def layer_norm(self, x: Value, name: str) -> Value:
        """Add the layer normalisation of this name."""
        scale, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return self.node("LayerNormalization", x, scale, bias, epsilon=_LAYER_NORM_EPSILON)

    def dense(self, x: Value, name: str, eight_bit: bool = False) -> Value:
        """Add the dense layer of this name. In 8 bits it is about twice as quick."""
        kernel = self._weights[f"{name}.weight"].T
        product = self._eight_bit_product(x, kernel) if eight_bit else self.node("MatMul", x, kernel)
        return self.node("Add", product, self._weights[f"{name}.bias"])

    def encoder(self, x: Value, name: str, *, causal: bool = False, eight_bit: bool = False) -> Value:
        """Add all the layers of one of CLIP's two transformers. If `causal`, a token sees only those before it."""
        number = 0
        while f"{(layer := f'{name}.layers.{number}')}.layer_norm1.weight" in self._weights:
            heads = len(self._weights[f"{layer}.layer_norm1.weight"]) // _HEAD_WIDTH
            normed = self.layer_norm(x, f"{layer}.layer_norm1")
            query_key_value = [self.dense(normed, f"{layer}.self_attn.{part}_proj", eight_bit) for part in "qkv"]
            attended = self.node(
                "MultiHeadAttention", *query_key_value, domain=_RUNTIME, num_heads=heads, unidirectional=int(causal)
            )
            x = self.node("Add", x, self.dense(attended, f"{layer}.self_attn.out_proj", eight_bit))

            hidden = self.dense(self.layer_norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1", eight_bit)
            activated = self.node("QuickGelu", hidden, domain=_RUNTIME)
            x = self.node("Add", x, self.dense(activated, f"{layer}.mlp.fc2", eight_bit))
            number += 1
        return x

    def session(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> onnxruntime.InferenceSession:
        """Make the network ready to run on floats. A run takes one thread, and several threads may each run it."""

        def described(names: Sequence[Value]) -> list[Any]:
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

        graph = helper.make_graph(self._nodes, "finder", described(inputs), described(outputs), self._constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_RUNTIME, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ERRORS_ONLY
        onnxruntime.disable_telemetry_events()
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def _constant(self, values: ArrayLike) -> Value:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def _eight_bit_product(self, x: Value, kernel: NDArray[np.float32]) -> Value:
        """Each token is scaled by its own largest value, since a few tokens are far larger than all the others."""
        steps = abs(kernel).max(axis=0) / _WEIGHT_LEVELS + _TINY
        levels = np.round(kernel / steps).astype(np.int8)
        largest = self.node("Add", self.node("ReduceMax", self.node("Abs", x), [-1]), _TINY)
        product = self.node("DynamicQuantizeMatMul", self.node("Div", x, largest), levels, steps, domain=_RUNTIME)
        return self.node("Mul", product, largest)
