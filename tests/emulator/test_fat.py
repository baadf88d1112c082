"""The SD card's file system, by round trips and, where they are installed, against dosfstools and mtools."""

import os
import random
import shutil
import struct
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.core.errors import KpukitError
from kpukit.virtual.parts import fat_directory, fat_layout
from kpukit.virtual.parts.fat import FatDisk
from kpukit.virtual.parts.fat_directory import FolderEntry
from kpukit.virtual.parts.fat_layout import CLUSTER, PARTITION_START, TABLE_START, first_sector

NAMES = (st.text("aB1~. ", min_size=1, max_size=13) | st.text(min_size=1, max_size=40)).filter(
    lambda name: fat_directory.name_fault(name) is None
)
SIZES = st.sampled_from([0, 512, 513, CLUSTER, CLUSTER + 1, 2 * CLUSTER + 700]) | st.integers(0, 2000)
CONTENTS = st.builds(lambda seed, size: random.Random(seed).randbytes(size), st.integers(0, 1), SIZES)
SAMPLE = {
    "main.py": b"print(1)\n",
    "README": b"",
    "Mixed.Txt": b"case",
    "empty/": b"",
    "a long name with.two dots.jpeg": random.Random(0).randbytes(2 * CLUSTER + 5),
    "照片/é ß.txt": b"not ASCII",
    "deep/er/.hidden": b"x" * CLUSTER,
    "n" * 255: b"longest",
    "thirteen.char": b"fills one slot",
}


@st.composite
def trees(draw, depth=2):
    files = {}
    for name in draw(st.lists(NAMES, max_size=3, unique_by=fat_directory.fold_case)):
        if depth and draw(st.booleans()):
            files[f"{name}/"] = b""
            files |= {f"{name}/{path}": content for path, content in draw(trees(depth - 1)).items()}
        else:
            files[name] = draw(CONTENTS)
    return files


def files_on(disk):
    """Every file, as it is read back from the card's sectors."""
    return {path: disk._content(entry) for path, entry in disk._walk() if not entry.is_folder}


def only_files(tree):
    return {path: content for path, content in tree.items() if not path.endswith("/")}


def start_of(disk, clusters):
    """The card's bytes, as far as this cluster."""
    return b"".join(map(disk.read, range(first_sector(clusters))))


def write_differences(disk, image):
    for sector in range(len(image) // 512):
        data = image[sector * 512 : (sector + 1) * 512]
        if data != disk.read(sector):
            disk.write(sector, data)


def patch(disk, sector, offset, data):
    old = disk.read(sector)
    disk.write(sector, old[:offset] + data + old[offset + len(data) :])


def sparse_file(path, size):
    if sys.platform == "win32" and size > 1 << 30:
        pytest.skip("Windows would write all of a huge empty file")
    path.touch()
    os.truncate(path, size)
    return path


@given(trees())
def test_files_come_back_as_they_were_given(tree):
    disk = FatDisk(tree)
    assert disk.names() == sorted(tree)
    assert files_on(disk) == only_files(tree)
    assert disk.changed_files() == {}


@settings(max_examples=15)
@given(*[st.dictionaries(st.sampled_from(["a", "b.txt", "In a folder/c", "In a folder/d"]), CONTENTS)] * 2)
def test_changed_files_are_those_with_new_bytes_wherever_they_lie(before, after):
    disk = FatDisk(before)
    write_differences(disk, start_of(FatDisk(after), clusters=16))
    assert disk.changed_files() == {path: content for path, content in after.items() if before.get(path) != content}


@given(st.lists(NAMES, max_size=12, unique_by=fat_directory.fold_case))
def test_a_folder_takes_the_slots_that_were_counted(names):
    entries = [FolderEntry(name, number % 2 == 0, 70_000 + number, number) for number, name in enumerate(names)]
    slots = fat_directory.encode_folder(entries)
    assert len(slots) == 32 * sum(map(fat_directory.slots_for, names))
    assert list(fat_directory.decode_folder(slots)) == entries


def test_an_alias_is_no_other_files_name():
    names = ["long name.txt", "Longna~1.txt", "longna~2.txt"]
    slots = fat_directory.encode_folder([FolderEntry(name, False, 0, 0) for name in names])
    short_names = [slots[start : start + 11] for start in range(0, len(slots), 32) if slots[start + 11] != 0x0F]
    assert short_names == [b"LONGNA~3TXT", b"LONGNA~4TXT", b"LONGNA~2TXT"]


def test_a_long_name_left_by_another_file_is_not_used():
    slots = fat_directory.encode_folder([FolderEntry("long name.txt", False, 0, 0)])
    renamed = slots.replace(b"LONGNA~1TXT", b"\x05THER   TXT")
    assert [entry.name for entry in fat_directory.decode_folder(renamed)] == ["σTHER.TXT"]


def test_a_name_on_a_damaged_card_cannot_lead_out_of_its_folder():
    slots = fat_directory.encode_folder([FolderEntry(name, False, 0, 0) for name in ["../x", "..", "c:x", "kept"]])
    assert [entry.name for entry in fat_directory.decode_folder(slots)] == ["kept"]


def test_the_bytes_do_not_depend_on_order_or_dates(tmp_path):
    (tmp_path / "main.py").write_bytes(SAMPLE["main.py"])
    os.utime(tmp_path / "main.py", (0, 1e9))
    backwards = dict(reversed(SAMPLE.items())) | {"main.py": tmp_path / "main.py"}
    assert start_of(FatDisk(backwards), clusters=20) == start_of(FatDisk(SAMPLE), clusters=20)


def test_a_folder_may_span_clusters():
    files = {f"photos/picture number {number}.jpg": b"" for number in range(400)} | {"photos/z": b"last"}
    disk = FatDisk(files)
    assert disk.names() == sorted(["photos/", *files])
    assert files_on(disk)["photos/z"] == b"last"


def test_the_pcs_files_are_read_late_and_never_written(tmp_path):
    small, unread = tmp_path / "small", sparse_file(tmp_path / "unread", 50 * CLUSTER)
    small.write_bytes(b"early")
    disk = FatDisk({"small": small, "unread": unread})
    small.write_bytes(b"later")
    unread.unlink()
    patch(disk, first_sector(3), 0, b"w")
    assert disk.changed_files() == {"small": b"water"}
    assert small.read_bytes() == b"later"


def test_a_file_that_goes_or_shrinks_is_named(tmp_path):
    photo = sparse_file(tmp_path / "photo.jpg", 1000)
    disk = FatDisk({"a.jpg": photo})
    os.truncate(photo, 10)
    with pytest.raises(KpukitError, match=r"photo\.jpg got shorter"):
        files_on(disk)
    photo.unlink()
    with pytest.raises(KpukitError, match=r"photo\.jpg is on the SD card and cannot be read"):
        files_on(disk)
    with pytest.raises(KpukitError, match=r"photo\.jpg cannot be put on the SD card"):
        FatDisk({"a.jpg": photo})


@pytest.mark.parametrize("link", [0, 3, 0x0FFFFFF7], ids=["free", "itself", "bad"])
def test_a_file_ends_where_its_chain_is_broken(link):
    disk = FatDisk({"a": b"a" * 3 * CLUSTER})
    patch(disk, TABLE_START, 3 * 4, struct.pack("<I", link))
    assert disk.changed_files() == {"a": b"a" * CLUSTER}


def test_a_folder_inside_itself_is_entered_once():
    disk = FatDisk({"a/b/": b""})
    patch(disk, first_sector(3), 2 * 32 + 26, struct.pack("<H", 3))
    assert disk.names() == ["a/", "a/b/"]


@pytest.mark.parametrize(("free_bytes", "clusters"), [(0, 0), (CLUSTER - 1, 0), (100_000, 3)])
def test_a_nearly_full_card_says_so_in_both_its_tables(free_bytes, clusters):
    disk = FatDisk({"a": b"a"}, free_bytes=free_bytes)
    table = start_of(disk, clusters=2)[TABLE_START * 512 :]
    links = struct.unpack_from(f"<{fat_layout.CLUSTERS.stop}I", table)
    assert links.count(0) == clusters
    assert struct.unpack_from("<I", disk.read(PARTITION_START + 1), 488) == (clusters,)
    assert disk.names() == ["a"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["Main.py", "main.py"], "Main.py and main.py differ only in upper and lower case"),
        (["É/a", "é/b"], "É and é differ only"),
        (["a", "a/b"], "a cannot be both a file and a folder"),
        (["12:30.jpg"], "holds ':'"),
        (["/a"], "is empty"),
        (["../a"], "ends in a dot"),
        (["n" * 256], "longer than 255"),
        (["\udcff"], "holds"),
        ([f"a/{number:0250}" for number in range(3200)], "/sd/a would hold 3,200 names"),
    ],
)
def test_what_fat_cannot_hold_is_refused(paths, message):
    with pytest.raises(KpukitError, match=message):
        FatDisk(dict.fromkeys(paths, b""))


def test_too_much_data_is_refused(tmp_path):
    with pytest.raises(KpukitError, match="4 GiB or more"):
        FatDisk({"a": sparse_file(tmp_path / "huge", 4 << 30)})
    with pytest.raises(KpukitError, match="need 9,216 MiB, and the SD card holds 8,189 MiB"):
        FatDisk(dict.fromkeys("abc", sparse_file(tmp_path / "large", 3 << 30)))


def run(program, *arguments):
    found = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    if not found:
        pytest.skip(f"needs {program}")
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    return subprocess.run([found, *arguments], env=environment, check=True, capture_output=True, text=True).stdout


def save_partition(disk, path):
    start, length = struct.unpack_from("<II", disk.read(0), 454)
    assert start + length == disk.sectors
    path.write_bytes(start_of(disk, clusters=20)[start * 512 :])
    return sparse_file(path, length * 512)


@pytest.mark.parametrize("free_bytes", [None, 100_000])
def test_fsck_finds_nothing_to_say(tmp_path, free_bytes):
    image = save_partition(FatDisk(SAMPLE, free_bytes), tmp_path / "card.img")
    _version, summary = run("fsck.fat", "-n", image).splitlines()
    assert ": 12 files" in summary


def test_mtools_reads_our_card(tmp_path):
    image = save_partition(FatDisk(SAMPLE), tmp_path / "card.img")
    out = tmp_path / "out"
    out.mkdir()
    run("mcopy", "-s", "-i", image, "::*", out)
    copied = {path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert copied == only_files(SAMPLE)
    assert (out / "empty").is_dir()


def test_we_read_what_mtools_wrote(tmp_path):
    disk = FatDisk(SAMPLE)
    image = save_partition(disk, tmp_path / "card.img")
    content = random.Random(1).randbytes(CLUSTER + 9)
    (tmp_path / "new").write_bytes(content)
    run("mmd", "-i", image, "::New folder")
    for path in ["main.py", "New folder/相片 of a dog.jpg", "empty/LOG.csv"]:
        run("mcopy", "-o", "-i", image, tmp_path / "new", f"::{path}")
    run("mren", "-i", image, "::Mixed.Txt", "::RENAMED.TXT")
    run("mdel", "-i", image, "::a long name with.two dots.jpeg")
    with image.open("rb") as file:
        write_differences(disk, disk.read(0).ljust(PARTITION_START * 512, b"\0") + file.read(3 << 20))
    assert disk.changed_files() == {
        "main.py": content,
        "New folder/相片 of a dog.jpg": content,
        "empty/LOG.csv": content,
        "RENAMED.TXT": b"case",
    }
    assert not {"Mixed.Txt", "a long name with.two dots.jpeg"} & set(disk.names())
