"""The end of a run: compiling its network, scoring the kmodel, and writing the results."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kpukit.core.card import Card
from kpukit.core.files import write_atomically, write_text
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Prediction
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.holdout import Division
from kpukit.device.bundle import is_unedited_script, main_py
from kpukit.device.kfpkg import pack_model
from kpukit.evaluation.detector import FLOOR
from kpukit.evaluation.scores import AGREEMENT, AGREEMENT_PREFIX, NO_RECORD, Scores
from kpukit.evaluation.scoring import predict_samples, score_model, score_predictions, with_conditions
from kpukit.evaluation.verdict import RunVerdict, judge
from kpukit.inference.model import Model
from kpukit.kmodel.card import with_card
from kpukit.training.augment import preview
from kpukit.training.negatives import empty_frames
from kpukit.training.recipe import FEWEST_PICTURES
from kpukit.training.results import RunResults
from kpukit.training.run import KMODEL, PACKAGE, REPORT, SCRIPT, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HURRIED_MINUTES = 2
_EMPTY_FRAMES = 240
_QUIET_SHARE = 0.99
_QUIET_MARGIN = 1.2  # real photographs fool a detector more than the scenes that it was taught to ignore


@dataclass(frozen=True, repr=False)
class Trained:
    """A finished run. Its files are already in `folder`.

    Attributes:
        folder: The run folder, which also holds report.html.
        path: The kmodel in it.
        model: That kmodel, loaded.
        scores: The kmodel's scores on the validation pictures. If none can judge it, the figures are None.
        float_scores: The main figures before quantising, by name.
        verdict: Whether the model is good, and what to try if it is not.
        history: For each epoch, its losses and validation figures by name.

    Example:
        >>> trained = kpukit.train("photos", minutes=3)
        >>> print(trained.verdict.summary)
        >>> trained.save("curves.png")
    """

    folder: Path
    path: Path
    model: Model
    scores: Scores
    float_scores: dict[str, float]
    verdict: RunVerdict
    history: list[dict[str, float]]

    def __repr__(self) -> str:
        task = self.model.card.task
        figures = self.scores.headline_in_words
        return f"<Trained {task} {self.path}: {figures}, {self.verdict.grade}>"

    def plot(self) -> "Figure":
        """Draw the report's curves: loss and score by epoch, and a detector's precision against its recall.

        Returns:
            A matplotlib figure. A notebook shows it when it is the last line of a cell.
        """
        from kpukit.evaluation.charts import figure_of, history_charts, precision_charts

        return figure_of(history_charts(self.history) + precision_charts(self.scores.curves))

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Save what `plot` draws. The model needs no saving, since it is already in the run folder.

        Args:
            path: A file whose name ends in .png, .jpg, .svg or .pdf.
            overwrite: Replace a file there, even if it is not charts that kpukit saved.

        Returns:
            The file's path.

        Raises:
            KpukitError: If the name is no picture's, or another file is in the way.
        """
        from kpukit.evaluation.charts import save_figure

        return save_figure(self.plot(), path, overwrite)


def finish(run: Run, division: Division, reporter: Reporter) -> Trained:
    """Write a trained run's kmodel, results, package, script and report, and let it replace any older run.

    Args:
        run: The run, whose home is locked.
        division: Its pictures.
        reporter: Told of the progress.

    Returns:
        The finished run.

    Raises:
        KpukitError: If model.keras is damaged, or the compiler fails.
    """
    from kpukit.evaluation.report import TrainingStory, report_page
    from kpukit.training.export import FloatModel, compile_run

    card = run.plan.card
    training = division.dataset.splits["train"]
    validation = division.dataset.splits["val"]
    float_model = FloatModel(run)
    bare_kmodel = compile_run(float_model, training, reporter)
    unscored = Model(with_card(bare_kmodel, card))
    predictions = predict_samples(unscored, validation, None, reporter) if validation else []
    scores = _validation_scores(unscored, division, predictions)
    if run.agreement and validation:
        scores = replace(scores, basis="agreement", remark=f"{AGREEMENT} {scores.remark}".strip())
    content = with_card(bare_kmodel, with_scores(card, scores), division.record)
    model = Model(content)
    verdict = judge(scores, model.card, training, run.plan.shrink, _was_hurried(run))
    run.results = RunResults.of_scoring(model.file, scores, validation, verdict.grade)
    write_atomically(run.folder / KMODEL, content)
    if run.pictures:  # a run of 0.2.0 that has lost its split may find it again by the age of its run.json
        run.save()
    write_atomically(run.folder / PACKAGE, pack_model(content))
    _write_script(run.home / SCRIPT, reporter)

    if validation:
        scores = with_conditions(scores, model, validation, reporter)
    with reporter.task("Writing the report"):
        float_scores = score_model(float_model, validation, scores.threshold, SILENT).headline if validation else {}
        augmented = [(example.picture, example.xyxy) for example in preview(training, run.plan)]
        story = TrainingStory(verdict, float_scores, run.history, augmented)
        page = report_page(run.home.resolve().name, model, scores, validation, predictions, story)
        write_atomically(run.folder / REPORT, page)
    run.replace_old_run()
    scores = replace(scores, report=run.folder / REPORT)
    return Trained(run.folder, run.folder / KMODEL, model, scores, float_scores, verdict, run.history)


def with_scores(card: Card, scores: Scores) -> Card:
    """The card with these scores, the threshold that they chose, and their remark."""
    prefix = AGREEMENT_PREFIX if scores.basis == "agreement" else ""
    figures = {prefix + name: round(value, 4) for name, value in scores.headline.items()}
    return replace(card, threshold=scores.threshold or card.threshold, scores=figures, remark=scores.remark)


def _validation_scores(model: Model, division: Division, predictions: list[Prediction]) -> Scores:
    """The kmodel's scores, at the best threshold if it is a detector."""
    samples = division.dataset.splits["val"]
    if not samples:
        return Scores.none(model.card.labels, division.remark)
    scores = score_predictions(samples, predictions, quiet_threshold=_quiet_threshold(model))
    if division.record.complete:
        return replace(scores, remark=division.remark)
    return replace(scores, basis="unknown", remark=f"{NO_RECORD} {division.remark}".strip())


def _quiet_threshold(model: Model) -> float:
    """The score that a detector's boxes should stay under where there is no object, judged by generated scenes."""
    if model.card.task != "detector":
        return 0.0
    predictions = on_all_cores(lambda frame: model.predict_frame(frame, FLOOR), empty_frames(_EMPTY_FRAMES))
    best_scores = [prediction.scores.max(initial=0) for prediction in predictions]
    return _QUIET_MARGIN * float(np.quantile(best_scores, _QUIET_SHARE))


def _was_hurried(run: Run) -> bool:
    if run.minutes:
        return run.minutes < _HURRIED_MINUTES
    return run.plan.total_pictures < FEWEST_PICTURES[run.plan.card.task]


def _write_script(path: Path, reporter: Reporter) -> None:
    is_ours = path.is_file() and is_unedited_script(path.read_bytes().decode(errors="replace"))
    if is_ours or not path.exists():
        write_text(path, main_py())
    else:
        reporter.say(f"{path} is kept, since you wrote or changed it.")
