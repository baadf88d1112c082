"""The training loop: its schedule, its supply of batches, and a checkpoint after every epoch."""

import itertools
import json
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

RATE = 0.009
WARM_UP, HOLD = 0.03, 0.3  # shares of the run; after them the rate falls in a line to nothing
AVERAGED = 0.07  # the model is a moving average of the weights, which remembers about this share of the run
CALM = 0.8  # from here, augmentation eases off
PROBES = (0.1, 0.2, 0.35, 0.55)  # when to look for safe flips
PROBE_PICTURES = 64


@dataclass
class Progress:
    """How far a run has come."""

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
) -> Progress:
    """Train to the end of the plan, from `checkpoint` if it exists. `seconds` fits the schedule to a time instead."""
    progress = restore(learner, checkpoint) if checkpoint.exists() else Progress()
    began = time.monotonic() - progress.seconds
    steps = -(-plan.epoch_pictures // plan.batch)
    with reporter.task("Training", 1.0) as show:
        for epoch in range(len(progress.history), plan.epochs):
            start, end = epoch / plan.epochs, (epoch + 1) / plan.epochs
            strength = 1.0 if (start + end) / 2 < CALM else 0.2
            losses: list[np.ndarray] = []
            before = start
            for step, batch in enumerate(_batches(learner, augmenter, plan, epoch, progress.flips, strength)):
                done = (time.monotonic() - began) / seconds if seconds else (epoch + (step + 0.5) / steps) / plan.epochs
                if done >= end and losses:
                    break
                losses.append(learner.learn(batch, RATE * _rate_share(done), min(abs(done - before) / AVERAGED, 1)))
                before = done
                show(done)
            if end == 1:
                learner.settle()
            elif any(start < moment <= end for moment in PROBES):
                progress.flips = _probe(learner, augmenter, plan, epoch, progress.flips)
            validation = validate()
            row = dict(zip(learner.loss_names, np.mean(losses, 0).tolist(), strict=True)) | validation
            progress.history.append(row)
            progress.seconds = time.monotonic() - began
            _save(learner, progress, checkpoint)
            figures = "  ".join(f"{name} {value:.3f}" for name, value in row.items())
            unscored = "" if validation else "  (no honest score)"
            reporter.say(f"Epoch {epoch + 1:>{len(str(plan.epochs))}}/{plan.epochs}  {figures}{unscored}")
    return progress


def _rate_share(done: float) -> float:
    return float(np.interp(done, (0, WARM_UP, HOLD, 1), (0.05, 1, 1, 0.01)))


def _batches(
    learner: Learner, augmenter: Augmenter, plan: Plan, epoch: int, flips: SafeFlips, strength: float
) -> Iterator[Batch]:
    """Batches without end, made ahead in threads. Each has its own seed, so timing and resuming change nothing."""

    def make(step: int) -> Batch:
        rng = np.random.default_rng((plan.seed, epoch, step))
        return learner.batch([augmenter.draw(rng, flips, strength) for _ in range(plan.batch)])

    return on_all_cores(make, itertools.count(), cores=min(1 + CORES // 4, 4))


def _probe(learner: Learner, augmenter: Augmenter, plan: Plan, epoch: int, known: SafeFlips) -> SafeFlips:
    rng = np.random.default_rng((epoch, plan.seed))
    count = PROBE_PICTURES if plan.card.task == "detector" else max(PROBE_PICTURES, 24 * len(plan.card.labels))
    plain, turned = ([augmenter.probe(rng, turn) for _ in range(min(count, 1500))] for turn in (False, True))
    flipped = ([example.flipped(axis) for example in plain] for axis in (0, 1))
    return safe_flips(known, *map(learner.opinions, (plain, *flipped, turned)))


def _save(learner: Learner, progress: Progress, checkpoint: Path) -> None:
    with replacing(checkpoint) as scratch:
        np.savez(scratch, *(v.numpy() for v in learner.state + learner.averages), progress=json.dumps(asdict(progress)))


def restore(learner: Learner, checkpoint: Path) -> Progress:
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
            f"{checkpoint} is damaged, or is not this run's. Copy it again, or delete it and --resume, which then "
            "starts from the first epoch."
        ) from error


def _read(learner: Learner, checkpoint: Path) -> Progress:
    with checkpoint.open("rb") as file, np.load(file) as saved:
        for index, variable in enumerate(learner.state):
            variable.assign(saved[f"arr_{index}"])
        for index, average in enumerate(learner.averages):  # a checkpoint without them starts them at its weights
            average.assign(saved.get(f"arr_{len(learner.state) + index}", saved[f"arr_{index}"]))
        state = json.loads(str(saved["progress"]))
    flips = SafeFlips(**state["flips"] | {"mirrored": tuple(state["flips"]["mirrored"])})
    return Progress(state["history"], flips, state["seconds"])
