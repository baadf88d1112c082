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
from kpukit.inference.streams import OnUnreadable, collected, has_webcam, result_stream, sources_to_run
from kpukit.inference.tracking import CountLine, Follower, Only
from kpukit.media.recording import Recording, names_a_recording
from kpukit.media.sources import AnySource, Input, Sources, one_picture
from kpukit.media.video import clip_name, is_video
from kpukit.media.window import Preview

if TYPE_CHECKING:
    from typing import TypedDict, Unpack

    from kpukit.inference.results import ResultOrResults

    class _Options(TypedDict, total=False):
        threshold: float | None
        iou: float | None
        only: Only
        track: bool
        count_line: CountLine
        save: str | Path | None
        fps: float | None
        overwrite: bool
        show: bool
        frames: int | None
        on_unreadable: OnUnreadable | None


_PICTURES_FPS = 10
_WEBCAM_FPS = 30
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
    only: Only = None,
    track: bool = False,
    count_line: CountLine = None,
    save: str | Path | None = None,
    fps: float | None = None,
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
        only: Keep only the boxes with these labels: a list, or text such as "cup,pen".
        track: Take the pictures as frames, in order, and give each box an `id` that its object keeps.
        count_line: X1, Y1, X2, Y2, in the pictures' own pixels. This tracks, and each result's `counts` then gives
            each label's two totals of crossings. For a line drawn downwards, the first is left to right.
        save: A folder for the pictures, drawn on, or an .mp4 or .gif file for a video of them. Only kpukit's earlier
            drawings are replaced.
        fps: The saved video's frames a second. By default a video or a webcam keeps its pace, and pictures get 10.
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
        KpukitError: Before any work, if the model has no card, a source is not there, a webcam would never stop,
            `only` or `count_line` cannot be read, or saving would do harm. Later, if the line leaves a picture.

    Example:
        >>> for result in kpukit.predict("chess", "photos", save="drawn"):
        ...     print(result.name, len(result), result.saved)
        >>> for live in kpukit.predict("chess", 0, stream=True):
        ...     print([box.label for box in live])
        >>> results = kpukit.predict("chess", "game.mp4", count_line=(160, 0, 160, 240), save="counted.mp4")
        >>> print(results[-1].counts)
    """
    loaded = load(model)
    card_with(loaded.card, threshold, iou)
    gives_one = not stream and one_picture(sources) is not None
    to_run = sources_to_run(sources, frames, stream or show)
    follower = Follower(loaded.card, only, track, count_line)
    recording = _recording(Path(save), to_run, fps, overwrite) if save and names_a_recording(Path(save)) else None
    if fps is not None and not recording:
        raise KpukitError('`fps` is the speed of a saved video. Add `save="out.mp4"`, or leave it out.')
    drawings = _Drawings(Path(save), overwrite) if save and not recording else None
    if drawings:
        drawings.check(sources, to_run, frames)

    def with_file_name(source: Input) -> tuple[Input, str]:
        if not drawings or follower.is_needed:
            return source, ""
        return source, drawings.claim_name(source.name, source.picture)

    def work(job: tuple[Input, str]) -> Result:
        source, file_name = job
        result = predict_input(loaded, source, threshold, iou)
        if drawings and file_name:
            save_drawing(result, drawings.outputs, file_name)
        return result

    def follow(result: Result) -> Result:
        """This must go in order, so the drawing cannot be made on another core, as it is in `work`."""
        result = follower.follow(result)
        if drawings:
            save_drawing(result, drawings.outputs, drawings.claim_name(result.name, result.origin.path))
        return result

    handler = None if gives_one else on_unreadable
    results = result_stream(work, to_run, frames, prepare=with_file_name, on_unreadable=handler)
    if follower.is_needed:
        results = (follow(result) for result in results)
    if show:
        results = _shown(results)
    if recording:
        results = _recorded(results, recording, is_live=has_webcam(to_run), keeps_pace=fps is None)
    if stream:
        return results
    everything = collected(results)
    return everything[0] if gives_one else everything


class _Drawings:
    """The folder in which drawn pictures are saved, and the names that they get in it."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        if folder.suffix.lower() in SAVED_SUFFIXES and not folder.is_dir():
            raise KpukitError(f'`save` takes a folder, not a picture\'s name. Try `save="{folder.with_suffix("")}"`')
        if folder.is_file():
            raise KpukitError(f"{folder} is a file. For `save`, give a folder, or a name that ends in .mp4 or .gif.")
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

    def claim_name(self, name: str, picture: object) -> str:
        """The name of the file for one picture's drawing. No two get the same."""
        if isinstance(picture, Path):
            self._check_apart_from(picture.absolute().parent)
        return _free_name(Path(name or "picture"), self._taken)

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


def _recording(path: Path, sources: Iterable[Any], fps: float | None, overwrite: bool) -> Recording:
    """The video to save, which may not be one of those that are read."""
    files = [source for source in sources if isinstance(source, Path)] if isinstance(sources, list) else []
    if path.exists() and any(map(path.samefile, files)):
        raise KpukitError(f"{path} is the video itself, which would be drawn over. Save under another name.")
    if fps is None:
        fps = _WEBCAM_FPS if has_webcam(sources) else _PICTURES_FPS
    return Recording(path, DRAWING_JOB, fps=fps, overwrite=overwrite)


def _recorded(results: Iterable[Result], recording: Recording, is_live: bool, keeps_pace: bool) -> Generator[Result]:
    """Add each result to a video as it passes.

    An error or Ctrl-C leaves no video, except from a webcam: that is how it ends, and it cannot be run again.
    """
    seconds = 0.0
    with recording:
        try:
            for number, result in enumerate(results):
                own_fps = result.origin.video.fps if keeps_pace and result.origin.video else None
                if number == 0 and own_fps:
                    recording.fps = own_fps
                recording.add(result.plot(), time.monotonic() if is_live and keeps_pace else seconds)
                seconds += 1 / (own_fps or recording.fps)
                yield result
        except GeneratorExit:  # the caller's loop has ended early
            return
        finally:
            if is_live:
                recording.finish()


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
