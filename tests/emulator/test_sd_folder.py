"""Listing a folder of the PC's for the SD card."""

import os
import sys

import pytest

from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.drives import Drives
from kpukit.virtual.parts import sd_folder
from kpukit.virtual.parts.fat import FatDisk
from kpukit.virtual.parts.fat_layout import ROOT_CLUSTER, SECTOR, first_sector
from kpukit.virtual.parts.sd_folder import list_folder


def make(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if path.endswith("/"):
            (folder / path).mkdir()
        else:
            (folder / path).write_text(path)


def test_a_folder_becomes_a_card_with_its_empty_folders(tmp_path):
    make(tmp_path, "main.py", "lib/a.py", "photos/")
    listing = list_folder(tmp_path)
    assert listing == {"lib/": b"", "lib/a.py": tmp_path / "lib/a.py", "main.py": tmp_path / "main.py", "photos/": b""}
    disk = FatDisk(listing | {"lib/extra.py": b"extra"})
    assert disk.names() == ["lib/", "lib/a.py", "lib/extra.py", "main.py", "photos/"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and a named pipe")
def test_links_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path, "card/a/file", "elsewhere/model")
    links = {
        "card/models": "../elsewhere",
        "card/copy": "a/file",
        "card/a/up": "..",
        "card/above": "..",
        "elsewhere/back": "../card",
        "card/broken": "nowhere",
        "card/itself": "itself",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    os.mkfifo(tmp_path / "card/pipe")
    assert list(list_folder(tmp_path / "card")) == ["a/", "a/file", "copy", "models/", "models/model"]


def test_skipped_folders_are_not_entered(tmp_path):
    make(tmp_path, ".git/" + "deep/" * 20, "main.py")
    assert list(list_folder(tmp_path, skip=lambda name: name.startswith("."))) == ["main.py"]


@pytest.mark.skipif(sys.platform == "win32", reason="its disks cannot hold them either")
def test_names_that_no_card_can_hold_are_left_out_with_one_warning(tmp_path):
    make(tmp_path, "a.jpg", "a.jpg:Zone.Identifier", "what?/b.jpg")
    warnings = []
    reporter = Reporter()
    reporter.warn = warnings.append
    assert list(list_folder(tmp_path, reporter)) == ["a.jpg"]
    assert warnings == [
        "Left 'a.jpg:Zone.Identifier' and 1 more off the SD card, which cannot store a name that holds ':'."
    ]


def test_the_limit_of_levels(tmp_path):
    make(tmp_path, "a/" * 16 + "file")
    assert "a/" * 16 + "file" in list_folder(tmp_path)
    make(tmp_path, "a/" * 17)
    with pytest.raises(KpukitError, match="more than 16 levels of folders"):
        list_folder(tmp_path)


def test_the_limit_of_names(tmp_path, monkeypatch):
    monkeypatch.setattr(sd_folder, "MAX_NAMES", 3)
    make(tmp_path, "a/b", "c")
    assert len(list_folder(tmp_path)) == 3
    make(tmp_path, "d")
    with pytest.raises(KpukitError, match="more than 3 files and folders"):
        list_folder(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows would write all of a huge empty file")
def test_the_limit_of_size(tmp_path):
    make(tmp_path, "video")
    os.truncate(tmp_path / "video", 8 << 30)
    with pytest.raises(KpukitError, match="more than 8,189 MiB of files"):
        list_folder(tmp_path)


@pytest.mark.parametrize("name", ["missing", "file"])
def test_what_is_not_a_folder_is_refused(tmp_path, name):
    make(tmp_path, "file")
    with pytest.raises(KpukitError, match=f"{name} cannot be read.*Give the folder"):
        list_folder(tmp_path / name)


def test_a_card_with_many_files_is_not_read_back_after_each_frames_write(tmp_path):
    make(tmp_path, *(f"{number}.jpg" for number in range(200)))
    board = SimulatedBoard()
    board.mount("/sd", tmp_path)
    drives = Drives(board)
    first_file = first_sector(ROOT_CLUSTER + 1)
    for _ in range(10):
        drives.write(first_file, b"x" * SECTOR)
        board.clock.spend(1 / 30)
    assert board.files == {}
    board.clock.spend(0.1)
    assert board.files == {"/sd/0.jpg": b"xxxxx"}
