"""Runs our main.py on the simulated board, and reads the lines that it sends."""

import re
from pathlib import Path

import kpukit
from kpukit.device.bundle import main_py
from kpukit.device.settings import Settings
from kpukit.onboard import protocol

MAIN_OF_0_2_0 = (Path(__file__).parents[1] / "firmware" / "main-0.2.0.txt").read_text()


def edited(script, **values):
    """A main.py with the text of some settings changed, as by hand."""
    for name, value in values.items():
        line = re.search(rf"^    {name} = .*", script, re.MULTILINE)[0]
        script = script.replace(line, f"    {name} = {value}", 1)
    return script


def run_main(board, seconds=20, **settings):
    """As the IDE's Run button does. It ends with the pictures, or after `seconds` of board time."""
    outcome = board.run(main_py(Settings(**settings)), fresh=True, seconds=seconds)
    assert outcome.kind != "fault", outcome.text
    return outcome


def slowly(board, picture, seconds=0.25):
    """Show one picture for ever through a slow camera, so that board time passes in few frames."""

    def pictures():
        while True:
            board.clock.now += seconds
            yield picture

    board.camera.show(pictures())
    return board


def heard(port, kind=tuple):
    """The protocol's messages of one kind that a port of the board has sent."""
    messages = map(protocol.parse_line, bytes(port.sent).splitlines())
    return [message for message in messages if isinstance(message, kind)]


def commands(port):
    return [action.command for action in heard(port, protocol.Action)]


def boot_main(firmware, pictures, model, sd=None, camera="gc0328", prepare=None, **settings):
    """Boot main.py on an image, or with None on the mock, and give the board once the pictures have run out."""
    run = kpukit.simulate(
        None, model, pictures, settings=settings, firmware=firmware, sd=sd, camera=camera, prepare=prepare
    )
    run.check()
    return run.board
