"""Runs side by side, and whether their scores can fairly be compared."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from kpukit.core.card import Task
from kpukit.device.settings import NOTHING
from kpukit.evaluation.scores import Basis
from kpukit.evaluation.verdict import Grade

RunState = Literal["finished", "not compiled", "unfinished", "unreadable"]

_SAME_PICTURES = "To compare runs of the same classes, score each on new pictures: kpukit eval RUN NEW_FOLDER"
_ONLY_AGREEMENT = "The score is only agreement with model-labelled boxes, which may be wrong."
_MOST_NAMED = 6


@dataclass(frozen=True)
class RunSummary:
    """One run, or one kmodel, in a `Comparison`. Whatever is not known of it is None.

    Attributes:
        run: Its folder or file.
        state: "finished", "not compiled", "unfinished" or "unreadable". Only a finished one has figures.
        task: "detector" or "classifier".
        labels: The names of its classes.
        data: Where the data that it was trained on was.
        group: A number from 1. Runs have the same one if they were scored on the same pictures, with the same labels.
        images: How many pictures it was scored on.
        map50: A detector's mAP50 on those.
        map50_95: Its mAP50-95.
        accuracy: A classifier's accuracy on them.
        threshold: The score that a detector's boxes must beat.
        basis: What kind of pictures they were, as `Scores` has it.
        grade: The verdict: "good", "weak", "bad" or "unproven".
        bytes: How much of the kmodel goes on the board.
        kpu_ms: The estimated time of one run of the model.
        fps: The estimated frames a second of kpukit's firmware, with a few objects in view.
        img: The width and height that the network works at.
        seed: The seed of its training.
        training_seconds: How long its epochs took.
        kpukit: The version that made the kmodel.
        remark: What a reader of its figures must know, or why there are none.

    Example:
        >>> for run in kpukit.compare("runs"):
        ...     print(run.run, run.map50, run.kpu_ms)
    """

    run: str
    state: RunState
    task: Task | None = None
    labels: tuple[str, ...] = ()
    data: str | None = None
    group: int | None = None
    images: int | None = None
    map50: float | None = None
    map50_95: float | None = None
    accuracy: float | None = None
    threshold: float | None = None
    basis: Basis = "none"
    grade: Grade | None = None
    bytes: int | None = None
    kpu_ms: float | None = None
    fps: int | None = None
    img: tuple[int, int] | None = None
    seed: int | None = None
    training_seconds: float | None = None
    kpukit: str | None = None
    remark: str = ""

    @property
    def is_scored(self) -> bool:
        """Whether it has a score."""
        return self.basis != "none"

    def as_json(self) -> dict[str, Any]:
        """The same as plain data, as `compare --json` prints it."""
        return asdict(self)


@dataclass(frozen=True)
class Yardstick:
    """What a run's scores were measured against. Its fields are those of `RunResults` and of the card."""

    task: Task
    labels: tuple[str, ...]
    pictures_id: str
    labels_id: str | None

    @property
    def job(self) -> tuple[Task, frozenset[str]]:
        """The task and the classes. Whether `nothing` was added depends on the version, and not on the data."""
        return self.task, frozenset(map(str.casefold, self.labels)) - {NOTHING}

    def agrees_with(self, other: "Yardstick") -> bool:
        """Whether scores against the two mean the same. An older run does not say how its pictures were labelled."""
        relabelled = self.labels_id and other.labels_id and self.labels_id != other.labels_id
        return self.job == other.job and self.pictures_id == other.pictures_id and not relabelled


@dataclass(frozen=True, repr=False)
class Comparison:
    """Runs side by side. Iterating or indexing gives each as a `RunSummary`, and printing it gives a table.

    Attributes:
        runs: The runs, in the order that they were given.
        notes: Sentences that say which scores cannot be compared, and why.

    Example:
        >>> comparison = kpukit.compare("runs/cups", "runs/cups-2")
        >>> if comparison.comparable:
        ...     print(max(comparison, key=lambda run: run.map50_95 or 0).run)
    """

    runs: tuple[RunSummary, ...]
    notes: tuple[str, ...] = ()

    @property
    def comparable(self) -> bool:
        """Whether every run has an honest score, and all are on the same pictures with the same labels."""
        return all(run.group == 1 and run.basis == "held-out" for run in self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, index: int) -> RunSummary:
        return self.runs[index]

    def __iter__(self) -> Iterator[RunSummary]:
        return iter(self.runs)

    def __repr__(self) -> str:
        header, rows = self.table()
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)]
        return "\n".join([*lines, *self.notes])

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The column titles, and as text a row for each run. A column that would say nothing is left out."""
        cells = [_cells(run) for run in self.runs]
        header = []
        for title in cells[0]:
            values = {row[title] for row in cells} - {None}
            is_setting = title in ("group", "img", "seed", "kpukit")  # of interest only where the runs differ
            if len(values) > (1 if is_setting else 0):
                header.append(title)
        return header, [[row[title] or "-" for title in header] for row in cells]


def group_numbers(yardsticks: Sequence[Yardstick | None]) -> list[int | None]:
    """Number the runs from 1, so that those which share a number all agree in their yardsticks."""
    groups: list[list[Yardstick]] = []
    numbers: list[int | None] = []
    for yardstick in yardsticks:
        if yardstick is None:
            numbers.append(None)
            continue
        fitting = (index for index, group in enumerate(groups) if all(map(yardstick.agrees_with, group)))
        index = next(fitting, len(groups))
        if index == len(groups):
            groups.append([])
        groups[index].append(yardstick)
        numbers.append(index + 1)
    return numbers


def notes_on(runs: Sequence[RunSummary], yardsticks: Sequence[Yardstick | None]) -> list[str]:
    """Say which of the runs' scores can be compared, and why the others cannot."""
    firsts: dict[int, tuple[RunSummary, Yardstick]] = {}  # of each group
    for run, yardstick in zip(runs, yardsticks, strict=True):
        if run.group and yardstick:
            firsts.setdefault(run.group, (run, yardstick))

    notes = []
    grouped = [run for run in runs if run.group]
    if len(firsts) > 1:
        notes.append("Scores of different groups are NOT comparable.")
        leaders = list(firsts.values())
        notes += [_difference(leaders[index], leaders[:index]) for index in range(1, len(leaders))]
        jobs = {yardstick.job for _, yardstick in firsts.values()}
        if len(jobs) < len(firsts):
            notes.append(_SAME_PICTURES)
    elif len(grouped) > 1:
        who = "All" if len(grouped) == len(runs) else _named(grouped)
        notes.append(f"{who} were scored on the same pictures.")

    runs_by_caveat = defaultdict(list)
    for run in runs:
        if caveat := _caveat(run, alone=len(runs) == 1):
            runs_by_caveat[caveat].append(run)
    return notes + [f"{_named(those)}: {caveat}" for caveat, those in runs_by_caveat.items()]


def _difference(this: tuple[RunSummary, Yardstick], earlier: list[tuple[RunSummary, Yardstick]]) -> str:
    """How a group differs from the most like it of those before."""
    run, yardstick = this
    alike = [(other, its) for other, its in earlier if its.job == yardstick.job]
    for other, its in alike:
        if its.pictures_id == yardstick.pictures_id:
            return f"Group {run.group} has the pictures of group {other.group}, but their labels were changed."
    for other, _ in alike:
        if run.data and other.data == run.data:
            return f"Group {run.group} has the data of group {other.group}, but other pictures were held out."
    if alike:
        return f"Group {run.group} has the classes of group {alike[0][0].group}, but was scored on other pictures."
    source = f", from {Path(run.data).name}" if run.data else ""
    return f"Group {run.group} is a {run.task} of other classes{source}."


def _caveat(run: RunSummary, alone: bool) -> str | None:
    if not run.is_scored:
        return run.remark
    if not run.group:
        return None if alone else "NOT comparable, as there is no record of which pictures were scored."
    if run.basis == "agreement":
        return _ONLY_AGREEMENT
    if run.basis != "held-out":
        return "The score may be of pictures that the model learnt, so it may be too high."
    return None


def _named(runs: Sequence[RunSummary]) -> str:
    named = ", ".join(run.run for run in runs[:_MOST_NAMED])
    more = len(runs) - _MOST_NAMED
    return f"{named} and {more} more" if more > 0 else named


def _cells(run: RunSummary) -> dict[str, str | None]:
    """A row of the table, by the titles of its columns."""

    def shown(value: float | None, style: str, unit: float = 1) -> str | None:
        return None if value is None else format(value / unit, style)

    return {
        "run": run.run,
        "verdict": run.grade if run.state == "finished" else run.state,
        "group": shown(run.group, ".0f"),
        "images": shown(run.images, ",.0f"),
        "mAP50": shown(run.map50, ".3f"),
        "mAP50-95": shown(run.map50_95, ".3f"),
        "accuracy": shown(run.accuracy, ".1%"),
        "KB": shown(run.bytes, ",.0f", unit=1000),
        "KPU ms": shown(run.kpu_ms, ".1f"),
        "fps": shown(run.fps, ".0f"),
        "minutes": shown(run.training_seconds, ".1f", unit=60),
        "img": "{}x{}".format(*run.img) if run.img else None,
        "seed": shown(run.seed, ".0f"),
        "kpukit": run.kpukit,
    }
