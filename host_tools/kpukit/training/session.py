"""Takes a run from its plan to a trained model.keras."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kpukit.compiler.backend import keras
from kpukit.core.files import replacing
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset, Sample
from kpukit.training import network as networks
from kpukit.training.augment import Augmenter
from kpukit.training.examples import Examples
from kpukit.training.learner import Learner
from kpukit.training.loop import fit, restore
from kpukit.training.pretrained import fetch_weights, load_mobilenet
from kpukit.training.run import CHECKPOINT, NETWORK, Run
from kpukit.training.validation import Validation


def train_network(run: Run, dataset: Dataset, deadline: float | None, reporter: Reporter) -> None:
    """`deadline` is by `time.monotonic`, less any time that a resumed run has already trained."""
    plan, checkpoint = run.plan, run.folder / CHECKPOINT
    augmenter = Augmenter(Examples(dataset.splits["train"], plan, reporter), plan)
    validation = Validation(dataset.splits.get("val", []), plan)
    network = networks.build(plan)
    if run.weights and not checkpoint.exists():
        _inherit(network, run, Run.open(Path(run.weights)))
    elif plan.pretrained and not checkpoint.exists():
        load_mobilenet(network, fetch_weights(reporter))
    learner = Learner(network, plan)
    seconds = _time_left(deadline, run.minutes, reporter) if deadline and run.minutes else None
    progress = fit(learner, augmenter, plan, lambda: validation.figures(learner), checkpoint, reporter, seconds)
    with replacing(run.folder / NETWORK) as scratch:
        networks.for_export(network, plan).save(scratch)
    run.history = progress.history
    run.save()
    checkpoint.unlink()


def last_figures(run: Run, samples: Sequence[Sample]) -> tuple[dict[str, float], dict[str, float]]:
    """Validate a run's last epoch again, to find out which pictures it was validated on.

    Args:
        run: A run that is trained, or has a checkpoint.
        samples: The pictures to try.

    Returns:
        The figures that the run noted, and those on `samples`.

    Raises:
        KpukitError: If the network or the checkpoint is damaged.
    """
    network = networks.build(run.plan)
    if run.trained:
        source = run.load_network()
        for layer in network.layers[1:]:
            layer.set_weights(source.get_layer(layer.name).get_weights())
    learner = Learner(network, run.plan)
    history = run.history or restore(learner, run.folder / CHECKPOINT).history
    return history[-1], Validation(samples, run.plan).figures(learner)


def _time_left(deadline: float, minutes: float, reporter: Reporter) -> float:
    """Training keeps half of the time asked for, however long a large set took to read."""
    left, half = deadline - time.monotonic(), 30 * minutes
    if left < half - 10:
        reporter.warn(f"Reading the pictures took most of --minutes, so this will run {half - left:.0f} s over.")
    return max(left, half)


def _inherit(network: keras.Model, run: Run, earlier: Run) -> None:
    """Copy the earlier run's body, and of its head the boxes and the classes that keep their names."""
    source = earlier.load_network()
    for layer in network.layers[1:-1]:
        layer.set_weights(source.get_layer(layer.name).get_weights())
    old = {meaning: index for index, meaning in enumerate(earlier.plan.channels)}
    kept = [(index, old[meaning]) for index, meaning in enumerate(run.plan.channels) if meaning in old]
    to, start = np.array(kept, int).reshape(-1, 2).T
    weights = network.get_layer("head").get_weights()
    for new, learnt in zip(weights, source.get_layer("head").get_weights(), strict=True):
        new[..., to] = learnt[..., start]
    network.get_layer("head").set_weights(weights)
