"""The bytes of one FAT folder: its 32-byte slots, 8.3 names and long names (Microsoft's FAT32 specification, 1.03)."""

import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

SLOT = 32
MAX_SLOTS = 65_536
LONGEST_NAME = 255  # in UTF-16 units

# Name, attributes, case, tenths, time and date made, date read, cluster's high half, time and date written,
# cluster's low half, size.
_SHORT_SLOT = struct.Struct("<11sBBBHHHHHHHI")
# Order, five units, attributes, type, checksum, six units, a cluster of 0, two units.
_LONG_SLOT = struct.Struct("<B10sBBB12sH4s")
_PIECE = 26  # bytes of a long name in one slot

_VOLUME_LABEL, _FOLDER, _ARCHIVE, _LONG_NAME = 0x08, 0x10, 0x20, 0x0F  # attributes
_LOWER_STEM, _LOWER_SUFFIX = 0x08, 0x10  # case: how Windows and FatFs store main.py with no long name
_LAST_PIECE = 0x40
_END, _DELETED = 0x00, 0xE5  # a slot's first byte
_DATE = (2020 - 1980) << 9 | 1 << 5 | 1  # everything is dated 1 January 2020, so that runs repeat

_SHORT_CHARACTERS = r"A-Za-z0-9$%'_@~`!(){}^#&-"
_EIGHT_DOT_THREE = re.compile(rf"([{_SHORT_CHARACTERS}]{{1,8}})(?:\.([{_SHORT_CHARACTERS}]{{1,3}}))?")
_NOT_SHORT = re.compile(rf"[^{_SHORT_CHARACTERS}]")
_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f"*/:<>?\\|\ud800-\udfff]')


class FolderEntry(NamedTuple):
    """A file or folder, as its parent lists it."""

    name: str
    is_folder: bool
    cluster: int  # the first; 0 for an empty file
    size: int  # 0 for a folder


def name_fault(name: str) -> str | None:
    """Why a card cannot hold a file or folder of this name, or None if it can."""
    if not name:
        return "is empty"
    if forbidden := _FORBIDDEN.search(name):
        return f"holds {forbidden.group()!r}"
    if name.endswith((".", " ")):
        return "ends in a dot or a space"
    if len(name.encode("utf-16-le")) > 2 * LONGEST_NAME:
        return f"is longer than {LONGEST_NAME} characters"
    return None


def fold_case(name: str) -> str:
    """What two names share if FAT takes them for one. It raises letters one for one, so ß is not SS."""
    if name.isascii():
        return name.upper()
    return "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in name)


def slots_for(name: str) -> int:
    """How many slots a name takes in its folder."""
    return 1 if _as_short_name(name) else 1 + len(_pieces(name))


def encode_folder(entries: Sequence[FolderEntry]) -> bytes:
    """The slots that list these entries. Their names must differ in more than case, and have no `name_fault`."""
    taken = {fold_case(entry.name) for entry in entries}
    alias_numbers = itertools.count(1)
    slots = []
    for entry in entries:
        if short := _as_short_name(entry.name):
            short_name, case = short
        else:
            short_name, case = _alias(entry.name, alias_numbers, taken), 0
            slots += _long_slots(entry.name, short_name)
        attributes = _FOLDER if entry.is_folder else _ARCHIVE
        high, low = divmod(entry.cluster, 0x10000)
        slots.append(
            _SHORT_SLOT.pack(short_name, attributes, case, 0, 0, _DATE, _DATE, high, 0, _DATE, low, entry.size)
        )
    return b"".join(slots)


def decode_folder(data: bytes) -> Iterator[FolderEntry]:
    """The files and folders that some slots list, with the names that a PC would show.

    Entries whose names no card can hold are passed over, and "." and ".." are among those.
    """
    long_slots: list[bytes] = []
    for start in range(0, len(data), SLOT):
        slot = data[start : start + SLOT]
        if slot[0] == _END:
            return
        short_name, attributes, case, *_, high, _, _, low, size = _SHORT_SLOT.unpack(slot)
        if slot[0] != _DELETED and attributes == _LONG_NAME:
            long_slots = [slot] if slot[0] & _LAST_PIECE else [*long_slots, slot]
            continue
        if slot[0] != _DELETED and not attributes & _VOLUME_LABEL:
            name = _read_long_name(long_slots, short_name) or _read_short_name(short_name, case)
            if name_fault(name) is None:
                yield FolderEntry(name, bool(attributes & _FOLDER), high << 16 | low, size)
        long_slots = []


def _as_short_name(name: str) -> tuple[bytes, int] | None:
    """The name field and case bits that spell a name exactly, if any do."""
    if name in (".", ".."):
        return _name_field(name, ""), 0
    match = _EIGHT_DOT_THREE.fullmatch(name)
    if not match:
        return None
    stem, suffix = match.groups("")
    if any(part not in (part.upper(), part.lower()) for part in (stem, suffix)):
        return None
    case = (_LOWER_STEM if stem.islower() else 0) | (_LOWER_SUFFIX if suffix.islower() else 0)
    return _name_field(stem, suffix), case


def _alias(name: str, numbers: Iterator[int], taken: set[str]) -> bytes:
    """An 8.3 name such as LONGNA~1.TXT, which is no other entry's name."""
    plain = name.replace(" ", "").lstrip(".")
    parts = plain.rsplit(".", 1) if "." in plain else [plain, ""]
    stem, suffix = (_NOT_SHORT.sub("_", part).upper() for part in parts)
    while True:
        tail = f"~{next(numbers)}"
        numbered = stem[: 8 - len(tail)] + tail
        if f"{numbered}.{suffix[:3]}".rstrip(".") not in taken:
            return _name_field(numbered, suffix[:3])


def _name_field(stem: str, suffix: str) -> bytes:
    return f"{stem:8}{suffix:3}".upper().encode("ascii")


def _pieces(name: str) -> list[bytes]:
    """A long name in the pieces that slots hold. The last ends in a zero if there is room, and then in ones."""
    units = name.encode("utf-16-le")
    padded = units + b"\0\0" + b"\xff" * _PIECE
    return [padded[start : start + _PIECE] for start in range(0, len(units), _PIECE)]


def _long_slots(name: str, short_name: bytes) -> list[bytes]:
    pieces = _pieces(name)
    checksum = _checksum(short_name)
    slots = []
    for number, piece in enumerate(pieces, start=1):
        order = number | _LAST_PIECE if number == len(pieces) else number
        slots.append(_LONG_SLOT.pack(order, piece[:10], _LONG_NAME, 0, checksum, piece[10:22], 0, piece[22:]))
    return slots[::-1]


def _read_long_name(slots: list[bytes], short_name: bytes) -> str:
    """The name that these slots spell. It is empty if they are not whole, or were left by another file."""
    units = b""
    for number, slot in enumerate(reversed(slots), start=1):
        order, first, _, _, checksum, second, _, third = _LONG_SLOT.unpack(slot)
        expected_order = number | _LAST_PIECE if number == len(slots) else number
        if order != expected_order or checksum != _checksum(short_name):
            return ""
        units += first + second + third
    return units.decode("utf-16-le", "replace").partition("\0")[0]


def _read_short_name(field: bytes, case: int) -> str:
    if field[0] == 0x05:  # stands for a first letter whose code would mark the slot as deleted
        field = bytes([_DELETED]) + field[1:]
    text = field.decode("cp437")  # MICROPY_FATFS_LFN_CODE_PAGE
    stem = text[:8].lower() if case & _LOWER_STEM else text[:8]
    suffix = text[8:].lower() if case & _LOWER_SUFFIX else text[8:]
    return f"{stem.rstrip(' ')}.{suffix.rstrip(' ')}".removesuffix(".")


def _checksum(short_name: bytes) -> int:
    total = 0
    for byte in short_name:
        rotated = (total & 1) << 7 | total >> 1
        total = (rotated + byte) & 0xFF
    return total
