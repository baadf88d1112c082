"""Running a model over many pictures: in order, on all cores, and with only a few of them in memory at a time."""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any

from kpukit.core.errors import KpukitError, UnreadablePicture
from kpukit.core.parallel import on_all_cores
from kpukit.inference.results import Result, Results
from kpukit.media.sources import Input, Sources, expanded, inputs

OnUnreadable = Callable[[UnreadablePicture], object]


def sources_to_run(sources: Sources, frames: int | None, can_be_stopped: bool) -> Iterable[Any]:
    """Check and expand the sources, as `expanded` does.

    Args:
        sources: What the user gave.
        frames: The most pictures to take, if there is a limit.
        can_be_stopped: Whether the user can end the run, by leaving a loop or closing a window.

    Raises:
        KpukitError: If a source is not there, `frames` is under 1, or a webcam would run until memory is full.
    """
    check_frames(frames)
    each = expanded(sources)
    if has_webcam(each) and frames is None and not can_be_stopped:
        raise KpukitError("A webcam never ends. Give `frames=100` to take that many, or loop over `stream=True`.")
    return each


def check_frames(frames: int | None) -> None:
    """Raise `KpukitError` unless a limit on the number of pictures is absent, or at least 1."""
    if frames is not None and frames < 1:
        raise KpukitError(f"`frames={frames}` would take no pictures. Give 1 or more, or leave it out.")


def result_stream(
    work: Callable[..., Result],
    sources: Iterable[Any],
    frames: int | None,
    *,
    prepare: Callable[[Input], Any] = lambda source: source,
    on_unreadable: OnUnreadable | None = None,
) -> Generator[Result]:
    """Yield the result of each picture, in order.

    Args:
        work: Makes one picture's result. It runs on several threads at once.
        sources: What `sources_to_run` gave.
        frames: The most pictures to take.
        prepare: Turns each picture into the argument of `work`. It runs on this thread, in order.
        on_unreadable: Is told of a picture that cannot be read, which is then passed over. Without it, that is raised.
    """

    def attempt(job: object) -> Result | UnreadablePicture:
        try:
            return work(job)
        except UnreadablePicture as error:
            return error

    jobs = map(prepare, islice(inputs(sources), frames))
    # An iterator may be live too. To read ahead of what is live would make every result late.
    may_be_live = has_webcam(sources) or not isinstance(sources, list)
    for outcome in map(attempt, jobs) if may_be_live else on_all_cores(attempt, jobs):
        if isinstance(outcome, Result):
            yield outcome
        elif on_unreadable:
            on_unreadable(outcome)
        else:
            raise outcome


def collected(results: Iterable[Result]) -> Results:
    """All the results as a list, which keeps none of a video's frames."""
    kept = Results()
    for result in results:
        result.origin.forget_frame()
        kept.append(result)
    return kept


def has_webcam(sources: Iterable[Any]) -> bool:
    """Whether what `sources_to_run` gave is known to include a webcam."""
    return isinstance(sources, list) and any(isinstance(source, int) for source in sources)
