"""`utime`."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from kpukit.virtual.maixpy.binding import Part, integer, integers, public, real, unsimulated

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

EPOCH = datetime(2000, 1, 1)
TICKS_PERIOD = 2**62
CPU_HERTZ = 400_000_000
FPS_WINDOW_MS = 2000


def _ticks(board: "Board", per_second: int) -> int:
    return int(board.clock.uptime * per_second)


class FrameClock(Part):
    """What `time.clock()` gives. It counts in whole milliseconds, as the board's does."""

    def __init__(self, board: "Board") -> None:
        super().__init__(board)
        self.reset()

    def reset(self) -> None:
        self._start = self._total = self._frames = 0

    def tick(self) -> None:
        self._start = _ticks(self._board, 1000)

    def avg(self) -> float:
        self._frames += 1
        self._total += _ticks(self._board, 1000) - self._start
        return self._total / self._frames

    def fps(self) -> float:
        average = self.avg()
        if self._total >= FPS_WINDOW_MS:
            self._total = self._frames = 0
        return 1000 / average if average else math.inf


class Time(Part):
    def sleep(self, seconds: float, /) -> None:
        self.sleep_ms(int(real(seconds) * 1000))

    def sleep_ms(self, milliseconds: int, /) -> None:
        self._board.clock.sleep(integer(milliseconds) / 1e3)

    def sleep_us(self, microseconds: int, /) -> None:
        self._board.clock.sleep(integer(microseconds) / 1e6)

    def ticks_ms(self) -> int:
        return _ticks(self._board, 1000)

    ticks = ticks_ms

    def ticks_us(self) -> int:
        return _ticks(self._board, 1_000_000)

    def ticks_cpu(self) -> int:
        return _ticks(self._board, CPU_HERTZ)

    def ticks_add(self, ticks: int, delta: int, /) -> int:
        return (integer(ticks) + integer(delta)) % TICKS_PERIOD

    def ticks_diff(self, end: int, start: int, /) -> int:
        return (integer(end) - integer(start) + TICKS_PERIOD // 2) % TICKS_PERIOD - TICKS_PERIOD // 2

    def clock(self) -> FrameClock:
        return FrameClock(self._board)

    def time(self) -> int:
        return _ticks(self._board, 1)

    def localtime(self, seconds: int | None = None, /) -> tuple[int, ...]:
        return (EPOCH + timedelta(seconds=self.time() if seconds is None else integer(seconds))).timetuple()[:8]

    def mktime(self, fields: Sequence[int], /) -> int:
        if len(fields := integers(fields)) not in (8, 9):
            raise TypeError(f"mktime needs a tuple of length 8 or 9 ({len(fields)} given)")
        year, month, day, hours, minutes, seconds = fields[:6]
        first = datetime(year + (month - 1) // 12, (month - 1) % 12 + 1, 1)
        return int((first - EPOCH + timedelta(day - 1, seconds, minutes=minutes, hours=hours)).total_seconds())


def members(board: "Board") -> dict[str, Any]:
    return public(Time(board)) | unsimulated("utime", "set_time")
