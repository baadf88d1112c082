"""The virtual board's USB cable: a pty where the system has them, and a TCP port on the loopback interface."""

import os
import re
import select
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.virtual.faults import InjectedFaults

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.01
_UNPLUGGED_SECONDS = 1.0
_SEND_TIMEOUT_SECONDS = 1.0  # for a program that has the port open and does not read; then bytes are lost
_LINUX_OTHER_SPEED = 0o10000  # BOTHER: any speed that has no constant of its own
_READ_BYTES = 1 << 16
_HTTP_REQUEST = re.compile(rb"(GET|HEAD|POST|OPTIONS) /")


class _Pty:
    """The board's side of a pty, with the methods of a socket. `path` links to the other side."""

    def __init__(self, path: Path) -> None:
        import tty

        self._fd, other_side = os.openpty()
        tty.setraw(other_side)
        path.symlink_to(os.ttyname(other_side))
        os.close(other_side)  # so that reads fail here whenever no program has the port open
        os.set_blocking(self._fd, False)
        self._path = path

    def fileno(self) -> int:
        return self._fd

    def recv(self, count: int) -> bytes:
        return os.read(self._fd, count)

    def send(self, data: bytes) -> int:
        return os.write(self._fd, data)

    def is_fast(self) -> bool:
        """Whether the program has set a speed above 115200 baud."""
        import termios

        *_, speed, _ = termios.tcgetattr(self._fd)
        return bool(speed > termios.B115200 or speed == _LINUX_OTHER_SPEED)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)  # after a second Ctrl-C, its folder may have gone first
        os.close(self._fd)


_Connection = _Pty | socket.socket


class Cable:
    """Carries bytes and power to a device, from a thread of its own.

    Args:
        power: Is called with True when the cable goes in, and with False when it comes out.
        receive: Is called with the bytes that a program sends to the device.
        faults: Those of "noise" and "unplug" strike here.
        tcp_port: The TCP port to listen on, or 0 for any free one.

    Attributes:
        url: The socket:// address.
        path: A link to the pty, which outlives an unplugging. None on Windows.
        openings: How often the port has gone from unused to used.

    Raises:
        KpukitError: If the TCP port cannot be had.
    """

    def __init__(
        self,
        power: Callable[[bool], None],
        receive: Callable[[bytes], None],
        faults: InjectedFaults,
        tcp_port: int = 0,
    ) -> None:
        self._power = power
        self._receive = receive
        self._faults = faults
        try:
            self._listener = socket.create_server((_LOOPBACK, tcp_port))
        except OSError as error:
            raise KpukitError(f"{error.strerror}. Give another `tcp_port`, or none for any free one.") from error
        self._folder = tempfile.TemporaryDirectory(prefix="kpukit-")
        _, tcp_port = self._listener.getsockname()
        self.url = f"socket://{_LOOPBACK}:{tcp_port}"
        self.path = None if sys.platform == "win32" else Path(self._folder.name, "ttyK210")
        self.openings = 0
        self._pty: _Pty | None = None
        self._clients: list[_Connection] = []  # those that a program has open
        self._lock = threading.RLock()
        self._out_until = 0.0
        self._plugged = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def in_use(self) -> bool:
        """Whether any program has the port open."""
        return bool(self._clients)

    def disagrees(self, is_fast: bool) -> bool:
        """Whether the pty's program is at the usual speed while the device is faster, or the other way round.

        A socket has no speed, and only Linux shows every speed of a pty's.
        """
        with self._lock:
            pty = self._pty
            return sys.platform == "linux" and pty is not None and self._clients == [pty] and pty.is_fast() != is_fast

    def start(self) -> None:
        """Plug in, and begin to carry bytes."""
        self._plug_in()
        self._thread.start()

    def close(self) -> None:
        """Pull out for good, and give up the pty and the TCP port."""
        self._closing = True
        self._thread.join()
        self._listener.close()
        self._folder.cleanup()

    def unplug(self, seconds: float) -> None:
        """Pull out, and plug in again after `seconds`. It does not wait."""
        with self._lock:
            self._out_until = time.monotonic() + seconds
            self._plugged.clear()

    def wait_until_plugged(self) -> None:
        """Wait for the end of an unplugging, if one has begun."""
        self._plugged.wait()

    def send(self, data: bytes) -> None:
        """From the board to every program that has the port open."""
        with self._lock:
            if not self._clients:
                return
            data = self._cross(data)
            for client in self._clients:
                _write(client, data)

    def _cross(self, data: bytes) -> bytes:
        """What is left of bytes once they have been through the cable."""
        with self._lock:
            if not self._plugged.is_set():
                return b""
            crossed = bytearray(data)
            for index in self._faults.strikes_among("noise", len(data)):
                bit = self._faults.struck["noise"] % 8
                crossed[index] ^= 1 << bit
            for index in self._faults.strikes_among("unplug", len(data)):
                del crossed[index:]
                self.unplug(_UNPLUGGED_SECONDS)
            return bytes(crossed)

    def _serve(self) -> None:
        while not self._closing:
            if self._plugged.is_set():
                self._poll()
            else:
                self._stay_unplugged()
        self._pull_out()

    def _plug_in(self) -> None:
        self._pty = _Pty(self.path) if self.path else None
        self._power(True)
        self._plugged.set()

    def _pull_out(self) -> None:
        with self._lock:
            for connection in self._connections():
                connection.close()
            self._clients.clear()
        self._power(False)

    def _stay_unplugged(self) -> None:
        """Pull out, and plug in again when the time is up. Meanwhile the TCP port is missing, as the pty is."""
        address = self._listener.getsockname()
        self._listener.close()
        self._pull_out()
        while time.monotonic() < self._out_until and not self._closing:
            time.sleep(_POLL_SECONDS)
        self._listener = socket.create_server(address)
        self._plug_in()

    def _poll(self) -> None:
        if self._wait_for_input():
            client, _ = self._listener.accept()
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._add_client(client)
        for connection in self._connections():
            data = _read(connection)
            if data is None:
                self._drop_client(connection)
                continue
            self._add_client(connection)
            crossed = self._cross(data)
            if crossed:
                self._receive(crossed)

    def _wait_for_input(self) -> bool:
        """Wait a moment for bytes from a client, or for a new caller. True if there is a caller."""
        watched: list[_Connection] = [self._listener, *self._clients]
        ready, _, _ = select.select(watched, [], [], _POLL_SECONDS)
        return self._listener in ready

    def _connections(self) -> set[_Connection]:
        """The clients, and the pty even if no program has it open."""
        connections = set(self._clients)
        if self._pty:
            connections.add(self._pty)
        return connections

    def _add_client(self, connection: _Connection) -> None:
        if connection in self._clients:
            return
        with self._lock:
            if not self._clients:
                self.openings += 1
            self._clients.append(connection)

    def _drop_client(self, connection: _Connection) -> None:
        if connection not in self._clients:
            return
        with self._lock:
            self._clients.remove(connection)
            if connection is not self._pty:
                connection.close()


def _read(connection: _Connection) -> bytes | None:
    """What has arrived, or None if nobody is there."""
    try:
        data = connection.recv(_READ_BYTES)
    except BlockingIOError:
        return b""
    except OSError:
        return None
    # A web page can make a browser post text to a loopback port, and the REPL would run it.
    if isinstance(connection, socket.socket) and _HTTP_REQUEST.match(data):
        return None
    return data or None


def _write(connection: _Connection, data: bytes) -> None:
    with suppress(OSError):  # it has just gone, which the next read will show
        while data:
            _, writable, _ = select.select([], [connection], [], _SEND_TIMEOUT_SECONDS)
            if not writable:
                return
            count = connection.send(data)
            data = data[count:]
