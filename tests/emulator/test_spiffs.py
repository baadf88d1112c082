"""The /flash file system. Images built here by hand follow spiffs_nucleus.h, and share no code with `pack`."""

import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.core.errors import KpukitError
from kpukit.virtual.parts import spiffs

DATA_PER_PAGE = 4091
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=30).filter(
    lambda name: not name.startswith("/")
)
SIZES = st.sampled_from([0, DATA_PER_PAGE, DATA_PER_PAGE + 1, 32 * DATA_PER_PAGE]) | st.integers(0, 20_000)
FILES = st.dictionaries(NAMES, SIZES.map(lambda size: random.Random(size).randbytes(size)), max_size=8)


def formatted():
    image = bytearray(b"\xff") * 0x300000
    for block in range(24):
        struct.pack_into("<HH", image, block * 0x20000 + 4092, 0x1529 ^ (24 - block), 0)
    return image


def put(image, page, owner, content):
    struct.pack_into("<H", image, page // 32 * 0x20000 + (page % 32 - 1) * 2, owner)
    image[page * 4096 : page * 4096 + len(content)] = content


def index_page(object_id, name, size, pages, flags=0xF8):
    header = struct.pack("<HHB3xIB129s", object_id | 0x8000, 0, flags, size, 1, name)
    return header + struct.pack(f"<{len(pages)}H", *pages)


def data_page(object_id, span, data, flags=0xFC):
    return struct.pack("<HHB", object_id, span, flags) + data


def with_one_file():
    """a.py, whose two data pages lie out of order in different blocks."""
    image = formatted()
    put(image, 70, 5, data_page(5, 0, b"a" * DATA_PER_PAGE))
    put(image, 1, 5, data_page(5, 1, b"end"))
    put(image, 33, 0x8005, index_page(5, b"/a.py", DATA_PER_PAGE + 3, [70, 1]))
    return image


@given(FILES)
def test_files_come_back_as_they_were_packed(files):
    assert spiffs.unpack(spiffs.pack(files)) == files


@given(FILES)
def test_space_needed_is_the_pages_that_pack_fills(files):
    image = spiffs.pack(files)
    filled = [page for page in range(768) if page % 32 and image[page * 4096 + 4] != 0xFF]
    assert spiffs.space_needed(files) == len(filled) * 4096


def test_pack_lays_out_pages_as_spiffs_does():
    expected = formatted()
    put(expected, 1, 1, data_page(1, 0, b"hi"))
    put(expected, 2, 0x8001, index_page(1, b"/a.py", 2, [1]))
    put(expected, 3, 0x8002, index_page(2, b"/lib/empty", 0xFFFFFFFF, []))
    assert spiffs.pack({"lib/empty": b"", "a.py": b"hi"}) == expected


def test_the_index_gives_the_order_of_pages():
    assert spiffs.unpack(with_one_file()) == {"a.py": b"a" * DATA_PER_PAGE + b"end"}


@pytest.mark.parametrize(
    ("owner", "name", "flags"),
    [
        pytest.param(0, b"/old", 0x78, id="deleted"),
        pytest.param(0, b"/old", 0xF8, id="deleted in the lookup table only"),
        pytest.param(0x8006, b"/old", 0xB8, id="being deleted"),
        pytest.param(0x8006, b"/old", 0xFA, id="being written"),
        pytest.param(0x8006, b"old", 0xF8, id="with no slash, which listdir hides"),
    ],
)
def test_files_that_the_firmware_cannot_see_are_left_out(owner, name, flags):
    image = with_one_file()
    put(image, 2, owner, index_page(6, name, 0xFFFFFFFF, [], flags))
    assert list(spiffs.unpack(image)) == ["a.py"]


@pytest.mark.parametrize(
    ("owner", "content"),
    [(0, data_page(5, 1, b"end", flags=0x7C)), (5, data_page(5, 1, b"end", flags=0xFE)), (6, data_page(6, 1, b"end"))],
    ids=["deleted", "unfinished", "another file's"],
)
def test_a_file_ends_at_its_first_bad_page(owner, content):
    image = with_one_file()
    put(image, 1, owner, content)
    assert spiffs.unpack(image) == {"a.py": b"a" * DATA_PER_PAGE}


def test_a_page_is_read_until_its_own_header_says_deleted():
    image = with_one_file()
    put(image, 1, 0, data_page(5, 1, b"end"))
    assert spiffs.unpack(image)["a.py"].endswith(b"end")


def test_one_block_may_be_half_erased_but_not_two():
    image = with_one_file()
    image[5 * 0x20000 : 5 * 0x20000 + 4096] = b"\xff" * 4096
    assert list(spiffs.unpack(image)) == ["a.py"]
    image[6 * 0x20000 : 6 * 0x20000 + 4096] = b"\xff" * 4096
    assert spiffs.unpack(image) == {}


@pytest.mark.parametrize(
    "image",
    [b"", b"\xff" * spiffs.SIZE, bytes(spiffs.SIZE), random.Random(0).randbytes(spiffs.SIZE)],
    ids=["nothing", "blank", "zeros", "noise"],
)
def test_foreign_flash_has_no_files(image):
    assert spiffs.unpack(image) == {}


@given(st.sampled_from([0, 1, 32, 33, 64, 70]), st.integers(0, 150), st.binary(min_size=1, max_size=8))
def test_damage_to_one_file_leaves_the_others_whole(page, offset, damage):
    image = with_one_file()
    put(image, 97, 9, data_page(9, 0, b"safe"))
    put(image, 98, 0x8009, index_page(9, b"/other.py", 4, [97]))
    image[page * 4096 + offset : page * 4096 + offset + len(damage)] = damage
    assert spiffs.unpack(image)["other.py"] == b"safe"


def test_the_flash_can_be_filled_but_not_overfilled():
    largest = random.Random(0).randbytes(650 * DATA_PER_PAGE)
    assert spiffs.space_needed({"big": largest}) == spiffs.CAPACITY
    assert spiffs.unpack(spiffs.pack({"big": largest})) == {"big": largest}
    with pytest.raises(KpukitError, match=r"need 2,608 KiB.*holds 2,604 KiB.*SD card.*largest is big"):
        spiffs.pack({"a": b"", "big": largest})


def test_a_name_is_measured_in_bytes():
    assert spiffs.unpack(spiffs.pack({"é" * 63: b"x"})) == {"é" * 63: b"x"}
    with pytest.raises(KpukitError, match=r"127 bytes long.*allows 126\. Shorten"):
        spiffs.pack({"é" * 63 + "a": b""})


@pytest.mark.parametrize("name", ["", "/main.py", "a\0b"])
def test_names_that_the_firmware_could_not_open_are_refused(name):
    with pytest.raises(KpukitError, match="cannot name a file"):
        spiffs.pack({name: b""})
