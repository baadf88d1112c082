"""`machine.UART`."""

from typing import Any

from kpukit.virtual.maixpy.binding import Device, buffer_of, integer, real
from kpukit.virtual.maixpy.halts import Unsimulated, not_simulated
from kpukit.virtual.maixpy.port import RECEIVE_BUFFER

MAX_BAUD = 0x500000


def _check(valid: object, what: str) -> None:
    if not valid:
        raise ValueError(f"[MAIXPY]UART:invalid {what}")


class UART(Device):
    UART1, UART2, UART3, UARTHS = 0, 1, 2, 4
    PARITY_ODD, PARITY_EVEN = 1, 2
    set_repl_uart = Unsimulated("UART.set_repl_uart")

    def __init__(self, number: int, /, *settings: Any, **options: Any) -> None:
        if integer(number) not in (self.UART1, self.UART2, self.UART3, self.UARTHS):
            raise ValueError(f"[MAIXPY]UART{'true' if number else 'false'}:does not exist")  # the firmware's %b
        self._port = self._board.console if number == self.UARTHS else self._board.uarts[number]
        self.init(*settings, **options)

    @classmethod
    def repl_uart(cls) -> "UART":
        uart = cls.__new__(cls)
        uart._port, uart._active, uart._patience = cls._board.console, True, 0.01
        return uart

    def init(
        self,
        baudrate: int = 115200,
        bits: int = 8,
        parity: int | None = None,
        stop: float | None = None,
        *,
        timeout: int = 1000,  # the firmware stores it and never uses it
        timeout_char: int = 10,
        read_buf_len: int = RECEIVE_BUFFER,
        ide: bool = False,
        from_ide: bool = True,
    ) -> None:
        _check(0 < integer(baudrate) <= MAX_BAUD, "baudrate")
        _check(5 <= integer(bits) <= 8, "data bits")
        _check(integer(parity or 0) in (0, 1, 2), "parity")
        _check(real(stop or 1) in (1, 1.5, 2), "stop bits")
        _check(self._port is not self._board.console or (bits == 8 and not parity), "param")
        if ide:
            not_simulated("The IDE's protocol")
        self._port.byte_time = (1 + bits + bool(parity) + (stop or 1)) / baudrate
        self._port.capacity = integer(read_buf_len)
        self._patience = max(integer(timeout_char), 0) / 1000
        self._active = True

    def deinit(self) -> None:
        self._active = False

    def any(self) -> int:
        return self._port.waiting if self._hears() else 0

    def write(self, data: object, length: int | None = None, /) -> int:
        if not self._active:
            return 0
        self._board.transmit(self._port, raw := bytes(buffer_of(data))[:length])
        return len(raw)

    def read(self, count: int = -1, /) -> bytes | None:
        return self._receive(integer(count))

    def readline(self, count: int = -1, /) -> bytes | None:
        return self._receive(integer(count), end=b"\n")

    def readchar(self) -> int:
        return self._port.take(1)[0] if self.any() else -1

    def readinto(self, target: object, count: int | None = None, /) -> int | None:
        room = buffer_of(target).cast("B")[:count]
        if (data := self._receive(len(room))) is None:
            return None
        room[: len(data)] = data
        return len(data)

    def _hears(self) -> bool:
        if not (connected := self._board.pins.carrying(f"{self._port.name}_RX")):
            self._board.note(
                f"{self._port.name} hears nothing, since {self._port.name}_RX is on no pin. Map it with fm."
            )
        return self._active and bool(connected)

    def _receive(self, count: int, end: bytes | None = None) -> bytes | None:
        """Read until `count` bytes, `end`, or a silence of `timeout_char`."""
        data = bytearray()
        while len(data) != count and data[-1:] != end:
            if not self.any():
                self._board.clock.sleep(self._patience, until=self.any)
            if not self.any():
                return bytes(data) or None
            data += self._port.take(1)
        return bytes(data)
