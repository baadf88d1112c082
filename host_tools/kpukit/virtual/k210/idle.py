"""Finds where a core only waits, so that the wait costs the PC nothing.

The firmware never sleeps. It spins on a flag, polls a register or the cycle counter, or counts down in a loop of nops.
"""

from bisect import bisect
from collections.abc import Callable, Hashable
from typing import NamedTuple

from kpukit.virtual.k210.engine import PC, WORD_MASK, RiscvEngine
from kpukit.virtual.k210.instructions import RA, SP, countdown_loops, is_float_arithmetic, memory_access
from kpukit.virtual.k210.memory import Memory

Watched = list[tuple[memoryview, bytes]]  # parts of RAM, and what each holds now
_Place = tuple[int, int, int]  # the program counter, the return address and the stack pointer

_LONGEST_SPIN = 600  # instructions; FreeRTOS's idle task and MicroPython's prompt are well under this
_REMEMBERED_STATES = 2 * _LONGEST_SPIN
_COUNTDOWNS = countdown_loops()
_COUNTDOWN_BYTES, _COUNTDOWN_INSTRUCTIONS = 6, 3

CLOCK_POLL_GAP = 6000  # instructions between two looks at the clock, which the wait for a frame comes near
TIGHT_POLL_GAP = 300  # which a driver's loop stays under, and a script's does not
_POLLS_BEFORE_A_NAP = 2
# A nap ends when the wait reaches the next of these, since most delays are one of them.
_ROUND_WAITS = [micro / 1e6 for micro in (2, 10, 50, *range(100, 3000, 100), *range(3000, 100_001, 1000))]
_LONG_WAIT_SHARE = 1 / 100
# The loops with long turns wait for the camera, whose interrupt ends a nap, or for the last tick of a `sleep_ms`.
_SLOW_LOOP_GAP, _SLOW_LOOP_NAP = 1000, 0.005


class Spin(NamedTuple):
    """A loop that a core cannot leave by itself.

    Attributes:
        registers: The core's, at one place in the loop.
        inputs: The memory that a turn from there reads before it writes.
        interrupts: A bit for each interrupt that is allowed at some point of a turn.
    """

    registers: list[int]
    inputs: Watched
    interrupts: int


class Countdown(NamedTuple):
    """A loop of nops that a core has been taken through: the register that counts, and the instructions saved."""

    counter: int
    skipped: int

    def resume(self, engine: RiscvEngine, instructions: float) -> None:
        """Give back the turns of so many instructions, which an interrupt has kept the core from sleeping through."""
        engine.set(self.counter, engine.get(self.counter) + round(instructions / _COUNTDOWN_INSTRUCTIONS))


class SpinFinder:
    """Proves that a core is in a loop which only an interrupt, or a change to RAM, can end.

    The proof is one turn, stepped through, that leaves the registers and its inputs as they were. A turn is stepped
    through when two runs have ended in the same state, or one ends in a loop that is known.

    Args:
        engine: The core's.
        memory: The chip's.
        step: Runs one instruction, and gives the interrupts that are allowed. None if the core has other things to do.

    Attributes:
        addresses: Of every instruction in the loops found so far.
    """

    def __init__(self, engine: RiscvEngine, memory: Memory, step: Callable[[], int | None]) -> None:
        self._engine = engine
        self._memory = memory
        self._step = step
        self._states: set[tuple[int, ...]] = set()
        self._loops: dict[_Place, set[int]] = {}  # each loop's addresses, by every place in it
        self._last: Spin | None = None
        self.addresses: set[int] = set()

    def forget(self) -> None:
        """The core has slept. A state that it was in before then is no sign of a loop, as frames are much alike."""
        self._states.clear()

    def find(self, registers: list[int]) -> Spin | None:
        """The loop in which the core spins, given its registers at the end of a run. None if it is at work."""
        if self._last and self._last.registers == registers and not has_changed(self._last.inputs):
            return self._last
        if known_loop := self._loops.get(_place(registers)):
            return self._step_through(registers, known_loop)
        state = tuple(registers)
        if state in self._states:
            self._states.clear()
            return self._step_through(registers, None)
        if len(self._states) == _REMEMBERED_STATES:
            self._states.clear()
        self._states.add(state)
        return None

    def _step_through(self, first: list[int], within: set[int] | None) -> Spin | None:
        touched = set()
        inputs: Watched = []
        places = []
        interrupts = 0
        registers = first
        for _ in range(_LONGEST_SPIN):
            if within and registers[PC] not in within:
                return None
            places.append(_place(registers))
            word = self._memory.integer(registers[PC], 4)
            if is_float_arithmetic(word):  # whose registers are not compared
                return None
            if access := memory_access(word):
                address = (registers[access.base] + access.offset) & WORD_MASK
                view = self._memory.find(address, access.size)
                if view is None:
                    return None
                if access.reads and (address, access.size) not in touched:
                    inputs.append((view, view.tobytes()))
                touched.add((address, access.size))
            allowed = self._step()
            if allowed is None:
                return None
            interrupts |= allowed
            registers = self._engine.registers()
            if registers == first:
                return None if has_changed(inputs) else self._remember(Spin(first, inputs, interrupts), places)
        self._loops.pop(_place(first), None)  # it is at work in code that a known loop also runs
        return None

    def _remember(self, spin: Spin, places: list[_Place]) -> Spin:
        addresses = {address for address, _, _ in places}
        self.addresses |= addresses
        self._loops |= dict.fromkeys(places, addresses)
        self._last = spin
        return spin


class Poll:
    """Notices that a core keeps asking one question, and says how long it may nap before it asks again.

    A delay comes out at most 0.1 ms too long if it is under 3 ms, 1 ms if it is under 0.1 s, and otherwise 1%.

    Args:
        longest_gap: The most instructions between two questions of one wait.
    """

    def __init__(self, longest_gap: int) -> None:
        self._longest_gap = longest_gap
        self._question: Hashable = None
        self._began = 0.0
        self._repeats = 0
        self._last_instruction = 0

    def forget(self) -> None:
        """The core has done something other than ask."""
        self._question = None

    def nap(self, question: Hashable, instruction: int, now: float, changes_at: float | None = None) -> float:
        """Record that the core has asked, and give the seconds for which it may sleep.

        Args:
            question: What it asked.
            instruction: How many instructions it has run in all.
            now: The time.
            changes_at: When the answer will change, if that is known.
        """
        gap = instruction - self._last_instruction
        self._last_instruction = instruction
        if question != self._question or gap > self._longest_gap:
            self._question = question
            self._began = now
            self._repeats = 0
            return 0.0
        self._repeats += 1
        if changes_at is not None:
            return changes_at - now
        if self._repeats < _POLLS_BEFORE_A_NAP:
            return 0.0
        self._repeats = 0  # so that it sees the next answer, which may end its wait, before it naps again
        waited = now - self._began
        if gap > _SLOW_LOOP_GAP:
            return max(_SLOW_LOOP_NAP, waited * _LONG_WAIT_SHARE)
        index = bisect(_ROUND_WAITS, waited)
        return _ROUND_WAITS[index] - waited if index < len(_ROUND_WAITS) else waited * _LONG_WAIT_SHARE


def has_changed(watched: Watched) -> bool:
    """Whether any of these parts of RAM now holds something else."""
    for view, content in watched:  # noqa: SIM110  (`any` takes three times as long, and this runs between all runs)
        if view != content:
            return True
    return False


def skip_countdown(engine: RiscvEngine, memory: Memory, registers: list[int]) -> Countdown | None:
    """If the core is counting down in a loop of nops, take it to the last turn."""
    for behind in range(0, _COUNTDOWN_BYTES, 2):
        code = memory.find(registers[PC] - behind, _COUNTDOWN_BYTES)
        counter = _COUNTDOWNS.get(code.tobytes()) if code else None
        if counter and 1 < registers[counter] < 1 << 31:
            engine.set(counter, 1)
            return Countdown(counter, (registers[counter] - 1) * _COUNTDOWN_INSTRUCTIONS)
    return None


def _place(registers: list[int]) -> _Place:
    return registers[PC], registers[RA], registers[SP]
