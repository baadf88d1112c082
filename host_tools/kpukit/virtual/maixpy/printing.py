"""Values and exceptions as MicroPython prints them."""

import re
import traceback
from types import ModuleType

import numpy as np

from kpukit.device.syntax import NewerSyntax
from kpukit.virtual.maixpy.arguments import ERROR_NAMES, BoardOSError

# CPython's finer exception classes, and the ones that the board would raise.
_BOARD_CLASS: dict[type, type] = {
    BoardOSError: OSError,
    RecursionError: RuntimeError,
    UnboundLocalError: NameError,
    NewerSyntax: SyntaxError,
}
_CLASS_BEFORE_FUNCTION = re.compile(r"^[\w.<>]+\.(?=[\w<>]+\(\))")  # the board names only the function


def single(value: float) -> float:
    """`value` rounded to the board's 32-bit float."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def repr_of(value: object) -> str:
    """Like `repr`, but floats have the board's seven digits."""
    if type(value) is float:
        digits = f"{single(value):.7g}"
        is_whole = digits.lstrip("-").isdigit()
        return f"{digits}.0" if is_whole else digits
    if type(value) is list:
        return f"[{', '.join(map(repr_of, value))}]"
    if type(value) is tuple:
        inside = ", ".join(map(repr_of, value))
        return f"({inside},)" if len(value) == 1 else f"({inside})"
    if type(value) is dict:
        pairs = [f"{repr_of(key)}: {repr_of(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    return repr(value)


def text_of(value: object) -> str:
    """Like `str`, but floats have the board's seven digits."""
    if type(value) in (float, list, tuple, dict):
        return repr_of(value)
    return str(value)


def script_frames(error: BaseException) -> str:
    """The lines of a traceback that lie in the script; the simulator's own stand for the board's C code."""
    lines = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if "__tick__" in frame.f_builtins:
            code = frame.f_code
            lines.append(f'  File "{code.co_filename}", line {line}, in {code.co_name}\n')
    return "".join(lines)


def format_exception(error: BaseException) -> str:
    """The traceback that the board would print."""
    where = script_frames(error)
    if isinstance(error, SyntaxError) and error.lineno:
        where += f'  File "{error.filename}", line {error.lineno}\n'
    heading = "Traceback (most recent call last):\n" if where else ""
    error_class = _BOARD_CLASS.get(type(error), type(error))
    return f"{heading}{where}{error_class.__name__}: {_message(error)}\n"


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
        case TypeError():
            return _CLASS_BEFORE_FUNCTION.sub("", str(error))
        case KeyError(args=(key,)):
            return text_of(key)
    return str(error)
