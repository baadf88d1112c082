"""Chooses the pictures on which a model can honestly be scored, and says how far that score can be trusted."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.core.record import PictureRecord
from kpukit.data.dataset import SPLITS, Dataset, Sample
from kpukit.data.holdout import NEW_PICTURES, Scan, Sifted
from kpukit.data.names import split_named
from kpukit.evaluation.scores import NO_RECORD, Basis

LOST = (
    "No honest score can be had, as kpukit 0.2.0 kept no record of what this model learnt, and the data is not as it "
    f"was then. To get one, train again, or {NEW_PICTURES}."
)
_NEVER_HELD_OUT = (
    "No honest score can be had, as the data has no val split, and the model has no record of holding any of it out. "
    f"To get one, {NEW_PICTURES}."
)
_TRAIN_IS_ASSUMED = "The model has no record of what it learnt, so that is taken to be the train split."


class Selection(NamedTuple):
    """The pictures to score, with the `basis` and the `remark` that their `Scores` will have."""

    samples: list[Sample]
    basis: Basis
    remark: str


def split_names(dataset: Dataset, split: str | None) -> list[str]:
    """Read the user's choice of splits, such as "val,test". With None there are no names.

    Raises:
        KpukitError: If the data has no such split.
    """
    if split is None:
        return []
    words = split.lower().replace(",", " ").split()
    names = list(dict.fromkeys(split_named(word) or word for word in words))
    if "all" in names:
        return list(SPLITS)
    possible = set(dataset.splits)
    if "train" in possible:
        possible.add("val")  # training holds some of it out
    if not names or not possible.issuperset(names):
        present = ", ".join(name for name in SPLITS if name in dataset.splits)
        raise KpukitError(f"The data has no split {split!r}. Give `split` from {present} or all.")
    return names


def select_pictures(
    scan: Scan,
    names: list[str],
    record: PictureRecord | None,
    recover_record: Callable[[], PictureRecord | None],
    reporter: Reporter,
) -> Selection:
    """Choose what to score. Unless "train" is asked for, whatever the model learnt is left out.

    Args:
        scan: The data, with the model's class numbers.
        names: The splits that the user asked for. With none, it is "val", else "test", else every picture.
        record: What the model learnt, if it says.
        recover_record: Works that out for a model that does not. It is slow, so it is called only where needed.
        reporter: Told which split was chosen.

    Returns:
        The pictures, which may be none. Then the remark says why.
    """
    if "train" in names:
        return _including_learnt(scan, names, record)

    if not record and _needs_held_out_pictures(scan.dataset, names):
        record = recover_record()
        if record and not record.held_out and not record.complete:
            return Selection([], "none", LOST)
        if not record and names:
            return Selection([], "none", _NEVER_HELD_OUT)
    return _excluding_learnt(scan, names, record, reporter)


def _scoring_splits(dataset: Dataset) -> list[str]:
    """Those of the data's own splits that are meant for scoring, the better first."""
    return [name for name in ("val", "test") if name in dataset.splits]


def _needs_held_out_pictures(dataset: Dataset, names: list[str]) -> bool:
    """Whether the validation split is wanted, and is one that training made for itself."""
    if "val" in dataset.splits:
        return False
    if names:
        return "val" in names
    return "test" not in dataset.splits


def _including_learnt(scan: Scan, names: list[str], record: PictureRecord | None) -> Selection:
    """Just the splits that were asked for, though the model may have learnt them."""
    offered = [sample for split, sample in scan.dataset.members if split in names]
    reviewed = scan.sift(offered, [])
    if not record:
        return _selection(reviewed, certain=False)

    recognised = scan.find(record)
    sifted = scan.sift(reviewed.fair, recognised.learnt, recognised.cleared)
    learnt_count = len(sifted.learnt) + len(sifted.copies)
    if not learnt_count:
        return _selection(reviewed, certain=record.complete)
    warning = f"The model learnt {learnt_count:,} of them, so this does not show how it does on new pictures."
    return Selection(reviewed.scorable, "learnt", f"{warning} {reviewed.remark}".strip())


def _excluding_learnt(scan: Scan, names: list[str], record: PictureRecord | None, reporter: Reporter) -> Selection:
    splits = scan.dataset.splits
    scoring_splits = _scoring_splits(scan.dataset)
    recognised = scan.find(record or PictureRecord())
    if record:
        learnt, certain = recognised.learnt, record.complete
    elif scoring_splits:  # the data's own division is believed
        learnt, certain = splits.get("train", []), True
    else:
        learnt, certain = [], False

    def sift(offered: list[Sample]) -> Sifted:
        return scan.sift(offered, learnt, recognised.cleared)

    def sift_splits(wanted: Sequence[str]) -> Sifted:
        offered = [sample for name in wanted for sample in splits.get(name, [])]
        if "val" not in wanted or sift(splits.get("val", [])).scorable:
            return sift(offered)
        substitutes = recognised.held_out
        if not substitutes and _needs_held_out_pictures(scan.dataset, names):
            substitutes = splits.get("train", [])
        return sift(list(dict.fromkeys(substitutes + offered)))

    if names:
        sifted = sift_splits(names)
    elif not scoring_splits:
        sifted = sift(scan.dataset.samples)
    else:
        for name in scoring_splits:
            sifted = sift_splits([name])
            if sifted.scorable:
                reporter.say(f"Scoring the {name} split.")
                break
    selection = _selection(sifted, certain)
    if not record and (sifted.learnt or sifted.copies):
        return selection._replace(remark=f"{selection.remark} {_TRAIN_IS_ASSUMED}")
    return selection


def _selection(sifted: Sifted, certain: bool) -> Selection:
    """`certain` is whether it is known that the model learnt none of the pictures that are left."""
    if certain or not sifted.scorable:
        return Selection(sifted.scorable, "held-out", sifted.remark)
    return Selection(sifted.scorable, "unknown", f"{NO_RECORD} {sifted.remark}".strip())
