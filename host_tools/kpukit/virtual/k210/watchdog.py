"""WDT0 and WDT1. It follows wdt.c: an unfed period interrupts, and a second one resets the chip."""

from kpukit.virtual.halts import WDT1_RESET, WDT_RESET, Reset
from kpukit.virtual.k210.bus import Bus, Peripheral, Register

WATCHDOG_BASES = (0x50400000, 0x50410000)
_RESET_CAUSES = (WDT_RESET, WDT1_RESET)
_FIRST_INTERRUPT = 21
_ENABLE, _INTERRUPT_FIRST = 1, 2  # in `cr`
_RANGE_MASK = 0xF  # in `torr`
_SHORTEST_PERIOD_BITS = 16


class Watchdog(Peripheral):
    """One watchdog."""

    cr = Register(0x00)
    torr = Register(0x04)
    crr = Register(0x0C)
    stat = Register(0x10)
    eoi = Register(0x14)

    def __init__(self, bus: Bus, number: int) -> None:
        super().__init__(bus, f"WDT{number}", WATCHDOG_BASES[number])
        self._number = number
        self._interrupts = False

    @property
    def is_running(self) -> bool:
        """Whether it will reset the chip, unless it is fed."""
        return bool(self.cr & _ENABLE)

    def write_cr(self, value: int) -> None:
        """Start it or stop it."""
        self._restart()

    def write_crr(self, value: int) -> None:
        """Feed it, which also ends its interrupt."""
        self._set_interrupt(False)
        self._restart()

    def read_stat(self) -> int:
        """Whether it interrupts."""
        return int(self._interrupts)

    def read_eoi(self) -> int:
        """Reading ends the interrupt, and so puts off the reset, without feeding."""
        self._set_interrupt(False)
        return 0

    def _restart(self) -> None:
        if not self.is_running:
            self.cancel()
            return
        ticks = 1 << _SHORTEST_PERIOD_BITS + (self.torr & _RANGE_MASK)
        self.at(self.clock.now + ticks / self.bus.sysctl.watchdog_hz(self._number), self._expire)

    def _expire(self) -> None:
        if self._interrupts or not self.cr & _INTERRUPT_FIRST:
            raise Reset("The watchdog was not fed, and reset the board.", _RESET_CAUSES[self._number])
        self._set_interrupt(True)
        self._restart()

    def _set_interrupt(self, is_high: bool) -> None:
        self._interrupts = is_high
        self.bus.on_interrupt(_FIRST_INTERRUPT + self._number, is_high)
