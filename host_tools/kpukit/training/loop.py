"""The training loop: its schedule, its supply of batches, and a checkpoint after every epoch."""

import itertools
import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.files import replacing
from kpukit.core.parallel import CORES, on_all_cores
from kpukit.core.progress import Reporter
from kpukit.training.augment import Augmenter
from kpukit.training.learner import Batch, Learner
from kpukit.training.plan import Plan
from kpukit.training.symmetry import SafeFlips, safe_flips

_PEAK_LEARNING_RATE = 0.009

# Moments of the run, as the share of it that is done.
_WARM_UP_END = 0.03
_DECAY_START = 0.3  # from here, the learning rate falls in a line to almost nothing
_MILD_START = 0.8  # from here, augmentation eases off
_PROBE_MOMENTS = (0.1, 0.2, 0.35, 0.55)  # when to look for safe flips

_AVERAGED_SHARE = 0.07  # the model is a moving average of the weights, which remembers about this share of the run
_MILD_STRENGTH = 0.2
_FEWEST_PROBE_PICTURES = 64
_PROBE_PICTURES_PER_CLASS = 24  # of a classifier
_MOST_PROBE_PICTURES = 1500
_BATCH_THREADS = min(1 + CORES // 4, 4)


@dataclass
class TrainingState:
    """How far a run has come. A checkpoint keeps this beside the variables."""

    history: list[dict[str, float]] = field(default_factory=list)  # a row for each finished epoch
    flips: SafeFlips = field(default_factory=SafeFlips)
    seconds: float = 0.0


def fit(
    learner: Learner,
    augmenter: Augmenter,
    plan: Plan,
    validate: Callable[[], dict[str, float]],
    checkpoint: Path,
    reporter: Reporter,
    seconds: float | None = None,
) -> TrainingState:
    """Train to the end of the plan.

    Args:
        learner: The network to train.
        augmenter: The source of its pictures.
        plan: Gives the epochs, the batch size and the seed.
        validate: Gives the validation figures after each epoch.
        checkpoint: Written after each epoch. If it exists, training carries on from it.
        reporter: Told of the progress, and of each epoch's figures.
        seconds: Fit the schedule to this time, in place of the plan's number of pictures.

    Returns:
        The state at the end, with the figures of every epoch.

    Raises:
        KpukitError: If the checkpoint is damaged.
    """
    state = restore(learner, checkpoint) if checkpoint.exists() else TrainingState()
    began = time.monotonic() - state.seconds
    epoch_steps = math.ceil(plan.epoch_pictures / plan.batch)

    def share_done(epoch: int, step: int) -> float:
        if seconds:
            return (time.monotonic() - began) / seconds
        return (epoch + (step + 0.5) / epoch_steps) / plan.epochs

    def train_epoch(epoch: int, start: float, end: float, advance: Callable[[float], None]) -> dict[str, float]:
        middle = (start + end) / 2
        strength = 1.0 if middle < _MILD_START else _MILD_STRENGTH
        losses: list[np.ndarray] = []
        previous = start
        for step, batch in enumerate(_batches(learner, augmenter, plan, epoch, state.flips, strength)):
            done = share_done(epoch, step)
            if done >= end and losses:
                break
            blend = min(abs(done - previous) / _AVERAGED_SHARE, 1)
            losses.append(learner.learn(batch, _learning_rate(done), blend))
            previous = done
            advance(done)
        mean_losses = np.mean(losses, axis=0).tolist()
        return dict(zip(learner.loss_names, mean_losses, strict=True))

    with reporter.task("Training", 1.0) as advance:
        for epoch in range(len(state.history), plan.epochs):
            start = epoch / plan.epochs
            end = (epoch + 1) / plan.epochs
            losses = train_epoch(epoch, start, end, advance)
            if end == 1:
                learner.adopt_averages()
            elif any(start < moment <= end for moment in _PROBE_MOMENTS):
                state.flips = _probe_flips(learner, augmenter, plan, epoch, state.flips)
            validation = validate()
            state.history.append(losses | validation)
            state.seconds = time.monotonic() - began
            _save(learner, state, checkpoint)
            reporter.say(_epoch_line(epoch, plan.epochs, losses, validation))
    return state


def restore(learner: Learner, checkpoint: Path) -> TrainingState:
    """Put the learner back as it was after the last finished epoch.

    Returns:
        How far the run had come.

    Raises:
        KpukitError: If the checkpoint is damaged, or is another network's.
    """
    try:
        return _read(learner, checkpoint)
    except Exception as error:  # zipfile, NumPy and TensorFlow each have several kinds for a damaged file
        raise KpukitError(
            f"{checkpoint} is damaged, or is not this run's. Copy it again, or delete it and `resume=True`, which then "
            "starts from the first epoch."
        ) from error


def _learning_rate(done: float) -> float:
    share_of_peak = np.interp(done, (0, _WARM_UP_END, _DECAY_START, 1), (0.05, 1, 1, 0.01))
    return _PEAK_LEARNING_RATE * float(share_of_peak)


def _batches(
    learner: Learner, augmenter: Augmenter, plan: Plan, epoch: int, flips: SafeFlips, strength: float
) -> Iterator[Batch]:
    """Batches without end, made ahead in threads. Each has its own seed, so timing and resuming change nothing."""

    def make(step: int) -> Batch:
        rng = np.random.default_rng((plan.seed, epoch, step))
        return learner.batch([augmenter.draw(rng, flips, strength) for _ in range(plan.batch)])

    return on_all_cores(make, itertools.count(), cores=_BATCH_THREADS)


def _probe_flips(learner: Learner, augmenter: Augmenter, plan: Plan, epoch: int, known: SafeFlips) -> SafeFlips:
    """Show the network pictures each way round, to see which flips leave its answers as they were."""
    count = _FEWEST_PROBE_PICTURES
    if plan.card.task == "classifier":
        wanted = _PROBE_PICTURES_PER_CLASS * len(plan.card.labels)
        count = min(max(count, wanted), _MOST_PROBE_PICTURES)
    rng = np.random.default_rng((epoch, plan.seed))
    plain = [augmenter.probe(rng, sideways=False) for _ in range(count)]
    sideways = [augmenter.probe(rng, sideways=True) for _ in range(count)]
    return safe_flips(
        known,
        plain=learner.class_predictions(plain),
        mirrored=learner.class_predictions([example.mirrored() for example in plain]),
        upside_down=learner.class_predictions([example.upside_down() for example in plain]),
        sideways=learner.class_predictions(sideways),
    )


def _epoch_line(epoch: int, epochs: int, losses: dict[str, float], validation: dict[str, float]) -> str:
    number = str(epoch + 1).rjust(len(str(epochs)))
    parts = [f"Epoch {number}/{epochs}"]
    parts += [f"{name} {value:.3f}" for name, value in (losses | validation).items()]
    if not validation:
        parts.append("(no honest score)")
    return "  ".join(parts)


def _save(learner: Learner, state: TrainingState, checkpoint: Path) -> None:
    arrays = [variable.numpy() for variable in learner.state + learner.averages]
    with replacing(checkpoint) as scratch:
        np.savez(scratch, *arrays, progress=json.dumps(asdict(state)))


def _read(learner: Learner, checkpoint: Path) -> TrainingState:
    first_average = len(learner.state)
    with checkpoint.open("rb") as file, np.load(file) as arrays:
        for index, variable in enumerate(learner.state):
            variable.assign(arrays[f"arr_{index}"])
        for index, average in enumerate(learner.averages):
            weight = arrays[f"arr_{index}"]  # a checkpoint with no averages starts them at its weights
            average.assign(arrays.get(f"arr_{first_average + index}", weight))
        saved = json.loads(str(arrays["progress"]))
    flips = saved["flips"]
    flips["mirrored"] = tuple(flips["mirrored"])
    return TrainingState(saved["history"], SafeFlips(**flips), saved["seconds"])
