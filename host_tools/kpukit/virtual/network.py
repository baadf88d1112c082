"""The Wi-Fi network around a simulated board. Its sockets are the PC's own, and reach only what the user allows."""

import socket
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address

ANY_HOST = "any"
_LOOPBACK = IPv4Address("127.0.0.1")
_CONNECT_SECONDS = 5  # of the PC's time


class WifiNetwork:
    """What the board's ESP32 can join, and which hosts it then reaches. Only real firmware has Wi-Fi.

    Attributes:
        in_range: Whether the access point is there. Set it to False, and the board loses its link.
        answers: Whether anything beyond the access point answers. If not, a connection hangs until it times out.
        password: The password that the access point wants. With None it takes any.

    Example:
        >>> def lose_wifi(board: kpukit.SimulatedBoard) -> None:
        ...     board.clock.at(10, lambda: setattr(board.network, "in_range", False))
    """

    def __init__(self, note: Callable[[str], None]) -> None:
        self.in_range = True
        self.answers = True
        self.password: str | None = None
        self._note = note
        self._allowed: set[str] = set()  # names and addresses

    def __repr__(self) -> str:
        return f"<WifiNetwork, {'in' if self.in_range else 'out of'} range>"

    def allow(self, hosts: Iterable[str]) -> None:
        """Let the board reach these names or addresses, besides the PC itself. "any" allows every host."""
        self._allowed |= {host.strip().lower() for host in hosts}

    def resolve(self, name: str) -> IPv4Address | None:
        """A host's address, or None. A name that is not allowed is not even looked up."""
        name = name.lower()
        if name == "localhost":
            return _LOOPBACK
        try:
            return IPv4Address(name)
        except ValueError:
            pass
        if not self._allows(name):
            return None
        try:
            address = socket.gethostbyname(name)
        except (OSError, UnicodeError):
            return None
        self._allowed.add(address)
        return IPv4Address(address)

    def connect(self, address: IPv4Address, port: int, kind: socket.SocketKind) -> socket.socket | None:
        """A socket that does not block, or None if the host is not allowed or refuses."""
        if not address.is_loopback and not self._allows(str(address)):
            return None
        connection = socket.socket(socket.AF_INET, kind)
        connection.settimeout(_CONNECT_SECONDS)
        try:
            connection.connect((str(address), port))
        except OSError as error:
            connection.close()
            self._note(f"The board could not connect to {address}, port {port}: {error.strerror or error}.")
            return None
        connection.setblocking(False)
        return connection

    def _allows(self, host: str) -> bool:
        if host in self._allowed or ANY_HOST in self._allowed:
            return True
        self._note(
            f"The script asked for the host {host!r}, but a simulated board reaches only this PC. "
            "Use localhost in the script, or name that host with `allow_hosts`."
        )
        return False
