"""Reads the labels and anchors that come with someone else's model, in the forms that people copy them in."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.shell import quoted
from kpukit.core.text import decode_text
from kpukit.data.formats import data_yaml
from kpukit.data.formats.base import BadLabels, class_name, read_bytes, without_numbers, without_wrapping

GivenLabels = str | Path | Sequence[str]
GivenAnchors = str | Path | Sequence[float] | Sequence[Sequence[float]]

_FILE_SUFFIXES = (".txt", ".names", ".labels", ".list", ".csv", ".json", ".py")
_SCRIPT_LIST = re.compile(r"""\s*(?:\w+\s*=\s*)?[\[(]\s*(["'].*)[\])]\s*""", re.DOTALL)  # labels = ["a", "b"]
_BETWEEN_NAMES = re.compile("[,，]")
_BETWEEN_CELLS = re.compile("[,，;]")  # spreadsheets in many countries save semicolons
_DECIMAL_COMMAS = re.compile(r"[^.]*\d,\d+\s*;[^.]*")  # as in 1,08;1,19
_NUMBER = re.compile(r"[^\s,，;()\[\]{}]+")  # whatever lies between spaces, commas and brackets
_CELL_SIDES = (8, 16, 32, 64)  # in pixels
_ROUNDING = 0.02  # of anchors in cells, as they are written


def read_labels(labels: GivenLabels | None) -> tuple[str, ...]:
    """Read a model's class names.

    Args:
        labels: A list, names between commas, a data.yaml, or a text file. That has a name on each line, or all on one
            line, or a list as MaixHub writes it. Numbers that only count its lines are left out.

    Returns:
        The names in order. There are none for None.

    Raises:
        KpukitError: If the file cannot be read, or a name is empty, repeated or not one line.
    """
    if labels is None:
        return ()
    names = _given_names(labels)
    for name, count in Counter(names).items():
        if count > 1:
            raise _invalid("labels", f"{name!r} is given {count} times. Give each class a name of its own.")
    return names


def read_anchors(anchors: GivenAnchors | None) -> tuple[tuple[float, float], ...]:
    """Read a detector's anchors.

    Args:
        anchors: Pairs, or a flat list of numbers, or text with commas, spaces or brackets between the numbers, or a
            text file of that. Of a file with a line in pixels and the same in grid cells, the cells are taken.

    Returns:
        A width and a height for each anchor. There are none for None.

    Raises:
        KpukitError: If the file cannot be read, or these are not an even count of numbers.
    """
    if anchors is None:
        return ()
    advice = "Write it like 1.08,1.19,3.42,4.41."
    try:
        sides = _numbers(anchors)
    except BadLabels as error:
        raise _invalid("anchors", f"{error}. {advice}") from None
    except (TypeError, ValueError):
        raise _invalid("anchors", f"{str(anchors)!r} is not a list of numbers. {advice}") from None
    if len(sides) % 2:
        raise _invalid("anchors", f"That is {len(sides)} numbers. Give a width and a height for each anchor.")
    widths, heights = sides[::2], sides[1::2]
    return tuple(zip(widths, heights, strict=True))


def _given_names(labels: GivenLabels) -> tuple[str, ...]:
    if not isinstance(labels, str | Path):
        return tuple(labels)
    if str(labels).lower().endswith(data_yaml.SUFFIXES):
        names = data_yaml.read(Path(labels)).names
        if not names:
            raise _invalid("labels", f"{labels} has no `names:`. Give names like cat,dog.")
        return tuple(names.values())
    try:
        return tuple(class_name(name) for name in _names(labels))
    except BadLabels as error:
        raise _invalid("labels", f"{error}. Give names like cat,dog or a .txt file with one on each line.") from None


def _is_file(text: str | Path) -> bool:
    """Whether this names a file. One plain word is a class, even if a file here has that name."""
    if isinstance(text, Path) or text.lower().endswith(_FILE_SUFFIXES):
        return True
    with suppress(OSError, ValueError):
        return any(mark in text for mark in "./\\") and Path(text).is_file()
    return False


def _lines(text: str | Path) -> list[str]:
    """The lines of the file that `text` names, or else `text` itself. Empty ones and comments are left out."""
    if not _is_file(text):
        return [str(text)] if text else []
    lines = without_wrapping(decode_text(read_bytes(Path(text)), str(text)).splitlines())
    filled = [line.strip() for line in lines if _BETWEEN_CELLS.sub("", line).strip()]
    kept = [line for line in filled if not line.startswith("# ")]
    if not kept:
        raise BadLabels(f"{text} is empty")
    is_one_value = sum("=" in line for line in kept) == 1 and not any("import " in line for line in kept)
    if str(text).lower().endswith(".py") and not is_one_value:
        command = f"kpukit card MODEL --script {quoted(text)} --out NEW"
        raise KpukitError(f"{text} is a script, not a list. Read it with: {command}")
    return kept


def _names(labels: str | Path) -> list[str]:
    lines = _lines(labels)
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        literal = ast.literal_eval(re.sub(r"^\w+\s*=\s*", "", "\n".join(lines)))
        if isinstance(literal, list | tuple) and all(isinstance(name, str) for name in literal):
            return list(literal)
    script_list = _SCRIPT_LIST.fullmatch(" ".join(lines))
    if len(lines) > 1 and not script_list:
        return without_numbers([_unquoted(line.rstrip(",;")) for line in lines])
    text = script_list[1] if script_list else "".join(lines)
    text = text.strip().removesuffix(",")
    if _is_file(labels):
        return without_numbers([_unquoted(name) for name in _BETWEEN_CELLS.split(text)])
    return [_unquoted(name) for name in _BETWEEN_NAMES.split(text)]


def _unquoted(name: str) -> str:
    name = name.strip()
    is_quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1] if is_quoted else name


def _numbers(anchors: GivenAnchors) -> list[float]:
    if not isinstance(anchors, str | Path):
        return np.array(anchors, float).ravel().tolist()
    text = "\n".join(line.partition("#")[0] for line in _lines(anchors))
    _, _, after_name = text.rpartition("=")  # anchor = (1.08, 1.19)
    if _DECIMAL_COMMAS.fullmatch(after_name):
        raise BadLabels("its commas could be decimal commas, or stand between whole numbers")
    rows = [[float(number) for number in _NUMBER.findall(line)] for line in after_name.splitlines()]
    rows = [row for row in rows if row]
    match rows:
        case [first, second] if len(first) == len(second) > 2:  # CanMV's tools write pixels, then cells
            cells, pixels = sorted(rows, key=sum)
            if any(np.allclose(np.divide(pixels, side), cells, rtol=0, atol=_ROUNDING) for side in _CELL_SIDES):
                return cells
        case [first, [_]] if len(first) % 2 == 0:  # Darknet's gen_anchors.py adds their mean IoU
            return first
    return [number for row in rows for number in row]


def _invalid(argument: str, message: str) -> KpukitError:
    return KpukitError(f"Invalid value for `{argument}`: {message}")
