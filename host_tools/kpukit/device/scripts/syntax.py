"""Parses a script as the board would, where Python itself refuses to."""

import ast
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kpukit.core.errors import KpukitError
from kpukit.core.text import decode_text
from kpukit.device.builds import GC_HEAP_BYTES

MAX_SCRIPT_BYTES = GC_HEAP_BYTES  # in which a board compiles it
_MOST_REPAIRED_BYTES = 4 << 20  # each repair parses the script again
_TAB_STOP = 8  # MicroPython's, whatever mix of tabs and spaces a script has

# A string, which is kept, or a comment.
_STRING_OR_COMMENT = re.compile(
    rb"""('''.*?'''|\"\"\".*?\"\"\"|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")|#[^\r\n]*""", re.DOTALL
)
_LEADING_ZEROS = re.compile(r"""(?<![\w."'])0+(?=\d)""")
_INDENT = re.compile(r"^[ \t]*", re.MULTILINE)
_LINE_END = re.compile(r"\r\n?")


class Parsed(NamedTuple):
    """A script's tree, and the numbers of the lines that were not Python and had to be moved or left out."""

    tree: ast.Module
    faulty_lines: tuple[int, ...]


def script_text(path: Path, used: Callable[[str], object] = str) -> str:
    """Read a script, or a file that it opens. A script's comments may be in any encoding, since the board skips them.

    Raises:
        KpukitError: If it is missing or too large.
        UnclearText: If it is not text, or what `used` picks out of it could be in several encodings.
    """
    if not path.is_file():
        raise KpukitError(f"There is no file {path}. Give the script that came with the model, such as boot.py.")
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise KpukitError(f"{path} is over {MAX_SCRIPT_BYTES >> 10} KiB, so it is no board's script. Check its name.")
    data = path.read_bytes()
    if path.suffix.lower() == ".py" and b"\0" not in data:
        code = _STRING_OR_COMMENT.sub(lambda match: match[1] or b"", data)
        with suppress(UnicodeDecodeError):
            return code.decode("utf-8-sig")
    return decode_text(data, path.name, used=used)


def parse_script(text: str, name: str) -> Parsed:
    """Parse a script, with tabs, numbers and names as MicroPython takes them.

    Args:
        text: The script.
        name: What an error calls it.

    Returns:
        Its tree, in which lines keep their numbers.

    Raises:
        KpukitError: If so much of it is not Python that the rest cannot be read.
    """
    spaced = _INDENT.sub(lambda indent: indent[0].expandtabs(_TAB_STOP), _LINE_END.sub("\n", text))
    lines = spaced.replace("\0", "").split("\n")
    faults: dict[int, str] = {}
    for _ in range(_MOST_REPAIRED_BYTES // max(len(text), 16 << 10)):
        try:
            with warnings.catch_warnings(action="ignore"):  # of escapes such as "\d"
                return Parsed(ast.parse("\n".join(lines)), tuple(faults))
        except (RecursionError, MemoryError):
            raise KpukitError(f"{name} is nested too deeply to read. Give `labels` and `anchors` instead.") from None
        except SyntaxError as error:
            number = min(error.lineno or 1, len(lines))
            line = lines[number - 1]
            repaired = _as_python(line, error)
            if repaired == line:
                faults.setdefault(number, error.msg)
                repaired = _stand_in(lines, number - 1, error)
            if repaired == line:
                break
            lines[number - 1] = repaired
    number, cause = next(iter(faults.items()), (1, "too many faults"))
    raise KpukitError(f"{name}, line {number}, is not valid Python: {cause}. Correct it.")


def _as_python(line: str, error: SyntaxError) -> str:
    """The line in Python's spelling, if its fault is one that MicroPython allows."""
    if "leading zeros" in error.msg:
        return _LEADING_ZEROS.sub("", line)
    if character := re.match(r"invalid character '(.)'", error.msg):  # MicroPython's names may hold any but ASCII
        return line.replace(character[1], "_")
    return line


def _stand_in(lines: list[str], index: int, error: SyntaxError) -> str:
    """The faulty line in step with the one before it, or else a statement that does nothing in its place."""
    line = lines[index]
    if isinstance(error, IndentationError):
        before = next((each for each in reversed(lines[:index]) if each.strip()), "")
        extra = " " if before.rstrip().endswith(":") else ""
        return _indent(before) + extra + line.lstrip()
    opens_block = line.rstrip().endswith(":")
    return _indent(line) + ("if unknown:" if opens_block else "pass")


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" "))]
