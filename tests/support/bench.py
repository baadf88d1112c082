"""An emulated chip by itself, which a test runs a little at a time."""

import struct

from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.halts import HARD_RESET, Halt
from kpukit.virtual.k210.chip import Chip, Wiring
from kpukit.virtual.k210.engine import PC
from kpukit.virtual.k210.instructions import A0, RA
from kpukit.virtual.parts.nor_flash import NorFlash
from kpukit.virtual.pins import FUNCTIONS
from support.riscv import assemble

HZ = 26_000_000  # the CPU's clock at reset
DATA = 0x80100000  # RAM that is free for a test's own use
CLINT, PLIC, UARTHS, DMAC, SYSCTL, FPIOA = 0x02000000, 0x0C000000, 0x38000000, 0x50000000, 0x50440000, 0x502B0000

_TRAP_POINTER, _MAILBOX = 0x80080000, 0x80080008
# `jal ra, report` gives the test a0. Core 1 sleeps, unless the program has a label `second`.
_FRAME = """
    csrr t0, mhartid; bnez t0, second
    {main}
    stop: wfi; j stop
    report: la t6, TRAP_POINTER; ld t6, 0(t6); jr t6
    {second}
"""
_REMOTE_CONTROL = """
    la s0, MAILBOX
    wait: ld t0, 0(s0); beqz t0, wait
    ld t1, 8(s0); ld a0, 16(s0); sd zero, 0(s0); blt t0, zero, load
    sw a0, 0(t1); j done
    load: lwu a0, 0(t1)
    done: jal ra, report; j wait
"""


class _Paused(Halt):
    pass


def _pause():
    raise _Paused


class Bench:
    """A chip that has loaded `image`, to use in a `with`. It has flash on SPI3, and whatever else is given."""

    def __init__(self, image, board=None, *, spi=None, i2c=None, camera=None, reset_cause=HARD_RESET, **flash):
        self.board = board or SimulatedBoard()
        self.clock = self.board.clock
        self.board.reset_chip()
        devices = {3: NorFlash(self.board.flash, **flash)} | (spi or {})
        wiring = Wiring(devices, i2c or (lambda bus, address: None), camera or (lambda size: None))
        self.chip = Chip(self.board, wiring, image, reset_cause)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.chip.__exit__(*failure)

    def ram(self, address, length):
        """The bytes there, to read or to change."""
        return self.chip.memory.find(address, length)

    def put(self, address, data):
        self.ram(address, len(data))[:] = data

    def run_for(self, seconds):
        """Run for that much board time."""
        self.clock.set_alarm(self, seconds, _pause)
        try:
            self.chip.run()
        except _Paused:
            pass
        finally:
            self.clock.cancel_alarm(self)

    def run_until(self, condition, seconds=1.0, step=0.001):
        """Run until `condition()` is true, which it must be within that much board time."""
        deadline = self.clock.now + seconds
        while not condition():
            assert self.clock.now < deadline, "it never happened"
            self.run_for(step)


def program(source, **symbols):
    """The image of a program for `Program`. It may use this module's names for addresses."""
    second = "" if "second:" in source else "second: j stop"
    names = {"DATA": DATA, "CLINT": CLINT, "PLIC": PLIC, "UARTHS": UARTHS, "SYSCTL": SYSCTL}
    return assemble(_FRAME.format(main=source, second=second), TRAP_POINTER=_TRAP_POINTER, **names, **symbols)


class Program(Bench):
    """A chip that runs a few lines of assembly.

    Attributes:
        values: What the program has reported.
        times: When.
    """

    def __init__(self, source, symbols=None, **options):
        super().__init__(program(source, **symbols or {}), **options)
        self.values, self.times = [], []
        self._wanted = None
        self.put(_TRAP_POINTER, struct.pack("<Q", self.chip.add_trap(self._report)))

    def reports(self, count, seconds=1.0):
        """Run just until that many more have come, which they must within that much board time, and give them."""
        self._wanted = len(self.values) + count
        self.run_for(seconds)
        assert len(self.values) == self._wanted, self.values
        return self.values[-count:]

    def _report(self, core):
        self.values.append(core.engine.get(A0))
        self.times.append(self.clock.now)
        core.engine.set(PC, core.engine.get(RA))
        if len(self.values) == self._wanted:
            self.clock.throw(_Paused())
            core.engine.pause()


class Remote(Program):
    """A chip whose first core does each load and store that the test asks for, so that the test is its driver."""

    def __init__(self, **options):
        super().__init__(_REMOTE_CONTROL, {"MAILBOX": _MAILBOX}, **options)

    def __getitem__(self, address):
        self.put(_MAILBOX, struct.pack("<qQ", -1, address))
        return self.reports(1)[0]

    def __setitem__(self, address, value):
        self.put(_MAILBOX, struct.pack("<qQQ", 1, address, value))
        self.reports(1)

    def write(self, base, values):
        """Store each value at its offset, in turn."""
        for offset, value in values.items():
            self[base + offset] = value

    def connect(self, pin, function, pull_up=False):
        self[FPIOA + 4 * pin] = FUNCTIONS.index(function) | pull_up << 16

    def interrupts(self):
        """The sources that are pending at the PLIC."""
        bits = sum(self[PLIC + 0x1000 + 4 * word] << 32 * word for word in range(3))
        return {source for source in range(96) if bits >> source & 1}

    def start_dma(self, channel, source, target, count, *, request=0, width=4, fixed_source=False):
        """Start one of the first five channels, as dmac.c does."""
        self[SYSCTL + 0x64] = request << 6 * channel
        control = (width.bit_length() - 1) << 8 | fixed_source << 4
        self.write(
            DMAC + 0x100 * (channel + 1), {0x98: 0xFF, 0x00: source, 0x08: target, 0x10: count - 1, 0x18: control}
        )
        self[DMAC + 0x18] = 0x101 << channel

    def wait_while(self, address, mask):
        """Poll a register as a driver does, and give the seconds until those bits are clear."""
        began = self.clock.now
        while self[address] & mask:
            assert self.clock.now < began + 1, "it stays busy"
        return self.clock.now - began
