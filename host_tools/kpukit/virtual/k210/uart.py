"""UARTHS, which carries the prompt, and UART1 to UART3. They follow uarths.c and uart.c.

Bytes take their time on the wire in both directions. The PC's bytes wait while the receiving FIFO is full, so they
are lost only where the firmware's own buffer overflows.
"""

from collections import deque
from functools import partial

from kpukit.virtual.k210.bus import Bus, DmaPort, Peripheral, Register, Transfer
from kpukit.virtual.port import FIFO_BYTES, Port

UARTHS_BASE = 0x38000000
UART_BASES = {1: 0x50210000, 2: 0x50220000, 3: 0x50230000}

_BITS_PER_BYTE = 10
_GATHER_SECONDS = 0.002  # for which sent bytes are gathered, since the PC takes as long over one as over a line

_UARTHS_INTERRUPT = 33
_FULL = _EMPTY = 1 << 31  # in `txdata` and in `rxdata`
_RX_WATERMARK = 1 << 1

_UART1_INTERRUPT = 11
_UART1_RX_REQUEST = 14
_DIVISOR_LATCH = 1 << 7  # in `lcr`
_ON_RECEIVE = 1  # in `ier`
_NO_INTERRUPT, _RECEIVED = 1, 4  # in `iir`
_DATA_READY, _FIFO_FULL, _ALL_SENT = 1 << 0, 1 << 5, 1 << 6  # in `lsr`; bit 5 means so since the SDK sets PTIME


class _Line(Peripheral):
    """What both kinds share: the wire each way, and a FIFO at each end of it."""

    def __init__(self, bus: Bus, port: Port, base: int) -> None:
        super().__init__(bus, port.name, base)
        self._port = port
        self._received: deque[int] = deque()
        self._is_receiving = False
        self._gathered = bytearray()
        self._has_ended_line = True
        self._drained_at = 0.0
        self._byte_time = port.byte_time

    @property
    def is_in_a_line(self) -> bool:
        """Whether bytes are on their way out, and the last of them does not end a line."""
        return self.clock.now < self._drained_at and not self._has_ended_line

    def listen(self) -> None:
        """Start on the bytes that the PC has sent to this UART's pin, if there are any and the FIFO has room."""
        port = self.bus.board.port_heard_by(self._port)
        if port is None or self._is_receiving:
            return
        if count := min(port.waiting, FIFO_BYTES - len(self._received)):
            self._is_receiving = True
            self.at(self.clock.now + count * self._byte_time, partial(self._arrive, port, count), " receiving")

    def flush(self) -> None:
        """Give the PC the bytes that have been gathered."""
        data = bytes(self._gathered)
        self._gathered.clear()
        if not data:
            return
        if port := self.bus.board.port_fed_by(self._port):
            port.byte_time = self._byte_time
            port.write(data)
        else:
            self._port.remember(data)

    def _set_speed(self, cycles_per_bit: float, hz: float) -> None:
        self.flush()
        self._byte_time = _BITS_PER_BYTE * cycles_per_bit / hz
        if port := self.bus.board.port_heard_by(self._port):
            port.byte_time = self._byte_time

    def _room_at(self) -> float:
        """When the sending FIFO will next have room for a byte."""
        return self._drained_at - (FIFO_BYTES - 1) * self._byte_time

    def _is_full(self) -> bool:
        room_at = self._room_at()
        if self.clock.now >= room_at:
            return False
        self.polled("full", room_at)
        return True

    def _send(self, data: bytes) -> None:
        now = self.clock.now
        self._drained_at = max(self._drained_at, now) + len(data) * self._byte_time
        if not self._gathered:
            self.at(now + _GATHER_SECONDS, self.flush, " sending")
        self._gathered += data
        self._has_ended_line = data.endswith(b"\n")
        if self._has_ended_line:
            self.flush()

    def _take(self) -> int | None:
        """The next received byte, if any."""
        if not self._received:
            return None
        byte = self._received.popleft()
        self.bus.core.register_poll.forget()
        if not self._received:
            self._update_interrupt()
            self.listen()
        return byte

    def _arrive(self, port: Port, count: int) -> None:
        self._is_receiving = False
        self._received += port.take(count)
        self._update_interrupt()
        self.listen()

    def _update_interrupt(self) -> None:
        raise NotImplementedError


class Uarths(_Line):
    """The high-speed UART."""

    txdata = Register(0x00)
    rxdata = Register(0x04)
    txctrl = Register(0x08)
    rxctrl = Register(0x0C)
    ie = Register(0x10)
    ip = Register(0x14)
    div = Register(0x18)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, bus.board.console, UARTHS_BASE)

    def read_txdata(self) -> int:
        """Whether the FIFO is full."""
        return _FULL if self._is_full() else 0

    def write_txdata(self, value: int) -> None:
        """Send a byte."""
        self._send(bytes([value & 0xFF]))

    def read_rxdata(self) -> int:
        """The next byte, or that there is none."""
        byte = self._take()
        if byte is None:
            self.polled("empty")
            return _EMPTY
        return byte

    def read_ip(self) -> int:
        """Which FIFOs have passed their watermarks."""
        return _RX_WATERMARK if self._received else 0

    def write_ie(self, value: int) -> None:
        """Allow or forbid the interrupt."""
        self._update_interrupt()

    def write_div(self, value: int) -> None:
        """Set the speed."""
        self._set_speed(value + 1, self.bus.sysctl.uarths_hz())

    def _update_interrupt(self) -> None:
        self.bus.on_interrupt(_UARTHS_INTERRUPT, bool(self._received and self.ie & _RX_WATERMARK))


class Uart(_Line):
    """One of the three general UARTs. While `lcr` opens the divisor latch, its first two registers are the divisor."""

    data = Register(0x00)  # RBR, THR and DLL
    ier = Register(0x04)  # and DLH
    iir = Register(0x08)  # and FCR
    lcr = Register(0x0C)
    mcr = Register(0x10)
    lsr = Register(0x14)
    msr = Register(0x18)
    usr = Register(0x7C)
    srt = Register(0x9C)
    stet = Register(0xA0)
    tcr = Register(0xAC)
    dlf = Register(0xC0)

    def __init__(self, bus: Bus, number: int) -> None:
        super().__init__(bus, bus.board.uarts[number - 1], UART_BASES[number])
        self._interrupt = _UART1_INTERRUPT + number - 1
        self._enabled = 0
        self._divisor_low = 0
        self._divisor_high = 0
        send_request = _UART1_RX_REQUEST + 2 * (number - 1) + 1
        bus.dma_sinks[self.base] = DmaPort(send_request, self._send_by_dma)

    def read_data(self) -> int:
        """The next received byte."""
        return self._take() or 0

    def write_data(self, value: int) -> None:
        """Send a byte."""
        if self.lcr & _DIVISOR_LATCH:
            self._divisor_low = value & 0xFF
        else:
            self._send(bytes([value & 0xFF]))

    def read_ier(self) -> int:
        """Which interrupts are allowed."""
        return self._enabled

    def write_ier(self, value: int) -> None:
        """Allow or forbid the interrupt."""
        if self.lcr & _DIVISOR_LATCH:
            self._divisor_high = value & 0xFF
        else:
            self._enabled = value
            self._update_interrupt()
            self.listen()

    def read_iir(self) -> int:
        """Why it interrupts."""
        return _RECEIVED if self._received else _NO_INTERRUPT

    def write_dlf(self, sixteenths: int) -> None:
        """The last part of the divisor that the SDK writes."""
        cycles_per_bit = 16 * (self._divisor_high << 8 | self._divisor_low) + sixteenths
        self._set_speed(cycles_per_bit, self.bus.sysctl.apb0_hz())

    def read_lsr(self) -> int:
        """Whether there is a byte to read, and room to write one."""
        status = _DATA_READY if self._received else 0
        if self._is_full():
            return status | _FIFO_FULL
        if self.clock.now >= self._drained_at:
            status |= _ALL_SENT
        if not self._received:
            self.polled(status)
        return status

    def _send_by_dma(self, transfer: Transfer) -> None:
        self._send(transfer.words.astype("u1").tobytes())
        transfer.finish(max(self.clock.now, self._drained_at - FIFO_BYTES * self._byte_time))

    def _update_interrupt(self) -> None:
        self.bus.on_interrupt(self._interrupt, bool(self._received and self._enabled & _ON_RECEIVE))
