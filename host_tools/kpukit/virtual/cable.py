"""The virtual board's USB cable: a pty where the system has them, and a TCP port on the loopback interface."""

import os
import re
import select
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from kpukit.core.errors import KpukitError
from kpukit.virtual.faults import InjectedFaults

_POLL_SECONDS = 0.01
_UNPLUGGED_SECONDS = 1.0
_PATIENCE_SECONDS = 1.0  # for a program that has the port open and does not read; then bytes are lost


class CableEnd(Protocol):
    def power(self, on: bool) -> None: ...
    def receive(self, data: bytes) -> None: ...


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

    def close(self) -> None:
        self._path.unlink()
        os.close(self._fd)


class Cable:
    """Carries bytes and power to a device, from a thread of its own."""

    def __init__(self, device: CableEnd, faults: InjectedFaults, tcp_port: int = 0) -> None:
        self._device, self._faults = device, faults
        try:
            self._listener = socket.create_server(("127.0.0.1", tcp_port))
        except OSError as error:
            raise KpukitError(f"{error.strerror}. Give another --tcp-port, or none for any free one.") from error
        self._folder = tempfile.TemporaryDirectory(prefix="kpukit-")
        self.url = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self.path = None if sys.platform == "win32" else Path(self._folder.name, "ttyK210")  # outlives an unplugging
        self.openings = 0  # how often the port has gone from unused to used
        self._pty: _Pty | None = None
        self._users: list[_Pty | socket.socket] = []
        self._lock = threading.RLock()
        self._out_until = 0.0
        self._plugged = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def in_use(self) -> bool:
        return bool(self._users)

    def start(self) -> None:
        self._plug_in()
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        self._listener.close()
        self._folder.cleanup()

    def unplug(self, seconds: float) -> None:
        with self._lock:
            self._out_until = time.monotonic() + seconds
            self._plugged.clear()

    def wait_until_plugged(self) -> None:
        self._plugged.wait()

    def send(self, data: bytes) -> None:
        """From the board to every program that has the port open."""
        with self._lock:
            data = self._cross(data) if self._users else b""
            for user in self._users:
                rest = data
                with suppress(OSError):  # it has just gone, which the next read will show
                    while rest and select.select([], [user], [], _PATIENCE_SECONDS)[1]:
                        rest = rest[user.send(rest) :]

    def _cross(self, data: bytes) -> bytes:
        """What is left of bytes once they have been through the cable."""
        with self._lock:
            if not self._plugged.is_set():
                return b""
            crossed = bytearray(data)
            for index in self._faults.strikes_among("noise", len(data)):
                crossed[index] ^= 1 << self._faults.struck["noise"] % 8
            for index in self._faults.strikes_among("unplug", len(data)):
                del crossed[index:]
                self.unplug(_UNPLUGGED_SECONDS)
            return bytes(crossed)

    def _serve(self) -> None:
        while not self._closing:
            if self._plugged.is_set():
                self._poll()
                continue
            self._pull_out()
            while time.monotonic() < self._out_until and not self._closing:
                if select.select([self._listener], [], [], _POLL_SECONDS)[0]:
                    self._listener.accept()[0].close()
            self._plug_in()
        self._pull_out()

    def _plug_in(self) -> None:
        self._pty = _Pty(self.path) if self.path else None
        self._device.power(True)
        self._plugged.set()

    def _pull_out(self) -> None:
        with self._lock:
            for end in {self._pty, *self._users}:
                if end:
                    end.close()
            self._users.clear()
        self._device.power(False)

    def _poll(self) -> None:
        ends: list[_Pty | socket.socket] = [self._listener, *self._users]
        if self._listener in select.select(ends, [], [], _POLL_SECONDS)[0]:
            client = self._listener.accept()[0]
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._note(client, True)
        for end in {self._pty, *self._users}:
            if end:
                data = _read(end)
                self._note(end, data is not None)
                if data and (data := self._cross(data)):
                    self._device.receive(data)

    def _note(self, end: _Pty | socket.socket, is_open: bool) -> None:
        if is_open == (end in self._users):
            return
        with self._lock:
            if is_open:
                self.openings += not self._users
                self._users.append(end)
                return
            self._users.remove(end)
            if end is not self._pty:
                end.close()


def _read(end: _Pty | socket.socket) -> bytes | None:
    """What has arrived, or None if nobody is there."""
    try:
        data = end.recv(1 << 16)
    except BlockingIOError:
        return b""
    except OSError:
        return None
    # A web page can make a browser post text to a loopback port, and the REPL would run it.
    from_browser = isinstance(end, socket.socket) and re.match(rb"(GET|HEAD|POST|OPTIONS) /", data)
    return data if data and not from_browser else None
