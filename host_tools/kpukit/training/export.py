"""Compiles a trained run, spending the KPU's eight bits only on the values that matter."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kpukit.compiler.backend import infer, tf
from kpukit.compiler.compile import compile_network
from kpukit.core.geometry import Picture
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Prediction
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Sample
from kpukit.inference.capture import capture
from kpukit.inference.decode import interpret
from kpukit.media.camera import read_frame
from kpukit.training.negatives import empty_frames
from kpukit.training.run import Run

CALIBRATION_PICTURES = 96
CALIBRATION_NEGATIVES = 12
_BACKGROUND = -7.0  # objectness logits below this all mean the same: nothing here
_CANDIDATE = -3.5  # box and class values matter only where objectness is above this


class FloatModel:
    """A run's model.keras, which answers as its kmodel does so that the two can be compared."""

    def __init__(self, run: Run) -> None:
        self.card = run.plan.card
        self.network = run.load_network()
        shape = tf.TensorSpec(self.network.input_shape)
        self._call = tf.function(self.network, autograph=False).get_concrete_function(shape)

    def run(self, source: NDArray[np.uint8]) -> NDArray[np.float32]:
        output = infer(self._call, source.transpose(1, 2, 0)[None] / np.float32(255))[0]
        return np.moveaxis(output, -1, 0)

    def predict_frame(self, frame: Picture, threshold: float, *, size: tuple[int, int]) -> Prediction:
        return interpret(self.run(capture(frame, self.card)), self.card, threshold, size=size)


def compile_run(model: FloatModel, samples: Sequence[Sample], reporter: Reporter) -> bytes:
    card = model.card
    chosen = np.random.default_rng(0).permutation(len(samples))[:CALIBRATION_PICTURES]
    inputs = on_all_cores(lambda i: capture(read_frame(samples[i].path), card), chosen)
    # A classifier's `nothing` scores high only on an empty scene, and would be clipped if calibration saw none.
    empty = empty_frames(CALIBRATION_NEGATIVES) if card.task == "classifier" else iter(())
    calibration = np.stack([*inputs, *(capture(frame, card) for frame in empty)])
    ranges = _useful_ranges(model, calibration) if card.task == "detector" else None
    return compile_network(model.network, calibration, output_ranges=ranges, reporter=reporter)


def _useful_ranges(model: FloatModel, calibration: NDArray[np.uint8]) -> NDArray[np.floating]:
    """Low and high for each head channel. Over background, which is never decoded, logits run several times wider."""
    card = model.card
    outputs = np.stack([model.run(picture) for picture in calibration]).transpose(0, 2, 3, 1)
    slots = outputs.reshape(-1, outputs.shape[-1] // len(card.anchors))
    candidates = slots[slots[:, 4] >= min(_CANDIDATE, float(np.quantile(slots[:, 4], 0.999)))]
    low, high = candidates.min(0), candidates.max(0)
    ranges = np.stack([low, high], 1) + np.outer(0.1 * (high - low) + 0.5, (-1, 1))
    ranges[4, 0] = min(_BACKGROUND, ranges[4, 0])
    ranges[5:, 1] = ranges[5:, 1].max()  # a rare class may be in none of the pictures
    return np.tile(ranges, (len(card.anchors), 1))
