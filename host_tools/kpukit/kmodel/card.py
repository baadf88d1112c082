"""The card in a kmodel file: whether it fits the model, and how it and the record of pictures are stored."""

import json
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any, NamedTuple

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
_VERSION_WITHOUT_PADDING = 1
_MOST_ANCHORS = 9  # that a message suggests
_ROOM_FOR_RESULTS = 700  # bytes of a card for what is known only after training: scores, remark, shape and checksum

# The record of pictures follows the card, under a head of the same form. The board never reads it.
RECORD_MAGIC = b"KPUP"
RECORD_VERSION = 1


class _SectionHead(NamedTuple):
    magic: bytes
    version: int
    length: int
    checksum: int


def new_card(
    source: Shape,
    output: Shape,
    labels: Sequence[str],
    anchors: Sequence[tuple[float, float]] = (),
    *,
    any_size: bool = False,
) -> Card:
    """Make the card for a model of which only the labels and anchors are known.

    Args:
        source: The shape of its input.
        output: The shape of its output.
        labels: Its classes, in order.
        anchors: A detector's, in grid cells. A classifier has none.
        any_size: Take anchors that seem to be in pixels, since a script is known to decode with them as they are.

    Raises:
        KpukitError: If the labels and anchors do not fit the output, or the anchors seem to be in pixels.
    """
    channels, height, width = source
    card = Card(
        task="detector" if anchors else "classifier",
        labels=tuple(labels),
        input_size=(width, height),
        anchors=tuple(anchors),
        crop=centre_crop((width, height)),
        grey=channels == 1,
    )
    _check_output(card, output)
    _, rows, columns = output
    if not any_size and any(w > _WIDEST_ANCHOR * columns or h > _WIDEST_ANCHOR * rows for w, h in anchors):
        raise KpukitError(
            f"These anchors are far larger than the model's {columns}x{rows} grid, so they seem to be in pixels. "
            f"Give them in grid cells: divide each by {width / columns:g}."
        )
    return card


def check_takes_picture(model: Kmodel) -> None:
    """Make sure that a model can have a card.

    Raises:
        KpukitError: If its input is not a grey or RGB picture.
    """
    if not model.takes_pictures or model.input_shape.channels not in (1, 3):
        raise KpukitError("This model does not take a picture, so it can have no card. Run it with kpukit.load().run.")


def gives_probabilities(model: Kmodel) -> bool:
    """Whether a classifier's output can be shown as it is. If not, its reader takes the softmax."""
    return isinstance(model.layers[-1], Softmax | Logistic)


def check_fit(card: Card, model: Kmodel) -> None:
    """Make sure that a card describes a model's input and output.

    Raises:
        KpukitError: If it does not.
    """
    check_takes_picture(model)
    width, height = card.input_size
    channels = 1 if card.grey else 3
    if model.input_shape != (channels, height, width):
        raise KpukitError(f"The card is for another input than this model's {model.input_shape}. Give it a new card.")
    if model.outputs[0].dtype != F32:
        raise KpukitError("This model ends in bytes of unknown scale. Compile it again with a float output.")
    _check_output(card, model.outputs[0].shape)


def stock_decoder_fault(card: Card, model: Kmodel) -> str | None:
    """Why MaixPy's own `run_yolo2` cannot decode this detector, if it cannot."""
    channels, height, width = model.outputs[0].shape
    if channels != STOCK_ANCHORS * (BOX_VALUES + len(card.labels)):
        return f"it assumes {STOCK_ANCHORS} anchors' worth of channels and this model has {len(card.anchors)}"
    if width * height * STOCK_ANCHORS > STOCK_MAX_ENTRIES:
        return f"the {width}x{height} grid is too fine for its stack, which is known to hold 20x15"
    return None


def unused_outputs(model: Kmodel) -> str | None:
    """What to tell the user of a model that has more than one output."""
    first, *others = model.outputs
    if not others:
        return None
    shapes = " and ".join(str(output.shape) for output in others)
    which = "a second output" if len(others) == 1 else f"{len(others)} more outputs"
    return (
        f"The model has {which} ({shapes}), which kpukit does not use. A card describes only the first "
        f"({first.shape}), so whatever the model finds with the rest is lost."
    )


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


def _check_output(card: Card, shape: Shape) -> None:
    labels, anchors = len(card.labels), len(card.anchors)
    has_grid = shape.area > 1
    if card.task == "classifier":
        if shape.size != labels:
            advice = "It may be a detector: give `anchors`" if has_grid else f"Give {shape.size} labels"
            raise KpukitError(f"The model's output is {shape}, not one score for each label. {advice}.")
        return
    if not has_grid:
        raise KpukitError(f"The model gives {shape.size} scores and no grid, so it is a classifier. Give no anchors.")
    expected = anchors * (BOX_VALUES + labels)
    if shape.channels != expected:
        raise KpukitError(
            f"The model has {shape.channels} output channels, not the {expected} of "
            f"{_anchors_with_labels(anchors, labels)}. {_head_advice(shape.channels)}."
        )


def _head_advice(channels: int) -> str:
    """The counts of anchors and labels that a YOLO head of so many channels may have."""
    choices = []
    for anchors in range(_MOST_ANCHORS, 0, -1):
        per_anchor, left_over = divmod(channels, anchors)
        labels = per_anchor - BOX_VALUES
        if labels > 0 and not left_over:
            choices.append(_anchors_with_labels(anchors, labels))
    return f"Give {', or '.join(choices)}" if choices else "It is no YOLO detector"


def _anchors_with_labels(anchors: int, labels: int) -> str:
    return f"{counted(anchors, 'anchor')} with {counted(labels, 'label')}"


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
