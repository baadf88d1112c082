"""Keeps, saves and shows what a simulated board's LCD displays."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from PIL import Image

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs, check_writable, locked, outputs_in
from kpukit.media.pictures import encode
from kpukit.media.window import Preview
from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.screen import LcdFrame

WINDOW_SECONDS = 1 / 30
_FRAME_OR_LOG = re.compile(r"\d{4,}_.*\.png|uart\d\.log")
_DRIVES = ("flash", "sd")


class _RunFolder:
    """A folder that holds one run's files. The last run's go when this one has its first, and the user's own stay."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._outputs: dict[Path, Outputs] = {}
        self._cleared = False
        check_writable(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(locked(folder))
            self._outputs_in(folder).check(*filter(_FRAME_OR_LOG.fullmatch, sorted(os.listdir(folder))))
            self._held = stack.pop_all()

    def write(self, name: str, content: bytes, source: str = "") -> None:
        """Save a file, which was made from the picture `source` if from any."""
        if not self._cleared:
            self._check_not_read(Path(source))
            self._clear()
        path = self._folder / name
        self._outputs_in(path.parent).write(path.name, content)

    def finish(self) -> None:
        if not self._cleared:
            self._clear()

    def release(self) -> None:
        self._held.close()

    def _check_not_read(self, source: Path) -> None:
        if source.parent.resolve() == self._folder.resolve() and source.name in outputs_in(self._folder):
            raise KpukitError(f"{self._folder} holds the pictures themselves. Save to another folder.")

    def _clear(self) -> None:
        self._outputs_in(self._folder).clear()
        for drive in _DRIVES:
            folders = [Path(folder) for folder, _, _ in os.walk(self._folder / drive, topdown=False)]
            for folder in filter(outputs_in, folders):
                self._outputs_in(folder).clear()
                with suppress(OSError):  # it stops at the lock's file, if not before
                    os.removedirs(folder)
        self._cleared = True

    def _outputs_in(self, folder: Path) -> Outputs:
        if folder not in self._outputs:
            self._outputs[folder] = Outputs(folder, "simulate", overwrite=None)
        return self._outputs[folder]


class Recorder:
    """Keeps or saves the LCD's frames. What came before the first picture counts only if no picture followed.

    Args:
        board: The board to listen to.
        folder: Where to save the frames, the UARTs' bytes and the files that the script writes.
        keep: Whether to keep the frames in `board.screen.frames`.

    Raises:
        KpukitError: If the folder holds frames that `simulate` did not make, or another run is saving there.
    """

    def __init__(self, board: Board, folder: Path | None, keep: bool) -> None:
        self._board, self._keep = board, keep
        self._folder = _RunFolder(folder) if folder else None
        self._opening: LcdFrame | None = None
        self._given = dict(board.files)
        board.screen.listener = self._hear

    def finish(self) -> None:
        """Save what the run left on the board."""
        if self._opening:
            self._record(self._opening)
        if self._folder:
            written = {path.lstrip("/"): data for path, data in self._board.files.items() - self._given.items()}
            written |= {f"{port.name.lower()}.log": bytes(port.sent) for port in self._board.uarts if port.sent}
            for name, data in written.items():
                self._folder.write(name, data)
            self._folder.finish()

    def close(self) -> None:
        """Let another run have the folder."""
        if self._folder:
            self._folder.release()

    def _hear(self, frame: LcdFrame) -> None:
        self._opening = None if frame.number else frame
        if frame.number:
            self._record(frame)

    def _record(self, frame: LcdFrame) -> None:
        if self._keep:
            self._board.screen.frames.append(frame)
        if self._folder:
            stem = os.path.splitext(os.path.basename(frame.name))[0] or "lcd"
            png = encode(Image.fromarray(frame.pixels), ".png")
            self._folder.write(f"{frame.number:04d}_{stem[:200]}.png", png, frame.name)


@contextmanager
def live_lcd(board: Board, title: str) -> Iterator[Callable[[], None]]:
    """A window that follows the LCD, and stops the run if closed. What this yields keeps it open until then."""

    def refresh() -> None:
        window.show(board.screen.pixels, f"{board.clock.now:.1f} s. Q stops.")
        if window.closed:
            board.stop()
        board.clock.at(board.clock.now + WINDOW_SECONDS, refresh)

    def linger() -> None:
        while not (window.closed or board.clock.stopping):
            window.show(board.screen.pixels, "The run has ended. Q closes this window.")
            time.sleep(WINDOW_SECONDS)

    with Preview(f"{title} on a simulated Maixduino") as window:
        refresh()
        yield linger
