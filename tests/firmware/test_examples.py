import re

import pytest

from kpukit.device.kfpkg import read_package
from kpukit.media.pictures import read_picture
from kpukit.virtual.maixpy.board import Board
from support import models
from support.micropython import FIRMWARE


def run(name, board, seconds=10):
    outcome = board.run((FIRMWARE / "examples" / name).read_text(), name, seconds=seconds)
    assert outcome.kind == "stopped" or isinstance(outcome.error, KeyboardInterrupt), outcome.text
    return [line for line in board.console.sent.decode().splitlines() if not line.startswith("[MAIXPY]")]


def test_faces_with_the_stock_model(shared):
    (entry,) = read_package((shared / "kmodels" / "face_model_at_0x300000.kfpkg").read_bytes(), "face")
    board = Board([models.squares(), read_picture(shared / "kmodels" / "astronaut.png")], model=entry.data)
    (line,) = run("faces.py", board)
    x, y, w, h = map(int, re.findall(r"=(\d+)", line))
    assert x < 160 < x + w and y < 110 < y + h and w < 100
    assert tuple(board.screen.frames[-1].pixels[y + h // 2, x]) == (0, 255, 0)


def test_faces_with_any_one_class_model():
    board = Board([models.squares(("red", 160, 112))], model=models.detector(("face",)), build="minimum")
    assert run("faces.py", board) == ["face 1.00 x=152 y=99 w=31 h=41"]


def test_analog_inputs():
    board = Board()
    board.analog = [0, 1, 20, 300, 4000, 4095]
    assert run("analog_inputs.py", board, seconds=3)[-1] == "A0=0 A1=1 A2=20 A3=300 A4=4000 A5=4095"


@pytest.mark.parametrize("lamp", [0, 65, 180])
def test_the_light_seeker_turns_back_to_the_lamp(lamp):
    board = Board()

    def heading():
        return (board.pins[22].pwm[1] - 2.5) * 18

    def shine():
        if board.pins[22].pwm:
            board.analog[0] = round(4000 - 15 * abs(heading() - lamp))
        board.clock.at(board.clock.now + 0.02, shine)

    shine()
    assert run("light_seeker.py", board, seconds=7)[-1] == f"brightest at {lamp} degrees: 4000"
    assert heading() == pytest.approx(lamp, abs=0.1)
