"""Turns the bytes that the firmware sends into frames, whatever else is on the line."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from kpukit.core.errors import BoardFault
from kpukit.core.predictions import Box
from kpukit.core.progress import SILENT, Reporter
from kpukit.onboard import protocol

_LONGEST_LINE = 8192  # three times a line of 100 boxes
_TRACEBACK = b"Traceback (most recent call last):"
_DEEPEST_TRACEBACK = 40
_SEQUENCES = 1 << 16


@dataclass(frozen=True)
class Frame:
    number: int  # the board's count, which starts at 0 and wraps at 65536
    time: float  # when it arrived, as `time.time()` gives it
    lost: int  # how many frames just before this one never arrived whole
    boxes: tuple[Box, ...] = ()  # a detector's, best first, in the camera's 320x240 pixels
    found: int = 0  # more than len(boxes) if --max-boxes cut the list short
    label: str | None = None  # a classifier's best class
    score: float | None = None
    command: str | None = None  # with `deploy --on`


class Reader:
    """Feed it bytes, cut anywhere. Frames wait until their labels are known, which the board repeats each second."""

    def __init__(self, reporter: Reporter = SILENT) -> None:
        self.hello: protocol.Hello | None = None
        self.script: protocol.Script | None = None  # the file that said it runs; 0.2.0's firmware does not say
        self._reporter = reporter
        self._partial = b""
        self._traceback: list[str] = []
        self._warned = False
        self._start_over()

    def _start_over(self) -> None:
        self._labels: dict[int, str] = {}
        self._label_count = 0
        self._expected: int | None = None
        self._action: protocol.Action | None = None
        self._waiting: deque[tuple[protocol.Boxes | protocol.Verdict, float, str | None]] = deque(maxlen=4096)

    def feed(self, data: bytes) -> Iterator[Frame]:
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[-_LONGEST_LINE:]
        for line in lines:
            self._take(line)
            yield from self._release()

    def _take(self, line: bytes) -> None:
        match message := protocol.parse_line(line):
            case None:
                self._take_text(line)
            case protocol.Script():
                self.script = message
            case protocol.Hello():
                self._start_over()
                self.hello, self._expected = message, 0
                if message.version != protocol.PROTOCOL_VERSION:
                    raise BoardFault("The board's main.py is from another version of kpukit. Deploy the model again.")
            case protocol.Labels():
                if message.total != self._label_count:
                    self._labels, self._label_count = {}, message.total
                self._labels |= dict(enumerate(message.names, message.first))
            case protocol.Action():
                self._action = message
            case protocol.Fault():
                self._take_fault(message)
            case _:
                action = self._action
                command = action.command if action and action.sequence == message.sequence else None
                self._waiting.append((message, time.time(), command))
                self._warned = False

    def _take_fault(self, fault: protocol.Fault) -> None:
        if fault.code != "camera-timeout":
            raise BoardFault(f"The board reports: {printable(fault.text)}")
        if not self._warned:
            self._reporter.warn(printable(fault.text))
        self._warned = True

    def _take_text(self, line: bytes) -> None:
        """Boot messages and noise are dropped. A traceback is its heading, indented lines, and one line more."""
        if _TRACEBACK in line:
            self._traceback = [_TRACEBACK.decode()]
        elif self._traceback:
            self._traceback.append(printable(line.decode(errors="replace").rstrip()))
            if not line.startswith(b"  ") or len(self._traceback) > _DEEPEST_TRACEBACK:
                text, self._traceback = "\n".join(self._traceback), []
                if '"boot.py"' not in text:
                    raise BoardFault(f"The script on the board failed. Correct it, or deploy the model again.\n{text}")
                self._reporter.warn(f"The board's boot.py failed, though main.py will still run.\n{text}")

    def _release(self) -> Iterator[Frame]:
        while self._waiting:
            message = self._waiting[0][0]
            classes = [box[0] for box in message.boxes] if isinstance(message, protocol.Boxes) else [message.class_id]
            if all(index in self._labels for index in classes):
                yield self._frame(*self._waiting.popleft())
            elif len(self._labels) >= self._label_count > 0:
                self._waiting.popleft()  # it names a class that does not exist, so it counts as lost
            else:
                return

    def _frame(self, message: protocol.Boxes | protocol.Verdict, arrival: float, command: str | None) -> Frame:
        gap = 0 if self._expected is None else (message.sequence - self._expected) % _SEQUENCES
        self._expected = protocol.next_sequence(message.sequence)
        head = (message.sequence, arrival, gap if gap < _SEQUENCES // 2 else 0)  # a step back is a restart
        if isinstance(message, protocol.Verdict):
            return Frame(*head, label=self._labels[message.class_id], score=message.score / 100, command=command)
        boxes = tuple(Box(self._labels[index], percent / 100, *box) for index, percent, *box in message.boxes)
        return Frame(*head, boxes, message.found, command=command)


def printable(text: str) -> str:
    """Text from the board, with nothing in it that could steer a terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)
