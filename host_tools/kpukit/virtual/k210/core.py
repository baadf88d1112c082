"""One of the two cores: machine mode, interrupts and sleep, on top of the engine. One instruction takes one cycle."""

import math
from collections.abc import Callable, Hashable
from enum import IntEnum

from kpukit.virtual.clock import Clock
from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.engine import PAGE_BYTES, PC, WORD_MASK, BadAccess, RiscvEngine
from kpukit.virtual.k210.idle import (
    CLOCK_POLL_GAP,
    TIGHT_POLL_GAP,
    Countdown,
    Poll,
    Spin,
    SpinFinder,
    has_changed,
    skip_countdown,
)
from kpukit.virtual.k210.instructions import MRET, RA, SP, WFI, CsrAccess, csr_access
from kpukit.virtual.k210.memory import RAM_BASE, Memory

SOFTWARE, TIMER, EXTERNAL = 3, 7, 11  # an interrupt's cause, which is also its bit in `mie` and `mip`

_BY_PRIORITY = (EXTERNAL, SOFTWARE, TIMER)
_IS_INTERRUPT = 1 << 63
_ILLEGAL_INSTRUCTION, _USER_CALL, _MACHINE_CALL = 2, 8, 11  # causes of exceptions
_MIE, _MPIE, _MPP = 1 << 3, 1 << 7, 0b11 << 11  # in `mstatus`
_AFTER_A_COUNTDOWN = 16  # instructions: enough to enter the next countdown, if this was an inner loop


class Csr(IntEnum):
    """The machine-mode registers that the SDK's start-up code, its handlers and FreeRTOS use."""

    MSTATUS = 0x300
    MEDELEG = 0x302
    MIDELEG = 0x303
    MIE = 0x304
    MTVEC = 0x305
    MSCRATCH = 0x340
    MEPC = 0x341
    MCAUSE = 0x342
    MTVAL = 0x343
    MIP = 0x344
    MCYCLE = 0xB00
    MINSTRET = 0xB02
    CYCLE = 0xC00
    MHARTID = 0xF14


# As plain numbers, since an enum's member takes ten times as long to look up.
_MSTATUS, _ENABLED, _PENDING, _MEPC = int(Csr.MSTATUS), int(Csr.MIE), int(Csr.MIP), int(Csr.MEPC)
_COUNTERS = frozenset(map(int, (Csr.MCYCLE, Csr.MINSTRET, Csr.CYCLE)))


class Core:
    """A RISC-V hart, which starts at the first byte of RAM.

    Attributes:
        engine: What runs its instructions.
        traps: What to call in place of the instruction at each of these addresses, which must hold an illegal one.
        wakes_at: It sleeps until this time, or until an interrupt, or until the memory that it spins on changes.
        wakes_for: A bit for each interrupt that ends its sleep.
        instructions: How many it has run in all, less those that it slept through.
        register_poll: Watches how it reads the peripherals.
        clock_poll: Watches how it reads the cycle counter.
    """

    def __init__(self, number: int, memory: Memory, clock: Clock) -> None:
        self.number = number
        self.engine = RiscvEngine(self._on_exception)
        self.engine.set(PC, RAM_BASE)
        self.traps: dict[int, Callable[[Core], None]] = {}
        self.wakes_at = 0.0
        self.instructions = 0
        self.register_poll = Poll(TIGHT_POLL_GAP)
        self.clock_poll = Poll(CLOCK_POLL_GAP)
        self._memory = memory
        self._clock = clock
        self._csrs = dict.fromkeys(map(int, Csr), 0) | {int(Csr.MHARTID): number}
        self._decoded: dict[int, CsrAccess] = {}
        self._spins = SpinFinder(self.engine, memory, self._step)
        self._spin: Spin | None = None
        self._countdown: Countdown | None = None
        self.wakes_for = 0
        self._next_run = math.inf  # the most instructions to run before the next look at what it does
        self._began_at = 0.0  # the time, the cycle count and the clock at the start of this run
        self._first_cycle = 0
        self._hz = 1.0
        self._ran = 0  # in this run, before the engine's present stretch

    @property
    def is_stuck(self) -> bool:
        """Whether it spins in a loop that looks at no memory, and so can never leave it."""
        return self._spin is not None and not self._spin.inputs

    @property
    def cycle(self) -> int:
        """From a callback, the chip's count of cycles at this instruction."""
        return self._first_cycle + self._ran + self.engine.executed

    def is_awake(self, now: float) -> bool:
        """Whether it has something to do at this time."""
        if not self.wakes_at:
            return True
        is_called = now >= self.wakes_at or self._csrs[_PENDING] & self.wakes_for
        if not is_called and not (self._spin and has_changed(self._spin.inputs)):
            return False
        if self._countdown and now < self.wakes_at:
            self._countdown.resume(self.engine, (self.wakes_at - now) * self._hz)
        self.wakes_at = 0.0
        self._spin = self._countdown = None
        self._spins.forget()
        return True

    def run(self, count: int, now: float, cycle: int, hz: float) -> int:
        """Take any interrupt, and run about `count` instructions, or until something happens.

        Args:
            count: How many.
            now: The time of the first.
            cycle: The chip's count of cycles at that time.
            hz: The chip's clock.

        Returns:
            How many it ran.

        Raises:
            Crash: If the firmware does what the chip would trap.
        """
        self._began_at, self._first_cycle, self._hz = now, cycle, hz
        self._ran = 0
        if self._has_interrupt():
            self._take_interrupt()
        if count > self._next_run:
            count = int(self._next_run)
        self._next_run = math.inf
        try:
            self._ran = self.engine.run(count)
            if not self.wakes_at and not self._has_interrupt():
                self._sleep_if_idle()
        except BadAccess as error:
            raise Crash(self._describe(error)) from None
        self.instructions += self._ran
        return self._ran

    def update_clock(self) -> None:
        """From a callback, bring the board's clock up to this instruction."""
        self._clock.now = self._began_at + (self._ran + self.engine.executed) / self._hz

    def set_pending(self, interrupt: int, is_pending: bool) -> None:
        """Raise or lower one of its three interrupt lines."""
        if is_pending:
            self._csrs[_PENDING] |= 1 << interrupt
            if self._has_interrupt():
                self.engine.pause()
        else:
            self._csrs[_PENDING] &= ~(1 << interrupt)

    def polls(self, question: Hashable, changes_at: float | None = None) -> None:
        """A peripheral has given an answer that a driver may be waiting on. See `Poll.nap`."""
        self._nap(self.register_poll, question, changes_at)

    def doze(self, until: float) -> None:
        """Do nothing until a time, or an interrupt."""
        self._sleep(until, self._allowed())

    def stall(self, seconds: float) -> None:
        """Do nothing for a time, and take no interrupt either."""
        self._sleep(self._clock.now + seconds, 0)

    def _sleep(self, until: float, interrupts: int) -> None:
        self.wakes_at = until
        self.wakes_for = interrupts
        self.engine.pause()

    def _allowed(self) -> int:
        """A bit for each interrupt that it would take now."""
        return self._csrs[_ENABLED] if self._csrs[_MSTATUS] & _MIE else 0

    def _nap(self, poll: Poll, question: Hashable, changes_at: float | None = None) -> None:
        now = self._clock.now
        seconds = poll.nap(question, self.instructions + self._ran + self.engine.executed, now, changes_at)
        if seconds > 0:
            self._sleep(now + seconds, self._allowed())

    def _has_interrupt(self) -> int:
        csrs = self._csrs
        return csrs[_PENDING] & csrs[_ENABLED] and csrs[_MSTATUS] & _MIE

    def _take_interrupt(self) -> None:
        asked = self._csrs[_PENDING] & self._csrs[_ENABLED]
        cause = next(cause for cause in _BY_PRIORITY if asked >> cause & 1)
        self._trap(_IS_INTERRUPT | cause, self.engine.get(PC))

    def _trap(self, cause: int, address: int) -> None:
        csrs = self._csrs
        csrs[_MEPC] = address
        csrs[Csr.MCAUSE] = cause
        was_enabled = _MPIE if csrs[_MSTATUS] & _MIE else 0
        csrs[_MSTATUS] = csrs[_MSTATUS] & ~(_MIE | _MPIE) | was_enabled | _MPP
        self.engine.set(PC, csrs[Csr.MTVEC])

    def _return_from_trap(self) -> None:
        csrs = self._csrs
        enabled = _MIE if csrs[_MSTATUS] & _MPIE else 0
        csrs[_MSTATUS] = csrs[_MSTATUS] & ~_MIE | enabled | _MPIE
        self.engine.set(PC, csrs[_MEPC])
        if self._has_interrupt() or csrs[_MEPC] in self._spins.addresses:
            self.engine.pause()

    def _sleep_if_idle(self) -> None:
        registers = self.engine.registers()
        self._countdown = skip_countdown(self.engine, self._memory, registers)
        if self._countdown:
            self._sleep(self._began_at + (self._ran + self._countdown.skipped) / self._hz, self._allowed())
            self._next_run = _AFTER_A_COUNTDOWN
            return
        self._spin = self._spins.find(registers)
        if self._spin:
            self._sleep(math.inf, self._spin.interrupts)

    def _step(self) -> int | None:
        if self.wakes_at or self._has_interrupt():
            return None
        self._ran += self.engine.run(1)
        return self._allowed()

    def _on_exception(self, cause: int) -> None:
        address = self.engine.get(PC) - 4
        if access := self._decoded.get(address):
            self._access_csr(access, address)
        elif address in self.traps:
            self.update_clock()
            self.traps[address](self)
        elif cause == _USER_CALL:  # the SDK's `printf` and `malloc` make system calls
            self._trap(_MACHINE_CALL, address)
        elif cause == _ILLEGAL_INSTRUCTION:
            self._run_machine_instruction(address)
        else:
            raise Crash(f"The firmware crashed with RISC-V exception {cause}, at {address:#x}.")

    def _run_machine_instruction(self, address: int) -> None:
        word = self._memory.integer(address, 4)
        if word == MRET:
            self._return_from_trap()
        elif word == WFI:
            self._sleep(math.inf, self._csrs[_ENABLED])
        elif access := csr_access(word):
            if access.csr not in self._csrs:
                raise Crash(f"The firmware used the CPU's register {access.csr:#x}, which the emulator does not model.")
            self._decoded[address] = access
            self._access_csr(access, address)
        else:
            raise Crash(f"The firmware crashed: it ran into {address:#x}, which holds no instruction.")

    def _access_csr(self, access: CsrAccess, address: int) -> None:
        csr, target, operation, source, is_immediate = access
        engine = self.engine
        if csr in _COUNTERS:
            value = self.cycle
            self.update_clock()
            self._nap(self.clock_poll, (address, engine.get(RA), engine.get(SP)))
        else:
            value = self._csrs[csr]
        if operation and csr != _PENDING:  # whose bits only the CLINT and the PLIC can change
            operand = source if is_immediate else engine.get(source)
            if operation == "set":
                operand |= value
            elif operation == "clear":
                operand = value & ~operand & WORD_MASK
            self._csrs[csr] = operand
            if self._has_interrupt():
                engine.pause()
        if target:
            engine.set(target, value)

    def _describe(self, error: BadAccess) -> str:
        if error.access == "jump" and error.address >= RAM_BASE and self._memory.find(error.address, 2):  # an `ebreak`
            return f"The firmware crashed: it reached a breakpoint at {error.address:#x}, where it should never get."
        if error.access == "jump":
            return f"The firmware crashed: it jumped to {self.engine.get(PC):#x}, where there is no code."
        place = f"The instruction is at {self.engine.get(PC):#x}."
        if error.access == "write" and error.address < PAGE_BYTES:
            cause = "as it does when memory runs out or a part of the board is missing"
            return f"The firmware crashed: it wrote through a null pointer, {cause}. {place}"
        return (
            f"The firmware crashed: it tried to {error.access} near {error.address:#x}, where there is nothing. {place}"
        )
