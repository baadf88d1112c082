"""The card: what a kmodel's numbers mean, appended to the file so that nobody copies labels or anchors by hand."""

import json
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any, Literal

from kpukit.core.card import BOX_VALUES, Card, centre_crop
from kpukit.core.errors import KpukitError, UnusableCard
from kpukit.core.progress import counted
from kpukit.core.record import PictureRecord
from kpukit.kmodel.layers import F32, Logistic, Softmax
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v3 import Kmodel, parse
from kpukit.onboard import cardreader

STOCK_ANCHORS = 5
STOCK_MAX_ENTRIES = 1500  # run_yolo2 keeps 16 bytes of stack for each anchor of each cell
_WIDEST_ANCHOR = 4  # in grids; the 20-class model's largest is 1.7
_ROOM_FOR_RESULTS = 700  # bytes of a card for what is known only after training: scores, remark, shape and checksum

# The record of pictures follows the card, under a head of the same form. The board never reads it.
RECORD_MAGIC, RECORD_VERSION = b"KPUP", 1


def new_card(source: Shape, output: Shape, labels: Sequence[str], anchors: Sequence[tuple[float, float]] = ()) -> Card:
    """The card for a model of these shapes, of which only the labels and anchors are known."""
    channels, height, width = source
    task: Literal["detector", "classifier"] = "detector" if anchors else "classifier"
    crop = centre_crop((width, height))
    card = Card(task, tuple(labels), (width, height), tuple(anchors), crop=crop, grey=channels == 1)
    _check_output(card, output)
    _, rows, columns = output
    if any(w > _WIDEST_ANCHOR * columns or h > _WIDEST_ANCHOR * rows for w, h in anchors):
        raise KpukitError(
            f"These anchors are far larger than the model's {columns}x{rows} grid, so they seem to be in pixels. "
            f"Give them in grid cells: divide each by {width / columns:g}."
        )
    return card


def check_takes_picture(model: Kmodel) -> None:
    if not model.takes_pictures or model.input_shape.channels not in (1, 3):
        raise KpukitError("This model does not take a picture, so it can have no card. Run it with kpukit.load().run.")


def gives_probabilities(model: Kmodel) -> bool:
    """Whether a classifier's output can be shown as it is. If not, its reader takes the softmax."""
    return isinstance(model.layers[-1], Softmax | Logistic)


def check_fit(card: Card, model: Kmodel) -> None:
    """Raise `KpukitError` unless the card describes this model's input and output."""
    check_takes_picture(model)
    if model.input_shape != (1 if card.grey else 3, *card.input_size[::-1]):
        raise KpukitError(f"The card is for another input than this model's {model.input_shape}. Give it a new card.")
    if model.outputs[0].dtype != F32:
        raise KpukitError("This model ends in bytes of unknown scale. Compile it again with a float output.")
    _check_output(card, model.outputs[0].shape)


def _check_output(card: Card, shape: Shape) -> None:
    labels, anchors = len(card.labels), len(card.anchors)
    if card.task == "classifier" and shape.size != labels:
        advice = f"Give {shape.size} labels" if shape.size == shape.channels else "It may be a detector: give --anchors"
        raise KpukitError(f"The model's output is {shape}, not one score for each label. {advice}.")
    if card.task == "detector" and shape.size == shape.channels:
        raise KpukitError(f"The model gives {shape.size} scores and no grid, so it is a classifier. Give no anchors.")
    if card.task == "detector" and shape.channels != anchors * (BOX_VALUES + labels):
        fits = [
            _anchors_with_labels(count, shape.channels // count - BOX_VALUES)
            for count in range(min(9, shape.channels // (BOX_VALUES + 1)), 0, -1)
            if shape.channels % count == 0
        ]
        raise KpukitError(
            f"The model has {shape.channels} output channels, not the {anchors * (BOX_VALUES + labels)} of "
            f"{_anchors_with_labels(anchors, labels)}. "
            + (f"Give {', or '.join(fits)}." if fits else "It is no YOLO detector.")
        )


def _anchors_with_labels(anchors: int, labels: int) -> str:
    return f"{counted(anchors, 'anchor')} with {counted(labels, 'label')}"


def stock_decoder_fault(card: Card, model: Kmodel) -> str | None:
    """Why MaixPy's own `run_yolo2` cannot decode this detector, if it cannot."""
    channels, height, width = model.outputs[0].shape
    if channels != STOCK_ANCHORS * (BOX_VALUES + len(card.labels)):
        return f"it assumes {STOCK_ANCHORS} anchors' worth of channels and this model has {len(card.anchors)}"
    if width * height * STOCK_ANCHORS > STOCK_MAX_ENTRIES:
        return f"the {width}x{height} grid is too fine for its stack, which is known to hold 20x15"
    return None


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
    content = asdict(card) | {"output": model.outputs[0].shape, "model_crc": zlib.crc32(bare)}
    if not card.remark:
        del content["remark"]
    text = _card_text(content, cardreader.MAX_CARD_BYTES)
    tail = (
        _section(RECORD_MAGIC, RECORD_VERSION, record.to_bytes()) if record else kmodel[record_start(kmodel, model) :]
    )
    return bare + _section(cardreader.CARD_MAGIC, cardreader.CARD_VERSION, text) + tail


def _card_text(content: dict[str, Any], most_bytes: int) -> bytes:
    try:
        text = json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise KpukitError("A label has bytes that are not UTF-8 text. Rename that class.") from None
    if len(text) > most_bytes:
        raise KpukitError(f"The card takes {len(text):,} bytes, of {most_bytes:,}. Shorten the labels.")
    return text


def _section(magic: bytes, version: int, body: bytes) -> bytes:
    return struct.pack(cardreader.CARD_HEAD, magic, version, len(body), zlib.crc32(body)) + body


def _section_head(data: bytes, start: int) -> tuple[bytes, int, int, int]:
    """Magic, version, length and checksum. What the file lacks of them is zeros."""
    head = data[start : start + cardreader.CARD_HEAD_BYTES].ljust(cardreader.CARD_HEAD_BYTES, b"\0")
    return struct.unpack(cardreader.CARD_HEAD, head)


def record_start(data: bytes, model: Kmodel) -> int:
    """Where the record of pictures begins in a kmodel file, or the file's length if it has none."""
    magic, _, length, _ = _section_head(data, model.length)
    start = model.length + cardreader.CARD_HEAD_BYTES + length
    return start if magic == cardreader.CARD_MAGIC and data.startswith(RECORD_MAGIC, start) else len(data)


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
    _, version, length, checksum = _section_head(data, start)
    if version > RECORD_VERSION:
        raise KpukitError(f"{name} was made by a newer kpukit. Update this one.")
    body = data[start + cardreader.CARD_HEAD_BYTES :][:length]
    with suppress(ValueError):
        if zlib.crc32(body) == checksum:
            return PictureRecord.from_bytes(body)
    raise KpukitError(f"{name} is damaged in its record of the pictures that it learnt. Copy or download it again.")


def read_card(data: bytes, model: Kmodel, name: str = "The model") -> Card | None:
    """The card that follows `model` in `data`, if any. It also vouches for the model's own bytes."""
    try:
        content = cardreader.read_card(lambda offset, count: data[offset : offset + count])
        if content is None:
            return None
        intact = content["model_crc"] == zlib.crc32(data[: model.length])
        card = Card(**{f.name: content[f.name] for f in fields(Card) if f.name in content})
        check_fit(card, model)
    except (cardreader.CardError, KpukitError, ValueError, TypeError, KeyError, RecursionError) as fault:
        raise UnusableCard(
            f"{name} has a card that cannot be used ({str(fault).rstrip('.')}). Copy the file again, update kpukit "
            "if a newer one wrote it, or write a new card with `kpukit card`."
        ) from None
    if not intact:
        raise KpukitError(f"{name} is damaged: it fails the checksum in its card. Copy or download it again.")
    return card
