"""How a card, and the record of pictures after it, are stored in a kmodel file."""

import json
import struct
import zlib
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError, UnusableCard
from kpukit.core.record import PictureRecord
from kpukit.kmodel.card_fit import check_fit
from kpukit.kmodel.v3 import Kmodel, parse
from kpukit.onboard import cardreader

_VERSION_WITHOUT_PADDING = 1
_ROOM_FOR_RESULTS = 700  # bytes of a card for what is known only after training: scores, remark, shape and checksum

# The record of pictures follows the card, under a head of the same form. The board never reads it.
RECORD_MAGIC = b"KPUP"
RECORD_VERSION = 1


class _SectionHead(NamedTuple):
    magic: bytes
    version: int
    length: int
    checksum: int


def check_room(card: Card) -> None:
    """Find out before any long work whether this card can be written, once it has its scores.

    Raises:
        KpukitError: If its labels are too long, or are not text.
    """
    _card_text(asdict(card), cardreader.MAX_CARD_BYTES - _ROOM_FOR_RESULTS)


def with_card(kmodel: bytes, card: Card, record: PictureRecord | None = None) -> bytes:
    """Give a model a card, in place of any that it had.

    Args:
        kmodel: The model, with or without a card.
        card: The new card.
        record: What the model learnt from. Without it, any record that `kmodel` has is kept.

    Returns:
        The model, the card and the record.

    Raises:
        KpukitError: If the card does not describe the model, or is too long.
    """
    model = parse(kmodel)
    check_fit(card, model)
    bare = kmodel[: model.length].ljust(model.length, b"\0")
    content = asdict(card)
    content["output"] = model.outputs[0].shape
    content["model_crc"] = zlib.crc32(bare)
    if not card.remark:
        del content["remark"]
    version = cardreader.CARD_VERSION
    if not any(card.padding):  # earlier firmware can read all other cards
        version = _VERSION_WITHOUT_PADDING
        del content["padding"], content["shift_y"]
    text = _card_text(content, cardreader.MAX_CARD_BYTES)
    card_section = _section(cardreader.CARD_MAGIC, version, text)
    if record:
        record_section = _section(RECORD_MAGIC, RECORD_VERSION, record.to_bytes())
    else:
        record_section = kmodel[record_start(kmodel, model) :]
    return bare + card_section + record_section


def record_start(data: bytes, model: Kmodel) -> int:
    """Where the record of pictures begins in a kmodel file, or the file's length if it has none."""
    head = _section_head(data, model.length)
    card_end = model.length + cardreader.CARD_HEAD_BYTES + head.length
    if head.magic == cardreader.CARD_MAGIC and data.startswith(RECORD_MAGIC, card_end):
        return card_end
    return len(data)


def read_record(data: bytes, model: Kmodel, name: str = "The model") -> PictureRecord | None:
    """Read what a model learnt from.

    Args:
        data: The whole file.
        model: The model in it.
        name: What messages call the file.

    Returns:
        The record, or None if the file has none.

    Raises:
        KpukitError: If the record is damaged, or of a later version.
    """
    start = record_start(data, model)
    if start == len(data):
        return None
    head = _section_head(data, start)
    if head.version > RECORD_VERSION:
        raise KpukitError(f"{name} was made by a newer kpukit. Update this one.")
    body_start = start + cardreader.CARD_HEAD_BYTES
    body = data[body_start : body_start + head.length]
    with suppress(ValueError):
        if zlib.crc32(body) == head.checksum:
            return PictureRecord.from_bytes(body)
    raise KpukitError(f"{name} is damaged in its record of the pictures that it learnt. Copy or download it again.")


def read_card(data: bytes, model: Kmodel, name: str = "The model") -> Card | None:
    """Read the card that follows a model, and check the model against the card's checksum.

    Args:
        data: The whole file.
        model: The model in it.
        name: What messages call the file.

    Returns:
        The card, or None if the file has none.

    Raises:
        UnusableCard: If the card is damaged, of a later version, or for another model.
        KpukitError: If the model itself is damaged.
    """
    try:
        content = cardreader.read_card(lambda offset, count: data[offset : offset + count])
        if content is None:
            return None
        intact = content["model_crc"] == zlib.crc32(data[: model.length])
        known = {field.name for field in fields(Card)}
        card = Card(**{key: value for key, value in content.items() if key in known})
        check_fit(card, model)
    except (cardreader.CardError, KpukitError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise UnusableCard(
            f"{name} has a card that cannot be used ({str(error).rstrip('.')}). Copy the file again, update kpukit "
            "if a newer one wrote it, or write a new card with `kpukit card`."
        ) from None
    if not intact:
        raise KpukitError(f"{name} is damaged: it fails the checksum in its card. Copy or download it again.")
    return card


def _card_text(content: dict[str, Any], most_bytes: int) -> bytes:
    try:
        text = json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise KpukitError("A label has bytes that are not UTF-8 text. Rename that class.") from None
    if len(text) > most_bytes:
        raise KpukitError(f"The card takes {len(text):,} bytes, of {most_bytes:,}. Shorten the labels.")
    return text


def _section(magic: bytes, version: int, body: bytes) -> bytes:
    head = _SectionHead(magic, version, len(body), zlib.crc32(body))
    return struct.pack(cardreader.CARD_HEAD, *head) + body


def _section_head(data: bytes, start: int) -> _SectionHead:
    """The head at `start`. What the file lacks of it is zeros."""
    size = cardreader.CARD_HEAD_BYTES
    head = data[start : start + size].ljust(size, b"\0")
    return _SectionHead(*struct.unpack(cardreader.CARD_HEAD, head))
