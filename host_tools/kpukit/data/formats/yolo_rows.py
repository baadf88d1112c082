"""The rows of YOLO's label files. One row can mean several things, so all of a data set's rows are looked at first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kpukit.data.formats.base import BadLabels, LabelledShape, enclosing, from_centre, is_tilted, number

_BOX = 4  # x, y, width, height
_MAX_FRACTION = 2  # a box may hang over the edge, but anything past this is in pixels
_SLACK = 0.02  # of the picture, by which what is inside may stick out
_MOSTLY = 0.9
_FEWEST_FIXED_DECIMALS = 3
_VISIBILITIES = (0, 1, 2)
_COMMENT = re.compile(r"#.*")
_FORMS = "a row must be `class x y width height` or `class x1 y1 x2 y2 x3 y3 ...`"

Numbers = Sequence[float]


class YoloRow(NamedTuple):
    """One object: its line in the file from 1, its class, and the numbers after that."""

    line: int
    class_number: int
    values: Numbers


@dataclass(frozen=True)
class RowLayout:
    """What the rows of one data set hold.

    Attributes:
        keypoints: Whether a long row is a box and its key points, and not a polygon.
        may_be_keypoints: Whether it fits both, with nothing to tell which.
        score_first: Whether a score comes before the box, and not after it.
        mostly_boxes: Whether long rows are the exception.
    """

    keypoints: bool
    may_be_keypoints: bool
    score_first: bool
    mostly_boxes: bool

    def shape(self, row: YoloRow, name: str) -> LabelledShape:
        """The object in a row, with corners in fractions of the picture.

        Raises:
            BadLabels: If the row is not one object.
        """
        values = row.values
        if len(values) == _BOX + 1:
            values = self._without_extra(values)
        elif self.keypoints:
            values = values[:_BOX]
        if len(values) % 2:
            raise BadLabels(_FORMS)
        largest = max(map(abs, values))
        if largest > _MAX_FRACTION:
            raise BadLabels(
                f"{largest:g} looks like pixels, but YOLO's coordinates are fractions of the picture, 0 to 1"
            )
        if len(values) == _BOX:
            return LabelledShape(name, from_centre(*values))
        if self.mostly_boxes and _is_several_boxes(values):
            raise BadLabels("it looks like several rows run together; put each box on a line of its own")
        xs, ys = values[0::2], values[1::2]
        return LabelledShape(name, enclosing(xs, ys), rotated=is_tilted(xs, ys))

    def has_score(self, row: YoloRow) -> bool:
        """Whether a row has a model's confidence. A whole number in its place is a track's id, or a person's 1."""
        return len(row.values) == _BOX + 1 and 0 < row.values[0 if self.score_first else _BOX] < 1

    def _without_extra(self, values: Numbers) -> Numbers:
        if self.score_first:
            return values[1:]
        extra = values[_BOX]
        if not (0 <= extra <= 1 or extra.is_integer()):
            raise BadLabels(f"{extra:g} after the box is neither a score nor an id; give a turned box by its corners")
        return values[:_BOX]


def without_comments(text: str) -> str:
    """A label file's text, less what follows each #."""
    return _COMMENT.sub("", text)


def parse(lines: list[str]) -> list[YoloRow]:
    """The rows of one file. Boxes that were run together on a line are parted, where it is plain how.

    Raises:
        BadLabels: If a line is not a class number and at least four more numbers.
    """
    rows = []
    for line_number, line in enumerate(lines, 1):
        try:
            if fields := _fields(without_comments(line)):
                rows += [_row(line_number, each) for each in _parted(fields)]
        except BadLabels as error:
            raise BadLabels(f"line {line_number}: {error}") from error
    return rows


def layout_of(rows: Sequence[YoloRow], has_kpt_shape: bool) -> RowLayout:
    """Tell from all of a data set's rows what they hold. `has_kpt_shape` is whether its data.yaml has that key."""
    scored = [row.values for row in rows if len(row.values) == _BOX + 1]
    fit_score_first = sum(0 <= values[0] <= 1 and _is_in_picture(values[1:]) for values in scored)
    fit_score_last = sum(_is_in_picture(values[:_BOX]) for values in scored)
    score_first = fit_score_last < _MOSTLY * len(scored) <= fit_score_first

    long = [row.values for row in rows if len(row.values) > _BOX + 1]
    mostly_boxes = 2 * len(long) <= len(rows)
    is_uniform = not mostly_boxes and len({len(values) for values in long}) == 1
    flagged = is_uniform and _mostly([_has_visibilities(values) for values in long])
    fits = is_uniform and _mostly([_holds_its_points(values) for values in long])
    keypoints = has_kpt_shape or flagged or (fits and 3 * sum(map(_is_no_outline, long)) >= len(long))
    return RowLayout(keypoints, fits and not keypoints, score_first, mostly_boxes)


def _fields(row: str) -> list[str]:
    """A comma parts the numbers, unless spaces or semicolons do: then one between digits is a decimal comma."""
    fields = re.sub(r";|,\s", " ", row).strip(" ,").split()
    if len(fields) == 1:
        return fields[0].split(",")
    return [field.replace(",", ".") for field in fields]


def _parted(fields: list[str]) -> list[list[str]]:
    """The rows in a line. A lost line break leaves a space, or else joins the next class to the last height."""
    if len(fields) < 2 * _BOX + 1:
        return [fields]
    spaced = _unjoined(fields)
    rows = [spaced[start : start + _BOX + 1] for start in range(0, len(spaced), _BOX + 1)]
    are_boxes = all(len(row) == _BOX + 1 and row[0].isdecimal() and "." in row[1] and "." in row[3] for row in rows)
    if are_boxes and all(_is_in_picture(_row(0, row).values) for row in rows):
        return rows
    return [fields]


def _unjoined(fields: list[str]) -> list[str]:
    """Where all numbers have the same count of decimals but every height has more, the rest is the next row's class."""
    decimals = [len(field.partition(".")[2]) for field in fields]
    usual = decimals[1]
    joints = list(range(_BOX, len(fields) - 1, _BOX))
    unusual = [at for at in range(1, len(fields)) if decimals[at] != usual]
    if usual < _FEWEST_FIXED_DECIMALS or unusual != joints:
        return fields
    spaced = []
    for at, field in enumerate(fields):
        cut = field.find(".") + 1 + usual
        spaced += [field[:cut], field[cut:]] if at in joints else [field]
    return spaced


def _row(line_number: int, fields: list[str]) -> YoloRow:
    if len(fields) <= _BOX:
        raise BadLabels(_FORMS)
    class_number = number(fields[0], "the class")
    if class_number < 0 or not class_number.is_integer():
        raise BadLabels(f"the class is {fields[0]}, not a whole number from 0")
    return YoloRow(line_number, int(class_number), [number(field, "a coordinate") for field in fields[1:]])


def _mostly(answers: list[bool]) -> bool:
    return sum(answers) >= _MOSTLY * len(answers)


def _is_in_picture(box: Numbers) -> bool:
    x, y, width, height = box
    across = abs(x - 0.5) + width / 2
    down = abs(y - 0.5) + height / 2
    return min(width, height) > 0 and max(across, down) <= 0.5 + _SLACK


def _contains(box: Numbers, point: Numbers) -> bool:
    x, y, width, height = box
    return abs(point[0] - x) <= width / 2 + _SLACK and abs(point[1] - y) <= height / 2 + _SLACK


def _has_visibilities(values: Numbers) -> bool:
    """Whether these are a box, and then x, y and COCO's visibility flag for each key point."""
    flags = values[_BOX + 2 :: 3]
    is_whole = len(values) == _BOX + 3 * len(flags)
    return is_whole and all(flag in _VISIBILITIES for flag in flags) and (2 in flags or _is_in_picture(values[:_BOX]))


def _holds_its_points(values: Numbers) -> bool:
    """Whether these could be a box and then points inside it, of two or three numbers each. 0, 0 is an unseen point."""
    box, rest = values[:_BOX], values[_BOX:]
    for step in (2, 3):
        points = [rest[start : start + 2] for start in range(0, len(rest), step)]
        if len(rest) % step == 0 and all(not any(point) or _contains(box, point) for point in points):
            return _is_in_picture(box)
    return False


def _is_no_outline(values: Numbers) -> bool:
    """A polygon's second corner is near its first. A box's width and height, taken as a corner, are often far off."""
    return not _contains(values[:_BOX], values[2:_BOX])


def _is_several_boxes(values: Numbers) -> bool:
    boxes = [values[start : start + _BOX] for start in range(0, len(values), _BOX)]
    return len(values) % _BOX == 0 and all(_is_in_picture(box) and _is_no_outline(box) for box in boxes)
