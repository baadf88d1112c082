"""Says why a script's run failed, and what to do about it, in the same words for the mock and for real firmware."""

import re

from kpukit.device.bundle import SCRIPT_NAME
from kpukit.device.syntax import explain_syntax_error
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.halts import ScriptEnd

# The errors that other people's scripts most often end with, here as on a board. The first that matches is used.
_ADVICE = {
    r"no module named 'maix'": "That module belongs to CanMV. Give a CanMV image with `firmware`.",
    r"no module named '(Maix|KPU)'": "That module belongs to MaixPy v1. Give a MaixPy image with `firmware`.",
    r"no module named '(?P<name>\w+)'": (
        r"If that module is a file, put \g<name>.py beside the script, or on the SD card if one is in. "
        "If it is part of the firmware, give a build that has it with `firmware`."
    ),
    r"name 'board_info' isn't defined": "Only old firmware has it built in. Add: from board import board_info",
    r"'board_info' has no attribute": (
        "board_info has only BOOT_KEY until /flash/config.json names more pins. "
        "Use the pin's IO number, or give `pin_names=True` for the Maixduino's. Other boards have other names."
    ),
    r"^TypeError: register\(\) (takes|missing)": (
        "Give the pin's function too, as in fm.register(9, fm.fpioa.GPIO0). Old firmware only printed a warning."
    ),
    r"no attribute '(init|run)_yolo3'": (
        "Sipeed's builds have only init_yolo2 and run_yolo2. Give the script's author's own image with `firmware`."
    ),
    r"doesn't take keyword arguments": "MicroPython's own functions mostly take their arguments by position only.",
    r"ENODEV": "The script needs an SD card. Give the folder of its files with `sd`.",
    r"\] EIO": (
        "If that line opens a picture, the file is not there. Put it beside the script. "
        "If it calls flush() on a file in /flash, close the file instead. "
        "If it talks to an I2C chip, try it on a board: only the camera answers here."
    ),
    r"ENOENT": "The script opens a file that is not there. Put it beside the script, or give a model with `model`.",
    r"load error:200[25]": "There is no kmodel that this build can load where the script looks. Give one with `model`.",
    r"load error:2003": "The model there is a kmodel v5, or is damaged. `kpukit inspect MODEL` says which.",
    r"ENOMEM|load error:2006|region_layer_init err|SYSCALL: Out of memory": (
        "The model, the camera and the LCD do not fit this MaixPy build together. "
        "`kpukit inspect MODEL` lists the builds with room: choose one with `build` or `firmware`."
    ),
    r"Sensor timeout": "No frame came. The camera must be running, after sensor.run(1), and its window must fit.",
    r"check img format err": (
        "The image must have the model's input size, which `kpukit inspect MODEL` shows, "
        "and needs pix_to_ai() after resize() or cut()."
    ),
}
_ENCRYPTED_ADVICE = (
    "The model is encrypted for one board's chip, and nothing else can load it. Give a plain .kmodel with `model`."
)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:  File .*\n)*.*", re.MULTILINE)
# What the firmware prints around a script's own output.
_FIRMWARE_WORDS = re.compile(
    r"\A(?s:.*)^Wiki +: https://maixpy.*|^kpu_net __del__$|^(?:MicroPython|CanMV) \S+ on \d{4}-.*", re.MULTILINE
)
_TAKES_PICTURES = re.compile(r"^[^#\n]*\bsnapshot\(", re.MULTILINE)
_CATCHES_ANYTHING = re.compile(r"^\s*except\s*(:|(Base)?Exception\b)", re.MULTILINE)
_LAST_LINES = 5


def explain_failure(end: ScriptEnd, name: str, text: str, board: SimulatedBoard) -> str | None:
    """Why a script's run failed, and what to do about it.

    MaixHub's template catches any error, prints it or draws it, and ends. That must not pass for success.

    Args:
        end: How it ended.
        name: Its file's name.
        text: The script.
        board: The board as the run left it.

    Returns:
        The message, or None if the run did not fail.
    """
    error = end.error
    if isinstance(error, SyntaxError) and error.lineno:
        return explain_syntax_error(error)
    if end.kind in ("fault", "reset"):
        return end.text.strip()

    printed = _scripts_output(board)
    tracebacks = [each.replace(f'"{SCRIPT_NAME}"', f'"{name}"') for each in _TRACEBACK.findall(printed)]
    last_was_traceback = any(match.end() == len(printed) for match in _TRACEBACK.finditer(printed))
    finished = end.kind == "finished"
    if end.kind == "error" or (finished and last_was_traceback):
        return f"{name} ended with this error:\n{_with_advice(end.text or tracebacks[-1], printed)}"
    if board.camera.taken or not _TAKES_PICTURES.search(text):
        return None
    # One that was stopped may only be waiting for a button, and may have got over an earlier error.
    if last_was_traceback or (finished and tracebacks):
        return f"{name} took no picture. It caught this error, and printed it:\n{_with_advice(tracebacks[-1], printed)}"
    if not finished or not _CATCHES_ANYTHING.search(text):
        return None
    message = f"{name} ended before its first picture. If it catches an error, have it call sys.print_exception."
    last_words = [*printed.splitlines()[-_LAST_LINES:], *board.screen.texts[-_LAST_LINES:]]
    return _with_advice("\n  ".join([f"{message} Its last words:", *last_words]), printed) if last_words else message


def _scripts_output(board: SimulatedBoard) -> str:
    """The end of what the script printed."""
    text = board.console.recent.decode(errors="replace").replace("\r", "")
    return _FIRMWARE_WORDS.sub("", text).strip()


def _with_advice(text: str, printed: str) -> str:
    text = text.strip()
    if "load error" in text and "encrypted model" in printed:
        return f"{text}\n{_ENCRYPTED_ADVICE}"
    for line in reversed(text.splitlines()):
        for pattern, advice in _ADVICE.items():
            if match := re.search(pattern, line):
                return f"{text}\n{match.expand(advice)}"
    return text
