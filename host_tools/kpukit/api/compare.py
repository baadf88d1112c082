"""Setting runs side by side, from what their folders hold. No model is run."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.models import read_model, ready_made
from kpukit.evaluation.frame_rate import frame_rate
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.public import PUBLIC_MODELS
from kpukit.training.comparison import Comparison, RunSummary, Yardstick, group_numbers, notes_on
from kpukit.training.results import RunResults
from kpukit.training.run import FILES, KMODEL, RECORD, RUNS, Run

_MODEL_SUFFIXES = (".kmodel", ".kfpkg")
_NO_SCORE = "It has no score. To get one: kpukit eval MODEL DATA"
_WHAT_TO_GIVE = "Give folders that `kpukit train` made, the folder that holds them, or .kmodel files."


class _Entry(NamedTuple):
    summary: RunSummary
    yardstick: Yardstick | None = None


def compare(*runs: str | Path | Iterable[str | Path], reporter: Reporter = SILENT) -> Comparison:
    """Set runs side by side: their scores on the validation pictures, their size and their time.

    Args:
        *runs: Run folders, folders that hold them, .kmodel or .kfpkg files, names of ready-made models, patterns such
            as "runs/cups*", or lists of those. With none, it is all that the folder runs holds.
        reporter: Warned of anything that is passed over, as it is no run.

    Returns:
        A summary of each, and notes on which scores are comparable. A run that is unfinished or damaged is among them,
        with no figures.

    Raises:
        KpukitError: If a path does not exist, or none of them is a run or a model.

    Example:
        >>> comparison = kpukit.compare("runs/cups", "runs/cups-2")
        >>> print(comparison)
        >>> print(comparison[0].map50, comparison.comparable)
    """
    given = [path for each in runs or [RUNS] for path in _paths(each)]
    places: dict[str, Path] = {}
    passed_over = []
    for path in given:
        found = _runs_at(path)
        if not found:
            passed_over.append(str(path))
        for place in found:
            places.setdefault(os.path.realpath(place), place)
    if not places:
        raise KpukitError(f"There is no run in {', '.join(passed_over) or 'an empty list'}. {_WHAT_TO_GIVE}")
    if passed_over:
        reporter.warn(f"Passed over what is no run and no kmodel: {', '.join(passed_over)}")

    entries = [_entry(place, reporter) for place in places.values()]
    yardsticks = [entry.yardstick for entry in entries]
    groups = group_numbers(yardsticks)
    summaries = [replace(entry.summary, group=group) for entry, group in zip(entries, groups, strict=True)]
    return Comparison(tuple(summaries), tuple(notes_on(summaries, yardsticks)))


def _paths(given: str | Path | Iterable[str | Path]) -> list[Path]:
    """The paths that one argument stands for."""
    if not isinstance(given, str | os.PathLike):
        return [path for each in given for path in _paths(each)]
    path = Path(given).expanduser()
    if path.exists() or _is_model_name(path):
        return [path]
    if matches := glob.glob(str(path)):
        return sorted(map(Path, matches))
    raise KpukitError(f"{given} does not exist. {_WHAT_TO_GIVE}")


def _is_model_name(path: Path) -> bool:
    return str(path) in PUBLIC_MODELS or str(path) in ready_made()


def _runs_at(path: Path) -> list[Path]:
    """The run or the model that a path is or belongs to, or else those that are directly inside it."""
    if path.name in FILES and (path.parent / RECORD).is_file():
        return [path.parent]
    if _is_run_or_model(path) or _is_model_name(path):
        return [path]
    if not path.is_dir():
        return []
    return sorted(filter(_is_run_or_model, path.glob("[!.]*")))


def _is_run_or_model(path: Path) -> bool:
    is_model = path.suffix.lower() in _MODEL_SUFFIXES and os.path.isfile(path)
    return is_model or os.path.isfile(path / RECORD) or os.path.isfile(path / KMODEL)


def _entry(place: Path, reporter: Reporter) -> _Entry:
    """What can be said of one run or model. One that cannot be read does not keep the others from being compared."""
    try:
        if (place / RECORD).is_file():
            return _run_entry(Run.open(place))
        file = read_model(place, reporter)
        return _finished_entry(place, file.card, RunResults.of_file(file), file)
    except (KpukitError, OSError) as error:
        return _Entry(RunSummary(str(place), "unreadable", remark=str(error)))


def _run_entry(run: Run) -> _Entry:
    folder, card = run.folder, run.plan.card
    facts: dict[str, Any] = {
        "data": run.data,
        "img": run.plan.working_size,
        "seed": run.plan.seed,
        "training_seconds": run.training_seconds,
    }
    if (folder / KMODEL).is_file():
        file = read_model(folder / KMODEL)
        results = run.results if run.results and run.results.are_of(file) else RunResults.of_file(file)
        return _finished_entry(folder, file.card, results, file, **facts)
    if run.results:  # its kmodel was moved away
        return _finished_entry(folder, card, run.results, None, **facts)

    summary = RunSummary(str(folder), "unfinished", card.task, card.labels, kpukit=run.kpukit, **facts)
    if run.trained:
        remark = "It is trained, but has no kmodel yet. To make one: kpukit compile RUN"
        return _Entry(replace(summary, state="not compiled", remark=remark))
    remark = "It is still training, or was stopped. To carry on: kpukit train DATA --out RUN --resume"
    return _Entry(replace(summary, remark=remark))


def _finished_entry(
    place: Path, card: Card | None, results: RunResults, file: ModelFile | None, **facts: Any
) -> _Entry:
    rate = frame_rate(card, estimate(file.kmodel)) if card and file else None
    summary = RunSummary(
        run=str(place),
        state="finished",
        task=card.task if card else None,
        labels=card.labels if card else (),
        images=results.images,
        map50=results.scores.get("map50"),
        map50_95=results.scores.get("map50_95"),
        accuracy=results.scores.get("accuracy"),
        threshold=results.threshold,
        basis=results.basis,
        grade=results.grade,
        bytes=results.bytes,
        kpu_ms=results.kpu_ms,
        fps=rate.fps if rate else None,
        kpukit=results.kpukit,
        remark=results.remark or ("" if results.scores else _NO_SCORE),
        **facts,
    )
    if not (card and results.pictures_id):
        return _Entry(summary)
    return _Entry(summary, Yardstick(card.task, card.labels, results.pictures_id, results.labels_id))
