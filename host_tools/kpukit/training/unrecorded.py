"""Working out what a model of kpukit 0.2.0 learnt from, since it kept no record.

Its validation split was drawn at random from the whole data, so one picture more or fewer gave another. The same
draw is made again here, and is believed only if the model scores on it just what it scored then.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from kpukit.core.record import PictureRecord
from kpukit.data import likeness
from kpukit.data.dataset import Sample
from kpukit.data.holdout import NEW_PICTURES, Division, Scan, Sifted, division_of
from kpukit.data.splits import Choice, Groups, choose_by_pool
from kpukit.training.run import RECORD, Run

_SHARE, _MOST, _DEFAULT_EPOCHS = 0.15, 2000, 20  # as they were in 0.2.0
_SAME_FIGURE = 4e-4  # the card rounds to four places, and machines differ a little in a float network's answers
LOST = (
    "No honest score can be had, as kpukit 0.2.0 kept no record of what this model learnt, and the data is not as it "
    f"was then. To get one, train again, or {NEW_PICTURES}."
)

Witness = Callable[[list[Sample]], bool]  # says whether the model was validated on these pictures


def same_figures(noted: Mapping[str, float], found: Mapping[str, float]) -> bool:
    """Whether a model scores just what it did when it was made. Losses are left out, as their recipe changes."""
    names = [name for name in ("map50", "map50_95", "accuracy") if name in noted and name in found]
    return bool(names) and all(math.isclose(noted[name], found[name], abs_tol=_SAME_FIGURE) for name in names)


def recover(scan: Scan, witness: Witness, run: Run | None = None) -> Division | None:
    """Find the splits that a model of 0.2.0 had.

    Args:
        scan: The data that it may have been trained on, with a "train" split.
        witness: Asked about each likely validation split.
        run: Its run folder, if there is one. Pictures newer than the run may then be passed over.

    Returns:
        Its splits with a record of them, or None if the witness knows none.
    """
    for train, val in _likely_splits(scan, run):
        counted_passes = run and run.plan.epochs != _DEFAULT_EPOCHS
        if run and counted_passes and run.plan.epoch_pictures != len(train):
            continue
        if val and witness(val):
            least = likeness.SAME_VIEW if "val" in scan.dataset.splits else likeness.NEAR_DUPLICATE
            earlier = PictureRecord(complete=not (run and run.weights))
            return division_of(scan, train, scan.sift(val, train, least=least), earlier)
    return None


def assume_the_worst(scan: Scan) -> Division:
    """The splits of a model that was trained on this data, where `recover` cannot tell on which part."""
    train, unknown = scan.dataset.splits["train"], PictureRecord(complete=False)
    if given := scan.dataset.splits.get("val"):
        return division_of(scan, train, scan.sift(given, train), unknown)
    return replace(division_of(scan, train, Sifted([], [], [], []), unknown), remark=LOST)


def _likely_splits(scan: Scan, run: Run | None) -> Iterator[tuple[list[Sample], list[Sample]]]:
    """Without the pictures that are newer than the run, and then with them, since copying makes a picture new."""
    everything = scan.dataset.samples
    choices = [everything]
    if run:
        saved = (run.folder / RECORD).stat().st_mtime
        older = [sample for sample in everything if sample.path.stat().st_mtime <= saved]
        choices = [older, everything] if 0 < len(older) < len(everything) else choices
    for present in map(set, choices):
        train, val = ([s for s in scan.dataset.splits.get(name, []) if s in present] for name in ("train", "val"))
        if train and not val:
            held = _drawn(train)
            train, val = [s for s in train if s not in held], [s for s in train if s in held]
        if train:
            yield train, val


def _drawn(samples: list[Sample]) -> set[Sample]:
    rng = np.random.default_rng(0)

    def choose(groups: Groups, target: float) -> list[Sample]:
        choice = Choice([groups[index] for index in rng.permutation(len(groups))])
        choice.take_each_class(target, len(groups))
        choice.fill(target, target, len(groups))
        return choice.samples

    return choose_by_pool(likeness.thumbnails(samples, []), min(_SHARE, _MOST / len(samples)), choose)
