"""Reads the labels and anchors that come with someone else's model, in the forms that people copy them in."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.data.formats import data_yaml
from kpukit.data.formats.base import BadLabels, class_name, read_lines

GivenLabels = str | Path | Sequence[str]
GivenAnchors = str | Path | Sequence[float] | Sequence[Sequence[float]]

_TEXT_SUFFIXES = (".txt", ".names")
_SCRIPT_LIST = re.compile(r"""\s*(?:\w+\s*=\s*)?[\[(]\s*(["'].*)[\])]\s*""", re.DOTALL)  # labels = ["a", "b"]
_BETWEEN_NAMES = re.compile("[,，]")
_NUMBER = re.compile(r"[^\s,，;()\[\]{}]+")  # whatever lies between spaces, commas and brackets


def read_labels(labels: GivenLabels | None) -> tuple[str, ...]:
    """Read a model's class names.

    Args:
        labels: A list, names between commas, a data.yaml, or a text file. That has a name on each line, or all on one
            line, or a list as MaixHub writes it.

    Returns:
        The names in order. There are none for None.

    Raises:
        KpukitError: If the file cannot be read, or a name is empty or not one line.
    """
    if labels is None:
        return ()
    if not isinstance(labels, str | Path):
        return tuple(labels)
    if str(labels).lower().endswith(data_yaml.SUFFIXES):
        names = data_yaml.read(Path(labels)).names
        if not names:
            raise _invalid("labels", f"{labels} has no `names:`. Give names like cat,dog.")
        return tuple(names.values())
    try:
        return tuple(class_name(name) for name in _names(_lines(labels)))
    except BadLabels as error:
        raise _invalid("labels", f"{error}. Give names like cat,dog or a .txt file with one on each line.") from None


def read_anchors(anchors: GivenAnchors | None) -> tuple[tuple[float, float], ...]:
    """Read a detector's anchors.

    Args:
        anchors: Pairs, or a flat list of numbers, or text with commas, spaces or brackets between the numbers, or a
            text file of that.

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


def _lines(text: str | Path) -> list[str]:
    """The lines of the file that `text` names, or else `text` itself. Empty ones are left out."""
    if isinstance(text, Path) or text.lower().endswith(_TEXT_SUFFIXES):
        return [line for line in read_lines(Path(text)) if line]
    return [text] if text else []


def _names(lines: list[str]) -> list[str]:
    script_list = _SCRIPT_LIST.fullmatch(" ".join(lines))
    if len(lines) > 1 and not script_list:
        return lines
    text = script_list[1] if script_list else "".join(lines)
    names = _BETWEEN_NAMES.split(text.strip().removesuffix(","))
    return [name.strip().strip("\"'") for name in names]


def _numbers(anchors: GivenAnchors) -> list[float]:
    if not isinstance(anchors, str | Path):
        return np.array(anchors, float).ravel().tolist()
    text = " ".join(_lines(anchors))
    _, _, after_name = text.rpartition("=")  # anchor = (1.08, 1.19)
    return [float(number) for number in _NUMBER.findall(after_name)]


def _invalid(argument: str, message: str) -> KpukitError:
    return KpukitError(f"Invalid value for `{argument}`: {message}")
