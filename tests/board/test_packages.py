import io
import json
import re
import struct
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import BLOCK, FILES, FIRMWARE, FLASH_SIZE, MODEL_ADDRESS, MODELS
from kpukit.device.kfpkg import Entry, check_fit, pack_model, read_package, wrap, write_package
from kpukit.device.packing import entries_to_flash
from support.models import classifier, detector

IMAGE = b"\x21\xa8\xef\xbe\xad\xde" + bytes(100)
MODEL = detector()
entries = st.builds(
    Entry, st.text(max_size=9), st.integers(0, 40).map(lambda n: n * BLOCK), st.binary(min_size=1), st.booleans()
)


def zipped(listing, **members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in ({"flash-list.json": listing} if listing else {}).items() | members.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_the_areas_fill_the_flash():
    assert (FIRMWARE.start, FIRMWARE.stop, MODELS.stop, FILES.stop) == (0, 0x300000, FILES.start, FLASH_SIZE)


@given(st.lists(entries, min_size=1, max_size=4, unique_by=lambda entry: entry.address))
def test_a_package_reads_back_here_and_as_kflash_reads_it(written):
    package = write_package(written)
    facts = [(entry.address, entry.data, entry.wrapped) for entry in written]
    assert [(entry.address, entry.data, entry.wrapped) for entry in read_package(package)] == facts
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        rows = json.loads(re.sub(r'"address": (.*),', r'"address": "\1",', archive.read("flash-list.json").decode()))
        assert [(int(r["address"], 0), archive.read(r["bin"]), r["sha256Prefix"]) for r in rows["files"]] == facts


@given(st.data())
def test_a_damaged_package_is_refused_or_unchanged(data):
    package = bytearray(pack_model(b"some model" * 9))
    package[data.draw(st.integers(0, len(package) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        (entry,) = read_package(bytes(package))
    except KpukitError as error:
        assert "not a usable .kfpkg" in str(error)
    else:
        assert (entry.address, entry.data) == (MODEL_ADDRESS, b"some model" * 9)


@pytest.mark.parametrize("address", ["0x00300000", "3145728", '"0x300000"'])
def test_lists_as_people_write_them(address):
    listing = f'\ufeff{{"files":[{{"bin":"m",\r\n"sha256Prefix":false,"address" : {address}}}]}}'
    assert read_package(zipped(listing, m=b"x")) == [Entry("m", MODEL_ADDRESS, b"x")]


@pytest.mark.parametrize(
    ("package", "words"),
    [
        (b"", "not a zip"),
        (zipped(None, m=b"x"), "holds no flash-list.json"),
        (zipped("[" * 50_000), "not a usable"),
        (zipped('{"files": []}'), "1 to 256"),
        (zipped('{"files": [{"address": 0, "bin": "m"}]}', m=b"x"), "sha256Prefix"),
        (zipped('{"files": [{"address": 0, "bin": "gone", "sha256Prefix": true}]}'), "holds no gone"),
        (zipped('{"files": [{"address": 0, "bin": "m", "sha256Prefix": true}]}', m=bytes(17 << 20)), "too large"),
    ],
    ids=range(7),
)
def test_unusable_packages(package, words):
    with pytest.raises(KpukitError, match=words):
        read_package(package)


def test_the_wrapping_of_firmware_counts_towards_an_overlap():
    check_fit([Entry("a", 0, bytes(BLOCK - 37), wrapped=True), Entry("b", BLOCK, b"x")])
    with pytest.raises(KpukitError, match="overlap"):
        check_fit([Entry("a", 0, bytes(BLOCK - 36), wrapped=True), Entry("b", BLOCK, b"x")])


@pytest.fixture
def files(tmp_path):
    contents = {"a.kmodel": MODEL, "b.kmodel": classifier(), "maixpy.bin": IMAGE, "big.bin": IMAGE * 30_000}
    contents |= {"backup.bin": wrap(IMAGE) + b"\xff" * 99, "noise.dat": bytes(range(256))}
    contents |= {f"v{n}.kmodel": b"LDMK" + struct.pack("<I", n) + bytes(99) for n in (4, 5)}
    contents |= {"model.bin": MODEL, "notes.txt": b"hello", "a.elf": b"\x7fELF" + IMAGE, "a.ZIP": pack_model(MODEL)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)


def test_pack_with_firmware_and_a_second_model(run_cli, files, tmp_path):
    result = run_cli("pack", "a.kmodel", "--add", "b.kmodel@0x500000", "--firmware", "maixpy.bin", "--out", "x.kfpkg")
    assert result.exit_code == 0
    packed = [(e.address, e.data, e.wrapped) for e in read_package((tmp_path / "x.kfpkg").read_bytes())]
    assert packed == [(0, IMAGE, True), (0x300000, MODEL, False), (0x500000, classifier(), False)]


def test_pack_from_python_takes_loaded_models_and_names_its_own_arguments(files, tmp_path):
    package = kpukit.pack(kpukit.load("a.kmodel"), "x.kfpkg", add=[("b.kmodel", 0x500000)])
    assert [(file.address, file.size) for file in package.files] == [
        (0x300000, len(MODEL)),
        (0x500000, len(classifier())),
    ]
    assert [entry.data for entry in read_package(package.path.read_bytes())] == [MODEL, classifier()]
    with pytest.raises(KpukitError, match="already exists"):
        kpukit.pack(kpukit.load("b.kmodel"), "x.kfpkg")
    with pytest.raises(KpukitError, match=r'`out="x\.kfpkg"`'):
        kpukit.pack("a.kmodel", "x.zip")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.kmodel --add b.kmodel@0x300000", "overlap"),
        ("a.kmodel --address 0", "firmware area"),
        ("a.kmodel --address 0xD00000", "file-system area"),
        ("a.kmodel --address 0x301000", "misaligned"),
        ("a.kmodel --address 0x1000000", "outside"),
        ("a.kmodel --address three", "not an address"),
        ("a.kmodel --add b.kmodel", "has no address"),
        ("v4.kmodel", "kmodel v4"),
        ("a.kmodel --add v5.kmodel@0x500000", "kmodel v5"),
        ("a.kmodel --firmware b.kmodel", "is a kmodel, not a firmware"),
        ("a.kmodel --firmware big.bin", "larger than the firmware area"),
        ("a.kmodel --out x.KFPKG", "Use --out x.kfpkg."),
    ],
)
def test_pack_refuses(run_cli, files, tmp_path, arguments, words):
    result = run_cli("pack", "--out", "x.kfpkg", *arguments.split())
    assert result.exit_code != 0
    assert words in result.stderr
    assert not list(tmp_path.glob("x.*"))


@pytest.mark.parametrize(
    ("name", "options", "address", "wrapped"),
    [
        ("a.kmodel", {}, MODEL_ADDRESS, False),
        ("model.bin", {}, MODEL_ADDRESS, False),
        ("a.ZIP", {}, MODEL_ADDRESS, False),
        ("v4.kmodel", {"force": True}, MODEL_ADDRESS, False),
        ("notes.txt", {"address": 0x400000}, 0x400000, False),
        ("maixpy.bin", {}, 0, True),
    ],
)
def test_content_decides_where_a_file_is_flashed(files, name, options, address, wrapped):
    assert [(entry.address, entry.wrapped) for entry in entries_to_flash(name, **options)] == [(address, wrapped)]


def test_a_copy_of_flash_is_not_wrapped_a_second_time(files):
    assert [entry.stored for entry in entries_to_flash("backup.bin")] == [wrap(IMAGE)]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.kmodel", {"address": 0, "force": True}, "firmware area"),
        ("model.bin", {"address": 0}, "firmware area"),
        ("notes.txt", {}, "is text, not a firmware image.*give `address`"),
        ("notes.txt", {"force": True}, "is text, not a firmware image"),
        ("noise.dat", {"force": True}, "not a .kfpkg, a kmodel or a K210 firmware"),
        ("a.elf", {"force": True}, "ELF"),
        ("a.ZIP", {"address": 0x500000}, "its own addresses"),
        ("absent.kfpkg", {}, "does not exist"),
        ("absent.bin", {}, "no file absent.bin"),
    ],
)
def test_files_that_are_not_flashed(files, name, options, words):
    with pytest.raises(KpukitError, match=words):
        entries_to_flash(name, **options)


@pytest.mark.parametrize(
    ("entry", "words", "can_be_forced"),
    [
        (Entry("m", 0, MODEL), "as if it were firmware", False),
        (Entry("m", MODEL_ADDRESS, MODEL, wrapped=True), "as if it were firmware", False),
        (Entry("m", MODEL_ADDRESS + 1, MODEL), "misaligned", False),
        (Entry("m", 0x200000, MODEL), "firmware area", True),
        (Entry("spiffs.img", FILES.start, b"x"), "replace all your files", True),
    ],
    ids=range(5),
)
def test_harmful_packages_of_others(tmp_path, entry, words, can_be_forced):
    (path := tmp_path / "theirs.kfpkg").write_bytes(write_package([entry]))
    with pytest.raises(KpukitError, match=words):
        entries_to_flash(path, force=not can_be_forced)
    if can_be_forced:
        assert entries_to_flash(path, force=True)[0].data == entry.data
