"""The file system that scripts see as /flash: SPIFFS, as MaixPy v0.5 to v0.6 and CanMV all configure it.

The layout is that of spiffs_nucleus.h in pellepl/spiffs, and the sizes are MaixPy's components/spiffs/Kconfig. The
first page of each block is a lookup table, which names the owner of each other page. A file is one index page and its
data pages. With pages this large, one index page can list the whole flash, so no file has a second.

There are no folders: a name may simply hold slashes. vfs_spiffs.c stores each name with a slash in front.
"""

import struct
from collections.abc import Iterator, Mapping

from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import FILES

PAGE = 0x1000  # SPIFFS_LOGICAL_PAGE_SIZE
BLOCK = 0x20000  # SPIFFS_LOGICAL_BLOCK_SIZE
SIZE = len(FILES)
NAME_FIELD = 128  # SPIFFS_OBJ_NAME_LEN
LONGEST_NAME = NAME_FIELD - 2  # in bytes, after the leading slash and the closing zero

_BLOCKS = SIZE // BLOCK
_PAGES_PER_BLOCK = BLOCK // PAGE
_USABLE_PAGES = [page for page in range(SIZE // PAGE) if page % _PAGES_PER_BLOCK]

# SPIFFS keeps two blocks for collecting garbage. A third is left for the files that the firmware writes as it boots.
CAPACITY = (_BLOCKS - 3) * (_PAGES_PER_BLOCK - 1) * PAGE

_U16 = struct.Struct("<H")  # an object's id, or a page's number
_LOOKUP_END = struct.Struct("<HH")  # magic, erase count
_PAGE_HEADER = struct.Struct("<HHB")  # object id, span (the page's place in its file), flags
_INDEX_HEADER = struct.Struct(f"<HHB3xIB{NAME_FIELD}sx")  # the same, then size, type and name; page numbers follow
_DATA_PER_PAGE = PAGE - _PAGE_HEADER.size

_MAGIC = 0x20140529
_INDEX_ID = 0x8000  # set in the object id of an index page
_FREE_ID = 0xFFFF
_NO_SIZE = 0xFFFFFFFF  # an empty file's size, left erased so that the first write can program it in place
_TYPE_FILE = 1

# Flash can only clear bits, so a flag is true when it is 0. Two more flags mark a page, or a file, as deleted.
_USED, _FINAL, _INDEX = 0x01, 0x02, 0x04
_DATA_FLAGS = 0xFF ^ (_USED | _FINAL)
_INDEX_FLAGS = _DATA_FLAGS ^ _INDEX


def space_needed(files: Mapping[str, bytes]) -> int:
    """How many bytes of flash these files take. They fit if it is at most CAPACITY, and it adds up file by file."""
    data_pages = sum(-(-len(data) // _DATA_PER_PAGE) for data in files.values())
    return (len(files) + data_pages) * PAGE


def pack(files: Mapping[str, bytes]) -> bytes:
    """Make a formatted file system that holds some files.

    Args:
        files: The contents of each file, by its path below /flash, such as "main.py" or "lib/a.py".

    Returns:
        The SIZE bytes that belong at the start of `flashmap.FILES`.

    Raises:
        KpukitError: The files need more than CAPACITY, or a name is empty or longer than LONGEST_NAME.
    """
    _check_fit(files)
    image = bytearray(b"\xff") * SIZE
    for block in range(_BLOCKS):
        _LOOKUP_END.pack_into(image, _lookup_end(block), _magic(block), 0)

    free_pages = iter(_USABLE_PAGES)

    def store(owner: int, content: bytes) -> int:
        page = next(free_pages)
        _U16.pack_into(image, _lookup_entry(page), owner)
        image[page * PAGE : page * PAGE + len(content)] = content
        return page

    for object_id, (name, data) in enumerate(sorted(files.items()), start=1):
        index_id = object_id | _INDEX_ID
        index = _INDEX_HEADER.pack(index_id, 0, _INDEX_FLAGS, len(data) or _NO_SIZE, _TYPE_FILE, _stored_name(name))
        for span, start in enumerate(range(0, len(data), _DATA_PER_PAGE)):
            header = _PAGE_HEADER.pack(object_id, span, _DATA_FLAGS)
            index += _U16.pack(store(object_id, header + data[start : start + _DATA_PER_PAGE]))
        store(index_id, index)
    return bytes(image)


def unpack(image: bytes | bytearray | memoryview) -> dict[str, bytes]:
    """Read the files that the firmware would find.

    Args:
        image: The bytes of `flashmap.FILES`.

    Returns:
        The contents of each file, by its path below /flash. Flash that the firmware would format has no files. A file
        that a reset cut off ends where its pages do.
    """
    if len(image) != SIZE:
        return {}
    owners = dict(_owners(image))
    files: dict[str, bytes] = {}
    for page, owner in owners.items():
        if owner == _FREE_ID or not owner & _INDEX_ID:
            continue
        _, span, flags, size, _, stored_name = _INDEX_HEADER.unpack_from(image, page * PAGE)
        if span != 0 or flags != _INDEX_FLAGS or not stored_name.startswith(b"/"):
            continue
        name = stored_name[1:].partition(b"\0")[0].decode("utf-8", "surrogateescape")
        if name and name not in files:
            files[name] = b"" if size == _NO_SIZE else _read_file(image, owners, page, size)
    return files


def _read_file(image: bytes | bytearray | memoryview, owners: dict[int, int], index_page: int, size: int) -> bytes:
    object_id = owners[index_page] ^ _INDEX_ID
    table = image[index_page * PAGE + _INDEX_HEADER.size : (index_page + 1) * PAGE]
    pieces = []
    for span, (page,) in enumerate(_U16.iter_unpack(table)):
        # SPIFFS_VALIDATE_DATA trusts the page's own header, whatever the lookup table says.
        if page not in owners or _PAGE_HEADER.unpack_from(image, page * PAGE) != (object_id, span, _DATA_FLAGS):
            break
        pieces.append(image[page * PAGE + _PAGE_HEADER.size : (page + 1) * PAGE])
    return b"".join(pieces)[:size]


def _owners(image: bytes | bytearray | memoryview) -> Iterator[tuple[int, int]]:
    """Each usable page and the id in its lookup entry.

    As spiffs_obj_lu_scan has it, one block may lack its magic, since the power can fail while it is erased.
    """
    unformatted = [
        block for block in range(_BLOCKS) if _LOOKUP_END.unpack_from(image, _lookup_end(block))[0] != _magic(block)
    ]
    if len(unformatted) > 1:
        return
    for page in _USABLE_PAGES:
        if page // _PAGES_PER_BLOCK not in unformatted:
            yield page, _U16.unpack_from(image, _lookup_entry(page))[0]


def _lookup_entry(page: int) -> int:
    block, page_in_block = divmod(page, _PAGES_PER_BLOCK)
    return block * BLOCK + (page_in_block - 1) * _U16.size


def _lookup_end(block: int) -> int:
    return block * BLOCK + PAGE - _LOOKUP_END.size


def _magic(block: int) -> int:
    """SPIFFS_MAGIC, with SPIFFS_USE_MAGIC_LENGTH."""
    return (_MAGIC ^ PAGE ^ (_BLOCKS - block)) & 0xFFFF


def _stored_name(name: str) -> bytes:
    encoded = name.encode("utf-8", "surrogateescape")
    if not encoded or encoded.startswith(b"/") or b"\0" in encoded:
        raise KpukitError(f"{name!r} cannot name a file in the board's /flash. Give a path such as lib/a.py.")
    if len(encoded) > LONGEST_NAME:
        raise KpukitError(
            f"The name {name} is {len(encoded)} bytes long, and the board's /flash allows {LONGEST_NAME}. "
            "Shorten it, or put the file on the SD card."
        )
    return b"/" + encoded


def _check_fit(files: Mapping[str, bytes]) -> None:
    needed = space_needed(files)
    if needed > CAPACITY:
        largest = max(files, key=lambda name: len(files[name]))
        raise KpukitError(
            f"The files need {needed // 1024:,} KiB, and the board's /flash holds {CAPACITY // 1024:,} KiB. "
            f"Leave some out, or put them on the SD card. The largest is {largest}."
        )
