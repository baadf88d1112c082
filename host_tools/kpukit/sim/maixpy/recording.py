"""Keeps, saves and shows what a simulated board's LCD displays."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kpukit.data.pictures import write_picture
from kpukit.data.preview import Preview
from kpukit.files import write_atomically
from kpukit.sim.maixpy.board import Board
from kpukit.sim.maixpy.screen import Frame

WINDOW_SECONDS = 1 / 30


class Recorder:
    """Keeps or saves the LCD's frames. What came before the first picture counts only if no picture followed."""

    def __init__(self, board: Board, folder: Path | None, keep: bool) -> None:
        self._board, self._folder, self._keep = board, folder, keep
        self._opening: Frame | None = None
        self._given = dict(board.files)
        board.screen.listener = self._hear
        if folder:
            folder.mkdir(parents=True, exist_ok=True)

    def finish(self) -> None:
        if self._opening:
            self._record(self._opening)
        if self._folder:
            written = {path.lstrip("/"): data for path, data in self._board.files.items() - self._given.items()}
            written |= {f"{port.name.lower()}.log": bytes(port.sent) for port in self._board.uarts if port.sent}
            for name, data in written.items():
                write_atomically(self._folder / name, data)

    def _hear(self, frame: Frame) -> None:
        self._opening = None if frame.number else frame
        if frame.number:
            self._record(frame)

    def _record(self, frame: Frame) -> None:
        if self._keep:
            self._board.screen.frames.append(frame)
        if self._folder:
            stem = os.path.splitext(os.path.basename(frame.name))[0] or "lcd"
            write_picture(self._folder / f"{frame.number:04d}_{stem[:200]}.png", frame.pixels)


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
