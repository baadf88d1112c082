"""What MQTT and HTTP share: a queue of events, and a TCP connection that is tried again until they have arrived."""

import ujson
import ustruct
import utime

from chores import Helper, ms_since, open_helpers, pause
from esp32spi import ESP_ADDRESS, ESP_CONNECT, ESP_DISCONNECT, ESP_LOOK_UP, ESP_RECEIVE, ESP_SEND, ESP_SOCKET_STATE
from wifilink import Wifi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from chores import Job

MOST_SENDERS = 4
LONGEST_HOST = 253
LONGEST_EVENT = 4000  # the ESP32 closes a socket that is given more than 5744 unanswered bytes
MOST_QUEUED_BYTES = 32768
SEND_BYTES = 384
RECEIVE_BYTES = 90  # with its framing, three FIFOs
TCP_MODE = b"\0"
ESTABLISHED = b"\4"
ESP_YES = b"\1"
NO_ADDRESS = b"\xff\xff\xff\xff"
ANSWER_MS = 10000
SOCKET_CHECK_MS = 500
FIRST_RETRY_MS, LAST_RETRY_MS = 1000, 16000


class ServerTrouble(Exception):
    """The connection is of no more use. The text is for the user."""


class Sender(Helper):
    """Events on their way to one server. A subclass has the `converse` that delivers them.

    Attributes:
        dropped: How many events were given up.
        queue: The bytes of each event that is yet to be sent, the oldest first.
        in_flight: Those that were sent, and that the server has yet to confirm.
    """

    def __init__(self, host: str, port: int, keep: int) -> None:
        if not 0 < len(host.encode()) <= LONGEST_HOST or any(mark in host for mark in " /:@") or not 0 < port <= 0xFFFF:
            raise ValueError('Give a host such as "192.168.1.20" or "pi.lan", and a port from 1 to 65535.')
        self.wifi = (open_helpers(Wifi) or [Wifi()])[0]
        if len(self.wifi.senders) >= MOST_SENDERS:
            raise ValueError("There may be 4 Mqtt and Http at most. Make each one once, outside on_frame.")
        super().__init__()
        self.host = host
        self.port = port
        self.keep = keep
        self.socket = bytes((len(self.wifi.senders),))
        self.queue = []  # type: list[bytes]
        self.in_flight = []  # type: list[bytes]
        self.held_bytes = 0
        self.dropped = 0
        self.retry_ms = FIRST_RETRY_MS
        self.wifi.add_sender(self)

    def waiting(self) -> int:
        """How many events the server has yet to confirm."""
        return len(self.queue) + len(self.in_flight)

    def report(self, text: str) -> None:
        """Print a problem once, after the name of this helper's class."""
        self.say_once("%s: %s" % (type(self).__name__, text))

    def enqueue(self, destination: str, payload: bytes, event: bytes) -> None:
        """Keep an event until it has arrived. If there are too many, the oldest go."""
        if len(event) > LONGEST_EVENT:
            raise ValueError("This event has %d bytes, and the most is %d." % (len(event), LONGEST_EVENT))
        if self.wifi.outbox:
            try:
                self.wifi.outbox.write("%r\n" % ((destination, payload),))
            except OSError:
                self.report("the mock's flash is full.")
            return
        self.queue.append(event)
        self.held_bytes += len(event)
        while len(self.queue) > 1 and (self.waiting() > self.keep or self.held_bytes > MOST_QUEUED_BYTES):
            self.held_bytes -= len(self.queue.pop(0))
            self.dropped += 1
            self.report("too many events wait, so the oldest are dropped.")

    def take_next(self) -> bytes:
        """The oldest event of the queue, which is in flight from now on."""
        self.in_flight.append(self.queue.pop(0))
        return self.in_flight[-1]

    def settle_oldest(self) -> None:
        """The server has answered the oldest event that is in flight."""
        self.held_bytes -= len(self.in_flight.pop(0))
        self.retry_ms = FIRST_RETRY_MS

    def take_back(self) -> None:
        """What was in flight will be sent again."""
        self.queue = self.in_flight + self.queue
        self.in_flight = []

    def keep_sending(self) -> "Job":
        """Runs for as long as the Wi-Fi link lasts."""
        self.call = self.wifi.esp32.call
        self.retry_ms = FIRST_RETRY_MS
        while True:
            try:
                yield from self.converse()
                rest_ms = 0
            except ServerTrouble as trouble:
                self.report(str(trouble))
                self.take_back()
                rest_ms = self.retry_ms
                self.retry_ms = min(2 * rest_ms, LAST_RETRY_MS)
            yield from self.call(ESP_DISCONNECT, self.socket)
            yield from pause(rest_ms)

    def converse(self) -> "Job":
        """Use one connection, from `connect` on."""
        raise NotImplementedError

    def connect(self) -> "Job":
        """The ESP32 cannot connect by name, and remembers only the last name that it looked up."""
        found = yield from self.call(ESP_LOOK_UP, self.host.encode(), then=ESP_ADDRESS)
        if found == NO_ADDRESS:
            raise ServerTrouble("cannot find %s." % self.host)
        if (yield from self.call(ESP_CONNECT, found, ustruct.pack(">H", self.port), self.socket, TCP_MODE)) != ESP_YES:
            raise ServerTrouble("cannot connect to %s, port %d." % (self.host, self.port))
        self.checked_at = utime.ticks_ms()

    def send(self, data: bytes) -> "Job":
        """Hand all the data to the ESP32. Raises ServerTrouble if the connection has closed."""
        while data:
            reply = yield from self.call(ESP_SEND, self.socket, data[:SEND_BYTES])
            count = ustruct.unpack("<H", reply)[0]
            if not count:
                raise ServerTrouble("%s hung up." % self.host)
            data = data[count:]

    def receive(self, asked_at: "int | None") -> "Job":
        """Returns what has arrived, which may be nothing. `asked_at` is when the wait for an answer began, if any."""
        is_overdue = asked_at is not None and ms_since(asked_at) > ANSWER_MS  # first, as the call may have to wait
        data = yield from self.call(ESP_RECEIVE, self.socket, ustruct.pack("<H", RECEIVE_BYTES))
        if data:
            return data
        if is_overdue:
            raise ServerTrouble("%s does not answer." % self.host)
        if ms_since(self.checked_at) > SOCKET_CHECK_MS:
            if (yield from self.call(ESP_SOCKET_STATE, self.socket)) != ESTABLISHED:
                raise ServerTrouble("%s hung up." % self.host)
            self.checked_at = utime.ticks_ms()
        yield None
        return b""


def json_bytes(value: "Any") -> bytes:
    """A value as JSON, in UTF-8."""
    return ujson.dumps(value).encode()
