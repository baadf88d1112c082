"""RTC, the calendar behind `time.time()` and `time.localtime()`. It follows rtc.c. Its alarm never rings."""

from contextlib import suppress
from datetime import datetime, timedelta

from kpukit.kmodel.registers import BitField
from kpukit.virtual.k210.bus import Bus, Peripheral, Register

RTC_BASE = 0x50460000
_WEEKDAY, _DAY, _MONTH, _YEAR = BitField(0, 3), BitField(8, 5), BitField(16, 4), BitField(20, 12)
_SECOND, _MINUTE, _HOUR = BitField(10, 6), BitField(16, 6), BitField(24, 5)
_CENTURY = BitField(0, 5)


class Rtc(Peripheral):
    """The real-time clock."""

    date = Register(0x00)
    time = Register(0x04)
    alarm_date = Register(0x08)
    alarm_time = Register(0x0C)
    initial_count = Register(0x10)
    current_count = Register(0x14)
    interrupt_ctrl = Register(0x18)
    register_ctrl = Register(0x1C)
    extended = Register(0x28)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "RTC", RTC_BASE)
        self._set_to = datetime(2000, 1, 1)
        self._set_at = self.clock.now

    def read_date(self) -> int:
        """Today."""
        now = self._now()
        year = now.year % 100
        return (
            _WEEKDAY.insert(now.isoweekday() % 7) | _DAY.insert(now.day) | _MONTH.insert(now.month) | _YEAR.insert(year)
        )

    def read_time(self) -> int:
        """The time of day."""
        now = self._now()
        return _SECOND.insert(now.second) | _MINUTE.insert(now.minute) | _HOUR.insert(now.hour)

    def read_extended(self) -> int:
        """This century. No driver reads the bit for a leap year."""
        return self._now().year // 100

    def write_extended(self, value: int) -> None:
        """The SDK writes the century last, after the date and the time."""
        year = 100 * _CENTURY.extract(value) + _YEAR.extract(self.date)
        date = year, _MONTH.extract(self.date), _DAY.extract(self.date)
        time = _HOUR.extract(self.time), _MINUTE.extract(self.time), _SECOND.extract(self.time)
        with suppress(ValueError):  # a day that no month has
            self._set_to = datetime(*date, *time)
            self._set_at = self.clock.now

    def _now(self) -> datetime:
        return self._set_to + timedelta(seconds=self.clock.now - self._set_at)
