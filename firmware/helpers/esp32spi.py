"""The SPI protocol of the Maixduino's ESP32, spoken without ever waiting for it.

MaixPy's own driver blocks for seconds, and its minimum builds have no sockets. This follows the ESP32's side, which is
Sipeed's build of Arduino's NINA firmware: a command is one transfer, its reply is the next, and the ready line is low
when the ESP32 can take either. The SD card has the same controller and pins, so no transfer outlasts a call.
"""

import uctypes
import ustruct
import utime
from fpioa_manager import fm
from machine import SPI

from chores import ms_since, pause
from family import MAIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from chores import Job

ESP_SELECT_PIN = 25
ESP_RESET_PIN = 8
ESP_READY_PIN = 9
ESP_SPI_PINS = ((27, "SPI1_SCLK"), (28, "SPI1_D0"), (26, "SPI1_D1"))
ESP_HERTZ, SD_HERTZ = 9000000, 25000000  # as in MaixPy's two drivers
SPI_FIFO_BYTES = 32

ESP_START = 0xE0
ESP_END = 0xEE
ESP_IS_REPLY = 0x80
ESP_WORD_BYTES = 4  # its DMA may drop the bytes after the last whole word

# Commands. From ESP_SEND on, a parameter's length takes two bytes.
ESP_JOIN = 0x11
ESP_LINK_STATUS = 0x20
ESP_MAC = 0x22
ESP_CONNECT = 0x2D
ESP_DISCONNECT = 0x2E
ESP_SOCKET_STATE = 0x2F
ESP_LOOK_UP = 0x34
ESP_ADDRESS = 0x35
ESP_SEND = 0x44
ESP_RECEIVE = 0x45

ESP_RESET_MS, ESP_BOOT_MS = 500, 800  # as in MaixPy's driver
ESP_QUICK_US = 500  # most replies are ready by then, so it pays to keep looking
ESP_DEAD_MS = 40000  # a connection to a silent host keeps it busy for about 18 s

GPIOHS_OUTPUTS = 0x3800100C
SD_DESELECTED = 1 << 29
SD_SEARCH_MS = 10000  # after a reset, the second core may hold the bus this long while it looks for a card


class LinkDown(Exception):
    """The ESP32 must start again. The text is for the user."""


class Esp32:
    """The ESP32's three lines and its share of SPI1."""

    def __init__(self) -> None:
        self.select = esp_line(ESP_SELECT_PIN, "GPIOHS16", True)
        self.enable = esp_line(ESP_RESET_PIN, "GPIOHS17", True)
        self.busy = esp_line(ESP_READY_PIN, "GPIOHS18", False)

    def restart(self) -> "Job":
        """Reset it. That also makes it forget its address, which it would keep for ever."""
        self.select.value(1)  # were this low, it would start as a Bluetooth chip
        self.enable.value(0)
        yield from pause(ESP_RESET_MS)
        self.enable.value(1)
        yield from pause(ESP_BOOT_MS)
        yield from wait_for_sd_search()
        for pin, function in ESP_SPI_PINS:
            fm.fpioa.set_function(pin, getattr(fm.fpioa, function))
        self.tickets = self.served = 0

    def switch_off(self) -> None:
        """End its link, and leave it as a reset does."""
        self.select.value(1)
        self.enable.value(0)
        utime.sleep_ms(10)
        self.enable.value(1)

    def call(self, command: int, *parameters: bytes, then: "int | None" = None) -> "Job":
        """Returns a command's first result, or None if it has none. Callers are served in the order that they come.

        `then` is a second command, which follows with no other caller's in between, and whose result is returned.
        """
        ticket = self.tickets
        self.tickets += 1
        while self.served != ticket:
            yield None
        result = yield from self.ask(command, parameters)
        if then:
            result = yield from self.ask(then, ())
        self.served += 1
        yield True
        return result

    def ask(self, command: int, parameters: "tuple[bytes, ...]") -> "Job":
        """Send one command, and return its first result."""
        request = esp_request(command, parameters)
        yield from self.until_ready()
        self.transfer(command, request)
        yield from self.until_ready()
        return self.transfer(command, None)

    def until_ready(self) -> "Job":
        """Wait for the ready line. Raises LinkDown if it never falls."""
        start_us, start_ms = utime.ticks_us(), utime.ticks_ms()
        yield True
        while self.busy.value():
            if utime.ticks_diff(utime.ticks_us(), start_us) < ESP_QUICK_US:
                yield True
            elif ms_since(start_ms) < ESP_DEAD_MS:
                yield None
            else:
                raise LinkDown("Wi-Fi: the ESP32 does not answer. It needs Sipeed's firmware.")

    def transfer(self, command: int, request: "bytes | None") -> "bytes | None":
        """Send a request, or with None read the reply."""
        spi = SPI(1, baudrate=ESP_HERTZ)
        try:
            self.select.value(0)
            if request is None:
                return esp_reply(spi, command)
            spi.write(request)
            return None
        finally:
            self.select.value(1)
            SPI(1, baudrate=SD_HERTZ)  # the card's driver sets its speed only once


def esp_request(command: int, parameters: "tuple[bytes, ...]") -> bytes:
    """The bytes of a command, padded to whole words."""
    length_format = ">H" if command >= ESP_SEND else "B"
    request = bytes((ESP_START, command, len(parameters)))
    for parameter in parameters:
        request += ustruct.pack(length_format, len(parameter)) + parameter
    padding = -(len(request) + 1) % ESP_WORD_BYTES
    return request + bytes((ESP_END,)) + bytes(padding)


def esp_reply(spi: "Any", command: int) -> "bytes | None":
    """It is read a FIFO at a time, since MaixPy waits for ever for a byte that overflowed."""
    reply = spi.read(SPI_FIFO_BYTES)
    if reply[0] == ESP_START and reply[1] == command | ESP_IS_REPLY:
        if reply[2] == 0:
            return None
        start = 5 if command == ESP_RECEIVE else 4  # after the length, whose high byte is 0 as we ask for little
        end = start + reply[start - 1]
        while len(reply) <= end:
            reply += spi.read(SPI_FIFO_BYTES)
        if reply[end] == ESP_END:
            return reply[start:end]
    raise LinkDown("Wi-Fi: the ESP32 answers nonsense. It needs Sipeed's firmware.")


def esp_line(pin: int, name: str, is_output: bool) -> "Any":
    """Make a GPIO of a pin. An output starts high."""
    gpio = MAIX.GPIO
    fm.fpioa.set_function(pin, getattr(fm.fpioa, name))
    number = getattr(gpio, name)
    return gpio(number, gpio.OUT, value=1) if is_output else gpio(number, gpio.IN)


def wait_for_sd_search() -> "Job":
    """The search selects the card all the time, but for a moment between its tries. So look in two frames."""
    gpiohs = uctypes.struct(GPIOHS_OUTPUTS, {"outputs": uctypes.UINT32})
    quiet_frames = 0
    while quiet_frames < 2 and utime.ticks_ms() < SD_SEARCH_MS:
        quiet_frames = quiet_frames + 1 if gpiohs.outputs & SD_DESELECTED else 0
        yield None
