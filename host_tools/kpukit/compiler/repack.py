"""From nncase's v5 file, which no MaixPy loads, to v3, which all do."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

from kpukit.compiler.chain import Chain, Unsupported
from kpukit.compiler.v5 import read_v5
from kpukit.kmodel import layers, limits
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write, write_chain


def repack(v5: bytes, chain: Chain, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> bytes:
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
    gain = chain.average or 1
    front = write_chain(
        program.convolutions, gain * step * np.asarray(scale), gain * (zero * np.asarray(scale) + shift)
    )
    return write(_with_tail([*parse(front).layers], chain))


def _with_tail(model: list[layers.Layer], chain: Chain) -> list[layers.Layer]:
    def addresses(floats: int) -> tuple[int, int]:
        """The last result's, and that of room below or else above it."""
        source = model[-1].writes()
        assert source
        end = source.address + source.nbytes
        return source.address, 0 if 4 * floats <= source.address else end + -end % 8

    channels, height, width = chain.shapes()[-1].output
    if chain.average:
        model.append(layers.GlobalAveragePool(*addresses(channels), height * width, channels))
    for dense in chain.dense:
        channels, inputs = dense.weights.shape
        activation = ("none", "relu", "relu6").index(dense.activation)
        numbers = np.append(dense.weights, dense.bias).astype(layers.F32).tobytes()
        model.append(layers.FullyConnected(*addresses(channels), inputs, channels, activation, numbers))
    if chain.softmax:
        model.append(layers.Softmax(*addresses(channels), channels))
    return model
