"""Finds the model, in a file beside main.py or else in flash, and checks it before the KPU is let near it."""

import os
import struct

from Maix import utils

from cardreader import CardError, layer_table, model_crc, read_card
from faults import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MODEL_FILE = "model.kmodel"
CONVOLUTION, DEQUANTIZE, CHANNEL_DEQUANTIZE, SOFTMAX, LOGISTIC = 10240, 12, 24, 15, 25  # types of layer


class StoredModel:
    """`source` is what kpu.load takes, and `scales` is a detector's (scale, bias) for each output channel."""

    def __init__(self, address: int) -> None:
        if not hasattr(utils, "flash_read"):
            raise failure("old-maixpy")
        if MODEL_FILE not in os.listdir():
            self.source = address  # type: int | str
            self.examine(lambda offset, count: utils.flash_read(address + offset, count), "0x%X" % address)
            return
        self.source = os.getcwd() + "/" + MODEL_FILE
        with open(self.source, "rb") as file:

            def read(offset: int, count: int) -> bytes:
                file.seek(offset)
                data = file.read(count)
                return data + b"\xff" * (count - len(data))  # past the end, as in erased flash

            self.examine(read, self.source)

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
            if kind not in (DEQUANTIZE, CHANNEL_DEQUANTIZE) or table[-2][0] != CONVOLUTION:
                raise failure("unsupported")
            self.scales = [
                struct.unpack("<ff", read(body + 16 if kind == DEQUANTIZE else body + 20 + 8 * channel, 8))
                for channel in range(card["output"][0])
            ]
