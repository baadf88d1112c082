"""Telling the user what was left out of a data set, and why."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset, Problem


def report_problems(dataset: Dataset, reporter: Reporter) -> None:
    """Warn of the first few problems of each kind."""
    for line in summarise(dataset.problems, dataset.root):
        reporter.warn(line)


def summarise(problems: Iterable[Problem], root: Path, most_of_a_kind: int | None = 3) -> list[str]:
    """List problems for a person to read, kind by kind.

    Args:
        problems: A data set's problems.
        root: Its folder, which is left off the paths.
        most_of_a_kind: How many of one kind to list before only counting the rest. None lists them all.

    Returns:
        A line for each problem that is listed.
    """
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)

    lines = []
    for kind, group in by_kind.items():
        listed = _examples(group, most_of_a_kind)
        lines += [_line(problem, root) for problem in listed]
        unlisted = len(group) - len(listed)
        if unlisted:
            lines[-1] += f" (and {unlisted:,} more of the kind {kind}; `kpukit check --all` lists them)"
    return lines


def short_path(problem: Problem, root: Path) -> str | None:
    """The problem's file as the user knows it: from the top of the data set, which may be a zip."""
    if problem.path is None:
        return None
    if problem.path.is_relative_to(root):
        return problem.path.relative_to(root).as_posix()
    return problem.path.as_posix()


def _examples(problems: list[Problem], most: int | None) -> list[Problem]:
    """The first `most`. If the list must be cut and they all have one message, one example is enough."""
    if most is None or len(problems) <= most:
        return problems
    messages = {problem.message for problem in problems}
    return problems[:1] if len(messages) == 1 else problems[:most]


def _line(problem: Problem, root: Path) -> str:
    if problem.path is None:
        return problem.message
    return f"{short_path(problem, root)}: {problem.message}"
