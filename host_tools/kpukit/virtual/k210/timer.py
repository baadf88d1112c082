"""TIMER0 to TIMER2, with four channels each, which interrupt or make PWM. It follows timer.c and pwm.c."""

from collections.abc import Callable
from functools import partial

from kpukit.virtual.k210.bus import Bus, Peripheral, Register

TIMER_BASES = (0x502D0000, 0x502E0000, 0x502F0000)
_CHANNELS = 4
_CHANNEL_STRIDE = 0x14
_LOAD_COUNT2 = 0xB0  # one for each channel, from here
_FIRST_INTERRUPT = 14  # each timer has two: one for channels 0 and 1, and one for 2 and 3
_ENABLE, _USER_MODE, _INTERRUPT_MASK, _PWM = 1, 2, 4, 8  # in `control`
_FREE_RUNNING_COUNT = 0xFFFFFFFF


class TimerUnit(Peripheral):
    """The registers that one timer's channels share."""

    intr_stat = Register(0xA0)
    eoi = Register(0xA4)
    raw_intr_stat = Register(0xA8)

    def __init__(self, bus: Bus, number: int) -> None:
        self._channels = [_Channel(bus, number, index, self._update_interrupts) for index in range(_CHANNELS)]
        super().__init__(bus, f"TIMER{number}", TIMER_BASES[number])
        self._number = number

    def read_intr_stat(self) -> int:
        """A bit for each channel that interrupts."""
        return sum(channel.read_intr_stat() << index for index, channel in enumerate(self._channels))

    read_raw_intr_stat = read_intr_stat

    def read_eoi(self) -> int:
        """Reading ends every channel's interrupt."""
        for channel in self._channels:
            channel.read_eoi()
        return 0

    def _update_interrupts(self) -> None:
        interrupting = self.read_intr_stat()
        first = _FIRST_INTERRUPT + 2 * self._number
        self.bus.on_interrupt(first, bool(interrupting & 0b0011))
        self.bus.on_interrupt(first + 1, bool(interrupting & 0b1100))


class _Channel(Peripheral):
    """It counts down from `load_count`, and starts again. As PWM it is low for that, and high for `load_count2`."""

    load_count = Register(0x00)
    current_value = Register(0x04)
    control = Register(0x08)
    eoi = Register(0x0C)
    intr_stat = Register(0x10)

    def __init__(self, bus: Bus, timer: int, index: int, on_change: Callable[[], None]) -> None:
        super().__init__(bus, f"TIMER{timer}'s channel {index}", TIMER_BASES[timer] + _CHANNEL_STRIDE * index)
        self._hz = partial(bus.sysctl.timer_hz, timer)
        self._function = f"TIMER{timer}_TOGGLE{index + 1}"
        self._on_change = on_change
        self._load_count2 = 0
        self._expires_at: float | None = None  # None while it is off
        self._has_expired = False
        address = TIMER_BASES[timer] + _LOAD_COUNT2 + 4 * index
        bus.attach(address, lambda: self._load_count2, self._write_load_count2)

    def write_control(self, value: int) -> None:
        if not value & _ENABLE:
            self._expires_at = None
            self._has_expired = False
        elif self._expires_at is None:
            self._expires_at = self.clock.now + (self.load_count + 1) / self._hz()
        if self._expires_at is None or value & _INTERRUPT_MASK:
            self.cancel()
        else:
            self.at(self._next_expiry(), self._expire)
        self._put_pwm()
        self._on_change()

    def read_current_value(self) -> int:
        if self._expires_at is None:
            return 0
        return int((self._next_expiry() - self.clock.now) * self._hz())

    def read_eoi(self) -> int:
        self._has_expired = False
        self._on_change()
        return 0

    def read_intr_stat(self) -> int:
        return int(self._has_expired and not self.control & _INTERRUPT_MASK)

    def _write_load_count2(self, value: int) -> None:
        """The SDK writes this after `load_count`, so only now are both halves of the period new."""
        self._load_count2 = value
        self._put_pwm()

    def _period(self) -> float:
        count = self.load_count if self.control & _USER_MODE else _FREE_RUNNING_COUNT
        return (count + 1) / self._hz()

    def _next_expiry(self) -> float:
        """A channel whose interrupt is masked runs on with no alarm, so its expiry may be many periods behind."""
        expires_at = self._expires_at or 0.0
        behind = self.clock.now - expires_at
        return expires_at if behind < 0 else self.clock.now + -behind % self._period()

    def _expire(self) -> None:
        self._has_expired = True
        self._expires_at = self.clock.now + self._period()
        self.at(self._expires_at, self._expire)
        self._on_change()

    def _put_pwm(self) -> None:
        ticks = self.load_count + self._load_count2
        signal = None
        if self.control & _ENABLE and self.control & _PWM and ticks:
            signal = round(self._hz() / ticks, 2), round(100 * self._load_count2 / ticks, 2)
        self.bus.board.pins.put(self._function, signal)
