"""Scores a kmodel in the simulator, on labelled pictures that it did not learn."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from kpukit.api.models import load
from kpukit.api.report_file import checked_path, data_name, default_path, write_page
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.class_changes import ClassChanges, Names, Renames, with_new_names
from kpukit.data.classes import in_model_order
from kpukit.data.dataset import SPLITS
from kpukit.data.holdout import Scan
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.evaluation.label_order import better_order
from kpukit.evaluation.scores import Scores
from kpukit.evaluation.scoring import predict_samples, score_predictions, with_conditions
from kpukit.evaluation.selection import select_pictures, split_names
from kpukit.inference.model import Model, card_with
from kpukit.training.run import Run
from kpukit.training.run_data import with_names_of
from kpukit.training.unrecorded import recover_record

_DATA_FOR_TASK = {"detector": "labelled boxes", "classifier": "a folder per class"}


def evaluate(
    model: Model | str | Path,
    data: str | Path,
    split: str | None = None,
    *,
    threshold: float | None = None,
    conditions: bool = False,
    report: str | Path | bool = False,
    overwrite: bool = False,
    only: Names | None = None,
    drop: Names | None = None,
    rename: Renames | None = None,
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
        threshold: The score that a detector's boxes must beat, from 0 to 1, in place of the card's. Precision, recall
            and the mistakes follow it, and mAP does not. The model is not changed.
        conditions: Also score under blur, noise and dim light.
        report: The .html file in which to show the scores and the pictures that went wrong. With True it is put beside
            the model, as the command does, and the result's `report` says where. None is written for no pictures.
        overwrite: Whether the file named by `report` may replace one that this job did not write.
        only: Keep just these of the data's classes, such as "cat, dog".
        drop: Leave out these classes.
        rename: Give classes new names, such as "cat=pet, dog=pet" or {"cat": "pet"}. Those with one name are merged.
            With none of these three, a model in its run folder gets the names that its training gave.
        unlabelled_as_background: Take a picture with no label file to show no objects.
        reporter: Told of the progress.

    Returns:
        The scores. If no picture can judge the model, their figures are None and their `remark` says what to do.

    Raises:
        KpukitError: If the model or the data cannot be read, they are of different tasks or classes, there is no
            such split, or the file named by `report` is in the data or in another's way.

    Example:
        >>> scores = kpukit.evaluate("runs/cups", "photos", split="test", threshold=0.6, report="test.html")
        >>> print(scores.map50, scores.overall.recall)
    """
    model_path = None if isinstance(model, Model) else Path(model)
    model = load(model, reporter=reporter)
    card = card_with(model.card, threshold, None)
    if threshold is not None and card.task == "classifier":
        reporter.warn("A classifier always gives its likeliest class, so `threshold` changes nothing in its scores.")
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background, reporter=reporter)
    if dataset.task != card.task:
        given, wanted = _DATA_FOR_TASK[dataset.task], _DATA_FOR_TASK[card.task]
        raise KpukitError(f"The model is a {card.task}, but {data} has {given}. Give it {wanted}.")

    if changes := ClassChanges.read(only, drop, rename):
        dataset = with_new_names(dataset, changes.new_names(dataset.labels))
    elif run := Run.holding(Path(model.file.name)):
        dataset = with_names_of(run, dataset, Path(data))
    names = split_names(dataset, split)
    report_path = None
    if report is True:
        report_path = default_path(model_path, Path(data), dataset, split)
    elif report:
        report_path = checked_path(Path(report), Path(data), dataset, overwrite)
    dataset = in_model_order(dataset, card.labels, reporter)
    scan = Scan.of(dataset, {"train", *(names or SPLITS)}, reporter)
    report_problems(scan.dataset, reporter)
    recover = partial(recover_record, model, scan, Path(data), val_requested="val" in names)
    samples, basis, remark = select_pictures(scan, names, model.file.record, recover, reporter)
    if not samples:
        return Scores.none(card.labels, remark)

    predictions = predict_samples(model, samples, card.threshold, reporter)
    scores = score_predictions(samples, predictions, card.threshold)
    if advice := better_order(scores, samples, predictions, model.card.threshold):
        remark = f"{remark} {advice}".lstrip()
    if conditions:
        scores = with_conditions(scores, model, samples, reporter)
    scores = replace(scores, basis=basis, remark=remark, report=report_path)
    if report_path:
        from kpukit.evaluation.report import report_page  # which takes a while to import

        title = f"{model_path or 'The model'} on {data_name(Path(data))}" + (f", {split}" if split else "")
        with reporter.task("Writing the report"):
            write_page(report_path, report_page(title, model, scores, samples, predictions), overwrite)
    return scores
