"""pyserial's ports, mended for the two kinds that have no real line behind them."""

import errno
import select
import socket

import serial
from serial.urlhandler import protocol_socket

_MOST_WAITING_BYTES = 1 << 16


class SocketPort(protocol_socket.Serial):
    """A socket:// address. pyserial's own never counts more than one waiting byte, so it is read a byte at a time."""

    _socket: socket.socket

    @property
    def in_waiting(self) -> int:
        """How many bytes can be read at once."""
        if not self.is_open:
            raise serial.PortNotOpenError
        readable, _, _ = select.select([self._socket], [], [], 0)
        return len(self._socket.recv(_MOST_WAITING_BYTES, socket.MSG_PEEK)) if readable else 0


class PtyPort(serial.Serial):
    """A pseudo-terminal. macOS refuses to give one a speed above 230,400 baud, though no speed changes how it works."""

    def _set_special_baudrate(self, baudrate: int) -> None:
        try:
            super()._set_special_baudrate(baudrate)  # type: ignore[misc]
        except OSError as error:
            if error.errno != errno.ENOTTY:
                raise
