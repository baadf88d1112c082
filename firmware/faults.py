"""What can stop the firmware, each in words that give the fix, and how the LCD shows it."""

import lcd

from freespace import LETTER_WIDTH
from screen import printable

FIXES = {
    "old-maixpy": "This MaixPy is too old. Flash v0.5.1 or later with kpukit flash.",
    "unknown-firmware": "kpukit cannot run a model on this firmware. Flash MaixPy with kpukit flash.",
    "no-model": "No kmodel v3 is at %s. Run kpukit deploy MODEL.",
    "no-card": "The model at %s has no card or is cut short. Run kpukit deploy MODEL, after kpukit card if it asks.",
    "bad-card": "The card of the model at %s is unusable (%s). Run kpukit deploy MODEL again.",
    "bad-model": "The model at %s is damaged. Run kpukit deploy MODEL again.",
    "unsupported": "This detector does not end in a dequantize. Make it again with kpukit compile.",
    "bad-rule": "A rule names '%s' but the model has no such label. Correct --on and deploy again.",
    "bad-setting": "%s. Correct the settings in main.py.",
    "no-app": "The app %s is not in %s. Run kpukit deploy MODEL --app FILE.",
    "app": "The app failed at %s: %s. Correct it and deploy again.",
    "memory": "Too little memory for this model. Reset the board. If this lasts flash a minimum build of MaixPy or "
    "train with --size s.",
    "heap": "Python's heap is full. At the prompt import Maix (on CanMV maix) and call its utils.gc_heap_size(900000). "
    "Then reset.",
    "no-camera": "No camera answers. Unplug the board and push the camera's ribbon fully into its socket.",
    "camera-timeout": "The camera sent no picture. Trying again. If this lasts check its ribbon.",
    "error": "Unexpected %s. Check any edits to main.py or run kpukit deploy MODEL again.",
}

IDE_STOP = "IDE interrupt"  # the Stop button raises a plain Exception with this text
FAULT_LINE_HEIGHT = 16
MAX_FAULT_LINES = 13


class Failure(Exception):
    """Its arguments are a code and the text for the user."""


def failure(code: str, *details: object) -> Failure:
    """Make the exception for a fault.

    Args:
        code: A key of FIXES.
        *details: A value for each %s in its text.
    """
    return Failure(code, FIXES[code] % details)


def is_stop(error: BaseException) -> bool:
    """Whether it is Ctrl-C or the IDE's Stop, which must never be taken for a fault."""
    return isinstance(error, KeyboardInterrupt) or error.args == (IDE_STOP,)


def show_fault(code: str, text: str) -> None:
    """Write a fault straight to the LCD, so that it needs neither camera nor memory."""
    columns = lcd.width() // LETTER_WIDTH - 2  # a letter's margin on each side
    lines = ["Fault: " + code, "", ""]
    for word in printable(text).split():
        if len(lines[-1] + word) > columns:
            lines.append("")
        lines[-1] += word + " "

    lcd.clear()
    for row, line in enumerate(lines[:MAX_FAULT_LINES]):
        y = FAULT_LINE_HEIGHT * (row + 1)
        colour = lcd.RED if row == 0 else lcd.WHITE
        lcd.draw_string(LETTER_WIDTH, y, line, colour, lcd.BLACK)
