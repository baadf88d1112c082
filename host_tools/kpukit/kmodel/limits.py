"""What the chip cannot run. nncase and its simulator accept some such layers, which then go wrong only on a board."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.kmodel.convolution import Convolution
from kpukit.kmodel.shapes import KPU_LINES, LINE_BYTES, ConvShape, Pool

MIN_SIDE = 4
MAX_WIDTH = 512
MAX_HEIGHT = 256
MAX_CHANNELS = 1024
MAX_LOADS = 64
MAX_CHANNEL_VALUES = 65536
ACCUMULATOR_BITS = 36


def faults(shape: ConvShape) -> Iterator[str]:
    """Each reason why the KPU cannot run this convolution, with what to change."""
    source, target = shape.input, shape.output
    if shape.kernel not in (1, 3):
        yield f"its kernel is {shape.kernel}x{shape.kernel}; use 1x1 or 3x3"
    if source.width > MAX_WIDTH or source.height > MAX_HEIGHT:
        yield f"its input is {source.width}x{source.height}; keep it within {MAX_WIDTH}x{MAX_HEIGHT}"
    if min(target.width, target.height) < MIN_SIDE:
        yield f"its output is {target.width}x{target.height}; use a larger input or fewer strides, to keep 4x4"
    channels = max(source.channels, target.channels)
    if channels > MAX_CHANNELS:
        yield f"it has {channels} channels; use at most {MAX_CHANNELS}"
    if shape.loads > MAX_LOADS:
        most = MAX_LOADS * shape.channels_per_load
        yield f"its weights take {shape.loads} loads, of {MAX_LOADS} at most; give it up to {most} output channels"
    if shape.depthwise and shape.pool != Pool.NONE:
        yield "it is depthwise and pools or strides; follow it with a 1x1 convolution, which can do so instead"
    if target.area > MAX_CHANNEL_VALUES:
        yield (
            f"its output has {target.area:,} values a channel, of {MAX_CHANNEL_VALUES:,} at most; "
            "give it stride 2 or a smaller input"
        )
    lines = source.lines + target.lines
    if lines > KPU_LINES:
        need = lines * LINE_BYTES // 1024
        yield f"its input and output take {need:,} KiB of the KPU's 2,048; use fewer channels or a smaller input"


def check(shapes: Iterable[ConvShape]) -> None:
    """Make sure that the chip can run every one of these convolutions.

    Raises:
        KpukitError: For the first that it cannot, by name or else by index.
    """
    for index, shape in enumerate(shapes):
        for fault in faults(shape):
            raise KpukitError(f"The K210 cannot run layer {shape.name or index}: {fault}.")


def sum_range(layer: Convolution) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The lowest and the highest sum of each output channel, before batch norm, over all possible inputs."""
    registers = layer.registers
    in_channels = layer.weights.shape[1]
    weights = layer.weights.reshape(registers.out_channels, -1).astype(np.int64)
    weights_term = (registers.arg_w * weights.sum(1)) >> registers.shr_w
    constant = weights_term + registers.arg_add * in_channels

    # A sum is lowest when every input under a negative weight is 255, and the rest are 0.
    centred = (weights << registers.shr_x) + registers.arg_x
    negative = np.minimum(centred, 0).sum(1)
    positive = np.maximum(centred, 0).sum(1)
    low = (255 * negative) >> registers.shr_x
    high = (255 * positive) >> registers.shr_x
    return low + constant, high + constant


def check_arithmetic(layer: Convolution, name: str) -> None:
    """Make sure that no input can take a sum, before or after batch norm, past the KPU's width.

    Raises:
        KpukitError: If one can. The message calls the layer `name`.
    """
    norm = layer.batch_norm
    sums = np.array(sum_range(layer), float)
    normalised = sums * norm.mul / 2.0**norm.shift + norm.add
    largest = np.abs([sums, normalised]).max()
    if largest >= 2 ** (ACCUMULATOR_BITS - 1):
        raise KpukitError(
            f"The K210 cannot run layer {name}: its sums can overflow the KPU's {ACCUMULATOR_BITS} bits. "
            "Its outputs hardly varied on the calibration pictures, so give it more varied ones or train it longer."
        )
