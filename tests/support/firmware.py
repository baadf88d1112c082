"""Runs our main.py on the simulated board, and reads what it says."""

from kpukit.kmodel.bundle import main_py
from kpukit.kmodel.settings import Settings
from kpukit.onboard import protocol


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
