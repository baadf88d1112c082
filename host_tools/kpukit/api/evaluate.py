"""Scores a kmodel in the simulator, on labelled pictures that it did not learn."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from kpukit.api.models import load
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.classes import in_model_order
from kpukit.data.dataset import SPLITS
from kpukit.data.holdout import Scan
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.evaluation.label_order import better_order
from kpukit.evaluation.scores import Scores
from kpukit.evaluation.scoring import predict_samples, score_predictions, with_conditions
from kpukit.evaluation.selection import select_pictures, split_names
from kpukit.inference.model import Model
from kpukit.training.unrecorded import recover_record

_DATA_FOR_TASK = {"detector": "labelled boxes", "classifier": "a folder per class"}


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

    Example:
        >>> scores = kpukit.evaluate("runs/cups", "photos", split="test")
        >>> print(scores.map50)
    """
    model = load(model, reporter=reporter)
    card = model.card
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if dataset.task != card.task:
        given, wanted = _DATA_FOR_TASK[dataset.task], _DATA_FOR_TASK[card.task]
        raise KpukitError(f"The model is a {card.task}, but {data} has {given}. Give it {wanted}.")

    names = split_names(dataset, split)
    dataset = in_model_order(dataset, card.labels, reporter)
    scan = Scan.of(dataset, {"train", *(names or SPLITS)}, reporter)
    report_problems(scan.dataset, reporter)
    recover = partial(recover_record, model, scan, Path(data), val_requested="val" in names)
    samples, basis, remark = select_pictures(scan, names, model.file.record, recover, reporter)
    if not samples:
        return Scores.none(card.labels, remark)

    predictions = predict_samples(model, samples, card.threshold, reporter)
    scores = score_predictions(samples, predictions, card.threshold)
    if advice := better_order(scores, samples, predictions):
        remark = f"{remark} {advice}".lstrip()
    if conditions:
        scores = with_conditions(scores, model, samples, reporter)
    return replace(scores, basis=basis, remark=remark)
