"""Keeps, saves and shows what a simulated board's LCD displays."""

import os
import re
import time
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

from PIL import Image

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs, check_writable, locked, outputs_in
from kpukit.media.pictures import encode
from kpukit.media.recording import Recording, names_a_recording
from kpukit.media.window import Preview
from kpukit.virtual.board import DRIVES, SimulatedBoard
from kpukit.virtual.camera import FRAME_SECONDS
from kpukit.virtual.pin_report import pins_csv
from kpukit.virtual.screen import LcdFrame

_REFRESH_SECONDS = 1 / 30
_FRAME_OR_LOG = re.compile(r"\d{4,}_.*\.png|uart\d\.log|pins\.csv")
_LONGEST_STEM = 200


class Recorder:
    """Keeps or saves the LCD's frames. What came before the first picture counts only if no picture followed.

    Args:
        board: The board to listen to.
        save: A folder for the frames, the UARTs' bytes, the pins' changes and the files that the script writes. Or
            an .mp4 or .gif, for a film of the LCD.
        keep: Whether to keep the frames in `board.screen.frames`.
        fps: The film's frames a second, one for each picture. With None it has the board's own pace.

    Raises:
        KpukitError: If the folder holds frames that `simulate` did not make, or another run is saving there.
    """

    def __init__(self, board: SimulatedBoard, save: Path | None, keep: bool, fps: float | None = None) -> None:
        self._board = board
        self._keep = keep
        self._has_own_pace = fps is None
        self._open = ExitStack()
        self._film: Recording | None = None
        self._folder: _SaveFolder | None = None
        if save and names_a_recording(save):
            film = Recording(save, "simulate", fps=1 / FRAME_SECONDS if fps is None else fps, overwrite=None)
            self._film = self._open.enter_context(film)
        elif fps is not None:
            raise KpukitError("`fps` is the speed of a saved film. Give `save` a name that ends in .mp4 or .gif.")
        elif save:
            self._folder = _SaveFolder(save)
            self._open.callback(self._folder.release)
        self._splash: LcdFrame | None = None  # what was drawn before the first picture
        board.screen.listener = self._on_frame

    def finish(self) -> None:
        """Save what the run left on the board."""
        if self._splash:
            self._record(self._splash)
        if not self._folder:
            return
        written = {path: data for path, data in self._board.files.items() if data != self._board.preloaded.get(path)}
        for path, data in written.items():
            if _has_a_place(path, written):
                self._folder.write(path.lstrip("/"), data)
            else:
                self._board.note(f"{path} was not saved, as a folder on the PC cannot hold a file of that name.")
        for port in self._board.uarts:
            if port.sent:
                self._folder.write(f"{port.name.lower()}.log", bytes(port.sent))
        if table := pins_csv(self._board):
            self._folder.write("pins.csv", table)
        self._folder.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        """Put the film in its place unless there was an error, or let another run have the folder."""
        self._open.__exit__(*error)

    def _on_frame(self, frame: LcdFrame) -> None:
        if frame.number == 0:
            self._splash = frame
        else:
            self._splash = None
            self._record(frame)

    def _record(self, frame: LcdFrame) -> None:
        if self._keep:
            self._board.screen.frames.append(frame)
        if self._film:
            self._film.add(frame.pixels, frame.time if self._has_own_pace else None)
        if self._folder:
            stem, _ = os.path.splitext(os.path.basename(frame.name))
            stem = stem[:_LONGEST_STEM] or "lcd"
            png = encode(Image.fromarray(frame.pixels), ".png")
            self._folder.write(f"{frame.number:04d}_{stem}.png", png, frame.name)


def _has_a_place(path: str, files: Container[str]) -> bool:
    """Whether a board's file can be saved below a folder. On /flash, slashes and dots are just part of a name."""
    names = re.split(r"[/\\]", path)[1:]
    is_below_a_file = any(str(parent) in files for parent in PurePosixPath(path).parents)
    return not is_below_a_file and all(name.strip(". ") for name in names)


@contextmanager
def live_lcd(board: SimulatedBoard, title: str) -> Iterator[Callable[[], None]]:
    """Open a window that follows the LCD. Closing it stops the run.

    Args:
        board: The board to follow.
        title: The name of what it runs.

    Yields:
        A function to call after the run, which waits until the user closes the window.

    Raises:
        NoDisplay: If no window can be opened.
    """

    def refresh() -> None:
        window.show(board.screen.pixels, f"{board.clock.now:.1f} s. Q stops.")
        if window.closed:
            board.stop()
        board.clock.at(board.clock.now + _REFRESH_SECONDS, refresh)

    def wait_until_closed() -> None:
        while not (window.closed or board.clock.stopping):
            window.show(board.screen.pixels, "The run has ended. Q closes this window.")
            time.sleep(_REFRESH_SECONDS)

    with Preview(f"{title} on a simulated Maixduino") as window:
        refresh()
        yield wait_until_closed


class _SaveFolder:
    """A folder that holds one run's files. The last run's go when this one has its first, and the user's own stay."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._outputs: dict[Path, Outputs] = {}
        self._cleared = False
        check_writable(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(locked(folder))
            at_risk = filter(_FRAME_OR_LOG.fullmatch, os.listdir(folder))
            self._outputs_in(folder).check(*sorted(at_risk))
            self._lock = stack.pop_all()

    def write(self, name: str, content: bytes, source: str = "") -> None:
        """Save a file, which was made from the picture `source` if from any."""
        if not self._cleared:
            self._check_not_read(Path(source))
            self._clear()
        path = self._folder / name
        self._outputs_in(path.parent).write(path.name, content)

    def finish(self) -> None:
        """Remove the last run's files, even if this one saved none."""
        if not self._cleared:
            self._clear()

    def release(self) -> None:
        self._lock.close()

    def _check_not_read(self, source: Path) -> None:
        is_here = source.parent.resolve() == self._folder.resolve()
        if is_here and source.name in outputs_in(self._folder):
            raise KpukitError(f"{self._folder} holds the pictures themselves. Save to another folder.")

    def _clear(self) -> None:
        self._outputs_in(self._folder).clear()
        for drive in DRIVES:
            deepest_first = os.walk(self._folder / drive.lstrip("/"), topdown=False)
            folders = [Path(folder) for folder, _, _ in deepest_first]
            for folder in filter(outputs_in, folders):
                self._outputs_in(folder).clear()
                with suppress(OSError):  # it stops at the lock's file, if not before
                    os.removedirs(folder)
        self._cleared = True

    def _outputs_in(self, folder: Path) -> Outputs:
        if folder not in self._outputs:
            self._outputs[folder] = Outputs(folder, "simulate", overwrite=None)
        return self._outputs[folder]
