import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit import BoardFault, Reader, watch
from kpukit.board.stream import MessageReader
from kpukit.device.bundle import main_py
from kpukit.onboard import protocol
from support.board import Notes, virtual_board
from support.models import detector

HELLO = protocol.hello_line("detector", 1)
(LABELS,) = protocol.label_lines(["cat", "dög"])


def boxes(sequence, class_id=1):
    return protocol.boxes_line(sequence, 1, [(class_id, 90, 1, 2, 3, 4)])


def wire(*lines):
    return "".join(f"{line}\r\n" for line in lines).encode()


def running(**options):
    return virtual_board(files={"/flash/main.py": main_py().encode()}, **{"model": detector()} | options)


@pytest.mark.parametrize(
    ("lines", "numbers_and_losses"),
    [
        ([], []),
        ([HELLO, LABELS, boxes(0), boxes(1)], [(0, 0), (1, 0)]),
        ([boxes(6)[5:], boxes(7), boxes(8), LABELS], [(7, 0), (8, 0)]),
        ([LABELS, boxes(1), boxes(2).replace("90", "91"), boxes(3)[:9] + boxes(4)], [(1, 0), (4, 2)]),
        ([LABELS, boxes(65535), boxes(1)], [(65535, 0), (1, 1)]),
        ([LABELS, boxes(500), "[MaixPy] init end", HELLO, LABELS, boxes(1)], [(500, 0), (1, 1)]),
        ([LABELS, boxes(500), boxes(0)], [(500, 0), (0, 0)]),
        ([LABELS, boxes(0), boxes(1, class_id=2), boxes(2)], [(0, 0), (2, 1)]),
    ],
)
def test_frames_and_losses(lines, numbers_and_losses):
    frames = list(Reader().feed(wire(*lines)))
    assert [(frame.number, frame.lost) for frame in frames] == numbers_and_losses
    assert all(frame.boxes == (("dög", 0.9, 1, 2, 3, 4),) for frame in frames)


@given(st.lists(st.binary(max_size=40), min_size=5, max_size=5), st.integers(1, 60))
def test_garbage_between_lines_and_any_cutting_lose_nothing(garbage, size):
    data = wire(LABELS) + b"".join(junk + wire(boxes(number)) for number, junk in enumerate(garbage))
    reader = Reader()
    frames = [frame for start in range(0, len(data), size) for frame in reader.feed(data[start : start + size])]
    assert [frame.number for frame in frames] == [0, 1, 2, 3, 4]


def test_labels_that_take_several_lines():
    lines = protocol.label_lines([f"class number {n}" for n in range(200)])
    (frame,) = Reader().feed(wire(lines[1], protocol.verdict_line(3, 199, 55), lines[-1]))
    assert (frame.label, frame.score) == ("class number 199", 0.55)


def test_a_camera_timeout_warns_once_and_other_faults_raise():
    notes = Notes()
    reader = Reader(notes)
    assert not list(reader.feed(wire(*[protocol.fault_line("camera-timeout", "No picture.")] * 3)))
    assert notes.lines == ["No picture."]
    with pytest.raises(BoardFault, match=r"Gone\?\[2J"):
        list(reader.feed(wire(protocol.fault_line("no-model", "Gone\x1b[2J"))))


def test_only_a_fault_that_stops_the_firmware_is_a_fatal_fault():
    traceback = ["Traceback (most recent call last):", '  File "main.py", line 2', "ValueError: x"]
    faults = [protocol.fault_line("camera-timeout", "No picture."), protocol.fault_line("no-model", "Gone.")]
    _, *reports = MessageReader().feed(wire(HELLO, *traceback, *faults))
    assert [report.text for report in reports if report.is_fatal and not report.is_traceback] == ["Gone."]


def test_a_traceback_from_boot_py_only_warns():
    notes = Notes()
    traceback = ["Traceback (most recent call last):", '  File "boot.py", line 1', "ValueError: x"]
    (frame,) = Reader(notes).feed(wire(*traceback, LABELS, boxes(7)))
    assert repr(frame) == "<Frame 7: dög 90% at 1,2 3x4>"
    assert "ValueError: x" in notes


def test_a_traceback_is_an_error_even_if_the_script_failed_before_anyone_looked(run_cli, monkeypatch):
    monkeypatch.setattr("kpukit.api.watch._QUIET_SECONDS", 0.3)
    with virtual_board(files={"/flash/main.py": b"open('ran', 'w').close()\n1 // 0"}) as virtual:
        while "/flash/ran" not in virtual.board.files:
            time.sleep(0.05)
        result = run_cli("monitor", "--port", virtual.port, "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert 'File "main.py", line 2' in result.stderr
    assert "ZeroDivisionError" in result.stderr


def test_a_silent_board_times_out(run_cli):
    with virtual_board(files={"/flash/main.py": b"while True: pass"}) as virtual:
        assert "No detections came" in run_cli("monitor", "--port", virtual.port, "--timeout", 0.3).stderr


def test_a_new_board_is_told_to_deploy_with_no_long_wait(run_cli):
    with virtual_board() as virtual:
        assert "has ended" in run_cli("monitor", "--port", virtual.port).stderr


@pytest.mark.parametrize("over_socket", [False, True])
def test_watching_goes_on_after_the_cable_was_out(over_socket):
    notes = Notes()
    with running() as virtual, closing(watch(virtual.cable.url if over_socket else virtual.port, 20, notes)) as frames:
        next(frames)
        virtual.cable.unplug(0.3)
        assert next(frame for frame in frames if notes.lines).boxes[0].label == "red"
    assert "plugged in again" in notes


def test_the_csv_log_grows_keeps_labels_as_text_and_spares_other_files(run_cli, tmp_path):
    (tmp_path / "thesis.csv").write_text("years,of,work\n")
    with running(model=detector(("=1+1", "b", "c"))) as virtual:
        for name in ("log.csv", "log.csv", "thesis.csv"):
            result = run_cli("monitor", "--port", virtual.port, "--frames", 1, "--csv", name)
    assert "is not a log" in result.stderr
    assert (tmp_path / "thesis.csv").read_text() == "years,of,work\n"
    rows = [line.split(",") for line in (tmp_path / "log.csv").read_text("utf-8-sig").splitlines()]
    assert [row[2] for row in rows] == ["label", "'=1+1", "'=1+1"]
    assert rows[2][0][0].isdigit()
