"""Convolutions that serve the runtime, not the network. Most move bytes in KPU RAM, which no other layer can read."""

from dataclasses import replace
from math import ceil

import numpy as np

from kpukit.kmodel import limits
from kpukit.kmodel.assembly import Assembly, Inexpressible
from kpukit.kmodel.convolution import Convolution
from kpukit.kmodel.registers import SEGMENTS, Activation, BatchNorm, Registers
from kpukit.kmodel.shapes import LINE_BYTES, ConvShape, Pool, Shape

MOST_CPU_LAYERS_IN_A_ROW = 10

_FRACTION_BITS = 10  # that the vendor's compilers keep between batch norm and the activation
_LOWEST_START = -(1 << limits.ACCUMULATOR_BITS - 1)


def convolve(model: Assembly, layer: Convolution, source: int, *, download: bool) -> tuple[int, int | None]:
    """Run a convolution on the map at a line. Give its output's line and, with `download`, its address as well."""
    line = model.new_array()
    output = layer.shape.output
    address = model.new_array() if download and not _loses_last_byte(output) else None
    registers = replace(layer.registers, source_line=source, target_line=line, interrupt=0, send_out=0)
    model.add(replace(layer, registers=registers, target=address))
    if download and address is None:
        address = to_main_memory(model, line, output)
    return line, address


def to_main_memory(model: Assembly, line: int, shape: Shape) -> int:
    """Copy a map from KPU RAM, and give its address.

    Raises:
        Inexpressible: If the KPU cannot copy one of that shape.
    """
    if _loses_last_byte(shape):
        shape = shape._replace(channels=shape.channels + 1)
    address = model.new_array()
    layer = _plain_layer(ConvShape(shape, shape.channels, 1, depthwise=True), line, model.new_array())
    model.add(replace(layer, target=address))
    return address


def receive(model: Assembly, line: int, shape: Shape) -> None:
    """Make sure that the first layer reads the whole picture, since the runtime puts it wherever that layer reads."""
    first = model.layers[0] if model.layers else None
    if isinstance(first, Convolution) and (first.registers.source_line, first.shape.input) == (line, shape):
        return
    pool = Pool.TOP_LEFT_2 if shape.area > limits.MAX_CHANNEL_VALUES else Pool.NONE
    model.layers.insert(0, _plain_layer(ConvShape(shape, 1, 1, pool=pool), line, model.new_array()))


def break_up_cpu_runs(model: Assembly) -> None:
    """Put a tiny convolution into each long run of CPU layers, so that the firmware's stack does not overflow.

    The runtime goes from one CPU layer to the next by calling itself, and unwinds only at a convolution. In MaixPy each
    call takes 896 bytes of the 32 KiB that the script's own calls also use. The convolution copies its output
    to main memory, since after a model whose last one does not, MaixPy can crash in the next model that it loads.
    """
    layers, model.layers = model.layers, []
    in_a_row = 0
    for layer in layers:
        in_a_row = 0 if isinstance(layer, Convolution) else in_a_row + 1
        if in_a_row > MOST_CPU_LAYERS_IN_A_ROW:
            smallest = ConvShape(Shape(1, limits.MIN_SIDE, limits.MIN_SIDE), 1, 1)
            idle = _plain_layer(smallest, model.new_array(), model.new_array(), constant=0)
            model.add(replace(idle, target=model.new_array()))
            in_a_row = 1
        model.add(layer)


def pad_rows(model: Assembly, line: int, shape: Shape, above: int, below: int, fill: int) -> int:
    """Copy a map whose channels share no lines, with rows of `fill` above and below each. Give the copy's line."""
    padded = model.new_array()
    padded_height = above + shape.height + below
    band_count = ceil(shape.area / limits.MAX_CHANNEL_VALUES)
    band_height = ceil(shape.height / band_count)

    def write_rows(source_row: int, target_row: int, height: int, constant: int | None) -> None:
        rows = ConvShape(Shape(1, height, shape.width), 1, 1)
        lines = line + source_row * shape.row_lines, padded + target_row * shape.row_lines
        model.add(_plain_layer(rows, *lines, constant))

    for channel in range(shape.channels):
        top = channel * padded_height
        upper, lower = (max(edge, limits.MIN_SIDE) for edge in (above, below))  # the copy overwrites any excess
        write_rows(0, top, upper, fill)
        write_rows(0, top + padded_height - lower, lower, fill)
        for band in range(band_count):
            row = min(band * band_height, shape.height - band_height)
            write_rows(channel * shape.height + row, top + above + row, band_height, None)
    return padded


def _loses_last_byte(shape: Shape) -> bool:
    """Whether MaixPy's copy of such a map into main memory stops one byte short."""
    return shape.width % LINE_BYTES == 0


def _plain_layer(shape: ConvShape, source: int, target: int, constant: int | None = None) -> Convolution:
    """A 1x1 layer whose weights are all one, or else one that writes only `constant`."""
    for fault in limits.faults(shape):
        raise Inexpressible(f"the KPU cannot copy a {shape.input} map, as {fault.partition(';')[0]}")
    each = np.ones(shape.out_channels, np.int64)
    batch_norm = BatchNorm(
        mul=each << 2 * _FRACTION_BITS,
        add=each * (constant or 0) << _FRACTION_BITS,
        shift=each * _FRACTION_BITS,
    )
    unused_starts = range(-_LOWEST_START - SEGMENTS + 1, -_LOWEST_START - 1)
    identity = Activation(
        start=np.array([_LOWEST_START, 0, *unused_starts]),
        mul=np.eye(SEGMENTS, dtype=np.int64)[1],
        shift=np.full(SEGMENTS, _FRACTION_BITS),
        bias=np.zeros(SEGMENTS, np.int64),
    )
    weights = np.full(shape.weights, constant is None, np.uint8)
    return Convolution(
        Registers.for_shape(shape, source_line=source, target_line=target), weights, batch_norm, identity
    )
