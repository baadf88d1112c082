"""SPI0, SPI1 and SPI3, which on a Maixduino lead to the LCD, to the SD card and the ESP32, and to the flash.

It follows spi.c. A driver enables the controller, queues frames by hand or by DMA, and then sets `ser`, which starts
the transfer. Bytes reach the device at once, and the controller stays busy for as long as they would take.
"""

from typing import Protocol

import numpy as np

from kpukit.kmodel.registers import BitField
from kpukit.virtual.k210.bus import Bus, DmaPort, Peripheral, Register, Transfer, Words

SPI_BASES = {0: 0x52000000, 1: 0x53000000, 3: 0x54000000}
_DATA = 0x60
_FIFO_FRAMES = 32
_DUPLEX, _SEND, _RECEIVE, _SEND_THEN_RECEIVE = range(4)  # `spi_transfer_mode_t`
_BUSY, _CAN_SEND, _ALL_SENT, _HAS_RECEIVED = 1, 2, 4, 8  # in `sr`
# In `ctrlr0`: a frame's bits less one, the log2 of the lanes, and the mode. SPI3 has them elsewhere.
_USUAL_FIELDS = BitField(16, 5), BitField(21, 2), BitField(8, 2)
_SPI3_FIELDS = BitField(0, 5), BitField(22, 2), BitField(10, 2)
_ADDRESS_NIBBLES, _INSTRUCTION_SIZE = BitField(2, 4), BitField(8, 2)
_INSTRUCTION_BYTES = (0, 1, 1, 2)
_FRAME_BYTES = (1, 2, 4, 4)  # for frames of up to 8, 16, 24 and 32 bits


class SpiDevice(Protocol):
    """What is at the far end of an SPI bus."""

    def select(self, selected: bool) -> None:
        """The controller's own chip-select line has changed."""

    def send(self, data: bytes) -> None:
        """Take bytes from the chip."""

    def receive(self, count: int) -> bytes:
        """Give the chip `count` bytes."""

    def exchange(self, data: bytes) -> bytes:
        """Take bytes and give as many, at the same time."""


class Spi(Peripheral):
    """One SPI master."""

    ctrlr0 = Register(0x00)
    ctrlr1 = Register(0x04)
    ssienr = Register(0x08)
    mwcr = Register(0x0C)
    ser = Register(0x10)
    baudr = Register(0x14)
    txftlr = Register(0x18)
    rxftlr = Register(0x1C)
    txflr = Register(0x20)
    rxflr = Register(0x24)
    sr = Register(0x28)
    imr = Register(0x2C)
    dmacr = Register(0x4C)
    dmatdlr = Register(0x50)
    dmardlr = Register(0x54)
    dr = Register(_DATA)
    rx_sample_delay = Register(0xF0)
    spi_ctrlr0 = Register(0xF4)
    xip_mode_bits = Register(0xFC)
    xip_incr_inst = Register(0x100)
    xip_ctrl = Register(0x108)
    xip_ser = Register(0x10C)
    endian = Register(0x118)

    def __init__(self, bus: Bus, number: int, device: SpiDevice) -> None:
        super().__init__(bus, f"SPI{number}", SPI_BASES[number])
        self._number = number
        self._device = device
        self._frame_bits, self._log2_lanes, self._mode = _SPI3_FIELDS if number == 3 else _USUAL_FIELDS
        self._free_at = 0.0
        self._is_selected = False
        self._clear()
        bus.dma_sources[self.base + _DATA] = DmaPort(2 * number, self._receive_by_dma)
        bus.dma_sinks[self.base + _DATA] = DmaPort(2 * number + 1, self._send_by_dma)

    def write_ssienr(self, enabled: int) -> None:
        """Disabling ends a transfer, and empties the FIFOs."""
        if not enabled:
            self._select(False)
            self._clear()

    def write_ser(self, value: int) -> None:
        """Choosing a device starts the transfer."""
        self._advance()

    def write_dr(self, value: int) -> None:
        """Queue one frame."""
        self._queued.append(np.array([value], np.uint32))
        self._advance()

    def read_dr(self) -> int:
        """Take one received frame."""
        return self._received.pop() if self._received else 0

    def read_txflr(self) -> int:
        """Frames leave the FIFO at once."""
        return 0

    def read_rxflr(self) -> int:
        """How many frames wait to be read."""
        self._received[:0] = self._reply().tolist()[::-1]
        if self.clock.now < self._free_at:
            self.polled("receiving", self._free_at)
            return 0
        return min(len(self._received), _FIFO_FRAMES)

    def read_sr(self) -> int:
        """Whether the last frame has left."""
        if self.clock.now < self._free_at:
            self.polled("busy", self._free_at)
            return _BUSY | _CAN_SEND
        return _CAN_SEND | _ALL_SENT | (_HAS_RECEIVED if self.read_rxflr() else 0)

    def _clear(self) -> None:
        self._queued: list[Words] = []
        self._received: list[int] = []  # the last first
        self._sending: Transfer | None = None
        self._receiving: Transfer | None = None
        self._has_sent = False
        self._has_replied = False
        self._header_sizes: list[int] = []  # in bytes, of the instruction and the address that are yet to come

    def _send_by_dma(self, transfer: Transfer) -> None:
        self._sending = transfer
        self._queued.append(transfer.words)
        self._advance()

    def _receive_by_dma(self, transfer: Transfer) -> None:
        self._receiving = transfer
        self._advance()

    def _advance(self) -> None:
        """Send what is queued, and give DMA the reply, as far as the registers now allow."""
        if not (self.ser and self.ssienr):
            return
        for words in self._queued:
            self._send(words)
        self._queued.clear()
        if self._sending:
            self._sending.finish(self._free_at)
            self._sending = None
        if self._receiving:
            frames = self._received[::-1] or self._reply()
            if len(frames) >= len(self._receiving.words):
                self._receiving.words[:] = frames[: len(self._receiving.words)]
                self._receiving.finish(self._free_at)
                self._receiving = None
                self._received.clear()

    def _send(self, words: Words) -> None:
        mode = self._mode.extract(self.ctrlr0)
        has_many_lanes = self._log2_lanes.extract(self.ctrlr0)
        self._select(True)
        header = b""
        if has_many_lanes and not self._has_sent:
            header, words = self._split_header(words)
        elif mode == _RECEIVE and not has_many_lanes:  # the word only starts the clock
            words = words[:0]
        self._has_sent = self._has_sent or not self._header_sizes
        data = header + words.astype(self._frame_type()).tobytes()
        self._occupy(len(data))
        if mode == _DUPLEX:
            self._received[:0] = self._frames(self._device.exchange(data)).tolist()[::-1]
            if not self._receiving:  # with no DMA to empty it, the FIFO overflows
                del self._received[:-_FIFO_FRAMES]
        elif data:
            self._device.send(data)

    def _split_header(self, words: Words) -> tuple[bytes, Words]:
        """On several lanes, a transfer's first words are an instruction and an address, each of its own size."""
        header = b""
        while self._header_sizes and len(words):
            size = self._header_sizes.pop(0)
            header += int(words[0]).to_bytes(4, "big")[-size:]
            words = words[1:]
        return header, words

    def _reply(self) -> Words:
        """In the modes that receive, the `ctrlr1 + 1` frames that follow the command. It gives them once."""
        receives = self._mode.extract(self.ctrlr0) in (_RECEIVE, _SEND_THEN_RECEIVE)
        if not receives or not self._has_sent or self._has_replied:
            return np.zeros(0, np.uint32)
        self._has_replied = True
        count = (self.ctrlr1 + 1) * self._frame_type().itemsize
        self._occupy(count)
        return self._frames(self._device.receive(count))

    def _select(self, selected: bool) -> None:
        if selected == self._is_selected:
            return
        self._is_selected = selected
        self._device.select(selected)
        instruction_bytes = _INSTRUCTION_BYTES[_INSTRUCTION_SIZE.extract(self.spi_ctrlr0)]
        address_bytes = _ADDRESS_NIBBLES.extract(self.spi_ctrlr0) // 2
        has_header = selected and self._log2_lanes.extract(self.ctrlr0)
        self._header_sizes = [size for size in (instruction_bytes, address_bytes) if size and has_header]

    def _frame_type(self) -> np.dtype:
        """A frame goes high byte first, unless `endian` is set."""
        size = _FRAME_BYTES[self._frame_bits.extract(self.ctrlr0) // 8]
        return np.dtype(f"<u{size}" if self.endian else f">u{size}")

    def _frames(self, data: bytes) -> Words:
        return np.frombuffer(data, self._frame_type())

    def _occupy(self, byte_count: int) -> None:
        clocks = 8 * byte_count >> self._log2_lanes.extract(self.ctrlr0)
        seconds = clocks * self.baudr / self.bus.sysctl.spi_hz(self._number)
        self._free_at = max(self._free_at, self.clock.now) + seconds
