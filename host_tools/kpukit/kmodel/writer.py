"""Writes kmodel v3 files."""

import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kpukit.kmodel import layers as kinds
from kpukit.kmodel import limits
from kpukit.kmodel.layers import F32, Convolution, Layer
from kpukit.kmodel.shapes import KPU_LINES
from kpukit.kmodel.v3 import CONV_ALIGNMENTS, CONV_HEAD, HEADER


def _aligned(offset: int, step: int = 8) -> int:
    return offset + -offset % step


def write_chain(convolutions: Sequence[Convolution], scale: ArrayLike, bias: ArrayLike) -> bytes:
    """A model that runs `convolutions` in turn and gives `q * scale + bias`, by channel if either is an array.

    Memory is laid out here, whatever the convolutions held. Raises `KpukitError` if the chip cannot run one of them.
    """
    limits.check(layer.shape for layer in convolutions)
    for index, layer in enumerate(convolutions):
        limits.check_arithmetic(layer, str(index))
    shape = convolutions[-1].shape.output
    floats, area = _aligned(shape.size), shape.height * shape.width
    layers: list[Layer] = [*_placed(convolutions)]
    if np.ndim(scale) or np.ndim(bias):
        pairs = np.empty((shape.channels, 2), F32)
        pairs[:, 0], pairs[:, 1] = scale, bias
        layers.append(kinds.ChannelDequantize(0, floats, shape.channels, area, pairs.tobytes()))
    else:
        layers.append(kinds.Dequantize(0, floats, shape.size, *np.array([scale, bias], F32).tolist()))
    return write(layers)


def _placed(convolutions: Sequence[Convolution]) -> list[Convolution]:
    """Maps go to the top and the bottom of KPU RAM by turns, so any pair that fits at all does not overlap."""
    placed = []
    source = KPU_LINES - convolutions[0].shape.input.lines
    for layer in convolutions:
        target = 0 if source else KPU_LINES - layer.shape.output.lines
        registers = replace(layer.registers, source_line=source, target_line=target, interrupt=0, send_out=0)
        placed.append(replace(layer, registers=registers, target=None))
        source = target
    return [*placed[:-1], replace(placed[-1], target=0)]


def write(layers: Sequence[Layer]) -> bytes:
    """A model of these layers, with their addresses as they are. Its one output is what the last layer writes."""
    output = layers[-1].writes()
    if output is None:
        raise ValueError("the last layer must write to main memory")
    tensors = [tensor for layer in layers for tensor in (*layer.reads(), layer.writes()) if tensor]
    main_bytes = _aligned(max(tensor.address + tensor.nbytes for tensor in tensors))
    convolutions = [layer for layer in layers if isinstance(layer, Convolution)]
    eight_bit = all(layer.weights.itemsize == 1 for layer in convolutions)
    lowest = min((min(c.registers.source_line, c.registers.target_line) for c in convolutions), default=KPU_LINES)

    head = HEADER.pack(3, eight_bit, 0, len(layers), lowest, main_bytes, 1)
    head += struct.pack("<2I", output.address, output.nbytes)
    offset = len(head) + 8 * len(layers)
    bodies = []
    for layer in layers:
        body = _convolution_body(layer, offset) if isinstance(layer, Convolution) else layer.pack()
        bodies.append(body.ljust(_aligned(offset + len(body)) - offset, b"\0"))
        head += struct.pack("<2I", layer.TYPE, len(bodies[-1]))
        offset += len(bodies[-1])
    return head + b"".join(bodies)


def _convolution_body(layer: Convolution, offset: int) -> bytes:
    blocks = (layer.registers.pack(), layer.weights.tobytes(), layer.batch_norm.pack(), layer.activation.pack())
    first = offset + CONV_HEAD.size
    tables, starts = b"", []
    for block, step in zip(blocks, CONV_ALIGNMENTS, strict=True):
        starts.append(_aligned(first + len(tables), step))
        tables = tables.ljust(starts[-1] - first, b"\0") + block
    return CONV_HEAD.pack(layer.target is not None, layer.target or 0, *starts) + tables
