"""Says why a script's run failed, and what to do about it, in the same words for the mock and for real firmware."""

import re

from kpukit.virtual.halts import ScriptEnd
from kpukit.virtual.maixpy.printing import NewerSyntax

# The errors that other people's scripts most often end with, here as on a board. The first that matches is used.
_ADVICE = {
    r"no module named 'maix'": "That module belongs to CanMV. Give a CanMV image with `firmware`.",
    r"no module named '(Maix|KPU)'": "That module belongs to MaixPy v1. Give a MaixPy image with `firmware`.",
    r"no module named '(?P<name>\w+)'": (
        r"If that module is a file, put \g<name>.py beside the script. "
        "If it is part of the firmware, give a build that has it with `firmware`."
    ),
    r"name 'board_info' isn't defined": "Only old firmware has it built in. Add: from board import board_info",
    r"'board_info' has no attribute": (
        "board_info has only BOOT_KEY until /flash/config.json names more pins. "
        "Use the pin's IO number, or give `pin_names=True` for the Maixduino's."
    ),
    r"ENOENT": "The script opens a file that is not there. Put it beside the script, or give a model with `model`.",
    r"load error:200[25]": "There is no kmodel that this build can load where the script looks. Give one with `model`.",
    r"ENOMEM|load error:2006|region_layer_init err": (
        "The model, the camera and the LCD do not fit this MaixPy build together. "
        "`kpukit inspect MODEL` lists the builds with room: choose one with `build` or `firmware`."
    ),
    r"check img format err": (
        "The image must have the model's input size, which `kpukit inspect MODEL` shows, "
        "and needs pix_to_ai() after resize() or cut()."
    ),
}
_PRINTED_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:  File .*\n)*.*", re.MULTILINE)
_TAKES_PICTURES = re.compile(r"^[^#\n]*\bsnapshot\(", re.MULTILINE)
_LAST_LINES = 5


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
    return f"{name} ended with an error that it did not catch:\n{_with_advice(end.text)}"


def explain_no_picture(text: str, name: str, output: bytes, lcd_texts: list[str]) -> str | None:
    """Why a script that took no picture has failed all the same. None if it was never going to take one.

    MaixHub's template catches any error, prints it or draws it, and ends. That must not pass for success.

    Args:
        text: The script.
        name: Its file's name.
        output: The end of what it printed.
        lcd_texts: What it left on the LCD.
    """
    if not _TAKES_PICTURES.search(text):
        return None
    printed = output.decode(errors="replace").replace("\r\n", "\n")
    if tracebacks := _PRINTED_TRACEBACK.findall(printed):
        return f"{name} took no picture. It caught this error, and printed it:\n{_with_advice(tracebacks[-1])}"
    last_words = [*printed.strip().splitlines()[-_LAST_LINES:], *lcd_texts[-_LAST_LINES:]]
    message = f"{name} ended before its first picture. If it catches an error, have it call sys.print_exception."
    return _with_advice("\n  ".join([f"{message} Its last words:", *last_words])) if last_words else message


def _with_advice(text: str) -> str:
    text = text.strip()
    for line in reversed(text.splitlines()):
        for pattern, advice in _ADVICE.items():
            if match := re.search(pattern, line):
                return f"{text}\n{match.expand(advice)}"
    return text
