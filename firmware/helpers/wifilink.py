"""Keeps the board on the Wi-Fi network, and shares a little of each frame among those who use it."""

import utime
from machine import SPI

from chores import Helper, ms_since, pause
from esp32spi import ESP_JOIN, ESP_LINK_STATUS, Esp32, LinkDown
from wifitxt import check_wifi, parse_wifi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from chores import Job
    from sender import Sender

WIFI_FILES = ("/flash/wifi.txt", "/sd/wifi.txt")
LONGEST_WIFI_FILE = 4096
MOCK_OUTBOX = "/flash/outbox.txt"
JOINING, JOINED = b"\1", b"\3"
JOIN_MS = 20000
JOIN_CHECK_MS, LINK_CHECK_MS = 200, 1000
WIFI_FRAME_US = 1000  # no new piece of work starts after this, and the longest takes less than as much again
FAREWELL_MS = 1000  # how long a stop waits for the last events to go
FIRST_JOIN_MS = 6000  # and before that, for a first join that is still under way


class Wifi(Helper):
    """The one link that every Mqtt and Http shares. The first of them makes it.

    Attributes:
        jobs: The one that watches the link, and while that is up, one for each sender.
        outbox: On the mock, which has no ESP32, the file that gets every event.
    """

    def __init__(self) -> None:
        super().__init__()
        self.senders = []  # type: list[Sender]
        self.jobs = []  # type: list[Job]
        self.is_up = False
        self.has_failed = False
        self.outbox = None
        self.esp32 = None  # type: Esp32 | None
        if not isinstance(SPI, type):  # the mock has only a placeholder for it
            self.say_once("Wi-Fi: the mock has none, so events go to %s." % MOCK_OUTBOX)
            self.outbox = open(MOCK_OUTBOX, "w")
            return
        try:
            self.settings = read_wifi_file()
        except ValueError as error:
            self.say_once("Wi-Fi: cannot use wifi.txt: %s." % error)
            return
        self.esp32 = Esp32()
        self.jobs.append(self.keep_link(self.esp32))

    def add_sender(self, sender: "Sender") -> None:
        """Share the link with one more."""
        self.senders.append(sender)
        if self.is_up:
            self.jobs.append(sender.keep_sending())

    def step(self) -> None:
        """Run the jobs in turn for about WIFI_FRAME_US. If the link fails, start it again."""
        if not self.esp32:
            return
        start = utime.ticks_us()
        jobs = self.jobs
        try:
            for _ in range(len(jobs)):
                job = jobs.pop(0)  # so that the next frame starts with whoever this one had no time for
                jobs.append(job)
                while next(job):
                    if utime.ticks_diff(utime.ticks_us(), start) > WIFI_FRAME_US:
                        return
        except LinkDown as error:
            self.say_once(str(error))
            self.is_up = False
            self.has_failed = True
            self.jobs = [self.keep_link(self.esp32)]
            for sender in self.senders:
                sender.take_back()

    def keep_link(self, esp32: Esp32) -> "Job":
        """Join, start the senders, and raise LinkDown when the link goes. The ESP32 never joins again by itself."""
        yield from esp32.restart()
        yield from esp32.call(ESP_JOIN, self.settings["name"].encode(), self.settings.get("password", "").encode())
        start = utime.ticks_ms()
        status = JOINING
        while status == JOINING and ms_since(start) < JOIN_MS:
            yield from pause(JOIN_CHECK_MS)
            status = yield from esp32.call(ESP_LINK_STATUS)
        if status != JOINED:  # it does not tell these causes apart
            raise LinkDown("Wi-Fi: cannot join. Wrong name or password, or out of range?")

        self.said.clear()
        self.say_once("Wi-Fi: joined.")
        self.is_up = True
        self.jobs.extend([sender.keep_sending() for sender in self.senders])
        while status == JOINED:
            yield from pause(LINK_CHECK_MS)
            status = yield from esp32.call(ESP_LINK_STATUS)
        raise LinkDown("Wi-Fi: lost. Trying again.")

    def close(self) -> None:
        """Give the last events a little time to go, and then leave the network."""
        if self.esp32:
            self.work_while(lambda: not (self.is_up or self.has_failed), FIRST_JOIN_MS)
            self.work_while(lambda: self.is_up, FAREWELL_MS)
            self.esp32.switch_off()

    def work_while(self, condition: "Callable[[], bool]", most_ms: int) -> None:
        """Go on for the sake of any events that wait."""
        start = utime.ticks_ms()
        while condition() and ms_since(start) < most_ms and any(sender.waiting() for sender in self.senders):
            self.step()
            utime.sleep_ms(5)


def read_wifi_file() -> "dict[str, str]":
    """The settings in the first wifi.txt that there is. Raises ValueError if there is none, or it is unfit."""
    for name in WIFI_FILES:
        try:
            with open(name, "rb") as file:
                data = file.read(LONGEST_WIFI_FILE)
        except OSError:
            continue
        try:
            text = data.decode()
        except UnicodeError:
            raise ValueError("save it as UTF-8")
        settings = parse_wifi(text)
        check_wifi(settings)
        return settings
    raise ValueError("it is neither in /flash nor in /sd")
