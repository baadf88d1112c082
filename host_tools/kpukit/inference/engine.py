"""Runs a model's layers over the chip's two memories, at the addresses that the file gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpukit.core.parallel import one_blas_thread
from kpukit.inference import cpu, fast
from kpukit.kmodel import layers as kinds
from kpukit.kmodel.layers import Convolution, Layer, Tensor
from kpukit.kmodel.shapes import KPU_LINES, LINE_BYTES, Shape
from kpukit.kmodel.v3 import Kmodel

Array = NDArray[Any]
Convolvers = dict[Convolution, Callable[[Array], Array]]


def prepare_all(model: Kmodel) -> Convolvers:
    return {layer: fast.prepare(layer) for layer in model.convolutions}


class Engine:
    """One simulated chip with one model loaded. Like the chip it keeps its memory between runs: one thread each."""

    def __init__(self, model: Kmodel, convolvers: Convolvers | None = None) -> None:
        """Engines for the same model may share their `convolvers`, which take a few runs' time to prepare."""
        self.model = model
        self._convolvers = convolvers or prepare_all(model)
        self.main = np.zeros(model.main_bytes, np.uint8)
        self._kpu_ram = _LastMap() if _is_chain(model) else _KpuRam()

    def run(self, source: Array, layers: int | None = None) -> Array:
        """Run all layers, or the first few, and give the last one's output as CHW. A later run may overwrite it."""
        first = self.model.layers[0]
        if isinstance(first, Convolution):
            self._kpu_ram.write(first.registers.source_line, source)
        else:
            self.view(first.reads()[0]).flat[:] = source.ravel()
        with one_blas_thread():
            for layer in self.model.layers[:layers]:
                result = self._step(layer)
        return result.reshape(self.model.shapes[:layers][-1])

    def view(self, tensor: Tensor) -> Array:
        """A part of main memory, such as one of `model.outputs`, with no copy."""
        return self.main[tensor.address : tensor.address + tensor.nbytes].view(tensor.dtype).reshape(tensor.shape)

    def _step(self, layer: Layer) -> Array:
        inputs = [self.view(tensor) for tensor in layer.reads()]
        if isinstance(layer, Convolution):
            result = self._convolvers[layer](self._kpu_ram.read(layer.registers.source_line, layer.shape.input))
            self._kpu_ram.write(layer.registers.target_line, result)
        elif isinstance(layer, kinds.Upload):
            result = inputs[0].copy()
            self._kpu_ram.write(layer.line, result)
        elif isinstance(layer, kinds.AddPadding):  # the rest of each map is whatever was there, and is never used
            result = np.pad(inputs[0], ((0, 0), (0, 3), (0, 3)))
            self._kpu_ram.write(layer.line, result)
        else:
            result = cpu.compute(layer, inputs)
        if written := layer.writes():
            self.view(written)[:] = result.reshape(written.shape)
        return result


class _KpuRam:
    def __init__(self) -> None:
        self._lines = np.zeros((KPU_LINES, LINE_BYTES), np.uint8)

    def read(self, line: int, shape: Shape) -> Array:
        return self._maps(line, shape).reshape(-1, shape.height, shape.width)[: shape.channels]

    def write(self, line: int, values: Array) -> None:
        shape = Shape(*values.shape)
        maps = self._maps(line, shape)
        for place in range(shape.pack):
            channels = values[place :: shape.pack]
            maps[: len(channels), place] = channels

    def _maps(self, line: int, shape: Shape) -> Array:
        """As (channel // pack, channel % pack, row, column), with no copy."""
        lines = self._lines[line : line + shape.lines]
        rows = lines.reshape(-1, shape.height, shape.pack, shape.row_lines * LINE_BYTES // shape.pack)
        return rows.transpose(0, 2, 1, 3)[..., : shape.width]


class _LastMap:
    """Stands in for KPU RAM in a chain, and saves copying each map in and out."""

    def read(self, line: int, shape: Shape) -> Array:
        return self._values

    def write(self, line: int, values: Array) -> None:
        self._values = values


def _is_chain(model: Kmodel) -> bool:
    """Whether each convolution reads just what was last written to KPU RAM."""
    last = None
    for layer in model.layers:
        if isinstance(layer, Convolution):
            if last and last != (layer.registers.source_line, layer.shape.input):
                return False
            last = layer.registers.target_line, layer.shape.output
        elif isinstance(layer, kinds.ToKpu):
            last = layer.line, layer.output
    return model.takes_pictures
