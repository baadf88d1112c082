"""What the board's flash already holds, so that writing one thing never destroys another.

No file system manages the models' area. A model is known by its header. Other data is known by a note that
`kpukit flash` keeps on the board, or else by the erased block before it: what follows a model with no such gap may be
just the tail of a larger one that it replaced.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from kpukit.board.repl import Repl
from kpukit.board.storage import Drive
from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import BLOCK, FILES, MODELS, SECTOR, describe, overlap
from kpukit.device.kfpkg import Entry
from kpukit.kmodel.v3 import V3_MAGIC
from kpukit.onboard import agent, cardreader

NOTES_FILE = "kpukit-data.json"  # in /flash: the address, length and first sector's CRC of each piece of data
_ERASED, _V3, _LATER = ".", "3", "L"  # as `agent.survey_flash` writes them


@dataclass(frozen=True)
class Occupant:
    """Something in flash. `kind` is "model" or "data"."""

    kind: str
    span: range

    def __str__(self) -> str:
        return f"the {self.kind} at {describe(self.span)}"


def check_room(repl: Repl, entries: Sequence[Entry]) -> None:
    """Make sure that writing these destroys only what they replace, which is whatever starts at their own addresses.

    Args:
        repl: A board whose MaixPy can read its flash.
        entries: What is about to be written.

    Raises:
        KpukitError: If anything else lies in a block that they touch.
    """
    addresses = {entry.address for entry in entries}
    others = [each for each in find_occupants(repl) if each.span.start not in addresses]
    for entry in entries:
        if harmed := [each for each in others if overlap(each.span, _whole_blocks(entry.span))]:
            free = _free_address(len(entry.stored), others)
            movable = free is not None and len(entries) == 1 and not entry.wrapped
            step = (
                f"Put it at a free place, with --address 0x{free:X}" if movable else "Flash that somewhere else first"
            )
            raise KpukitError(
                f"Writing {entry} would destroy {' and '.join(map(str, harmed))}. Nothing was changed. "
                f"{step}, or add --overwrite if you no longer need what is there."
            )


def find_occupants(repl: Repl) -> list[Occupant]:
    """Survey the flash below the file system.

    Args:
        repl: A board whose MaixPy can read its flash.

    Returns:
        Its models and data, in order of address. Each ends where the next begins, if not before.
    """
    sectors = repl.call(agent.survey_flash, FILES.start, SECTOR)
    found = {span.start: Occupant("data", span) for span in (*_islands(sectors), *_noted(repl))}
    for index, mark in enumerate(sectors):
        address = index * SECTOR
        if mark == _LATER:
            found[address] = Occupant("model", _written_from(address, sectors))
        elif mark == _V3 and (length := _v3_length(repl, address)):
            found[address] = Occupant("model", range(address, address + length))
    starts = sorted(found)
    return [
        Occupant(found[start].kind, range(start, min(found[start].span.stop, following)))
        for start, following in zip(starts, [*starts[1:], FILES.start], strict=False)
    ]


def note_data(repl: Repl, entries: Sequence[Entry]) -> None:
    """Keep a note on the board of data that has been written, since it has no header to be known by.

    Args:
        repl: A board whose MaixPy can read its flash.
        entries: What was written. Firmware and v3 models need no note.
    """
    data = [entry for entry in entries if entry.address in MODELS and not entry.stored.startswith(V3_MAGIC)]
    if not data:
        return
    notes = {address: (length, crc) for address, length, crc in _read_notes(repl)}
    notes |= {entry.address: (len(entry.stored), zlib.crc32(entry.stored[:SECTOR])) for entry in data}
    rows = [[address, *note] for address, note in sorted(notes.items())]
    Drive(repl, "/flash").write(NOTES_FILE, json.dumps(rows).encode())


def _read_notes(repl: Repl) -> list[tuple[int, int, int]]:
    drive = Drive(repl, "/flash")
    if drive.find(NOTES_FILE):
        with suppress(ValueError, TypeError):  # a damaged note proves nothing
            return [
                (int(address), int(length), int(crc)) for address, length, crc in json.loads(drive.read(NOTES_FILE))
            ]
    return []


def _noted(repl: Repl) -> list[range]:
    """The noted data that has not been written over since."""
    return [
        range(address, address + length)
        for address, length, crc in _read_notes(repl)
        if repl.call(agent.checksum_flash, address, min(length, SECTOR)) == crc
    ]


def _islands(sectors: str) -> list[range]:
    """What is written at the start of the models' area, or after a whole block that is not."""
    islands = []
    address, gap = MODELS.start, BLOCK
    for erased, run in groupby(sectors[MODELS.start // SECTOR :], lambda mark: mark == _ERASED):
        length = len(list(run)) * SECTOR
        if erased:
            gap = length
        elif gap >= BLOCK:
            islands.append(range(address, address + length))
        address += length
    return islands


def _written_from(address: int, sectors: str) -> range:
    written = sectors[address // SECTOR :].partition(_ERASED)[0]
    return range(address, address + len(written) * SECTOR)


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
    return length + cardreader.card_length(read(length, cardreader.CARD_HEAD_BYTES))


def _whole_blocks(span: range) -> range:
    """How much a flasher erases round a write is not known, so all of each block is taken to be lost."""
    return range(span.start - span.start % BLOCK, span.stop + -span.stop % BLOCK)


def _free_address(length: int, occupants: Sequence[Occupant]) -> int | None:
    for address in range(MODELS.start, MODELS.stop - length + 1, BLOCK):
        blocks = _whole_blocks(range(address, address + length))
        if not any(overlap(blocks, each.span) for each in occupants):
            return address
    return None
