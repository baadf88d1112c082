"""The two interrupt controllers: the CLINT, for each core's own timer and software interrupt, and the PLIC.

They follow clint.c and plic.c. The PLIC's lines are levels, and a source is hidden from claim to completion.
"""

from functools import partial

from kpukit.virtual.k210.bus import Bus, Peripheral, Register
from kpukit.virtual.k210.core import EXTERNAL, SOFTWARE, TIMER, Core

CLINT_BASE, PLIC_BASE = 0x02000000, 0x0C000000
SOURCES = 66  # numbered as in `plic_irq_t`, where 0 is none

_CYCLES_PER_TICK = 50  # CLINT_CLOCK_DIV
_NEVER = 0xFFFFFFFF
_MTIMECMP, _MTIME = 0x4000, 0xBFF8
_PENDING, _ENABLES, _TARGETS = 0x1000, 0x2000, 0x200000
_ENABLES_STRIDE, _TARGET_STRIDE = 0x100, 0x2000
_SOURCE_WORDS = 3
_PRIORITY_MASK = 0b111
# A handler that leaves its line high, as MaixPy's does for the watchdog, runs for ever. Most of its runs are skipped.
_STORM_LENGTH, _STORM_STALL_SECONDS = 100, 0.002


class Clint(Peripheral):
    """The counter `mtime`, and each core's `msip` and `mtimecmp`."""

    mtime = Register(_MTIME)
    mtime_high = Register(_MTIME + 4)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "CLINT", CLINT_BASE)
        for core in bus.cores:
            _SoftwareInterrupt(bus, core)
            _Comparator(bus, core)

    def read_mtime(self) -> int:
        """The low half of the count."""
        return _ticks(self.bus) & 0xFFFFFFFF

    def read_mtime_high(self) -> int:
        """The high half."""
        return _ticks(self.bus) >> 32


class _SoftwareInterrupt(Peripheral):
    msip = Register(0)

    def __init__(self, bus: Bus, core: Core) -> None:
        super().__init__(bus, "CLINT", CLINT_BASE + 4 * core.number)
        self._core = core

    def write_msip(self, value: int) -> None:
        self._core.set_pending(SOFTWARE, bool(value & 1))


class _Comparator(Peripheral):
    mtimecmp = Register(0, _NEVER)
    mtimecmp_high = Register(4, _NEVER)

    def __init__(self, bus: Bus, core: Core) -> None:
        super().__init__(bus, f"core {core.number}'s timer", CLINT_BASE + _MTIMECMP + 8 * core.number)
        self._core = core

    def write_mtimecmp(self, value: int) -> None:
        ticks_left = (self.mtimecmp_high << 32 | self.mtimecmp) - _ticks(self.bus)
        seconds = ticks_left * _CYCLES_PER_TICK / self.bus.sysctl.cpu_hz
        self._core.set_pending(TIMER, False)
        self.at(self.clock.now + max(0.0, seconds), partial(self._core.set_pending, TIMER, True))

    write_mtimecmp_high = write_mtimecmp


def _ticks(bus: Bus) -> int:
    return bus.core.cycle // _CYCLES_PER_TICK


class Plic:
    """Gathers the peripherals' interrupt lines, and gives each core the most urgent that it has enabled.

    Attributes:
        priorities: Of each source.
        pending: A bit for each source whose line is high, and which no core has claimed.
    """

    def __init__(self, bus: Bus) -> None:
        self.priorities = [0] * SOURCES
        self.pending = 0
        self._high = 0
        self._claimed = 0
        self._targets = [_Target(bus, self, core) for core in bus.cores]
        bus.on_interrupt = self._set_line
        bus.name_block(PLIC_BASE, "PLIC")
        for source in range(SOURCES):
            read = partial(self.priorities.__getitem__, source)
            bus.attach(PLIC_BASE + 4 * source, read, partial(self._set_priority, source))
        for word in range(_SOURCE_WORDS):
            bus.attach(PLIC_BASE + _PENDING + 4 * word, partial(self._pending_word, word), lambda value: None)

    def set_claimed(self, source: int, is_claimed: bool) -> None:
        """Hide a source while its handler runs, or show it again."""
        self._claimed = _with_bit(self._claimed, source, is_claimed)
        self._update()

    def _set_line(self, source: int, is_high: bool) -> None:
        high = _with_bit(self._high, source, is_high)
        if high != self._high:
            self._high = high
            self._update()

    def _set_priority(self, source: int, value: int) -> None:
        self.priorities[source] = value & _PRIORITY_MASK
        self._update()

    def _pending_word(self, word: int) -> int:
        return self.pending >> 32 * word & 0xFFFFFFFF

    def _update(self) -> None:
        self.pending = self._high & ~self._claimed
        for target in self._targets:
            target.update()


class _Target(Peripheral):
    """One core's view of the PLIC."""

    priority_threshold = Register(0)
    claim_complete = Register(4)

    def __init__(self, bus: Bus, plic: Plic, core: Core) -> None:
        super().__init__(bus, "PLIC", PLIC_BASE + _TARGETS + _TARGET_STRIDE * core.number)
        self._plic = plic
        self._core = core
        self._enabled = 0
        self._storm = 0  # how many handlers in a row have left their line high
        enables = PLIC_BASE + _ENABLES + _ENABLES_STRIDE * core.number
        for word in range(_SOURCE_WORDS):
            bus.attach(enables + 4 * word, partial(self._read_enables, word), partial(self._write_enables, word))

    def update(self) -> None:
        self._core.set_pending(EXTERNAL, bool(self._most_urgent()))

    def write_priority_threshold(self, value: int) -> None:
        self.update()

    def read_claim_complete(self) -> int:
        source = self._most_urgent()
        if source:
            self._plic.set_claimed(source, True)
        return source

    def write_claim_complete(self, source: int) -> None:
        self._plic.set_claimed(source % SOURCES, False)
        self._storm = self._storm + 1 if self._plic.pending >> source & 1 else 0
        if self._storm > _STORM_LENGTH:
            self._core.stall(_STORM_STALL_SECONDS)

    def _read_enables(self, word: int) -> int:
        return self._enabled >> 32 * word & 0xFFFFFFFF

    def _write_enables(self, word: int, value: int) -> None:
        self._enabled ^= (self._read_enables(word) ^ value) << 32 * word
        self.update()

    def _most_urgent(self) -> int:
        """The source of highest priority above the threshold, the lowest number winning a tie. 0 if there is none."""
        waiting = self._plic.pending & self._enabled
        best, best_priority = 0, self.priority_threshold
        while waiting:
            lowest_bit = waiting & -waiting
            waiting ^= lowest_bit
            source = lowest_bit.bit_length() - 1
            if self._plic.priorities[source] > best_priority:
                best, best_priority = source, self._plic.priorities[source]
        return best


def _with_bit(bits: int, number: int, is_set: bool) -> int:
    return bits | 1 << number if is_set else bits & ~(1 << number)
