"""An SD card's sectors, made from files of the PC's, and the files that those sectors hold later on.

MaixPy's FatFs takes names in code page 437 and scripts are UTF-8. So, as on a board, a script cannot open a PC's file
by a name that is not ASCII, and a PC shows such a name of the script's making with the wrong letters.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.virtual.parts import fat_directory, fat_layout
from kpukit.virtual.parts.fat_directory import FolderEntry
from kpukit.virtual.parts.fat_layout import CLUSTER, SECTOR, SECTORS_PER_CLUSTER, Extent

_CLUSTER_BITS = 0x0FFFFFFF  # of an entry in the allocation table
_ROOT = FolderEntry("", is_folder=True, cluster=fat_layout.ROOT_CLUSTER, size=0)


class FatDisk:
    """An 8 GiB card. The PC's files are read only as their sectors are, and what is written stays in memory.

    Args:
        files: The content of each file, or the PC's file that has it, by its path from the card's root, such as
            "photos/1.jpg". A key that ends in a slash is a folder, which may be empty; its value is not used.
        free_bytes: The room that is left, for a card that is nearly full. It is rounded down to clusters of 32 KiB.

    Raises:
        KpukitError: The files do not fit, one cannot be found, FAT forbids a name, or two differ only in case.
    """

    sectors = fat_layout.SECTORS

    def __init__(self, files: Mapping[str, bytes | Path], free_bytes: int | None = None) -> None:
        self._extents, self._originals = fat_layout.lay_out(files, free_bytes)
        self._starts = [extent.sector for extent in self._extents]
        self._written: dict[int, bytes] = {}
        self._read_ahead_start = -1
        self._read_ahead = b""

    def read(self, sector: int) -> bytes:
        """A sector's 512 bytes.

        Raises:
            KpukitError: They belong to a file of the PC's that has gone, shrunk or cannot be read.
        """
        self._check_sector(sector)
        if sector in self._written:
            return self._written[sector]
        extent = self._extents[bisect_right(self._starts, sector) - 1]
        cluster_in_extent, sector_in_cluster = divmod(sector - extent.sector, SECTORS_PER_CLUSTER)
        start = sector - sector_in_cluster
        if start != self._read_ahead_start:  # a cluster at a time, so as not to open the PC's file for each sector
            self._read_ahead = _read_extent(extent, cluster_in_extent * CLUSTER, CLUSTER)
            self._read_ahead_start = start
        offset = sector_in_cluster * SECTOR
        return self._read_ahead[offset : offset + SECTOR].ljust(SECTOR, b"\0")

    def write(self, sector: int, data: bytes) -> None:
        """Replace a sector's 512 bytes."""
        self._check_sector(sector)
        if len(data) != SECTOR:
            raise ValueError(f"a sector has {SECTOR} bytes, not {len(data)}")
        self._written[sector] = bytes(data)

    def names(self) -> list[str]:
        """The sorted paths of all that is on the card now. A folder's ends in a slash."""
        return sorted(path for path, _ in self._walk())

    def changed_files(self) -> dict[str, bytes]:
        """The files that are new, or whose bytes are not what they were, by path. A renamed file counts as new."""
        changed = {}
        for path, entry in self._walk() if self._written else []:
            original = self._originals.get(path)
            if entry.is_folder or (original and self._is_untouched(entry, original)):
                continue
            content = self._content(entry)
            if not original or len(content) != original.size or content != _read_extent(original, 0, original.size):
                changed[path] = content
        return changed

    def _check_sector(self, sector: int) -> None:
        if not 0 <= sector < self.sectors:
            raise IndexError(f"the card has no sector {sector}")

    def _walk(self) -> Iterator[tuple[str, FolderEntry]]:
        """Each path and its entry. A damaged card may list a folder inside itself, so none is entered twice."""
        waiting = [("", _ROOT)]
        entered = {_ROOT.cluster}
        while waiting:
            prefix, folder = waiting.pop()
            for entry in self._children(folder):
                path = prefix + entry.name + ("/" if entry.is_folder else "")
                yield path, entry
                if entry.is_folder and entry.cluster not in entered:
                    entered.add(entry.cluster)
                    waiting.append((path, entry))

    def _children(self, folder: FolderEntry) -> list[FolderEntry]:
        slots = bytearray()
        for sector in self._sectors_of(folder.cluster, fat_directory.MAX_SLOTS * fat_directory.SLOT):
            slots += self.read(sector)
            if not slots[-fat_directory.SLOT]:  # the list has ended
                break
        return list(fat_directory.decode_folder(bytes(slots)))

    def _content(self, file: FolderEntry) -> bytes:
        return b"".join(map(self.read, self._sectors_of(file.cluster, file.size)))[: file.size]

    def _is_untouched(self, file: FolderEntry, original: Extent) -> bool:
        """Whether a file has the size and sectors that it was given, with none written. That needs no reading."""
        given = range(original.sector, original.sector + fat_layout.clusters_for(original.size) * SECTORS_PER_CLUSTER)
        starts = [fat_layout.first_sector(cluster) for cluster in self._chain(file.cluster, file.size)]
        is_in_place = file.size == original.size and starts == list(given[::SECTORS_PER_CLUSTER])
        return is_in_place and self._written.keys().isdisjoint(given)

    def _sectors_of(self, cluster: int, size: int) -> Iterator[int]:
        """The sectors that hold the first `size` bytes of a chain."""
        for start in map(fat_layout.first_sector, self._chain(cluster, size)):
            yield from range(start, start + SECTORS_PER_CLUSTER)[: -(-size // SECTOR)]
            size -= CLUSTER

    def _chain(self, cluster: int, size: int) -> Iterator[int]:
        """The clusters that hold `size` bytes, or fewer where a reset has left the chain broken."""
        seen: set[int] = set()
        while len(seen) * CLUSTER < size and cluster in fat_layout.CLUSTERS and cluster not in seen:
            seen.add(cluster)
            yield cluster
            sector, offset = divmod(cluster * fat_layout.LINK.size, SECTOR)
            (link,) = fat_layout.LINK.unpack_from(self.read(fat_layout.TABLE_START + sector), offset)
            cluster = link & _CLUSTER_BITS


def _read_extent(extent: Extent, offset: int, count: int) -> bytes:
    """Up to `count` bytes, as far as the extent goes."""
    count = min(count, extent.size - offset)
    if count <= 0:
        return b""
    if not isinstance(extent.content, Path):
        return extent.content[offset : offset + count]
    try:
        with extent.content.open("rb") as file:
            file.seek(offset)
            data = file.read(count)
    except OSError as error:
        raise KpukitError(
            f"{extent.content} is on the SD card and cannot be read: {error.strerror}. Check the file, and run again."
        ) from error
    if len(data) < count:
        raise KpukitError(f"{extent.content} got shorter while it was on the SD card. Run again.")
    return data
