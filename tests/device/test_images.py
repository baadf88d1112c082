"""Finding a firmware image in the files that people have, and downloading one from a server on this computer."""

import gzip
import hashlib
import io
import os
import struct
import zipfile
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.core import downloads
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device.flashmap import FLASH_SIZE, MODEL_ADDRESS
from kpukit.device.images import FirmwareImage, read_image, stored_image
from kpukit.device.kfpkg import Entry, pack_model, wrap, write_package
from kpukit.device.releases import DOWNLOADS
from support.board import Notes
from support.images import SDK_START, publish, stand_in
from support.models import detector
from support.server import mirror

IMAGE = stand_in()
MODEL = detector()
ESP32 = bytes.fromhex("e9 05 02 20 8c 10 08 40 ee 00 00 00") + bytes(99)
MINIMUM_FILE = "maixpy_v0.6.2_84_g8fcd84a58_minimum.bin"


def by_kflash(image, flags):
    headed = bytes([flags]) + struct.pack("<I", len(image)) + image
    return headed + hashlib.sha256(headed).digest()


def whole_flash(model=b""):
    return (by_kflash(IMAGE, 2).ljust(MODEL_ADDRESS, b"\xff") + model).ljust(FLASH_SIZE, b"\xff")


def plain_zip():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("maixpy.bin", IMAGE)
    return content.getvalue()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mirror(monkeypatch, tmp_path / "cache", IMAGE) as server:
        yield server


FORMS = {
    "raw": (lambda: IMAGE, False),
    "wrapped": (lambda: by_kflash(IMAGE, 2), False),
    "wrapped by the older kflash": (lambda: by_kflash(IMAGE, 0).ljust(1 << 16, b"\0"), False),
    "whole flash": (whole_flash, False),
    "whole flash with a model": (lambda: whole_flash(MODEL), True),
    "package": (lambda: write_package([Entry("m", MODEL_ADDRESS, MODEL), Entry("f", 0, IMAGE, True)]), True),
    "package of a flash's start": (lambda: write_package([Entry("f", 0, by_kflash(IMAGE, 0))]), False),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_raw_image(tmp_path, form):
    make, has_more = FORMS[form]
    (tmp_path / "固件 1.BIN").write_bytes(make())
    notes = Notes()
    assert read_image("固件 1.BIN", notes) == FirmwareImage("固件 1.BIN", IMAGE)
    assert ("Only the firmware is taken" in notes) == has_more
    assert read_image(make()).data == IMAGE


@pytest.mark.parametrize(
    ("data", "family", "version"),
    [
        (IMAGE, "MaixPy", "v0.6.2-84-g8fcd84a58"),
        (stand_in(banner=b"[CanMV]\0[MaixPy]\0MicroPython 3f1c2ab-dirty on 2024-01-02;"), "CanMV", "3f1c2ab-dirty"),
        (stand_in(banner=b"Out of normal MicroPython Heap\0MaixPy\0"), "MaixPy", None),
        (stand_in(banner=b"Hello from C\n\0"), None, None),
        (bytes.fromhex("97020000 67800201"), None, None),  # with no SDK, as Rust and Linux start
        (bytes.fromhex("01a0"), None, None),  # one jump
    ],
    ids=range(6),
)
def test_any_program_is_accepted_and_named_if_it_names_itself(data, family, version):
    image = read_image(data)
    assert (image.data, image.family, image.version) == (data, family, version)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"\x7fELF\x02\x01" + IMAGE, "an ELF file.*objcopy"),
        (MODEL, "a kmodel"),
        (b"LDMK\x04\0\0\0", "a kmodel"),
        (pack_model(MODEL), "nothing at address 0"),
        (write_package([Entry("m", 0, MODEL, wrapped=True)]), "a kmodel"),
        (write_package([Entry("f", 0, IMAGE, wrapped=True)])[:-99], "not a usable .kfpkg"),
        (plain_zip(), "an archive.*Unpack"),
        (gzip.compress(IMAGE), "an archive"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:edbd\nsize 2115264\n", "Git LFS pointer.*raw file"),
        (b"\n\n<!DOCTYPE html>\n<title>MaixPy</title>", "a web page"),
        (b'{"code":-1,"msg":"This is a large file"}', "is text"),
        ("# MaixPy 摄像头\nimport sensor\n".encode("gbk"), "is text"),
        (ESP32, "ESP32"),
        (b"\xff" * 4096 + ESP32, "ESP32"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", "a picture"),
        (b"\xff" * 9999, "blank"),
        (by_kflash(IMAGE[::-1], 3), "encrypted with AES"),
        (by_kflash(IMAGE, 2)[:9999], "cut short or damaged"),
        (SDK_START.ljust(7 << 20, b"\0"), "larger than the K210's 6 MiB"),
    ],
    ids=range(20),
)
def test_what_is_no_image_is_named(tmp_path, content, words):
    (tmp_path / "maixpy.bin").write_bytes(content)
    with pytest.raises(KpukitError, match=f"^maixpy.bin .*{words}"):
        read_image("maixpy.bin")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent.bin", "no file absent.bin"),
        ("minimal", "does not exist.*standard, .*minimum"),
        (".", "is a folder"),
        ("disk.img", "larger than the board's 16 MiB"),
        ("minimum_with_kmodel_v4_support", "no checksum.*_minimum_with_kmodel_v4_support.bin from https://dl"),
    ],
)
def test_a_name_that_gives_no_image(tmp_path, server, name, words):
    with (tmp_path / "disk.img").open("wb") as file:
        file.truncate(FLASH_SIZE + 1)
    with pytest.raises(KpukitError, match=words):
        read_image(name)
    assert not server.requests


@given(st.binary(min_size=1), st.binary(), st.data())
def test_flash_gives_its_image_only_if_no_bit_of_it_has_changed(image, rest, data):
    stored = wrap(image)
    assert stored == by_kflash(image, 2)
    flash = bytearray(stored + rest)
    assert stored_image(flash) == image
    assert stored_image(flash[: data.draw(st.integers(0, len(stored) - 1))]) is None
    flash[data.draw(st.integers(0, len(stored) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert stored_image(flash) is None


def test_erased_or_encrypted_flash_starts_nothing():
    assert stored_image(b"\xff" * 9999) is None
    assert stored_image(by_kflash(IMAGE, 3)) is None


def test_real_images_are_named_and_match_the_list_of_downloads(shared):
    images = {path.name: read_image(path) for path in (shared / "firmware").glob("*.bin")}
    assert str(images["canmv_yahboom_v2.0.5.bin"]) == "CanMV v2.0.5-4-gc9c6501"
    assert str(images["maixpy_v0.5.0_9.bin"]) == "MaixPy v0.5.0-9-g8eba07d"
    for build in DOWNLOADS.keys() - {"with_lvgl"}:
        download = DOWNLOADS[build]
        image = images[download.name.replace("_g8fcd84a58", "")]
        assert (image.sha256, len(image.data)) == (download.sha256, download.size)


class Tasks(Reporter):
    def __init__(self):
        self.started, self.done = [], []

    @contextmanager
    def task(self, title, total=None):
        self.started.append((title, total))
        yield self.done.append


def test_a_build_is_downloaded_once_with_its_size_and_progress(server, monkeypatch):
    server.content = stand_in(700_000)
    publish(monkeypatch, "minimum", server.content)
    tasks = Tasks()
    assert read_image("minimum", tasks) == read_image("minimum", tasks) == FirmwareImage(MINIMUM_FILE, server.content)
    assert server.requests == [f"/mirror/{MINIMUM_FILE}"]
    assert tasks.started == [("Downloading MaixPy's minimum build (0.7 MB)", 700_000)]
    assert tasks.done[0] < tasks.done[-1] == 700_000


def test_a_damaged_file_in_the_cache_is_downloaded_again(tmp_path, monkeypatch):
    publish(monkeypatch, "minimum", IMAGE)
    read_image("minimum")
    (tmp_path / "cache" / "firmware" / MINIMUM_FILE).write_bytes(IMAGE[:-1])
    assert read_image("minimum").data == IMAGE


def test_a_file_with_the_name_of_a_build_comes_first(tmp_path, server):
    (tmp_path / "standard").write_bytes(stand_in(999))
    assert (read_image("standard").data, server.requests) == (stand_in(999), [])


def test_with_no_mirror_the_address_is_sipeeds(monkeypatch):
    monkeypatch.delenv("KPUKIT_MIRROR")
    release = "maixpy_v0.6.2_84_g8fcd84a58"
    expected = f"https://dl.sipeed.com/fileList/MAIX/MaixPy/release/master/{release}/{release}.bin"
    assert DOWNLOADS["standard"].source == expected


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"status": 404}, "404"),
        ({"status": None}, "timed out"),
        ({"content": b"<html>Please log in."}, "fails its checksum"),
        ({"content": IMAGE + b"\0"}, "fails its checksum"),
        ({"content": IMAGE[:999], "promised_length": len(IMAGE)}, "999 bytes read"),
    ],
    ids=range(5),
)
def test_a_failed_download_names_the_address_and_the_other_ways(server, tmp_path, monkeypatch, answer, words):
    publish(monkeypatch, "minimum", IMAGE)
    vars(server).update(answer)
    if server.status is None:
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(KpukitError, match=f"{server.url}/{MINIMUM_FILE} .*{words}.*browser.*kpukit get-firmware"):
        read_image("minimum")
    assert os.listdir(tmp_path / "cache" / "firmware") == []
