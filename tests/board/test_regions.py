"""A write to flash destroys only what it replaces."""

import pytest

from kpukit.board.regions import check_room, find_regions
from kpukit.board.repl import open_repl
from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import BLOCK, MODEL_ADDRESS, SECTOR
from kpukit.device.kfpkg import Entry
from support.board import virtual_board
from support.models import classifier, detector

NEXT = MODEL_ADDRESS + 2 * BLOCK  # the `model` fixture reaches into this block
LONG_MODEL = classifier(tuple(f"{number:0400}" for number in range(161)))  # its card takes it past one block


def board_holding(contents):
    virtual = virtual_board()
    for address, content in contents.items():
        virtual.board.write_flash(address, content)
    return virtual


def test_deploy_keeps_a_model_that_flash_put_further_on(run_cli, model, tmp_path):
    (other := tmp_path / "other.kmodel").write_bytes(classifier())
    with virtual_board() as virtual:
        assert run_cli("flash", other, "--address", hex(NEXT), "--port", virtual.port).exit_code == 0
        before = bytes(virtual.board.flash)
        refused = run_cli("deploy", model, "--port", virtual.port)
        assert refused.exit_code == 1 and virtual.board.flash == before
        assert f"destroy the model at 0x320000-0x{NEXT + len(classifier()) - 1:X}" in refused.stderr
        assert "--address 0x330000" in refused.stderr
        assert "is running" in run_cli("deploy", model, "--address", "0x330000", "--port", virtual.port).stdout
        assert virtual.board.flash.startswith(classifier(), NEXT)
        assert run_cli("flash", model, "--overwrite", "--port", virtual.port).exit_code == 0
    assert virtual.board.flash.startswith(model.read_bytes(), MODEL_ADDRESS)


def test_data_that_flash_put_among_leftovers_is_kept(run_cli, model, tmp_path):
    (tmp_path / "table.dat").write_bytes(b"my table")
    with board_holding({MODEL_ADDRESS: detector().ljust(4 * BLOCK, b"x")}) as virtual:
        assert run_cli("flash", "table.dat", "--address", hex(NEXT), "--port", virtual.port).exit_code == 0
        assert "destroy the data at 0x320000-0x320007" in run_cli("flash", model, "--port", virtual.port).stderr
        virtual.board.write_flash(NEXT, b"x" * SECTOR)  # and then the index is out of date
        with open_repl(virtual.port) as repl:
            assert [each.kind for each in find_regions(repl)] == ["model"]


@pytest.mark.parametrize(
    ("contents", "address", "destroyed"),
    [
        ({}, MODEL_ADDRESS, None),
        ({MODEL_ADDRESS: LONG_MODEL.ljust(5 * BLOCK, b"x")}, MODEL_ADDRESS, None),
        ({MODEL_ADDRESS: detector(), NEXT + BLOCK: detector()}, MODEL_ADDRESS, None),
        ({MODEL_ADDRESS: b"x" * BLOCK, MODEL_ADDRESS + BLOCK: b"\3\0\0\0 by chance"}, MODEL_ADDRESS, None),
        ({MODEL_ADDRESS: LONG_MODEL}, MODEL_ADDRESS + BLOCK, "model at 0x300000"),
        ({NEXT + 15 * SECTOR: detector()}, MODEL_ADDRESS, "model at 0x32F000"),
        ({MODEL_ADDRESS: b"x" * 2 * BLOCK, NEXT: b"LDMK\4\0\0\0"}, MODEL_ADDRESS, "model at 0x320000"),
        ({MODEL_ADDRESS: detector(), NEXT: b"an encrypted model"}, MODEL_ADDRESS, "data at 0x320000"),
        ({0x200000: detector()}, 0x1E0000, "model at 0x200000"),
    ],
    ids=["empty", "leftovers", "clear", "no header", "tail", "same block", "v4", "unknown", "in the firmware area"],
)
def test_what_is_in_the_way(contents, address, destroyed):
    entries = [Entry("new", address, bytes(2 * BLOCK + 1))]
    with board_holding(contents) as virtual, open_repl(virtual.port) as repl:
        try:
            check_room(repl, entries)
            refusal = None
        except KpukitError as error:
            refusal = str(error)
    if destroyed:
        assert f"would destroy the {destroyed}-" in refusal
    else:
        assert refusal is None


@pytest.mark.parametrize("flags", [(), ("--force",), ("--force", "--address", "0")])
def test_a_script_is_never_written_over_maixpy(run_cli, tmp_path, flags):
    (tmp_path / "mine.py").write_text("print(1)")
    result = run_cli("flash", "mine.py", *flags)
    assert result.exit_code == 1 and "MaixPy IDE" in result.stderr and "--force" not in result.stderr
