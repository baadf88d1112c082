"""Tries an app with no model: the firmware runs on the mock, and is given each frame's boxes."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from kpukit.api.deploy import SettingsFields
from kpukit.api.observe import SentEvent, pin_history, sent_events, servo_angles
from kpukit.api.simulate import Simulation, simulate
from kpukit.board.stream import Frame, Reader
from kpukit.core.counting import Counts
from kpukit.core.errors import BoardFault, KpukitError
from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.device.bundle import SCRIPT_NAME, rehearsal_py
from kpukit.device.settings import Settings
from kpukit.media.sources import CameraSource, camera_shots
from kpukit.onboard import actions, rehearsal
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.installing import store_app

_BOX_FIELDS = 6
_SQUARE_SIDE = 40  # of the chequered picture, which has the detail that a command needs
_HOW_TO_WRITE = 'Give a list of boxes such as [("cup", 0.9, 10, 20, 30, 40)], or a class such as ("cat", 0.9).'


@dataclass(frozen=True, repr=False)
class AppRun:
    """What an app did with the frames that it was given.

    Attributes:
        frames: Each frame that the app got through, as `watch` would give it.
        simulation: The whole run, with the LCD's frames, the UARTs' bytes and the board's files.

    Example:
        >>> run = kpukit.run_app("my.py", [[("cup", 0.9, 10, 20, 30, 40)], []])
        >>> assert run.commands == ["GO", "STOP"]
    """

    frames: list[Frame]
    simulation: Simulation

    def __repr__(self) -> str:
        return f"<AppRun of {len(self.frames)} frames{', failed' if self.failure else ''}>"

    @property
    def failure(self) -> str | None:
        """The app's error, with its file and line. It is None if there was none."""
        return self.simulation.failure

    @property
    def commands(self) -> list[str | None]:
        """The robot's command in each frame."""
        return [frame.command for frame in self.frames]

    @property
    def prints(self) -> list[str]:
        """Each line that the app printed."""
        return self.simulation.prints

    @property
    def counts(self) -> Counts:
        """With a `count_line`, each label's two totals at the end."""
        return self.frames[-1].counts if self.frames else {}

    @property
    def events(self) -> list[SentEvent]:
        """What the app published or posted, as `sent_events` gives it."""
        return sent_events(self.simulation)

    @property
    def files(self) -> dict[str, bytes]:
        """The board's files at the end, by their whole paths."""
        return self.simulation.board.files

    def servo_angles(self, pin: str | int) -> list[float]:
        """Each angle that the servo on a pin took, in degrees."""
        return servo_angles(self.simulation, pin)

    def pin(self, pin: str | int) -> list[int | None]:
        """A pin's level at the end of each frame: 1, 0, or None while it is no output.

        Raises:
            KpukitError: If there is no such pin.
        """
        history = pin_history(self.simulation, pin)
        levels = []
        for shown in self.simulation.frames[: len(self.frames)]:
            signals = [signal for seconds, signal in history if seconds <= shown.time]
            levels.append(signals[-1] if signals and isinstance(signals[-1], int) else None)
        return levels


def run_app(
    file: str | Path,
    frames: Iterable[Sequence[Any]],
    *,
    labels: Sequence[str] = (),
    pictures: CameraSource | None = None,
    sd: bool = False,
    inputs: str | Iterable[str] = (),
    check: bool = True,
    **fields: Unpack[SettingsFields],
) -> AppRun:
    """Run an app on boxes that you give, with no model. All else is the firmware's own code, on the mock.

    The frames come at 30 a second of the board's time. After the last, `on_stop` is called.

    Args:
        file: The app. It runs with your rights, like any Python file.
        frames: For each frame, a list of boxes, each as (label, score, x, y, w, h). For a classifier, (label, score).
            As on the board, a box is cut to the 320x240 frame.
        labels: Labels that the model would have, besides those in `frames`, `only` and `on`.
        pictures: What the camera sees, round and round. Unless given, it sees a chequered pattern.
        sd: Whether an empty SD card is in.
        inputs: What happens to the board, as for `simulate`.
        check: Whether to raise if the app fails. With False, the result's `failure` says why it did.
        **fields: Any of the fields of `Settings`, such as `track=True`. No box is left out for its score, unless you
            give a `threshold`.

    Returns:
        The commands, prints, pins, counts, events and servo angles.

    Raises:
        BoardFault: If the app fails, and `check` is True.
        KpukitError: If the app has a mistake that `deploy` would find, or a frame or a setting cannot be used.

    Example:
        >>> run = kpukit.run_app("my.py", [[("cup", 0.9, 10, 20, 30, 40)], []], track=True)
        >>> print(run.commands, run.prints)
    """
    fields["app"] = file
    settings = Settings(**fields)
    settings.check_header_pin()
    given = list(frames)
    if not given:
        raise KpukitError("`frames` is empty. For one frame with no boxes, give [[]].")
    is_classifier = all(map(_is_a_class, given))
    seen = [_checked(frame, number, is_classifier) for number, frame in enumerate(given)]
    known = _all_labels([*labels, *(each[0] for frame in seen for each in frame)], settings)
    task = "classifier" if is_classifier else "detector"
    card = {"task": task, "labels": known, "threshold": 0, "iou": 1, "crop": actions.WHOLE_FRAME, "model_crc": 0}
    rows = [[(known.index(label), *numbers) for label, *numbers in frame] for frame in seen]
    shots = list(islice(cycle(camera_shots(_chequered() if pictures is None else pictures)), len(rows)))
    if not shots:
        raise KpukitError("`pictures` is empty. Give a picture or more, or leave it out.")

    def prepare(board: SimulatedBoard) -> None:
        board.sd = sd
        store_app(board, file)
        board.preload(f"/flash/{rehearsal.REHEARSAL_FILE}", "\n".join(map(json.dumps, [card, *rows])).encode())

    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, SCRIPT_NAME)
        script.write_text(rehearsal_py(settings.for_model(known, task)), "ascii")
        source = (shot[1] if isinstance(shot, tuple) else shot for shot in shots)
        simulation = simulate(script, source=source, upright=True, inputs=inputs, prepare=prepare)
    if check and simulation.failure:
        raise BoardFault(simulation.failure)
    return AppRun(_frames_in(simulation.serial), simulation)


def _is_a_class(frame: Any) -> bool:
    return isinstance(frame, tuple | list) and len(frame) == 2 and isinstance(frame[0], str)


def _checked(frame: Any, number: int, is_classifier: bool) -> list[tuple[Any, ...]]:
    """A frame as the board has it, best first, but with labels for classes."""
    predictions = []
    for each in [frame] if is_classifier or not isinstance(frame, Iterable) else frame:
        fits = isinstance(each, tuple | list) and len(each) == (2 if is_classifier else _BOX_FIELDS)
        fits = fits and isinstance(each[0], str) and all(isinstance(value, Real) for value in each[1:])
        if not fits or not 0 <= each[1] <= 1 or not np.isfinite(each[1:]).all():
            raise KpukitError(f"Frame {number} of `frames` has {each!r}. {_HOW_TO_WRITE} Scores are from 0 to 1.")
        label, score, *xywh = each
        place = () if is_classifier else _in_frame(xywh, number)
        predictions.append((label, round(100 * score), *place))
    return sorted(predictions, key=lambda prediction: -prediction[1])


def _in_frame(xywh: Sequence[float], number: int) -> tuple[int, int, int, int]:
    """A box in whole pixels, cut to the frame as the board's decoder cuts it."""
    x, y, w, h = map(round, xywh)
    width, height = FRAME_SIZE
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + w, width), min(y + h, height)
    if right <= left or bottom <= top:
        raise KpukitError(
            f"Frame {number} of `frames` has a box with x, y, w, h = {x}, {y}, {w}, {h}, which covers none of the "
            f"{width}x{height} picture. Move it into the picture, or leave it out."
        )
    return left, top, right - left, bottom - top


def _all_labels(named: list[str], settings: Settings) -> list[str]:
    """With those that only the settings name, since a model would know them."""
    labels = [*named, *(label for label, _ in settings.on)]
    only = settings.only.split(",") if isinstance(settings.only, str) else settings.only
    plain = {label.casefold() for label in labels}
    labels += [label.strip() for label in only if label.strip().casefold() not in plain]
    return list(dict.fromkeys(labels)) or ["object"]


def _chequered() -> Picture:
    width, height = FRAME_SIZE
    rows, columns = np.indices((height, width)) // _SQUARE_SIDE
    grey = np.where((rows + columns) % 2, 160, 96).astype(np.uint8)
    return np.dstack([grey] * 3)


def _frames_in(serial: bytes) -> list[Frame]:
    """Those before any fault."""
    frames: list[Frame] = []
    with suppress(BoardFault):
        for frame in Reader().feed(serial):
            frames.append(frame)
    return frames
