"""One serial port, as seen from both of its ends."""

import threading
from collections.abc import Callable

from kpukit.board.ports import REPL_BAUD
from kpukit.virtual.halts import on_host

RECEIVE_BUFFER = 2048
USUAL_BYTE_TIME = 10 / REPL_BAUD  # a start bit, eight data bits and a stop bit
FIFO_BYTES = 8  # each way
_RECENT_BYTES = 4096


class Port:
    """A UART of the board's. The board calls `write` and `take`, and the host calls `feed`.

    Args:
        name: The UART's name, such as "UART1".
        on_receive: Is called with the bytes that arrive, as an interrupt handler would be.

    Attributes:
        sent: All that the board has written, unless another `listener` takes it.
        recent: The last few thousand bytes of that, whoever took them, and even if they reached no pin.
        listener: Is called with whatever the board writes. The first adds it to `sent`.
        byte_time: The seconds that a byte takes on the wire.
        capacity: How many received bytes can wait to be read.
    """

    def __init__(self, name: str, on_receive: Callable[[bytes], None] = lambda data: None) -> None:
        self.name = name
        self.sent = bytearray()
        self.recent = bytearray()
        self.listener: Callable[[bytes], object] = self.sent.extend
        self._on_receive = on_receive
        self._drained_at = 0.0
        self._received = bytearray()
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Go back to the speed and the buffer that MaixPy starts with."""
        self.byte_time = USUAL_BYTE_TIME
        self.capacity = RECEIVE_BUFFER

    @property
    def waiting(self) -> int:
        """How many bytes the board has received and not yet read."""
        return len(self._received)

    def queue(self, count: int, now: float) -> float:
        """Put `count` bytes on the wire. Returns how long the writer waits for the last to enter the FIFO."""
        self._drained_at = max(now, self._drained_at) + count * self.byte_time
        all_in_fifo_at = self._drained_at - FIFO_BYTES * self.byte_time
        return max(0.0, all_in_fifo_at - now)

    def write(self, data: bytes) -> None:
        """From the board to the host."""
        self.remember(data)
        with on_host():
            self.listener(data)

    def remember(self, data: bytes) -> None:
        """Add to `recent`."""
        self.recent += data
        del self.recent[:-_RECENT_BYTES]

    def feed(self, data: bytes) -> None:
        """From the host to the board, on any thread. There is no flow control: what does not fit is lost."""
        with self._lock:
            room = max(0, self.capacity - self.waiting)
            kept = data[:room]
            self._received += kept
        self._on_receive(kept)

    def take(self, count: int = -1) -> bytes:
        """Remove and return up to `count` received bytes, or all of them."""
        with self._lock:
            if count < 0:
                count = self.waiting
            data = bytes(self._received[:count])
            del self._received[:count]
        return data
