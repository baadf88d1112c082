"""Zips, unpacked once into the cache."""

import hashlib
import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir
from kpukit.media.folders import MAX_DEPTH, MAX_FILES, is_clutter

MAX_BYTES = 20 * 10**9
MAX_RATIO = 100  # pictures hardly compress; a zip may expand this many times, or to FREE_BYTES
FREE_BYTES = 100 * 10**6


def unpacked(path: Path) -> Path:
    """The folder holding this zip's contents. It is named after them, so a changed zip is unpacked afresh."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = _vetted(path, archive.infolist())
            listing = repr([(member.filename, member.CRC, member.file_size) for member in members.values()])
            folder = cache_dir() / "datasets" / hashlib.sha256(listing.encode()).hexdigest()[:16]
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not folder.is_dir():
                    _extract(archive, members, folder)
            return folder
    except UnicodeDecodeError as error:
        raise KpukitError(f"The names in {path} are not UTF-8. Unpack it yourself and give the folder.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise KpukitError(f"{path} cannot be unpacked ({error}). Download it again, or unpack it yourself.") from error


def _vetted(path: Path, members: list[zipfile.ZipInfo]) -> dict[Path, zipfile.ZipInfo]:
    """Where each wanted file goes, once the whole zip is known to be safe."""
    size = sum(member.file_size for member in members)  # zipfile never gives more than is declared
    if len(members) > MAX_FILES or size > min(MAX_BYTES, max(FREE_BYTES, MAX_RATIO * path.stat().st_size)):
        raise KpukitError(
            f"{path} expands to {size / 1e6:,.0f} MB in {len(members):,} files, past the limit of {MAX_BYTES // 10**9} "
            f"GB, {MAX_RATIO} times its own size or {MAX_FILES:,} files. If you trust it, unpack it yourself."
        )
    wanted = {}
    for member in members:
        name = PureWindowsPath(member.filename)  # takes either slash, and knows drives
        if name.anchor or any(part == ".." or PureWindowsPath(part).drive for part in name.parts):
            raise KpukitError(f"{path} holds {member.filename!r}, which escapes its folder. Do not use this zip.")
        if len(name.parts) > MAX_DEPTH:
            raise KpukitError(f"{path} nests folders more than {MAX_DEPTH} deep. Zip the data set's own folder.")
        if member.flag_bits & 1:
            raise KpukitError(f"{path} needs a password. Unpack it yourself and give the folder.")
        if name.parts and not member.filename.endswith(("/", "\\")) and not any(map(is_clutter, name.parts)):
            wanted[Path(*name.parts)] = member
    return wanted


def _extract(archive: zipfile.ZipFile, members: dict[Path, zipfile.ZipInfo], folder: Path) -> None:
    scratch = folder.with_suffix(".part")
    try:
        for parent in {Path(), *(name.parent for name in members)}:
            (scratch / parent).mkdir(parents=True, exist_ok=True)
        for name, member in members.items():
            with archive.open(member) as source, (scratch / name).open("wb") as target:
                shutil.copyfileobj(source, target)
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
