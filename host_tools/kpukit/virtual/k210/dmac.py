"""DMAC: six channels that move one block each, between RAM and a peripheral or within RAM. It follows dmac.c.

The data moves at once, and the channel stays busy for as long as the peripheral would take.
"""

import math

import numpy as np

from kpukit.kmodel.registers import BitField
from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.bus import Bus, DmaPort, Peripheral, Register, Transfer

DMAC_BASE = 0x50000000
_CHANNELS = 6
_CHANNEL_STRIDE = 0x100
_FIRST_INTERRUPT = 27
_WRITE_ENABLE_SHIFT = 8  # in `chen`, a channel's bit counts only with the one this far above it
_SOURCE_IS_FIXED, _TARGET_IS_FIXED, _LOG2_WIDTH = BitField(4, 1), BitField(6, 1), BitField(8, 3)
_BLOCK_SIZE_MASK = 0x3FFFFF
_DONE = 1 << 1
_BYTES_PER_CYCLE = 4  # within RAM; assumed


class Dmac(Peripheral):
    """The registers that the channels share."""

    id = Register(0x00, words=2)
    compver = Register(0x08, words=2)
    cfg = Register(0x10, words=2)
    chen = Register(0x18, words=2)
    intstatus = Register(0x30, words=2)
    com_intclear = Register(0x38, words=2)
    com_intstatus_en = Register(0x40, words=2)
    com_intsignal_en = Register(0x48, words=2)
    reset = Register(0x58, words=2)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "DMAC", DMAC_BASE)
        self._channels = [_Channel(bus, number) for number in range(_CHANNELS)]

    def read_reset(self) -> int:
        """A reset is over at once."""
        return 0

    def read_chen(self) -> int:
        """A bit for each channel that is busy."""
        now = self.clock.now
        busy, first_done = 0, math.inf
        for channel in self._channels:
            if now < channel.done_at:
                busy |= 1 << channel.number
                first_done = min(first_done, channel.done_at)
        if busy:
            self.polled(busy, None if first_done == math.inf else first_done)
        return busy

    def write_chen(self, value: int) -> None:
        """Start or stop the channels whose write-enable bits are set."""
        for channel in self._channels:
            if not value >> (channel.number + _WRITE_ENABLE_SHIFT) & 1:
                continue
            if value >> channel.number & 1:
                channel.start()
            else:
                channel.stop()


class _Channel(Peripheral):
    sar = Register(0x00, words=2)
    dar = Register(0x08, words=2)
    block_ts = Register(0x10, words=2)
    ctl = Register(0x18, words=2)
    cfg = Register(0x20, words=2)
    intstatus_en = Register(0x80, words=2)
    intstatus = Register(0x88, words=2)
    intsignal_en = Register(0x90, words=2)
    intclear = Register(0x98, words=2)

    def __init__(self, bus: Bus, number: int) -> None:
        super().__init__(bus, f"DMA channel {number}", DMAC_BASE + _CHANNEL_STRIDE * (number + 1))
        self.number = number
        self.done_at = 0.0
        self._reports_done = False  # once `done_at` has passed

    def start(self) -> None:
        if self.clock.now < self.done_at:
            return
        self.done_at = math.inf
        if sink := self.bus.dma_sinks.get(self.dar):
            self._hand_over(sink, self._items(self.sar, _SOURCE_IS_FIXED))
        elif source := self.bus.dma_sources.get(self.sar):
            self._hand_over(source, self._items(self.dar, _TARGET_IS_FIXED))
        else:
            target = self._items(self.dar, _TARGET_IS_FIXED)
            target[...] = self._items(self.sar, _SOURCE_IS_FIXED)
            self._finish(self.clock.now + target.nbytes / _BYTES_PER_CYCLE / self.bus.sysctl.cpu_hz)

    def stop(self) -> None:
        if self.clock.now < self.done_at:
            self.done_at = 0.0
            self._reports_done = False
            self.cancel()

    def read_intstatus(self) -> int:
        if self._reports_done and self.clock.now >= self.done_at:
            return _DONE
        self.polled(0)
        return 0

    def write_intclear(self, value: int) -> None:
        if value & _DONE and self.clock.now >= self.done_at:
            self._reports_done = False
            self._update_interrupt()

    def write_intstatus_en(self, value: int) -> None:
        self._update_interrupt()

    def _items(self, address: int, is_fixed: BitField) -> np.ndarray:
        """The memory at one end of the transfer. At a fixed address, every item is the same one."""
        width = 1 << _LOG2_WIDTH.extract(self.ctl)
        count = (self.block_ts & _BLOCK_SIZE_MASK) + 1
        stride = 0 if is_fixed.extract(self.ctl) else width
        if address >> 28 == DMAC_BASE >> 28:
            raise self.bus.not_modelled(address, "started DMA with")
        memory = self.bus.memory.view(address, stride * (count - 1) + width, self.name)
        return np.ndarray(count, f"<u{width}", memory, strides=stride)

    def _hand_over(self, port: DmaPort, words: np.ndarray) -> None:
        request = self.bus.sysctl.dma_request(self.number)
        if request != port.request:
            raise Crash(
                f"{self.name} waits for request {request}, but its peripheral gives {port.request}. It would hang."
            )
        port.start(Transfer(words, self._finish))

    def _finish(self, when: float) -> None:
        self.done_at = when
        self._reports_done = True
        self._update_interrupt()

    def _update_interrupt(self) -> None:
        will_interrupt = self._reports_done and bool(self.intstatus_en & _DONE)
        is_done = self.clock.now >= self.done_at
        self.bus.on_interrupt(_FIRST_INTERRUPT + self.number, will_interrupt and is_done)
        if will_interrupt and not is_done and self.done_at < math.inf:
            self.at(self.done_at, self._update_interrupt)
