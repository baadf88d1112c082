"""main.py on the simulated board, when something goes wrong or stops it."""

import itertools
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.kmodel.v3 import parse
from kpukit.onboard import protocol
from kpukit.virtual.maixpy.board import Board
from support import models
from support.firmware import commands, heard, run_main, slowly

RED = models.squares(("red", 32, 48))
MODEL = models.detector()
LENGTH = parse(MODEL).length
ROBOT = {"on": (("red", "GO"),), "hold": 1, "pins": (("GO", 21),), "tx_pin": 22}
FRAME_BYTES = 320 * 240 * 5


def changed(at, data=None):
    data = data or bytes([MODEL[at] ^ 1])
    return MODEL[:at] + data + MODEL[at + len(data) :]


def assert_fault(board, code, words):
    faults = heard(board.console, protocol.Fault)
    assert len(faults) > 1 and {fault.code for fault in faults} == {code} and words in faults[0].text
    assert heard(board.uarts[0], protocol.Fault)[0] == faults[0]
    assert faults[0].text in " ".join(" ".join(board.screen.frames[-1].texts).split())
    assert commands(board.console)[-1] == "STOP" and board.pins[21].level == 0 and not board.models


@pytest.mark.parametrize(
    ("board", "code", "words"),
    [
        ({"model": None}, "no-model", "0x300000. Run kpukit deploy"),
        ({"model": b"LDMK\x05\0\0\0" + bytes(100)}, "no-model", "v3"),
        ({"model": MODEL[:LENGTH]}, "no-card", "kpukit card"),
        ({"model": changed(LENGTH - 100)}, "bad-model", "damaged"),
        ({"model": changed(LENGTH + 30)}, "bad-card", "checksum"),
        ({"model": changed(LENGTH + 4, struct.pack("<I", 99))}, "bad-card", "version 99"),
        ({"model": models.detector(("a", "b", "c"))}, "bad-rule", "'red'"),
        ({"model": MODEL, "version": (0, 5, 0)}, "old-maixpy", "v0.5.1"),
        ({"model": MODEL, "camera": None}, "no-camera", "ribbon"),
    ],
)
def test_a_fault_gives_its_fix_on_the_lcd_and_both_ports_and_stops_the_robot(board, code, words):
    board = Board([RED], **board)
    run_main(board, seconds=3, **ROBOT)
    assert_fault(board, code, words)


@settings(max_examples=20)
@given(st.integers(0, 80) | st.integers(0, len(MODEL) - 1), st.booleans())
def test_no_damage_to_a_file_on_the_sd_card_goes_unseen(at, cut):
    board = Board([RED], sd=True)
    board.files["/sd/model.kmodel"] = MODEL[:at] if cut else changed(at)
    run_main(board, seconds=1)
    (fault,) = heard(board.console)
    assert fault.code in ("no-model", "no-card", "bad-card", "bad-model") and "/sd/model.kmodel" in fault.text


def memory_in_use(room=None):
    """Run with this much system heap, and give the board and how much it took."""
    board = Board([RED], model=MODEL)
    board.system_heap.size = room or board.system_heap.size
    run_main(board, seconds=4, **ROBOT)
    return board, board.system_heap.used


def test_it_buffers_two_frames_if_they_fit_then_one_and_then_says_so():
    _, plenty = memory_in_use()
    board, tight = memory_in_use(plenty - 1)
    assert plenty - tight == FRAME_BYTES and heard(board.console, protocol.Boxes)[0].found == 1
    for room in (tight - 1, tight - FRAME_BYTES - 1):  # none for a frame; none for the model
        assert_fault(memory_in_use(room)[0], "memory", "minimum build")


def test_a_full_python_heap():
    board = Board([RED], model=models.classifier(input_size=(224, 224)))
    board.gc_heap.size = 200_000
    run_main(board, seconds=3, **ROBOT)
    assert_fault(board, "heap", "gc_heap_size")


@pytest.mark.parametrize("timeouts", [1, 7])
def test_a_camera_timeout_stops_the_robot_and_is_retried(timeouts):
    board = Board([RED, RED, *[None] * timeouts, RED, RED], model=MODEL)
    run_main(board, **ROBOT | {"hold": 2, "hflip": True})
    assert commands(board.console) == ["STOP", "STOP", "GO", *["STOP"] * timeouts, "STOP", "GO"]
    assert [fault.code for fault in heard(board.console, protocol.Fault)] == ["camera-timeout"] * timeouts
    assert heard(board.console, protocol.Boxes)[-1] == (3, 1, [(0, 100, 272, 48, 16, 16)])


def interrupting(board, error):
    yield from (RED, RED)
    board.interrupt(error)
    yield from itertools.repeat(RED)


def test_an_unexpected_error_shows_its_traceback_and_stops_the_robot():
    board = Board(model=MODEL)
    board.camera.show(interrupting(board, ZeroDivisionError("odd")))
    run_main(board, seconds=4, **ROBOT)
    assert b"Traceback" in board.console.sent
    assert_fault(board, "error", "ZeroDivisionError")


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), Exception("IDE interrupt")])
@pytest.mark.parametrize("model", [MODEL, None])
def test_stop_at_any_moment_frees_everything_and_the_next_run_works(stop, model):
    board = slowly(Board(model=model), RED)
    for delay in (0.02, 0.1, 0.4, 0.8, 1.25, 1.7, 3):
        board.clock.at(board.clock.now + delay, lambda: board.interrupt(stop))
        assert run_main(board, watchdog=2, **ROBOT).error is stop
        assert commands(board.console)[-1] == "STOP" and board.pins[21].level == 0 and not board.models
        assert board.run("import time; time.sleep(10)").kind == "finished"  # no watchdog bites at the prompt
    assert ("GO" in commands(board.console)) == bool(model)


def test_a_burst_of_ctrl_c_cannot_spoil_the_stop():
    board = Board(model=MODEL)

    def pictures():
        yield RED
        for moment in range(12):  # the stop's serial line alone takes two milliseconds
            board.clock.at(board.clock.now + moment / 2000, board.interrupt)
        yield RED

    board.camera.show(pictures())
    run_main(board, watchdog=2, **ROBOT)
    assert commands(board.uarts[0])[-2:] == ["GO", "STOP"] and board.pins[21].level == 0 and not board.models


def test_the_watchdog_restarts_only_a_board_that_has_stopped_working():
    assert run_main(slowly(Board(model=MODEL), RED, 1), seconds=8, watchdog=2).kind == "stopped"
    assert run_main(Board(itertools.chain([RED], itertools.repeat(None)), model=MODEL), watchdog=2).kind == "reset"
    assert run_main(Board(), watchdog=2).kind == "stopped"  # a restart would not bring a model
