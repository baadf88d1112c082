"""The commands of Sipeed's firmware for the ESP32, version 1.4.0, which grew from Arduino's NINA firmware.

It follows CommandHandler.cpp, WiFi.cpp and WiFiClient.cpp, and has the commands that MaixPy's driver sends: a station
with TCP and UDP clients, and the analog inputs. Every time here is assumed.
"""

import select
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from ipaddress import IPv4Address

from kpukit.virtual.board import SimulatedBoard

Parameters = list[bytes]

_START, _END, _ERROR, _IS_REPLY = 0xE0, 0xEE, 0xEF, 0x80
_VERSION = b"1.4.0\0"
_YES, _NO = b"\1", b"\0"
_SOCKETS = 10
_NO_SOCKET = 255
_ESTABLISHED = 4
_SOCKET_KINDS = {0: socket.SOCK_STREAM, 1: socket.SOCK_DGRAM}  # 2 is TLS
_ADC_CHANNELS = (5, 4, 7, 6, 3, 0)  # behind A0 to A5
_NETWORK_NAME = b"kpukit"  # the one that a scan finds; a station may join by any name
_SIGNAL_DBM, _WPA2 = -50, 3
_ADDRESSES = [IPv4Address(text).packed for text in ("192.168.4.2", "255.255.255.0", "192.168.4.1")]
_MAC = bytes.fromhex("020000000001")

_JOIN_SECONDS = 2.0
_ROUND_TRIP_SECONDS = 0.02
_SILENCE_SECONDS = 18.0  # until lwIP gives up on a host that does not answer
_PEER_WAIT_SECONDS = 0.02  # of the PC's time, once after each send, as the board's may run faster
_BUFFER_BYTES = 5744  # lwIP's window, and its buffer for sending


class NinaCommand(IntEnum):
    """The second byte of a request."""

    SET_NET = 0x10
    SET_PASSPHRASE = 0x11
    GET_CONN_STATUS = 0x20
    GET_IPADDR = 0x21
    GET_MACADDR = 0x22
    GET_CURR_SSID = 0x23
    GET_CURR_RSSI = 0x25
    SCAN_NETWORKS = 0x27
    DATA_SENT_TCP = 0x2A
    AVAIL_DATA_TCP = 0x2B
    START_CLIENT_TCP = 0x2D
    STOP_CLIENT_TCP = 0x2E
    GET_CLIENT_STATE_TCP = 0x2F
    DISCONNECT = 0x30
    GET_IDX_RSSI = 0x32
    GET_IDX_ENCT = 0x33
    REQ_HOST_BY_NAME = 0x34
    GET_HOST_BY_NAME = 0x35
    START_SCAN_NETWORKS = 0x36
    GET_FW_VERSION = 0x37
    SEND_UDP_DATA = 0x39
    GET_REMOTE_INFO = 0x3A
    PING = 0x3E
    GET_SOCKET = 0x3F
    SEND_DATA_TCP = 0x44
    GET_DATABUF_TCP = 0x45
    ADD_UDP_DATA = 0x46
    GET_ADC_VAL = 0x53
    SOFT_RESET = 0x54


class LinkStatus(IntEnum):
    """`wl_status_t`."""

    IDLE = 0
    NO_SSID_AVAIL = 1  # also while it joins
    CONNECTED = 3
    CONNECT_FAILED = 4
    DISCONNECTED = 6


_WIDE_REQUESTS = (NinaCommand.SEND_DATA_TCP, NinaCommand.GET_DATABUF_TCP, NinaCommand.ADD_UDP_DATA)
_FIXED_REPLIES: dict[int, Parameters] = {
    NinaCommand.GET_FW_VERSION: [_VERSION],
    NinaCommand.GET_MACADDR: [_MAC],
    NinaCommand.GET_CURR_RSSI: [_SIGNAL_DBM.to_bytes(4, "little", signed=True)],
    NinaCommand.GET_IDX_RSSI: [_SIGNAL_DBM.to_bytes(4, "little", signed=True)],
    NinaCommand.GET_IDX_ENCT: [bytes([_WPA2])],
    NinaCommand.START_SCAN_NETWORKS: [_YES],
    NinaCommand.DATA_SENT_TCP: [_YES],
}


@dataclass
class _Client:
    """One of the ESP32's sockets."""

    connection: socket.socket
    address: IPv4Address
    port: int
    received: bytearray = field(default_factory=bytearray)
    datagram: bytearray = field(default_factory=bytearray)  # the one that is being put together
    unsent: bytearray = field(default_factory=bytearray)  # what TCP repeats until the host answers again
    awaits_reply: bool = False
    is_closed: bool = False

    @property
    def is_udp(self) -> bool:
        return self.connection.type == socket.SOCK_DGRAM


class Nina:
    """The ESP32's firmware, from one of its resets to the next. Each command is the method of its name."""

    def __init__(self, board: SimulatedBoard) -> None:
        self._board = board
        self._network = board.network
        self._clients: dict[int, _Client] = {}
        self._status = LinkStatus.IDLE
        self._joined_at = 0.0
        self._name = b""
        self._password = b""
        self._resolved = IPv4Address(0)
        self._busy_seconds = 0.0

    def handle(self, request: bytes) -> tuple[bytes | None, float]:
        """Carry out a request. Gives the reply, or None if the ESP32 restarts, and the seconds that it takes."""
        self._busy_seconds = 0.0
        self._follow_link()
        if request[:2] == bytes([_START, NinaCommand.SOFT_RESET]):
            return None, 0.0
        try:
            command = NinaCommand(request[1])
            parameters = _parameters(request, 2 if command in _WIDE_REQUESTS else 1)
            results = _FIXED_REPLIES[command] if command in _FIXED_REPLIES else self._handler(command)(*parameters)
        except (ValueError, IndexError, TypeError):
            self._board.note(f"The emulated ESP32 does not know the request that starts {request[:3].hex(' ')}.")
            return bytes([_ERROR, 0, _END]), 0.0
        length_bytes = 2 if command == NinaCommand.GET_DATABUF_TCP else 1
        body = b"".join(len(result).to_bytes(length_bytes) + result for result in results)
        return bytes([_START, command | _IS_REPLY, len(results), *body, _END]), self._busy_seconds

    def close(self) -> None:
        """Close every socket."""
        for number in list(self._clients):
            self._stop_client_tcp(bytes([number]))

    def _handler(self, command: NinaCommand) -> Callable[..., Parameters]:
        return getattr(self, f"_{command.name.lower()}")

    def _follow_link(self) -> None:
        """It does not join again by itself once the link is lost."""
        network = self._network
        if self._status == LinkStatus.NO_SSID_AVAIL and self._board.clock.now >= self._joined_at:
            is_let_in = network.password is None or network.password.encode() == self._password
            self._status = LinkStatus.CONNECTED if network.in_range and is_let_in else LinkStatus.CONNECT_FAILED
        if self._status == LinkStatus.CONNECTED and not network.in_range:
            self._disconnect()

    def _set_net(self, name: bytes) -> Parameters:
        return self._set_passphrase(name, b"")

    def _set_passphrase(self, name: bytes, password: bytes) -> Parameters:
        self._disconnect()
        self._name, self._password = name, password
        self._status = LinkStatus.NO_SSID_AVAIL
        self._joined_at = self._board.clock.now + _JOIN_SECONDS
        return [_YES]

    def _disconnect(self, *_: bytes) -> Parameters:
        self._status = LinkStatus.DISCONNECTED
        for client in self._clients.values():
            client.is_closed = True
            client.connection.close()
        return [_YES]

    def _get_conn_status(self) -> Parameters:
        return [bytes([self._status])]

    def _get_ipaddr(self, *_: bytes) -> Parameters:
        return _ADDRESSES if self._status == LinkStatus.CONNECTED else [bytes(4)] * len(_ADDRESSES)

    def _get_curr_ssid(self, *_: bytes) -> Parameters:
        return [self._name]

    def _scan_networks(self) -> Parameters:
        self._busy_seconds = _JOIN_SECONDS
        return [_NETWORK_NAME] if self._network.in_range else []

    def _get_adc_val(self, channels: bytes) -> Parameters:
        levels = dict(zip(_ADC_CHANNELS, self._board.analog, strict=True))
        return [bytes([channel]) + levels.get(channel, 0).to_bytes(2) for channel in channels]

    def _reaches_out(self) -> bool:
        """Whether a question to another host gets an answer. It takes its time either way."""
        if self._status != LinkStatus.CONNECTED:
            return False
        self._busy_seconds += _ROUND_TRIP_SECONDS if self._network.answers else _SILENCE_SECONDS
        return self._network.answers

    def _look_up(self, name: bytes) -> IPv4Address | None:
        text = name.decode(errors="replace")
        with suppress(ValueError):
            return IPv4Address(text)
        return self._network.resolve(text) if self._reaches_out() else None

    def _req_host_by_name(self, name: bytes) -> Parameters:
        address = self._look_up(name)
        self._resolved = address or IPv4Address("255.255.255.255")
        return [_YES if address else _NO]

    def _get_host_by_name(self) -> Parameters:
        return [self._resolved.packed]

    def _ping(self, address: bytes, time_to_live: bytes) -> Parameters:
        """No packet is sent. The PC itself answers, and no other host."""
        answers = self._reaches_out() and IPv4Address(address).is_loopback
        milliseconds = round(1000 * _ROUND_TRIP_SECONDS) if answers else -1
        return [milliseconds.to_bytes(2, "little", signed=True)]

    def _get_socket(self) -> Parameters:
        free = [number for number in range(_SOCKETS) if number not in self._clients]
        return [bytes([free[0] if free else _NO_SOCKET])]

    def _start_client_tcp(self, *parameters: bytes) -> Parameters:
        """The host is an address, or a name and an unused address. A failure is a reply with no result."""
        *host, port_bytes, number, mode = parameters
        kind = _SOCKET_KINDS.get(mode[0])
        if kind is None:
            self._board.note("The emulated ESP32 has no TLS. Test against a server on this PC without it.")
            return []
        if len(host) == 2 and kind == socket.SOCK_STREAM:  # WiFiClient::connect looks the address up as a name
            self._board.note("The ESP32's firmware cannot connect by name. Look the name up first.")
            return []
        address = self._look_up(host[0]) if len(host) == 2 else IPv4Address(host[0])
        port = int.from_bytes(port_bytes)
        connection = self._network.connect(address, port, kind) if address and self._reaches_out() else None
        if address is None or connection is None:
            return []
        self._stop_client_tcp(number)
        self._clients[number[0]] = _Client(connection, address, port)
        return [_YES]

    def _stop_client_tcp(self, number: bytes) -> Parameters:
        if client := self._clients.pop(number[0], None):
            client.connection.close()
        return [_YES]

    def _get_client_state_tcp(self, number: bytes) -> Parameters:
        """Asking after a socket that is not a connected TCP client frees its number."""
        client = self._with_news(number)
        if client and not client.is_udp and (client.received or not client.is_closed):
            return [bytes([_ESTABLISHED])]
        if client and client.is_closed:
            self._stop_client_tcp(number)
        return [_NO]

    def _avail_data_tcp(self, number: bytes) -> Parameters:
        client = self._with_news(number)
        return [len(client.received if client else b"").to_bytes(2, "little")]

    def _get_databuf_tcp(self, number: bytes, length: bytes) -> Parameters:
        client = self._with_news(number)
        waiting = client.received if client else bytearray()
        data = bytes(waiting[: int.from_bytes(length, "little")])
        del waiting[: len(data)]
        return [data]

    def _send_data_tcp(self, number: bytes, data: bytes) -> Parameters:
        return [self._send(number, data).to_bytes(2, "little")]

    def _add_udp_data(self, number: bytes, data: bytes) -> Parameters:
        if client := self._clients.get(number[0]):
            client.datagram += data
        return [_YES if client else _NO]

    def _send_udp_data(self, number: bytes) -> Parameters:
        client = self._clients.get(number[0])
        if not client:
            return [_NO]
        datagram, client.datagram = bytes(client.datagram), bytearray()
        return [_YES if self._send(number, datagram) else _NO]

    def _get_remote_info(self, number: bytes) -> Parameters:
        client = self._clients.get(number[0])
        return [client.address.packed, client.port.to_bytes(2)] if client else [bytes(4), bytes(2)]

    def _send(self, number: bytes, data: bytes) -> int:
        """How many bytes a socket took. One whose buffer is full is closed, as in WiFiClient::write."""
        client = self._clients.get(number[0])
        if not client or client.is_closed:
            return 0
        taken = data[: _BUFFER_BYTES - len(client.unsent)]
        client.is_closed = bool(data) and not taken
        client.unsent += taken
        self._deliver(client)
        return 0 if client.is_closed else len(taken)

    def _deliver(self, client: _Client) -> None:
        """Pass on what a socket holds. While nothing answers, TCP keeps it, and UDP loses it."""
        if self._network.answers and client.unsent and not client.is_closed:
            client.awaits_reply = True
            try:
                del client.unsent[: client.connection.send(client.unsent)]
            except OSError:
                client.is_closed = not client.is_udp  # the PC says when nobody listens for UDP, and the ESP32 does not
        if client.is_udp:
            client.unsent.clear()

    def _with_news(self, number: bytes) -> _Client | None:
        """A socket, with whatever has arrived for it."""
        client = self._clients.get(number[0])
        if not client or client.is_closed or not self._network.answers or len(client.received) >= _BUFFER_BYTES:
            return client
        self._deliver(client)
        wait = _PEER_WAIT_SECONDS if client.awaits_reply else 0
        client.awaits_reply = False
        if select.select([client.connection], [], [], wait)[0]:
            try:
                data = client.connection.recv(_BUFFER_BYTES - len(client.received))
            except OSError:
                data = b""
            client.received += data
            client.is_closed = not data and not client.is_udp
        return client


def _parameters(request: bytes, length_bytes: int) -> Parameters:
    """A request is its mark, its command, a count, each parameter after its length, and an end.

    Raises:
        ValueError: If it is not.
    """
    parameters = []
    place = 3
    for _ in range(request[2]):
        length = int.from_bytes(request[place : place + length_bytes])
        place += length_bytes + length
        parameters.append(request[place - length : place])
    if request[0] != _START or request[place] != _END:
        raise ValueError("not a request")
    return parameters
