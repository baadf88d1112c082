"""I2S0 to I2S2, so that a script which plays or records sound runs on. It follows i2s.c.

Sound takes its true time. What is played is dropped, and the microphone hears silence.
MaixPy's ws2812.c also plays its pulses here.
"""

from kpukit.kmodel.registers import BitField
from kpukit.virtual.k210.bus import Bus, DmaPort, Peripheral, Register, Transfer

I2S_BASES = (0x50250000, 0x50260000, 0x50270000)
_RXDMA, _TXDMA = 0x1C0, 0x1C8
_I2S0_TX_REQUEST = 25  # each controller has one to send, and then one to receive
_CHANNEL_WORDS = 4 * 16
_WORD_SIZE = BitField(3, 2)  # in `ccr`: a word takes 16, 24 or 32 clocks
_SPLITS_WORDS = BitField(10, 1)  # in `ccr`: a word from DMA holds both the left sample and the right


class I2s(Peripheral):
    """One sound controller."""

    ier = Register(0x00)
    irer = Register(0x04)
    iter = Register(0x08)
    cer = Register(0x0C)
    ccr = Register(0x10)
    rxffr = Register(0x14)
    txffr = Register(0x18)
    channel = Register(0x20, words=_CHANNEL_WORDS)
    rrxdma = Register(0x1C4)
    rtxdma = Register(0x1CC)

    def __init__(self, bus: Bus, number: int) -> None:
        super().__init__(bus, f"I2S{number}", I2S_BASES[number])
        self._number = number
        send_request = _I2S0_TX_REQUEST + 2 * number
        bus.dma_sinks[self.base + _TXDMA] = DmaPort(send_request, self._play)
        bus.dma_sources[self.base + _RXDMA] = DmaPort(send_request + 1, self._record)

    def _play(self, transfer: Transfer) -> None:
        self.bus.board.note("The script plays sound, or lights WS2812 LEDs, which the emulator drops.")
        self._take_time(transfer)

    def _record(self, transfer: Transfer) -> None:
        self.bus.board.note("The script records sound, and the emulator gives it silence.")
        transfer.words[:] = 0
        self._take_time(transfer)

    def _take_time(self, transfer: Transfer) -> None:
        samples = len(transfer.words) << _SPLITS_WORDS.extract(self.ccr)
        clocks = samples * 8 * (_WORD_SIZE.extract(self.ccr) + 2)
        transfer.finish(self.clock.now + clocks / self.bus.sysctl.i2s_hz(self._number))
