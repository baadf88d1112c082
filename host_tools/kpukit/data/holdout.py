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
from kpukit.data.fingerprints import CHECKSUM, file_identity, fingerprint, recognise
from kpukit.data.splits import hold_out

NEW_PICTURES = "take and label new pictures, at another time or place, and run `kpukit eval MODEL NEW_FOLDER`"


@dataclass(frozen=True)
class Sifted:
    """Pictures that were offered for scoring, sorted by whether they can judge the model.

    Attributes:
        fair: Those that can.
        learnt: The very files that it learnt from.
        copies: Near-copies of those.
        unreviewed: Those whose boxes are a model's guesses.
    """

    fair: list[Sample]
    learnt: list[Sample]
    copies: list[Sample]
    unreviewed: list[Sample]

    @property
    def scorable(self) -> list[Sample]:
        """The fair pictures, or none if they have nothing to find."""
        return self.fair if has_objects(self.fair) else []

    @property
    def remark(self) -> str:
        """What was left out. If that leaves no score, how to get one."""
        left_out = self._left_out()
        if self.scorable:
            return f"Left out of the score: {left_out}." if left_out else ""
        if self.fair:
            cause = "the pictures that could be scored have no labelled object"
        elif left_out:
            cause = f"nothing is left after leaving out {left_out}"
        else:
            cause = "there are too few pictures to spare"
        remedy = "review the boxes with `kpukit label`" if self.unreviewed else NEW_PICTURES
        return f"No honest score can be had, as {cause}. To get one, {remedy}."

    def _left_out(self) -> str:
        reasons = {
            "that the model learnt from": self.learnt,
            "nearly the same as what it learnt from": self.copies,
            "whose model-labelled boxes are unreviewed": self.unreviewed,
        }
        phrases = [f"{counted(len(samples), 'picture')} {reason}" for reason, samples in reasons.items() if samples]
        return ", ".join(phrases)


@dataclass(frozen=True)
class Recognised:
    """The pictures of a data set that a record knows.

    Attributes:
        trained: The run's own training split: a sample for each fingerprint, however many copies there are.
        held_out: Its validation split, in the same way.
        learnt: Every sample that would flatter a score.
        cleared: Every sample of a held-out picture.
    """

    trained: list[Sample]
    held_out: list[Sample]
    learnt: list[Sample]
    cleared: set[Sample]


@dataclass(frozen=True, eq=False)
class Scan:
    """A data set whose pictures have each been decoded once.

    Attributes:
        dataset: The data set, less the pictures that do not decode.
        thumbs: The thumbnail of each picture.
        fingerprints: The fingerprint of each.
    """

    dataset: Dataset
    thumbs: dict[Sample, Picture]
    fingerprints: dict[Sample, Fingerprint]

    @classmethod
    def of(cls, dataset: Dataset, splits: Collection[str] = SPLITS, reporter: Reporter = SILENT) -> Self:
        """Read these splits of a data set, and drop the others."""
        problems = list(dataset.problems)
        wanted = [sample for split, sample in dataset.members if split in splits]
        thumbs = likeness.thumbnails(wanted, problems, reporter, likeness.FINE)
        fingerprints = {sample: fingerprint(sample, thumb) for sample, thumb in thumbs.items()}
        scanned = {split: samples for split, samples in dataset.splits.items() if split in splits}
        readable = replace(dataset, splits=scanned, problems=tuple(problems)).subset(thumbs)
        return cls(readable, thumbs, fingerprints)

    def find(self, record: PictureRecord) -> Recognised:
        """Look for a record's pictures in the data."""
        checksums = {each[CHECKSUM] for each in self.fingerprints.values()}
        closest = recognise(self.fingerprints.values(), record.learnt + record.held_out)
        matches = {}
        for (sample, own), recorded in zip(self.fingerprints.items(), closest, strict=True):
            if recorded is None:
                continue
            is_original = recorded[CHECKSUM] == own[CHECKSUM]
            original_is_here = recorded[CHECKSUM] in checksums
            # Where the original is here too, `sift` compares the two pictures, which is surer than fingerprints.
            if is_original or not original_is_here:
                matches[sample] = recorded

        learnt = set(record.learnt)
        return Recognised(
            trained=_one_for_each(record.trained, matches),
            held_out=_one_for_each(record.held_out, matches),
            learnt=[sample for sample in matches if matches[sample] in learnt],
            cleared={sample for sample in matches if matches[sample] not in learnt},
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
        learnt_files = {self._file_identity(sample) for sample in learnt}
        same_files, unreviewed, others = [], [], []
        for sample in offered:
            if self._file_identity(sample) in learnt_files:
                same_files.append(sample)
            elif not sample.reviewed:
                unreviewed.append(sample)
            else:
                others.append(sample)

        doubtful = [sample for sample in others if sample not in cleared]
        copies = likeness.near_copies(doubtful, learnt, self.thumbs, least)
        return Sifted(
            fair=[sample for sample in others if sample not in copies],
            learnt=same_files,
            copies=[sample for sample in others if sample in copies],
            unreviewed=unreviewed,
        )

    def _file_identity(self, sample: Sample) -> bytes:
        return file_identity(self.fingerprints[sample])


@dataclass(frozen=True)
class Division:
    """The pictures of one run.

    Attributes:
        dataset: Has just "train", and "val", which may be empty.
        record: Their fingerprints.
        remark: What was left out of "val", or why it is empty.
    """

    dataset: Dataset
    record: PictureRecord
    remark: str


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
    known = scan.find(earlier)
    train = scan.dataset.splits["train"]
    given = scan.dataset.splits.get("val", [])
    given_val = scan.sift(given, train + known.learnt)
    if len(given_val.scorable) > len(given) / 2:
        return division_of(scan, train, given_val, earlier)

    train_thumbs = {sample: scan.thumbs[sample] for sample in train}
    held = hold_out(train_thumbs, set(known.learnt), known.cleared)
    rest = [sample for sample in train if sample not in held]
    offered = [sample for sample in train if sample in held]
    learnt = rest + known.learnt
    held_val = scan.sift(offered, learnt, least=likeness.NEAR_DUPLICATE)
    if len(held_val.scorable) > len(given_val.scorable) and has_objects(rest):
        other_copies = scan.sift(given, learnt).copies
        division = division_of(scan, rest, held_val, earlier, other_copies)
        if not given:
            return division
        reason = "Most of the val split is copied from training pictures, unreviewed or empty, so others were held out."
        return replace(division, remark=f"{reason} {division.remark}".strip())

    if given:
        return division_of(scan, train, given_val, earlier)
    nothing_held = Sifted(  # its remark tells why
        fair=[],
        learnt=known.learnt,
        copies=held_val.copies + held_val.learnt,
        unreviewed=[sample for sample in train if not sample.reviewed],
    )
    return division_of(scan, train, nothing_held, earlier)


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
    trained = tuple(scan.fingerprints[sample] for sample in train)
    held_out = tuple(scan.fingerprints[sample] for sample in val.scorable)
    seen = {scan.fingerprints[sample] for sample in (*val.copies, *copies)}
    seen.update(earlier.learnt)
    seen.difference_update(trained, held_out)
    if len(trained) + len(held_out) + len(seen) > MOST_PICTURES:
        raise KpukitError(f"A model can keep a record of {MOST_PICTURES:,} pictures, and this has more. Use fewer.")
    record = PictureRecord(trained, held_out, tuple(sorted(seen)), earlier.complete)
    dataset = replace(scan.dataset, splits={"train": train, "val": val.scorable})
    return Division(dataset, record, val.remark)


def recall(scan: Scan, record: PictureRecord, remark: str) -> Division:
    """Find a run's own splits again, whatever has been added, renamed or moved since.

    Args:
        scan: The data as it is now.
        record: The run's record.
        remark: The run's remark on its validation split.

    Returns:
        Those of its pictures that are still there. If none that it held out is, pictures that are new to it validate.
    """
    known = scan.find(record)
    val = scan.sift(known.held_out, known.learnt, known.cleared).scorable
    if not val:
        offered = scan.dataset.splits.get("val") or scan.dataset.samples
        new = scan.sift(offered, known.learnt)
        val = new.scorable
        if val or record.held_out:
            remark = new.remark
    dataset = replace(scan.dataset, splits={"train": known.trained, "val": val})
    return Division(dataset, record, remark)


def _one_for_each(fingerprints: Sequence[Fingerprint], matches: dict[Sample, Fingerprint]) -> list[Sample]:
    """The first sample that matches each fingerprint, or the first two for one that is listed twice."""
    wanted = Counter(fingerprints)
    chosen = []
    for sample, recorded in matches.items():
        if wanted[recorded] > 0:
            wanted[recorded] -= 1
            chosen.append(sample)
    return chosen
