"""Scores a kmodel on labelled pictures, in the simulator."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kpukit.data.dataset import SPLITS, Dataset, Sample
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.data.splits import with_validation
from kpukit.detection.capture import read_frame
from kpukit.errors import KpukitError
from kpukit.evaluation.classifier import score_classifier
from kpukit.evaluation.conditions import CONDITIONS
from kpukit.evaluation.detector import FLOOR, score_detector
from kpukit.evaluation.scores import Scores
from kpukit.parallel import on_all_cores
from kpukit.progress import SILENT, Reporter
from kpukit.sim.model import Model, load

if TYPE_CHECKING:
    from kpukit.training.export import FloatModel

_SPLIT_NAMES = {"valid": "val", "validation": "val"}
_ALL_SCORED = (
    "The data has no validation or test split, so every picture is scored. If the model was trained on it, "
    "add --split val for those held back."
)


def evaluate(
    model: Model | str | Path,
    data: str | Path,
    split: str | None = None,
    *,
    conditions: bool = False,
    unlabelled_as_background: bool = False,
    reporter: Reporter = SILENT,
) -> Scores:
    """Score `model` on `split`: "val", "test", "train", "all", or several joined by commas.

    The default is "val" if the data has it, else "test", else every picture. Where the data has no "val", asking
    for it gives the pictures that `train` held back. `conditions` also scores under blur, noise and dim light.
    """
    model = model if isinstance(model, Model) else load(model)
    task = model.card.task
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if dataset.task != task:
        kinds = {"detector": "labelled boxes", "classifier": "a folder per class"}
        raise KpukitError(f"The model is a {task}, but {data} has {kinds[dataset.task]}. Give it {kinds[task]}.")
    report_problems(dataset, reporter)
    samples = _in_model_order(_chosen(dataset, split, reporter), dataset.labels, model.card.labels, reporter)
    scores = score(model, samples, model.card.threshold, reporter)
    return with_conditions(scores, model, samples, reporter) if conditions else scores


def score(
    model: "Model | FloatModel",
    samples: Sequence[Sample],
    threshold: float | None,
    reporter: Reporter,
    condition: str | None = None,
) -> Scores:
    """With no threshold, a detector's best for these pictures is chosen."""

    def look(number: int) -> Any:
        frame = read_frame(samples[number].path)
        if condition:
            frame = CONDITIONS[condition](frame, np.random.default_rng(number))
        return model.predict_frame(frame, min(FLOOR, threshold or 1), size=samples[number].size)

    found = []
    with reporter.task(f"Scoring the kmodel{f' ({condition})' if condition else ''}", len(samples)) as done:
        for prediction in on_all_cores(look, range(len(samples))):
            found.append(prediction)
            done(len(found))
    if model.card.task == "detector":
        return score_detector(samples, found, threshold)
    return score_classifier([s.label or 0 for s in samples], np.stack([f.scores for f in found]), model.card.labels)


def with_conditions(scores: Scores, model: Model, samples: Sequence[Sample], reporter: Reporter) -> Scores:
    worse = {name: score(model, samples, scores.threshold, reporter, name).headline for name in CONDITIONS}
    return replace(scores, conditions=worse)


def _in_model_order(
    samples: Sequence[Sample], labels: Sequence[str], known: Sequence[str], reporter: Reporter
) -> list[Sample]:
    """The samples with the model's class numbers, matched by name. Classes that it lacks are left out."""
    loosely = {name.casefold().strip(): index for index, name in enumerate(known)}
    numbers = np.array([known.index(n) if n in known else loosely.get(n.casefold().strip(), -1) for n in labels])
    renumbered = []
    for sample in samples:
        kept = numbers[sample.classes] >= 0
        boxes, classes, ignored = sample.boxes[kept], numbers[sample.classes][kept], sample.ignored[kept]
        label = None if sample.label is None else int(numbers[sample.label])
        if label != -1:
            renumbered.append(Sample(sample.path, sample.size, boxes, classes, ignored, label))
    if not any(sample.label is not None or not sample.ignored.all() for sample in renumbered):
        raise KpukitError(
            f"These pictures hold none of the model's classes ({', '.join(known)}); the data has {', '.join(labels)}. "
            "Give the data that it was trained for, or rename its classes with `kpukit card`."
        )
    if unknown := [name for name, number in zip(labels, numbers, strict=True) if number < 0]:
        reporter.warn(f"The model has no class {', '.join(unknown)}, so those labels are not scored.")
    return renumbered


def _chosen(dataset: Dataset, split: str | None, reporter: Reporter) -> list[Sample]:
    if split is None:
        split = next((name for name in ("val", "test") if name in dataset.splits), "all")
        reporter.say(_ALL_SCORED if split == "all" else f"Scoring the {split} split.")
    names = list(dict.fromkeys(_SPLIT_NAMES.get(name, name) for name in split.lower().replace(",", " ").split()))
    if "all" in names:
        names = list(dataset.splits)
    elif "val" in names and "train" in dataset.splits:
        dataset = with_validation(dataset, reporter=reporter)
    if not names or not set(names) <= set(dataset.splits):
        have = [name for name in SPLITS if name in dataset.splits]
        raise KpukitError(f"The data has no split {split!r}. Give --split from {', '.join(have)} or all.")
    return [sample for name in names for sample in dataset.splits[name]]
