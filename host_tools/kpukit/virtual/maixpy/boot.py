"""Starts one script as the firmware starts main.py."""

from kpukit.virtual.halts import SOFT_RESET, ScriptEnd, on_board
from kpukit.virtual.maixpy.board import Board

_REBOOT_SECONDS = 0.4  # from a reset to main.py, measured on the standard image
_PRELOADED = ("os", "sys", "time")  # MaixPy's own start-up leaves these among the globals, and some scripts use that


def boot(board: Board, text: str, name: str) -> ScriptEnd:
    """Run a script, and again after each `machine.reset()`. Its traceback goes to the console, as on the board."""
    while True:
        board.reset()
        for module in _PRELOADED:
            board.globals[module] = board.interpreter.load(module)
        end = board.run(text, name)
        if end.kind != "reset" or board.reset_cause != SOFT_RESET:
            break
        board.clock.now += _REBOOT_SECONDS
    if end.kind == "error":
        with on_board():
            board.print(end.text)
    return end
