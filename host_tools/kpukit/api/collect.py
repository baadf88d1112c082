"""Saving pictures from a webcam, a video or the board's camera."""

import itertools
import re
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from kpukit.board.camera import board_frames
from kpukit.core.errors import KpukitError
from kpukit.core.files import check_writable, write_new
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.media.pictures import encode_jpeg
from kpukit.media.video import Source, Timer, is_webcam, timed_frames
from kpukit.media.window import NoDisplay, Preview

BOARD = "board"
_VIDEO_INTERVAL = 0.5  # seconds
_WEBCAM_SETTLES = 1.0  # seconds of dark frames while it finds its exposure
_FOLDER_NAME = re.compile(r'[^\s./\\:*?"<>|][^\x00-\x1f/\\:*?"<>|]*(?<![\s.])')  # that every system allows


def collect(
    folder: str | Path,
    source: str | Path | int | None = None,
    *,
    label: str | None = None,
    every: float | None = None,
    pick: bool = False,
    count: int | None = None,
    preview: bool = True,
    port: str | None = None,
    reporter: Reporter = SILENT,
) -> list[Path]:
    """Save pictures from a webcam, a video or the board's camera, on the space bar or on a timer.

    It ends with the video, at `count` pictures, on Q or on Ctrl-C. No file is ever replaced.

    Args:
        folder: Where the pictures go. It is made if need be.
        source: A webcam's number, a video file, or "board". By default it is webcam 0, or with `port`, the board.
        label: Save into a folder of this name inside `folder`, as a class for a classifier.
        every: Save on a timer of so many seconds. 0 saves every frame. By default it is 0.5 for a video, and a camera
            has no timer.
        pick: Play a video at its own speed, and save only on the space bar.
        count: Stop after this many pictures.
        preview: Show a window, where there is a desktop.
        port: The board's port. By default it is found.
        reporter: Hears of the progress.

    Returns:
        The files that were saved.

    Raises:
        KpukitError: If the source cannot be opened, `label` cannot be a folder's name, or there is neither a timer
            nor a window.

    Example:
        >>> saved = kpukit.collect("things", "board", label="cup", every=1, count=30)
    """
    target = Path(folder, label or "")
    if source is None:
        source = BOARD if port else 0
    is_camera = source == BOARD or is_webcam(source)
    if every is None and not pick and not is_camera:
        every = _VIDEO_INTERVAL

    if label is not None and not _FOLDER_NAME.fullmatch(label):
        raise KpukitError(f"{label!r} cannot be a folder's name. Give the class a plain name, such as red_cup.")
    if not is_camera and not Path(str(source)).is_file():
        raise KpukitError(
            f"{source} is not a video file. Give `source` a video, a webcam's number such as 0, or the word {BOARD}. "
            f"Pictures that you already have need no collecting: copy them into {target}."
        )
    if every is None and not preview:
        raise KpukitError("With no preview there is no space bar to press. Add a timer, such as `every=1`.")
    if count is not None and count < 1:
        raise KpukitError(f"`count` is {count}. Give 1 or more.")
    check_writable(target)

    paths = _picture_paths(target)
    timer = Timer(every, start=_WEBCAM_SETTLES if is_webcam(source) else 0)
    saved: list[Path] = []
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        window = _window(stack, str(target), needed=every is None) if preview else None
        between_frames = 0 if window or is_camera else every or 0
        frames = stack.enter_context(closing(_frames(source, port, between_frames, reporter, paced=every is None)))
        keys_help = "Space saves a picture, Q stops." if window else "Ctrl-C stops."
        reporter.say(f"Saving into {target}. {keys_help}")
        advance = stack.enter_context(reporter.task("Collecting", count))

        on_show = None
        for seconds, picture in frames:
            keys = window.show(picture, f"{len(saved)} saved.   Space: save   Q: stop") if window else []
            if "space" in keys and on_show is not None:  # the key came before this frame, by seconds on a board
                saved.append(_save(on_show, paths))
            elif timer.fires(seconds):
                saved.append(_save(picture, paths))
            advance(len(saved))
            on_show = picture
            if len(saved) == count or (window and window.closed):
                break
    return saved


def _picture_paths(folder: Path) -> Iterator[Path]:
    """Names that one sitting shares, which keeps it on one side of a validation split."""
    started = time.strftime("%Y%m%d-%H%M%S")
    return (folder / f"{started}_{number:04d}.jpg" for number in itertools.count(1))


def _save(picture: Picture, paths: Iterator[Path]) -> Path:
    """Save a picture under the next name that is free."""
    content = encode_jpeg(picture)
    path = next(paths)
    while not write_new(path, content):
        path = next(paths)
    return path


def _window(stack: ExitStack, title: str, needed: bool) -> Preview | None:
    try:
        return stack.enter_context(Preview(title))
    except NoDisplay as error:
        if needed:
            raise KpukitError(f"{error} Or save on a timer, such as `every=1`, which needs no window.") from error
        return None


def _frames(
    source: Source, port: str | None, every: float, reporter: Reporter, paced: bool
) -> Generator[tuple[float, Picture]]:
    """Frames with their times. If `paced`, a video plays at its own speed, so that a person can pick from it."""
    start = time.monotonic()
    if source == BOARD:
        with closing(board_frames(port, reporter)) as pictures:
            for picture in pictures:
                yield time.monotonic() - start, picture
        return
    for seconds, picture in timed_frames(source, every):
        if paced:
            time.sleep(max(0, start + seconds - time.monotonic()))
        yield seconds, picture
