"""Reads a kmodel v3's layout, and finds and checks the card that follows it. Runs on the board and on the PC.

Each function takes `read(offset, count) -> bytes`, with offsets counted from the model's first byte.
"""

import binascii
import json
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CARD_MAGIC = b"KPUC"
CARD_VERSION = 1
CARD_HEAD = "<4sIII"  # magic, version, length of the JSON text that follows, its CRC-32
CARD_HEAD_BYTES = 16
MAX_CARD_BYTES = 65536
MAX_LAYERS = 1024  # and as many outputs
CONVOLUTION, DEQUANTIZE, CHANNEL_DEQUANTIZE, SOFTMAX, LOGISTIC = 10240, 12, 24, 15, 25  # types of layer


class CardError(Exception):
    """Its arguments are a code and a few words. The codes: no-model, model-version, card-version, card-damaged."""

    def __str__(self) -> str:
        return self.args[1]


def layer_table(read: "Callable[[int, int], bytes]") -> list:
    """The (type, offset, size) of each layer's body."""
    version, _, arch, layers, _, _, outputs = struct.unpack("<7I", read(0, 28))
    if version == 0x4B4D444C:  # "KMDL"
        raise CardError("model-version", "it is a kmodel v4 or v5")
    if version != 3 or arch != 0 or not (0 < layers <= MAX_LAYERS and 0 < outputs <= MAX_LAYERS):
        raise CardError("no-model", "it has no kmodel v3 header")
    start = 28 + 8 * outputs
    entries = read(start, 8 * layers)
    offset = start + 8 * layers
    table = []
    for index in range(layers):
        kind, size = struct.unpack_from("<II", entries, 8 * index)
        table.append((kind, offset, size))
        offset += size
    return table


def bytes_from_output(read: "Callable[[int, int], bytes]") -> "int | None":
    """How far past the model's output lie the bytes that its last layer makes those floats from.

    The firmware decodes a detector from those bytes. So it cannot run one for which this gives None: one whose
    first output is not the work of a final dequantize.
    """
    table = layer_table(read)
    kind, body, _ = table[-1]
    if kind not in (DEQUANTIZE, CHANNEL_DEQUANTIZE):
        return None
    source, target = struct.unpack("<II", read(body + 4, 8))
    (output,) = struct.unpack("<I", read(28, 4))
    return source - target if target == output else None


def model_length(read: "Callable[[int, int], bytes]") -> int:
    _, offset, size = layer_table(read)[-1]
    return offset + size


def model_crc(read: "Callable[[int, int], bytes]") -> int:
    """What the card's `model_crc` should be. Reads in pieces, as the board has no room for more."""
    length = model_length(read)
    crc = 0
    for offset in range(0, length, 4096):
        crc = binascii.crc32(read(offset, min(4096, length - offset)), crc)
    return crc


def card_length(head: bytes) -> int:
    """How many bytes the card takes that starts with these, or 0 if they start none."""
    magic, _, length, _ = struct.unpack(CARD_HEAD, head)
    return CARD_HEAD_BYTES + length if magic == CARD_MAGIC and length <= MAX_CARD_BYTES else 0


def read_card(read: "Callable[[int, int], bytes]") -> "dict | None":
    """The card's fields, or None if the model has no card."""
    start = model_length(read)
    head = read(start, CARD_HEAD_BYTES)
    if head[:4] != CARD_MAGIC:
        return None
    if len(head) < CARD_HEAD_BYTES:
        raise CardError("card-damaged", "the card is cut short")
    _, version, length, crc = struct.unpack(CARD_HEAD, head)
    if version != CARD_VERSION:
        raise CardError("card-version", "the card has version %d, not %d" % (version, CARD_VERSION))
    if length > MAX_CARD_BYTES:
        raise CardError("card-damaged", "the card is too long")
    text = read(start + CARD_HEAD_BYTES, length)
    if binascii.crc32(text) != crc:
        raise CardError("card-damaged", "the card fails its checksum")
    return json.loads(str(text, "utf-8"))
