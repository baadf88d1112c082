"""Boots kpukit's firmware, or anyone's MaixPy script, on a simulated board in front of some pictures."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter, counted
from kpukit.device.bundle import SCRIPT_NAME, main_py, runs_an_app
from kpukit.device.edits import GivenSettings, with_app
from kpukit.device.settings import Settings
from kpukit.inference.streams import check_frames
from kpukit.media.sources import CameraSource, Shot, camera_shots
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.camera import fill_if_blank
from kpukit.virtual.failures import explain_failure
from kpukit.virtual.halts import ASKED_TO_STOP, ScriptEnd, time_up
from kpukit.virtual.inputs import TimedInput, book_inputs
from kpukit.virtual.installing import (
    BoardModels,
    emulated_image,
    insert_sd,
    install_model,
    install_script,
    name_pins,
    store_app,
)
from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.boot import boot
from kpukit.virtual.pins import Pin
from kpukit.virtual.reader import FastReader
from kpukit.virtual.recording import Recorder, live_lcd
from kpukit.virtual.screen import LcdFrame
from kpukit.virtual.supervisor import Supervisor

_IDLE_SECONDS = 10  # of board time without a snapshot, after which a run with no time limit ends
_IDLE_NOTE = f"Stopped after {_IDLE_SECONDS} s of board time with no snapshot. To run longer, give `seconds`."
_BUSY_EVENTS = 50_000  # of the hardware's, without a snapshot. Each costs the emulator up to 0.3 ms.
_BUSY_LOOK_SECONDS = 0.1
_BUSY_NOTE = (
    f"Stopped after {_BUSY_EVENTS:,} interrupts with no snapshot: a very fast timer is slow to emulate. "
    "To run longer, give `seconds`."
)


@dataclass(frozen=True, repr=False)
class Simulation:
    """What a run of `simulate` left behind.

    Attributes:
        board: The board as the run left it. `board.notes` lists the calls that had no effect.
        outcome: How the script ended.
        failure: Why the run failed. It is None if the script finished, or ran until it was stopped.
        prints: Each line that an app printed.

    Example:
        >>> run = kpukit.simulate("lamp.py", "traffic-signs", "stop.png")
        >>> print(run.lines, run.pins[21].level)
    """

    board: SimulatedBoard
    outcome: ScriptEnd
    failure: str | None
    prints: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        pictures = counted(self.board.camera.taken, "picture")
        failed = ", failed" if self.failure else ""
        return f"<Simulation: {pictures} in {self.board.clock.now:.2f} s{failed}>"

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
        """All that went to USB, as lines of text."""
        return self.serial.decode(errors="replace").splitlines()

    @property
    def pins(self) -> list[Pin]:
        """The board's pins, by IO number."""
        return list(self.board.pins)

    def uart(self, number: int) -> bytes:
        """All that UART1, UART2 or UART3 sent.

        Raises:
            KpukitError: If `number` is not 1, 2 or 3.
        """
        if number not in (1, 2, 3):
            raise KpukitError(f"The board has no UART{number}. Give 1, 2 or 3. What went to USB is in `serial`.")
        return bytes(self.board.uarts[number - 1].sent)

    def check(self) -> None:
        """Raise a KpukitError if the run failed."""
        if self.failure:
            raise KpukitError(self.failure)


def simulate(
    script: str | Path | None = None,
    model: BoardModels | None = None,
    source: CameraSource | None = None,
    frames: int | None = None,
    *,
    app: str | Path | None = None,
    settings: GivenSettings | None = None,
    firmware: str | Path | None = None,
    build: str = "standard",
    pin_names: bool = False,
    camera: str | None = "gc0328",
    upright: bool = False,
    sd: str | Path | None = None,
    inputs: str | Iterable[str] = (),
    allow_hosts: str | Iterable[str] = (),
    seconds: float | None = None,
    save: str | Path | None = None,
    fps: float | None = None,
    show: bool = False,
    keep_frames: bool = True,
    every_frame: bool = True,
    prepare: Callable[[SimulatedBoard], object] | None = None,
    reporter: Reporter = SILENT,
) -> Simulation:
    """Run kpukit's firmware, or any MaixPy script, on a simulated Maixduino.

    Each snapshot takes the next picture. The run ends when the script does, or when the pictures, `frames` or
    `seconds` run out. A script runs with your rights, like any Python file.

    Args:
        script: A MaixPy script. With None, kpukit's own main.py runs.
        model: A model, by name or path, as bytes, or loaded. It goes wherever the script first loads one from. For
            several, give a dict from each flash address, or path on the board, to its model.
        source: What the camera sees: a picture, a folder, a video, a webcam's number, an RGB array, a Pillow image,
            or many of these. None among them is a camera time-out.
        frames: Stop after this many pictures.
        app: Your own file, whose `on_frame(frame)` kpukit's main.py calls. The run then ends with a Ctrl-C, so that
            its `on_stop` is called too.
        settings: The settings of kpukit's main.py. Those edited in the main.py of the model's run are used too,
            where these do not say otherwise.
        firmware: Run on this real MaixPy or CanMV image, on an emulated K210, and not on the mock. It is a file, or
            the name of one of Sipeed's builds to download. This needs `kpukit[emulator]`.
        build: The MaixPy build that the mock stands for, which sets the free memory.
        pin_names: Give the board a /flash/config.json with the Maixduino's names for `board_info`.
        camera: "gc0328", "ov2640", or None for a camera that is unplugged.
        upright: Mount the camera so that the script's flips leave the pictures as they are.
        sd: A folder to read as the SD card. It is never changed.
        inputs: What happens to the board, such as "BOOT=0@2.5" (in seconds), "D2=1@frame3", "A0=2000", "UART1=go"
            or "WIFI=off@10".
        allow_hosts: The names or addresses that real firmware's Wi-Fi may reach, besides this PC. "any" allows all.
        seconds: Stop after this much of the board's time. Real firmware takes about three to start.
        save: A folder for the LCD's frames, the UARTs' bytes, the pins' changes and the files that the script writes.
            Or an .mp4 or .gif, for a film of the LCD.
        fps: That film's frames a second. Unless given, it has the board's own pace.
        show: Show the LCD in a window, at the board's pace.
        keep_frames: Whether to keep the LCD's frames in the result. A long run needs less memory without them.
        every_frame: Ask kpukit's firmware for the fast serial line, as `monitor` does, so that each picture has its
            line. With False you get what a plain terminal would, which in a crowd is only some of the frames.
        prepare: Is given the board just before it boots, to feed a UART or to time a button press.
        reporter: Is warned of calls that had no effect, and is relayed what an app prints.

    Returns:
        The LCD's frames, the serial bytes and the pins. If the script failed, the result's `failure` says why.

    Raises:
        KpukitError: If the script, a model or a picture cannot be read, or the settings do not suit the model.

    Example:
        >>> run = kpukit.simulate(model="chess", source="photos")
        >>> run.check()
        >>> print(run.lines)
    """
    if frames:  # with 0, a script runs as far as its first snapshot
        check_frames(frames)
    board, run_script = _make_board(firmware, build, camera, show, reporter)
    board.camera.upright = upright
    board.network.allow(_listed(allow_hosts))
    book_inputs(board, [TimedInput.parse(text) for text in _listed(inputs)])
    detail_crop = None  # where the firmware looks for detail before it gives a command
    settings = with_app(settings, app)
    if script is None:
        card, chosen = install_model(board, model, settings, reporter)
        name, text = SCRIPT_NAME, main_py(chosen)
        detail_crop = card.crop if chosen.on else None
        app = chosen.app
    else:
        if app is not None:
            raise KpukitError("An `app` is called by kpukit's own firmware. Leave out it or the script.")
        _refuse_settings(settings)
        name = Path(script).name
        text = install_script(board, Path(script), model, is_real=firmware is not None)
    if sd is not None:
        insert_sd(board, Path(sd))
    if app is not None:
        store_app(board, app)
    if pin_names:
        name_pins(board)

    shots = _no_pictures() if source is None else camera_shots(source)
    shots = islice(shots, frames)
    if detail_crop:
        shots = map(partial(fill_if_blank, detail_crop), shots)
    if seconds is None and not show:
        shots = _stop_when_idle(board, shots)
        if firmware is not None:
            _stop_when_only_busy(board, board.camera.taken, board.clock.alarms_rung)
    board.camera.show(shots)

    with ExitStack() as stack:
        recorder = stack.enter_context(Recorder(board, Path(save) if save else None, keep_frames, fps))
        if prepare:
            prepare(board)
        if every_frame:
            FastReader(board)
        has_app = runs_an_app(text)
        supervisor = Supervisor(board) if script is None or has_app else None
        _book_end(board, seconds, supervisor if has_app else None)
        wait_for_window = stack.enter_context(live_lcd(board, name)) if show else None
        end = run_script(text, name)
        end = supervisor.outcome(end) if supervisor else end
        fault = supervisor.fault if supervisor else None
        recorder.finish()
        user_stopped_it = end.text == ASKED_TO_STOP and not fault
        if wait_for_window and not user_stopped_it:
            wait_for_window()
    failure = fault or explain_failure(end, name, text, board)
    return Simulation(board, end, failure, supervisor.prints if supervisor else [])


def _book_end(board: SimulatedBoard, seconds: float | None, tidy: Supervisor | None) -> None:
    """See that the run ends after `seconds`. With `tidy`, a Ctrl-C ends it then, or when the pictures run out."""
    if tidy:
        board.camera.on_run_out = tidy.stop_tidily
    if seconds is not None:
        board.clock.at(seconds, partial(tidy.stop_tidily, "The time ran out.") if tidy else time_up)


def _make_board(
    firmware: str | Path | None, build: str, camera: str | None, realtime: bool, reporter: Reporter
) -> tuple[SimulatedBoard, Callable[[str, str], ScriptEnd]]:
    """A board, and a function that boots it with a script, given the script's text and name."""
    if firmware is None:
        mock = Board(build=build, camera=camera, realtime=realtime, reporter=reporter)
        return mock, partial(boot, mock)
    image = emulated_image(firmware, reporter)
    from kpukit.virtual.emulator.script import run_script

    board = SimulatedBoard(camera=camera, realtime=realtime, reporter=reporter)
    return board, partial(run_script, board, image)


def _listed(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _refuse_settings(settings: GivenSettings | None) -> None:
    if settings not in (None, {}, Settings()):
        raise KpukitError("`app` and settings belong to kpukit's own firmware. Leave them out, or the script.")


def _no_pictures() -> Iterator[Shot]:
    """Fails only at the first snapshot, since a script may take none."""
    yield from ()
    raise KpukitError("The camera has nothing to look at. Give `source` with pictures, a video or a webcam's number.")


def _stop_when_idle(board: SimulatedBoard, shots: Iterator[Shot]) -> Iterator[Shot]:
    """The same shots, with an alarm that ends the run if the script stops taking them."""

    def give_up() -> None:
        board.note(_IDLE_NOTE)
        time_up()

    def restart_alarm(shot: Shot = None) -> Shot:
        board.clock.set_alarm(give_up, _IDLE_SECONDS, give_up)
        return shot

    restart_alarm()
    return map(restart_alarm, shots)


def _stop_when_only_busy(board: SimulatedBoard, pictures: int, events_before: int) -> None:
    """End a run that would take minutes to reach the idle limit. The counts are those at the last snapshot."""
    clock = board.clock
    if board.camera.taken != pictures:
        pictures, events_before = board.camera.taken, clock.alarms_rung
    if clock.alarms_rung - events_before > _BUSY_EVENTS:
        board.note(_BUSY_NOTE)
        time_up()
    clock.at(clock.now + _BUSY_LOOK_SECONDS, partial(_stop_when_only_busy, board, pictures, events_before))
