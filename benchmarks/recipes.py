"""Trains candidate networks on the same pictures, and scores each float network on the validation split.

    python benchmarks/recipes.py DATA [DATA ...] [--candidates A,B] [--pictures 8000] [--seeds 2]

Prints a table like those of docs/dev/recipe.md. The test split is never looked at.
To try an idea, add it to CANDIDATES. A classifier suits only "default", "frozen" and those named for it.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tables import print_table

import kpukit
from kpukit.core.geometry import Size
from kpukit.core.progress import SILENT
from kpukit.data.dataset import Dataset
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training import layers
from kpukit.training.augment import Augmenter
from kpukit.training.examples import Examples
from kpukit.training.layers import PlannedLayers
from kpukit.training.learner import Learner
from kpukit.training.loop import fit
from kpukit.training.network import build
from kpukit.training.plan import Plan
from kpukit.training.pretrained import fetch_weights, load_mobilenet
from kpukit.training.recipe import TrainOptions, make_plan, wants_pretraining
from kpukit.training.run_data import new_division
from kpukit.training.validation import Validation

COLUMNS = ["data", "candidate", "mAP50 / mAP50-95, or accuracy", "KPU ms", "seconds"]
EPOCHS = 10  # enough for the four looks at which flips are safe

# Each candidate makes its layers from the working size and the layers that `train` would choose.
Candidate = Callable[[Size, PlannedLayers], PlannedLayers]


def all_frozen(size: Size, default: PlannedLayers) -> PlannedLayers:
    """The default network, of which only the new layers learn."""
    return tuple(replace(layer, frozen=layer.pretrained) for layer in default)


def with_skips(size: Size, default: PlannedLayers) -> PlannedLayers:
    """The fine detector with a skip connection round each of its last three pairs of layers."""
    plain = layers.fine_detector(size, 1)
    pair_ends = {layer.name for layer in plain[-5::2]}
    return tuple(replace(layer, skip=2, linear=True) if layer.name in pair_ends else layer for layer in plain)


CANDIDATES: dict[str, Candidate] = {
    "default": lambda size, default: default,
    "frozen": all_frozen,
    "mobilenet": lambda size, _: layers.mobilenet_detector(size, 1),
    "coarse-mobilenet": lambda size, _: layers.coarse_mobilenet_detector(size, 1),
    "fine-mobilenet": lambda size, _: layers.fine_mobilenet_detector(size, 1),
    "scratch": lambda size, _: layers.detector(size, 1),
    "coarse-scratch": lambda size, _: layers.coarse_detector(size, 1),
    "fine-scratch": lambda size, _: layers.fine_detector(size, 1),
    "fine-wide": lambda size, _: layers.fine_detector(size, 1.5),
    "fine-skips": with_skips,
    "classifier-scratch": lambda size, _: layers.classifier(size, 1),
    "classifier-wide": lambda size, _: layers.classifier(size, 1.5),
}


def plan_for(dataset: Dataset, candidate: Candidate, pictures: int, seed: int) -> Plan:
    """The default plan, with the candidate's layers and so many training pictures in all."""
    options = TrainOptions(seed=seed)
    default = make_plan(dataset, options, wants_pretraining(dataset))
    chosen = replace(default, layers=candidate(default.working_size, default.layers))
    plan = make_plan(dataset, options, chosen.pretrained, earlier=chosen)
    return replace(plan, epochs=EPOCHS, epoch_pictures=pictures // EPOCHS)


def validation_scores(dataset: Dataset, plan: Plan) -> list[float]:
    """Train by the plan, and give the headline scores of its last epoch."""
    network = build(plan)
    if plan.pretrained:
        load_mobilenet(network, plan, fetch_weights())
    learner = Learner(network, plan)
    augmenter = Augmenter(Examples(dataset.splits["train"], plan, SILENT), plan)
    with tempfile.TemporaryDirectory() as folder:
        fit(learner, augmenter, plan, dict, Path(folder, "checkpoint.npz"), SILENT)
    figures = Validation(dataset.splits["val"], plan).figures(learner)
    return [value for name, value in figures.items() if name != "val_loss"]


def measure(dataset: Dataset, candidate: Candidate, pictures: int, seeds: int) -> list[str]:
    """The mean scores over the seeds, the time on the board, and the time of one training."""
    plans = list(map(partial(plan_for, dataset, candidate, pictures), range(seeds)))
    began = time.monotonic()
    scores = np.mean([validation_scores(dataset, plan) for plan in plans], axis=0)
    seconds = (time.monotonic() - began) / seeds
    board_ms = estimate_chain(plans[0].shapes).total_ms
    return [" / ".join(f"{score:.3f}" for score in scores), f"{board_ms:.1f}", f"{seconds:.0f}"]


def rows(paths: list[Path], candidates: dict[str, Candidate], pictures: int, seeds: int) -> Iterator[list[str]]:
    """A row for each candidate on each data set."""
    for path in paths:
        dataset = new_division(kpukit.load_dataset(path), path, None, SILENT).dataset
        for name, candidate in candidates.items():
            yield [path.stem, name, *measure(dataset, candidate, pictures, seeds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--candidates", default="default,frozen", help=", ".join(CANDIDATES))
    parser.add_argument("--pictures", type=int, default=8000, help="shown in each training")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    candidates = {name: CANDIDATES[name] for name in arguments.candidates.split(",")}
    print_table(COLUMNS, rows(arguments.data, candidates, arguments.pictures, arguments.seeds))


if __name__ == "__main__":
    main()
