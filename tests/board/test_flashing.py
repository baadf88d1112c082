"""Real kflash and real pyserial, against the virtual board's ROM."""

import json
import subprocess
import sys
import zipfile

import pytest

import kpukit
from kpukit.board import flashing, repl
from kpukit.board.flashing import write_flash
from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import BLOCK, MODEL_ADDRESS
from kpukit.device.kfpkg import Entry, write_package
from kpukit.device.releases import DOWNLOADS
from kpukit.virtual.maixduino import maixpy_image
from support.board import USER_FILES, Notes, virtual_board

DATA = Entry("data", MODEL_ADDRESS, bytes(range(256)) * 600)  # three chunks, with bytes that SLIP must escape
HASTY_FAST, HASTY_SLOW = flashing.Attempt(1_500_000, 1.5, slow_rom=False), flashing.Attempt(115_200, 1.5)
# kflash as its own command runs it. A pty has no reset lines, and setting them would fail.
STOCK_KFLASH = "import kflash, serial; serial.Serial.setDTR = serial.Serial.setRTS = lambda *_: None; kflash.main()"


def with_entry(flash_before, address, data):
    return flash_before[:address] + data + flash_before[address + len(data) :]


def test_the_stock_face_package_lands_byte_for_byte(run_cli, shared):
    package = shared / "kmodels" / "face_model_at_0x300000.kfpkg"
    with zipfile.ZipFile(package) as archive:
        face = archive.read("facedetect.kmodel")
    with virtual_board(files=USER_FILES) as virtual:
        for address in (0x2FF000, 0x35F000):  # the sectors on either side
            virtual.board.write_flash(address, b"neighbour" * 400)
        before = bytes(virtual.board.flash)
        assert "would destroy the data at 0x35F000" in run_cli("flash", package, "--port", virtual.port).stderr
        result = run_cli("flash", package, "--port", virtual.port, "--json", "--overwrite")
    assert json.loads(result.stdout)["verified"]
    assert virtual.board.flash == with_entry(before, 0x300000, face)
    assert virtual.board.files == USER_FILES


def test_a_bare_model_goes_to_its_place_over_the_socket(run_cli, model):
    with virtual_board() as virtual:
        before = bytes(virtual.board.flash)
        assert run_cli("flash", model, "--port", virtual.cable.url).exit_code == 0
    assert virtual.board.flash == with_entry(before, MODEL_ADDRESS, model.read_bytes())


def test_a_loaded_model_is_flashed_from_python(model):
    loaded = kpukit.load(model)
    with virtual_board() as virtual:
        result = kpukit.flash(loaded, virtual.port, address=0x500000)
    assert result.files == (kpukit.FlashFile("squares.kmodel", 0x500000, model.stat().st_size),)
    assert repr(result) == "<FlashResult: 1 file, verified>"
    assert virtual.board.flash.startswith(model.read_bytes(), 0x500000)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
@pytest.mark.parametrize("faults", [[], ["write-checksum:2"]])
def test_stock_kflash_takes_our_package_and_claims_success_even_if_it_skipped_a_chunk(tmp_path, faults):
    (tmp_path / "x.kfpkg").write_bytes(write_package([DATA]))
    with virtual_board(faults=faults) as virtual:
        options = ["-p", virtual.port, "-B", "maixduino", "x.kfpkg"]
        subprocess.run([sys.executable, "-c", STOCK_KFLASH, *options], check=True, capture_output=True, timeout=60)
    expected = with_entry(DATA.data, BLOCK, b"\xff" * BLOCK) if faults else DATA.data
    assert virtual.board.flash.startswith(expected, MODEL_ADDRESS)


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("write-checksum:2", "a chunk was damaged"),
        ("stub-error:5", "stub was damaged"),
        ("write-silence:2", "no progress"),
        ("write-busy:2", "no progress"),
        ("write-error:2", None),  # kflash itself gets this one right
        ("bad-flash:2", "does not hold what was sent"),
        ("fast-baud", "115,200 baud"),
    ],
)
def test_a_passing_fault_is_overcome(monkeypatch, fault, warning):
    monkeypatch.setattr(flashing, "ATTEMPTS", (HASTY_FAST, flashing.ATTEMPTS[-1]))
    notes = Notes()
    with virtual_board(faults=[fault]) as virtual:
        before = bytes(virtual.board.flash)
        assert write_flash([DATA], virtual.port, notes)
    assert virtual.faults.struck
    assert virtual.board.flash == with_entry(before, MODEL_ADDRESS, DATA.data)
    if warning:
        assert warning in notes
    else:
        assert not notes.lines


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("write-checksum", "a chunk was damaged"),
        ("stub-error", "stub was damaged"),
        ("write-silence", "no progress"),
        ("write-busy", "no progress"),
        ("write-error", "Flashing failed"),
        ("bad-flash", "does not hold what was sent"),
        ("no-board", "No K210 answers"),
        ("wrong-port", "is the K210's port"),
        ("unplug:90000", "Lost the connection"),
    ],
)
def test_a_lasting_fault_is_a_clear_failure(monkeypatch, fault, words):
    monkeypatch.setattr(flashing, "ATTEMPTS", (HASTY_FAST, HASTY_SLOW))
    with virtual_board(faults=[fault], files=USER_FILES) as virtual:
        monkeypatch.setattr("kpukit.virtual.cable._UNPLUGGED_SECONDS", 60)
        before = virtual.board.flash[:MODEL_ADDRESS]
        with pytest.raises(KpukitError, match=words):
            write_flash([DATA], virtual.port)
    assert virtual.board.flash[:MODEL_ADDRESS] == before
    assert virtual.board.files == USER_FILES


def test_a_cable_pulled_from_a_socket_is_named(monkeypatch):
    monkeypatch.setattr("kpukit.virtual.cable._UNPLUGGED_SECONDS", 60)
    with virtual_board(faults=["unplug:90000"]) as virtual, pytest.raises(KpukitError, match="Lost the connection"):
        write_flash([DATA], virtual.url)


def test_a_board_without_maixpy_is_told_what_to_flash_and_that_mends_it(run_cli, monkeypatch, model, tmp_path):
    with virtual_board(has_maixpy=False) as virtual:
        with monkeypatch.context() as patch:
            patch.setattr(repl, "PROMPT_SECONDS", 0.1)
            advice = run_cli("deploy", model, "--port", virtual.port).stderr
            assert not write_flash([DATA], virtual.port)  # written, but there is nothing to read it back
        (command,) = [line.split()[1:] for line in advice.splitlines() if line.startswith("  kpukit flash")]
        assert command[1] in DOWNLOADS
        downloaded = tmp_path / "maixpy.bin"
        downloaded.write_bytes(maixpy_image((0, 6, 2)))
        monkeypatch.setattr("kpukit.device.images.fetch_build", lambda build, reporter: downloaded)
        assert "Read back and found correct" in run_cli(*command).stdout
    assert virtual.board.version == (0, 6, 2)
    assert virtual.board.flash.startswith(DATA.data, MODEL_ADDRESS)
