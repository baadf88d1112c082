"""Takes a run from its plan to a trained model.keras."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kpukit.compiler.backend import keras
from kpukit.core.files import replacing
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset, Sample
from kpukit.training.augment import Augmenter
from kpukit.training.examples import Examples
from kpukit.training.learner import Learner
from kpukit.training.lookalikes import fit_filter
from kpukit.training.loop import fit, restore
from kpukit.training.network import build, copy_weights, for_export
from kpukit.training.pretrained import fetch_weights, load_mobilenet
from kpukit.training.recipe import with_todays_mobilenet
from kpukit.training.run import CHECKPOINT, NETWORK, Run
from kpukit.training.validation import Validation

_TOLERATED_OVERRUN = 10  # seconds


def train_network(run: Run, dataset: Dataset, deadline: float | None, reporter: Reporter) -> None:
    """Train, from the run's checkpoint if it has one, and save model.keras and the history.

    Args:
        run: The run, whose home is locked.
        dataset: Its "train" and "val" splits.
        deadline: When to end, by `time.monotonic`, less any time that a resumed run has already trained.
        reporter: Told of the progress.

    Raises:
        KpukitError: If the checkpoint or the starting weights cannot be had.
    """
    checkpoint = run.folder / CHECKPOINT
    if run.plan.has_mobilenet_v1 and not checkpoint.exists() and not run.weights:
        run.plan = with_todays_mobilenet(run.plan, dataset)
        run.save()
    plan = run.plan
    augmenter = Augmenter(Examples(dataset.splits["train"], plan, reporter), plan)
    validation = Validation(dataset.splits.get("val", []), plan)
    network = build(plan)
    if not checkpoint.exists():
        if run.weights:
            _inherit(network, run, Run.open(Path(run.weights)))
        elif plan.pretrained:
            load_mobilenet(network, plan, fetch_weights(reporter))
    filter_weights = fetch_weights(reporter) if plan.filters_lookalikes else None  # now, so as not to fail at the end

    learner = Learner(network, plan)
    seconds = _time_left(deadline, run.minutes, reporter) if deadline and run.minutes else None
    state = fit(learner, augmenter, plan, partial(validation.figures, learner), checkpoint, reporter, seconds)

    exported = for_export(network, plan)
    if filter_weights:
        with reporter.task("Fitting the look-alike filter"):
            fit_filter(exported, plan, augmenter, filter_weights)
    with replacing(run.folder / NETWORK) as scratch:
        exported.save(scratch)
    run.history = state.history
    run.training_seconds = state.seconds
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
    network = build(run.plan)
    if run.trained:
        copy_weights(run.load_network(), network.layers[1:])
    learner = Learner(network, run.plan)
    history = run.history or restore(learner, run.folder / CHECKPOINT).history
    return history[-1], Validation(samples, run.plan).figures(learner)


def _time_left(deadline: float, minutes: float, reporter: Reporter) -> float:
    """Training keeps half of the time asked for, however long a large set took to read."""
    left = deadline - time.monotonic()
    half = 60 * minutes / 2
    overrun = half - left
    if overrun > _TOLERATED_OVERRUN:
        reporter.warn(f"Reading the pictures took most of `minutes`, so this will run {overrun:.0f} s over.")
    return max(left, half)


def _inherit(network: keras.Model, run: Run, earlier: Run) -> None:
    """Copy the earlier run's body, and of its head the boxes and the classes that keep their names."""
    source = earlier.load_network()
    copy_weights(source, network.layers[1:-1])

    head = network.get_layer("head")
    kernel, bias = head.get_weights()
    earlier_kernel, earlier_bias = source.get_layer("head").get_weights()
    earlier_channels = {meaning: channel for channel, meaning in enumerate(earlier.plan.channels)}
    for channel, meaning in enumerate(run.plan.channels):
        if meaning in earlier_channels:
            earlier_channel = earlier_channels[meaning]
            kernel[..., channel] = earlier_kernel[..., earlier_channel]
            bias[channel] = earlier_bias[earlier_channel]
    head.set_weights([kernel, bias])
