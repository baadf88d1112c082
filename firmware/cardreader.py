"""Reads a kmodel v3's layout, and finds and checks the card that follows it. Runs on the board and on the PC.

Each function takes `read(offset, count) -> bytes`, with offsets counted from the model's first byte.
"""

import binascii
import json
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    ReadBytes = Callable[[int, int], bytes]

# A kmodel v3 is a header, a row for each output, a row for each layer, and then the layers' bodies.
HEADER_BYTES = 28
ROW_BYTES = 8
MAX_LAYERS = 1024  # and as many outputs
LATER_KMODEL = 0x4B4D444C  # "KMDL", where a v3 has its version
CRC_PIECE_BYTES = 4096

# Types of layer.
CONVOLUTION = 10240
DEQUANTIZE = 12
CHANNEL_DEQUANTIZE = 24
SOFTMAX = 15
LOGISTIC = 25

CARD_MAGIC = b"KPUC"
CARD_VERSION = 2  # the latest; 2 added padding
CARD_HEAD = "<4sIII"  # magic, version, length of the JSON text that follows, its CRC-32
CARD_HEAD_BYTES = 16
MAX_CARD_BYTES = 65536


class CardError(Exception):
    """Its arguments are a code and a few words. The codes: no-model, model-version, card-version, card-damaged."""

    def __str__(self) -> str:
        return self.args[1]


def layer_table(read: "ReadBytes") -> "list[tuple[int, int, int]]":
    """The (type, offset, size) of each layer's body. Raises CardError if there is no kmodel v3."""
    header = read(0, HEADER_BYTES)
    version, _, arch, layers, _, _, outputs = struct.unpack("<7I", header)
    if version == LATER_KMODEL:
        raise CardError("model-version", "it is a kmodel v4 or v5")
    counts_are_sound = 0 < layers <= MAX_LAYERS and 0 < outputs <= MAX_LAYERS
    if version != 3 or arch != 0 or not counts_are_sound:
        raise CardError("no-model", "it has no kmodel v3 header")

    rows_start = HEADER_BYTES + ROW_BYTES * outputs
    rows = read(rows_start, ROW_BYTES * layers)
    offset = rows_start + ROW_BYTES * layers
    table = []
    for index in range(layers):
        kind, size = struct.unpack_from("<II", rows, ROW_BYTES * index)
        table.append((kind, offset, size))
        offset += size
    return table


def bytes_from_output(read: "ReadBytes") -> "int | None":
    """How far past the model's output lie the bytes that its last layer makes those floats from.

    The firmware decodes a detector from those bytes. So it cannot run one for which this gives None: one whose
    first output is not the work of a final dequantize.
    """
    kind, body, _ = layer_table(read)[-1]
    if kind not in (DEQUANTIZE, CHANNEL_DEQUANTIZE):
        return None
    _flags, source, target = struct.unpack("<III", read(body, 12))
    first_output, _ = struct.unpack("<II", read(HEADER_BYTES, ROW_BYTES))
    if target != first_output:
        return None
    return source - target


def model_length(read: "ReadBytes") -> int:
    """Where the last layer ends, and the card starts."""
    _, offset, size = layer_table(read)[-1]
    return offset + size


def model_crc(read: "ReadBytes") -> int:
    """What the card's `model_crc` should be. Reads in pieces, as the board has no room for more."""
    length = model_length(read)
    crc = 0
    for offset in range(0, length, CRC_PIECE_BYTES):
        count = min(CRC_PIECE_BYTES, length - offset)
        crc = binascii.crc32(read(offset, count), crc)
    return crc


def card_length(head: bytes) -> int:
    """How many bytes the card takes that starts with these, or 0 if they start none."""
    magic, _, length, _ = struct.unpack(CARD_HEAD, head)
    if magic != CARD_MAGIC or length > MAX_CARD_BYTES:
        return 0
    return CARD_HEAD_BYTES + length


def read_card(read: "ReadBytes") -> "dict | None":
    """The card's fields, or None if the model has no card. Raises CardError if it is damaged or too new."""
    start = model_length(read)
    head = read(start, CARD_HEAD_BYTES)
    if head[: len(CARD_MAGIC)] != CARD_MAGIC:
        return None
    if len(head) < CARD_HEAD_BYTES:
        raise CardError("card-damaged", "the card is cut short")
    _, version, length, crc = struct.unpack(CARD_HEAD, head)
    if not 1 <= version <= CARD_VERSION:
        raise CardError("card-version", "the card has version %d, not 1 to %d" % (version, CARD_VERSION))
    if length > MAX_CARD_BYTES:
        raise CardError("card-damaged", "the card is too long")
    text = read(start + CARD_HEAD_BYTES, length)
    if binascii.crc32(text) != crc:
        raise CardError("card-damaged", "the card fails its checksum")
    return json.loads(str(text, "utf-8"))


def canvas_size(crop_size: "Sequence[int]", input_size: "Sequence[int]", grey: bool) -> "tuple[int, int, bool]":
    """The size at which a card's crop is first taken, by picking rows and columns, and whether it is then averaged.

    A crop that must grow is taken whole. MaixPy shrinks grey by averaging squares, whatever the two shapes are, so for
    that the crop first gets the input's shape. All else is taken at the input's size.
    """
    crop_width, crop_height = crop_size
    width, height = input_size
    if width > crop_width or (grey and height > crop_height):
        return crop_width, crop_height, False
    rows = min(crop_height, height * crop_width // width)
    if grey and rows > height + 1:
        return (width * rows + height - 1) // height, rows, True
    return width, height, False
