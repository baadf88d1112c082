"""Telling the user what was left out of a data set, and why."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset, Problem


def where(problem: Problem, root: Path) -> str | None:
    """The problem's file as the user knows it: from the top of the data set, which may be a zip."""
    if problem.path is None:
        return None
    return (problem.path.relative_to(root) if problem.path.is_relative_to(root) else problem.path).as_posix()


def summarise(problems: Iterable[Problem], root: Path, each: int | None = 3) -> list[str]:
    """A line for each problem, but for at most `each` of a kind, or one if they all say the same, then a count."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    lines = []
    for kind, alike in kinds.items():
        shown = alike[:each]
        if len(shown) < len(alike) and len({problem.message for problem in alike}) == 1:
            shown = shown[:1]
        lines += [f"{where(p, root)}: {p.message}" if p.path else p.message for p in shown]
        if more := len(alike) - len(shown):
            lines[-1] += f" (and {more:,} more of the kind {kind}; `kpukit check --all` lists them)"
    return lines


def report_problems(dataset: Dataset, reporter: Reporter) -> None:
    for line in summarise(dataset.problems, dataset.root):
        reporter.warn(line)
