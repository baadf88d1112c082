"""`simulate` feeds inputs to a script, and tells what its pins did, on the mock and on real firmware alike."""

import csv

import numpy as np
import pytest
from PIL import Image
from PIL.ImageSequence import Iterator

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.media.pictures import encode
from kpukit.virtual.inputs import TimedInput
from kpukit.virtual.pin_report import servo_angle
from support.real import real

GATE = """
import sensor
from fpioa_manager import fm
from machine import PWM, UART, Timer
from Maix import GPIO
fm.register(22, fm.fpioa.GPIOHS0)
fm.register(23, fm.fpioa.GPIOHS1)
fm.register(24, fm.fpioa.UART1_RX)
button, lamp = GPIO(GPIO.GPIOHS0, GPIO.IN, GPIO.PULL_UP), GPIO(GPIO.GPIOHS1, GPIO.OUT)
uart = UART(UART.UART1, 115200, 8, 0, 0)
servo = PWM(Timer(Timer.TIMER0, Timer.CHANNEL0, mode=Timer.MODE_PWM), freq=50, duty=2.5, pin=21)
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
while True:
    sensor.snapshot()
    print('button', button.value(), uart.read())
    lamp.value(1 - button.value())
    servo.duty(2.5 if button.value() else 7.5)
"""


@pytest.mark.parametrize("image", [None, "minimum"])
def test_inputs_reach_the_script_and_its_pins_are_reported(tmp_path, run_cli, image):
    (tmp_path / "gate.py").write_text(GATE)
    picture = tmp_path / "wall.png"
    picture.write_bytes(encode(Image.fromarray(np.zeros((240, 320, 3), np.uint8)), ".png"))
    options = ["--source", picture] * 3 + ["--input", "d3=low@frame 2", "--input", r"UART1=a@b\n"]
    options += ["--firmware", real(image)] if image else []
    result = run_cli("simulate", tmp_path / "gate.py", *options, "--save", tmp_path / "out")

    printed = [line for line in result.stdout.splitlines() if line.startswith("button")]
    assert printed == [r"button 1 b'a@b\n'", "button 0 None", "button 0 None"]
    assert "D2: a servo, between 0° and 90°, and last at 90°." in result.stderr
    assert "D4: 1 change, and last high." in result.stderr
    with open(tmp_path / "out" / "pins.csv") as file:
        last = [row for row in csv.DictReader(file) if row["pin"] == "D2"][-1]
    assert (last["pin"], last["hertz"], last["percent"], last["degrees"]) == ("D2", "50.0", "7.5", "90.0")


@pytest.mark.parametrize("text", ["D2", "D2=2", "A6=1", "A0=4096", "IO48=1", "D2=1@soon", "WIFI=maybe", "LED=1"])
def test_an_input_that_no_board_has_is_refused(text):
    with pytest.raises(KpukitError, match="BOOT=0"):
        TimedInput.parse(text)


@pytest.mark.parametrize(("signal", "angle"), [((50, 12.5), 180), ((50, 5), 45), ((50, 50), None), ((1000, 7.5), None)])
def test_only_a_servos_pulses_have_an_angle(signal, angle):
    assert servo_angle(signal) == angle


def test_simulate_saves_a_film_with_a_frame_for_each_picture(tmp_path):
    pictures = [np.full((240, 320, 3), level, np.uint8) for level in (0, 120, 250)]
    kpukit.simulate(model="demo", source=pictures, save=tmp_path / "lcd.gif", fps=2).check()
    with Image.open(tmp_path / "lcd.gif") as film:
        frames = [(frame.convert("L").getpixel((160, 100)), frame.info["duration"]) for frame in Iterator(film)]
    assert frames == [(pytest.approx(level, abs=6), 500) for level in (0, 120, 250)]
