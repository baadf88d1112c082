import re
from functools import partial
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import boxes_to_frame
from kpukit.device.kfpkg import Entry, write_package
from kpukit.inference.model import Model
from kpukit.media.pictures import read_picture, write_picture
from kpukit.onboard import protocol
from kpukit.testing import maixpy  # noqa: F401
from kpukit.virtual import recording
from support.models import classifier, detector, squares
from support.real import real
from support.scripts import CAMERA, firmware_fixture, on_both  # noqa: F401

# The calls of the vendor's detector demos and of MaixHub's template.
DETECT = """
import gc, sys, uio
def main(place):
    lcd.init(type=1, freq=15000000)
    lcd.rotation(0)
    lcd.clear(lcd.WHITE)
    with open("labels.txt") as file:
        exec(file.read())
    try:
        lcd.display(image.Image("startup.jpg"))
    except Exception:
        lcd.display(image.Image(size=(320, 240)).draw_string(90, 110, "loading", scale=2))
    task = kpu.load(place)
    kpu.init_yolo2(task, 0.5, 0.3, 5, [1, 1, 2, 2, 3, 3, 4, 4, 5, 5])
    try:
        while True:
            img = sensor.snapshot()
            for box in kpu.run_yolo2(task, img) or ():
                img.draw_rectangle(box.rect())
                print("saw", labels[box.classid()], box.x(), box.y())
            lcd.display(img)
    finally:
        kpu.deinit(task)
if __name__ == "__main__":
    try:
        main(%r)
    except Exception as error:
        text = uio.StringIO()
        sys.print_exception(error, text)
        print(text.getvalue())
    finally:
        gc.collect()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.kmodel").write_bytes(detector())
    Path("labels.txt").write_text("labels = ['r', 'g', 'b']")
    write_picture(Path("in/one.png"), squares(("red", 32, 48)))
    write_picture(Path("in/two.png"), squares(("blue", 256, 64), size=(640, 352), side=32))


def script(*parts):
    Path("main.py").write_text("\n".join(map(dedent, parts)), encoding="utf-8")
    return "main.py"


def saw(result):
    assert result.exit_code == 0, result.output
    return [line for line in result.stdout.splitlines() if line.startswith("saw")]


def test_the_firmware_agrees_with_predict_and_each_picture_gets_a_frame(run_cli):
    result = run_cli("simulate", "--model", "m.kmodel", "--source", "in", "--save", "out")
    assert result.exit_code == 0, result.output
    messages = [protocol.parse_line(line) for line in result.stdout_bytes.splitlines()]
    frames = [message for message in messages if isinstance(message, protocol.Boxes)]
    saved = sorted(Path("out").glob("[!.]*"))
    assert [path.name for path in saved] == ["0001_one.png", "0002_two.png"]
    for frame, path, shown in zip(frames, sorted(Path("in").iterdir()), saved, strict=True):
        picture = read_picture(path)
        (expected,) = boxes_to_frame(Model(detector()).predict(picture).xyxy, picture.shape[1::-1])
        ((_, _, x, y, w, h),) = frame.boxes
        assert (x, y, x + w, y + h) == pytest.approx(expected, abs=1)
        lcd = read_picture(shown)
        assert not np.array_equal(lcd[y + 8, x - 1], lcd[y + 8, x - 8])  # the box's left edge


@pytest.mark.parametrize("place", [0x300000, 0x500000, "/sd/models/m.kmodel", "other.kmodel"])
def test_the_model_goes_wherever_the_script_loads_it_from(run_cli, place):
    result = run_cli("simulate", script(CAMERA, DETECT % place), "--model", "m.kmodel", "--source", "in")
    assert saw(result) == ["saw r 32 48", "saw b 128 64"]
    assert ("On a board" in result.stderr) == (place != 0x300000)


@pytest.mark.parametrize(
    "models", [["--model", "m.kmodel@0x600000", "--model", "c.kmodel@0x400000"], ["--model", "both.kfpkg"]]
)
def test_several_models_go_to_their_own_places(run_cli, models):
    Path("c.kmodel").write_bytes(classifier())
    Path("both.kfpkg").write_bytes(
        write_package([Entry("m", 0x600000, detector()), Entry("c", 0x400000, classifier())])
    )
    main = script(CAMERA, "print('saw', kpu.load(0x400000).model_size())", DETECT % 0x600000)
    result = run_cli("simulate", main, *models, "--source", "in", "--frames", 1)
    assert saw(result) == [f"saw {Model(classifier()).kmodel.length}", "saw r 32 48"]


def test_a_script_as_notepad_saves_it_reads_its_folder_as_the_card(run_cli):
    text = "# größe\n" + CAMERA + DETECT % "/sd/m.kmodel"
    Path("main.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert saw(run_cli("simulate", "main.py", "--source", "in/one.png")) == ["saw r 32 48"]


def test_upright_mounts_the_camera_to_suit_the_scripts_flips(run_cli):
    command = ["simulate", script(CAMERA, "sensor.set_vflip(1)", DETECT % 0x300000), "--model", "m.kmodel"]
    flipped = run_cli(*command, "--source", "in/one.png")
    assert saw(flipped) == ["saw r 32 176"]
    assert "--upright" in flipped.stderr
    assert saw(run_cli(*command, "--source", "in/one.png", "--upright")) == ["saw r 32 48"]


def test_a_second_uart_and_written_files_can_be_had(run_cli):
    main = script(
        """
        from fpioa_manager import fm
        from machine import UART
        fm.register(21, fm.fpioa.UART2_TX)
        UART(UART.UART2).write(b"\\xff\\n")
        open("log.txt", "w").write("noted")
        print("console")
        """
    )
    assert run_cli("simulate", main, "--uart", 2).stdout_bytes == b"\xff\n"
    assert run_cli("simulate", main, "--save", "out").stdout_bytes == b"console\r\n"
    assert (Path("out/uart2.log").read_bytes(), Path("out/flash/log.txt").read_text()) == (b"\xff\n", "noted")
    assert not Path("log.txt").exists()


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        (None, "--source in", "Give --model MODEL"),
        (None, "--model m.kmodel", "Give --source"),
        (None, "--model m.kmodel --source absent", "absent does not exist"),
        (None, "--model labels.txt --source in", "not a kmodel"),
        (None, "--model m.kmodel --source labels.txt", "cannot be read as a picture"),
        (None, "--model m.kmodel --source in --build tiny", "Choose from: standard"),
        (None, "absent.py", "absent.py is not a file"),
        (None, "m.kmodel", "A model goes after --model"),
        ("pass", "--threshold 0.2", "belong to kpukit's own firmware"),
        ("pass", "--model m.kmodel --model m.kmodel", "a place of its own"),
        ("pass", "--model m.kmodel@0xFFFFFF", "do not fit"),
        ("pass", "--model m.kmodel@/usb/m.kmodel", "under /flash or /sd"),
        ("pass", "--sd absent", "absent is not a folder"),
        ("x = 1\nprint(f'{x}')", "", "main.py, line 2, uses f-strings"),
        ("print(1", "", "line 1, is not valid Python: '(' was never closed"),
        ("[][0]", "", "IndexError"),
        ("import helper", "", "put helper.py beside the script"),
        ("from maix import KPU", "", "CanMV"),
        ("from board import board_info\nboard_info.LED_R", "", "Use the pin's IO number"),
        ("import KPU\nKPU.load(0x300000)", "", "Give one with --model"),
        (CAMERA + "sensor.set_framesize(sensor.UXGA)", "", "choose one with --build"),
        (CAMERA + "kpu.forward(kpu.load(0x300000), image.Image())", "--model m.kmodel", "needs pix_to_ai()"),
        ("import machine\nmachine.I2C(0)", "", "machine.I2C is not simulated, though MaixPy has it. Add --firmware"),
        ("import machine, time\nmachine.WDT()\ntime.sleep(9)", "", "watchdog"),
    ],
)
def test_failures_are_one_message_and_a_non_zero_exit(run_cli, text, arguments, expected):
    result = run_cli("simulate", *([script(text)] if text else []), *arguments.split())
    assert result.exit_code == 1
    assert expected in result.stderr


def test_a_fault_of_the_firmware_ends_the_run_with_its_screen():
    run = kpukit.simulate(None, detector(), "in", camera=None)
    assert "No camera answers" in run.failure
    assert run.board.clock.now < 2
    assert "No camera" in " ".join(run.frames[0].texts)


def test_a_script_that_takes_no_pictures_is_stopped():
    main = script("while True:\n time.sleep(1)\n print('.')")
    idle, timed = kpukit.simulate(main), kpukit.simulate(main, seconds=60.5)
    assert (len(idle.lines), len(timed.lines), idle.failure) == (9, 60, None)
    assert "`seconds`" in idle.board.notes[0]


def test_the_result_has_short_reprs():
    run = kpukit.simulate(model=detector(), source="in")
    assert repr(run) == f"<Simulation: 2 pictures in {run.board.clock.now:.2f} s>"
    assert repr(run.frames[1]).startswith(f"LcdFrame(name={str(Path('in/two.png'))!r}, number=2, time=")
    assert repr(run.pins[5]) == "Pin(5, function='UARTHS_TX', signal=None)"


@pytest.mark.parametrize("number", [0, 4])
def test_a_uart_that_the_board_lacks_is_refused(number):
    with pytest.raises(KpukitError, match=f"no UART{number}"):
        kpukit.simulate(script("pass")).uart(number)


def test_arrays_are_checked_as_predict_checks_them():
    main = script(CAMERA, "print(sensor.snapshot().get_pixel(0, 0))")
    assert kpukit.simulate(main, source=np.full((240, 320), 255, np.uint8)).lines[-1] == "(255, 255, 255)"
    with pytest.raises(KpukitError, match="uint8"):
        kpukit.simulate(main, source=[np.zeros((240, 320, 3))])


@on_both
def test_machine_reset_boots_the_script_again(firmware):
    main = script(
        "import machine\nprint(machine.reset_cause())\nsys.exit() if machine.reset_cause() else machine.reset()"
    )
    run = kpukit.simulate(main, firmware=firmware)
    assert [line for line in run.lines if line.isdigit()] == ["0", "1"]
    assert (run.outcome.kind, run.failure) == ("finished", None)


@on_both
def test_a_file_with_no_place_in_a_folder_is_not_saved(firmware):
    """/flash has no folders, so to real firmware these are just names."""
    main = script("""
        for name in ('log', 'log/1.txt', '../../outside.txt'):
            try:
                with open(name, 'w') as file:
                    file.write('text')
            except OSError:
                pass
    """)
    run = kpukit.simulate(main, firmware=firmware, save="out")
    assert Path("out/flash/log").read_text() == "text"
    assert not Path("outside.txt").exists()
    assert any("/flash/log/1.txt was not saved" in note for note in run.board.notes)


@on_both
def test_an_error_in_saving_the_last_frame_is_an_ordinary_one(firmware):
    def prepare(board):
        board.screen.listener = lambda frame: 1 // 0

    with pytest.raises(ZeroDivisionError):
        kpukit.simulate(script("import lcd\nlcd.init()"), firmware=firmware, prepare=prepare)


def test_an_error_in_printing_the_traceback_is_an_ordinary_one():
    def prepare(board):
        board.console.listener = lambda data: 1 // 0

    with pytest.raises(ZeroDivisionError):
        kpukit.simulate(script("[][0]"), prepare=prepare)


def test_too_few_frames_are_refused():
    with pytest.raises(KpukitError, match="Give 1 or more"):
        kpukit.simulate(script("pass"), frames=-1)


def test_closing_the_live_window_stops_a_run_on_an_endless_camera(monkeypatch):
    class Window:
        closed = False

        def __init__(self, title):
            pass

        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

        def show(self, picture, caption):
            self.closed = tuple(picture[56, 40]) == (255, 0, 0)

    monkeypatch.setattr(recording, "Preview", Window)
    run = kpukit.simulate(None, detector(), (squares(("red", 32, 48)) for _ in range(100)), show=True)
    assert run.failure is None
    assert 1 <= len(run.frames) <= 3


def test_the_fixture_fails_the_test_of_a_script_that_raises(maixpy):  # noqa: F811
    with pytest.raises(pytest.fail.Exception, match=r"line 1, in <module>\nKeyError: 3"):
        maixpy(script("{}[3]"))
    assert isinstance(maixpy("main.py", check=False).outcome.error, KeyError)


@on_both
def test_the_manuals_example_passes(maixpy, firmware):  # noqa: F811
    manual = (Path(__file__).parents[2] / "docs/maixpy.md").read_text(encoding="utf-8")
    lamp, tests, _ = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    Path("lamp.py").write_text(lamp)
    Path("signs.kmodel").write_bytes(classifier())
    write_picture(Path("stop.png"), squares(("red", 0, 0), side=200))
    write_picture(Path("empty.png"), squares())
    exec(tests, names := {})
    examples = [test for name, test in names.items() if name.startswith("test_")]
    assert examples
    for test in examples:
        test(partial(maixpy, firmware=firmware))


@on_both
def test_a_vendors_kind_of_script_sees_the_same_on_both(run_cli, firmware):
    main = script(CAMERA, "sensor.set_hmirror(0)", DETECT % "/sd/models/m.kmodel")
    options = ["--model", "m.kmodel", "--source", "in", "--camera", "ov2640"]
    result = run_cli("simulate", main, *options, *(["--firmware", firmware] if firmware else []))
    assert saw(result) == ["saw r 32 48", "saw b 128 64"]
    assert "mirror" not in result.stderr


def test_an_ov2640s_own_mirror_is_not_blamed_on_the_script():
    run = kpukit.simulate(script(CAMERA, "sensor.snapshot()"), source="in", camera="ov2640")
    (note,) = run.board.notes
    assert note.startswith("An OV2640 mirrors the pictures unless the script calls sensor.set_hmirror(0)")


def test_an_option_runs_a_users_suite_on_real_firmware(capsys):
    Path("image.bin").write_bytes(real("standard").read_bytes())
    script("import sys; print(sys.implementation.version)")
    Path("test_users_own.py").write_text(
        dedent("""
        def test_it(maixpy, monkeypatch):
            monkeypatch.chdir("in")
            assert "(0, 6, 2)" in maixpy("../main.py").lines
            assert maixpy("../main.py", firmware=None).lines == ["(0, 6, 3)"]
        """)
    )
    options = ["--import-mode=importlib", "-p", "no:cacheprovider", "--kpukit-firmware", "image.bin"]
    assert pytest.main(["test_users_own.py", *options]) == 0, capsys.readouterr().out
