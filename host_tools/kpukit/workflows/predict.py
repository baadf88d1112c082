"""Runs a model over pictures, videos and webcams."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from kpukit.data.pictures import Picture, UnreadablePicture, read_picture, write_picture
from kpukit.data.sources import Source, is_webcam
from kpukit.detection.draw import draw
from kpukit.detection.results import Prediction
from kpukit.errors import KpukitError
from kpukit.parallel import on_all_cores
from kpukit.sim.inputs import is_still, listed, named
from kpukit.sim.model import Model

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True, eq=False)
class Outcome:
    name: str
    prediction: Prediction
    source: Picture | Path
    saved: Path | None

    def drawn(self) -> Picture:
        return draw(read_picture(self.source) if isinstance(self.source, Path) else self.source, self.prediction)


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
    inputs = listed(sources)
    if save and save.suffix.lower() in _KEPT_SUFFIXES and not save.is_dir():
        raise KpukitError(f"--save takes a folder, not a picture's name. Try --save {save.with_suffix('')}")
    folders = {Path(str(each)).absolute().parent for each in inputs if is_still(each)} if save else ()
    if save and save.resolve() in map(Path.resolve, folders):
        raise KpukitError(f"{save} holds the pictures themselves, which would be drawn over. Save to another folder.")

    def work(job: tuple[str, Picture | Path, Path | None]) -> Outcome | UnreadablePicture:
        name, source, target = job
        try:
            outcome = Outcome(name, model.predict(source, threshold, iou), source, target)
        except UnreadablePicture as error:
            return error
        if target:
            write_picture(target, outcome.drawn())
        return outcome

    taken: Counter[str] = Counter()
    jobs = ((name, each, save and save / _free_name(Path(name), taken)) for name, each in islice(named(inputs), limit))
    return map(work, jobs) if any(map(is_webcam, sources)) else on_all_cores(work, jobs)  # reading ahead would lag


def _free_name(path: Path, taken: Counter[str]) -> str:
    """The picture's own name, numbered if one from another folder had it first."""
    suffix = path.suffix if path.suffix.lower() in _KEPT_SUFFIXES else ".jpg"
    name = path.stem + suffix
    taken[name.casefold()] += 1
    number = taken[name.casefold()]
    return name if number == 1 else _free_name(Path(f"{path.stem}-{number}{suffix}"), taken)
