"""Follows kpukit's own firmware through a simulation: its faults, its app's prints, and a tidy end for that app."""

from kpukit.board.link import CTRL_C
from kpukit.board.stream import AppLine, ErrorReport, MessageReader
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.halts import ScriptEnd, Stopped, time_up

_TRACEBACK_START = b"\nT"  # of the one that Ctrl-C ends in. Every line of the firmware's own starts with a $.
_FAREWELL_SECONDS = 9
_SLOW_FAREWELL_NOTE = f"The app had not stopped {_FAREWELL_SECONDS} s after Ctrl-C, so it was cut off."


class Supervisor:
    """Listens to a board's console. The firmware repeats a fatal fault for ever, so the first one ends the run.

    Attributes:
        fault: Why the firmware stopped, if it did.
        prints: Each line that the app has printed.
    """

    def __init__(self, board: SimulatedBoard) -> None:
        self.fault: str | None = None
        self.prints: list[str] = []
        self._board = board
        self._reader = MessageReader()
        self._stop_reason: str | None = None
        self._has_stopped = False
        self._last_byte = b""
        self._deliver = board.console.listener
        board.console.listener = self._listen

    def stop_tidily(self, reason: str) -> None:
        """Press Ctrl-C, so that the app's `on_stop` runs and its helpers save and send what they hold."""
        if self._stop_reason is None:
            self._stop_reason = reason
            self._board.console.feed(CTRL_C)
            self._board.clock.at(self._board.clock.now + _FAREWELL_SECONDS, self._cut_off)

    def outcome(self, end: ScriptEnd) -> ScriptEnd:
        """How the run ended, given that its last Ctrl-C was no error."""
        if self._stop_reason and end.kind == "error" and "KeyboardInterrupt" in end.text:
            return ScriptEnd("stopped", self._stop_reason)
        return end

    def _cut_off(self) -> None:
        self._board.note(_SLOW_FAREWELL_NOTE)
        time_up()

    def _listen(self, data: bytes) -> None:
        if self._has_stopped:
            return
        if self._stop_reason and (end := (self._last_byte + data).find(_TRACEBACK_START)) >= 0:
            data = data[: end + 1 - len(self._last_byte)]
            self._has_stopped = True
            self._board.clock.throw(Stopped(self._stop_reason))
        self._last_byte = data[-1:] or self._last_byte
        self._deliver(data)
        for message in self._reader.feed(data):
            if isinstance(message, AppLine):
                self.prints.append(message.text)
                self._board.reporter.relay(message.text)
            elif isinstance(message, ErrorReport) and message.is_fatal and not message.is_traceback:
                self.fault = self.fault or f"The firmware stopped: {message.text}"
                self._board.stop()
