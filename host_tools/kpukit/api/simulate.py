"""Boots kpukit's firmware, or anyone's MaixPy script, on a simulated board in front of some pictures."""

from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from kpukit.board.stream import MessageReader
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Rect
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.bundle import SCRIPT_NAME, main_py
from kpukit.device.edits import GivenSettings
from kpukit.device.settings import Settings
from kpukit.inference.capture import has_detail, without_bars
from kpukit.media.sources import CameraSource, camera_shots
from kpukit.virtual.maixpy.board import ASKED_TO_STOP, Board, ScriptEnd
from kpukit.virtual.maixpy.camera import Shot
from kpukit.virtual.maixpy.failures import failure
from kpukit.virtual.maixpy.halts import time_up
from kpukit.virtual.maixpy.installing import Models, insert_sd, install_model, install_script
from kpukit.virtual.maixpy.mod_machine import SOFT_RESET
from kpukit.virtual.maixpy.pins import Pins
from kpukit.virtual.maixpy.recording import Recorder, live_lcd
from kpukit.virtual.maixpy.screen import LcdFrame

IDLE_SECONDS = 10  # of board time without a snapshot, after which a run with no time limit ends
BOOT_SECONDS = 1


@dataclass(frozen=True)
class Simulation:
    """What a run left behind."""

    board: Board
    outcome: ScriptEnd
    failure: str | None  # why the script did not simply finish, or run until it was stopped

    @property
    def frames(self) -> list[LcdFrame]:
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
    source: CameraSource | None = None,
    frames: int | None = None,
    *,
    settings: GivenSettings | None = None,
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

    Settings edited in the main.py of the model's run are used too, where `settings` does not say otherwise.
    `prepare` gets the board just before it boots, to feed a UART or to time a button press.
    """
    board = Board(build=build, camera=camera, realtime=show, reporter=reporter)
    board.camera.upright = upright
    watched_crop = None  # where the firmware looks for detail before it gives a command
    if script is None:
        card, chosen = install_model(board, model, settings or {}, reporter)
        name, text = SCRIPT_NAME, main_py(chosen)
        watched_crop = card.crop if chosen.on else None
    elif settings not in (None, {}, Settings()):
        raise KpukitError("Settings such as --threshold belong to kpukit's own firmware. Leave out them or the script.")
    else:
        name, text = Path(script).name, install_script(board, Path(script), model)
    if sd is not None:
        insert_sd(board, Path(sd))
    board.reset()
    shots: Iterator[Shot] = islice(_shots(source), frames)
    if watched_crop:
        shots = map(partial(_fill_if_blank, watched_crop), shots)
    _limit_time(board, shots, seconds, patient=show)
    with closing(Recorder(board, Path(save) if save else None, keep_frames)) as recorder:
        prepare(board)
        faults = _watch_for_faults(board) if script is None else []
        with live_lcd(board, name) if show else nullcontext(lambda: None) as linger:
            outcome = _boot(board, text, name)
            recorder.finish()
            if faults or outcome.text != ASKED_TO_STOP:
                linger()
    return Simulation(board, outcome, faults[0] if faults else failure(outcome, name))


def _shots(source: CameraSource | None) -> Iterator[Shot]:
    if source is None:
        return _no_pictures()
    return camera_shots(source)


def _fill_if_blank(crop: Rect, shot: Shot) -> Shot:
    """A camera that faces a blank wall sees no bars beside it, whatever the shape of the wall's photograph."""
    if isinstance(shot, tuple):
        name, picture = shot
        return shot if has_detail(picture, crop) else (name, without_bars(picture))
    return shot if shot is None or has_detail(shot, crop) else without_bars(shot)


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
    reader = MessageReader()
    deliver = board.console.listener or board.console.sent.extend

    def listen(data: bytes) -> None:
        deliver(data)
        for fault in reader.fatal_faults(data):
            faults.append(f"The firmware stopped: {fault}")
            board.stop()

    board.console.listener = listen
    return faults


def _boot(board: Board, text: str, name: str) -> ScriptEnd:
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
