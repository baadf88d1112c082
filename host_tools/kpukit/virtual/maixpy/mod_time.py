"""`utime`."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

from kpukit.virtual.maixpy.arguments import integer, integers, real
from kpukit.virtual.maixpy.binding import Members, Part, public
from kpukit.virtual.maixpy.state import BoardState

CPU_HERTZ = 400_000_000
_EPOCH = datetime(2000, 1, 1)
_TICKS_PERIOD = 2**62
_FPS_WINDOW_MS = 2000


def members(board: BoardState) -> Members:
    """What `import utime` gives."""
    return public(Time(board))


class FrameClock(Part):
    """What `time.clock()` gives. It counts in whole milliseconds, as the board's does."""

    def __init__(self, board: BoardState) -> None:
        super().__init__(board)
        self.reset()

    def reset(self) -> None:
        self._start_ms = self._total_ms = self._frames = 0

    def tick(self) -> None:
        self._start_ms = _ticks(self._board, 1000)

    def avg(self) -> float:
        self._frames += 1
        self._total_ms += _ticks(self._board, 1000) - self._start_ms
        return self._total_ms / self._frames

    def fps(self) -> float:
        average = self.avg()
        if self._total_ms >= _FPS_WINDOW_MS:
            self._total_ms = self._frames = 0
        return 1000 / average if average else math.inf


class Time(Part):
    """The functions of `utime`. The calendar starts in 2000 at each reset."""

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
        return (integer(ticks) + integer(delta)) % _TICKS_PERIOD

    def ticks_diff(self, end: int, start: int, /) -> int:
        difference = integer(end) - integer(start)
        half_period = _TICKS_PERIOD // 2
        return (difference + half_period) % _TICKS_PERIOD - half_period

    def clock(self) -> FrameClock:
        return FrameClock(self._board)

    def time(self) -> int:
        return _ticks(self._board, 1)

    def localtime(self, seconds: int | None = None, /) -> tuple[int, ...]:
        if seconds is None:
            seconds = self.time()
        moment = _EPOCH + timedelta(seconds=integer(seconds))
        return moment.timetuple()[:8]

    def mktime(self, fields: Sequence[int], /) -> int:
        """A field that is out of range carries into the next."""
        fields = integers(fields)
        if len(fields) not in (8, 9):
            raise TypeError(f"mktime needs a tuple of length 8 or 9 ({len(fields)} given)")
        year, month, day, hours, minutes, seconds = fields[:6]
        carried_years, month_index = divmod(month - 1, 12)
        month_start = datetime(year + carried_years, month_index + 1, 1)
        into_month = timedelta(days=day - 1, hours=hours, minutes=minutes, seconds=seconds)
        since_epoch = month_start - _EPOCH + into_month
        return int(since_epoch.total_seconds())


def _ticks(board: BoardState, per_second: int) -> int:
    return int(board.clock.uptime * per_second)
