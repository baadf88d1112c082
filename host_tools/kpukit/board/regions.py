"""What the board's flash already holds, so that writing one thing never destroys another.

No file system manages the models' area. A model is known by its header. Other data is known by an index that
`kpukit flash` keeps on the board, or else by the erased block before it: what follows a model with no such gap may be
just the tail of a larger one that it replaced.
"""

import base64
import json
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from kpukit.board.repl import Repl
from kpukit.board.storage import Drive
from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import BLOCK, FILES, MODELS, SECTOR, describe, overlap
from kpukit.device.kfpkg import Entry
from kpukit.kmodel.v3 import V3_MAGIC
from kpukit.onboard import agent, cardreader

_INDEX_FILE = "kpukit-data.json"  # in /flash

# The letters that `agent.survey_flash` gives for a sector.
_ERASED = "."
_KMODEL_V3 = "3"
_LATER_KMODEL = "L"


@dataclass(frozen=True)
class FlashRegion:
    """A model or some data in flash, and the addresses that it covers."""

    kind: Literal["model", "data"]
    span: range

    def __str__(self) -> str:
        return f"the {self.kind} at {describe(self.span)}"


class _IndexRow(NamedTuple):
    address: int
    length: int
    first_sector_crc: int


def check_room(repl: Repl, entries: Sequence[Entry]) -> None:
    """Make sure that writing these destroys only what they replace, which is whatever starts at their own addresses.

    Args:
        repl: A board whose MaixPy can read its flash.
        entries: What is about to be written.

    Raises:
        KpukitError: If anything else lies in a block that they touch.
    """
    addresses = {entry.address for entry in entries}
    others = [region for region in find_regions(repl) if region.span.start not in addresses]
    for entry in entries:
        destroyed = _destroyed_by(entry.span, others)
        if not destroyed:
            continue
        names = " and ".join(map(str, destroyed))
        movable = len(entries) == 1 and not entry.wrapped
        free_address = _free_address(len(entry.stored), others)
        if movable and free_address is not None:
            advice = f"Put it at a free place, with `address=0x{free_address:X}`"
        else:
            advice = "Flash that somewhere else first"
        raise KpukitError(
            f"Writing {entry} would destroy {names}. Nothing was changed. "
            f"{advice}, or add `overwrite=True` if you no longer need what is there."
        )


def find_regions(repl: Repl) -> list[FlashRegion]:
    """Survey the flash below the file system.

    Args:
        repl: A board whose MaixPy can read its flash.

    Returns:
        Its models and data, in order of address. Each ends where the next begins, if not before.
    """
    sectors = repl.call(agent.survey_flash, FILES.start, SECTOR)
    by_start = {}  # where two start together, the later and surer finding wins
    for span in (*_spans_after_gaps(sectors), *_indexed_spans(repl)):
        by_start[span.start] = FlashRegion("data", span)
    for span in _model_spans(repl, sectors):
        by_start[span.start] = FlashRegion("model", span)

    regions = []
    for start, next_start in pairwise([*sorted(by_start), FILES.start]):
        found = by_start[start]
        stop = min(found.span.stop, next_start)
        regions.append(FlashRegion(found.kind, range(start, stop)))
    return regions


def record_data(repl: Repl, entries: Sequence[Entry]) -> None:
    """Add data that has been written to the index on the board, since it has no header to be known by.

    Args:
        repl: A board whose MaixPy can read its flash.
        entries: What was written. Firmware and v3 models are left out.
    """
    data_entries = list(filter(_is_data, entries))
    if not data_entries:
        return
    index = {row.address: row for row in _read_index(repl)}
    for entry in data_entries:
        crc = zlib.crc32(entry.stored[:SECTOR])
        index[entry.address] = _IndexRow(entry.address, len(entry.stored), crc)
    text = json.dumps(sorted(index.values()))
    Drive(repl).write(_INDEX_FILE, text.encode())


def _is_data(entry: Entry) -> bool:
    return entry.address in MODELS and not entry.stored.startswith(V3_MAGIC)


def _read_index(repl: Repl) -> list[_IndexRow]:
    content = Drive(repl).read(_INDEX_FILE)
    if content is None:
        return []
    try:
        return [_IndexRow(*map(int, row)) for row in json.loads(content)]
    except (ValueError, TypeError):  # a damaged index proves nothing
        return []


def _indexed_spans(repl: Repl) -> Iterator[range]:
    """The data in the index that has not been written over since."""
    for row in _read_index(repl):
        crc = repl.call(agent.checksum_flash, row.address, min(row.length, SECTOR))
        if crc == row.first_sector_crc:
            yield range(row.address, row.address + row.length)


def _spans_after_gaps(sectors: str) -> Iterator[range]:
    """What is written at the start of the models' area, or after a whole erased block."""
    address = MODELS.start
    gap_bytes = BLOCK
    erased_flags = [letter == _ERASED for letter in sectors[address // SECTOR :]]
    for erased, run in groupby(erased_flags):
        length = len(list(run)) * SECTOR
        if erased:
            gap_bytes = length
        elif gap_bytes >= BLOCK:
            yield range(address, address + length)
        address += length


def _model_spans(repl: Repl, sectors: str) -> Iterator[range]:
    """A v3 model gives its own length. A later one is taken to reach the next erased sector."""
    for index, letter in enumerate(sectors):
        address = index * SECTOR
        length = None
        if letter == _KMODEL_V3:
            length = _v3_length(repl, address)
        elif letter == _LATER_KMODEL:
            written, _, _ = sectors[index:].partition(_ERASED)
            length = len(written) * SECTOR
        if length:
            yield range(address, address + length)


def _v3_length(repl: Repl, address: int) -> int | None:
    """The bytes of a v3 model and its card, or None if other data just happens to start as one does."""

    def read(offset: int, count: int) -> bytes:
        return base64.b64decode(repl.call(agent.read_flash, address + offset, count))

    try:
        length = cardreader.model_length(read)
    except cardreader.CardError:
        return None
    if address + length > FILES.start:
        return None
    card_head = read(length, cardreader.CARD_HEAD_BYTES)
    return length + cardreader.card_length(card_head)


def _destroyed_by(span: range, regions: Sequence[FlashRegion]) -> list[FlashRegion]:
    """kflash's stub erases each whole block that a write touches. It puts the rest back, unless the power fails."""
    first_block = span.start // BLOCK
    end_block = math.ceil(span.stop / BLOCK)
    erased = range(first_block * BLOCK, end_block * BLOCK)
    return [region for region in regions if overlap(region.span, erased)]


def _free_address(length: int, regions: Sequence[FlashRegion]) -> int | None:
    for address in range(MODELS.start, MODELS.stop - length + 1, BLOCK):
        if not _destroyed_by(range(address, address + length), regions):
            return address
    return None
