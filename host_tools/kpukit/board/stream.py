"""Turns the bytes that the firmware sends into messages and then frames, whatever else is on the line."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kpukit.core.counting import Counts
from kpukit.core.errors import BoardFault
from kpukit.core.predictions import Box
from kpukit.core.progress import SILENT, Reporter
from kpukit.onboard import protocol, tracking

_MAX_LINE_BYTES = 8192  # three times a line of 100 boxes
_TRACEBACK_HEADING = "Traceback (most recent call last):"
_MAX_TRACEBACK_LINES = 40
_MAX_PRINTED_LETTERS = 65536  # a longer line of an app's is given in parts
_MAX_FRAME_PRINTS = 10_000
_MAX_WAITING_FRAMES = 4096
_MAX_LISTED_BOXES = 3  # with more than this, a frame's text only counts them
_SEQUENCE_COUNT = 1 << 16


@dataclass(frozen=True)
class Frame:
    """What the board saw in one picture from its camera.

    Attributes:
        number: The board's count of frames, which starts at 0 and wraps round at 65536.
        time: When it arrived, as `time.time()` gives it.
        lost: How many frames just before this one never arrived whole.
        boxes: A detector's boxes, best first, in the camera's 320x240 pixels. When tracking, each has an `id`.
        found: How many boxes the model found. It is more than `len(boxes)` if `max_boxes` cut the list short.
        label: A classifier's best class. It is None for a detector.
        score: That class's score, from 0 to 1.
        command: The command in force, if the model was deployed with `on` rules or an app.
        counts: With a `count_line`, each label's two totals since the board started, one for each direction.
        prints: The lines that the app has printed since the frame before.

    Example:
        >>> frame = next(kpukit.watch())
        >>> print([box.label for box in frame.boxes])
    """

    number: int
    time: float
    lost: int
    boxes: tuple[Box, ...] = ()
    found: int = 0
    label: str | None = None
    score: float | None = None
    command: str | None = None
    counts: Counts = field(default_factory=dict, hash=False)
    prints: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Frame {self.number}: {self.summary()}>"

    def summary(self) -> str:
        """Say what was seen, in a few words: the command, any counts, and then the class or the boxes."""
        command = f"[{self.command}] " if self.command else ""
        shown = [label for label, totals in self.counts.items() if any(totals) or len(self.counts) <= _MAX_LISTED_BOXES]
        totals = ", ".join(f"{label} {self.counts[label][0]}/{self.counts[label][1]}" for label in shown)
        counts = f"(counted: {totals or 'none'}) " if self.counts else ""
        return printable(command + counts + self._describe())

    def _describe(self) -> str:
        if self.label is not None:
            return f"{self.label} {self.score:.0%}"
        if not self.boxes:
            return "-"
        if len(self.boxes) > _MAX_LISTED_BOXES:
            counts = Counter(box.label for box in self.boxes)
            return ", ".join(f"{count} {label}" for label, count in counts.most_common())
        return ", ".join(map(_describe_box, self.boxes))

    def as_json(self) -> dict[str, Any]:
        """Give the frame as `kpukit monitor --json` prints it."""
        line: dict[str, Any] = {"frame": self.number, "time": round(self.time, 3), "lost": self.lost}
        if self.label is None:
            line["found"] = self.found
            line["boxes"] = [box._asdict() for box in self.boxes]
        else:
            line["label"] = self.label
            line["score"] = self.score
        if self.command:
            line["command"] = self.command
        if self.counts:
            line["counts"] = {label: list(totals) for label, totals in self.counts.items()}
        if self.prints:
            line["prints"] = list(self.prints)
        return line


class ErrorReport(NamedTuple):
    """A fault that the firmware reported, or a traceback.

    Attributes:
        text: The fault's message, or the whole traceback. It is safe to print.
        is_traceback: Which of the two it is.
        is_fatal: False where the firmware goes on: after a camera timeout, or a failure of boot.py.
    """

    text: str
    is_traceback: bool
    is_fatal: bool


class AppLine(NamedTuple):
    """A whole line that an app printed. It is safe to print."""

    text: str


FrameMessage = protocol.Boxes | protocol.Verdict
FramePart = protocol.Action | protocol.Ids | protocol.Totals  # these come just before their frame's own line
Message = protocol.Script | protocol.Hello | protocol.Labels | FramePart | FrameMessage | AppLine | ErrorReport


class MessageReader:
    """Cuts a serial stream into the protocol's messages and reports of errors. Boot text and noise are dropped."""

    def __init__(self) -> None:
        self._partial_line = b""
        self._traceback: list[str] = []
        self._printed = ""  # the pieces so far of an app's line

    def feed(self, data: bytes) -> Iterator[Message]:
        """Take the next bytes, cut anywhere, and yield each message that they complete."""
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            message = self._read_line(line)
            if message is not None:
                yield message

    def _read_line(self, line: bytes) -> Message | None:
        message = protocol.parse_line(line)
        if message is None:
            return self._read_text(line.decode(errors="replace"))
        if isinstance(message, protocol.Fault):
            is_fatal = message.code != "camera-timeout"
            return ErrorReport(printable(message.text), is_traceback=False, is_fatal=is_fatal)
        if isinstance(message, protocol.Printed):
            return self._join(message)
        return message

    def _join(self, piece: protocol.Printed) -> AppLine | None:
        self._printed += piece.text
        if not piece.ends_line and len(self._printed) < _MAX_PRINTED_LETTERS:
            return None
        text, self._printed = self._printed, ""
        return AppLine("\t".join(map(printable, text.split("\t"))))

    def _read_text(self, line: str) -> ErrorReport | None:
        """A traceback is its heading, indented lines, and one line more."""
        if _TRACEBACK_HEADING in line:
            self._traceback = [_TRACEBACK_HEADING]
            return None
        if not self._traceback:
            return None
        self._traceback.append(printable(line.rstrip()))
        if line.startswith("  ") and len(self._traceback) <= _MAX_TRACEBACK_LINES:
            return None
        text = "\n".join(self._traceback)
        self._traceback = []
        return ErrorReport(text, is_traceback=True, is_fatal='"boot.py"' not in text)


class _Arrival(NamedTuple):
    """A frame as it came, with numbers for its classes."""

    message: FrameMessage
    time: float
    parts: dict[type, Any]  # each `FramePart` that came with it, by its type
    prints: tuple[str, ...]

    @property
    def class_ids(self) -> set[int]:
        """Those whose labels it needs."""
        if isinstance(self.message, protocol.Verdict):
            return {self.message.class_id}
        counted = self.parts[protocol.Totals].classes if protocol.Totals in self.parts else ()
        return {*counted, *(box[0] for box in self.message.boxes)}

    @property
    def tracking_lines(self) -> int:
        """How many of the lines of ids and totals it has."""
        return (protocol.Ids in self.parts) + (protocol.Totals in self.parts)


class Reader:
    """Makes frames from the firmware's serial lines, for a port that you open yourself.

    Frames wait until their labels are known, which the board repeats each second.

    Args:
        reporter: Is warned of a camera timeout, and of a boot.py that failed. It is relayed what an app prints.

    Attributes:
        hello: The firmware's greeting, once it has come.
        script: What the firmware said of the file that it runs from. The firmware of 0.2.0 does not say.

    Example:
        >>> reader = kpukit.Reader()
        >>> with open("serial.log", "rb") as log:
        ...     for frame in reader.feed(log.read()):
        ...         print(frame.number, frame.boxes)
    """

    def __init__(self, reporter: Reporter = SILENT) -> None:
        self.hello: protocol.Hello | None = None
        self.script: protocol.Script | None = None
        self._reporter = reporter
        self._messages = MessageReader()
        self._warned_of_timeout = False
        self._start_over()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Take the next bytes from the board. Nothing is read until you loop over the result.

        Args:
            data: Any number of bytes, cut anywhere.

        Yields:
            Each frame that is now complete.

        Raises:
            BoardFault: If the board's script reports a fault, ends in a traceback, or is from another kpukit.
        """
        for message in self._messages.feed(data):
            self._handle(message)
            yield from self._labelled_frames()

    def _start_over(self) -> None:
        self._labels: dict[int, str] = {}
        self._label_count = 0
        self._next_sequence: int | None = None
        self._parts: dict[type, FramePart] = {}
        self._prints: deque[str] = deque(maxlen=_MAX_FRAME_PRINTS)
        self._tracking_lines = 0  # that the last frame had
        self._waiting: deque[_Arrival] = deque(maxlen=_MAX_WAITING_FRAMES)

    def _handle(self, message: Message) -> None:
        match message:
            case protocol.Script():
                self.script = message
            case protocol.Hello():
                self._handle_hello(message)
            case protocol.Labels():
                self._handle_labels(message)
            case protocol.Action() | protocol.Ids() | protocol.Totals():
                self._parts[type(message)] = message
            case AppLine():
                self._prints.append(message.text)
                self._reporter.relay(message.text)
            case ErrorReport(is_traceback=True):
                self._handle_traceback(message)
            case ErrorReport():
                self._handle_fault(message)
            case _:
                self._handle_frame(message)

    def _handle_hello(self, hello: protocol.Hello) -> None:
        self._start_over()
        self.hello = hello
        self._next_sequence = 0
        if hello.version != protocol.PROTOCOL_VERSION:
            raise BoardFault("The board's main.py is from another version of kpukit. Deploy the model again.")

    def _handle_labels(self, labels: protocol.Labels) -> None:
        if labels.total != self._label_count:
            self._labels = {}
            self._label_count = labels.total
        self._labels.update(enumerate(labels.names, labels.first))

    def _handle_traceback(self, report: ErrorReport) -> None:
        if report.is_fatal:
            raise BoardFault(f"The script on the board failed. Correct it, or deploy the model again.\n{report.text}")
        self._reporter.warn(f"The board's boot.py failed, though main.py will still run.\n{report.text}")

    def _handle_fault(self, report: ErrorReport) -> None:
        if report.is_fatal:
            raise BoardFault(f"The board reports: {report.text}")
        if not self._warned_of_timeout:
            self._reporter.warn(report.text)
        self._warned_of_timeout = True

    def _handle_frame(self, message: FrameMessage) -> None:
        """A frame whose ids or totals went missing, as they may for a reader that joins late, counts as lost."""
        parts = {kind: part for kind, part in self._parts.items() if part.sequence == message.sequence}
        arrival = _Arrival(message, time.time(), parts, tuple(self._prints))
        if self._waiting and self._waiting[-1].tracking_lines < arrival.tracking_lines:
            self._waiting.pop()
        if arrival.tracking_lines >= self._tracking_lines:
            self._waiting.append(arrival)
            self._prints.clear()
        self._tracking_lines = arrival.tracking_lines
        self._warned_of_timeout = False

    def _labelled_frames(self) -> Iterator[Frame]:
        """The waiting frames whose labels are known by now."""
        while self._waiting:
            class_ids = self._waiting[0].class_ids
            if class_ids <= self._labels.keys():
                yield self._make_frame(self._waiting.popleft())
            elif 0 < self._label_count <= len(self._labels):
                self._waiting.popleft()  # it names a class that does not exist, so it counts as lost
            else:
                return

    def _make_frame(self, arrival: _Arrival) -> Frame:
        message = arrival.message
        lost = self._count_lost(message.sequence)
        self._next_sequence = protocol.next_sequence(message.sequence)
        action = arrival.parts.get(protocol.Action)
        frame = Frame(message.sequence, arrival.time, lost, command=action and action.command, prints=arrival.prints)
        if isinstance(message, protocol.Verdict):
            return replace(frame, label=self._labels[message.class_id], score=message.score / 100)
        boxes = []
        ids = iter(arrival.parts[protocol.Ids].ids if protocol.Ids in arrival.parts else ())
        for class_id, percent, x, y, w, h in message.boxes:
            boxes.append(Box(self._labels[class_id], percent / 100, x, y, w, h, next(ids, None)))
        counts = self._counts(arrival.parts.get(protocol.Totals))
        return replace(frame, boxes=tuple(boxes), found=message.found, counts=counts)

    def _counts(self, message: protocol.Totals | None) -> Counts:
        if message is None:
            return {}
        return tracking.counts_by_label(self._labels, message.classes, defaultdict(lambda: (0, 0), message.totals))

    def _count_lost(self, sequence: int) -> int:
        if self._next_sequence is None:
            return 0
        gap = (sequence - self._next_sequence) % _SEQUENCE_COUNT
        restarted = gap >= _SEQUENCE_COUNT // 2  # the count has stepped back
        return 0 if restarted else gap


def printable(text: str) -> str:
    """Give text from the board with "?" for each character that could steer a terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)


def _describe_box(box: Box) -> str:
    name = box.label if box.id is None else f"{box.label} #{box.id}"
    return f"{name} {box.score:.0%} at {box.x},{box.y} {box.w}x{box.h}"
