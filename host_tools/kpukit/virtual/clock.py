"""The board's time, and everything that happens at a time: alarms, callbacks and interruptions."""

import math
import time
from collections import deque
from collections.abc import Callable

from kpukit.virtual.halts import Halt, on_host

_CALLBACK_QUEUE = 8  # MicroPython's scheduler drops callbacks beyond this many
_PACE_SECONDS = 0.005  # of board time between looks at the wall clock
_SHORTEST_PAUSE_SECONDS = 0.002
_MAX_LAG_SECONDS = 0.1  # a paced board that falls further behind than this does not hurry to catch up


class Clock:
    """Time moves only when the script does something that would take time, so a run is repeatable.

    Args:
        realtime: Whether to wait for the wall clock, so that the board runs at its own pace.

    Attributes:
        now: Seconds since the board was made. A reset does not change it.
        next_alarm_time: No alarm is due before this.
        alarms_rung: How many alarms have rung, which is a measure of how busy the hardware has been.
    """

    def __init__(self, realtime: bool = False) -> None:
        self.now = 0.0
        self.next_alarm_time = math.inf
        self.alarms_rung = 0
        self._booted_at = 0.0
        self._realtime = realtime
        self._wall_origin = time.monotonic()
        self._alarms: dict[object, Callable[[], object]] = {}  # by owner
        self._alarm_times: dict[object, float] = {}
        self._callbacks: deque[Callable[[], object]] = deque()
        self._in_callback = False
        self._pending: BaseException | None = None
        self._due = 0.0  # until then, `tick` has nothing to attend to

    @property
    def uptime(self) -> float:
        """Seconds since the last reset."""
        return self.now - self._booted_at

    @property
    def stopping(self) -> bool:
        """Whether a halt is waiting for the script's next step."""
        return isinstance(self._pending, Halt)

    def at(self, seconds: float, callback: Callable[[], object]) -> None:
        """Have the world outside do something, such as press a button, when `now` reaches `seconds`."""
        self.set_alarm(object(), seconds - self.now, on_host()(callback))

    def set_alarm(self, owner: object, delay: float, callback: Callable[[], object]) -> None:
        """Replace the one alarm of `owner`. Parts of the chip go by a name, and lose their alarm at a reset."""
        self._alarms[owner] = callback
        self._alarm_times[owner] = self.now + delay
        self.next_alarm_time = min(self.next_alarm_time, self.now + delay)
        self._due = 0.0

    def cancel_alarm(self, owner: object) -> None:
        """Drop the alarm of `owner`, if it has one."""
        self._alarm_times.pop(owner, None)
        self._alarms.pop(owner, None)

    def schedule(self, callback: Callable[[], object]) -> bool:
        """Queue one of the script's callbacks, as an interrupt handler does. False if the queue is full."""
        if len(self._callbacks) >= _CALLBACK_QUEUE:
            return False
        self._callbacks.append(callback)
        self._due = 0.0
        return True

    def throw(self, error: BaseException) -> None:
        """Raise `error` in the script at its next step. Safe from any thread."""
        if not self.stopping:
            self._pending = error
        self._due = 0.0

    def raise_if_thrown(self) -> None:
        """Raise what `throw` was given, once."""
        if self._pending is not None:
            error, self._pending = self._pending, None
            raise error

    def forget_interrupt(self) -> None:
        """Drop a Ctrl-C that came too late for the script it was meant for."""
        if not self.stopping:
            self._pending = None

    def reset(self) -> None:
        """Start the uptime again, and drop the chip's alarms and the script's callbacks."""
        self._booted_at = self.now
        for owner in list(self._alarms):
            if isinstance(owner, str):
                self.cancel_alarm(owner)
        self._callbacks.clear()

    def tick(self, seconds: float) -> bool:
        """A step of Python code, where callbacks and Ctrl-C get their turn. True, to serve as a condition."""
        self.now += seconds
        if self.now >= self._due:
            self._attend()
        return True

    def spend(self, seconds: float) -> None:
        """Time inside the firmware's C code: the hardware goes on, but the script's callbacks must wait."""
        self.advance_to(self.now + seconds)

    def advance_to(self, end: float) -> None:
        """Move on to a time, and ring each alarm that falls due on the way."""
        while self.next_alarm_time <= end:
            self._ring_earliest(end)
        self.now = end
        if self._realtime:
            self._pace()

    def sleep(self, seconds: float, until: Callable[[], object] = lambda: False) -> None:
        """Wait, attending to callbacks and Ctrl-C, and wake early if `until` comes true."""
        end = self.now + seconds
        self._attend()
        while self.now < end and not until():
            wake_at = min(end, self._due)
            self.now = max(self.now, wake_at)
            self._attend()

    def _ring_earliest(self, end: float) -> None:
        times = dict(self._alarm_times)  # a copy, as another thread may set one
        earliest = min(times, key=times.__getitem__, default=None)
        self.next_alarm_time = times.get(earliest, math.inf)
        if self.next_alarm_time <= end:
            self.now = max(self.now, self._alarm_times.pop(earliest))
            self.alarms_rung += 1
            self._alarms.pop(earliest)()

    def _attend(self) -> None:
        """Ring the alarms that are due, then raise what was thrown, or else run the script's callbacks."""
        self.spend(0.0)
        next_look = self.now + _PACE_SECONDS if self._realtime else math.inf
        self._due = min(self.next_alarm_time, next_look)
        self.raise_if_thrown()
        if self._callbacks and not self._in_callback:
            self._in_callback = True
            try:
                while self._callbacks:
                    callback = self._callbacks.popleft()
                    callback()
            finally:
                self._in_callback = False

    def _pace(self) -> None:
        wall_seconds = time.monotonic() - self._wall_origin
        ahead = self.now - wall_seconds
        if ahead > _SHORTEST_PAUSE_SECONDS:
            time.sleep(ahead)
        elif ahead < -_MAX_LAG_SECONDS:
            self._wall_origin -= ahead
