"""Compiles a trained run, spending the KPU's eight bits only on the values that matter."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kpukit.compiler.backend import infer, tf
from kpukit.compiler.compile import compile_network
from kpukit.core.card import BOX_VALUES
from kpukit.core.geometry import Floats, Picture, Size
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Prediction
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Sample
from kpukit.inference.capture import capture
from kpukit.inference.decode import interpret
from kpukit.media.camera import to_frame
from kpukit.training.negatives import empty_frames
from kpukit.training.plan import OBJECTNESS
from kpukit.training.run import Run

_CALIBRATION_PICTURES = 96
_CALIBRATION_NEGATIVES = 12
_BATCH = 8
_BACKGROUND_LOGIT = -7.0  # all objectness below this means the same: nothing here
_CANDIDATE_LOGIT = -3.5  # box and class values matter only where objectness is above this
_CANDIDATE_QUANTILE = 0.999  # or is this high, if the network is sure of nothing


class FloatModel:
    """A run's model.keras, which answers as its kmodel does so that the two can be compared.

    Raises:
        KpukitError: If the file is missing or damaged.
    """

    def __init__(self, run: Run) -> None:
        self.card = run.plan.card
        self.network = run.load_network()
        spec = tf.TensorSpec(self.network.input_shape)
        self._call = tf.function(self.network, autograph=False).get_concrete_function(spec)

    def run(self, planes: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The output for one input. Both have their channels first, as on the KPU."""
        (output,) = self.run_batch(planes[None])
        return output

    def run_batch(self, inputs: NDArray[np.uint8]) -> NDArray[np.float32]:
        """What `run` gives for each of several inputs, in about half the time."""
        outputs = infer(self._call, inputs.transpose(0, 2, 3, 1) / np.float32(255))
        return np.moveaxis(outputs, -1, 1)

    def predict_frame(self, frame: Picture, threshold: float, *, size: Size) -> Prediction:
        """Answer for a camera frame, as `Model.predict_frame` does."""
        output = self.run(capture(frame, self.card))
        return interpret(output, self.card, threshold, size=size)


def compile_run(model: FloatModel, samples: Sequence[Sample], reporter: Reporter) -> bytes:
    """Make a kmodel, with no card.

    Args:
        model: The trained network.
        samples: Its training pictures, some of which calibrate the quantisation.
        reporter: Told of the progress.

    Raises:
        KpukitError: If the compiler fails.
    """
    card = model.card
    chosen = np.random.default_rng(0).permutation(len(samples))[:_CALIBRATION_PICTURES]
    frames = list(on_all_cores(lambda index: to_frame(samples[index].read()), chosen))
    if card.task == "classifier":
        # Its `nothing` scores high only on an empty scene, and would be clipped if calibration saw none.
        frames += empty_frames(_CALIBRATION_NEGATIVES)
    calibration = np.stack([capture(frame, card) for frame in frames])
    ranges = _useful_ranges(model, calibration) if card.task == "detector" else None
    return compile_network(model.network, calibration, output_ranges=ranges, reporter=reporter)


def _useful_ranges(model: FloatModel, calibration: NDArray[np.uint8]) -> Floats:
    """Low and high for each head channel. Over background, which is never decoded, logits run several times wider."""
    batches = np.split(calibration, range(_BATCH, len(calibration), _BATCH))
    outputs = np.concatenate([model.run_batch(batch) for batch in batches])
    values_per_slot = BOX_VALUES + len(model.card.labels)
    slots = outputs.transpose(0, 2, 3, 1).reshape(-1, values_per_slot)
    objectness = slots[:, OBJECTNESS]
    least_objectness = min(_CANDIDATE_LOGIT, float(np.quantile(objectness, _CANDIDATE_QUANTILE)))
    candidates = slots[objectness >= least_objectness]

    lowest = candidates.min(axis=0)
    highest = candidates.max(axis=0)
    margin = 0.1 * (highest - lowest) + 0.5
    low = lowest.astype(np.float64) - margin
    high = highest.astype(np.float64) + margin
    low[OBJECTNESS] = min(_BACKGROUND_LOGIT, low[OBJECTNESS])
    high[BOX_VALUES:] = high[BOX_VALUES:].max()  # a rare class may be in none of the pictures
    return np.tile(np.column_stack([low, high]), (len(model.card.anchors), 1))
