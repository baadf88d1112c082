"""The .kfpkg package: a zip of files, with a list that gives each one's address in flash."""

import hashlib
import io
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import BLOCK, FILES, FIRMWARE, FLASH_SIZE, MODEL_ADDRESS, MODELS, describe, overlap
from kpukit.kmodel.v3 import LATER_MAGIC, V3_MAGIC

LIST_NAME = "flash-list.json"
MOST_ENTRIES = 256
_MOST_LIST_BYTES = 1 << 16


@dataclass(frozen=True)
class Entry:
    """One file of a package. `wrapped` is the list's `sha256Prefix`: true for firmware, false for models and data."""

    name: str
    address: int
    data: bytes
    wrapped: bool = False

    @cached_property
    def stored(self) -> bytes:
        """What lands in flash. kflash puts a flag (dual I/O) and a length before firmware, and a SHA-256 after it."""
        if not self.wrapped:
            return self.data
        headed = struct.pack("<BI", 2, len(self.data)) + self.data
        return headed + hashlib.sha256(headed).digest()

    @property
    def span(self) -> range:
        return range(self.address, self.address + len(self.stored))

    @property
    def is_model(self) -> bool:
        """Whether it starts as a kmodel of any version does, even one byte-swapped for `kpu.load_flash`."""
        return not {self.data[:4], self.data[3::-1]}.isdisjoint((V3_MAGIC, LATER_MAGIC))

    def __str__(self) -> str:
        return f"{self.name} ({describe(self.span)})"


def is_package(content: bytes) -> bool:
    """Whether `content` is a zip, whatever its file was called."""
    return content.startswith(b"PK")


def read_package(content: bytes, name: str = "The package") -> list[Entry]:
    """The entries in the order of writing. `name` is what error messages call the package."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _read_entries(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        where = f" in its {LIST_NAME}" if isinstance(error, json.JSONDecodeError | UnicodeError) else ""
        raise KpukitError(
            f"{name} is not a usable .kfpkg: {error}{where}. Download it again, or make one with `kpukit pack`."
        ) from error


def _read_entries(archive: zipfile.ZipFile) -> list[Entry]:
    text = _member(archive, LIST_NAME, _MOST_LIST_BYTES).decode("utf-8-sig")
    listing = json.loads(re.sub(r'("address"\s*:\s*)(0[xX][0-9a-fA-F]+)', r'\1"\2"', text))  # JSON has no hex
    rows = listing.get("files") if isinstance(listing, dict) else None
    if not isinstance(rows, list) or not 0 < len(rows) <= MOST_ENTRIES:
        raise ValueError(f'its {LIST_NAME} must list 1 to {MOST_ENTRIES} "files"')
    entries: list[Entry] = []
    for row in rows:
        match row:
            case {"address": int() | str() as address, "bin": str(member), "sha256Prefix": bool(wrapped)}:
                room = FLASH_SIZE - sum(len(entry.data) for entry in entries)
                entries.append(Entry(_plain(member), int(str(address), 0), _member(archive, member, room), wrapped))
            case _:
                raise ValueError(f'each file in its {LIST_NAME} needs a whole "address", a "bin" and a "sha256Prefix"')
    return entries


def _member(archive: zipfile.ZipFile, name: str, most_bytes: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"it holds no {name}")
    if archive.getinfo(name).file_size > most_bytes:
        raise ValueError(f"its {name} is too large for {FLASH_SIZE >> 20} MiB of flash")
    return archive.read(name)


def write_package(entries: Sequence[Entry]) -> bytes:
    """A package that kflash and kflash_gui can read. The same entries always give the same bytes."""
    # kflash edits the list as text before parsing it: an address must have a line of its own and not come last.
    rows = [
        {"address": entry.address, "bin": f"0x{entry.address:06X}_{_plain(entry.name)}", "sha256Prefix": entry.wrapped}
        for entry in entries
    ]
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        listing = json.dumps({"version": "0.1.0", "files": rows}, indent=2)
        archive.writestr(zipfile.ZipInfo(LIST_NAME), listing, zipfile.ZIP_DEFLATED)
        for row, entry in zip(rows, entries, strict=True):
            archive.writestr(zipfile.ZipInfo(str(row["bin"])), entry.data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return package.getvalue()


def _plain(name: str) -> str:
    """A name that is safe to print, and that every flasher on every system can unpack."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", re.sub(r"^0x[0-9A-F]{6}_", "", name))[-80:]


def pack_model(model: bytes) -> bytes:
    """A package that holds just `model`, at the address where the firmware looks for it."""
    entry = Entry("model.kmodel", MODEL_ADDRESS, model)
    check_model_area(entry)
    return write_package([entry])


def check_fit(entries: Sequence[Entry], alignment: int = BLOCK) -> None:
    """Refuse entries that are empty, misaligned, outside the chip or on top of each other."""
    for entry in entries:
        if not entry.data:
            raise KpukitError(f"{entry.name} is empty. Make or download it again.")
        if entry.address < 0 or entry.span.stop > FLASH_SIZE:
            raise KpukitError(f"{entry} lies outside the {FLASH_SIZE >> 20} MiB of flash. Check its address.")
        if entry.address % alignment:
            raise KpukitError(
                f"{entry} is misaligned: flash is erased in blocks, so writing it could damage its neighbour. "
                f"Use a multiple of 0x{alignment:X}, such as 0x{_round_up(entry.address):X}."
            )
    for first, second in combinations(sorted(entries, key=lambda entry: entry.address), 2):
        if overlap(first.span, second.span):
            raise KpukitError(
                f"{first} and {second} overlap. Move the second to 0x{_round_up(first.span.stop):X} or beyond."
            )


def check_model_area(entry: Entry) -> None:
    """Refuse a model or data that would overwrite MaixPy or the user's files."""
    for area, title in ((FIRMWARE, "firmware area"), (FILES, "file-system area, which holds the files in /flash")):
        if overlap(entry.span, area):
            raise KpukitError(f"{entry} would overwrite the {title}. Models belong within {describe(MODELS)}.")


def _round_up(address: int) -> int:
    return address + -address % BLOCK
