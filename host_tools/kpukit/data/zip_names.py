"""The names in a zip. Windows writes them in its own code page, and does not say which."""

import string
import struct
import zlib
from pathlib import Path
from urllib.parse import quote
from zipfile import ZipInfo

from kpukit.core.text import DOS_CODE_PAGES, UnclearText, decode_text
from kpukit.data.names import path_parts, split_named, subject_and_split
from kpukit.data.nearness import common_depth

_UTF8 = 0x800  # in a member's flags
_FIELD_HEAD = struct.Struct("<HH")  # of each extra field: its kind and its length
_UNICODE_PATH = 0x7075
_UNICODE_PATH_HEAD = struct.Struct("<BL")  # its version, and the CRC of the name that it stands in for
_KEPT = "\n " + string.punctuation.replace("\\", "")  # a backslash may be half of a Chinese character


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
    try:
        text = decode_text(listing, f"The list of names in {path}", code_pages=DOS_CODE_PAGES)
    except UnclearText as error:
        text = _in_spite_of(error, listing, members)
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


def _in_spite_of(doubt: UnclearText, listing: bytes, members: list[ZipInfo]) -> str:
    """The names, if just one reading has a split's name in it, or if none of the doubtful ones can be a class."""
    splits_in = {text: _splits_in(text) for text in doubt.readings.values()}
    most = max(map(len, splits_in.values()), default=0)
    best = [text for text in splits_in if len(splits_in[text]) == most]
    if len(best) == 1:
        return best[0]

    folders = {tuple(path_parts(member.filename)[:-1]) for member in members if not member.is_dir()}
    top = common_depth(folders)
    are_folders_clear = all(name.isascii() for folder in folders for name in folder[top:])
    are_names_in_text = any(_may_name_pictures(Path(member.filename)) for member in members)
    if not are_folders_clear or are_names_in_text:
        raise doubt
    return quote(listing, safe=_KEPT)  # as in a link, so that a picture and its labels still match


def _may_name_pictures(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in (".json", ".csv") or (suffix == ".txt" and bool(split_named(file.stem)))


def _splits_in(text: str) -> set[str | None]:
    folders = {name for line in text.split("\n") for name in path_parts(line)[:-1]}
    return {subject_and_split(name)[1] for name in folders} - {None}
