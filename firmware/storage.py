"""Finds and checks what is stored on the board: the model, before the KPU is let near it, and this script."""

import binascii
import os
import struct
import sys

import uio

from cardreader import (
    CONVOLUTION,
    DEQUANTIZE,
    LOGISTIC,
    SOFTMAX,
    CardError,
    bytes_from_output,
    layer_table,
    model_crc,
    read_card,
)
from family import MAIX, MODEL_HEAD, MODEL_HEAD_BYTES, has_flash_read
from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cardreader import ReadBytes

MODEL_FILE = "model.kmodel"
SCRIPT_PIECE_BYTES = 4096

# Where a dequantize layer's body holds its (scale, bias): one for all channels, or a list with one for each.
ONE_SCALE_OFFSET = 16
SCALE_LIST_OFFSET = 20
SCALE_BYTES = 8


def model_place(address: int) -> str:
    """Where the model will be looked for: a file beside this script, or else the flash address, in hexadecimal."""
    if MODEL_FILE in os.listdir():
        return os.getcwd() + "/" + MODEL_FILE
    return "0x%X" % address


class StoredModel:
    """A model that has been found and checked. Raises Failure if there is none that the firmware can run.

    Attributes:
        source: Its address in flash, or its path.
        head: Its first bytes.
        length: Its bytes, without the card.
        working_bytes: The memory that it needs besides, to run.
        card: The labels, anchors and all else that says what the model's numbers mean.
        scales: A detector's (scale, bias) for each output channel.
    """

    def __init__(self, address: int) -> None:
        if not has_flash_read():
            raise failure("old-maixpy")
        place = model_place(address)
        if not place.endswith(MODEL_FILE):
            self.source = address  # type: int | str
            self.examine(lambda offset, count: MAIX.utils.flash_read(address + offset, count), place)
            return
        self.source = place
        with open(place, "rb") as file:

            def read(offset: int, count: int) -> bytes:
                file.seek(offset)
                data = file.read(count)
                return data + b"\xff" * (count - len(data))  # past the end, as in erased flash

            self.examine(read, place)

    def examine(self, read: "ReadBytes", place: str) -> None:
        """Check the model against its card, and note what is needed to run it."""
        try:
            table = layer_table(read)
        except CardError:
            raise failure("no-model", place)
        try:
            card = read_card(read)
        except CardError as error:
            raise failure("bad-card", place, error)
        if card is None:
            raise failure("no-card", place)
        if model_crc(read) != card["model_crc"]:
            raise failure("bad-model", place)

        last_kind, last_body, last_size = table[-1]
        self.length = last_body + last_size
        self.head = read(0, MODEL_HEAD_BYTES)
        _, _, _, _, _, self.working_bytes, _, _, _ = struct.unpack(MODEL_HEAD, self.head)
        self.card = card
        self.layer_count = len(table)
        self.gives_probabilities = last_kind in (SOFTMAX, LOGISTIC)
        self.is_detector = card["task"] == "detector"
        if self.is_detector:
            distance = bytes_from_output(read)
            if distance is None:
                raise failure("unsupported")
            kind_before, _, _ = table[-2]
            self.skips_floats = kind_before == CONVOLUTION  # the one layer that MaixPy is known to stop well after
            self.bytes_from_output = distance
            channels, _, _ = card["output"]
            self.scales = [read_scale(read, last_kind, last_body, channel) for channel in range(channels)]


def read_scale(read: "ReadBytes", kind: int, body: int, channel: int) -> "tuple[float, float]":
    """A channel's (scale, bias), from the dequantize layer whose body starts at `body`."""
    offset = ONE_SCALE_OFFSET if kind == DEQUANTIZE else SCALE_LIST_OFFSET + SCALE_BYTES * channel
    return struct.unpack("<ff", read(body + offset, SCALE_BYTES))


def running_script() -> "tuple[str, int] | None":
    """The name and CRC-32 of the file that this code came from, or None if it came from none, as in the IDE.

    With these, `kpukit deploy` need not take it on trust that the board runs its main.py.
    """
    name = running_name()
    crc = 0
    piece = bytearray(SCRIPT_PIECE_BYTES)
    try:
        with open(name, "rb") as file:
            count = file.readinto(piece)
            while count:
                crc = binascii.crc32(memoryview(piece)[:count], crc)
                count = file.readinto(piece)
    except OSError:
        return None
    return name, crc


def running_name() -> str:
    """MicroPython gives boot.py and main.py no __file__, but a traceback names them: File "main.py", line 9."""
    traceback = uio.StringIO()
    try:
        raise ValueError
    except ValueError as error:
        sys.print_exception(error, traceback)  # type: ignore[attr-defined]
    return traceback.getvalue().split('"')[-2]
