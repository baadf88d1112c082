"""The KPU's registers, with kpukit's own arithmetic and estimate of time behind them. It follows the SDK's kpu.c.

The runtime sends one layer at a time, as twelve words of 64 bits. It copies the results out of the KPU's RAM itself,
or has a DMA channel wait for them.
"""

import struct
from math import prod
from typing import NamedTuple

import numpy as np

from kpukit.inference import fast
from kpukit.inference.engine import KpuRam
from kpukit.kmodel.convolution import Convolution, conv_shape
from kpukit.kmodel.estimate import convolution_ms
from kpukit.kmodel.registers import ACTIVATION_BYTES, BATCH_NORM_BYTES, REGISTER_BYTES, Registers
from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.bus import Bus, DmaPort, Peripheral, Register, Transfer
from kpukit.virtual.k210.memory import MAIN_BYTES

KPU_BASE = 0x40800000
_INTERRUPT = 25
_FIFO_DATA_OUT, _AI_RX_REQUEST = 0x30, 22
_CALCULATION_DONE = 1
_ALL_EVENTS = 0b111
_WORDS = struct.Struct(f"<{REGISTER_BYTES // 4}I")
_BATCH_NORM_WORD, _WEIGHTS_WORD, _ACTIVATION_WORD = 9, 11, 15  # the high halves of registers 4, 5 and 7 are addresses
_REMEMBERED_LAYERS = 1024


class _PreparedLayer(NamedTuple):
    """A layer that has run before. `tables` are its parts of RAM, each with what it held then."""

    layer: Convolution
    convolve: fast.Convolver
    tables: list[tuple[int, bytes]]


class KpuUnit(Peripheral):
    """The neural processor."""

    layer_argument_fifo = Register(0x00)
    layer_argument_fifo_high = Register(0x04)
    interrupt_status = Register(0x08, words=2)
    interrupt_raw = Register(0x10, words=2)
    interrupt_mask = Register(0x18, _ALL_EVENTS, words=2)
    interrupt_clear = Register(0x20, words=2)
    fifo_threshold = Register(0x28, words=2)
    fifo_ctrl = Register(0x38, words=2)
    eight_bit_mode = Register(0x40, words=2)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "the KPU", KPU_BASE)
        self._ram = KpuRam(np.frombuffer(bus.memory.ram[MAIN_BYTES:], np.uint8))
        self._words: list[int] = []
        self._prepared: dict[tuple[int, ...], _PreparedLayer] = {}
        self._free_at = 0.0
        self._events = 0
        self._receiving: Transfer | None = None
        bus.dma_sources[KPU_BASE + _FIFO_DATA_OUT] = DmaPort(_AI_RX_REQUEST, self._await_output)

    def write_layer_argument_fifo(self, value: int) -> None:
        """Take part of a layer, and run the layer once it is whole."""
        self._words.append(value)
        if len(self._words) * 4 == REGISTER_BYTES:
            words = tuple(self._words)
            self._words.clear()
            self._run(words)

    write_layer_argument_fifo_high = write_layer_argument_fifo

    def read_interrupt_raw(self) -> int:
        """The events since each was cleared."""
        return self._events

    def read_interrupt_status(self) -> int:
        """The events that interrupt."""
        return self._events & ~self.interrupt_mask

    def write_interrupt_mask(self, value: int) -> None:
        """A 1 hides an event."""
        self.bus.on_interrupt(_INTERRUPT, bool(self.read_interrupt_status()))

    def write_interrupt_clear(self, value: int) -> None:
        """A 1 forgets an event."""
        self._events &= ~value
        self.write_interrupt_mask(self.interrupt_mask)

    def _run(self, words: tuple[int, ...]) -> None:
        layer, convolve, _ = self._recall(words) or self._prepare(words)
        registers = layer.registers
        try:
            source = self._ram.read(registers.source_line, layer.shape.input)
            output = convolve(source)
            self._ram.write(registers.target_line, output)
        except ValueError:
            raise Crash("A layer of the model does not fit in the KPU's RAM. The model is damaged.") from None
        milliseconds = convolution_ms(layer.shape, self.bus.sysctl.kpu_hz() / 1e6)
        self._free_at = max(self._free_at, self.clock.now) + milliseconds / 1000
        if registers.send_out:
            self._send_out(output)
        if registers.interrupt:
            self.at(self._free_at, self._finish)

    def _await_output(self, transfer: Transfer) -> None:
        self._receiving = transfer

    def _send_out(self, output: np.ndarray) -> None:
        """Give DMA a layer's maps, as CHW with no gaps. The driver asks for them in whole words of 64 bits."""
        transfer, self._receiving = self._receiving, None
        if not transfer or not 0 <= transfer.words.nbytes - output.size < transfer.words.itemsize:
            raise Crash("The KPU was to send out a layer, but no DMA channel waits for as many bytes. It would hang.")
        transfer.words.view(np.uint8)[: output.size] = output.ravel()
        transfer.finish(self._free_at)

    def _finish(self) -> None:
        self._events |= _CALCULATION_DONE
        self.write_interrupt_mask(self.interrupt_mask)

    def _recall(self, words: tuple[int, ...]) -> _PreparedLayer | None:
        """The layer that these words stood for before, unless another model has since been loaded in its place."""
        prepared = self._prepared.get(words)
        if prepared and all(self._table(address, len(held)) == held for address, held in prepared.tables):
            return prepared
        return None

    def _prepare(self, words: tuple[int, ...]) -> _PreparedLayer:
        packed = _WORDS.pack(*words)
        weight_bytes = 1 if self.eight_bit_mode & 1 else 2
        registers = Registers.unpack(packed)
        try:
            shape = conv_shape(registers, weight_bytes)
        except ValueError as error:
            raise Crash(f"The firmware gave the KPU a damaged layer: {error}.") from None
        lengths = {
            _WEIGHTS_WORD: prod(shape.weights) * weight_bytes,
            _BATCH_NORM_WORD: shape.out_channels * BATCH_NORM_BYTES,
            _ACTIVATION_WORD: ACTIVATION_BYTES,
        }
        tables = [(words[index], self._table(words[index], length)) for index, length in lengths.items()]
        weights, batch_norm, activation = (held for _, held in tables)
        layer = Convolution.unpack(packed, weights, batch_norm, activation, weight_bytes)
        if len(self._prepared) == _REMEMBERED_LAYERS:
            self._prepared.clear()
        self._prepared[words] = _PreparedLayer(layer, fast.prepare(layer), tables)
        return self._prepared[words]

    def _table(self, address: int, length: int) -> bytes:
        return self.bus.memory.view(address, length, self.name).tobytes()
