"""Short ways to run MaixPy source on a simulated board."""

from textwrap import dedent

CAMERA = """
import sensor, image, lcd, time
import KPU as kpu
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
"""


def run(board, *parts, **options):
    """The outcome of the parts as one script."""
    return board.run("\n".join(map(dedent, parts)), **options)


def variables(board, *parts):
    """The globals after a script that must finish."""
    outcome = run(board, *parts)
    assert outcome.kind == "finished", outcome.text
    return board.globals


def ending(board, *parts):
    """The exception line of a script that must raise, or the reason of one that must crash the board."""
    outcome = run(board, *parts)
    assert outcome.kind in ("error", "fault"), outcome
    return outcome.text.strip().splitlines()[-1] if outcome.kind == "error" else f"Fault: {outcome.text}"
