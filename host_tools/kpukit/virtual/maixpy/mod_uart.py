"""`machine.UART`."""

from typing import Any

from kpukit.virtual.maixpy.arguments import buffer_of, bytes_in, integer, real
from kpukit.virtual.maixpy.binding import Device, Unsimulated, not_simulated
from kpukit.virtual.port import RECEIVE_BUFFER

_MAX_BAUD = 0x500000
_DEFAULT_TIMEOUT_CHAR_MS = 10


class UART(Device):
    """MaixPy's `machine.UART`. It sends and hears only once its functions are on pins."""

    UART1, UART2, UART3, UARTHS = 0, 1, 2, 4
    PARITY_ODD, PARITY_EVEN = 1, 2
    set_repl_uart = Unsimulated("UART.set_repl_uart")

    def __init__(self, number: int, /, *settings: Any, **options: Any) -> None:
        if integer(number) == self.UARTHS:
            self._port = self._board.console
        elif number in (self.UART1, self.UART2, self.UART3):
            self._port = self._board.uarts[number]
        else:
            raise ValueError("[MAIXPY]UARTtrue:does not exist")  # the firmware prints the number as a bool
        self.init(*settings, **options)

    @classmethod
    def repl_uart(cls) -> "UART":
        """The console as it is, with none of its settings changed."""
        uart = cls.__new__(cls)
        uart._port = cls._board.console
        uart._activate(_DEFAULT_TIMEOUT_CHAR_MS)
        return uart

    def init(
        self,
        baudrate: int = 115200,
        bits: int = 8,
        parity: int | None = None,
        stop: float | None = None,
        *,
        timeout: int = 1000,  # the firmware stores it and never uses it
        timeout_char: int = _DEFAULT_TIMEOUT_CHAR_MS,
        read_buf_len: int = RECEIVE_BUFFER,
        ide: bool = False,
        from_ide: bool = True,
    ) -> None:
        stop_bits = stop or 1
        parity_bits = 1 if parity else 0
        _check(0 < integer(baudrate) <= _MAX_BAUD, "baudrate")
        _check(5 <= integer(bits) <= 8, "data bits")
        _check(not parity or integer(parity) in (self.PARITY_ODD, self.PARITY_EVEN), "parity")
        _check(real(stop_bits) in (1, 1.5, 2), "stop bits")
        if self._port is self._board.console:
            _check(bits == 8 and not parity, "param")
        if ide:
            not_simulated("The IDE's protocol")
        frame_bits = 1 + bits + parity_bits + stop_bits
        self._port.byte_time = frame_bits / baudrate
        self._port.capacity = integer(read_buf_len)
        self._activate(integer(timeout_char))

    def deinit(self) -> None:
        self._active = False

    def any(self) -> int:
        return self._port.waiting if self._can_receive() else 0

    def write(self, data: object, *part: int) -> int:
        """`part` is a length, or a start and a length."""
        if not self._active:
            return 0
        start, length = part if len(part) == 2 else (0, part[0] if part else None)
        raw = bytes(buffer_of(data))[start:][:length]
        self._board.transmit(self._port, raw)
        return len(raw)

    def read(self, count: int = -1, /) -> bytes | None:
        return self._receive(integer(count))

    def readline(self, count: int = -1, /) -> bytes | None:
        return self._receive(integer(count), end=b"\n")

    def readchar(self) -> int:
        return self._port.take(1)[0] if self.any() else -1

    def readinto(self, target: object, count: int | None = None, /) -> int | None:
        room = bytes_in(target)[:count]
        data = self._receive(len(room))
        if data is None:
            return None
        room[: len(data)] = data
        return len(data)

    def _activate(self, timeout_char_ms: int) -> None:
        self._timeout_seconds = max(timeout_char_ms, 0) / 1000
        self._active = True

    def _can_receive(self) -> bool:
        name = self._port.name
        if not self._board.pins.carrying(f"{name}_RX"):
            self._board.note(f"{name} hears nothing, since {name}_RX is on no pin. Map it with fm.")
            return False
        return self._active

    def _receive(self, count: int, end: bytes | None = None) -> bytes | None:
        """Read until `count` bytes, `end`, or a silence of `timeout_char`."""
        data = bytearray()
        while len(data) != count and data[-1:] != end:
            if not self.any():
                self._board.clock.sleep(self._timeout_seconds, until=self.any)
            if not self.any():
                return bytes(data) or None
            data += self._port.take(1)
        return bytes(data)


def _check(valid: object, what: str) -> None:
    if not valid:
        raise ValueError(f"[MAIXPY]UART:invalid {what}")
