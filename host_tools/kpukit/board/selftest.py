"""Runs one known picture through the board's KPU and through the simulator, and compares the two."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from kpukit.board.repl import Repl
from kpukit.board.storage import PIECE_DOWN, fetch_piece, holds_bytes
from kpukit.inference.model import Model
from kpukit.inference.pixels import to_grey
from kpukit.kmodel.card import gives_probabilities
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.layers import F32, ChannelDequantize, Dequantize
from kpukit.kmodel.model_file import ModelFile
from kpukit.onboard import agent

_TILE = 16
_MOST_PIECES = 32  # about 8 seconds of the serial line
_STEPS = 4  # of the KPU's 8 bits: the vendor's own simulators differ by three, and either may be the chip's rounding


@dataclass(frozen=True)
class SelfTest:
    largest_difference: float
    values: int  # how many outputs were compared
    agrees: bool
    measured_ms: float
    estimated_ms: float

    def __str__(self) -> str:
        return (
            f"Self-test: the largest difference from the simulator is {self.largest_difference:.3g}, over "
            f"{self.values:,} outputs. The model took {self.measured_ms:.1f} ms; the estimate is "
            f"{self.estimated_ms:.1f} ms."
        )


def self_test(repl: Repl, model: ModelFile, address: int) -> SelfTest:
    channels, height, width = model.kmodel.input_shape
    colours, picture = _tiles(width, height)
    planes = to_grey(picture)[None] if channels == 1 else picture.transpose(2, 0, 1)
    expected = Model(model).run(planes).astype("<f4").ravel()

    repl.call(agent.load_model, address)
    repl.call(agent.draw_tiles, (width, height), _TILE, colours, channels == 1)
    microseconds = repl.call(agent.run_model)
    repl.call(agent.read_output, expected.nbytes)
    differences = np.abs(_differences(repl, expected))
    largest = float(np.nan_to_num(differences, nan=np.inf).max())
    agrees = largest <= _tolerance(model)
    return SelfTest(largest, len(differences), agrees, microseconds / 1000, estimate(model.kmodel).total_ms)


def _tolerance(model: ModelFile) -> float:
    """A few steps of the last conversion from bytes, and for probabilities never more than 0.1."""
    step = 1.0
    for layer in model.kmodel.layers:
        if isinstance(layer, Dequantize):
            step = abs(layer.scale)
        elif isinstance(layer, ChannelDequantize):
            step = float(abs(np.frombuffer(layer.data, F32)[::2]).max())
    return min(_STEPS * step, 0.1 if gives_probabilities(model.kmodel) else math.inf)


def _tiles(width: int, height: int) -> tuple[str, np.ndarray]:
    """Tiles of the eight pure colours, which RGB565 holds exactly: as a digit each, and as a picture."""
    rows, columns = math.ceil(height / _TILE), math.ceil(width / _TILE)
    digits = np.array([zlib.crc32(str(index).encode()) % 8 for index in range(rows * columns)])
    tiles = (digits.reshape(rows, columns, 1) >> np.arange(3) & 1).astype(np.uint8) * 255
    return "".join(map(str, digits)), tiles.repeat(_TILE, 0).repeat(_TILE, 1)[:height, :width]


def _differences(repl: Repl, expected: np.ndarray) -> np.ndarray:
    """Equal CRCs spare the transfer. Otherwise the output is fetched, or if it is long, pieces from all over it."""
    if holds_bytes(repl, expected.tobytes()):
        return np.zeros_like(expected)
    offsets = range(0, expected.nbytes, PIECE_DOWN)
    differences = []
    for offset in offsets[:: math.ceil(len(offsets) / _MOST_PIECES)]:
        piece = np.frombuffer(fetch_piece(repl, offset), "<f4")
        differences.append(piece - expected[offset // piece.itemsize :][: len(piece)])
    return np.concatenate(differences)
