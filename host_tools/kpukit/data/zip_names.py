"""The names in a zip. Windows writes them in its own code page, and does not say which."""

import struct
import zlib
from pathlib import Path
from zipfile import ZipInfo

from kpukit.core.text import DOS_CODE_PAGES, decode_text
from kpukit.data.names import path_parts, split_named, subject_and_split
from kpukit.data.nearness import common_depth

_UTF8 = 0x800  # in a member's flags
_FIELD_HEAD = struct.Struct("<HH")  # of each extra field: its kind and its length
_UNICODE_PATH = 0x7075
_UNICODE_PATH_HEAD = struct.Struct("<BL")  # its version, and the CRC of the name that it stands in for


def decode(path: Path, members: list[ZipInfo]) -> None:
    """Give each member its true `filename`. zipfile takes any that is not marked as UTF-8 to be in cp437.

    Args:
        path: The zip.
        members: All that it holds.

    Raises:
        UnclearText: If the code page is in doubt, and matters.
    """
    unread: dict[ZipInfo, bytes] = {}
    for member in members:
        if member.flag_bits & _UTF8 or member.orig_filename.isascii():
            continue
        stored = member.orig_filename.encode("cp437")
        if name := _unicode_path(member.extra, stored):
            member.filename = name
        else:
            unread[member] = stored.partition(b"\0")[0].replace(b"\n", b" ")

    listing = b"\n".join(unread.values())
    text = decode_text(
        listing,
        f"The list of names in {path}",
        used=lambda text: _spelling_matters(members) and text,
        code_pages=_with_most_splits(listing),
    )
    for member, name in zip(unread, text.split("\n"), strict=False):
        member.filename = name


def _unicode_path(extra: bytes, stored: bytes) -> str | None:
    """The name in UTF-8 that WinRAR and others add, in Info-ZIP's extra field."""
    head = _UNICODE_PATH_HEAD.pack(1, zlib.crc32(stored))
    while len(extra) >= _FIELD_HEAD.size:
        kind, length = _FIELD_HEAD.unpack_from(extra)
        end = _FIELD_HEAD.size + length
        field, extra = extra[_FIELD_HEAD.size : end], extra[end:]
        if kind == _UNICODE_PATH and field.startswith(head):
            return field.removeprefix(head).decode().partition("\0")[0]
    return None


def _with_most_splits(listing: bytes) -> list[str]:
    """The code pages in which the folders name the most splits. No wrong one spells a word such as 训练 by luck."""
    counts = {page: len(_splits_in(listing.decode(page, "replace"))) for page in DOS_CODE_PAGES}
    return [page for page in counts if counts[page] == max(counts.values())]


def _spelling_matters(members: list[ZipInfo]) -> bool:
    """Whether a doubtful name may be a class's, or be written in a file. Otherwise any one reading pairs the files."""
    folders = {tuple(path_parts(member.filename)[:-1]) for member in members if not member.is_dir()}
    top = common_depth(folders)
    are_folders_clear = all(name.isascii() for folder in folders for name in folder[top:])
    return not are_folders_clear or any(_may_name_pictures(Path(member.filename)) for member in members)


def _may_name_pictures(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in (".json", ".csv") or (suffix == ".txt" and bool(split_named(file.stem)))


def _splits_in(text: str) -> set[str | None]:
    folders = {name for line in text.split("\n") for name in path_parts(line)[:-1]}
    return {subject_and_split(name)[1] for name in folders} - {None}
