"""The `predict` job: run a model over pictures, videos and webcams, and save or show what it finds."""

import re
import time
from collections import Counter
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from PIL.Image import Image

from kpukit.api.models import load
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs, check_outside
from kpukit.data.formats import folders
from kpukit.data.tree import Tree
from kpukit.inference.model import Model, card_with, predict_input
from kpukit.inference.results import DRAWING_JOB, SAVED_SUFFIXES, Result, Results, save_drawing
from kpukit.inference.streams import OnUnreadable, collected, result_stream, sources_to_run
from kpukit.media.sources import AnySource, Input, Sources, one_picture
from kpukit.media.video import clip_name, is_video
from kpukit.media.window import Preview

if TYPE_CHECKING:
    from typing import TypedDict, Unpack

    from kpukit.inference.results import ResultOrResults

    class _Options(TypedDict, total=False):
        threshold: float | None
        iou: float | None
        save: str | Path | None
        overwrite: bool
        show: bool
        frames: int | None
        on_unreadable: OnUnreadable | None


_LARGEST_SHOWN = (1280, 960)
_REDRAW_SECONDS = 0.05  # between looks at the keys, while the last picture stays on show


@overload
def predict(
    model: str | Path | Model, sources: Sources, *, stream: Literal[True], **options: "Unpack[_Options]"
) -> Generator[Result]: ...


@overload
def predict(
    model: str | Path | Model,
    sources: np.ndarray | Image,
    *,
    stream: Literal[False] = False,
    **options: "Unpack[_Options]",
) -> Result: ...


@overload
def predict(  # type: ignore[overload-overlap]
    model: str | Path | Model, sources: str | Path, *, stream: Literal[False] = False, **options: "Unpack[_Options]"
) -> "ResultOrResults": ...


@overload
def predict(
    model: str | Path | Model,
    sources: int | Iterable[AnySource],
    *,
    stream: Literal[False] = False,
    **options: "Unpack[_Options]",
) -> Results: ...


def predict(
    model: str | Path | Model,
    sources: Sources,
    *,
    threshold: float | None = None,
    iou: float | None = None,
    save: str | Path | None = None,
    overwrite: bool = False,
    show: bool = False,
    frames: int | None = None,
    stream: bool = False,
    on_unreadable: OnUnreadable | None = None,
) -> Result | Results | Generator[Result]:
    """Run a model on pictures, as the board would. Boxes are in each picture's own pixels.

    Args:
        model: A kmodel, a run folder, the name of a ready-made model, or a loaded model.
        sources: A path, a Pillow image or an RGB array. Or a folder, a video, a webcam's number, or a list of any.
        threshold: The score that a box must beat, from 0 to 1. By default it is the model's own.
        iou: The most that two boxes of a class may overlap, from 0 to 1. By default it is the model's own.
        save: A folder for the pictures, drawn on. Only kpukit's earlier drawings in it are replaced.
        overwrite: Replace other files of the same names too.
        show: Show each picture, drawn on, in a window. Q closes it and ends the run.
        frames: Stop after this many pictures.
        stream: Give each result as soon as it is ready, for a `for` loop.
        on_unreadable: A function, such as `print`. It is given the error of each picture in a list or a folder that
            cannot be read, and the other pictures still run.

    Returns:
        One `Result` for one picture, and `Results` for many. With `stream=True`, a generator of results.

    Raises:
        UnreadablePicture: If a picture cannot be read, and there is no `on_unreadable` to take it.
        KpukitError: Before any work, if the model has no card, a source is not there, a webcam would never stop, or
            saving would do harm.

    Example:
        >>> for result in kpukit.predict("chess", "photos", save="drawn"):
        ...     print(result.name, len(result), result.saved)
        >>> for live in kpukit.predict("chess", 0, stream=True):
        ...     print([box.label for box in live])
    """
    loaded = load(model)
    card_with(loaded.card, threshold, iou)
    gives_one = not stream and one_picture(sources) is not None
    to_run = sources_to_run(sources, frames, stream or show)
    drawings = _Drawings(Path(save), overwrite) if save else None
    if drawings:
        drawings.check(sources, to_run, frames)

    def with_file_name(source: Input) -> tuple[Input, str]:
        return source, drawings.claim_name(source) if drawings else ""

    def work(job: tuple[Input, str]) -> Result:
        source, file_name = job
        result = predict_input(loaded, source, threshold, iou)
        if drawings:
            save_drawing(result, drawings.outputs, file_name)
        return result

    handler = None if gives_one else on_unreadable
    results = result_stream(work, to_run, frames, prepare=with_file_name, on_unreadable=handler)
    if show:
        results = _shown(results)
    if stream:
        return results
    everything = collected(results)
    return everything[0] if gives_one else everything


class _Drawings:
    """The folder in which drawn pictures are saved, and the names that they get in it."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        if folder.suffix.lower() in SAVED_SUFFIXES and not folder.is_dir():
            raise KpukitError(f'`save` takes a folder, not a picture\'s name. Try `save="{folder.with_suffix("")}"`')
        self.folder = folder
        self.outputs = Outputs(folder, DRAWING_JOB, overwrite=overwrite)
        self._taken: Counter[str] = Counter()

    def check(self, given: Sources, sources: Iterable[Any], frames: int | None) -> None:
        """Refuse now what would be refused later. The pictures of an iterator can only be checked as they come."""
        if not isinstance(sources, list):
            self.outputs.check()
            return
        for home in {source.absolute().parent for source in sources if _is_picture_file(source)}:
            self._check_apart_from(home)
        check_outside(self.folder, *_class_folder_sets(given))
        self.outputs.check(*self._names_at_risk(sources[:frames]))

    def claim_name(self, source: Input) -> str:
        """The name of the file for one picture's drawing. No two get the same."""
        if isinstance(source.picture, Path):
            self._check_apart_from(source.picture.absolute().parent)
        return _free_name(Path(source.name or "picture"), self._taken)

    def _check_apart_from(self, home: Path) -> None:
        if self.folder.resolve() == home.resolve():
            raise KpukitError(
                f"{self.folder} holds the pictures themselves, which would be drawn over. Save to another folder."
            )

    def _names_at_risk(self, sources: list[Any]) -> list[str]:
        """The name of each picture file's drawing, and of each file here that is named like a frame of a video."""
        taken: Counter[str] = Counter()
        names = []
        for source in sources:
            if _is_picture_file(source):
                names.append(_free_name(source, taken))
            elif isinstance(source, Path | int):
                frame_name = re.compile(rf"{re.escape(clip_name(source))}_\d{{5,}}(-\d+)*\.jpg")
                present = (path.name for path in self.folder.glob("*.jpg"))
                names += filter(frame_name.fullmatch, present)
        return names


def _is_picture_file(source: object) -> bool:
    return isinstance(source, Path) and not is_video(source)


def _class_folder_sets(given: Any) -> list[Path]:
    """The given folders that are data sets with a folder for each class, where a new folder would become a class."""
    if isinstance(given, np.ndarray | Image | int):
        return []
    items = [given] if isinstance(given, str | Path) else given
    paths = [Path(item) for item in items if isinstance(item, str | Path)]
    return [path for path in paths if path.is_dir() and folders.read(Tree(path))]


def _free_name(path: Path, taken: Counter[str]) -> str:
    """The picture's own name, numbered if one from another folder had it first."""
    suffix = path.suffix if path.suffix.lower() in SAVED_SUFFIXES else ".jpg"
    name = path.stem + suffix
    taken[name.casefold()] += 1
    number = taken[name.casefold()]
    if number == 1:
        return name
    return _free_name(Path(f"{path.stem}-{number}{suffix}"), taken)


def _shown(results: Iterable[Result]) -> Generator[Result]:
    """Show each result as it passes. The last stays until the window is closed."""
    with Preview("kpukit predict") as window:
        picture = None
        for result in results:
            yield result
            image = result.plot()
            image.thumbnail(_LARGEST_SHOWN)
            picture = np.array(image)
            window.show(picture, result.name)
            if window.closed:
                return
        while picture is not None and not window.closed:
            window.show(picture, result.name)
            time.sleep(_REDRAW_SECONDS)
