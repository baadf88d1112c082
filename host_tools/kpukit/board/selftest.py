"""Runs one known picture through the board's KPU and through the simulator, and compares the two."""

import math
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kpukit.board.repl import Repl
from kpukit.board.storage import DOWNLOAD_PIECE_BYTES, buffer_equals, download_piece
from kpukit.core.geometry import Picture
from kpukit.inference.model import Model
from kpukit.kmodel.card_fit import gives_probabilities
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.layers import F32, ChannelDequantize, Dequantize
from kpukit.kmodel.model_file import ModelFile
from kpukit.onboard import agent

_TILE_SIDE = 16
_COLOUR_COUNT = 8  # the pure colours, which RGB565 holds exactly
_RGB_BITS = (1, 2, 4)  # of a colour's number, as `agent.draw_tiles` reads it
_GREY_STEP = 36  # levels for each unit of that number, in a grey picture
_MAX_PIECES = 32  # about 8 seconds of the serial line
# In steps of the KPU's 8 bits. The vendor's own simulators differ by three, and either may be the chip's rounding.
_TOLERANCE_STEPS = 4
_MAX_PROBABILITY_TOLERANCE = 0.1
_LARGEST_FLOAT = float(np.finfo(F32).max)  # stands for an output that is no number, since JSON has no infinity


@dataclass(frozen=True)
class SelfTest:
    """How the board's KPU compared with kpukit's simulator, on one test picture.

    Attributes:
        largest_difference: The most that any output differed between the two.
        values: How many outputs were compared.
        agrees: Whether that difference is small enough to be only rounding.
        measured_ms: The time that the model took on the board, in milliseconds.
        estimated_ms: The time that kpukit expected.

    Example:
        >>> test = kpukit.deploy("chess").self_test
        >>> if test and test.agrees:
        ...     print(test.measured_ms)
    """

    largest_difference: float
    values: int
    agrees: bool
    measured_ms: float
    estimated_ms: float

    def __repr__(self) -> str:
        outcome = "agrees" if self.agrees else "differs"
        return f"<SelfTest: {outcome}, {self.measured_ms:.1f} ms>"

    def __str__(self) -> str:
        return (
            f"Self-test: the largest difference from the simulator is {self.largest_difference:.3g}, over "
            f"{self.values:,} outputs. The model took {self.measured_ms:.1f} ms; the estimate is "
            f"{self.estimated_ms:.1f} ms."
        )


def self_test(repl: Repl, model: ModelFile, address: int) -> SelfTest:
    """Run a model on a picture of coloured tiles, on the board and in the simulator.

    Args:
        repl: The board, at its prompt and freshly started: a 320x240 picture takes most of Python's heap, in one piece.
        model: The model that its flash holds.
        address: Where in flash that is.

    Returns:
        How the two outputs compare.

    Raises:
        CallFailed: If the board cannot load the model or draw the picture.
    """
    channels, height, width = model.kmodel.input_shape
    grey_step = _GREY_STEP if channels == 1 else 0
    colours = _tile_colours(width, height)
    planes = _draw_tiles(colours, grey_step)[:, :height, :width]
    expected = Model(model).run(planes).astype(F32).ravel()

    digits = "".join(map(str, colours.flat))
    repl.call(agent.prepare_kpu)
    repl.call(agent.load_model, address, model.kmodel.length)
    repl.call(agent.draw_tiles, (width, height), _TILE_SIDE, digits, grey_step)
    output_address, microseconds = repl.call(agent.run_model)
    repl.call(agent.read_output, output_address, expected.nbytes)

    differences = np.abs(_differences(repl, expected))
    largest = float(np.nan_to_num(differences, nan=_LARGEST_FLOAT).max())
    return SelfTest(
        largest_difference=largest,
        values=len(differences),
        agrees=largest <= _tolerance(model),
        measured_ms=microseconds / 1000,
        estimated_ms=estimate(model.kmodel).total_ms,
    )


def _tile_colours(width: int, height: int) -> NDArray[np.int_]:
    """A colour's number for each tile, by row and column. They look random, but are always the same."""
    rows = math.ceil(height / _TILE_SIDE)
    columns = math.ceil(width / _TILE_SIDE)
    hashes = [zlib.crc32(b"%d" % index) for index in range(rows * columns)]
    return np.reshape(hashes, (rows, columns)) % _COLOUR_COUNT


def _draw_tiles(colours: NDArray[np.int_], grey_step: int) -> Picture:
    """What `agent.draw_tiles` gives the KPU: a plane for each channel."""
    channels = [colours * grey_step] if grey_step else [np.where(colours & bit, 255, 0) for bit in _RGB_BITS]
    tiles = np.array(channels, np.uint8)
    return tiles.repeat(_TILE_SIDE, axis=1).repeat(_TILE_SIDE, axis=2)


def _differences(repl: Repl, expected: NDArray[np.float32]) -> NDArray[np.float32]:
    """Equal CRCs spare the transfer. Otherwise the output is downloaded, or if it is long, pieces from all over it."""
    if buffer_equals(repl, expected.tobytes()):
        return np.zeros_like(expected)
    offsets = range(0, expected.nbytes, DOWNLOAD_PIECE_BYTES)
    stride = math.ceil(len(offsets) / _MAX_PIECES)
    differences = []
    for offset in offsets[::stride]:
        piece = np.frombuffer(download_piece(repl, offset), F32)
        first = offset // piece.itemsize
        differences.append(piece - expected[first : first + len(piece)])
    return np.concatenate(differences)


def _tolerance(model: ModelFile) -> float:
    """A few steps of the model's last conversion from bytes to floats."""
    step = 1.0
    for layer in model.kmodel.layers:
        if isinstance(layer, Dequantize):
            step = abs(layer.scale)
        elif isinstance(layer, ChannelDequantize):
            scales = np.frombuffer(layer.data, F32)[::2]  # each is followed by its bias
            step = float(np.abs(scales).max())
    tolerance = _TOLERANCE_STEPS * step
    if gives_probabilities(model.kmodel):
        return min(tolerance, _MAX_PROBABILITY_TOLERANCE)
    return tolerance
