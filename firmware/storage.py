"""Finds the model, in a file beside main.py or else in flash, and checks it before the KPU is let near it."""

import os
import struct

from Maix import utils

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
from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MODEL_FILE = "model.kmodel"


def model_place(address: int) -> str:
    """Where the model will be looked for: a file's path, or else the address in hexadecimal."""
    return os.getcwd() + "/" + MODEL_FILE if MODEL_FILE in os.listdir() else "0x%X" % address


class StoredModel:
    """`source` is what kpu.load takes, and `scales` is a detector's (scale, bias) for each output channel."""

    def __init__(self, address: int) -> None:
        if not hasattr(utils, "flash_read"):
            raise failure("old-maixpy")
        place = model_place(address)
        if not place.endswith(MODEL_FILE):
            self.source = address  # type: int | str
            self.examine(lambda offset, count: utils.flash_read(address + offset, count), place)
            return
        self.source = place
        with open(place, "rb") as file:

            def read(offset: int, count: int) -> bytes:
                file.seek(offset)
                data = file.read(count)
                return data + b"\xff" * (count - len(data))  # past the end, as in erased flash

            self.examine(read, place)

    def examine(self, read: "Callable[[int, int], bytes]", place: str) -> None:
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
        kind, body, _ = table[-1]
        self.card = card
        self.layers = len(table)
        self.gives_probabilities = kind in (SOFTMAX, LOGISTIC)
        if card["task"] == "detector":
            distance = bytes_from_output(read)
            if distance is None:
                raise failure("unsupported")
            self.skips_floats = table[-2][0] == CONVOLUTION  # the one layer that MaixPy is known to stop well after
            self.bytes_from_output = 0 if self.skips_floats else distance
            self.scales = [
                struct.unpack("<ff", read(body + 16 if kind == DEQUANTIZE else body + 20 + 8 * channel, 8))
                for channel in range(card["output"][0])
            ]
