"""Where everything lies on a new SD card: an MBR and one FAT32 partition, with each file in one run of clusters.

FAT32 is what real cards have. It also records its free space, so that `os.statvfs` and the first write need not read
through the allocation table, as they must on FAT16.
"""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.virtual.parts import fat_directory
from kpukit.virtual.parts.fat_directory import FolderEntry

SECTOR = 512
SECTORS = (8 << 30) // SECTOR
SECTORS_PER_CLUSTER = 64
CLUSTER = SECTORS_PER_CLUSTER * SECTOR
LINK = struct.Struct("<I")  # one entry of the allocation table: the number of the next cluster

PARTITION_START = 2048
_RESERVED_SECTORS = 32
_INFO_SECTOR, _BACKUP_SECTOR = 1, 6  # within the partition
TABLE_START = PARTITION_START + _RESERVED_SECTORS
_TABLE_SECTORS = SECTORS // SECTORS_PER_CLUSTER * LINK.size // SECTOR
_DATA_START = TABLE_START + _TABLE_SECTORS

ROOT_CLUSTER = 2
CLUSTERS = range(ROOT_CLUSTER, ROOT_CLUSTER + (SECTORS - _DATA_START) // SECTORS_PER_CLUSTER)
CAPACITY = len(CLUSTERS) * CLUSTER
LARGEST_FILE = 0xFFFFFFFF

_FIXED_DISK = 0xF8
_BAD_CLUSTER, _END_OF_CHAIN = 0x0FFFFFF7, 0x0FFFFFFF
_SIGNATURE = b"\x55\xaa"


class Extent(NamedTuple):
    """Bytes that lie on the card without a gap."""

    sector: int
    size: int
    content: bytes | Path


class CardLayout(NamedTuple):
    """A new card. All that lies outside its extents is zero."""

    extents: list[Extent]  # in order
    files: dict[str, Extent]  # by path


def first_sector(cluster: int) -> int:
    """The sector at which a cluster starts."""
    return _DATA_START + (cluster - ROOT_CLUSTER) * SECTORS_PER_CLUSTER


def clusters_for(size: int) -> int:
    """How many clusters hold this many bytes."""
    return -(-size // CLUSTER)


def lay_out(files: Mapping[str, bytes | Path], free_bytes: int | None) -> CardLayout:
    """Give each file and folder its place, and make the tables that say so. The arguments are `FatDisk`'s."""
    folders = _folder_tree(files)
    folder_sizes = {path: _folder_size(path, names) for path, names in folders.items()}
    file_sizes = {path: _file_size(path, files[path]) for path in sorted(files) if not path.endswith("/")}

    runs = {}
    next_free = ROOT_CLUSTER
    for path, size in (folder_sizes | file_sizes).items():
        runs[path] = range(next_free, next_free + clusters_for(size))
        next_free = runs[path].stop
    free = _free_clusters(next_free, free_bytes)

    def entry(name: str, path: str) -> FolderEntry:
        size = file_sizes.get(path, 0)
        has_cluster = path != "" and len(runs[path]) > 0  # an empty file has none, and ".." gives the root as 0
        return FolderEntry(name, path in folders, runs[path].start if has_cluster else 0, size)

    extents = _system_area(list(runs.values()), free)
    for path, names in folders.items():
        entries = [entry(".", path), entry("..", path.rpartition("/")[0])] if path else []
        entries += [entry(name, f"{path}/{name}".removeprefix("/")) for name in names]
        slots = fat_directory.encode_folder(entries)
        extents.append(Extent(first_sector(runs[path].start), len(slots), slots))
    file_extents = {
        path: Extent(first_sector(runs[path].start), size, files[path]) for path, size in file_sizes.items()
    }
    extents += file_extents.values()
    return CardLayout([extent for extent in extents if extent.size], file_extents)


def _folder_tree(files: Mapping[str, bytes | Path]) -> dict[str, list[str]]:
    """The names in each folder, by the folder's path. The root is "", and comes first."""
    folders: dict[str, list[str]] = {"": []}
    spellings: dict[str, str] = {}
    for key in sorted(files):
        parent = ""
        for name in key.removesuffix("/").split("/"):
            if fault := fat_directory.name_fault(name):
                raise KpukitError(f"An SD card cannot hold {key!r}, since a name in it {fault}. Rename it.")
            path = f"{parent}/{name}".removeprefix("/")
            is_folder = path != key
            if is_folder and path in files:
                raise KpukitError(f"{path} cannot be both a file and a folder on the SD card. Rename one of them.")
            if path not in folders:
                other = spellings.setdefault(fat_directory.fold_case(path), path)
                if other != path:
                    raise KpukitError(
                        f"{other} and {path} differ only in upper and lower case, "
                        "so an SD card cannot hold both. Rename one of them."
                    )
                folders[parent].append(name)
            if is_folder:
                folders.setdefault(path, [])
            parent = path
    return folders


def _folder_size(path: str, names: list[str]) -> int:
    slots = 2 + sum(map(fat_directory.slots_for, names))  # with "." and ".."
    if slots > fat_directory.MAX_SLOTS:
        raise KpukitError(
            f"/sd/{path} would hold {len(names):,} names, which is more than FAT32 allows in one folder when they are "
            "this long. Share them among several folders."
        )
    return slots * fat_directory.SLOT


def _file_size(path: str, content: bytes | Path) -> int:
    if not isinstance(content, Path):
        return len(content)
    try:
        size = content.stat().st_size
    except OSError as error:
        raise KpukitError(f"{content} cannot be put on the SD card: {error.strerror}. Check the file.") from error
    if size > LARGEST_FILE:
        raise KpukitError(f"{path} is 4 GiB or more, which an SD card cannot hold in one file. Leave it out.")
    return size


def _free_clusters(first: int, free_bytes: int | None) -> range:
    if first > CLUSTERS.stop:
        needed = (first - ROOT_CLUSTER) * CLUSTER
        raise KpukitError(
            f"The files need {needed >> 20:,} MiB, and the SD card holds {CAPACITY >> 20:,} MiB. "
            "Give a folder with only what the script needs."
        )
    if free_bytes is not None and free_bytes < 0:
        raise KpukitError(f"`sd_free_bytes` is {free_bytes}. Give 0 or more.")
    free = range(first, CLUSTERS.stop)
    return free if free_bytes is None else free[: free_bytes // CLUSTER]


def _system_area(runs: list[range], free: range) -> list[Extent]:
    boot_sectors = _boot_sector() + _info_sector(free)
    pieces = {
        0: _master_boot_record(),
        PARTITION_START: boot_sectors,
        PARTITION_START + _BACKUP_SECTOR: boot_sectors,
        TABLE_START: _allocation_table(runs, free),
    }
    return [Extent(sector, len(content), content) for sector, content in pieces.items()]


def _allocation_table(runs: list[range], free: range) -> bytes:
    table = np.arange(1, CLUSTERS.stop + 1, dtype="<u4")  # each cluster leads to the next
    table[:ROOT_CLUSTER] = 0x0FFFFF00 | _FIXED_DISK, _END_OF_CHAIN
    table[[run[-1] for run in runs if run]] = _END_OF_CHAIN
    table[free.start : free.stop] = 0
    table[free.stop :] = _BAD_CLUSTER  # fills a card with no file for a script to see
    return table.tobytes()


def _master_boot_record() -> bytes:
    fat32_by_sector_number = 0x0C
    partition = struct.pack("<4xB3xII", fat32_by_sector_number, PARTITION_START, SECTORS - PARTITION_START)
    return bytes(446) + partition.ljust(64, b"\0") + _SIGNATURE


def _boot_sector() -> bytes:
    tables, sectors_per_track, heads = 1, 64, 32
    drive, has_serial_number, serial_number = 0x80, 0x29, 0x4B210
    fields = [
        b"\xeb\x58\x90MSWIN4.1",  # a jump, and the maker's name that the specification advises
        struct.pack("<HBHB4xB2x", SECTOR, SECTORS_PER_CLUSTER, _RESERVED_SECTORS, tables, _FIXED_DISK),
        struct.pack("<HHII", sectors_per_track, heads, PARTITION_START, SECTORS - PARTITION_START),
        struct.pack("<I4xIHH12x", _TABLE_SECTORS, ROOT_CLUSTER, _INFO_SECTOR, _BACKUP_SECTOR),
        struct.pack("<BxBI", drive, has_serial_number, serial_number),
        b"NO NAME    FAT32   ",
    ]
    return b"".join(fields).ljust(SECTOR - len(_SIGNATURE), b"\0") + _SIGNATURE


def _info_sector(free: range) -> bytes:
    last_used = free.start - 1
    return struct.pack("<4s480x4sII14x2s", b"RRaA", b"rrAa", len(free), last_used, _SIGNATURE)
