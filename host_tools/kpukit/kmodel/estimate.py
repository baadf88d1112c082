"""A model's time and memory on the board, from its shapes alone. docs/simulator.md has the measurements behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from kpukit.kmodel import layers as kinds
from kpukit.kmodel.layers import Convolution, Layer
from kpukit.kmodel.shapes import LINE_BYTES, ConvShape
from kpukit.kmodel.v3 import Kmodel

CLOCK_MHZ = 400

# KPU cycles, fitted to the published timings of the stock face model and of one 3x3 layer at ten sizes.
_CYCLES_PER_STEP = 1.06
_CYCLES_PER_KERNEL = 1.2
_CYCLES_PER_WEIGHT_BYTE = 0.22
_CYCLES_PER_LAYER = 6000

# Of the CPU's layers only dequantize has a published time. The rest are taken to cost the same for each value.
_CPU_MS_PER_VALUE = 45e-6
_CPU_MS_PER_PRODUCT = 10e-6  # a guess at four cycles, in a fully connected layer

_BODY_OVERHEAD_BYTES = 640  # of a convolution in the file: registers, activation table and alignment


@dataclass(frozen=True)
class Estimate:
    layer_ms: tuple[float, ...]
    kpu_ram_bytes: int
    model_bytes: int
    working_bytes: int

    @property
    def total_ms(self) -> float:
        """One run of the model, CPU layers included, but not the camera, decoding or the LCD."""
        return sum(self.layer_ms)

    @property
    def main_ram_bytes(self) -> int:
        return self.model_bytes + self.working_bytes


def convolution_ms(shape: ConvShape, clock_mhz: float = CLOCK_MHZ) -> float:
    """The KPU takes one line of one channel a step, whatever the kernel's size: so 3x3 costs little more than 1x1."""
    out_channels, in_channels, _, _ = shape.weights
    steps = shape.input.height * shape.input.row_lines * in_channels * ceil(out_channels / shape.input.pack)
    cycles = (
        _CYCLES_PER_STEP * steps
        + _CYCLES_PER_KERNEL * out_channels * in_channels
        + _CYCLES_PER_WEIGHT_BYTE * out_channels * shape.filter_bytes
        + _CYCLES_PER_LAYER
    )
    return cycles / clock_mhz / 1000


def layer_ms(layer: Layer) -> float:
    if isinstance(layer, Convolution):
        return convolution_ms(layer.shape)
    if isinstance(layer, kinds.FullyConnected):
        return _CPU_MS_PER_PRODUCT * layer.inputs * layer.outputs
    return _CPU_MS_PER_VALUE * sum(tensor.shape.size for tensor in layer.reads())


def _kpu_ram_bytes(shapes: Sequence[ConvShape]) -> int:
    return LINE_BYTES * max((shape.input.lines + shape.output.lines for shape in shapes), default=0)


def estimate(model: Kmodel) -> Estimate:
    kpu_ram = _kpu_ram_bytes([layer.shape for layer in model.convolutions])
    return Estimate(tuple(map(layer_ms, model.layers)), kpu_ram, model.length, model.main_bytes)


def estimate_chain(shapes: Sequence[ConvShape]) -> Estimate:
    """For a network that is not trained yet: these convolutions, then a dequantize."""
    values = shapes[-1].output.size
    times = (*map(convolution_ms, shapes), _CPU_MS_PER_VALUE * values)
    size = sum(shape.out_channels * (shape.filter_bytes + 8) + _BODY_OVERHEAD_BYTES for shape in shapes)
    return Estimate(times, _kpu_ram_bytes(shapes), size, 5 * values)
