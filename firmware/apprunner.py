"""Calls a user's app, and says where in its own files it failed."""

import gc
import os
import sys
from collections import namedtuple

from actions import MAX_COMMAND_LETTERS
from appconsole import AppConsole, traceback_of
from appfiles import AppFiles, stored_app_name
from faults import Failure, failure, is_stop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from actions import Predictions
    from tally import Tally

BOARD_HELPERS = "kpukit_board"
RESERVE_BYTES = 8192  # given back after an error, so that an app that has filled the heap can still be reported
MAX_ERROR_LETTERS = 200
MAX_CALLERS = 3

AppBox = namedtuple("AppBox", ("label", "score", "x", "y", "w", "h", "id"))
AppCrossing = namedtuple("AppCrossing", ("id", "label", "direction"))


class AppFrame:
    """What `on_frame` gets. kpukit's docs/apps.md describes each attribute."""

    label = None  # type: str | None
    score = None  # type: float | None
    target = None  # type: Any
    _command = None  # type: str | None

    def __init__(self, image: "Any", number: int) -> None:
        self.image = image
        self.number = number
        self.boxes = []  # type: list[AppBox]
        self.crossings = []  # type: list[AppCrossing]
        self.counts = {}  # type: dict[str, tuple[int, int]]

    @property
    def command(self) -> "str | None":
        """The robot's command for this frame. It is checked as it is set, so that an error names the app's line."""
        return self._command

    @command.setter
    def command(self, command: "str | None") -> None:
        fits = isinstance(command, str) and 0 < len(command) <= MAX_COMMAND_LETTERS and min(command) >= " "
        if not fits and command is not None:
            raise ValueError("a command is text of 1 to %d printable letters, not %r" % (MAX_COMMAND_LETTERS, command))
        self._command = command


class AppRunner:
    """One run of an app. `start`, `show`, `run_helpers` and `close` raise Failure for any error of the app's.

    Make it before the model's input takes most of the heap, since compiling needs several times a file's size.
    """

    def __init__(self, name: str, send: "Callable[[str], None]") -> None:
        self.name = name
        self.console = AppConsole(send)
        self.files = AppFiles(self.console)
        self.files.compile_early(BOARD_HELPERS + ".py")
        self.files.compile_early(name)
        gc.collect()
        self.variables = {"__name__": name.rsplit(".", 1)[0]}  # type: dict[str, Any]
        self.on_stop = None  # type: Any
        self.frames = 0
        self.scores = [percent / 100 for percent in range(101)]  # each new float would be a block on the heap
        self.reserve = bytearray(RESERVE_BYTES)  # type: bytearray | None

    def start(self) -> None:
        """Run the file, and then its `setup`."""
        try:
            os.stat(stored_app_name(self.name))
        except OSError:
            raise failure("no-app", self.name, os.getcwd())
        self.files.attach()
        self.call(self.files.run, self.variables, self.name)
        if "on_frame" not in self.variables:
            raise failure("app", self.name, "it has no on_frame(frame)")
        if "setup" in self.variables:
            self.call(self.variables["setup"])
        self.files.compiled.clear()
        self.on_stop = self.variables.get("on_stop")

    def show(
        self, image: "Any", labels: "Sequence[str]", predictions: "Predictions", tally: "Tally | None"
    ) -> "tuple[str | None, tuple[int, ...] | None]":
        """Call `on_frame`. Gives the command that it set, and the x, y, w and h of its target. Either may be None."""
        frame = AppFrame(image, self.frames)
        self.frames += 1
        scores = self.scores
        if predictions and len(predictions[0]) == 2:
            class_id, percent = predictions[0]
            frame.label = labels[class_id]
            frame.score = percent / 100
        else:
            ids = tally.ids if tally else [None] * len(predictions)  # type: Sequence[int | None]
            frame.boxes = [
                AppBox(labels[class_id], scores[percent], x, y, w, h, box_id)
                for (class_id, percent, x, y, w, h), box_id in zip(predictions, ids)
            ]
        if tally:
            frame.counts = tally.counts.copy()
            frame.crossings = [AppCrossing(box_id, labels[class_id], way) for box_id, class_id, way in tally.crossings]
        self.call(self.variables["on_frame"], frame)
        return frame.command, None if frame.target is None else self.call(place_of, frame.target)

    def run_helpers(self, function: str = "run_background") -> None:
        """Call a function of kpukit_board, if the app has imported that."""
        if BOARD_HELPERS in sys.modules:
            self.call(getattr(sys.modules[BOARD_HELPERS], function, bool))  # it has none if its import failed

    def close(self) -> None:
        """Call `on_stop` once, if `setup` had finished, and close the helpers. A second call does what is left."""
        on_stop = self.on_stop
        self.on_stop = None
        try:
            if on_stop:
                self.call(on_stop)
        finally:
            self.run_helpers("close_all")
            self.console.end_line()
            self.files.detach()
            self.variables.clear()

    def call(self, function: "Callable[..., Any]", *arguments: object) -> "Any":
        """Run some of the user's code."""
        try:
            return function(*arguments)
        except BaseException as error:
            self.reserve = None
            if is_stop(error):
                raise
            gc.collect()
            raise self.failure_from(error)

    def failure_from(self, error: BaseException) -> Failure:
        """The fault for an error: the user's last line in its traceback, the lines that called that, and the cause."""
        places = []  # type: list[str]
        lines = traceback_of(error).split("\n")
        if lines[0].startswith("Traceback"):
            lines.pop(0)
        while lines[0].startswith('  File "'):
            _, name, line = lines.pop(0).split('"', 2)
            if name in self.files.names and name != BOARD_HELPERS + ".py":
                places.insert(0, name + line.replace(", in <module>", ""))
        cause = " ".join(lines).strip(" :.")[:MAX_ERROR_LETTERS]
        if isinstance(error, SystemExit):
            cause = "it called sys.exit"
        callers = ["(called from %s)" % place for place in places[1 : 1 + MAX_CALLERS]]
        return failure("app", places[0] if places else self.name, " ".join([cause] + callers))


def place_of(target: "Any") -> "tuple[int, ...]":
    """A box's x, y, w and h, as whole numbers."""
    if not hasattr(target, "w"):
        raise TypeError("frame.target must be a box or None, not %r" % (target,))
    return int(target.x), int(target.y), int(target.w), int(target.h)
