"""A model's time and memory on the board, from its shapes alone. docs/dev/simulator.md has the measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

from kpukit.kmodel.layers import Convolution, FullyConnected, Layer
from kpukit.kmodel.registers import BATCH_NORM_BYTES
from kpukit.kmodel.shapes import LINE_BYTES, ConvShape
from kpukit.kmodel.v3 import Kmodel
from kpukit.kmodel.v4 import KmodelV4
from kpukit.kmodel.v4_nodes import Node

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
WORKING_BYTES_PER_OUTPUT = 5  # each value is held as the KPU's byte, and then as a float


@dataclass(frozen=True)
class Estimate:
    """What a model costs on the board.

    Attributes:
        layer_ms: The time of each layer, in milliseconds.
        kpu_ram_bytes: The most that any layer's input and output take together.
        model_bytes: The size of the file, as the board loads it.
        working_bytes: The main memory that its layers read and write.
    """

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
        """All that it needs of the heap."""
        return self.model_bytes + self.working_bytes


def convolution_ms(shape: ConvShape, clock_mhz: float = CLOCK_MHZ) -> float:
    """The KPU takes one line of one channel a step, whatever the kernel's size: so 3x3 costs little more than 1x1."""
    out_channels, in_channels, _, _ = shape.weights
    channel_lines = shape.input.height * shape.input.row_lines
    passes = ceil(out_channels / shape.input.pack)
    steps = channel_lines * in_channels * passes
    cycles = (
        _CYCLES_PER_STEP * steps
        + _CYCLES_PER_KERNEL * out_channels * in_channels
        + _CYCLES_PER_WEIGHT_BYTE * out_channels * shape.filter_bytes
        + _CYCLES_PER_LAYER
    )
    return cycles / clock_mhz / 1000


def layer_ms(layer: Layer) -> float:
    """The time of one layer, on the KPU or on the CPU."""
    if isinstance(layer, Convolution):
        return convolution_ms(layer.shape)
    if isinstance(layer, FullyConnected):
        return _CPU_MS_PER_PRODUCT * layer.inputs * layer.outputs
    values = sum(tensor.shape.size for tensor in layer.reads())
    return _CPU_MS_PER_VALUE * values


def estimate(model: Kmodel) -> Estimate:
    """The cost of a compiled model."""
    return Estimate(
        layer_ms=tuple(map(layer_ms, model.layers)),
        kpu_ram_bytes=_kpu_ram_bytes([layer.shape for layer in model.convolutions]),
        model_bytes=model.length,
        working_bytes=model.main_bytes,
    )


def estimate_v4(model: KmodelV4) -> Estimate:
    """The cost of a kmodel v4 as it is, on a build that loads it."""
    return Estimate(
        layer_ms=tuple(map(_node_ms, model.nodes)),
        kpu_ram_bytes=_kpu_ram_bytes([node["layer"].shape for node in model.nodes if node.is_on_kpu]),
        model_bytes=len(model.data),
        working_bytes=model.main_bytes,
    )


def estimate_chain(shapes: Sequence[ConvShape]) -> Estimate:
    """The cost of a network that is not trained yet: these convolutions, then a dequantize."""
    values = shapes[-1].output.size
    dequantize_ms = _CPU_MS_PER_VALUE * values
    return Estimate(
        layer_ms=(*map(convolution_ms, shapes), dequantize_ms),
        kpu_ram_bytes=_kpu_ram_bytes(shapes),
        model_bytes=sum(map(_body_bytes, shapes)),
        working_bytes=WORKING_BYTES_PER_OUTPUT * values,
    )


def _node_ms(node: Node) -> float:
    if node.is_on_kpu:
        return convolution_ms(node["layer"].shape)
    outputs: int = node["target"].length
    if "groups" in node.fields:
        _, channels, _, _ = node["shape"]
        return float(_CPU_MS_PER_VALUE * outputs * prod(node["kernel"]) * channels / max(1, node["groups"]))
    if "rows" in node.fields:
        return float(_CPU_MS_PER_PRODUCT * outputs * node["inputs"])
    return _CPU_MS_PER_VALUE * sum(place.length for place in node.sources)


def _body_bytes(shape: ConvShape) -> int:
    channel_bytes = shape.filter_bytes + BATCH_NORM_BYTES
    return shape.out_channels * channel_bytes + _BODY_OVERHEAD_BYTES


def _kpu_ram_bytes(shapes: Sequence[ConvShape]) -> int:
    lines = [shape.input.lines + shape.output.lines for shape in shapes]
    return LINE_BYTES * max(lines, default=0)
