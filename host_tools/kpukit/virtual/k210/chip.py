"""The whole chip from one reset to the next: its memory map, its peripherals, and the turns that its cores take."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from kpukit.core.geometry import Picture, Size
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.halts import HARD_RESET, Crash
from kpukit.virtual.k210.aes import Aes
from kpukit.virtual.k210.bus import Bus
from kpukit.virtual.k210.core import Core
from kpukit.virtual.k210.dmac import Dmac
from kpukit.virtual.k210.dvp import Dvp
from kpukit.virtual.k210.engine import EXECUTE, PAGE_BYTES, PC, READ, WRITE
from kpukit.virtual.k210.fft import Fft
from kpukit.virtual.k210.gpio import Fpioa, Gpio, Gpiohs
from kpukit.virtual.k210.i2c import I2c, I2cDevice
from kpukit.virtual.k210.i2s import I2s
from kpukit.virtual.k210.instructions import WFI, with_hart_id
from kpukit.virtual.k210.interrupts import Clint, Plic
from kpukit.virtual.k210.kpu import KpuUnit
from kpukit.virtual.k210.memory import RAM_BASE, RAM_BYTES, UNCACHED_BASE
from kpukit.virtual.k210.otp import Otp
from kpukit.virtual.k210.rtc import Rtc
from kpukit.virtual.k210.sha256 import Sha256
from kpukit.virtual.k210.spi import Spi, SpiDevice
from kpukit.virtual.k210.sysctl import SYSCTL_BASE
from kpukit.virtual.k210.timer import TimerUnit
from kpukit.virtual.k210.uart import Uart, Uarths
from kpukit.virtual.k210.watchdog import Watchdog

_REGISTERS = (
    range(0x02000000, 0x02010000),  # CLINT
    range(0x0C000000, 0x0C400000),  # PLIC
    range(0x38000000, 0x38002000),  # UARTHS and GPIOHS
    range(0x40800000, 0x42400000),  # KPU and FFT
    range(0x50000000, SYSCTL_BASE),
    range(SYSCTL_BASE + PAGE_BYTES, 0x55000000),
)
_TRAP_PAGE = 0x70000000  # where the chip has nothing, and the emulator has instructions that come to Python
_TURN = 40_000  # instructions. A core may learn of the other's write this much later than on the chip.
_STUCK_SECONDS = 1
_LONGEST_SLEEP_SECONDS = 0.005  # between looks at what the PC has sent


@dataclass(frozen=True)
class Wiring:
    """What a board connects to the chip.

    Attributes:
        spi: The device on SPI0, SPI1 and SPI3.
        i2c: Gives the device that answers to an address, on the bus whose clock has a function such as "I2C2_SCLK".
        camera: Gives the top left of what the camera sends, at a size, or None if no whole frame comes.
    """

    spi: Mapping[int, SpiDevice]
    i2c: Callable[[str, int], I2cDevice | None]
    camera: Callable[[Size], Picture | None]


class Chip:
    """A K210 whose boot ROM has just loaded an image. Use it in a `with`, which frees it.

    Args:
        board: The pins, serial ports and clock outside it, which must just have been reset.
        wiring: The devices on its buses.
        image: The program.
        reset_cause: What `machine.reset_cause()` is to give.

    Attributes:
        memory: Its RAM.
        cores: Its two cores.
    """

    def __init__(self, board: SimulatedBoard, wiring: Wiring, image: bytes, reset_cause: int = HARD_RESET) -> None:
        bus = self._bus = Bus(board, reset_cause)
        self._clock = board.clock
        self.memory = bus.memory
        self.cores = bus.cores
        self.memory.ram[: len(image)] = image
        self._cycle = 0.0
        self._has_input = True
        self._trap_count = 0
        self._last_unstuck_at = self._clock.now

        Clint(bus)
        Plic(bus)
        Dmac(bus)
        Fpioa(bus)
        Gpiohs(bus)
        Gpio(bus)
        KpuUnit(bus)
        Rtc(bus)
        Sha256(bus)
        Aes(bus)
        Fft(bus)
        Otp(bus)
        Dvp(bus, wiring.camera, partial(wiring.i2c, "SCCB_SCLK"))
        self._uarts = [Uarths(bus), Uart(bus, 1), Uart(bus, 2), Uart(bus, 3)]
        for number, device in wiring.spi.items():
            Spi(bus, number, device)
        for number in range(3):
            I2c(bus, number, partial(wiring.i2c, f"I2C{number}_SCLK"))
            I2s(bus, number)
            TimerUnit(bus, number)
        self._watchdogs = [Watchdog(bus, number) for number in range(2)]
        for core in self.cores:
            self._map(core)
            core.engine.replace_code(RAM_BASE, image, with_hart_id(image, core.number))
            core.engine.fit_tlb_to(range(RAM_BASE, RAM_BASE + RAM_BYTES))
        board.on_input = self._notice_input

    def __enter__(self) -> "Chip":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for uart in self._uarts:
                uart.flush()
        finally:
            for core in self.cores:
                core.engine.close()

    @property
    def is_printing(self) -> bool:
        """Whether the prompt's UART is part of the way through sending a line."""
        return self._uarts[0].is_in_a_line

    def add_trap(self, handler: Callable[[Core], None]) -> int:
        """Give an address at which a core calls `handler`, which must then set its program counter."""
        address = _TRAP_PAGE + 4 * self._trap_count
        self._trap_count += 1
        for core in self.cores:
            core.traps[address] = handler
        return address

    def run(self) -> NoReturn:
        """Run until something halts it.

        Raises:
            Halt: What the firmware, an alarm or another thread ended the run with.
        """
        clock, sysctl = self._clock, self._bus.sysctl
        while True:
            clock.raise_if_thrown()
            sysctl.refresh()
            if self._has_input:
                self._has_input = False
                for uart in self._uarts:
                    uart.listen()
            start = clock.now
            end = self._take_turns(start, sysctl.cpu_hz)
            self._cycle += (end - start) * sysctl.cpu_hz
            self._bus.run_ends_at = 0.0
            clock.now = start
            clock.advance_to(end)

    def _take_turns(self, start: float, hz: float) -> float:
        """Let each core that is awake run for the same stretch of time, and give the time at which that ends."""
        bus = self._bus
        end = min(self._clock.next_alarm_time, start + _LONGEST_SLEEP_SECONDS)
        awake = []
        for core in self.cores:
            if core.is_awake(start):
                awake.append(core)
            elif core.wakes_at < end:
                end = core.wakes_at
        if not awake:
            self._check_not_stuck(start)
            return max(start, end)
        count = max(1, min(_TURN, math.ceil((end - start) * hz)))
        bus.run_ends_at = start + count / hz
        longest = 0
        for core in awake:
            bus.core = core
            ran = core.run(longest or count, start, int(self._cycle), hz)
            longest = max(longest, ran)
        if longest >= _TURN:
            self._last_unstuck_at = start
        return start + longest / hz

    def _check_not_stuck(self, now: float) -> None:
        """An empty loop is the end, unless a watchdog will reset the chip, or an interrupt leads to another task."""
        core = self.cores[0]
        if not core.is_stuck or any(watchdog.is_running for watchdog in self._watchdogs):
            self._last_unstuck_at = now
        elif not core.wakes_for or now - self._last_unstuck_at > _STUCK_SECONDS:
            raise Crash(f"The firmware has given up, and waits for ever in an empty loop at {core.engine.get(PC):#x}.")

    def _map(self, core: Core) -> None:
        engine = core.engine
        # The firmware reads through null pointers at boot, and in `kpu.forward`.
        engine.map_memory(0, memoryview(bytearray(PAGE_BYTES)), READ)
        traps = bytearray(WFI.to_bytes(4, "little")) * (PAGE_BYTES // 4)
        engine.map_memory(_TRAP_PAGE, memoryview(traps), READ | EXECUTE)
        engine.map_memory(RAM_BASE, self.memory.ram, READ | WRITE | EXECUTE)
        engine.map_memory(UNCACHED_BASE, self.memory.ram, READ | WRITE)
        engine.map_memory(SYSCTL_BASE, self._bus.sysctl.page, READ | WRITE)
        for addresses in _REGISTERS:
            engine.map_registers(addresses, self._bus.stored, self._bus.read, self._bus.write)

    def _notice_input(self) -> None:
        self._has_input = True
