"""Runs a model's layers over the chip's two memories, at the addresses that the file gives."""

from dataclasses import replace

import numpy as np

from kpukit.core.parallel import one_blas_thread
from kpukit.inference import cpu, fast
from kpukit.kmodel.convolution import Convolution, Tensor
from kpukit.kmodel.layers import AddPadding, FullyConnected, Layer, ToKpu, Upload
from kpukit.kmodel.shapes import KPU_LINES, LINE_BYTES, Shape
from kpukit.kmodel.v3 import Kmodel

Convolvers = dict[Convolution, fast.Convolver]

_TO_4_BY_4 = ((0, 0), (0, 3), (0, 3))  # pads maps of one value to the smallest that the KPU takes


def prepare_all(model: Kmodel) -> Convolvers:
    """A function for each of a model's convolutions, from its input to its output."""
    return {layer: fast.prepare(layer) for layer in model.convolutions}


class Engine:
    """One simulated chip with one model loaded. It keeps its memory between runs, so each thread needs its own.

    Args:
        model: What to run.
        convolvers: What `prepare_all` gave. Engines for one model may share them, as they take a few runs' time.
    """

    def __init__(self, model: Kmodel, convolvers: Convolvers | None = None) -> None:
        self.model = model
        self.main = np.zeros(model.main_bytes, np.uint8)
        self._layers = _as_maixpy_runs(model)
        self._convolvers = convolvers or prepare_all(model)
        self._kpu_ram = _LastMap() if _is_chain(model) else KpuRam(np.zeros(KPU_LINES * LINE_BYTES, np.uint8))

    def run(self, source: np.ndarray, layers: int | None = None) -> np.ndarray:
        """Run the model once.

        Args:
            source: The input, as CHW.
            layers: Run only this many, from the first.

        Returns:
            The last layer's output, as CHW. A later run may overwrite it.
        """
        self._load(source)
        with one_blas_thread():
            for layer in self._layers[:layers]:
                result = self._step(layer)
        shapes = self.model.shapes[:layers]
        return result.reshape(shapes[-1])

    def view(self, tensor: Tensor) -> np.ndarray:
        """A part of main memory, such as one of `model.outputs`, with no copy."""
        memory = self.main[tensor.address : tensor.address + tensor.nbytes]
        return memory.view(tensor.dtype).reshape(tensor.shape)

    def _load(self, source: np.ndarray) -> None:
        first = self.model.layers[0]
        if isinstance(first, Convolution):
            self._kpu_ram.write(first.registers.source_line, source)
        else:
            place = self.view(first.reads()[0])
            place.flat[:] = source.ravel()

    def _step(self, layer: Layer) -> np.ndarray:
        inputs = [self.view(tensor) for tensor in layer.reads()]
        if isinstance(layer, Convolution):
            source = self._kpu_ram.read(layer.registers.source_line, layer.shape.input)
            result = self._convolvers[layer](source)
            self._kpu_ram.write(layer.registers.target_line, result)
        elif isinstance(layer, Upload):
            result = inputs[0].copy()
            self._kpu_ram.write(layer.line, result)
        elif isinstance(layer, AddPadding):  # on the chip, the rest of each map is whatever was there, and is unused
            result = np.pad(inputs[0], _TO_4_BY_4)
            self._kpu_ram.write(layer.line, result)
        else:
            result = cpu.compute(layer, inputs)
        target = layer.writes()
        if target:
            self.view(target)[:] = result.reshape(target.shape)
        return result


class KpuRam:
    """The KPU's own memory, in which narrow maps lie two or four channels to a line."""

    def __init__(self, memory: np.ndarray) -> None:
        self._lines = memory.reshape(KPU_LINES, LINE_BYTES)

    def read(self, line: int, shape: Shape) -> np.ndarray:
        """The maps that start at a line, as CHW."""
        maps = self._maps(line, shape).reshape(-1, shape.height, shape.width)
        return maps[: shape.channels]

    def write(self, line: int, values: np.ndarray) -> None:
        """Put CHW maps at a line."""
        shape = Shape(*values.shape)
        maps = self._maps(line, shape)
        for place in range(shape.pack):
            channels = values[place :: shape.pack]
            maps[: len(channels), place] = channels

    def _maps(self, line: int, shape: Shape) -> np.ndarray:
        """As (channel // pack, channel % pack, row, column), with no copy."""
        lines = self._lines[line : line + shape.lines]
        row_bytes = shape.row_lines * LINE_BYTES // shape.pack
        rows = lines.reshape(-1, shape.height, shape.pack, row_bytes)
        return rows.transpose(0, 2, 1, 3)[..., : shape.width]


class _LastMap:
    """Stands in for KPU RAM in a chain, and saves copying each map in and out."""

    def read(self, line: int, shape: Shape) -> np.ndarray:
        return self._values

    def write(self, line: int, values: np.ndarray) -> None:
        self._values = values


def _as_maixpy_runs(model: Kmodel) -> list[Layer]:
    """The model's layers, without the activations that MaixPy leaves out."""
    lost = model.lost_activations
    return [
        replace(layer, activation=0) if isinstance(layer, FullyConnected) and index in lost else layer
        for index, layer in enumerate(model.layers)
    ]


def _is_chain(model: Kmodel) -> bool:
    """Whether each convolution reads just what was last written to KPU RAM."""
    last_written = None
    for layer in model.layers:
        if isinstance(layer, Convolution):
            read = layer.registers.source_line, layer.shape.input
            if last_written and last_written != read:
                return False
            last_written = layer.registers.target_line, layer.shape.output
        elif isinstance(layer, ToKpu):
            last_written = layer.line, layer.output
    return model.takes_pictures
