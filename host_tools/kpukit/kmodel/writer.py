"""Writes kmodel v3 files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kpukit.kmodel import limits, v3
from kpukit.kmodel.layers import F32, ChannelDequantize, Convolution, Dequantize, Layer, Tensor
from kpukit.kmodel.shapes import KPU_LINES, Shape


def aligned(offset: int, step: int = v3.ALIGNMENT) -> int:
    """The first multiple of `step` at or after `offset`."""
    return offset + -offset % step


def write_chain(convolutions: Sequence[Convolution], scale: ArrayLike, bias: ArrayLike) -> bytes:
    """Write a model that runs convolutions in turn, and gives `q * scale + bias` for each byte `q` of their result.

    Args:
        convolutions: The layers. Memory is laid out here, whatever addresses they hold.
        scale: One number, or one for each channel.
        bias: The same.

    Returns:
        The model, with no card.

    Raises:
        KpukitError: If the chip cannot run one of the layers.
    """
    limits.check(layer.shape for layer in convolutions)
    for index, layer in enumerate(convolutions):
        limits.check_arithmetic(layer, str(index))
    dequantize = _dequantize(convolutions[-1].shape.output, scale, bias)
    return write([*_placed(convolutions), dequantize])


def write(layers: Sequence[Layer], outputs: Sequence[Tensor] = ()) -> bytes:
    """Write a model of these layers, with their addresses as they are.

    Without `outputs`, its one output is what the last layer writes.

    Raises:
        ValueError: If that is to be so, and the last layer writes nothing to main memory.
    """
    if not outputs:
        written = layers[-1].writes()
        if written is None:
            raise ValueError("the last layer must write to main memory")
        outputs = [written]
    head = _header(layers, len(outputs))
    head += b"".join(v3.OUTPUT_ENTRY.pack(output.address, output.nbytes) for output in outputs)
    offset = len(head) + v3.LAYER_ENTRY.size * len(layers)
    bodies = []
    for layer in layers:
        body = _convolution_body(layer, offset) if isinstance(layer, Convolution) else layer.pack()
        size = aligned(offset + len(body)) - offset
        bodies.append(body.ljust(size, b"\0"))
        head += v3.LAYER_ENTRY.pack(layer.TYPE, size)
        offset += size
    return head + b"".join(bodies)


def _dequantize(shape: Shape, scale: ArrayLike, bias: ArrayLike) -> Layer:
    """The layer that reads bytes at address 0, and writes floats just after them."""
    target = aligned(shape.size)
    if np.ndim(scale) or np.ndim(bias):
        pairs = np.empty((shape.channels, 2), F32)
        pairs[:, 0] = scale
        pairs[:, 1] = bias
        return ChannelDequantize(0, target, shape.channels, shape.area, pairs.tobytes())
    pair = np.array([scale, bias], F32)
    return Dequantize(0, target, shape.size, *pair.tolist())


def _placed(convolutions: Sequence[Convolution]) -> list[Convolution]:
    """Maps go to the top and the bottom of KPU RAM by turns, so any pair that fits at all does not overlap."""
    placed = []
    source = KPU_LINES - convolutions[0].shape.input.lines
    for layer in convolutions:
        target = 0 if source else KPU_LINES - layer.shape.output.lines
        registers = replace(layer.registers, source_line=source, target_line=target, interrupt=0, send_out=0)
        placed.append(replace(layer, registers=registers, target=None))
        source = target
    placed[-1] = replace(placed[-1], target=0)
    return placed


def _header(layers: Sequence[Layer], outputs: int) -> bytes:
    flags = v3.EIGHT_BIT_WEIGHTS
    lowest_line = KPU_LINES
    main_bytes = 0
    for layer in layers:
        for tensor in v3.tensors_of(layer):
            main_bytes = max(main_bytes, tensor.end)
        if isinstance(layer, Convolution):
            lowest_line = min(lowest_line, layer.registers.source_line, layer.registers.target_line)
            if layer.weights.itemsize != 1:
                flags = 0
    version, arch = 3, 0
    return v3.HEADER.pack(version, flags, arch, len(layers), lowest_line, aligned(main_bytes), outputs)


def _convolution_body(layer: Convolution, offset: int) -> bytes:
    """The body of a layer that starts at `offset` in the file, on which the padding between its blocks depends."""
    blocks = (
        layer.registers.pack(),
        layer.weights.tobytes(),
        layer.batch_norm.pack(),
        layer.activation.pack(),
    )
    tables_start = offset + v3.CONV_HEAD.size
    tables = b""
    starts = []
    for block, alignment in zip(blocks, v3.CONV_ALIGNMENTS, strict=True):
        start = aligned(tables_start + len(tables), alignment)
        tables = tables.ljust(start - tables_start, b"\0") + block
        starts.append(start)
    flags = 0 if layer.target is None else v3.COPIES_OUTPUT
    return v3.CONV_HEAD.pack(flags, layer.target or 0, *starts) + tables
