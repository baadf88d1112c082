"""Boots kpukit's firmware, or anyone's MaixPy script, on a simulated board in front of some pictures."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from kpukit.data import sources
from kpukit.data.pictures import write_picture
from kpukit.data.preview import Preview
from kpukit.errors import KpukitError
from kpukit.files import write_atomically
from kpukit.kmodel import kfpkg
from kpukit.kmodel.bundle import main_py
from kpukit.kmodel.files import ModelFile, read_model
from kpukit.kmodel.flashmap import MODEL_ADDRESS
from kpukit.kmodel.settings import Settings
from kpukit.onboard import protocol
from kpukit.progress import SILENT, Reporter
from kpukit.sim.maixpy.binding import NewerSyntax
from kpukit.sim.maixpy.board import ASKED_TO_STOP, Board, Outcome
from kpukit.sim.maixpy.camera import Shot
from kpukit.sim.maixpy.halts import time_up
from kpukit.sim.maixpy.mod_machine import SOFT_RESET
from kpukit.sim.maixpy.pins import Pins
from kpukit.sim.maixpy.screen import Frame
from kpukit.sim.model import as_picture

IDLE_SECONDS = 10  # of board time without a snapshot, after which a run with no time limit ends
BOOT_SECONDS = 1
WINDOW_SECONDS = 1 / 30
MAX_SCRIPT_BYTES = 512 << 10  # the board compiles it in a heap of this size

Model = str | Path | bytes
Models = Model | Mapping[int | str, Model]  # one, or several by flash address or path on the board
Pictures = sources.Source | Iterable[sources.Source | Shot]


@dataclass(frozen=True)
class Simulation:
    """What a run left behind."""

    board: Board
    outcome: Outcome
    failure: str | None  # why the script did not simply finish, or run until it was stopped

    @property
    def frames(self) -> list[Frame]:
        """The LCD for each picture."""
        return self.board.screen.frames

    @property
    def serial(self) -> bytes:
        """All that went to USB."""
        return bytes(self.board.console.sent)

    @property
    def lines(self) -> list[str]:
        return self.serial.decode(errors="replace").splitlines()

    @property
    def pins(self) -> Pins:
        return self.board.pins

    def uart(self, number: int) -> bytes:
        """All that UART1, UART2 or UART3 sent."""
        return bytes(self.board.uarts[number - 1].sent)

    def check(self) -> None:
        if self.failure:
            raise KpukitError(self.failure)


def simulate(
    script: str | Path | None = None,
    model: Models | None = None,
    source: Pictures | None = None,
    frames: int | None = None,
    *,
    settings: Settings | None = None,
    build: str = "standard",
    camera: str | None = "gc0328",
    upright: bool = False,
    sd: str | Path | None = None,
    seconds: float | None = None,
    save: str | Path | None = None,
    show: bool = False,
    keep_frames: bool = True,
    prepare: Callable[[Board], object] = lambda board: None,
    reporter: Reporter = SILENT,
) -> Simulation:
    """Run `script`, or kpukit's main.py with `settings`, until it ends or the pictures, `frames` or `seconds` do.

    `prepare` gets the board just before it boots, to feed a UART or to time a button press.
    """
    board = Board(build=build, camera=camera, realtime=show, reporter=reporter)
    board.camera.upright = upright
    if script is None:
        name, text = "main.py", _install_firmware(board, model, settings or Settings(), reporter)
    elif settings not in (None, Settings()):
        raise KpukitError("Settings such as --threshold belong to kpukit's own firmware. Leave out them or the script.")
    else:
        name, text = Path(script).name, _install_script(board, Path(script), model)
    if sd is not None:
        _insert_card(board, Path(sd))
    board.reset()
    _limit_time(board, islice(_shots(source), frames), seconds, patient=show)
    recorder = _Recorder(board, Path(save) if save else None, keep_frames)
    prepare(board)
    faults = _watch_for_faults(board) if script is None else []
    with _live_lcd(board, name) if show else nullcontext(lambda: None) as linger:
        outcome = _boot(board, text, name)
        recorder.finish()
        if faults or outcome.text != ASKED_TO_STOP:
            linger()
    return Simulation(board, outcome, faults[0] if faults else _failure(outcome, name))


def _model_file(model: Model) -> ModelFile:
    return ModelFile.from_bytes(model) if isinstance(model, bytes) else read_model(model)


def _install_firmware(board: Board, model: Models | None, settings: Settings, reporter: Reporter) -> str:
    if model is None or isinstance(model, Mapping):
        raise KpukitError("kpukit's firmware runs one model, at its usual place. Give --model MODEL, or a SCRIPT.")
    file = _model_file(model)
    card = file.require_card()
    for warning in settings.check(card.labels, card.task):
        reporter.warn(warning)
    board.store(settings.address, file.data)
    return main_py(settings)


def _install_script(board: Board, script: Path, model: Models | None) -> str:
    """The script's folder is /flash, and the card as well if the script names /sd."""
    if not script.is_file():
        raise KpukitError(f"{script} is not a file. Give a MaixPy script, or none to run kpukit's firmware.")
    too_big = script.stat().st_size > MAX_SCRIPT_BYTES
    text = "" if too_big else script.read_text("utf-8-sig", "replace")
    if too_big or "\0" in text:
        raise KpukitError(
            f"{script} is not a script that the board could read: UTF-8 text of at most {MAX_SCRIPT_BYTES >> 10} KiB. "
            "Save it as UTF-8. A model goes after --model, and pictures after --source."
        )
    board.filesystem.host_folders["/flash"] = script.parent
    if "/sd" in text:
        _insert_card(board, script.parent)
    if isinstance(model, Mapping):
        for place, each in model.items():
            board.store(place, _model_file(each).data)
    elif len(entries := _package_entries(model)) > 1:
        for entry in entries:
            board.store(entry.address, entry.data)
    elif model is not None:
        board.movable_model = _model_file(model).data
        board.store(MODEL_ADDRESS, board.movable_model)
    return text


def _package_entries(model: Model | None) -> list[kfpkg.Entry]:
    """What a .kfpkg holds besides MaixPy itself."""
    if isinstance(model, str | Path) and Path(model).suffix.lower() == ".kfpkg" and Path(model).is_file():
        return [entry for entry in kfpkg.read_package(Path(model).read_bytes(), str(model)) if not entry.wrapped]
    return []


def _insert_card(board: Board, folder: Path) -> None:
    if not folder.is_dir():
        raise KpukitError(f"{folder} is not a folder. Give the folder whose files would be on the SD card.")
    board.sd, board.filesystem.host_folders["/sd"] = True, folder


def _shots(source: Pictures | None) -> Iterator[Shot]:
    if source is None:
        return _no_pictures()
    if isinstance(source, sources.Source | np.ndarray):
        source = [source]
    if isinstance(source, list | tuple) and all(isinstance(each, sources.Source) for each in source):
        return sources.frames(source)  # which checks them all first
    return chain.from_iterable(map(_shots_of, source))


def _shots_of(item: sources.Source | Shot) -> Iterable[Shot]:
    if isinstance(item, sources.Source):
        return sources.frames(item)
    if isinstance(item, tuple):
        return [(item[0], as_picture(item[1]))]
    return [None if item is None else as_picture(item)]


def _no_pictures() -> Iterator[Shot]:
    yield from ()
    raise KpukitError("The camera has nothing to look at. Give --source with pictures, a video or a webcam's number.")


def _limit_time(board: Board, shots: Iterator[Shot], seconds: float | None, patient: bool) -> None:
    """Give the camera its pictures, and see that a script which stops taking them does not run for ever."""

    def give_up() -> None:
        board.note(f"Stopped after {IDLE_SECONDS} s of board time with no snapshot. To run longer, give --seconds.")
        time_up()

    def wait_again(shot: Shot = None) -> Shot:
        if seconds is None and not patient:
            board.clock.set_alarm(give_up, IDLE_SECONDS, give_up)
        return shot

    wait_again()
    board.camera.show(map(wait_again, shots))
    if seconds is not None:
        board.clock.at(seconds, time_up)


def _watch_for_faults(board: Board) -> list[str]:
    """The firmware repeats a fatal fault for ever. Stop at the first, whose text then appears in the list."""
    faults: list[str] = []
    pending = bytearray()
    deliver = board.console.listener or board.console.sent.extend

    def listen(data: bytes) -> None:
        deliver(data)
        *lines, pending[:] = (pending + data).split(b"\n")
        for message in map(protocol.parse_line, map(bytes, lines)):
            if isinstance(message, protocol.Fault) and message.code != "camera-timeout":
                faults.append(f"The firmware stopped: {message.text}")
                board.stop()

    board.console.listener = listen
    return faults


def _boot(board: Board, text: str, name: str) -> Outcome:
    """Run the script, and again after each `machine.reset()`. Its traceback goes to the console, as on the board."""
    while True:
        # MaixPy's own start-up leaves these among the globals, and some scripts lean on that.
        board.globals |= {module: board.interpreter.load(module) for module in ("os", "sys", "time")}
        outcome = board.run(text, name)
        if outcome.kind != "reset" or board.reset_cause != SOFT_RESET:
            break
        board.clock.now += BOOT_SECONDS
        board.reset()
    if outcome.kind == "error":
        board.print(outcome.text)
    return outcome


def _failure(outcome: Outcome, name: str) -> str | None:
    if isinstance(error := outcome.error, NewerSyntax):
        return f"{error.filename}, line {error.lineno}, uses {error.feature}, which MicroPython 1.11 lacks. Rewrite it."
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{error.filename}, line {error.lineno}, is not valid Python: {error.msg}. Correct it."
    if outcome.kind == "error":
        return f"{name} ended with an error that it did not catch:\n{outcome.text.strip()}"
    return outcome.text.strip() if outcome.kind in ("fault", "reset") else None


class _Recorder:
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
def _live_lcd(board: Board, title: str) -> Iterator[Callable[[], None]]:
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
