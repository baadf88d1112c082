"""Saving pictures from a webcam, a video or the board's camera."""

import math
import re
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from itertools import count as counting
from pathlib import Path

from kpukit.board.camera import board_frames
from kpukit.core.errors import KpukitError
from kpukit.core.files import check_writable, write_new
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.settings import NOTHING, nothing_advice
from kpukit.media.pictures import encode_jpeg
from kpukit.media.video import Source, is_webcam, timed_frames
from kpukit.media.window import NoDisplay, Preview

BOARD = "board"
_WEBCAM_SETTLES = 1.0  # seconds of dark frames while it finds its exposure


def collect(
    folder: Path,
    source: Source = 0,
    *,
    label: str | None = None,
    every: float | None = None,
    count: int | None = None,
    preview: bool = True,
    port: str | None = None,
    reporter: Reporter = SILENT,
) -> list[Path]:
    """Save a picture on each press of the space bar, and `every` so many seconds. No file is ever replaced.

    `source` is a webcam's number, a video or "board". It ends with the video, at `count` pictures, on Q or on Ctrl-C.
    """
    target = folder / (label or "")
    if label is not None and not re.fullmatch(r'[^\s./\\:*?"<>|][^\x00-\x1f/\\:*?"<>|]*(?<![\s.])', label):
        raise KpukitError(f"{label!r} cannot be a folder's name. Give the class a plain name, such as red_cup.")
    if not (source == BOARD or is_webcam(source) or Path(str(source)).is_file()):
        raise KpukitError(
            f"{source} is not a video file. Give --source a video, a webcam's number such as 0, or the word {BOARD}. "
            f"Pictures that you already have need no collecting: copy them into {target}."
        )
    if every is None and not preview:
        raise KpukitError("With no preview there is no space bar to press. Add a timer, such as --every 1.")
    check_writable(target)
    session = time.strftime("%Y%m%d-%H%M%S")  # a name shared by one sitting keeps it on one side of a validation split
    names = (target / f"{session}_{number:04d}.jpg" for number in counting(1))
    saved: list[Path] = []
    on_show: Picture | None = None
    due = math.inf if every is None else _WEBCAM_SETTLES * is_webcam(source)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        window = _window(stack, str(target), needed=every is None) if preview else None
        frames = stack.enter_context(closing(_frames(source, port, reporter, paced=every is None)))
        reporter.say(f"Saving into {target}. " + ("Space saves a picture, Q stops." if window else "Ctrl-C stops."))
        advance = stack.enter_context(reporter.task("Collecting", count))
        for seconds, picture in frames:
            keys = window.show(picture, f"{len(saved)} saved.   Space: save   Q: stop") if window else []
            chosen = on_show if "space" in keys else None  # the key came before this frame, by seconds on a board
            if chosen is None and seconds >= due - 1e-6:
                chosen = picture
                due += every * (1 + max(0, seconds - due) // every) if every else 0
            on_show = picture
            if chosen is not None:
                content = encode_jpeg(chosen)
                saved.append(next(path for path in names if write_new(path, content)))
                advance(len(saved))
            if len(saved) == count or (window and window.closed):
                break
    return saved


def next_step(folder: Path, label: str | None) -> str:
    if label is None:
        return f'Next, unless these are backgrounds for synth, draw the boxes: kpukit label "{folder}"'
    if nothing_advice([path.name for path in folder.iterdir()]):
        return (
            f"Next, run this again for each other class, and with --class {NOTHING} for views with none of them, "
            "so that the model learns your own empty scene."
        )
    return f'Next, collect another class with --class, or train: kpukit train "{folder}"'


def _window(stack: ExitStack, title: str, needed: bool) -> Preview | None:
    try:
        return stack.enter_context(Preview(title))
    except NoDisplay as error:
        if needed:
            raise KpukitError(f"{error} Or save on a timer, such as --every 1, which needs no window.") from error
        return None


def _frames(source: Source, port: str | None, reporter: Reporter, paced: bool) -> Generator[tuple[float, Picture]]:
    """Frames with their times. If `paced`, a video plays at its own speed, so that a person can pick from it."""
    start = time.monotonic()
    if source == BOARD:
        with closing(board_frames(port, reporter)) as pictures:
            yield from ((time.monotonic() - start, picture) for picture in pictures)
        return
    for seconds, picture in timed_frames(source):
        if paced:
            time.sleep(max(0, start + seconds - time.monotonic()))
        yield seconds, picture
