"""An MQTT 3.1.1 client. It publishes with QoS 1, so an event is kept until the broker has confirmed it."""

import ubinascii
import ustruct
import utime

from chores import ms_since
from esp32spi import ESP_MAC
from sender import FIRST_RETRY_MS, LONGEST_EVENT, Sender, ServerTrouble, json_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from chores import Job

# A packet's first byte.
MQTT_CONNECT = 0x10
MQTT_CONNACK = 0x20
MQTT_PUBLISH = 0x30
MQTT_PUBACK = 0x40
MQTT_SUBSCRIBE = 0x82
MQTT_SUBACK = 0x90
MQTT_KIND_BITS = 0xF0
MQTT_QOS_1 = 0x02
MQTT_RETAIN = 0x01

# The flags of a CONNECT.
MQTT_CLEAN_SESSION = 0x02
MQTT_HAS_PASSWORD = 0x40
MQTT_HAS_USER = 0x80

MQTT_PING = b"\xc0\0"
MQTT_VERSION = b"\0\4MQTT\4"
MQTT_LOGIN_REFUSALS = (4, 5)
MQTT_SUBSCRIPTION_REFUSED = 0x80
MQTT_MORE_LENGTH = 0x80  # a length has seven bits to a byte, and this bit if another byte follows
MQTT_IDS = 0xFFFF
MOST_IN_FLIGHT = 8
QUIET_LISTEN_MS = 250  # how often to look for packets, when none is expected


class Mqtt(Sender):
    """Publishes to a broker. Its user and password, if it wants any, come from wifi.txt.

    Args:
        host: The broker's name or address.
        port: Its port. There is no TLS.
        keep: The most events to keep while they cannot be sent.
        keep_alive: The seconds of silence after which the broker may take the board for gone.

    Raises:
        ValueError: If one of these makes no sense.
    """

    def __init__(self, host: str, port: int = 1883, keep: int = 100, keep_alive: int = 60) -> None:
        if not 1 <= keep_alive <= 0xFFFF:
            raise ValueError("keep_alive is from 1 to 65535 seconds.")
        super().__init__(host, port, keep)
        self.keep_alive = int(keep_alive)
        self.subscriptions = []  # type: list[tuple[str, Callable[[str, Any], object]]]
        self.inbox = []  # type: list[tuple[str, bytes]]
        self.packet_id = 0

    def publish(self, topic: str, message: "Any", retain: bool = False) -> None:
        """Queue a message: text, bytes, or anything else as JSON. With `retain`, later subscribers get it too."""
        if "+" in topic or "#" in topic:
            raise ValueError("Only a subscription may have + or # in its topic.")
        if isinstance(message, str):
            payload = message.encode()
        else:
            payload = bytes(message) if isinstance(message, (bytes, bytearray, memoryview)) else json_bytes(message)
        kind = MQTT_PUBLISH | MQTT_QOS_1 | (MQTT_RETAIN if retain else 0)
        self.enqueue(topic, payload, mqtt_packet(kind, mqtt_topic(topic) + self.next_id() + payload))

    def subscribe(self, topic: str, callback: "Callable[[str, Any], object]") -> None:
        """Have `callback(topic, message)` called between frames. The message is text, or bytes if it is not UTF-8."""
        mqtt_topic(topic)
        for level in (topic[:-1] if topic.split("/")[-1] == "#" else topic).split("/"):
            if "#" in level or ("+" in level and level != "+"):
                raise ValueError("+ stands for a whole level of a topic, and # for all the last ones.")
        self.subscriptions.append((topic, callback))

    def next_id(self) -> bytes:
        """A packet identifier, which is never 0."""
        self.packet_id = self.packet_id % MQTT_IDS + 1
        return ustruct.pack(">H", self.packet_id)

    def step(self) -> None:
        """Callbacks run here, outside the link's jobs, so that an error in one is the app's own."""
        while self.inbox:
            topic, payload = self.inbox.pop(0)
            try:
                message = payload.decode()  # type: Any
            except UnicodeError:
                message = payload
            for pattern, callback in self.subscriptions:
                if topic_matches(pattern, topic):
                    callback(topic, message)

    def converse(self) -> "Job":
        """Log in, and then subscribe, publish, ping and listen until the connection fails."""
        yield from self.connect()
        mac = yield from self.call(ESP_MAC, b"\xff")
        self.is_accepted = False
        self.unanswered = 0
        self.received = b""
        self.to_skip = 0
        yield from self.ask(self.greeting(b"kpukit" + ubinascii.hexlify(mac + self.socket)))
        subscribed = 0
        listened_at = utime.ticks_ms()
        while True:
            if self.unanswered or self.subscriptions or ms_since(listened_at) > QUIET_LISTEN_MS:
                yield from self.listen()
                listened_at = utime.ticks_ms()
            else:
                yield None
            if not self.is_accepted:
                continue
            if subscribed < len(self.subscriptions):
                topic = mqtt_topic(self.subscriptions[subscribed][0])
                subscribed += 1
                yield from self.ask(mqtt_packet(MQTT_SUBSCRIBE, self.next_id() + topic + b"\0"))
            packets = []
            while self.queue and self.has_room_in_flight():
                packets.append(self.take_next())
            if packets:
                yield from self.ask(*packets)
            elif not self.unanswered and ms_since(self.sent_at) > self.keep_alive * 1000 // 2:
                yield from self.ask(MQTT_PING)

    def has_room_in_flight(self) -> bool:
        """Whether the next event may go before those in flight are confirmed."""
        size = sum(map(len, self.in_flight)) + len(self.queue[0])
        return len(self.in_flight) < MOST_IN_FLIGHT and size <= LONGEST_EVENT

    def greeting(self, client_id: bytes) -> bytes:
        """The CONNECT packet."""
        flags = MQTT_CLEAN_SESSION
        fields = mqtt_field(client_id)
        for key, flag in (("mqtt_user", MQTT_HAS_USER), ("mqtt_password", MQTT_HAS_PASSWORD)):
            if self.wifi.settings.get(key):
                flags |= flag
                fields += mqtt_field(self.wifi.settings[key].encode())
        return mqtt_packet(MQTT_CONNECT, MQTT_VERSION + ustruct.pack(">BH", flags, self.keep_alive) + fields)

    def ask(self, *packets: bytes) -> "Job":
        """Send packets, to each of which the broker owes an answer."""
        yield from self.send(b"".join(packets))
        self.sent_at = utime.ticks_ms()
        if not self.unanswered:
            self.asked_at = self.sent_at
        self.unanswered += len(packets)

    def listen(self) -> "Job":
        """Act on whatever has arrived."""
        data = yield from self.receive(self.asked_at if self.unanswered else None)
        if not data:
            return
        self.asked_at = utime.ticks_ms()
        self.received += data[self.to_skip :]
        self.to_skip = max(0, self.to_skip - len(data))
        while self.take_packet():
            yield True

    def take_packet(self) -> bool:
        """Act on the first packet that was received, if it is whole."""
        data = self.received
        start, length = mqtt_body_place(data)
        if length > LONGEST_EVENT:
            self.report("a message of over 4000 bytes was skipped.")
            self.to_skip = start + length - len(data)
            self.received = b""
        if not start or len(data) < start + length:
            return False
        self.received = data[start + length :]
        try:
            self.obey(data[0] & MQTT_KIND_BITS, data[start : start + length])
        except (IndexError, UnicodeError):
            raise ServerTrouble("%s does not speak MQTT." % self.host)
        return True

    def obey(self, kind: int, body: bytes) -> None:
        """Act on one packet. Raises ServerTrouble if the broker refuses the connection."""
        if not self.is_accepted:
            if kind != MQTT_CONNACK:
                raise ServerTrouble("%s does not speak MQTT." % self.host)
            if body[1] in MQTT_LOGIN_REFUSALS:
                raise ServerTrouble("login refused. Check mqtt_user and mqtt_password in wifi.txt.")
            if body[1]:
                raise ServerTrouble("the broker refuses, with code %d." % body[1])
            self.is_accepted = True
            self.retry_ms = FIRST_RETRY_MS
        elif kind == MQTT_PUBLISH:
            topic_end = 2 + (body[0] << 8 | body[1])
            self.inbox.append((body[2:topic_end].decode(), body[topic_end:]))
            return
        elif kind == MQTT_PUBACK:  # a broker must send these in order
            self.settle_oldest()
        elif kind == MQTT_SUBACK and body[2] == MQTT_SUBSCRIPTION_REFUSED:
            self.report("the broker refuses a subscription.")
        self.unanswered = max(0, self.unanswered - 1)


def mqtt_field(data: bytes) -> bytes:
    """The data, after its length."""
    return ustruct.pack(">H", len(data)) + data


def mqtt_topic(topic: str) -> bytes:
    """A broker hangs up at a topic that it dislikes, and that event would then block all those behind it."""
    data = topic.encode()
    if not data or min(data) < ord(" ") or b"\x7f" in data:
        raise ValueError("A topic is one line of text, such as door/count.")
    return mqtt_field(data)


def mqtt_packet(kind: int, body: bytes) -> bytes:
    """A whole packet: its first byte, the length of its body, and the body."""
    head = [kind]
    length = len(body)
    while length >= MQTT_MORE_LENGTH:
        head.append(length % MQTT_MORE_LENGTH | MQTT_MORE_LENGTH)
        length //= MQTT_MORE_LENGTH
    return bytes(head + [length]) + body


def mqtt_body_place(data: bytes) -> "tuple[int, int]":
    """Where the first packet's body starts, and its length. Both are 0 until its header is whole."""
    length = 0
    for index, byte in enumerate(data[1:5]):
        length += byte % MQTT_MORE_LENGTH << 7 * index
        if byte < MQTT_MORE_LENGTH:
            return index + 2, length
    return 0, 0


def topic_matches(pattern: str, topic: str) -> bool:
    """Whether a subscription covers a topic."""
    wanted, levels = pattern.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted.pop()
        levels = levels[: len(wanted)]
    return len(wanted) == len(levels) and all(want in ("+", level) for want, level in zip(wanted, levels))
