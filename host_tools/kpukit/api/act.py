"""The `act` job, for a robot that has no K210: the PC's camera and the simulator feed the firmware's own rules."""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import serial

from kpukit.api.models import load
from kpukit.board.ports import open_port
from kpukit.core.counting import Counts, Crossing
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.core.predictions import Classification, Prediction
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.settings import Settings
from kpukit.inference.capture import has_detail
from kpukit.inference.model import Model
from kpukit.inference.results import DetectorResult, result_of
from kpukit.inference.streams import check_frames
from kpukit.inference.tracking import Follower, board_boxes
from kpukit.media import sources
from kpukit.media.camera import to_frame
from kpukit.media.draw import draw
from kpukit.media.sources import Input, Sources
from kpukit.media.window import Preview
from kpukit.onboard import actions, protocol

FRAME_SECONDS = 1 / 30  # a robot hears no more often than it would from the board, even when a video is read faster
WRITE_SECONDS = 2


@dataclass(frozen=True, eq=False)
class Decision:
    """What the robot was told for one frame.

    Attributes:
        name: The picture's path, or a frame's name such as "webcam0_00012".
        frame: The 320x240 RGB picture that the model saw.
        prediction: What the model found, in the pixels of `frame`. When tracking, each box has an `id`.
        command: The command, such as "LEFT".
        target: Where to steer: x and y from -100 (left, top) to 100, and the height in percent of the frame. These
            are of the largest box that gave the command. With no box, all three are 0.
        counts: With a `count_line`, each label's two totals so far.
        crossings: What has crossed that line in this frame.

    Example:
        >>> settings = kpukit.Settings(on=(("left", "LEFT"),))
        >>> for decision in kpukit.act("runs/signs", "clip.mp4", settings=settings):
        ...     print(decision.name, decision.command, decision.target)
    """

    name: str
    frame: Picture = field(repr=False)
    prediction: Prediction = field(repr=False)
    command: str
    target: tuple[int, int, int]
    counts: Counts = field(default_factory=dict)
    crossings: tuple[Crossing, ...] = ()


def act(
    model: str | Path | Model,
    source: Sources = 0,
    *,
    settings: Settings,
    port: str | None = None,
    frames: int | None = None,
    show: bool = False,
    reporter: Reporter = SILENT,
) -> Generator[Decision]:
    """Send a robot commands from this PC's camera, by the board's own rules and with its serial lines.

    The work is done as you loop over the result. The robot hears the idle command first, and again when the pictures
    end, when something fails, and when the generator is closed. Leaving a loop like the example's closes it.

    Args:
        model: A kmodel, a run folder, the name of a ready-made model, or a loaded model.
        source: A webcam's number, a video, a folder, or a list or an iterator of pictures.
        settings: The rules. Its `on` gives labels their commands. `threshold`, `iou`, `hflip`, `vflip`, `idle`,
            `sure`, `hold`, `baud`, `plain`, `only`, `track` and `count_line` are used too.
        port: The robot's serial port, such as "COM3". Without it, nothing is sent.
        frames: Stop after this many frames.
        show: Show the camera, what is seen and the command in a window. Q closes it and ends the run.
        reporter: Is warned of rules that may move the robot by mistake.

    Returns:
        A generator with a `Decision` for each frame.

    Raises:
        KpukitError: At once, if nothing is to be commanded or tracked, a label is unknown, or the source is not
            there. In the loop, if a picture cannot be read or the port fails.

    Example:
        >>> settings = kpukit.Settings(on=(("left", "LEFT"), ("right", "RIGHT")))
        >>> for decision in kpukit.act("runs/signs", 0, settings=settings, port="COM3", frames=300):
        ...     print(decision.command)
    """
    loaded = load(model, reporter=reporter)
    card = loaded.card
    check_frames(frames)
    if settings.app:
        raise KpukitError("An `app` runs only on a board. Try it on this PC with `kpukit simulate`.")
    if not (settings.on or settings.track or settings.count_line):
        raise KpukitError(f"No class has a command. Add one, such as `on` {card.labels[0]}=LEFT.")
    for warning in settings.check(card.labels, card.task):
        reporter.warn(warning)
    follower = Follower(card, settings.only or None, settings.track, settings.count_line)
    pictures = sources.frames(source)
    pilot = actions.Pilot(card.labels, card.task, settings)
    threshold = actions.lowest_score(settings, card.threshold)

    def decide(name: str, picture: Picture) -> Decision:
        upright = _flipped(picture, settings)
        frame = to_frame(upright)
        prediction = loaded.predict_frame(frame, threshold, settings.iou, size=FRAME_SIZE)
        if follower.is_needed:
            followed = follower.follow(result_of(prediction, Input(name, frame), FRAME_SIZE))
            assert isinstance(followed, DetectorResult)
            prediction = followed
        command, target = pilot.decide(_as_on_board(prediction), partial(has_detail, upright, card.crop))
        if isinstance(prediction, DetectorResult):
            return Decision(name, frame, prediction, command, target, prediction.counts, prediction.crossings)
        return Decision(name, frame, prediction, command, target)

    def run() -> Generator[Decision]:
        with ExitStack() as stack:
            window = stack.enter_context(Preview("kpukit act")) if show else None
            stack.enter_context(closing(pictures))
            robot = None if port is None else stack.enter_context(_connected(port, settings))
            for name, picture in islice(pictures, frames):
                decision = decide(name, picture)
                if robot:
                    robot.wait_for_turn()
                    robot.tell(decision.command, decision.target)
                yield decision
                if window:
                    window.show(draw(decision.frame, decision.prediction), decision.command)
                    if window.closed:
                        return

    return run()


class _Robot:
    """The far end of a serial port, which hears what it would from the board's header pin."""

    def __init__(self, link: serial.Serial, plain: bool) -> None:
        self._link = link
        self._plain = plain
        self._sequence = 0
        self._next_time = 0.0
        link.write_timeout = WRITE_SECONDS

    def wait_for_turn(self) -> None:
        time.sleep(max(0.0, self._next_time - time.monotonic()))
        self._next_time = time.monotonic() + FRAME_SECONDS

    def tell(self, command: str, target: tuple[int, int, int] = actions.NO_TARGET) -> None:
        action_line = protocol.action_line(self._sequence, command, target)
        line = f"{command}\n" if self._plain else f"{action_line}\r\n"
        self._sequence = protocol.next_sequence(self._sequence)
        try:
            self._link.write(line.encode())
            self._link.flush()  # at a low baud rate, stale commands must not queue up ahead of a STOP
        except OSError as error:
            raise KpukitError(
                f"{self._link.port} takes no more commands ({error}), so the robot may not have stopped. "
                "Check it and its cable."
            ) from error


@contextmanager
def _connected(port: str, settings: Settings) -> Iterator[_Robot]:
    """A robot that is told the idle command first and last, whatever ends the run."""
    with open_port(port, settings.baud, reads=False) as link:
        robot = _Robot(link, settings.plain)
        try:
            robot.tell(settings.idle)
            yield robot
        finally:
            robot.tell(settings.idle)


def _flipped(picture: Picture, settings: Settings) -> Picture:
    if settings.vflip:
        picture = picture[::-1]
    if settings.hflip:
        picture = picture[:, ::-1]
    return picture


def _as_on_board(prediction: Prediction) -> list[tuple[int, ...]]:
    """A prediction in the firmware's whole numbers: class and percent, and for each box x, y, w and h too."""
    if isinstance(prediction, Classification):
        return [(prediction.index, round(prediction.score * 100))]
    return board_boxes(prediction)
