"""Runs a model over pictures, videos and webcams."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from kpukit.core.errors import KpukitError, UnreadablePicture
from kpukit.core.files import Outputs, check_outside
from kpukit.core.geometry import Picture
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Prediction
from kpukit.data.formats import folders
from kpukit.data.tree import Tree
from kpukit.inference.model import Model
from kpukit.media.draw import draw_on
from kpukit.media.pictures import encode, whole_picture
from kpukit.media.sources import Source, clip_name, is_still, is_webcam, listed, named

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")
_LARGEST_SHOWN = (1280, 960)


@dataclass(frozen=True, eq=False)
class Outcome:
    name: str
    prediction: Prediction
    source: Picture | Path
    saved: Path | None = None

    def drawn(self) -> Picture:
        """The picture with the prediction on it, made small enough for a window."""
        with self.drawing() as image:
            image.thumbnail(_LARGEST_SHOWN)
            return np.array(image)

    @contextmanager
    def drawing(self) -> Iterator[Image.Image]:
        """Yield the picture at its full size, with the prediction on it."""
        source = self.source
        with whole_picture(source) if isinstance(source, Path) else nullcontext(Image.fromarray(source)) as image:
            draw_on(image, self.prediction)
            yield image


def predict(
    model: Model,
    sources: Sequence[Source],
    *,
    threshold: float | None = None,
    iou: float | None = None,
    save: Path | None = None,
    overwrite: bool = False,
    limit: int | None = None,
) -> Iterator[Outcome | UnreadablePicture]:
    """Run a model on each picture or frame.

    Args:
        model: One with a card.
        sources: Pictures, folders of them, videos and webcams' numbers.
        threshold: The score that a box must beat, in place of the card's.
        iou: How far boxes of a class may overlap, in place of the card's.
        save: A folder for the pictures, drawn on. Only earlier drawings in it are replaced.
        overwrite: Replace other files of the same names too.
        limit: Stop after this many.

    Returns:
        A result for each, in order. One picture that cannot be read does not stop the rest.

    Raises:
        KpukitError: Before any work, if a source is missing or saving would do harm.
    """
    model.file.require_card()
    inputs = listed(sources)
    outputs = None
    if save:
        _check_place(save, sources, inputs)
        outputs = Outputs(save, "predict", overwrite=overwrite)
        outputs.check(*_names_to_save(save, inputs[:limit]))

    def work(job: tuple[str, Picture | Path, str]) -> Outcome | UnreadablePicture:
        name, source, file_name = job
        try:
            outcome = Outcome(name, model.predict(source, threshold, iou), source)
            if outputs is None:
                return outcome
            with outcome.drawing() as image:
                content = encode(image, Path(file_name).suffix)
        except UnreadablePicture as error:
            return error
        return replace(outcome, saved=outputs.write(file_name, content))

    taken: Counter[str] = Counter()
    jobs = ((name, each, _free_name(Path(name), taken)) for name, each in islice(named(inputs), limit))
    return map(work, jobs) if any(map(is_webcam, sources)) else on_all_cores(work, jobs)  # reading ahead would lag


def _check_place(save: Path, sources: Sequence[Source], inputs: Sequence[Source]) -> None:
    if save.suffix.lower() in _KEPT_SUFFIXES and not save.is_dir():
        raise KpukitError(f"--save takes a folder, not a picture's name. Try --save {save.with_suffix('')}")
    homes = {Path(str(each)).absolute().parent for each in inputs if is_still(each)}
    if save.resolve() in map(Path.resolve, homes):
        raise KpukitError(f"{save} holds the pictures themselves, which would be drawn over. Save to another folder.")
    given = (Path(str(source)) for source in sources)
    check_outside(save, *(folder for folder in given if folder.is_dir() and folders.read(Tree(folder))))


def _names_to_save(save: Path, inputs: Sequence[Source]) -> list[str]:
    """The name of each still's drawing, and of whatever in the folder is named like a frame of one of the videos."""
    taken: Counter[str] = Counter()
    names = [_free_name(Path(str(each)), taken) for each in inputs if is_still(each)]
    for clip in (clip_name(each) for each in inputs if not is_still(each)):
        frame_name = re.compile(rf"{re.escape(clip)}_\d{{5,}}(-\d+)*\.jpg")
        names += [path.name for path in save.glob("*.jpg") if frame_name.fullmatch(path.name)]
    return names


def _free_name(path: Path, taken: Counter[str]) -> str:
    """The picture's own name, numbered if one from another folder had it first."""
    suffix = path.suffix if path.suffix.lower() in _KEPT_SUFFIXES else ".jpg"
    name = path.stem + suffix
    taken[name.casefold()] += 1
    number = taken[name.casefold()]
    return name if number == 1 else _free_name(Path(f"{path.stem}-{number}{suffix}"), taken)
