"""Reads and checks what the user asks to follow: which classes to keep, and the line to count at."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from kpukit.core.errors import KpukitError
from kpukit.core.progress import listed
from kpukit.onboard import actions

# Not taken from geometry.py, since `doctor` imports this module and must start when NumPy is broken.
_FRAME_SIZE = (actions.FRAME_WIDTH, actions.FRAME_HEIGHT)

Line = tuple[int, int, int, int]  # x1, y1, x2, y2
Counts = dict[str, tuple[int, int]]  # each label's totals, in the first direction and in the second

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,9}(\.0*)?")


class Crossing(NamedTuple):
    """An object that has just crossed the counting line.

    Attributes:
        id: The object's id.
        label: The class that it has had in most frames.
        direction: 0 or 1, the place of the total that it was added to.
    """

    id: int
    label: str
    direction: int


def refuse_without_boxes(task: str, **given: bool) -> None:
    """Refuse, for a classifier, the arguments that work on boxes.

    Args:
        task: "detector" or "classifier".
        **given: Whether each such argument was given, by its name.

    Raises:
        KpukitError: If one was given for a classifier.
    """
    asked = [name for name, is_given in given.items() if is_given]
    if asked and task == "classifier":
        raise KpukitError(f"`{asked[0]}` works on boxes, and a classifier gives none. Use a detector.")


def read_only(only: str | Iterable[str], labels: Sequence[str]) -> tuple[str, ...]:
    """Find the classes that `only` names.

    Args:
        only: Labels with commas between them, or a list of labels. Capitals and spaces matter only where two labels
            differ in nothing else. A label may have a comma of its own.
        labels: All of the model's labels.

    Returns:
        The labels as the model spells them, in its order.

    Raises:
        KpukitError: If none is named, or one is not the model's.
    """
    chosen = {label for text in _as_texts(only) for label in _labels_in(text, labels)}
    if not chosen:
        raise KpukitError(f"`only` names no class. Give some of {listed(map(repr, labels))}, or leave it out.")
    return tuple(label for label in dict.fromkeys(labels) if label in chosen)


def read_count_line(count_line: str | Iterable[float], size: tuple[int, int] | None = _FRAME_SIZE) -> Line:
    """Read the two ends of a counting line.

    Args:
        count_line: X1, Y1, X2 and Y2, as text or as numbers.
        size: The width and height of the picture that the line must lie in. With None, that is not checked.

    Returns:
        The four numbers.

    Raises:
        KpukitError: If they are not four whole numbers, the ends are the same, or one is outside the picture.
    """
    text = ",".join(_as_texts(count_line))
    fields = re.findall(r"[^\s,()\[\]]+", text)
    width, height = size or _FRAME_SIZE
    example = f'`count_line="{width // 2},0,{width // 2},{height}"`'
    if len(fields) != 4 or not all(map(_WHOLE_NUMBER.fullmatch, fields)):
        raise KpukitError(f"`count_line` takes four whole numbers of pixels, X1,Y1,X2,Y2, not {text!r}. Try {example}")
    x1, y1, x2, y2 = (int(float(field)) for field in fields)
    if (x1, y1) == (x2, y2):
        raise KpukitError(f"Both ends of `count_line` are at {x1},{y1}. Give two different points, as in {example}")
    for x, y in ((x1, y1), (x2, y2)):
        if size and not (0 <= x <= width and 0 <= y <= height):
            raise KpukitError(
                f"`count_line` has an end at {x},{y}, outside the picture of {width}x{height}. "
                f"Keep both ends inside it, as in {example}"
            )
    return x1, y1, x2, y2


def direction_names(line: Line) -> tuple[str, str]:
    """The way that each of a line's two totals goes, as the nearest of "right", "left", "up" and "down"."""
    x1, y1, x2, y2 = line
    if abs(y2 - y1) >= abs(x2 - x1):
        return ("right", "left") if y2 > y1 else ("left", "right")
    return ("up", "down") if x2 > x1 else ("down", "up")


def _as_texts(given: object) -> list[str]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [str(item) for item in given]
    return [str(given)]


def _labels_in(text: str, labels: Sequence[str]) -> list[str]:
    """Split at the commas, but for those inside a label. The longest label that fits is taken first."""
    most_parts = 1 + max(label.count(",") for label in labels)
    parts = text.split(",")
    found = []
    while parts:
        for count in range(min(most_parts, len(parts)), 0, -1):
            if matches := _matches(",".join(parts[:count]), labels):
                break
        if not matches and parts[0].strip():
            raise KpukitError(_unknown(parts[0].strip(), labels))
        found += matches
        del parts[:count]
    return found


def _matches(name: str, labels: Sequence[str]) -> list[str]:
    if name.strip() in labels:
        return [name.strip()]
    return [label for label in labels if _plain(label) == _plain(name)]


def _plain(label: str) -> str:
    return "".join(label.casefold().split())


def _unknown(name: str, labels: Sequence[str]) -> str:
    by_plain = {_plain(label): label for label in labels}
    alike = get_close_matches(_plain(name), by_plain)
    holding_it = [plain for plain in by_plain if _plain(name) in plain]
    near = [by_plain[plain] for plain in dict.fromkeys(alike + holding_it)]
    advice = f"Give some of {listed(map(repr, labels))}."
    if near:
        advice = f"Did you mean {listed(map(repr, near), between=' or ')}?"
    return f"`only` names {name!r}, which is not one of the model's classes. {advice}"
