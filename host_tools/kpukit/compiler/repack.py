"""From nncase's v5 file, which no MaixPy loads, to v3, which all do."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from kpukit.compiler.chain import Chain
from kpukit.compiler.refusals import Unsupported
from kpukit.compiler.v5 import read_v5
from kpukit.kmodel import layers, limits
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write, write_chain


def repack(v5: bytes, chain: Chain, scale: np.ndarray, shift: np.ndarray) -> bytes:
    """The v3 file for `chain`, whose stages nncase compiled. Their result is multiplied and shifted by channel."""
    program, shapes = read_v5(v5), chain.shapes()
    lost = [
        stage.name
        for stage, shape, layer in zip_longest(chain.stages, shapes, program.convolutions[: len(shapes)])
        if layer is None or layer.shape != replace(shape, name="")
    ]
    if lost or program.output is None:
        raise Unsupported(
            lost[0] if lost else chain.stages[-1].name,
            "nncase left it, or its pooling or padding, to the CPU",
            "Use 3×3 or 1×1 convolutions with ReLU there, on a map of at least 4×4",
        )
    for shape, layer in zip(shapes, program.convolutions, strict=True):
        limits.check_arithmetic(layer, shape.name)
    step, zero = program.output
    front = write_chain(program.convolutions, step * scale, zero * scale + shift)
    *convolutions, dequantize = parse(front).layers
    return write(_with_tail(convolutions, dequantize, chain))


def _with_tail(model: list[layers.Layer], dequantize: Any, chain: Chain) -> list[layers.Layer]:
    def add(layer: Any) -> None:
        """Append a layer that reads the last result, and writes below it if there is room and else above."""
        source = model[-1].writes()
        assert source
        end = source.address + source.nbytes
        target = 0 if layer.writes().nbytes <= source.address else end + -end % 8
        model.append(replace(layer, source=source.address, target=target))

    shape = chain.shapes()[-1].output
    if chain.window:
        (output, size, stride), sizes = chain.window, (*shape[::-1], *chain.window.output[::-1])
        add(layers.QuantizedMaxPool(0, 0, *sizes, size, size, stride, stride, 0, 0))
        shape = output
    channels, area = shape.channels, shape.height * shape.width
    add(replace(dequantize, channel_size=area))
    if chain.average:
        add(layers.GlobalAveragePool(0, 0, area, channels))
    for dense in chain.dense:
        outputs, inputs = dense.weights.shape
        activation = ("none", "relu", "relu6").index(dense.activation)
        numbers = np.append(dense.weights, dense.bias).astype(layers.F32).tobytes()
        add(layers.FullyConnected(0, 0, inputs, outputs, activation, numbers))
    if chain.softmax:
        add(layers.Softmax(0, 0, chain.output.size))
    return model
