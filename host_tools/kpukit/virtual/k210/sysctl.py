"""SYSCTL: the clock tree, the resets and the choice of each DMA channel's peripheral. It follows sysctl.c.

The firmware works out its clock from these registers at every `ticks_ms`. So they are plain memory, which costs no
callback, and the chip looks at them between runs.
"""

from enum import IntEnum

from kpukit.kmodel.registers import BitField
from kpukit.virtual.halts import HARD_RESET, SOFT_RESET, WDT1_RESET, WDT_RESET, Reset
from kpukit.virtual.k210.engine import PAGE_BYTES

SYSCTL_BASE = 0x50440000
CRYSTAL_HZ = 26_000_000


class _Word(IntEnum):
    """Each register's place, in words."""

    CLK_FREQ = 0x04 // 4
    PLL0 = 0x08 // 4  # PLL1 and PLL2 follow
    PLL_LOCK = 0x18 // 4
    CLK_SEL0 = 0x20 // 4
    SOFT_RESET = 0x30 // 4
    CLK_TH0 = 0x38 // 4
    CLK_TH1 = 0x3C // 4
    CLK_TH2 = 0x40 // 4
    CLK_TH3 = 0x44 // 4
    CLK_TH6 = 0x50 // 4
    RESET_STATUS = 0x60 // 4
    DMA_SEL0 = 0x64 // 4
    DMA_SEL1 = 0x68 // 4


_PLL_R, _PLL_F, _PLL_OD = BitField(0, 4), BitField(4, 6), BitField(10, 4)
_ACLK_FROM_PLL, _ACLK_DIVIDER, _APB0_DIVIDER = BitField(0, 1), BitField(1, 2), BitField(3, 3)
_SPI3_FROM_PLL = BitField(12, 1)
_TIMER0_FROM_PLL_BIT = 13
_AI_DIVIDER = BitField(8, 4)
_DMA_SELECT_BITS = 6
_CHANNELS_IN_DMA_SEL0 = 5

_PLL_AT_RESET = 0x022001D0  # assumed: on, at 30 times the crystal
_ALL_PLLS_LOCKED = 0x030303
_CLK_SEL0_AT_RESET = 0x248  # assumed: the CPU on the crystal, and each APB at half of that
_RESET_STATUS = {HARD_RESET: 1 << 1, WDT_RESET: 1 << 2, WDT1_RESET: 1 << 3, SOFT_RESET: 1 << 4}


class Sysctl:
    """The system controller.

    Args:
        reset_cause: Why the chip has started, as `machine.reset_cause()` gives it.

    Attributes:
        page: The registers, as the cores see them.
        cpu_hz: The cores' clock, as of the last `refresh`.
    """

    def __init__(self, reset_cause: int) -> None:
        self.page = memoryview(bytearray(PAGE_BYTES))
        self._words = self.page.cast("I")
        self._words[_Word.CLK_FREQ] = CRYSTAL_HZ
        for number in range(3):
            self._words[_Word.PLL0 + number] = _PLL_AT_RESET
        self._words[_Word.PLL_LOCK] = _ALL_PLLS_LOCKED
        self._words[_Word.CLK_SEL0] = _CLK_SEL0_AT_RESET
        self._words[_Word.RESET_STATUS] = _RESET_STATUS[reset_cause]
        self._watched = self._words[: _Word.SOFT_RESET + 1]
        self._last_seen = b""
        self.cpu_hz = float(CRYSTAL_HZ)

    def refresh(self) -> None:
        """Take up any change to the CPU's clock.

        Raises:
            Reset: If the firmware has asked for one.
        """
        seen = self._watched.tobytes()
        if seen == self._last_seen:
            return
        self._last_seen = seen
        if self._words[_Word.SOFT_RESET] & 1:
            raise Reset("The script called machine.reset().", SOFT_RESET)
        self.cpu_hz = self._aclk_hz()

    def apb0_hz(self) -> float:
        """The clock of UART1 to UART3."""
        return self._aclk_hz() / (_APB0_DIVIDER.extract(self._words[_Word.CLK_SEL0]) + 1)

    def uarths_hz(self) -> float:
        """The clock of UARTHS, which is the CPU's at this very moment."""
        return self._aclk_hz()

    def kpu_hz(self) -> float:
        """The KPU's clock."""
        return self._pll_hz(1) / (_AI_DIVIDER.extract(self._words[_Word.CLK_TH0]) + 1)

    def spi_hz(self, number: int) -> float:
        """The clock of an SPI controller, before its own divisor."""
        from_pll = number != 3 or _SPI3_FROM_PLL.extract(self._words[_Word.CLK_SEL0])
        return self._divided(self._pll_hz(0) if from_pll else CRYSTAL_HZ, _Word.CLK_TH1, number)

    def timer_hz(self, number: int) -> float:
        """How fast a timer counts."""
        from_pll = self._words[_Word.CLK_SEL0] >> (_TIMER0_FROM_PLL_BIT + number) & 1
        return self._divided(self._pll_hz(0) if from_pll else CRYSTAL_HZ, _Word.CLK_TH2, number)

    def watchdog_hz(self, number: int) -> float:
        """How fast a watchdog counts."""
        return self._divided(CRYSTAL_HZ, _Word.CLK_TH6, number)

    def i2s_hz(self, number: int) -> float:
        """The bit clock of an I2S controller."""
        word, half = divmod(number, 2)
        threshold = BitField(16 * half, 16).extract(self._words[_Word.CLK_TH3 + word])
        return self._pll_hz(2) / (2 * (threshold + 1))

    def dma_request(self, channel: int) -> int:
        """Which peripheral's request paces a DMA channel, numbered as in `sysctl_dma_select_t`."""
        word, place = divmod(channel, _CHANNELS_IN_DMA_SEL0)
        return BitField(_DMA_SELECT_BITS * place, _DMA_SELECT_BITS).extract(self._words[_Word.DMA_SEL0 + word])

    def _aclk_hz(self) -> float:
        selection = self._words[_Word.CLK_SEL0]
        if not _ACLK_FROM_PLL.extract(selection):
            return CRYSTAL_HZ
        return self._pll_hz(0) / (2 << _ACLK_DIVIDER.extract(selection))

    def _pll_hz(self, number: int) -> float:
        word = self._words[_Word.PLL0 + number]
        return CRYSTAL_HZ / (_PLL_R.extract(word) + 1) * (_PLL_F.extract(word) + 1) / (_PLL_OD.extract(word) + 1)

    def _divided(self, source_hz: float, word: _Word, number: int) -> float:
        """A clock behind one of the thresholds of a byte each."""
        threshold = BitField(8 * number, 8).extract(self._words[word])
        return source_hz / (2 * (threshold + 1))
