"""The board's time, and everything that happens at a time: alarms, callbacks and interruptions."""

import math
import time
from collections import deque
from collections.abc import Callable

from kpukit.virtual.maixpy.halts import Halt, on_host

CALLBACK_QUEUE = 8  # MicroPython's scheduler drops callbacks beyond this many
PACE = 0.005  # seconds of board time between looks at the wall clock
LAG = 0.1  # a paced board that falls further behind than this does not hurry to catch up


class Clock:
    """Time moves only when the script does something that would take time, so a run is repeatable."""

    def __init__(self, realtime: bool = False) -> None:
        self.now = 0.0
        self.booted = 0.0
        self._realtime = realtime
        self._wall_origin = time.monotonic()
        self._alarms: dict[object, tuple[float, Callable[[], object]]] = {}
        self._callbacks: deque[Callable[[], object]] = deque()
        self._in_callback = False
        self._pending: BaseException | None = None
        self._due = 0.0  # until then, `tick` has nothing to attend to

    @property
    def uptime(self) -> float:
        return self.now - self.booted

    @property
    def stopping(self) -> bool:
        """Whether a halt is waiting for the script's next step."""
        return isinstance(self._pending, Halt)

    def at(self, seconds: float, callback: Callable[[], object]) -> None:
        """Have the world outside do something, such as press a button, when `now` reaches `seconds`."""
        self.set_alarm(object(), seconds - self.now, on_host()(callback))

    def set_alarm(self, owner: object, delay: float, callback: Callable[[], object]) -> None:
        """Replace the one alarm of `owner`. Parts of the chip go by a name, and lose their alarm at a reset."""
        self._alarms[owner] = (self.now + delay, callback)
        self._due = 0.0

    def cancel_alarm(self, owner: object) -> None:
        self._alarms.pop(owner, None)

    def schedule(self, callback: Callable[[], object]) -> bool:
        """Queue one of the script's callbacks, as an interrupt handler does. False if the queue is full."""
        if len(self._callbacks) >= CALLBACK_QUEUE:
            return False
        self._callbacks.append(callback)
        self._due = 0.0
        return True

    def throw(self, error: BaseException) -> None:
        """Raise `error` in the script at its next step. Safe from any thread."""
        if not self.stopping:
            self._pending = error
        self._due = 0.0

    def forget_interrupt(self) -> None:
        """Drop a Ctrl-C that came too late for the script it was meant for."""
        if not self.stopping:
            self._pending = None

    def reset(self) -> None:
        self.booted = self.now
        self._alarms = {owner: alarm for owner, alarm in self._alarms.items() if not isinstance(owner, str)}
        self._callbacks.clear()

    def tick(self, seconds: float) -> bool:
        """A step of Python code, where callbacks and Ctrl-C get their turn. True, to serve as a condition."""
        self.now += seconds
        if self.now >= self._due:
            self._attend()
        return True

    def spend(self, seconds: float) -> None:
        """Time inside the firmware's C code: the hardware goes on, but the script's callbacks must wait."""
        end = self.now + seconds
        while self._next_alarm() <= end:
            when, callback = self._alarms.pop(min(self._alarms, key=lambda owner: self._alarms[owner][0]))
            self.now = max(self.now, when)
            callback()
        self.now = end
        if self._realtime:
            self._pace()

    def sleep(self, seconds: float, until: Callable[[], object] = lambda: False) -> None:
        """Wait, attending to callbacks and Ctrl-C, and wake early if `until` comes true."""
        end = self.now + seconds
        self._attend()
        while self.now < end and not until():
            self.now = max(self.now, min(end, self._due))
            self._attend()

    def _next_alarm(self) -> float:
        return min((when for when, _ in list(self._alarms.values())), default=math.inf)

    def _attend(self) -> None:
        self.spend(0.0)
        self._due = min(self._next_alarm(), self.now + PACE if self._realtime else math.inf)
        if self._pending is not None:
            error, self._pending = self._pending, None
            raise error
        if self._callbacks and not self._in_callback:
            self._in_callback = True
            try:
                while self._callbacks:
                    self._callbacks.popleft()()
            finally:
                self._in_callback = False

    def _pace(self) -> None:
        ahead = self.now - (time.monotonic() - self._wall_origin)
        if ahead > 0:
            time.sleep(ahead)
        elif ahead < -LAG:
            self._wall_origin -= ahead
