"""Scores a kmodel in the simulator, on labelled pictures that it did not learn."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kpukit.api.models import load
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.core.record import PictureRecord
from kpukit.data.classes import in_model_order
from kpukit.data.dataset import SPLITS, Dataset, Sample
from kpukit.data.holdout import NEW_PICTURES, Scan, Sifted
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.evaluation.scores import Basis, Scores
from kpukit.evaluation.scoring import NO_RECORD, score, with_conditions
from kpukit.inference.model import Model
from kpukit.training import unrecorded
from kpukit.training.run import KMODEL, PACKAGE, Run

_SPLIT_NAMES = {"valid": "val", "validation": "val"}


def evaluate(
    model: Model | str | Path,
    data: str | Path,
    split: str | None = None,
    *,
    conditions: bool = False,
    unlabelled_as_background: bool = False,
    reporter: Reporter = SILENT,
) -> Scores:
    """Score a kmodel. Pictures that it learnt, near-copies of those and unreviewed pictures are left out.

    Args:
        model: A loaded model, or whatever `kpukit.load` takes.
        data: A folder, zip or data.yaml of labelled pictures.
        split: "val", "test", "train", "all", or several joined by commas. The default is "val" if the data has it,
            else "test", else every picture. Where the data has no "val", asking for it gives the pictures that
            training held out. "train" and "all" keep what the model learnt, and the result's `basis` says so.
        conditions: Also score under blur, noise and dim light.
        unlabelled_as_background: Take a picture with no label file to show no objects.
        reporter: Told of the progress.

    Returns:
        The scores. If no picture can judge the model, their figures are None and their `remark` says what to do.

    Raises:
        KpukitError: If the model or the data cannot be read, they are of different tasks or classes, or there is no
            such split.
    """
    model = model if isinstance(model, Model) else load(model)
    task = model.card.task
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if dataset.task != task:
        kinds = {"detector": "labelled boxes", "classifier": "a folder per class"}
        raise KpukitError(f"The model is a {task}, but {data} has {kinds[dataset.task]}. Give it {kinds[task]}.")
    names = _split_names(dataset, split)
    scan = Scan.of(in_model_order(dataset, model.card.labels, reporter), {"train", *(names or SPLITS)}, reporter)
    report_problems(scan.dataset, reporter)
    if "train" in names:
        samples, basis, remark = _with_training(model, scan, names)
    else:
        samples, basis, remark = _without_training(model, scan, names, Path(data), reporter)
    if not samples:
        return Scores.none(model.card.labels, remark)
    scores = replace(score(model, samples, model.card.threshold, reporter), basis=basis, remark=remark)
    return with_conditions(scores, model, samples, reporter) if conditions else scores


def _split_names(dataset: Dataset, split: str | None) -> list[str]:
    if split is None:
        return []
    names = list(dict.fromkeys(_SPLIT_NAMES.get(name, name) for name in split.lower().replace(",", " ").split()))
    if "all" in names:
        return list(SPLITS)
    possible = {*dataset.splits, *(["val"] if "train" in dataset.splits else [])}
    if not names or not set(names) <= possible:
        have = [name for name in SPLITS if name in dataset.splits]
        raise KpukitError(f"The data has no split {split!r}. Give --split from {', '.join(have)} or all.")
    return names


def _with_training(model: Model, scan: Scan, names: list[str]) -> tuple[list[Sample], Basis, str]:
    """Just the splits that were asked for, though the model may have learnt them."""
    offered = [sample for split, sample in scan.dataset.members if split in names]
    reviewed = scan.sift(offered, [])
    record = model.file.record
    if record:
        found = scan.find(record)
        sifted = scan.sift(reviewed.fair, found.learnt, found.cleared)
        if learnt := len(sifted.learnt + sifted.copies):
            warning = f"The model learnt {learnt:,} of them, so this does not show how it does on new pictures."
            return reviewed.scorable, "learnt", f"{warning} {reviewed.remark}".strip()
    return _judged(reviewed, sure=bool(record and record.complete))


def _without_training(
    model: Model, scan: Scan, names: list[str], data: Path, reporter: Reporter
) -> tuple[list[Sample], Basis, str]:
    splits = scan.dataset.splits
    named = [name for name in ("val", "test") if name in splits]
    record = model.file.record
    needs_made_split = "val" not in splits and ("val" in names or not (names or named))
    if not record and needs_made_split:
        record = _recovered_record(model, scan, data, asked="val" in names)
        if record and not record.held_out and not record.complete:
            return [], "none", unrecorded.LOST
        if not record and names:
            cause = "the data has no val split, and the model has no record of holding any of it out"
            return [], "none", f"No honest score can be had, as {cause}. To get one, {NEW_PICTURES}."

    found = scan.find(record or PictureRecord())
    learnt = found.learnt if record else splits.get("train", []) if named else []
    sure = record.complete if record else bool(named)

    def sifted(wanted: Sequence[str]) -> Sifted:
        offered = [sample for name in wanted for sample in splits.get(name, [])]
        if "val" in wanted and not scan.sift(splits.get("val", []), learnt, found.cleared).scorable:
            spare = found.held_out or (splits.get("train", []) if needs_made_split else [])
            offered = list(dict.fromkeys(spare + offered))
        return scan.sift(offered, learnt, found.cleared)

    if names:
        return _judged(sifted(names), sure)
    if not named:
        return _judged(scan.sift(scan.dataset.samples, learnt, found.cleared), sure)
    for name in named:
        if (choice := sifted([name])).scorable:
            reporter.say(f"Scoring the {name} split.")
            break
    return _judged(choice, sure)


def _judged(sifted: Sifted, sure: bool) -> tuple[list[Sample], Basis, str]:
    if sure or not sifted.scorable:
        return sifted.scorable, "held-out", sifted.remark
    return sifted.scorable, "unknown", f"{NO_RECORD} {sifted.remark}".strip()


def _recovered_record(model: Model, scan: Scan, data: Path, asked: bool) -> PictureRecord | None:
    """What a model of kpukit 0.2.0 learnt from this data, if there is a sign that it was trained on it."""
    run, path = None, Path(model.file.name)
    with suppress(KpukitError):
        run = Run.open(path.parent if path.name in (KMODEL, PACKAGE) else path)
    its_own_data = bool(run and Path(run.data) == data.resolve())
    # A good model is perfect on many a handful of new pictures too, so that score alone is no sign.
    telling = any(0 < figure < 1 for figure in model.card.scores.values())
    if "train" not in scan.dataset.splits or not (its_own_data or telling or (asked and model.card.scores)):
        return None

    def witness(samples: list[Sample]) -> bool:
        return unrecorded.same_figures(model.card.scores, score(model, samples, model.card.threshold, SILENT).headline)

    if division := unrecorded.recover(scan, witness, run):
        return division.record
    return unrecorded.assume_the_worst(scan).record if its_own_data else None
