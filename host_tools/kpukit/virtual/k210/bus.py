"""How peripherals are declared, and how they reach the cores, the RAM, the clock, the pins and each other."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.core import Core
from kpukit.virtual.k210.memory import Memory
from kpukit.virtual.k210.sysctl import Sysctl

Words = NDArray[np.uint32]

_WORD_BYTES = 4
_WORD_MASK = 0xFFFFFFFF
# What lies at each address of platform.h that no file here models.
_UNMODELLED = {
    0x50240000: "the SPI slave",
    0x50250200: "the microphone array's processor (APU)",
}


@dataclass
class Transfer:
    """One run of a DMA channel to or from a peripheral.

    Attributes:
        words: The memory, with a word for each item. The peripheral takes them from here, or puts them here.
        finish: Is called with the time at which the last word will have moved.
    """

    words: Words
    finish: Callable[[float], None]


class DmaPort(NamedTuple):
    """A register that DMA can feed or empty. `request` is its number in the SDK's `sysctl_dma_select_t`."""

    request: int
    start: Callable[[Transfer], None]


class Bus:
    """All that the peripherals share.

    Attributes:
        board: The world outside the chip.
        cores: Both cores.
        core: The one that is running, or that ran last.
        run_ends_at: When the present run of instructions is due to end.
        stored: The value of each register that only keeps what is written, by its address.
        dma_sinks: The registers that DMA can write, by address.
        dma_sources: Those that it can read.
        on_interrupt: Is told the number and the level of an interrupt line. The PLIC sets this.
    """

    def __init__(self, board: SimulatedBoard, reset_cause: int) -> None:
        self.board = board
        self.clock = board.clock
        self.memory = Memory()
        self.sysctl = Sysctl(reset_cause)
        self.cores = [Core(number, self.memory, self.clock) for number in range(2)]
        self.core = self.cores[0]
        self.run_ends_at = 0.0
        self.stored: dict[int, int] = {}
        self.dma_sinks: dict[int, DmaPort] = {}
        self.dma_sources: dict[int, DmaPort] = {}
        self.on_interrupt: Callable[[int, bool], None] = lambda source, level: None
        self._readers: dict[int, Callable[[], int]] = {}
        self._writers: dict[int, Callable[[int], None]] = {}
        self._names = dict(_UNMODELLED)

    def attach(self, address: int, read: Callable[[], int], write: Callable[[int], None]) -> None:
        """Put a register of 32 bits at an address."""
        self._readers[address] = read
        self._writers[address] = write

    def name_block(self, base: int, name: str) -> None:
        """Say whose registers start at `base`, for the message about one that is missing."""
        self._names[base] = name

    def read(self, address: int) -> int:
        """A core's load from a register, or from some bytes of one."""
        self.core.update_clock()
        if reader := self._readers.get(address):
            return reader()
        byte = address % _WORD_BYTES
        if address - byte in self.stored:
            return self.stored[address - byte] >> 8 * byte
        if not byte:
            raise self.not_modelled(address, "read")
        return self.read(address - byte) >> 8 * byte

    def write(self, address: int, size: int, value: int) -> None:
        """A core's store to a register, or to some bytes of one."""
        self.core.update_clock()
        self.core.register_poll.forget()
        if size < _WORD_BYTES:
            shift = 8 * (address % _WORD_BYTES)
            address -= address % _WORD_BYTES
            mask = ((1 << 8 * size) - 1) << shift
            value = self.read(address) & ~mask | value << shift & mask
        if writer := self._writers.get(address):
            writer(value & _WORD_MASK)
        elif address in self.stored:
            self.stored[address] = value & _WORD_MASK
        else:
            raise self.not_modelled(address, "wrote")

    def not_modelled(self, address: int, verb: str) -> Crash:
        """The halt for a use of an address that has no register here."""
        base = max((base for base in self._names if base <= address), default=0)
        owner = self._names.get(base, "the chip")
        return Crash(
            f"The firmware {verb} register {address - base:#x} of {owner}, at {address:#x}, "
            "which the emulator does not model. Try this part of the script on a board."
        )


class Register:
    """Declares a register of a `Peripheral`, whose attribute of that name is then the register's value.

    Args:
        offset: Its place in the block.
        reset: Its value at reset.
        words: With 2 it has 64 bits, of which the high half is only stored.
    """

    def __init__(self, offset: int, reset: int = 0, words: int = 1) -> None:
        self.offset = offset
        self.reset = reset
        self.words = words

    def __get__(self, block: "Peripheral", owner: type) -> int:
        return block.bus.stored[block.base + self.offset]


class Peripheral:
    """A block of registers, each declared in the class as `name = Register(offset)`.

    A write stores the value in the attribute and then calls `write_NAME(value)`, if there is one. A read gives what
    `read_NAME()` returns, or else the attribute.
    """

    def __init__(self, bus: Bus, name: str, base: int) -> None:
        self.bus = bus
        self.name = name
        self.base = base
        self.clock = bus.clock
        bus.name_block(base, name)
        for member_name, member in vars(type(self)).items():
            if isinstance(member, Register):
                self._attach(member_name, member)

    def at(self, when: float, callback: Callable[[], object], purpose: str = "") -> None:
        """Have `callback` called at a time, in place of any call that this block has booked for that purpose."""
        self.clock.set_alarm(self.name + purpose, when - self.clock.now, callback)
        if when < self.bus.run_ends_at:
            self.bus.core.engine.pause()

    def cancel(self, purpose: str = "") -> None:
        """Drop what `at` booked."""
        self.clock.cancel_alarm(self.name + purpose)

    def polled(self, answer: Hashable, changes_at: float | None = None) -> None:
        """Say that a read has given an answer on which a driver may wait, so that the core can sleep meanwhile."""
        self.bus.core.polls((self.name, answer), changes_at)

    def _attach(self, name: str, register: Register) -> None:
        address = self.base + register.offset
        on_read = getattr(self, f"read_{name}", None)
        on_write = getattr(self, f"write_{name}", None)
        self.bus.stored |= dict.fromkeys(range(address, address + _WORD_BYTES * register.words, _WORD_BYTES), 0)
        self.bus.stored[address] = register.reset
        if not on_read and not on_write:
            return
        del self.bus.stored[address]
        values = vars(self)  # which hides the descriptor
        values[name] = register.reset

        def write(value: int) -> None:
            values[name] = value
            if on_write:
                on_write(value)

        self.bus.attach(address, on_read or partial(values.__getitem__, name), write)
