"""`machine`: timers, PWM, the watchdogs and reset."""

from collections.abc import Callable
from typing import Any, NoReturn

from kpukit.virtual.halts import HARD_RESET, SOFT_RESET, WDT1_RESET, WDT_RESET, Crash, Reset
from kpukit.virtual.maixpy.arguments import integer, real
from kpukit.virtual.maixpy.binding import Device, Members, wired
from kpukit.virtual.maixpy.mod_uart import UART
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.pins import PIN_COUNT

_PLL0_HERTZ = 806_000_000
_WATCHDOG_HERTZ = 13_000_000
_WATCHDOG_LEAST_POWER, _WATCHDOG_MOST_POWER = 16, 31


def members(board: BoardState) -> Members:
    """What `import machine` gives."""
    return {
        "UART": wired(UART, board),
        "Timer": wired(Timer, board),
        "PWM": wired(PWM, board),
        "WDT": wired(WDT, board),
        "reset": _reset,
        "reset_cause": lambda: board.reset_cause,
        "unique_id": lambda: bytes(range(32)),
        "PWRON_RESET": HARD_RESET,
        "HARD_RESET": HARD_RESET,
        "SOFT_RESET": SOFT_RESET,
        "WDT_RESET": WDT_RESET,
        "WDT1_RESET": WDT1_RESET,
    }


class Timer(Device):
    """MaixPy's `machine.Timer`: one channel of one of the chip's three timers."""

    TIMER0, TIMER1, TIMER2 = range(3)
    CHANNEL0, CHANNEL1, CHANNEL2, CHANNEL3 = range(4)
    MODE_ONE_SHOT, MODE_PERIODIC, MODE_PWM = range(3)
    UNIT_NS, UNIT_US, UNIT_MS, UNIT_S = range(4)

    def __init__(self, timer: int, channel: int, /, **options: Any) -> None:
        _check(0 <= integer(timer) <= self.TIMER2, "Timer", "timer")
        _check(0 <= integer(channel) <= self.CHANNEL3, "Timer", "timer")
        self._channels = [f"TIMER{timer}_TOGGLE{toggle}" for toggle in (1, 2, 3, 4)]
        self._function = self._channels[channel]
        self.init(**options)

    def init(
        self,
        *,
        mode: int = MODE_ONE_SHOT,
        period: int = 1000,
        unit: int = UNIT_MS,
        callback: Any = None,
        arg: object = None,
        start: bool = True,
        priority: int = 1,
        div: int = 0,
    ) -> None:
        _check(0 <= integer(mode) <= self.MODE_PWM, "Timer", "mode")
        self._mode = mode
        self._period = integer(period)
        self._unit = integer(unit)
        self._callback = callback
        self._argument = arg
        self.stop()
        if mode == self.MODE_PWM:
            return
        _check(callable(callback), "Timer", "callback")
        _check(1 <= integer(priority) <= 7, "Timer", "priority")
        _check(0 <= unit <= self.UNIT_S and 0 <= integer(div) <= 255, "Timer", "period or div")
        counts = self._seconds() * _PLL0_HERTZ / 2 ** (div + 1)
        _check(1 <= counts < 2**32, "Timer", "period or div")
        for channel in self._channels:  # the SDK's timer_init forgets the callbacks of them all
            self._board.clock.cancel_alarm(channel)
        if start:
            self.restart()

    def callback(self, function: Callable[["Timer"], object], /) -> None:
        self._callback = function

    def callback_arg(self) -> object:
        return self._argument

    def period(self, period: int | None = None, unit: int | None = None, /) -> int:
        if unit is not None:
            if not 0 <= integer(unit) <= self.UNIT_S:
                raise ValueError("[MAIXPY]Timer:unit error")
            self._unit = unit
        if period is not None:
            self._period = integer(period)
        return self._period

    def start(self) -> None:
        if not self._active:
            self.restart()

    def restart(self) -> None:
        self._active = True
        delay = max(self._seconds(), 1 / _PLL0_HERTZ)
        self._board.clock.set_alarm(self._function, delay, self._expire)

    def stop(self) -> None:
        self._active = False
        self._board.clock.cancel_alarm(self._function)

    deinit = stop

    def _seconds(self) -> float:
        nanoseconds = self._period * 1000.0**self._unit
        return nanoseconds / 1e9

    def _expire(self) -> None:
        self._active = False
        if self._mode == self.MODE_PERIODIC:
            self.restart()
        self._board.schedule(self._callback, self)


class PWM(Device):
    """MaixPy's `machine.PWM`. Reading `freq` or `duty` gives an int, and setting one gives a float."""

    def __init__(self, timer: Timer, /, *settings: Any, **options: Any) -> None:
        if not isinstance(timer, Timer):
            raise Crash("PWM takes a Timer first, and the board would read anything else as if it were one.")
        self._function = timer._function
        self.init(*settings, **options)

    def init(self, freq: Any = None, duty: Any = None, pin: int = -1, enable: bool = True) -> None:
        if integer(pin) != -1:
            _check(0 <= pin < PIN_COUNT, "PWM", "pin number")
            self._board.pins.connect(pin, self._function)
        self._set(real(freq), real(duty), bool(enable))

    def freq(self, hertz: float | None = None, /) -> float:
        if hertz is None:
            return int(self._hertz)
        self._set(real(hertz), self._percent, self._enabled)
        return self._hertz

    def duty(self, percent: float | None = None, /) -> float:
        if percent is None:
            return int(self._percent)
        self._set(self._hertz, real(percent), self._enabled)
        return self._percent

    def enable(self, enabled: int = 1, /) -> None:
        self._set(self._hertz, self._percent, bool(integer(enabled)))

    def disable(self) -> None:
        self.enable(0)

    deinit = disable

    def _set(self, hertz: float, percent: float, enabled: bool) -> None:
        _check(hertz > 0, "PWM", "freq")
        _check(0 <= percent <= 100, "PWM", "duty")
        self._hertz: float = hertz
        self._percent: float = percent
        self._enabled: bool = enabled
        signal = (hertz, percent) if enabled else None
        self._board.pins.put(self._function, signal)


class WDT(Device):
    """MaixPy's watchdog. It counts down a power of two, no longer than `timeout`, twice before it resets the chip."""

    WDT_DEVICE_0, WDT_DEVICE_1 = range(2)

    def __init__(self, id: int = 0, timeout: int = 5000, callback: Any = None, context: object = None) -> None:
        if integer(id) not in (0, 1):
            raise ValueError(f"WDT({id}) does not exist")
        if integer(timeout) <= 0:
            raise ValueError("WDT timeout too short")
        cycles = timeout * _WATCHDOG_HERTZ // 1000
        power = cycles.bit_length() - 1
        power = min(max(power, _WATCHDOG_LEAST_POWER), _WATCHDOG_MOST_POWER)
        self._countdown_seconds = 2**power / _WATCHDOG_HERTZ
        self._name = f"WDT{id}"
        self._reset_cause = WDT1_RESET if id else WDT_RESET
        self._callback = callback
        self._context = context
        self._running = True
        self.feed()

    def feed(self) -> None:
        if not self._running:
            return
        if self._callback is None:
            self._after(2, self._reset_chip)
        else:
            self._after(1, self._call_back)

    def stop(self) -> None:
        self._running = False
        self._board.clock.cancel_alarm(self._name)

    def context(self) -> object:
        return self._context

    def _after(self, countdowns: int, action: Callable[[], object]) -> None:
        self._board.clock.set_alarm(self._name, countdowns * self._countdown_seconds, action)

    def _call_back(self) -> None:
        self._after(2, self._reset_chip)
        self._board.schedule(self._callback, self)

    def _reset_chip(self) -> NoReturn:
        raise Reset("The watchdog was not fed, and reset the board.", self._reset_cause)


def _reset() -> NoReturn:
    raise Reset("The script called machine.reset().", SOFT_RESET)


def _check(valid: object, device: str, what: str) -> None:
    if not valid:
        raise ValueError(f"[MAIXPY]{device}:Invalid {what}")
