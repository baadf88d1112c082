"""firmware/examples give the same on the mock and on real firmware."""

import pytest

import kpukit
from support.micropython import FIRMWARE
from support.models import detector, squares
from support.scripts import firmware_fixture, on_both  # noqa: F401


def run(name, firmware, **options):
    result = kpukit.simulate(FIRMWARE / "examples" / name, firmware=firmware, **options)
    result.check()
    return result


@on_both
def test_faces(firmware):
    result = run("faces.py", firmware, model=detector(("face",)), source=squares(("red", 160, 112)))
    assert result.lines[-1] == "face 1.00 x=152 y=99 w=31 h=41"
    assert tuple(result.frames[-1].pixels[130, 152]) == (0, 255, 0)


@on_both
def test_analog_inputs(firmware):
    result = run("analog_inputs.py", firmware, inputs=["A1=1", "A5=4095"], seconds=3)
    assert result.lines[-1] == "A0=0 A1=1 A2=0 A3=0 A4=0 A5=4095"


@on_both
def test_light_seeker(firmware):
    def light_at_65_degrees(board):
        def shine():
            if pwm := board.pins[22].pwm:
                board.analog[0] = round(4000 - 15 * abs(round((pwm[1] - 2.5) * 18) - 65))
            board.clock.at(board.clock.now + 0.02, shine)

        shine()

    result = run("light_seeker.py", firmware, prepare=light_at_65_degrees, seconds=7)
    assert result.lines[-1] == "brightest at 65 degrees: 4000"
    assert result.pins[22].pwm == pytest.approx((50, 2.5 + 65 / 18), abs=0.01)
