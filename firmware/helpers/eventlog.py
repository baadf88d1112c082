"""A log of events on the SD card: a CSV file, and JPEG snapshots beside it.

Only the JPEG is made at once, as the next frame overwrites the picture. It is written over the frames that follow.
"""

import uos
import utime

from chores import Helper, ms_since
from csvlines import csv_line, highest_number, last_event_number, line_mending

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from chores import Job

MOST_COLUMNS = 10
MOST_WAITING_LINES = 100
LINES_PER_FRAME = 4
WRITE_GAP_MS = 500  # lines are gathered for so long, as each write wears the card
TAIL_BYTES = 8192  # more than the longest line
CARD_BYTES_PER_FRAME = 2048
PICTURES_PER_FOLDER = 100  # FAT reads all of a folder's names to add one
ROOM_FOR_LINES = 256 * 1024  # pictures leave this much of the card free
FROM_THE_END = 2


class EventLog(Helper):
    """Writes events to FOLDER/log.csv on the SD card, after any that are there.

    Args:
        columns: The names of the values that each event has, for the header.
        folder: A folder at the top of the card.
        picture_gap: The least seconds between two snapshots. An event that comes sooner gets only its line.
        quality: The JPEG quality, from 1 to 100.

    Raises:
        ValueError: If there are more than 10 columns.
    """

    def __init__(self, *columns: str, folder: str = "events", picture_gap: float = 1, quality: int = 50) -> None:
        if len(columns) > MOST_COLUMNS:
            raise ValueError("An EventLog has 10 columns at most.")
        super().__init__()
        self.columns = columns
        self.folder = "/sd/" + folder
        self.file = self.folder + "/log.csv"
        self.gap_ms = int(picture_gap * 1000)
        self.quality = quality
        self.waiting = []  # type: list[tuple[int, Any, tuple[object, ...]]]
        self.text = ""  # lines that are not on the card yet
        # A file that fails stays open here. Closing it, as the garbage collector would, waits for the card once more.
        self.stream = None  # type: Any
        self.has_jpeg = False
        self.pictured_at = None  # type: int | None
        self.job = self.keep_writing()  # type: Job | None
        self.is_open = False
        self.step()

    def add(self, *values: object, image: "Any" = None) -> bool:
        """Log one event: a value for each column, and a snapshot of `image`. Returns False if it cannot be logged."""
        if len(values) != len(self.columns):
            raise ValueError("This EventLog has %d columns, but got %d values." % (len(self.columns), len(values)))
        if not self.is_open:
            return False
        if len(self.waiting) >= MOST_WAITING_LINES:
            self.say_once("EventLog: events come too fast, so some are lost.")
            return False
        jpeg = None if image is None else self.snapshot(image)
        self.waiting.append((utime.ticks_ms(), jpeg, values))
        return True

    def snapshot(self, image: "Any") -> "Any":
        """A JPEG of the image, or None if it is too soon for another or there is no room."""
        if self.has_jpeg or (self.pictured_at is not None and ms_since(self.pictured_at) < self.gap_ms):
            return None
        self.pictured_at = utime.ticks_ms()
        if free_on_card() < ROOM_FOR_LINES + image.size():
            self.say_once("EventLog: the SD card is nearly full, so events get no picture.")
            return None
        try:
            jpeg = image.compressed(quality=self.quality)
        except MemoryError:
            self.say_once("EventLog: no memory for a picture. Lower the quality.")
            return None
        self.has_jpeg = True
        return jpeg

    def step(self) -> None:
        """Write a little, and give up if the card fails or is full."""
        if self.job is None:
            return
        try:
            next(self.job)
        except OSError:
            self.give_up("EventLog: cannot write to the SD card. Check it, and restart the board.")
        except StopIteration:
            self.give_up("EventLog: the SD card is full, so nothing more is logged.")

    def give_up(self, reason: str) -> None:
        """Each try on a card that has gone would stall the loop, and MaixPy can start a card only at a reset."""
        self.job = None
        self.is_open = False
        self.waiting.clear()
        self.say_once(reason)

    def close(self) -> None:
        """Write all that still waits."""
        self.is_open = False
        while self.job and (self.waiting or self.text):
            self.step()

    def keep_writing(self) -> "Job":
        """Ends when the card is full."""
        while "sd" not in uos.listdir("/"):  # the second core may still be starting it
            self.say_once("EventLog: there is no SD card, so nothing is logged.")
            yield None
        if not free_on_card():
            return
        self.text = self.resume()
        self.is_open = True
        written_at = utime.ticks_ms()
        while True:
            for _ in range(min(len(self.waiting), LINES_PER_FRAME)):
                milliseconds, jpeg, values = self.waiting[0]
                picture = None if jpeg is None else (yield from self.save_picture(jpeg))
                self.event_number += 1
                self.text += "%d,%d.%03d," % (self.event_number, milliseconds // 1000, milliseconds % 1000)
                self.text += csv_line((picture,) + values)
                self.waiting.pop(0)
            yield None
            is_due = ms_since(written_at) >= WRITE_GAP_MS or len(self.text) >= CARD_BYTES_PER_FRAME or not self.is_open
            if self.text and is_due:
                if not free_on_card():
                    return
                self.stream = open(self.file, "a")
                self.stream.write(self.text)
                self.stream.close()
                self.text = ""
                written_at = utime.ticks_ms()
                yield None

    def resume(self) -> str:
        """Find the last event's number and the last picture's. Returns what the log needs before its next line."""
        last_folder = highest_name(self.folder)
        first_in_it = last_folder * PICTURES_PER_FOLDER
        self.picture_number = max(first_in_it, highest_name("%s/%04d" % (self.folder, last_folder)))
        with open(self.file, "a") as log:
            size = log.seek(0, FROM_THE_END)
        with open(self.file, "rb") as stored:
            stored.seek(max(0, size - TAIL_BYTES))
            tail = stored.read()
        self.event_number = last_event_number(tail)
        return line_mending(tail) if tail else csv_line(("number", "seconds", "picture") + self.columns)

    def save_picture(self, jpeg: "Any") -> "Job":
        """Returns its name, as seen from the log's folder."""
        self.picture_number += 1
        subfolder = "%04d" % (self.picture_number // PICTURES_PER_FOLDER)
        name = "%s/%06d.jpg" % (subfolder, self.picture_number)
        yield None  # this frame has had to make the JPEG
        if self.picture_number % PICTURES_PER_FOLDER == 0:
            provide_folder("%s/%s" % (self.folder, subfolder))
        data = memoryview(jpeg.to_bytes())
        self.stream = open("%s/%s" % (self.folder, name), "xb")
        for start in range(0, len(data), CARD_BYTES_PER_FRAME):
            yield None
            self.stream.write(data[start : start + CARD_BYTES_PER_FRAME])
        yield None
        self.stream.close()
        self.has_jpeg = False
        yield None
        return name


def free_on_card() -> int:
    """In bytes. FAT keeps count, so only the first call reads the card."""
    status = uos.statvfs("/sd")
    block_bytes, free_blocks = status[0], status[3]
    return block_bytes * free_blocks


def provide_folder(folder: str) -> None:
    """Make a folder, unless it is there."""
    try:
        uos.stat(folder)
    except OSError:
        uos.mkdir(folder)


def highest_name(folder: str) -> int:
    """The greatest number that names a file or folder in this one, which is made if it is missing."""
    provide_folder(folder)
    return highest_number([name.partition(".")[0].encode() for name in uos.listdir(folder)])
