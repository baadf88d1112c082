"""Other people's scripts that go wrong: each gets advice, and an honest one gets no false alarm."""

from textwrap import dedent

import pytest

import kpukit
from support.models import detector, squares
from support.real import real
from support.scripts import CAMERA, Table, firmware_fixture, on_both  # noqa: F401

TEMPLATE = """
import gc, sys
import KPU as kpu
def main():
    task = kpu.load(0x300000)
    %s
try:
    main()
except Exception as error:
    %s
finally:
    gc.collect()
"""
LOOK = "import sensor; sensor.snapshot()"
PRINT = "sys.print_exception(error)"
WAIT = "import time\nwhile True: time.sleep(1)"


@pytest.fixture
def failure(tmp_path):
    def of(text, firmware=None, **options):
        (tmp_path / "app.py").write_text(dedent(text))
        (tmp_path / "own.smodel").write_bytes((10003).to_bytes(4, "little") + (64).to_bytes(4, "little") + bytes(64))
        return kpukit.simulate(tmp_path / "app.py", source=squares(), firmware=firmware, **options).failure

    return of


@on_both
@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("import KPU\nKPU.load('own.smodel')", "encrypted for one board's chip"),
        ("from fpioa_manager import fm\nfm.register(12)", "Give the pin's function too"),
        (TEMPLATE % ("pass", PRINT), "Give one with `model`"),
        (TEMPLATE % (LOOK, "print(error)"), "Its last words:\n  [MAIXPY]kpu: load error:2002"),
    ],
    ids=["encrypted", "one argument", "caught and printed", "caught, with no traceback"],
)
def test_both_give_the_same_advice(failure, firmware, text, advice):
    assert advice in failure(text, firmware)


@on_both
def test_an_error_that_is_caught_after_a_picture_fails_the_run(failure, firmware):
    text = CAMERA + TEMPLATE % ("kpu.forward(task, sensor.snapshot().resize(8, 8))", PRINT)
    message = failure(text, firmware, model=detector())
    assert 'File "app.py", line 12, in main' in message
    assert "needs pix_to_ai()" in message


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("import maix", "Give a CanMV image with `firmware`"),
        ("from board import board_info\nboard_info.WIFI_EN", "`pin_names=True`"),
        ("board_info.WIFI_EN", "Add: from board import board_info"),
        ("open('classes.csv')", "Put it beside the script"),
        ("import image\nimage.Image('logo.jpg')", "Put it beside the script"),
        ("open('/' + 'sd/classes.csv')", "needs an SD card"),
        ("import KPU\nKPU.run_yolo3", "only init_yolo2 and run_yolo2"),
        ("int('7', base=8)", "by position only"),
        (TEMPLATE % (LOOK, "pass"), "ended before its first picture"),
        (TEMPLATE % (LOOK, "import lcd; lcd.init(); lcd.draw_string(0, 0, 'Oh dear')"), "Oh dear"),
        (TEMPLATE % (LOOK, PRINT) + "print('bye')", "It caught this error"),
        (TEMPLATE % (LOOK, PRINT) + WAIT, "It caught this error"),
    ],
)
def test_advice(failure, text, advice):
    assert advice in failure(text)


@pytest.mark.parametrize(
    "text",
    [
        "print('no camera here')  # sensor.snapshot()",
        f"def photograph():\n {LOOK}",
        f"try: open('settings')\nexcept OSError: pass\nif False: {LOOK}",
        TEMPLATE % ("pass", PRINT) + "print('going on without a model')",
        TEMPLATE % (LOOK, PRINT) + "print('press the button')\n" + WAIT,
        TEMPLATE % (LOOK, PRINT) + CAMERA + LOOK,
    ],
)
def test_an_honest_script_raises_no_alarm(failure, text):
    assert failure(text) is None


def test_nor_does_it_on_real_firmware(failure):
    assert failure(TEMPLATE % ("pass", PRINT) + "print('going on without a model')", real("standard")) is None


def lacking(source, printed, name):
    return source, printed, f"Fault: {name} is not simulated, though MaixPy has it. Add `firmware`"


RED_BLOB = "image.Image(size=(32, 32)).draw_rectangle(4, 8, 16, 16, (255, 0, 0), fill=True)"
ONLY_ON_REAL = Table(
    [
        lacking("import machine; print(machine.I2C(1, scl=24, sda=25).scan())", "[]", "machine.I2C"),
        lacking("from Maix import I2S; I2S(1)", "", "Maix.I2S"),
        lacking("import lcd; lcd.init(type=2); print(lcd.type())", "2", "An LCD other than the Maixduino's"),
        lacking(f"print({RED_BLOB}.find_blobs([(30, 90, 40, 127, 0, 127)])[0].pixels())", "256", "Image.find_blobs"),
        lacking("_thread.start_new_thread(print, (7,)); time.sleep_ms(50)", "7", "_thread.start_new_thread"),
    ],
    "import _thread, image, time",
)


@ONLY_ON_REAL.each
def test_the_mock_says_to_add_firmware_for_what_it_lacks(probe):
    ONLY_ON_REAL.check_mock(probe)


def test_real_firmware_then_runs_it():
    ONLY_ON_REAL.check_real()
