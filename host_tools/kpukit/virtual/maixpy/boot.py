"""Starts one script as the firmware starts main.py, and explains why its run failed."""

import re

from kpukit.virtual.halts import SOFT_RESET, ScriptEnd
from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.printing import NewerSyntax

_REBOOT_SECONDS = 1
_PRELOADED = ("os", "sys", "time")  # MaixPy's own start-up leaves these among the globals, and some scripts use that

# The errors that other people's scripts most often end with, here as on a board. The first that matches is used.
_ADVICE = {
    r"no module named 'maix'": "That module belongs to CanMV and MaixPy v4. Use a script for MaixPy v1, with `KPU`.",
    r"no module named '(?P<name>\w+)'": r"If that module is a file, put \g<name>.py beside the script.",
    r"'board_info' has no attribute": (
        "board_info has only BOOT_KEY until /flash/config.json names more pins. "
        "Use the pin's IO number, or put a config.json beside the script."
    ),
    r"load error:200[25]": "There is no kmodel where the script looks. Give one with `model`.",
    r"ENOMEM|load error:2006|region_layer_init err": (
        "The model, the camera and the LCD do not fit this MaixPy build together. "
        "`kpukit inspect MODEL` lists the builds with room: choose one with `build`."
    ),
    r"check img format err": (
        "The image must have the model's input size, which `kpukit inspect MODEL` shows, "
        "and needs pix_to_ai() after resize() or cut()."
    ),
}


def boot(board: Board, text: str, name: str) -> ScriptEnd:
    """Run a script, and again after each `machine.reset()`. Its traceback goes to the console, as on the board."""
    while True:
        for module in _PRELOADED:
            board.globals[module] = board.interpreter.load(module)
        end = board.run(text, name)
        if end.kind != "reset" or board.reset_cause != SOFT_RESET:
            break
        board.clock.now += _REBOOT_SECONDS
        board.reset()
    if end.kind == "error":
        board.print(end.text)
    return end


def explain_failure(end: ScriptEnd, name: str) -> str | None:
    """Why the script called `name` failed, and what to do about it. None if it finished or was stopped."""
    error = end.error
    if isinstance(error, NewerSyntax):
        return f"{error.filename}, line {error.lineno}, uses {error.feature}, which MicroPython 1.11 lacks. Rewrite it."
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{error.filename}, line {error.lineno}, is not valid Python: {error.msg}. Correct it."
    if end.kind in ("fault", "reset"):
        return end.text.strip()
    if end.kind != "error":
        return None
    traceback = end.text.strip()
    message = f"{name} ended with an error that it did not catch:\n{traceback}"
    _, _, last_line = traceback.rpartition("\n")
    for pattern, advice in _ADVICE.items():
        if match := re.search(pattern, last_line):
            return f"{message}\n{match.expand(advice)}"
    return message
