"""Values and exceptions as MicroPython prints them."""

import traceback
from types import ModuleType

import numpy as np

from kpukit.virtual.maixpy.binding import ERROR_NAMES, BoardOSError, NewerSyntax

# CPython's finer exception classes, under the names that the board would give.
_COARSER = {BoardOSError: OSError, RecursionError: RuntimeError, UnboundLocalError: NameError, NewerSyntax: SyntaxError}


def single(value: float) -> float:
    """`value` rounded to the board's 32-bit float."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def repr_of(value: object) -> str:
    """Like `repr`, but floats have the board's seven digits."""
    if type(value) is float:
        digits = f"{single(value):.7g}"
        return digits + ".0" if digits.lstrip("-").isdigit() else digits
    if type(value) is list:
        return f"[{', '.join(map(repr_of, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(repr_of, value))}{',' * (len(value) == 1)})"
    return repr(value)


def text_of(value: object) -> str:
    return repr_of(value) if type(value) in (float, list, tuple) else str(value)


def script_frames(error: BaseException) -> str:
    """The lines of a traceback that lie in the script; the simulator's own stand for the board's C code."""
    return "".join(
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if "__tick__" in frame.f_builtins
    )


def format_exception(error: BaseException) -> str:
    where = script_frames(error)
    if isinstance(error, SyntaxError) and error.lineno:
        where += f'  File "{error.filename}", line {error.lineno}\n'
    heading = "Traceback (most recent call last):\n" if where else ""
    return f"{heading}{where}{_COARSER.get(type(error), type(error)).__name__}: {_message(error)}\n"


def _message(error: BaseException) -> str:
    match error:
        case SyntaxError() if error.lineno and not isinstance(error, IndentationError):
            return "invalid syntax"
        case SyntaxError():
            return error.msg
        case NameError():
            return str(error).replace("is not defined", "isn't defined")
        case AttributeError(obj=ModuleType()):
            return f"'module' object has no attribute '{error.name}'"
        case ZeroDivisionError() if "by zero" in str(error):
            return "divide by zero"
        case OSError(args=(int(number),)) if number in ERROR_NAMES:
            return str(BoardOSError(number))
        case KeyError(args=(key,)):
            return text_of(key)
    return str(error)
