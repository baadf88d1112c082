"""Working out what a model of kpukit 0.2.0 learnt from, since it kept no record.

Its validation split was drawn at random from the whole data, so one picture more or fewer gave another. The same
draw is made again here, and is believed only if the model scores on it just what it scored then.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from kpukit.core.progress import SILENT
from kpukit.core.record import PictureRecord
from kpukit.data import likeness
from kpukit.data.dataset import Sample
from kpukit.data.holdout import Division, Scan, Sifted, division_of
from kpukit.data.splits import Choice, Groups, choose_by_pool
from kpukit.evaluation.scores import HEADLINE_NAMES
from kpukit.evaluation.scoring import score_model
from kpukit.evaluation.selection import LOST
from kpukit.inference.model import Model
from kpukit.training.run import RECORD, Run

# As they were in 0.2.0.
_VAL_SHARE = 0.15
_MOST_VAL_PICTURES = 2000
_DEFAULT_EPOCHS = 20

_SAME_FIGURE = 4e-4  # the card rounds to four places, and machines differ a little in a float network's answers


def same_figures(noted: Mapping[str, float], measured: Mapping[str, float]) -> bool:
    """Whether a model scores just what it did when it was made. Losses are left out, as their recipe changes."""
    names = [name for name in HEADLINE_NAMES if name in noted and name in measured]
    if not names:
        return False
    return all(math.isclose(noted[name], measured[name], abs_tol=_SAME_FIGURE) for name in names)


def recover_division(
    scan: Scan, was_validated_on: Callable[[list[Sample]], bool], run: Run | None = None
) -> Division | None:
    """Find the splits that a model of 0.2.0 had.

    Args:
        scan: The data that it may have been trained on, with a "train" split.
        was_validated_on: Asked about each likely validation split.
        run: Its run folder, if there is one. Pictures newer than the run may then be passed over.

    Returns:
        Its splits with a record of them, or None if no likely split is the one.
    """
    for train, val in _likely_splits(scan, run):
        if run and not _could_have_trained_on(run, train):
            continue
        if val and was_validated_on(val):
            least = likeness.SAME_VIEW if "val" in scan.dataset.splits else likeness.NEAR_DUPLICATE
            fine_tuned = run is not None and bool(run.weights)
            earlier = PictureRecord(complete=not fine_tuned)
            return division_of(scan, train, scan.sift(val, train, least=least), earlier)
    return None


def recover_record(model: Model, scan: Scan, data: Path, val_requested: bool) -> PictureRecord | None:
    """Find what a kmodel of 0.2.0 learnt from some data.

    Args:
        model: A model with no record.
        scan: The data, with the model's class numbers.
        data: Where that is.
        val_requested: Whether the user asked for the validation split, and so believes this to be the model's data.

    Returns:
        The record, or None if there is no sign that the model was trained on this data.
    """
    card = model.card
    run = Run.holding(Path(model.file.name))
    is_own_data = run is not None and Path(run.data) == data.resolve()
    # A good model is perfect on many a handful of new pictures too, so that score alone is no sign.
    has_distinctive_score = any(0 < figure < 1 for figure in card.scores.values())
    worth_trying = is_own_data or has_distinctive_score or (val_requested and card.scores)
    if "train" not in scan.dataset.splits or not worth_trying:
        return None

    def was_validated_on(samples: list[Sample]) -> bool:
        scores = score_model(model, samples, card.threshold, SILENT)
        return same_figures(card.scores, scores.headline)

    division = recover_division(scan, was_validated_on, run)
    if division:
        return division.record
    return assume_the_worst(scan).record if is_own_data else None


def assume_the_worst(scan: Scan) -> Division:
    """The splits of a model that was trained on this data, where nothing can tell on which part."""
    train = scan.dataset.splits["train"]
    val = scan.dataset.splits.get("val")
    incomplete = PictureRecord(complete=False)
    if val:
        return division_of(scan, train, scan.sift(val, train), incomplete)
    no_pictures = Sifted([], [], [], [])
    return replace(division_of(scan, train, no_pictures, incomplete), remark=LOST)


def _could_have_trained_on(run: Run, train: list[Sample]) -> bool:
    """Where the user chose the epochs, each was one pass over the training pictures."""
    return run.plan.epochs == _DEFAULT_EPOCHS or run.plan.epoch_pictures == len(train)


def _likely_splits(scan: Scan, run: Run | None) -> Iterator[tuple[list[Sample], list[Sample]]]:
    """The training and validation pictures that 0.2.0 would have chosen from each likely state of the data."""
    splits = scan.dataset.splits
    for present in _likely_contents(scan, run):
        train = [sample for sample in splits.get("train", []) if sample in present]
        val = [sample for sample in splits.get("val", []) if sample in present]
        if train and not val:
            held_out = _held_out_by_0_2_0(train)
            val = [sample for sample in train if sample in held_out]
            train = [sample for sample in train if sample not in held_out]
        if train:
            yield train, val


def _likely_contents(scan: Scan, run: Run | None) -> Iterator[set[Sample]]:
    """Without the pictures that are newer than the run, and then with them, since copying makes a picture new."""
    everything = set(scan.dataset.samples)
    if run:
        saved_at = (run.folder / RECORD).stat().st_mtime
        older = {sample for sample in everything if sample.path.stat().st_mtime <= saved_at}
        if older and older != everything:
            yield older
    yield everything


def _held_out_by_0_2_0(samples: list[Sample]) -> set[Sample]:
    rng = np.random.default_rng(0)

    def choose(groups: Groups, target: float) -> list[Sample]:
        choice = Choice([groups[index] for index in rng.permutation(len(groups))])
        choice.take_each_class(target, len(groups))
        choice.fill(target, target, len(groups))
        return choice.samples

    share = min(_VAL_SHARE, _MOST_VAL_PICTURES / len(samples))
    return choose_by_pool(likeness.thumbnails(samples, []), share, choose)
