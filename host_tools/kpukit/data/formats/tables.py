"""Tables with a row for each box: the CSV of TensorFlow, RetinaNet, VoTT, Make Sense and AutoML, and their kin."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kpukit.data.dataset import Problem
from kpukit.data.formats.base import (
    Annotation,
    BadLabels,
    LabelledShape,
    Labelling,
    StatedSize,
    class_name,
    stated_size,
)
from kpukit.data.formats.table_columns import UNSTATED, Layout, Row, by_contents, by_headings, coordinate, is_picture
from kpukit.data.names import split_named
from kpukit.data.tree import Tree

FORMAT = "csv"

_SEPARATORS = ",;\t| "
_ROWS_JUDGED = 200
_MAX_FRACTION = 1.5  # a box may hang over the edge
_ONLY_CLASS = "object"
_OPEN_IMAGES_CLASS = re.compile(r"/[mg]/\w+")


class Table(NamedTuple):
    """A table of boxes, with the line number of each row below its headings."""

    layout: Layout
    rows: list[tuple[int, Row]]


def parse(text: str) -> Table | None:
    """Find a table of people's boxes in a file's text. None if it is anything else, such as a model's output.

    Raises:
        BadLabels: If it starts as such a table, but its later rows cannot be told apart.
    """
    for separator in _SEPARATORS:
        try:
            start = [row for _, row in islice(_rows(text, separator), _ROWS_JUDGED)]
        except BadLabels:
            continue
        for position, row in enumerate(start):
            if any(map(is_picture, row)):
                break
            if layout := by_headings(row):
                below = islice(_rows(text, separator), position + 1, None)
                return _if_usable(Table(layout, [(line, cells) for line, cells in below if cells != row]))
        if not _has_headings(start) and (layout := by_contents(start)):
            return _if_usable(Table(layout, list(_rows(text, separator))))
    return None


def read(table: Table, path: Path, tree: Tree, labelling: Labelling) -> None:
    """Add what a table says to `labelling`. A row with a picture and no box makes it background.

    Raises:
        BadLabels: If nothing shows whether its x and y are a corner or the centre.
    """
    layout = table.layout
    decimal_marks = layout.decimal_marks(row for _, row in table.rows)
    annotations: dict[str, Annotation] = {}
    name = ""
    for line, row in table.rows:
        written = layout.cell(row, "picture")
        name = written or name  # a spreadsheet's merged cell is saved in its first row only
        is_note = not is_picture(written) and not any(layout.box(row)) and not any(row[1:])
        if is_note or not (name or any(map(str.isdigit, "".join(layout.box(row))))):
            continue  # a title, or a row of units
        if name not in annotations:
            annotations[name] = labelling.add(path, name, tree)
            annotations[name].size = _size(layout, row, decimal_marks)
            annotations[name].split = split_named(layout.cell(row, "split"))
        try:
            if not written:
                raise BadLabels("the row names no picture")
            annotations[name].shapes += _shapes(layout, row, decimal_marks)
        except BadLabels as error:
            annotations[name].fault = f"line {line}: {error}"

    values = [abs(value) for each in annotations.values() for shape in each.shapes for value in shape.corners]
    in_fractions = bool(values) and max(values) <= _MAX_FRACTION
    for annotation in annotations.values():
        annotation.normalised = in_fractions
    if not annotations:
        labelling.problems.append(Problem("unread-labels", path, "not used: it has headings, but no rows"))
    if layout.form is UNSTATED:
        advice = "rename them xmin and ymin if they are the top left corner, or x_center and y_center"
        if in_fractions:
            raise BadLabels(f"its headings x and y do not say which point of a box they are; {advice}")
        labelling.problems.append(Problem("unclear-columns", path, f"x and y were taken for the corner; {advice}"))
    if "class" not in layout.columns:
        labelling.problems.append(Problem("no-names", path, f"it has no class column, so each box is {_ONLY_CLASS!r}"))


def _rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """The rows that are neither blank nor comments, without their cells' outer spaces."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells]
            if any(row) and not (row[0].startswith("# ") and not any(map(is_picture, row)) and not by_headings(row)):
                yield reader.line_num, row
    except csv.Error as error:
        raise BadLabels(f"line {reader.line_num}: {error}") from error


def _has_headings(rows: list[Row]) -> bool:
    """Whether there is a full row above the first picture. Headings that are not known forbid a guess."""
    for row in rows:
        if any(map(is_picture, row)):
            break
        if sum(map(bool, row)) > 4:
            return True
    return False


def _if_usable(table: Table) -> Table | None:
    """Open Images gives people's boxes a confidence of 1, and ids in place of their classes."""
    for _, row in table.rows:
        is_guess = not re.fullmatch(r"(1([.,]0*)?)?", table.layout.cell(row, "score"))
        if is_guess or _OPEN_IMAGES_CLASS.fullmatch(table.layout.cell(row, "class")):
            return None
    return table


def _size(layout: Layout, row: Row, decimal_marks: set[str]) -> StatedSize | None:
    try:
        return stated_size(*(coordinate(layout.cell(row, side), decimal_marks) for side in ("width", "height")))
    except BadLabels:
        return None


def _shapes(layout: Layout, row: Row, decimal_marks: set[str]) -> list[LabelledShape]:
    """The row's box, if it has one."""
    cells = layout.box(row)
    if not any(cells) and not layout.cell(row, "class"):
        return []
    if any(row[layout.length :]):
        raise BadLabels(f"it has more than {layout.length} cells; put quotes round one that holds a comma")
    name = class_name(layout.cell(row, "class")) if "class" in layout.columns else _ONLY_CLASS
    values = [coordinate(cell, decimal_marks) for cell in cells]
    ignored = layout.cell(row, "ignored").lower() in ("1", "true")
    return [LabelledShape(name, layout.form.corners(*values), ignored)]
