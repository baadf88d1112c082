"""Which column of a table of boxes holds what: by its heading, or with no headings by what its rows hold."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kpukit.data.formats.base import BadLabels, Corners, enclosing, from_centre, from_top_left, number
from kpukit.media.pictures import SUFFIXES

Row = list[str]

# Each meaning's headings, in lower case and without punctuation. Of two that a table has, the earlier is used.
_HEADINGS = {
    "picture": "imagepath imgpath filepath filename imagefilename imagefile imagename imgname image img file fname "
    "path imageid imgid frame id name",
    "class": "classname labelname categoryname class label category classes labels tag object objectclass name "
    "classid labelid categoryid",
    "x1": "xmin minx x1 left xtl bboxx bboxleft xleft",
    "y1": "ymin miny y1 top ytl bboxy bboxtop ytop",
    "x2": "xmax maxx x2 right xbr",
    "y2": "ymax maxy y2 bottom ybr",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "x": "x",
    "y": "y",
    "box width": "bboxwidth boxwidth bboxw w width",
    "box height": "bboxheight boxheight bboxh h height",
    "width": "imagewidth imgwidth width w",
    "height": "imageheight imgheight height h",
    "split": "split set subset",
    "score": "score scores confidence conf probability",
    "ignored": "difficult iscrowd isgroupof",
}
_QUADRILATERAL = {"x3", "x4", "x0", "angle", "rotation"}  # x1 and x2 are then not a box's sides
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"-?\d{1,3}(?P<mark>[., '])\d{3}(?!(?P=mark))[.,]\d+|-?\d{1,3}[ ']\d{3}")  # 1,200.5 or 1 200
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # or a number with three decimals
_AGREEING = 0.9  # the share of rows that a guessed order of columns must suit


def _from_corners(x1: float, y1: float, x2: float, y2: float) -> Corners:
    return enclosing((x1, x2), (y1, y2))


class BoxForm(NamedTuple):
    """Four meanings that make a box, and how."""

    columns: tuple[str, str, str, str]
    corners: Callable[..., Corners]


CORNERS = BoxForm(("x1", "y1", "x2", "y2"), _from_corners)
CENTRE = BoxForm(("cx", "cy", "box width", "box height"), from_centre)
TOP_LEFT = BoxForm(("x1", "y1", "box width", "box height"), from_top_left)
UNSTATED = BoxForm(("x", "y", "box width", "box height"), from_top_left)  # x and y may be the centre

# The orders in which tools write rows with no headings.
_ORDERS = [
    (CORNERS, "picture,x1,y1,x2,y2,class"),  # RetinaNet
    (CORNERS, "picture,class,x1,y1,x2,y2"),
    (CORNERS, "picture,width,height,class,x1,y1,x2,y2"),  # TensorFlow
    (CORNERS, "picture,x1,y1,x2,y2,class,width,height"),  # SKU-110K
    (TOP_LEFT, "class,x1,y1,box width,box height,picture,width,height"),  # Make Sense
    (CORNERS, "split,picture,class,x1,y1,,,x2,y2,,"),  # AutoML and TensorFlow Lite Model Maker
    (CORNERS, "picture,class,x1,y1,,,x2,y2,,"),
]


class Layout(NamedTuple):
    """How to read a table's rows.

    Attributes:
        form: How its boxes are given.
        columns: The position of each meaning.
        length: How many columns there are.
    """

    form: BoxForm
    columns: dict[str, int]
    length: int

    def cell(self, row: Row, meaning: str) -> str:
        """What a row has for a meaning, or an empty string."""
        position = self.columns.get(meaning, len(row))
        return row[position] if position < len(row) else ""

    def box(self, row: Row) -> list[str]:
        """The four cells that make a row's box, in plain digits."""
        return [_plain(self.cell(row, meaning)) for meaning in self.form.columns]

    def decimal_marks(self, rows: Iterable[Row]) -> set[str]:
        """The marks that these rows' boxes have where they cannot be between thousands."""
        cells = [cell for row in rows for cell in self.box(row) if not _THOUSANDS.fullmatch(cell)]
        return {mark for cell in cells for mark in ".," if mark in cell}


def by_headings(row: Row) -> Layout | None:
    """The layout that a row of headings gives, if it names a picture and a box."""
    headings = [re.sub(r"\(.*\)|[\W_]", "", heading.lower()) for heading in row]
    if _QUADRILATERAL.intersection(headings):
        return None
    for form in (CORNERS, CENTRE, TOP_LEFT, UNSTATED):
        columns: dict[str, int] = {}
        for meaning in (*form.columns, "picture", "class", "width", "height", "split", "score", "ignored"):
            positions = [headings.index(heading) for heading in _HEADINGS[meaning].split() if heading in headings]
            if free := [position for position in positions if position not in columns.values()]:
                columns[meaning] = free[0]
        if not {"picture", *form.columns} <= columns.keys():
            continue
        # With no heading for the class, any other column could be it.
        has_others = any(heading for position, heading in enumerate(headings) if position not in columns.values())
        return None if has_others and "class" not in columns else Layout(form, columns, len(row))
    return None


def by_contents(rows: Sequence[Row]) -> Layout | None:
    """The layout of a table with no headings, if exactly one of the known orders suits its rows."""
    suiting = []
    for form, order in _ORDERS:
        meanings = order.split(",")
        layout = Layout(form, {meaning: position for position, meaning in enumerate(meanings)}, len(meanings))
        boxed = [row for row in rows if is_picture(layout.cell(row, "picture")) and any(layout.box(row))]
        numeric = [row for row in boxed if all(map(_NUMBER.fullmatch, layout.box(row)))]
        decimal_marks = layout.decimal_marks(numeric) or {"."}
        suited = sum(_suits(layout, row, decimal_marks) for row in numeric)
        if 2 * len(numeric) > len(boxed) and suited >= _AGREEING * len(numeric):
            suiting.append(layout)
    return suiting[0] if len(suiting) == 1 else None


def is_picture(cell: str) -> bool:
    """Whether this is a picture's name or path."""
    return os.path.splitext(cell)[1].lower() in SUFFIXES


def coordinate(cell: str, decimal_marks: set[str]) -> float:
    """Parse a number. One such as 1,200 is read by the decimal marks of the table's other numbers.

    Raises:
        BadLabels: If it is no number, or nothing settles what its comma means.
    """
    if _THOUSANDS.fullmatch(cell):
        mark = cell[-4]
        if decimal_marks and mark not in decimal_marks:
            cell = cell.replace(mark, "")
        elif mark == "," and decimal_marks != {","}:
            raise BadLabels(f"{cell} could be over a thousand, or under; write it with no mark between the thousands")
    return number(cell.replace(",", ".") or None, "a coordinate")


def _plain(cell: str) -> str:
    """A number without full-width digits, or a mark between thousands that can be nothing else."""
    cell = unicodedata.normalize("NFKC", cell)
    if grouped := _GROUPED.fullmatch(cell):
        return cell.replace(grouped["mark"] or cell[-4], "")
    return cell


def _suits(layout: Layout, row: Row, decimal_marks: set[str]) -> bool:
    """Whether it has all the cells, a class, and a box whose corners are in order."""
    cells = layout.box(row)
    name = layout.cell(row, "class")
    if _NUMBER.fullmatch(name) and not name.isdigit():
        return False
    if any(row[layout.length :]) or not all(layout.cell(row, meaning) for meaning in layout.columns if meaning):
        return False
    try:
        x1, y1, x2, y2 = (coordinate(cell, decimal_marks) for cell in cells)
    except BadLabels:
        return False
    return layout.form is not CORNERS or (x1 < x2 and y1 < y2)
