"""Drives a robot that has no K210: the PC's camera and the simulator feed the firmware's own rules."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import serial

from kpukit.board.ports import open_port
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.core.predictions import Classification, Prediction
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.settings import Settings
from kpukit.inference.capture import has_detail
from kpukit.inference.model import Model
from kpukit.media.camera import to_frame
from kpukit.media.sources import frames
from kpukit.media.video import Source
from kpukit.onboard import actions, protocol

FRAME_SECONDS = 1 / 30  # a robot hears no more often than it would from the board, even when a video is read faster
WRITE_SECONDS = 2


@dataclass(frozen=True, eq=False)
class Decision:
    """One frame's outcome. `target` is x, y and size, as in the protocol's A line."""

    name: str
    frame: Picture
    prediction: Prediction
    command: str
    target: tuple[int, int, int]


class _Robot:
    """The far end of a serial port, which hears what it would from the board's header pin."""

    def __init__(self, link: serial.Serial, plain: bool) -> None:
        self._link, self._plain = link, plain
        self._sequence = 0
        self._next_time = 0.0
        link.write_timeout = WRITE_SECONDS

    def wait_for_turn(self) -> None:
        time.sleep(max(0.0, self._next_time - time.monotonic()))
        self._next_time = time.monotonic() + FRAME_SECONDS

    def tell(self, command: str, target: tuple[int, int, int] = actions.NO_TARGET) -> None:
        line = f"{command}\n" if self._plain else protocol.action_line(self._sequence, command, target) + "\r\n"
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
def _connected(port: str | None, settings: Settings) -> Iterator[_Robot | None]:
    """A robot that is told the idle command first and last, whatever ends the run."""
    if port is None:
        yield None
        return
    with open_port(port, settings.baud, reads=False) as link:
        robot = _Robot(link, settings.plain)
        try:
            robot.tell(settings.idle)
            yield robot
        finally:
            robot.tell(settings.idle)


def act(
    model: Model, source: Source, settings: Settings, port: str | None = None, reporter: Reporter = SILENT
) -> Generator[Decision]:
    """Decide on each frame of `source`, and send the command to `port` if there is one. Close this to stop."""
    card = model.card
    if not settings.on:
        raise KpukitError(f"No class has a command. Add one, such as --on {card.labels[0]}=LEFT.")
    for warning in settings.check(card.labels, card.task):
        reporter.warn(warning)
    pilot = actions.Pilot(card.labels, card.task, settings)
    threshold = actions.lowest_score(settings, card.threshold)
    with closing(frames(source)) as pictures, _connected(port, settings) as robot:
        for name, picture in pictures:
            upright = picture[:: -1 if settings.vflip else 1, :: -1 if settings.hflip else 1]
            frame = to_frame(upright)
            prediction = model.predict_frame(frame, threshold, settings.iou)
            command, target = pilot.decide(_seen(prediction), partial(has_detail, upright, card.crop))
            if robot:
                robot.wait_for_turn()
                robot.tell(command, target)
            yield Decision(name, frame, prediction, command, target)


def _seen(prediction: Prediction) -> list[tuple[int, ...]]:
    """A prediction in the whole numbers that the board works with."""
    if isinstance(prediction, Classification):
        return [(prediction.index, round(prediction.score * 100))]
    boxes = prediction.xyxy.clip(0, FRAME_SIZE * 2).tolist()
    return [
        tuple(map(round, (index, score * 100, x1, y1, x2 - x1, y2 - y1)))
        for index, score, (x1, y1, x2, y2) in zip(
            prediction.classes.tolist(), prediction.scores.tolist(), boxes, strict=True
        )
    ]
