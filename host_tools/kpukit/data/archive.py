"""Zips, unpacked once into the cache."""

import hashlib
import os
import shutil
import sys
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import ZipFile, ZipInfo

from filelock import FileLock

from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir, remove_unused
from kpukit.data import zip_names
from kpukit.data.names import folded, for_windows
from kpukit.media.folders import MAX_DEPTH, MAX_FILES, is_clutter

MAX_BYTES = 20 * 10**9
MAX_RATIO = 100  # pictures hardly compress; a zip may expand this many times, or to FREE_BYTES
FREE_BYTES = 100 * 10**6
_KEPT_DAYS = 7  # after an unpacked zip was last used
_ENCRYPTED = 0x1  # in a member's flags


def unpacked(path: Path) -> Path:
    """Unpack a zip, unless that has been done before. Those that nobody has used for a week are deleted.

    Args:
        path: The zip.

    Returns:
        A folder in the cache. It is named after the zip's contents, so a changed zip is unpacked afresh.

    Raises:
        KpukitError: If the zip is damaged, too large or unsafe, or needs a password.
    """
    try:
        with ZipFile(path) as archive:
            _check_size(path, archive.infolist())
            zip_names.decode(path, archive.infolist())
            members = _wanted_members(path, archive.infolist())
            folder = _folder_for(members)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not folder.is_dir():
                    _check_case(path, members, folder.parent)
                    _extract(archive, members, folder)
                os.utime(folder)
                remove_unused(folder.parent, _KEPT_DAYS)
            return folder
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise KpukitError(f"{path} cannot be unpacked ({error}). Download it again, or unpack it yourself.") from error


def _check_size(path: Path, members: list[ZipInfo]) -> None:
    size = sum(member.file_size for member in members)  # zipfile never gives more than is declared
    believable = max(FREE_BYTES, MAX_RATIO * path.stat().st_size)
    if len(members) > MAX_FILES or size > min(MAX_BYTES, believable):
        contents = f"{size / 1e6:,.0f} MB in {len(members):,} files"
        limits = f"{MAX_BYTES // 10**9} GB, {MAX_RATIO} times its own size or {MAX_FILES:,} files"
        raise KpukitError(
            f"{path} expands to {contents}, past the limit of {limits}. If you trust it, unpack it yourself."
        )


def _wanted_members(path: Path, members: list[ZipInfo]) -> dict[PurePosixPath, ZipInfo]:
    """Where each file that is worth unpacking goes, once every name in the zip is known to be safe."""
    wanted = {}
    for member in members:
        name = PureWindowsPath(member.filename)  # takes either slash, and knows drives
        if _escapes(name):
            raise KpukitError(f"{path} holds {member.filename!r}, which escapes its folder. Do not use this zip.")
        if len(name.parts) > MAX_DEPTH:
            raise KpukitError(f"{path} nests folders more than {MAX_DEPTH} deep. Zip the data set's own folder.")
        if member.flag_bits & _ENCRYPTED:
            raise KpukitError(f"{path} needs a password. Unpack it yourself and give the folder.")
        is_folder = not name.parts or member.filename.endswith(("/", "\\"))
        if not is_folder and not any(map(is_clutter, name.parts)):
            wanted[PurePosixPath(*name.parts)] = member
    return wanted


def _escapes(name: PureWindowsPath) -> bool:
    if name.anchor or ".." in name.parts:
        return True
    return any(PureWindowsPath(part).drive for part in name.parts)


def _check_case(path: Path, files: Collection[PurePosixPath], cache: Path) -> None:
    """Refuse names of which one would replace the other, as on the disks of Windows and macOS."""
    if not _ignores_case(cache):
        return
    first_spelt: dict[str, PurePosixPath] = {}
    folders = {folder for name in files for folder in name.parents}
    for name in [*sorted(folders), *files]:
        first = first_spelt.setdefault(folded(str(name)), name)
        if first != name:
            raise KpukitError(
                f"{path} holds both {first} and {name}, which differ only by case, and this "
                "disk cannot keep them apart. Rename one inside the zip."
            )


def _ignores_case(folder: Path) -> bool:
    return folder.with_name(folder.name.swapcase()).exists()


def _folder_for(members: dict[PurePosixPath, ZipInfo]) -> Path:
    listing = [(member.filename, member.CRC, member.file_size) for member in members.values()]
    digest = hashlib.sha256(repr(listing).encode()).hexdigest()
    return cache_dir() / "datasets" / digest[:16]


def _extract(archive: ZipFile, members: dict[PurePosixPath, ZipInfo], folder: Path) -> None:
    if sys.platform == "win32":
        members = {PurePosixPath(for_windows(str(name))): member for name, member in members.items()}
    scratch = folder.with_suffix(".part")
    try:
        scratch.mkdir(exist_ok=True)
        for parent in {name.parent for name in members}:
            (scratch / parent).mkdir(parents=True, exist_ok=True)
        for name, member in members.items():
            with archive.open(member) as source, (scratch / name).open("wb") as target:
                shutil.copyfileobj(source, target)
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
