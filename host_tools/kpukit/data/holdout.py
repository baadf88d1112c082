"""Keeping what a model learnt out of its scores: which pictures it trains on, and which may judge it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter, counted
from kpukit.core.record import MOST_PICTURES, Fingerprint, PictureRecord
from kpukit.data import likeness
from kpukit.data.dataset import SPLITS, Dataset, Sample, has_objects
from kpukit.data.fingerprints import CHECKSUM, fingerprint, recognise
from kpukit.data.splits import hold_out

NEW_PICTURES = "take and label new pictures, at another time or place, and run `kpukit eval MODEL NEW_FOLDER`"


@dataclass(frozen=True)
class Sifted:
    """Pictures that were offered for scoring, sorted by whether they can judge the model."""

    fair: list[Sample]
    learnt: list[Sample]
    copies: list[Sample]  # of learnt pictures
    unreviewed: list[Sample]

    @property
    def scorable(self) -> list[Sample]:
        """The fair pictures, or none if they have nothing to find."""
        return self.fair if has_objects(self.fair) else []

    @property
    def remark(self) -> str:
        """What was left out. If that leaves no score, how to get one."""
        kinds = {
            "that the model learnt from": self.learnt,
            "nearly the same as what it learnt from": self.copies,
            "whose model-labelled boxes are unreviewed": self.unreviewed,
        }
        left_out = ", ".join(f"{counted(len(samples), 'picture')} {why}" for why, samples in kinds.items() if samples)
        if self.scorable:
            return left_out and f"Left out of the score: {left_out}."
        cause = f"nothing is left after leaving out {left_out}" if left_out else "there are too few pictures to spare"
        if self.fair:
            cause = "the pictures that could be scored have no labelled object"
        remedy = "review the boxes with `kpukit label`" if self.unreviewed else NEW_PICTURES
        return f"No honest score can be had, as {cause}. To get one, {remedy}."


@dataclass(frozen=True, eq=False)
class Scan:
    """A data set whose pictures have each been decoded once."""

    dataset: Dataset  # less the pictures that do not decode
    thumbs: dict[Sample, Picture]
    prints: dict[Sample, Fingerprint]

    @classmethod
    def of(cls, dataset: Dataset, splits: Collection[str] = SPLITS, reporter: Reporter = SILENT) -> Self:
        """Read these splits of a data set, and drop the others."""
        problems = list(dataset.problems)
        wanted = {name: samples for name, samples in dataset.splits.items() if name in splits}
        samples = [sample for members in wanted.values() for sample in members]
        thumbs = likeness.thumbnails(samples, problems, reporter, likeness.FINE)
        readable = {name: kept for name, members in wanted.items() if (kept := [s for s in members if s in thumbs])}
        prints = {sample: fingerprint(sample, thumb) for sample, thumb in thumbs.items()}
        return cls(replace(dataset, splits=readable, problems=tuple(problems)), thumbs, prints)

    def find(self, record: PictureRecord) -> "Recognised":
        """Look for a record's pictures in the data."""
        files = {mark[CHECKSUM] for mark in self.prints.values()}
        answers = recognise(self.prints.values(), record.learnt + record.held_out)
        matches = {}
        for (sample, mark), known in zip(self.prints.items(), answers, strict=True):
            # Where the original is here too, `sift` compares the two pictures, which is surer than fingerprints.
            if known and (known[CHECKSUM] == mark[CHECKSUM] or known[CHECKSUM] not in files):
                matches[sample] = known
        learnt = set(record.learnt)
        return Recognised(
            trained=_one_for_each(record.trained, matches),
            held_out=_one_for_each(record.held_out, matches),
            learnt=[sample for sample, known in matches.items() if known in learnt],
            cleared={sample for sample, known in matches.items() if known not in learnt},
        )

    def sift(
        self,
        offered: Sequence[Sample],
        learnt: Sequence[Sample],
        cleared: Collection[Sample] = (),
        least: float = likeness.SAME_VIEW,
    ) -> Sifted:
        """Sort pictures by whether they can judge a model.

        Args:
            offered: The pictures to sort.
            learnt: The pictures of this data that the model learnt from.
            cleared: Pictures that are already known to be no near-copies.
            least: The correlation that a near-copy is over.

        Returns:
            Each offered picture in one list, in the same order.
        """
        files = {self._file(sample) for sample in learnt}
        same = [sample for sample in offered if self._file(sample) in files]
        others = [sample for sample in offered if self._file(sample) not in files]
        doubtful = [sample for sample in others if sample.reviewed and sample not in cleared]
        copies = likeness.near_copies(doubtful, learnt, self.thumbs, least)
        return Sifted(
            fair=[sample for sample in others if sample.reviewed and sample not in copies],
            learnt=same,
            copies=[sample for sample in others if sample in copies],
            unreviewed=[sample for sample in others if not sample.reviewed],
        )

    def _file(self, sample: Sample) -> tuple[bytes, bytes]:
        """The same for two copies of a file, whatever their labels."""
        return self.prints[sample][CHECKSUM], self.prints[sample][-8:]


@dataclass(frozen=True)
class Recognised:
    """The pictures of a data set that a record knows."""

    trained: list[Sample]  # the run's own splits: a sample for each fingerprint, however many copies there are
    held_out: list[Sample]
    learnt: list[Sample]  # every sample that would flatter a score
    cleared: set[Sample]  # every sample of a held-out picture


@dataclass(frozen=True)
class Division:
    """The pictures of one run."""

    dataset: Dataset  # with just "train", and "val", which may be empty
    record: PictureRecord
    remark: str  # what was left out of "val", or why it is empty


def divide(scan: Scan, earlier: PictureRecord | None = None) -> Division:
    """Decide what a new run trains on and is scored on.

    The data's own "val" is used, less what cannot judge the model. If that is most of it, or there is none, some of
    "train" is held out instead. If that cannot judge the model either, all of "train" is trained on.

    Args:
        scan: The data's "train" split, and its "val" if it has one.
        earlier: The record of the run that this one starts from.

    Returns:
        The splits and their record.

    Raises:
        KpukitError: If there are more pictures than a record holds.
    """
    earlier = earlier or PictureRecord()
    found = scan.find(earlier)
    train, given = scan.dataset.splits["train"], scan.dataset.splits.get("val", [])
    sifted = scan.sift(given, train + found.learnt)
    if 2 * len(sifted.scorable) > len(given):
        return division_of(scan, train, sifted, earlier)

    held = hold_out({sample: scan.thumbs[sample] for sample in train}, set(found.learnt), found.cleared)
    rest = [sample for sample in train if sample not in held]
    offered = [sample for sample in train if sample in held]
    made = scan.sift(offered, rest + found.learnt, least=likeness.NEAR_DUPLICATE)
    if made.scorable and has_objects(rest) and len(made.scorable) > len(sifted.scorable):
        division = division_of(scan, rest, made, earlier, scan.sift(given, rest + found.learnt).copies)
        if not given:
            return division
        reason = "Most of the val split is copied from training pictures, unreviewed or empty, so others were held out."
        return replace(division, remark=f"{reason} {division.remark}".strip())
    if not given:  # say why nothing could be held out
        unreviewed = [sample for sample in train if not sample.reviewed]
        sifted = Sifted([], found.learnt, made.copies + made.learnt, unreviewed)
    return division_of(scan, train, sifted, earlier)


def division_of(
    scan: Scan, train: list[Sample], val: Sifted, earlier: PictureRecord, copies: Sequence[Sample] = ()
) -> Division:
    """Put a choice of pictures on record.

    Args:
        scan: The data.
        train: The pictures to train on.
        val: Those offered for validation.
        earlier: The record of the run that this one starts from.
        copies: Any other near-copies of learnt pictures.

    Returns:
        The splits and their record.

    Raises:
        KpukitError: If there are more pictures than a record holds.
    """
    trained = tuple(scan.prints[sample] for sample in train)
    held_out = tuple(scan.prints[sample] for sample in val.scorable)
    seen = {*earlier.learnt, *(scan.prints[sample] for sample in (*val.copies, *copies))} - {*trained, *held_out}
    if len(trained) + len(held_out) + len(seen) > MOST_PICTURES:
        raise KpukitError(f"A model can keep a record of {MOST_PICTURES:,} pictures, and this has more. Use fewer.")
    record = PictureRecord(trained, held_out, tuple(sorted(seen)), earlier.complete)
    return Division(replace(scan.dataset, splits={"train": train, "val": val.scorable}), record, val.remark)


def recall(scan: Scan, record: PictureRecord, remark: str) -> Division:
    """Find a run's own splits again, whatever has been added, renamed or moved since.

    Args:
        scan: The data as it is now.
        record: The run's record.
        remark: The run's remark on its validation split.

    Returns:
        Those of its pictures that are still there. If none that it held out is, pictures that are new to it validate.
    """
    found = scan.find(record)
    val = scan.sift(found.held_out, found.learnt, found.cleared).scorable
    if not val:
        new = scan.sift(scan.dataset.splits.get("val") or scan.dataset.samples, found.learnt)
        val = new.scorable
        if val or record.held_out:
            remark = new.remark
    return Division(replace(scan.dataset, splits={"train": found.trained, "val": val}), record, remark)


def _one_for_each(prints: Sequence[Fingerprint], matches: dict[Sample, Fingerprint]) -> list[Sample]:
    wanted = Counter(prints)
    chosen = []
    for sample, known in matches.items():
        if wanted[known] > 0:
            wanted[known] -= 1
            chosen.append(sample)
    return chosen
