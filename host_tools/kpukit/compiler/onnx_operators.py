"""What each ONNX operator comes to on the chip. An attribute is either followed exactly or refused by name."""

import math
from typing import Any, Literal

import numpy as np
import onnx

from kpukit.compiler.builder import Builder, Padding
from kpukit.compiler.networks import ARITHMETIC
from kpukit.compiler.refusals import unknown_join

TO_FIRST = [0, 3, 1, 2]  # the transposes that move the channels
TO_LAST = [0, 2, 3, 1]

Attributes = dict[str, Any]

_WINDOW = {"auto_pad", "dilations", "kernel_shape", "pads", "strides"}
# The attributes that are read below, that show in the result's shape, or that mean nothing once training is over.
_UNDERSTOOD: dict[str, set[str]] = {
    "AveragePool": {*_WINDOW, "ceil_mode", "count_include_pad"},
    "BatchNormalization": {"epsilon", "momentum"},
    "Cast": {"to", "saturate", "round_mode"},  # the last two are for 8-bit floats
    "Clip": {"min", "max"},
    "Conv": {*_WINDOW, "group"},
    "Dropout": {"ratio", "seed"},
    "Flatten": {"axis"},
    "Gemm": {"alpha", "beta", "transB"},
    "LeakyRelu": {"alpha"},
    "LogSoftmax": {"axis"},
    "MaxPool": {*_WINDOW, "ceil_mode", "storage_order"},  # the last is for a second output, which nothing may use
    "Pad": {"mode", "pads", "value"},
    "ReduceMean": {"axes", "keepdims", "noop_with_empty_axes"},
    "Reshape": {"allowzero"},
    "Softmax": {"axis"},
    "Squeeze": {"axes"},
    "Transpose": {"perm"},
    "Unsqueeze": {"axes"},
} | {kind: set() for kind in ("Add", "Sub", "Mul", "Div", "MatMul", "Relu", "Sigmoid", "GlobalAveragePool", "Identity")}
# Other attributes pass only with the value that changes nothing.
_NEUTRAL = {"broadcast": 1, "is_test": 1, "spatial": 1, "training_mode": 0, "transA": 0}
_CHANNELS_FIRST = ("Conv", "BatchNormalization", "MaxPool", "AveragePool", "GlobalAveragePool")


class OperatorReader:
    """Follows where the channels are, since networks that come from Keras move them to the end and back.

    Args:
        builder: Is given each layer.
        channels_last: Whether the operator's input has them last. The attribute then says that of its result.
        opset: The version of ONNX's operators that the file uses.
    """

    def __init__(self, builder: Builder, channels_last: bool, opset: int) -> None:
        self._builder = builder
        self.channels_last = channels_last
        self._opset = opset

    def add(self, kind: str, options: Attributes, operands: list[Any], shape: tuple[int, ...]) -> None:
        """Add the next operator to the builder.

        Args:
            kind: Its ONNX name.
            options: Its attributes.
            operands: Its inputs other than the map, with None for one that is left out.
            shape: Of its result, without the batch. It is empty or has a 0 if it is not known.

        Raises:
            Unsupported: If the chip cannot do exactly what it does.
        """
        self._check(kind, options)
        builder = self._builder
        first, second, third, *_ = [*operands, None, None, None]
        bias = 0 if second is None else second
        match kind:
            case "Conv" if first is not None and first.ndim == 4:
                strides = options.get("strides", (1, 1))
                dilation = options.get("dilations", (1, 1))
                groups = options.get("group", 1)
                builder.convolution(first, bias, strides, self._padding(options), groups, dilation)
            case "Gemm" if first is not None:
                weights = first if options.get("transB") else first.T
                alpha, beta = options.get("alpha", 1), options.get("beta", 1)
                builder.dense(weights * alpha, np.ravel(bias) * beta)
            case "MatMul" if first is not None and first.ndim == 2 and self._channel_axis == -1:
                builder.dense(first.T, 0)
            case "BatchNormalization":
                gamma, beta, mean, variance = operands
                builder.batch_norm(gamma, beta, mean, variance + options.get("epsilon", 1e-5))
            case "Add" | "Sub" | "Mul" | "Div" if first is not None and self._is_by_channel(first):
                builder.affine(*ARITHMETIC[kind.lower()](first))
            case "MaxPool":
                self._pool("max", options)
            case "AveragePool":
                self._pool("mean", options)
            case "GlobalAveragePool":
                builder.global_average()
            case "ReduceMean" if self._are_map_axes(options.get("axes", first)):
                builder.global_average()
            case "Pad" if _pads_with_zeros(options, second):
                self._pad(np.array(options.get("pads", first)), third)
            case "Relu":
                builder.relu(slope=0)
            case "LeakyRelu":
                builder.relu(slope=options.get("alpha", 0.01))
            case "Clip" if options.get("min", first) == 0:
                ceiling = options.get("max", second)
                builder.relu(ceiling=math.inf if ceiling is None else np.asarray(ceiling).item())
            case "Softmax" | "LogSoftmax":
                builder.softmax()
                self._check_softmax(options, shape)
            case "Log":
                builder.log()
            case "Sigmoid":
                builder.sigmoid()
            case "Transpose" if options.get("perm") == (TO_FIRST if self.channels_last else TO_LAST):
                self.channels_last = not self.channels_last
            case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze":
                self._reshape(shape)
            case "Identity":
                pass
            case "Dropout":
                if second:
                    raise builder.refuse("its training_mode is on", "Call model.eval() before exporting")
            case "Cast" if options["to"] == onnx.TensorProto.FLOAT:
                pass
            case _:
                raise builder.unknown(f"{kind} operation like this one")

    def check_join(self, kind: str, options: Attributes, channels_last: list[bool]) -> None:
        """Check an Add or a Concat of maps, given where each has its channels.

        Raises:
            Unsupported: If it does not go channel by channel.
        """
        along_channels = options.get("axis", self._channel_axis) % 4 == self._channel_axis % 4
        if len(set(channels_last)) > 1 or not along_channels:
            raise unknown_join(self._builder.layer, f"{kind} along another axis")

    @property
    def _map_axes(self) -> list[int]:
        return [1, 2] if self.channels_last else [2, 3]

    @property
    def _channel_axis(self) -> int:
        return -1 if self._builder.flat or self.channels_last else -3

    def _are_map_axes(self, axes: Any) -> bool:
        return axes is not None and sorted(np.mod(axes, 4)) == self._map_axes

    def _check(self, kind: str, options: Attributes) -> None:
        understood = _UNDERSTOOD.get(kind, options)  # an operator that is not listed is refused as a whole
        for name, value in options.items():
            if name not in understood and value != _NEUTRAL.get(name):
                advice = "Export the network with opset 13, after model.eval(), and with that left at its default"
                raise self._builder.refuse(f"it has {name}={value!r:.40}", advice)
        if kind in _CHANNELS_FIRST and self.channels_last and not self._builder.flat:
            raise self._builder.refuse("it takes the picture's rows for channels", "Put the channels first before it")

    def _is_by_channel(self, constant: np.ndarray) -> bool:
        """Whether it is one number, or one for each channel, and so does not vary by position."""
        axis = self._channel_axis
        return constant.size == 1 or (constant.ndim >= -axis and constant.shape[axis] == constant.size)

    def _padding(self, options: Attributes) -> Padding:
        if options.get("auto_pad") == b"SAME_LOWER":
            raise self._builder.refuse("it pads by SAME_LOWER", "Give its pads as numbers")
        if options.get("auto_pad") == b"SAME_UPPER":
            return "same"
        return tuple(options.get("pads", (0, 0, 0, 0)))

    def _pool(self, kind: Literal["max", "mean"], options: Attributes) -> None:
        builder = self._builder
        window = options["kernel_shape"]
        padding = self._padding(options)
        strides = options.get("strides", (1, 1))
        dilation = options.get("dilations", (1, 1))
        if max(dilation) > 1:
            raise builder.refuse(f"it has dilations={list(dilation)}", "Pool without dilation")
        edges = builder.edges(padding, np.array(window), strides[0])
        if options.get("count_include_pad") and edges.any():
            raise builder.refuse("it averages over its padding (count_include_pad)", "Pool without padding")
        left_over = (builder.size + edges[:2] + edges[2:] - window) % strides
        if options.get("ceil_mode") and left_over.any():
            raise builder.refuse(
                f"ceil_mode adds part of a window at the edge of its {builder.size[1]}×{builder.size[0]} map",
                "Use ceil_mode=False, or an input size that the pools divide exactly",
            )
        builder.pool(kind, window, strides, padding)

    def _pad(self, pads: np.ndarray, axes: np.ndarray | None) -> None:
        before_and_after = np.zeros((2, 4), int)
        if axes is not None:
            before_and_after[:, axes] = pads.reshape(2, -1)
        elif pads.size == before_and_after.size:
            before_and_after[:] = pads.reshape(2, -1)
        edges = before_and_after[:, self._map_axes].ravel()
        if pads.min() < 0 or edges.sum() != pads.sum():
            raise self._builder.refuse("it pads channels, or crops", "Pad only the height and the width")
        self._builder.pad(*edges)

    def _reshape(self, shape: tuple[int, ...]) -> None:
        builder = self._builder
        if shape and all(shape) and math.prod(shape) != builder.channels * builder.size.prod():
            raise builder.refuse("it moves values into the batch axis", "Flatten from axis 1")
        if builder.channels == 1 and len(shape) == 3:  # with one channel, that is a transpose
            self.channels_last = shape[0] != 1
        builder.reshape(shape or (0,), self.channels_last)

    def _check_softmax(self, options: Attributes, shape: tuple[int, ...]) -> None:
        """Since opset 13 a softmax is along one axis. Before, it was over that axis and all after it."""
        one_axis = self._opset >= 13
        axis = options.get("axis", -1 if one_axis else 1)
        classes = self._builder.channels
        sides = (0, *shape) if shape and all(shape) else (0, classes)  # 0 for the batch, which it must not cover
        covered = sides[axis] if one_axis else math.prod(sides[axis:])
        if covered != classes:
            raise self._builder.refuse(f"its axis={axis} is not that of the classes", "Use Flatten, and then axis 1")


def _pads_with_zeros(options: Attributes, value: np.ndarray | None) -> bool:
    """Before opset 11 the value to pad with was an attribute, and since then it is an input."""
    value = options.get("value", value)
    is_constant = options.get("mode", b"constant") == b"constant"
    return is_constant and (value is None or not np.any(value))
