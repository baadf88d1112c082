"""The .kfpkg package: a zip of files, with a list that gives each one's address in flash."""

import hashlib
import io
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import (
    BLOCK,
    FILES,
    FIRMWARE,
    FLASH_SIZE,
    MODEL_ADDRESS,
    MODELS,
    describe,
    next_block,
    overlap,
)
from kpukit.kmodel.v3 import LATER_MAGIC, V3_MAGIC

WRAPPING_HEADER = struct.Struct("<BI")  # before firmware in flash: flags, and the image's length
WRAPPING_BYTES = WRAPPING_HEADER.size + hashlib.sha256().digest_size
ENCRYPTED_FLAG = 1
_DUAL_IO_FLAG = 2  # how the boot ROM is to read the flash

_MAX_ENTRIES = 256
LIST_NAME = "flash-list.json"
_MAX_LIST_BYTES = 64 << 10
_MAX_NAME_LENGTH = 80
_HEX_ADDRESS = re.compile(r'("address"\s*:\s*)(0[xX][0-9a-fA-F]+)')


@dataclass(frozen=True)
class Entry:
    """One file of a package, or any other bytes with a place in flash.

    Attributes:
        name: The file's name.
        address: Where it starts in flash.
        data: Its content.
        wrapped: The list's `sha256Prefix`: true for firmware, and false for models and data.
    """

    name: str
    address: int
    data: bytes = field(repr=False)
    wrapped: bool = False

    @cached_property
    def stored(self) -> bytes:
        """What lands in flash."""
        return wrap(self.data) if self.wrapped else self.data

    @property
    def span(self) -> range:
        """The addresses that it takes."""
        return range(self.address, self.address + len(self.stored))

    @property
    def is_model(self) -> bool:
        """Whether it starts as a kmodel of any version does, even one byte-swapped for `kpu.load_flash`."""
        magics = (V3_MAGIC, LATER_MAGIC)
        start = self.data[:4]
        return start in magics or start[::-1] in magics

    def __str__(self) -> str:
        return f"{self.name} ({describe(self.span)})"


def wrap(image: bytes, flags: int = _DUAL_IO_FLAG) -> bytes:
    """Give firmware as kflash stores it, with flags and a length before it, and the SHA-256 of all that after it."""
    headed = WRAPPING_HEADER.pack(flags, len(image)) + image
    return headed + hashlib.sha256(headed).digest()


def read_file(path: Path) -> bytes:
    """Read a file that is meant for the board's flash.

    Raises:
        KpukitError: If it is missing, or larger than the flash.
    """
    if not path.is_file():
        raise KpukitError(f"There is no file {path}. Check its name, and the folder that you are in.")
    if path.stat().st_size > FLASH_SIZE:
        raise KpukitError(f"{path} is larger than the board's {FLASH_SIZE >> 20} MiB of flash. Check the file name.")
    return path.read_bytes()


def is_package(content: bytes) -> bool:
    """Whether `content` is a zip, whatever its file was called."""
    return content.startswith(b"PK")


def is_kfpkg(content: bytes, path: Path) -> bool:
    """Tell a package from any other zip. A zip's names are stored as plain text, so it need not be opened."""
    return is_package(content) and (LIST_NAME.encode() in content or path.suffix.lower() == ".kfpkg")


def read_package(content: bytes, name: str = "The package") -> list[Entry]:
    """Unpack a .kfpkg.

    Args:
        content: Its bytes.
        name: What an error calls it.

    Returns:
        Its entries, in the order of writing. Their addresses are not checked.

    Raises:
        KpukitError: If it is damaged, its list is unsound, or it holds more than the flash does.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _read_entries(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        where = f" in its {LIST_NAME}" if isinstance(error, json.JSONDecodeError | UnicodeError) else ""
        raise KpukitError(
            f"{name} is not a usable .kfpkg: {error}{where}. Download it again, or make one with `kpukit pack`."
        ) from error


def write_package(entries: Sequence[Entry]) -> bytes:
    """Make a package that kflash and kflash_gui can read. The same entries always give the same bytes."""
    # kflash edits the list as text before parsing it: an address must have a line of its own and not come last.
    rows = [{"address": entry.address, "bin": _member_name(entry), "sha256Prefix": entry.wrapped} for entry in entries]
    listing = json.dumps({"version": "0.1.0", "files": rows}, indent=2)
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(zipfile.ZipInfo(LIST_NAME), listing, zipfile.ZIP_DEFLATED)
        for entry in entries:
            member = zipfile.ZipInfo(_member_name(entry))
            archive.writestr(member, entry.data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return package.getvalue()


def pack_model(model: bytes) -> bytes:
    """Make a package that holds just `model`, at the address where the firmware looks for it.

    Raises:
        KpukitError: If the model is larger than the flash's area for models.
    """
    entry = Entry("model.kmodel", MODEL_ADDRESS, model)
    check_model_area(entry)
    return write_package([entry])


def check_fit(entries: Sequence[Entry], alignment: int = BLOCK) -> None:
    """Make sure that entries can all be written.

    Args:
        entries: In any order.
        alignment: What each address must be a multiple of.

    Raises:
        KpukitError: If one is empty, misaligned, outside the chip or on top of another.
    """
    for entry in entries:
        if not entry.data:
            raise KpukitError(f"{entry.name} is empty. Make or download it again.")
        if entry.address < 0 or entry.span.stop > FLASH_SIZE:
            raise KpukitError(f"{entry} lies outside the {FLASH_SIZE >> 20} MiB of flash. Check its address.")
        if entry.address % alignment:
            raise KpukitError(
                f"{entry} is misaligned: flash is erased in blocks, so writing it could damage its neighbour. "
                f"Use a multiple of 0x{alignment:X}, such as 0x{next_block(entry.address):X}."
            )
    by_address = sorted(entries, key=lambda entry: entry.address)
    for first, second in combinations(by_address, 2):
        if overlap(first.span, second.span):
            raise KpukitError(
                f"{first} and {second} overlap. Move the second to 0x{next_block(first.span.stop):X} or beyond."
            )


def check_model_area(entry: Entry) -> None:
    """Make sure that a model, or other data, leaves the rest of the flash alone.

    Raises:
        KpukitError: If it would overwrite MaixPy or the user's files.
    """
    protected = {"firmware area": FIRMWARE, "file-system area, which holds the files in /flash": FILES}
    for title, area in protected.items():
        if overlap(entry.span, area):
            raise KpukitError(f"{entry} would overwrite the {title}. Models belong within {describe(MODELS)}.")


def _read_entries(archive: zipfile.ZipFile) -> list[Entry]:
    entries = []
    room = FLASH_SIZE
    for row in _read_list(archive):
        match row:
            case {"address": int() | str() as address, "bin": str(member), "sha256Prefix": bool(wrapped)}:
                start = int(str(address), 0)
                data = _read_member(archive, member, room)
                entries.append(Entry(_safe_name(member), start, data, wrapped))
                room -= len(data)
            case _:
                raise ValueError(f'each file in its {LIST_NAME} needs a whole "address", a "bin" and a "sha256Prefix"')
    return entries


def _read_list(archive: zipfile.ZipFile) -> list[object]:
    text = _read_member(archive, LIST_NAME, _MAX_LIST_BYTES).decode("utf-8-sig")
    listing = json.loads(_HEX_ADDRESS.sub(r'\1"\2"', text))  # JSON has no hex numbers, so they are quoted
    rows = listing.get("files") if isinstance(listing, dict) else None
    if not isinstance(rows, list) or not 0 < len(rows) <= _MAX_ENTRIES:
        raise ValueError(f'its {LIST_NAME} must list 1 to {_MAX_ENTRIES} "files"')
    return rows


def _read_member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"it holds no {name}")
    if archive.getinfo(name).file_size > max_bytes:
        raise ValueError(f"its {name} is too large for {FLASH_SIZE >> 20} MiB of flash")
    return archive.read(name)


def _member_name(entry: Entry) -> str:
    return f"0x{entry.address:06X}_{_safe_name(entry.name)}"


def _safe_name(name: str) -> str:
    """A name that is safe to print, and that every flasher on every system can unpack."""
    without_address = re.sub(r"^0x[0-9A-F]{6}_", "", name)
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", without_address)
    return plain[-_MAX_NAME_LENGTH:]
