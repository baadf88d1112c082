"""One serial port, as seen from both of its ends."""

import threading
from collections.abc import Callable

from kpukit.virtual.maixpy.halts import on_host

RECEIVE_BUFFER = 2048
SEND_FIFO = 8


class Port:
    """`sent` gathers what the board writes, unless a `listener` takes it. `feed` goes the other way."""

    def __init__(self, name: str, on_receive: Callable[[bytes], None] = lambda data: None) -> None:
        self.name = name
        self.sent = bytearray()
        self.listener: Callable[[bytes], object] | None = None
        self._on_receive = on_receive
        self._drained_at = 0.0
        self._received = bytearray()
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        self.byte_time = 10 / 115200
        self.capacity = RECEIVE_BUFFER

    @property
    def waiting(self) -> int:
        """How many bytes the board has received and not yet read."""
        return len(self._received)

    def queue(self, count: int, now: float) -> float:
        """Put `count` bytes on the wire. Returns how long the writer waits for the last to enter the FIFO."""
        self._drained_at = max(now, self._drained_at) + count * self.byte_time
        return max(0.0, self._drained_at - SEND_FIFO * self.byte_time - now)

    def write(self, data: bytes) -> None:
        """From the board to the host."""
        with on_host():
            (self.listener or self.sent.extend)(data)

    def feed(self, data: bytes) -> None:
        """From the host to the board, on any thread. There is no flow control: what does not fit is lost."""
        with self._lock:
            kept = data[: max(0, self.capacity - len(self._received))]
            self._received += kept
        self._on_receive(kept)

    def take(self, count: int = -1) -> bytes:
        """Remove and return up to `count` received bytes, or all of them."""
        with self._lock:
            data = bytes(self._received if count < 0 else self._received[:count])
            del self._received[: len(data)]
        return data
