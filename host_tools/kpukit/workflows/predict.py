"""Runs a model over pictures, videos and webcams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from kpukit.data.pictures import Picture, UnreadablePicture, read_picture, write_picture
from kpukit.data.sources import VIDEO_SUFFIXES, Source, frames, is_webcam
from kpukit.data.tree import pictures_under
from kpukit.detection.draw import draw
from kpukit.detection.results import Prediction
from kpukit.errors import KpukitError
from kpukit.parallel import on_all_cores
from kpukit.sim.model import Model

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True, eq=False)
class Outcome:
    name: str
    prediction: Prediction
    picture: Picture
    saved: Path | None


def predict(
    model: Model,
    sources: Sequence[Source],
    *,
    threshold: float | None = None,
    iou: float | None = None,
    save: Path | None = None,
    limit: int | None = None,
) -> Iterator[Outcome | UnreadablePicture]:
    """A result for each picture or frame, in order. One picture that cannot be read does not stop the rest."""
    model.file.require_card()
    frames(sources)  # which checks them all, before any work is done
    inputs = [each for source in sources for each in _listed(source)]
    if save and save.resolve() in {Path(str(each)).absolute().parent.resolve() for each in inputs if _is_still(each)}:
        raise KpukitError(f"{save} holds the pictures themselves, which would be drawn over. Save to another folder.")

    def work(job: tuple[str, Picture | Path, Path | None]) -> Outcome | UnreadablePicture:
        name, source, target = job
        try:
            picture = read_picture(source) if isinstance(source, Path) else source
        except UnreadablePicture as error:
            return error
        prediction = model.predict(picture, threshold, iou)
        if target:
            write_picture(target, draw(picture, prediction))
        return Outcome(name, prediction, picture, target)

    jobs = islice(_jobs(inputs, save), limit)
    return map(work, jobs) if any(map(is_webcam, sources)) else on_all_cores(work, jobs)  # reading ahead would lag


def _listed(source: Source) -> Sequence[Source]:
    return pictures_under(Path(str(source))) if Path(str(source)).is_dir() else [source]


def _is_still(source: Source) -> bool:
    return not is_webcam(source) and Path(str(source)).suffix.lower() not in VIDEO_SUFFIXES


def _jobs(inputs: Sequence[Source], save: Path | None) -> Iterator[tuple[str, Picture | Path, Path | None]]:
    """Stills are left as paths, so that they too are decoded on all cores."""
    taken: set[str] = set()
    for source in inputs:
        for name, picture in [(str(source), Path(str(source)))] if _is_still(source) else frames(source):
            yield name, picture, save / _free_name(Path(name), taken) if save else None


def _free_name(path: Path, taken: set[str]) -> str:
    """The picture's own name, numbered if one from another folder had it first."""
    suffix = path.suffix if path.suffix.lower() in _KEPT_SUFFIXES else ".jpg"
    names = (f"{path.stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
