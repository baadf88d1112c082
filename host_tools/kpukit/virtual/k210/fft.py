"""The FFT unit, behind `Maix.FFT`. It follows fft.c and hal_fft.h.

The sums are exact and are rounded once. The chip rounds at each stage, so its results differ in their last bits.
"""

import numpy as np

from kpukit.kmodel.registers import BitField
from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.bus import Bus, DmaPort, Peripheral, Register, Transfer

FFT_BASE = 0x42000000
_INPUT_FIFO, _OUTPUT_FIFO = 0x00, 0x38
_RX_REQUEST, _TX_REQUEST = 23, 24
_POINT, _IS_FORWARD, _SHIFT, _LAYOUT = BitField(0, 3), BitField(3, 1), BitField(4, 9), BitField(15, 3)
_MOST_STAGES = 9  # for 512 points; each step of `fft_point` takes one away
_SAMPLE = np.dtype([("imag", "<i2"), ("real", "<i2")])  # half of an `fft_data_t`


class Fft(Peripheral):
    """One DMA channel gives it the points, and another takes the result. That takes no time."""

    fft_ctrl = Register(0x08, words=2)
    fifo_ctrl = Register(0x10, words=2)
    intr_mask = Register(0x18, words=2)
    intr_clear = Register(0x20, words=2)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "the FFT unit", FFT_BASE)
        self._result: np.ndarray | None = None
        self._receiving: Transfer | None = None
        bus.dma_sinks[FFT_BASE + _INPUT_FIFO] = DmaPort(_TX_REQUEST, self._take_points)
        bus.dma_sources[FFT_BASE + _OUTPUT_FIFO] = DmaPort(_RX_REQUEST, self._give_result)

    def _take_points(self, transfer: Transfer) -> None:
        stages = _MOST_STAGES - _POINT.extract(self.fft_ctrl)
        samples = np.frombuffer(transfer.words.tobytes(), _SAMPLE)
        if _LAYOUT.extract(self.fft_ctrl) or len(samples) != 1 << stages:
            raise Crash("The firmware gave the FFT unit its points in a layout that the emulator does not model.")
        points = samples["real"] + 1j * samples["imag"]
        is_forward = _IS_FORWARD.extract(self.fft_ctrl)
        sums = np.fft.fft(points) if is_forward else np.fft.ifft(points, norm="forward")
        halving_stages = _SHIFT.extract(self.fft_ctrl) % (1 << stages)  # assumed: fewer stages use the lowest bits
        rounded = np.round(sums / 2 ** halving_stages.bit_count())
        self._result = np.empty_like(samples)
        self._result["real"] = rounded.real.astype(int)  # assumed: what does not fit wraps round
        self._result["imag"] = rounded.imag.astype(int)
        transfer.finish(self.clock.now)
        if self._receiving:
            self._give_result(self._receiving)

    def _give_result(self, transfer: Transfer) -> None:
        self._receiving = transfer
        if self._result is not None:
            transfer.words[:] = self._result.view(transfer.words.dtype)[: len(transfer.words)]
            transfer.finish(self.clock.now)
            self._result = self._receiving = None
