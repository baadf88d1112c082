"""What the chip cannot run. nncase and its simulator accept some such layers, which then go wrong only on a board."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.kmodel.layers import Convolution
from kpukit.kmodel.shapes import KPU_LINES, LINE_BYTES, ConvShape, Pool

MIN_SIDE, MAX_WIDTH, MAX_HEIGHT = 4, 512, 256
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
    if max(source.channels, target.channels) > MAX_CHANNELS:
        yield f"it has {max(source.channels, target.channels)} channels; use at most {MAX_CHANNELS}"
    if shape.loads > MAX_LOADS:
        most = MAX_LOADS * shape.channels_per_load
        yield f"its weights take {shape.loads} loads, of {MAX_LOADS} at most; give it up to {most} output channels"
    if shape.depthwise and shape.pool != Pool.NONE:
        yield "it is depthwise and pools or strides; follow it with a 1x1 convolution, which can do so instead"
    if target.width * target.height > MAX_CHANNEL_VALUES:
        yield (
            f"its output has {target.width * target.height:,} values a channel, of {MAX_CHANNEL_VALUES:,} at most; "
            "give it stride 2 or a smaller input"
        )
    if source.lines + target.lines > KPU_LINES:
        need = (source.lines + target.lines) * LINE_BYTES // 1024
        yield f"its input and output take {need:,} KiB of the KPU's 2,048; use fewer channels or a smaller input"


def check(shapes: Iterable[ConvShape]) -> None:
    """Raise `KpukitError` naming the first layer that the chip cannot run."""
    for index, shape in enumerate(shapes):
        for fault in faults(shape):
            raise KpukitError(f"The K210 cannot run layer {shape.name or index}: {fault}.")


def sum_range(layer: Convolution) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Bounds on each output channel's sum, before batch norm, over all possible inputs."""
    r = layer.registers
    weights = layer.weights.reshape(r.out_channels, -1).astype(np.int64)
    constant = (r.arg_w * weights.sum(1) >> r.shr_w) + r.arg_add * layer.weights.shape[1]
    centred = (weights << r.shr_x) + r.arg_x
    low, high = (255 * part.sum(1) >> r.shr_x for part in (np.minimum(centred, 0), np.maximum(centred, 0)))
    return low + constant, high + constant


def check_arithmetic(layer: Convolution, name: str) -> None:
    """Raise `KpukitError` if some input could take a sum, before or after batch norm, past the KPU's width."""
    sums, norm = np.array(sum_range(layer), float), layer.batch_norm
    if max(abs(sums).max(), abs(sums * norm.mul / 2.0**norm.shift + norm.add).max()) >= 2 ** (ACCUMULATOR_BITS - 1):
        raise KpukitError(
            f"The K210 cannot run layer {name}: its sums can overflow the KPU's {ACCUMULATOR_BITS} bits. "
            "Its outputs hardly varied on the calibration pictures, so give it more varied ones or train it longer."
        )
