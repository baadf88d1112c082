"""Why a script's run failed, and what to do about it."""

import re

from kpukit.virtual.maixpy.binding import NewerSyntax
from kpukit.virtual.maixpy.board import ScriptEnd

# The errors that other people's scripts most often end with, here as on a board.
_ADVICE = {
    r"no module named 'maix'": "That module belongs to CanMV and MaixPy v4. Use a script for MaixPy v1, with `KPU`.",
    r"no module named '(?P<name>\w+)'": r"If that module is a file, put \g<name>.py beside the script.",
    r"'board_info' has no attribute": (
        "board_info has only BOOT_KEY until /flash/config.json names more pins. "
        "Use the pin's IO number, or put a config.json beside the script."
    ),
    r"load error:200[25]": "There is no kmodel where the script looks. Give one with --model.",
    r"ENOMEM|load error:2006|region_layer_init err": (
        "The model, the camera and the LCD do not fit this MaixPy build together. "
        "`kpukit inspect MODEL` lists the builds with room: choose one with --build."
    ),
    r"check img format err": (
        "The image must have the model's input size, which `kpukit inspect MODEL` shows, "
        "and needs pix_to_ai() after resize() or cut()."
    ),
}


def failure(outcome: ScriptEnd, name: str) -> str | None:
    if isinstance(error := outcome.error, NewerSyntax):
        return f"{error.filename}, line {error.lineno}, uses {error.feature}, which MicroPython 1.11 lacks. Rewrite it."
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{error.filename}, line {error.lineno}, is not valid Python: {error.msg}. Correct it."
    if outcome.kind == "error":
        last = outcome.text.strip().rpartition("\n")[2]
        advice = [found.expand(text) for sign, text in _ADVICE.items() if (found := re.search(sign, last))]
        return "\n".join([f"{name} ended with an error that it did not catch:", outcome.text.strip(), *advice[:1]])
    return outcome.text.strip() if outcome.kind in ("fault", "reset") else None
