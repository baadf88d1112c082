"""The end of a run: compiling its network, scoring the kmodel, and writing the results."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kpukit.core.card import Card
from kpukit.core.files import write_atomically
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.holdout import Division
from kpukit.device.bundle import is_unedited_script, main_py
from kpukit.device.kfpkg import pack_model
from kpukit.evaluation.detector import FLOOR
from kpukit.evaluation.scores import Scores
from kpukit.evaluation.scoring import NO_RECORD, score, with_conditions
from kpukit.evaluation.verdict import Verdict, judge
from kpukit.inference.model import Model
from kpukit.kmodel.card import with_card
from kpukit.training import run as runs
from kpukit.training.negatives import empty_frames
from kpukit.training.recipe import FEWEST_PICTURES
from kpukit.training.run import Run

_HURRIED_MINUTES = 2
_EMPTY_FRAMES = 240
_QUIET_SHARE = 0.99


@dataclass(frozen=True)
class Trained:
    """A finished run."""

    folder: Path
    path: Path  # of the kmodel
    model: Model
    scores: Scores  # the kmodel's, on the validation split; of no pictures if none can judge it
    float_scores: dict[str, float]  # the headline figures before quantising
    verdict: Verdict


def finish(run: Run, division: Division, reporter: Reporter) -> Trained:
    """Write a trained run's kmodel, package, script and report, and put it in the place of any run that it replaces.

    Args:
        run: The run, whose home is locked.
        division: Its pictures.
        reporter: Told of the progress.

    Returns:
        The finished run.

    Raises:
        KpukitError: If model.keras is damaged, or the compiler fails.
    """
    from kpukit.evaluation.report import write_report
    from kpukit.training.augment import preview
    from kpukit.training.export import FloatModel, compile_run

    card, original = run.plan.card, FloatModel(run)
    training, samples = division.dataset.splits["train"], division.dataset.splits["val"]
    bare = compile_run(original, training, reporter)
    scores = _validated(Model(with_card(bare, card)), division, reporter)
    content = with_card(bare, with_scores(card, scores), division.record)
    model = Model(content)
    write_atomically(run.folder / runs.KMODEL, content)
    write_atomically(run.folder / runs.PACKAGE, pack_model(content))
    _write_script(run.home / runs.SCRIPT, reporter)

    verdict = judge(scores, model.card, training, run.plan.shrink, _hurried(run))
    scores = with_conditions(scores, model, samples, reporter) if samples else scores
    with reporter.task("Writing the report"):
        unquantised = score(original, samples, scores.threshold, SILENT).headline if samples else {}
        batch = [(example.picture, example.boxes) for example in preview(training, run.plan)]
        name = run.home.resolve().name
        write_report(run.folder / runs.REPORT, model, scores, samples, unquantised, run.history, batch, verdict, name)
    run.replace_old_run()
    return Trained(run.folder, run.folder / runs.KMODEL, model, scores, unquantised, verdict)


def with_scores(card: Card, scores: Scores) -> Card:
    """The card with these scores, the threshold that they chose, and their remark."""
    figures = {name: round(value, 4) for name, value in scores.headline.items()}
    return replace(card, threshold=scores.threshold or card.threshold, scores=figures, remark=scores.remark)


def _validated(model: Model, division: Division, reporter: Reporter) -> Scores:
    """The kmodel's scores, at the best threshold if it is a detector."""
    samples = division.dataset.splits["val"]
    if not samples:
        return Scores.none(model.card.labels, division.remark)
    scores = score(model, samples, None, reporter, quiet=_quiet_threshold(model))
    if division.record.complete:
        return replace(scores, remark=division.remark)
    return replace(scores, basis="unknown", remark=f"{NO_RECORD} {division.remark}".strip())


def _quiet_threshold(model: Model) -> float:
    """The score that a detector's boxes stay under in nearly all generated scenes."""
    if model.card.task != "detector":
        return 0.0
    predictions = on_all_cores(lambda frame: model.predict_frame(frame, FLOOR), empty_frames(_EMPTY_FRAMES))
    best_scores = [prediction.scores.max(initial=0) for prediction in predictions]
    return float(np.quantile(best_scores, _QUIET_SHARE))


def _hurried(run: Run) -> bool:
    if run.minutes:
        return run.minutes < _HURRIED_MINUTES
    return run.plan.epochs * run.plan.epoch_pictures < FEWEST_PICTURES[run.plan.card.task]


def _write_script(path: Path, reporter: Reporter) -> None:
    if path.exists() and not (path.is_file() and is_unedited_script(path.read_bytes().decode(errors="replace"))):
        reporter.say(f"{path} is kept, since you wrote or changed it.")
    else:
        write_atomically(path, main_py().encode())
