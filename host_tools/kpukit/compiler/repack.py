"""From nncase's v5 file, which no MaixPy loads, to v3, which all do."""

from dataclasses import replace
from typing import Any

import numpy as np

from kpukit.compiler.chain import Chain, CpuPool, Dense
from kpukit.compiler.refusals import Unsupported
from kpukit.compiler.v5 import read_v5
from kpukit.kmodel import layers, limits
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import aligned, write, write_chain


def repack(v5: bytes, chain: Chain, scale: np.ndarray, shift: np.ndarray) -> bytes:
    """Write the v3 file for a chain whose stages nncase has compiled.

    Args:
        v5: What nncase made of the stages.
        chain: The whole network.
        scale: Multiplies each channel of the stages' result.
        shift: Is then added to each.

    Returns:
        The kmodel, with the chain's CPU layers and no card.

    Raises:
        KpukitError: If nncase left a stage to the CPU, or a layer's sums can overflow.
    """
    program = read_v5(v5)
    shapes = chain.shapes()
    compiled_shapes = dict(enumerate(layer.shape for layer in program.convolutions))
    for index, shape in enumerate(shapes):
        if compiled_shapes.get(index) != replace(shape, name=""):
            raise _left_to_cpu(chain.stages[index].name)
    if program.output is None:
        raise _left_to_cpu(chain.stages[-1].name)
    for shape, layer in zip(shapes, program.convolutions, strict=True):
        limits.check_arithmetic(layer, shape.name)

    step, zero = program.output
    front = write_chain(program.convolutions, step * scale, zero * scale + shift)
    *model, dequantize = parse(front).layers
    for cpu_layer in _tail(chain, dequantize):
        model.append(_placed_after(model[-1], cpu_layer))
    return write(model)


def _left_to_cpu(layer: str) -> Unsupported:
    return Unsupported(
        layer,
        "nncase left it, or its pooling or padding, to the CPU",
        "Use 3×3 or 1×1 convolutions with ReLU there, on a map of at least 4×4",
    )


def _tail(chain: Chain, dequantize: Any) -> list[layers.CpuLayer]:
    """The chain's CPU layers, with no addresses yet."""
    tail = []
    shape = chain.kpu_output
    if chain.cpu_pool:
        tail.append(_max_pool(shape, chain.cpu_pool))
        shape = chain.cpu_pool.output
    tail.append(replace(dequantize, channel_size=shape.area))
    if chain.average:
        tail.append(layers.GlobalAveragePool(0, 0, shape.area, shape.channels))
    tail += map(_fully_connected, chain.dense)
    if chain.softmax:
        tail.append(layers.Softmax(0, 0, chain.output.size))
    return tail


def _max_pool(shape: Shape, pool: CpuPool) -> layers.CpuLayer:
    return layers.QuantizedMaxPool(
        source=0,
        target=0,
        width=shape.width,
        height=shape.height,
        channels=shape.channels,
        out_width=pool.output.width,
        out_height=pool.output.height,
        out_channels=pool.output.channels,
        kernel_width=pool.window,
        kernel_height=pool.window,
        stride_width=pool.stride,
        stride_height=pool.stride,
        padding_width=0,
        padding_height=0,
    )


def _fully_connected(dense: Dense) -> layers.CpuLayer:
    outputs, inputs = dense.weights.shape
    activation = layers.FULLY_CONNECTED_ACTIVATIONS.index(dense.activation)
    numbers = np.append(dense.weights, dense.bias).astype(layers.F32)
    return layers.FullyConnected(0, 0, inputs, outputs, activation, numbers.tobytes())


def _placed_after(previous: layers.Layer, layer: Any) -> layers.Layer:
    """Have `layer` read the previous result, and write below that if there is room, or else above."""
    source = previous.writes()
    assert source
    fits_below = layer.writes().nbytes <= source.address
    target = 0 if fits_below else aligned(source.end)
    return replace(layer, source=source.address, target=target)
