"""I2C0 to I2C2, as masters. It follows i2c.c and MaixPy's sipeed_i2c.c. A transfer takes no time."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from kpukit.virtual.k210.bus import Bus, Peripheral, Register

I2C_BASES = (0x50280000, 0x50290000, 0x502A0000)
_READ = 1 << 8  # in `data_cmd`
_ADDRESS_MASK = 0x3FF
_CAN_SEND, _ALL_SENT, _HAS_RECEIVED = 1 << 1, 1 << 2, 1 << 3  # in `status`
_ADDRESS_NOT_ANSWERED = 1  # in `tx_abrt_source`


class I2cDevice(Protocol):
    """A chip on an I2C bus."""

    def start(self) -> None:
        """A write begins."""

    def write(self, byte: int) -> None:
        """Take a byte."""

    def read(self) -> int:
        """Give a byte."""


class I2c(Peripheral):
    """One I2C controller.

    Args:
        bus: The chip's bus.
        number: Which controller.
        find: Gives the device that answers to an address, if any does.
    """

    con = Register(0x00)
    tar = Register(0x04)
    sar = Register(0x08)
    data_cmd = Register(0x10)
    ss_scl_hcnt = Register(0x14)
    ss_scl_lcnt = Register(0x18)
    intr_stat = Register(0x2C)
    intr_mask = Register(0x30)
    rx_tl = Register(0x38)
    tx_tl = Register(0x3C)
    clr_tx_abrt = Register(0x54)
    enable = Register(0x6C)
    status = Register(0x70)
    txflr = Register(0x74)
    rxflr = Register(0x78)
    tx_abrt_source = Register(0x80)
    dma_cr = Register(0x88)
    dma_tdlr = Register(0x8C)
    dma_rdlr = Register(0x90)

    def __init__(self, bus: Bus, number: int, find: Callable[[int], I2cDevice | None]) -> None:
        super().__init__(bus, f"I2C{number}", I2C_BASES[number])
        self._find = find
        self._received: deque[int] = deque()
        self._is_writing = False
        self._abort_source = 0

    def write_data_cmd(self, value: int) -> None:
        """Send a byte, or ask for one."""
        device = self._find(self.tar & _ADDRESS_MASK)
        if device is None:
            self._abort_source = _ADDRESS_NOT_ANSWERED
        elif value & _READ:
            self._is_writing = False
            self._received.append(device.read())
        else:
            if not self._is_writing:
                device.start()
            self._is_writing = True
            device.write(value & 0xFF)

    def read_data_cmd(self) -> int:
        """Take a received byte."""
        return self._received.popleft() if self._received else 0

    def read_status(self) -> int:
        """A driver reads this to wait for the end of its write. So the next byte begins another."""
        self._is_writing = False
        return _CAN_SEND | _ALL_SENT | (_HAS_RECEIVED if self._received else 0)

    def read_rxflr(self) -> int:
        """How many bytes wait to be read."""
        return len(self._received)

    def read_clr_tx_abrt(self) -> int:
        """Reading forgets that an address went unanswered."""
        self._abort_source = 0
        return 0

    def read_tx_abrt_source(self) -> int:
        """Why the last transfer failed, or 0."""
        return self._abort_source
