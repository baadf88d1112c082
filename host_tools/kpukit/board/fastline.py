"""Asks kpukit's firmware for every frame, on a faster line if the cable carries it. docs/uart.md has the rules."""

import math
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Self

from kpukit.board.link import Link, Unplugged
from kpukit.core.progress import Reporter
from kpukit.onboard import protocol

_ANNOUNCEMENTS = {protocol.link_line(baud).encode(): baud for baud in (0, protocol.USUAL_BAUD, protocol.FAST_BAUD)}
_MOST_ASKS = 3  # with no answer. A script that reads nothing would lose Ctrl-C once its buffer was full.
_ANSWER_SECONDS = 1.0
_FOLLOW_SECONDS = 0.02  # for the board to change its own speed
_REPEAT_SECONDS = 0.2  # the board forgets a reader after a second
_NONSENSE_SECONDS = 2.5  # with no sound line, after which the two ends are taken to disagree
_END_SECONDS = 0.5
_RECENT_LINES = 100
_MOST_DAMAGED = 3  # among those, on the fast line
_MAX_LINE_BYTES = 8192


class FastLine:
    """Reads a board's port, and keeps both ends at one speed. Leaving the `with` puts the board's line back.

    It sends nothing until it has read a line of kpukit's protocol.

    Args:
        link: The open port.
        reporter: Is warned if the cable cannot carry the fast line.
    """

    def __init__(self, link: Link, reporter: Reporter) -> None:
        self.link = link
        self._reporter = reporter
        self._request = protocol.ASK_FAST
        self._baud = 0  # at which the board has promised every frame
        self._asks = 0
        self._asked_at = -math.inf
        self._unexplained_since = math.inf  # when bytes began that no sound line has followed
        self._damage: deque[bool] = deque(maxlen=_RECENT_LINES)  # for each line since the last change of speed
        self._partial_line = b""
        self._closing = False
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._keep_asking, daemon=True)  # the caller may be slow to read

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._changed.set()
        self._thread.join()
        if not (self._baud or self._asks):
            return
        with suppress(Unplugged):
            self.link.write(bytes([protocol.ASK_END]))
            if self._baud:
                self.link.read_until(protocol.link_line(0).encode(), _END_SECONDS)
            self.link.set_baud(protocol.USUAL_BAUD)

    def read(self) -> bytes:
        """Give what has arrived, as `Link.read` does."""
        data = self.link.read()
        now = time.monotonic()
        if data:
            self._unexplained_since = min(self._unexplained_since, now)
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            self._hear(line.rstrip(), now)
        if self._baud == protocol.FAST_BAUD and now - self._unexplained_since > _NONSENSE_SECONDS:
            if self._has_worked():  # so the board has restarted
                self._follow(0)
            else:
                self._give_up()
        return data

    def _hear(self, line: bytes, now: float) -> None:
        _, dollar, body = line.rpartition(b"$")
        announced = _ANNOUNCEMENTS.get(dollar + body)
        is_fast = self._baud == protocol.FAST_BAUD
        if announced is not None:
            if is_fast and (announced == protocol.FAST_BAUD or not self._has_worked()):
                self._give_up()  # the board had gone back, so it could not hear this end
            else:
                self._follow(announced)
            return
        message = protocol.parse_line(line)
        if dollar:
            self._damage.append(message is None)
        if is_fast and sum(self._damage) > _MOST_DAMAGED:
            self._give_up()
        if message is None:
            return
        self._unexplained_since = math.inf
        if isinstance(message, protocol.Hello):
            self._follow(0)
        if not self._baud and self._asks < _MOST_ASKS and now - self._asked_at > _ANSWER_SECONDS:
            self._asks += 1
            self._asked_at = now
            self.link.write(bytes([self._request]))

    def _has_worked(self) -> bool:
        return not all(self._damage)

    def _follow(self, baud: int) -> None:
        self._baud = baud
        self.link.set_baud(baud or protocol.USUAL_BAUD)
        self._asks = 0
        self._asked_at = -math.inf
        self._unexplained_since = time.monotonic()
        self._damage.clear()
        self._changed.set()

    def _give_up(self) -> None:
        self._reporter.warn(
            f"The line fails at {protocol.FAST_BAUD:,} baud. Going on at {protocol.USUAL_BAUD:,}, "
            "where many boxes slow the board down."
        )
        self._request = protocol.ASK_SLOW
        self._follow(0)

    def _keep_asking(self) -> None:
        with suppress(Unplugged):
            while not self._closing:
                if self._changed.wait(_REPEAT_SECONDS):
                    self._changed.clear()
                    time.sleep(_FOLLOW_SECONDS)
                if self._baud and not self._closing:
                    self.link.write(bytes([self._request]))
