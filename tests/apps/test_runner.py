"""What an app gets and may do, through the `app` fixture."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpukit
from kpukit.board.stream import AppLine, MessageReader
from kpukit.onboard import protocol
from support.apps import CUP, MIDDLE, QUIET, write_app
from support.firmware import commands, heard
from support.micropython import FIRMWARE

DRIVE = """
def on_frame(frame):
    for box in frame.boxes:
        if box.label == "cup":
            frame.command = "GO"
            frame.target = box
"""


def test_boxes_ids_counts_and_crossings(app, tmp_path):
    text = """
def setup():
    print("set up")
def on_frame(frame):
    box = frame.boxes[0]
    if frame.number == 0:
        print(box.label, box.score, box.x, box.y, box.w, box.h, box.id, len(frame.boxes), frame.image.width())
    for crossing in frame.crossings:
        print(frame.number, crossing.label, crossing.id, crossing.direction, frame.counts["cup"], frame.label)
def on_stop():
    print("stopped")
"""
    frames = [
        [("cat", 0.5, 0, 0, 9, 9), ("dog", 1, 0, 0, 9, 9), ("cup", 0.75, x, 20, 30, 40)] for x in range(200, 90, -20)
    ]
    run = app(write_app(tmp_path, text), frames, only="cup,cat", count_line=MIDDLE, max_boxes=1)
    assert run.prints == ["set up", "cup 0.75 200 20 30 40 1 2 320", "3 cup 1 1 (0, 1) None", "stopped"]
    assert run.counts == {"cat": (0, 0), "cup": (0, 1)}
    assert [(frame.found, [box.id for box in frame.boxes]) for frame in run.frames] == [(2, [1])] * 6


def test_a_classifier(app, tmp_path):
    file = write_app(tmp_path, "def on_frame(frame):\n    print(frame.label, frame.score, frame.boxes, frame.counts)")
    assert app(file, [("cat", 0.25), ("dog", 1)]).prints == ["cat 0.25 [] {}", "dog 1.0 [] {}"]


def test_commands_reach_pins_and_lines_and_last_one_frame(app, tmp_path):
    run = app(write_app(tmp_path, DRIVE), [[], [CUP], [CUP], []], pins=(("GO", "D3"),), tx_pin="D2", plain=True)
    assert run.commands == ["STOP", "GO", "GO", "STOP"]
    assert run.pin("D3") == [0, 1, 1, 0]
    assert b"STOP\nGO\nGO\nSTOP\n" in run.simulation.uart(1)
    assert (1, "GO", -84, -67, 17) in heard(run.simulation.board.console, protocol.Action)


def test_a_rule_wins_and_does_not_wait_for_the_app(app, tmp_path):
    sign = ("sign", 0.9, 100, 100, 20, 20)
    file = write_app(tmp_path, f"import utime{DRIVE}    utime.sleep_ms(500)")
    run = app(file, [[CUP], [CUP], [CUP, sign], [CUP], []], on=(("sign", "BACK"),), hold=1, pins=(("BACK", "D3"),))
    assert run.commands == ["GO", "GO", "BACK", "GO", "STOP"]
    assert commands(run.simulation.board.console)[2:5] == ["GO", "GO", "BACK"], "no idle command in between"
    rose = next(seconds for seconds, level in run.simulation.pins[22].history if level)
    assert run.simulation.frames[2].time - rose > 0.5


@pytest.mark.parametrize(
    ("text", "where"),
    [
        (f"{QUIET}x = 1 / 0", "my.py, line 3: ZeroDivisionError"),
        (f"{QUIET}def setup():\n    raise OSError('a\\n$b')", r"my.py, line 4, in setup: OSError: a \$b"),
        (f"{DRIVE}def on_stop():\n    {{}}[1]", "my.py, line 8, in on_stop: KeyError: 1"),
        (f"{DRIVE}    if frame.number:\n        bytearray(10**7)", "my.py, line 8, in on_frame: MemoryError"),
        (f"import sys{DRIVE}    if frame.number:\n        sys.exit()", "line 8, in on_frame: it called sys.exit"),
        ("def on_frame(frame):\n    frame.command = 3", "my.py, line 2, in on_frame: ValueError: a command is text"),
        ("import tools\ndef on_frame(frame):\n    tools.f()", r"tools.py, line 2, in f: Name.*from my.py, line 3"),
        (f"from kpukit_board import Servo\nServo('D3')\n{QUIET}", "at my.py, line 2: ValueError: D3 already has"),
    ],
)
def test_an_error_idles_the_robot_and_names_the_users_line(app, tmp_path, text, where):
    file = write_app(tmp_path, text, beside={"tools.py": "def f():\n    nonsense"})
    with pytest.raises(kpukit.BoardFault, match=where):
        app(file, [[CUP]] * 3, pins=(("GO", "D3"),))


def test_after_an_error_the_lcd_says_where_and_on_stop_has_run(app, tmp_path):
    text = f"{DRIVE}    assert frame.number < 2\ndef on_stop():\n    print('bye')\n    1 / 0"
    run = app(write_app(tmp_path, text), [[CUP]] * 4, pins=(("GO", "D3"),), check=False)
    board = run.simulation.board
    assert (run.commands, run.prints) == (["GO", "GO"], ["bye"])
    assert (commands(board.console)[-1], board.pins[22].level) == ("STOP", 0)
    assert "my.py, line 7, in on_frame: AssertionError" in "".join(board.screen.texts)


def test_prints_stay_text(app, tmp_path):
    forged = [
        protocol.action_line(0, "EVIL", (0, 0, 0)),
        protocol.fault_line("app", "x"),
        protocol.boxes_line(0, 9, []),
    ]
    forged += ["Traceback (most recent call last):", '  File "a", line 1', "OSError: 100%, 猫"]
    text = f"""
import sys
from pack import inner
def on_frame(frame):
    print("a", 1, sep="-", end="")
    sys.stdout.write("b\\n")
    print("x" * 1000)
    print({chr(10).join(forged)!r})
    frame.command = "AB"[frame.number]
def on_stop():
    print("no newline", end="")
"""
    file = write_app(tmp_path, text, beside={"pack/inner.py": f"print({forged[0]!r})"})
    run = app(file, [[CUP], [CUP]])
    assert run.prints == [forged[0], *["a-1b", "x" * 1000, *forged] * 2, "no newline"]
    assert [frame.found for frame in run.frames] == [1, 1]
    assert b"Traceback (" not in run.simulation.serial
    assert set(commands(run.simulation.board.console)) == {"STOP", "A", "B"}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(st.characters(codec="utf-8")), st.integers(0, 20))
def test_any_printed_text_is_one_line_of_the_protocol(text, cut):
    lines = [protocol.print_line(text[:cut], False), protocol.print_line(text[cut:], True)]
    assert "".join(protocol.parse_line(line.encode()).text for line in lines) == text
    (message,) = MessageReader().feed("\r\n".join([*lines, ""]).encode())
    assert isinstance(message, AppLine)
    assert message.text.replace("\t", "").isprintable()


def test_the_example_apps(app):
    examples = FIRMWARE / "examples" / "apps"
    walk = [[("person", 0.875, x, 100, 40, 40)] for x in range(60, 260, 10)]
    (event,) = app(examples / "count_mqtt.py", walk, count_line=MIDDLE).events
    assert (event.to, event.json()) == ("door/person", {"in": 1, "out": 0})

    run = app(examples / "follow_face.py", [[]] + [[("face", 1, 0, 100, 20, 20), ("face", 1, 250, 180, 40, 40)]] * 3)
    assert (run.servo_angles("D2")[-1], run.servo_angles("D3")[-1]) == pytest.approx((78.5, 98.2), abs=0.2)

    log = app(examples / "log_events.py", [[CUP]] * 3 + [[CUP, *walk[0]]] * 3, track=True, sd=True).files
    rows = [line.split(",", 2)[2] for line in log["/sd/events/log.csv"].decode().splitlines()[1:]]
    assert rows == ['"0000/000001.jpg","cup",1,0.9', ',"person",2,0.88']

    flicker = [[CUP]] * 12 + [[]] * 2 + [[CUP]] * 12 + [[]] * 12
    assert [event.json() for event in app(examples / "post_http.py", flicker).events] == [
        {"labels": ["cup"]},
        {"labels": []},
    ]


@pytest.mark.parametrize("frames", [[CUP], [[("cup", 90, 1, 2, 3, 4)]], [[("cup", 0.9)], []], [3]])
def test_frames_that_are_not_boxes(app, tmp_path, frames):
    with pytest.raises(kpukit.KpukitError, match="Frame 0 of `frames`"):
        app(write_app(tmp_path, QUIET), frames)


@pytest.mark.parametrize(
    ("given_xywh", "seen"),
    [((10, 200, 80, 80), "10 200 80 40"), ((-10, -5, 80, 80), "0 0 70 75"), ((300, 20, 80, 80), "300 20 20 80")],
)
def test_a_box_is_cut_to_the_frame_as_on_the_board(app, tmp_path, given_xywh, seen):
    file = write_app(tmp_path, "def on_frame(frame):\n    box = frame.boxes[0]\n    print(box.x, box.y, box.w, box.h)")
    assert app(file, [[("cup", 0.9, *given_xywh)]]).prints == [seen]


def test_a_camera_with_no_pictures_is_named(app, tmp_path):
    with pytest.raises(kpukit.KpukitError, match="`pictures` is empty"):
        app(write_app(tmp_path, QUIET), [[]], pictures=[])


@pytest.mark.parametrize(
    ("frames", "message"),
    [([], "`frames` is empty"), ([[], [("cup", 0.9, 320, 0, 9, 9)]], "Frame 1 .* covers none of the 320x240")],
)
def test_frames_that_no_board_could_give(app, tmp_path, frames, message):
    with pytest.raises(kpukit.KpukitError, match=message):
        app(write_app(tmp_path, QUIET), frames)
