"""Saving a firmware image from the virtual board, or from a server on this computer, and flashing it."""

import hashlib
import json
from pathlib import Path

import pytest

import kpukit
from kpukit.board import imaging
from kpukit.board.link import Link
from kpukit.board.repl import NoValidReply
from kpukit.core.errors import KpukitError
from kpukit.device.images import stored_image
from kpukit.device.kfpkg import read_package, wrap
from kpukit.virtual.maixduino import VirtualBoard
from kpukit.virtual.maixpy.board import Board
from support.board import Notes, virtual_board
from support.images import publish, stand_in
from support.server import mirror

IMAGE = stand_in(50_001)
STANDARD_BYTES = 2_115_264


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("kpukit.virtual.maixduino.find_spec", lambda name: None)  # no chip can run these images
    publish(monkeypatch, "minimum", IMAGE)
    with mirror(monkeypatch, tmp_path / "cache", IMAGE) as server:
        yield server


def board_with(image):
    virtual = virtual_board()
    virtual.board.write_flash(0, wrap(image))
    return virtual


@pytest.fixture
def bauds(monkeypatch):
    """Each speed to which the PC sets its end of the line."""
    chosen = []
    set_baud = Link.set_baud
    monkeypatch.setattr(Link, "set_baud", lambda link, baud: (chosen.append(baud), set_baud(link, baud)))
    return chosen


def test_an_image_of_real_size_is_copied_and_the_board_goes_on_with_its_script(run_cli, bauds):
    image = stand_in(STANDARD_BYTES)
    sha256 = hashlib.sha256(image).hexdigest()
    script = b"import time\nwhile True:\n  print('mine')\n  time.sleep_ms(20)\n"
    board = Board()  # not at its own pace, which would take 40 seconds
    board.store("/flash/main.py", script)
    board.write_flash(0, wrap(image))
    with VirtualBoard(board, list, None) as virtual:
        before = bytes(virtual.board.flash)
        saved = json.loads(run_cli("get-firmware", "--port", virtual.port, "--json").stdout)
        link = Link(virtual.port)
        assert link.read_until(b"mine", 10).endswith(b"mine")
        link.close()
    assert saved == {
        "file": f"maixpy_v0.6.2-84-g8fcd84a58_{sha256[:8]}.bin",
        "family": "MaixPy",
        "version": "v0.6.2-84-g8fcd84a58",
        "bytes": STANDARD_BYTES,
        "sha256": sha256,
    }
    assert Path(saved["file"]).read_bytes() == image
    assert (virtual.board.flash == before, virtual.board.files) == (True, {"/flash/main.py": script})
    assert bauds == [115_200, 750_000, 115_200]


def test_a_copy_can_be_flashed_to_another_board(run_cli):
    with board_with(IMAGE) as first:
        saved = kpukit.get_firmware(port=first.port, out="mine.bin")
    with virtual_board() as second:
        assert kpukit.flash(saved.path, second.port).verified
    assert stored_image(second.board.flash) == IMAGE


def test_a_line_that_fails_half_way_is_slowed_and_no_piece_is_read_twice(monkeypatch, bauds):
    read_piece, offsets = imaging._read_piece, []

    def fail_when_fast(repl, offset):
        if offset and len(offsets) == 2 and bauds[-1] == 750_000:
            raise NoValidReply("the port")
        offsets.append(offset)
        return read_piece(repl, offset)

    monkeypatch.setattr(imaging, "_read_piece", fail_when_fast)
    image, notes = stand_in(3 * imaging.PIECE_BYTES), Notes()
    with board_with(image) as virtual:
        assert kpukit.get_firmware(port=virtual.port, reporter=notes).path.read_bytes() == image
    assert offsets == [number * imaging.PIECE_BYTES for number in range(4)]
    assert "Going on at 115,200" in notes


@pytest.mark.parametrize(
    ("flash", "words"),
    [
        (wrap(IMAGE)[:-1] + b"?", "does not match the SHA-256"),
        (wrap(IMAGE, flags=3), "encrypted with AES"),
        (b"\xff", "does not start with an image"),
    ],
    ids=range(3),
)
def test_flash_that_gives_no_sound_image_saves_nothing(monkeypatch, tmp_path, flash, words):
    flash = flash.ljust(2 * len(IMAGE), b"\xff")
    monkeypatch.setattr(imaging, "_read_piece", lambda repl, offset: flash[offset : offset + imaging.PIECE_BYTES])
    with virtual_board() as virtual, pytest.raises(KpukitError, match=f"{words}.*standard"):
        kpukit.get_firmware(port=virtual.port)
    assert not list(tmp_path.glob("*.bin"))


def test_a_maixpy_that_cannot_read_flash_is_named(run_cli):
    with virtual_board(version=(0, 5, 0)) as virtual:
        assert "too old to read its own flash" in run_cli("get-firmware", "--port", virtual.port).stderr


def test_a_build_is_saved_under_its_own_name_again_and_again(run_cli, monkeypatch, server):
    monkeypatch.setenv("KPUKIT_PORT", "of-no-use-here")
    for _ in range(2):
        assert "Saved MaixPy v0.6.2-84-g8fcd84a58 as maixpy_v0.6.2_84" in run_cli("get-firmware", "minimum").stdout
    assert Path("maixpy_v0.6.2_84_g8fcd84a58_minimum.bin").read_bytes() == IMAGE
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("minimum --out mine.bin", "--overwrite"),
        ("--out mine.bin", "--overwrite"),
        ("minimum --out x.kfpkg", "ends in .bin"),
        ("minimum --port COM3", "either the name or --port"),
        ("mine.bin", "not one of Sipeed's builds"),
    ],
)
def test_refusals_leave_the_users_file_alone(run_cli, arguments, words):
    Path("mine.bin").write_bytes(b"my only copy")
    result = run_cli("get-firmware", *arguments.split())
    assert (result.exit_code, words in result.stderr) == (1, True)
    assert Path("mine.bin").read_bytes() == b"my only copy"


def test_overwrite_replaces_a_file():
    Path("mine.bin").write_bytes(b"old")
    assert kpukit.get_firmware("minimum", "mine.bin", overwrite=True).path.read_bytes() == IMAGE


def test_flash_and_pack_take_the_name_of_a_build(run_cli, model):
    with virtual_board() as virtual:
        assert "Read back and found correct" in run_cli("flash", "minimum", "--port", virtual.port).stdout
    assert stored_image(virtual.board.flash) == IMAGE
    assert "Leave out --address" in run_cli("flash", "minimum", "--address", "0x500000").stderr
    run_cli("pack", model, "--firmware", "minimum", "--out", "all.kfpkg")
    assert read_package(Path("all.kfpkg").read_bytes())[0].stored == wrap(IMAGE)
