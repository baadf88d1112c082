"""What joins a real image to `simulate` and to the virtual board: snapshots, texts, drives, endings and flashing."""

import pytest
import serial

import kpukit
from kpukit.virtual import installing
from support.models import squares
from support.real import real

CAMERA = """
import image, lcd, sensor, utime
lcd.init()
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.skip_frames(5)
while True:
    try:
        picture = sensor.snapshot()
    except RuntimeError as error:
        print("saw", error)
        continue
    print("saw", picture.get_pixel(8, 8))
    picture.draw_string(20, 100, "at %d" % utime.ticks_us())
    lcd.display(picture)
    lcd.draw_string(20, 200, "interned")
"""
FILES = """
import machine, os
if "log.txt" not in os.listdir("/flash"):
    with open("/flash/log.txt", "w") as file:
        file.write(open("/flash/given.txt").read() + open("/sd/folder/on the card.txt").read())
    machine.reset()
with open("/sd/A long name.bin", "wb") as file:
    file.write(bytes(range(256)) * 20)
os.remove("/flash/given.txt")
print("cause", machine.reset_cause() == machine.SOFT_RESET)
1 / 0
"""


@pytest.fixture
def simulate(tmp_path):
    def run(text, **options):
        script = tmp_path / "mine.py"
        script.write_text(text)
        return kpukit.simulate(script, firmware=real("minimum-ide"), **options)

    return run


def test_each_snapshot_takes_one_picture_and_two_runs_are_the_same(simulate):
    red, green, blue = (squares((colour, 0, 0)) for colour in ("red", "green", "blue"))
    first, second = (simulate(CAMERA, source=[red, green, None, blue]) for _ in range(2))
    first.check()
    seen = [line.removeprefix("saw ") for line in first.lines if line.startswith("saw")]
    assert seen == ["(255, 0, 0)", "(0, 255, 0)", "Sensor timeout!", "(0, 0, 255)"]
    assert (first.outcome.text, first.board.camera.taken) == ("The pictures ran out.", 3)
    frames = [frame for frame in first.frames if frame.number]
    assert [tuple(frame.pixels[8, 8]) for frame in frames] == [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    for frame in frames:
        stamp, interned = frame.texts
        assert (int(stamp.removeprefix("at ")) / 1e6, interned) == (pytest.approx(frame.time, abs=0.1), "interned")

    def record(run):
        return run.serial, run.board.clock.now, [(one.time, one.texts, one.pixels.tobytes()) for one in run.frames]

    assert record(first) == record(second)


def test_files_outlive_a_reset_and_come_back_from_both_drives(simulate, tmp_path):
    (tmp_path / "given.txt").write_text("from flash, ")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "on the card.txt").write_text("from the card")
    run = simulate(FILES)
    assert "cause True" in run.lines
    assert run.board.files["/flash/log.txt"] == b"from flash, from the card"
    assert run.board.files["/sd/A long name.bin"] == bytes(range(256)) * 20
    assert "/flash/given.txt" not in run.board.files
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "given.txt", "mine.py"]
    assert run.outcome.kind == "error"
    assert 'File "mine.py", line 11' in run.failure
    assert "ZeroDivisionError" in run.failure


def test_a_blank_virtual_board_boots_the_image_that_is_flashed_onto_it(run_cli):
    image = real("minimum")
    with kpukit.virtual_board(maixpy=None) as virtual:
        result = run_cli("flash", image, "--port", virtual.port)
        assert result.exit_code == 0, result.output
        with serial.serial_for_url(virtual.port, timeout=1) as port:
            answer = b""
            for _ in range(100):
                port.write(b"\x03import sys; print('this is', sys.implementation.name, sys.implementation.version)\r")
                answer += port.read_until(b"this is m") + port.read_until(b">>> ")
                if b"this is m" in answer:
                    break
    assert b"this is micropython (0, 6, 2)" in answer
    assert not virtual.board.notes


def test_without_unicorn_the_message_says_what_to_install(run_cli, monkeypatch):
    monkeypatch.setattr(installing, "find_spec", lambda name: None)
    for command in ("simulate", "virtual-board"):
        assert 'pip install "kpukit[emulator]"' in run_cli(command, "--firmware", "maixpy.bin").stderr
