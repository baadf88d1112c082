"""The lines of the event log: how values become fields, and where the numbering left off."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

LONGEST_FIELD = 100  # characters
FORMULA_MARKS = ("=", "+", "-", "@")


def csv_line(values: "Iterable[object]") -> str:
    """One line of a CSV file, with its end."""
    return ",".join([csv_field(value) for value in values]) + "\r\n"


def csv_field(value: object) -> str:
    """A number as it is, and anything else as quoted text on one line, which no spreadsheet takes for a formula."""
    if value is None:
        return ""
    if isinstance(value, (int, float)):
        return str(value)
    text = str(value)[:LONGEST_FIELD]
    for control in "\r\n\t\0":
        text = text.replace(control, " ")
    cells = text.split(";")  # where the comma is a decimal mark, a spreadsheet starts a cell after each
    cells = ["'" + cell if cell.lstrip(' "')[:1] in FORMULA_MARKS else cell for cell in cells]
    return '"%s"' % ";".join(cells).replace('"', '""')


def highest_number(names: "Iterable[bytes]") -> int:
    """The greatest whole number among these, or 0."""
    return max([0] + [int(name) for name in names if name.isdigit()])


def last_event_number(tail: bytes) -> int:
    """The greatest number that starts a line, in the end of a log. A spreadsheet may have saved it with semicolons."""
    lines = tail.replace(b";", b",").split(b"\n")[1:]  # the first is the header, or only part of a line
    return highest_number([line.partition(b",")[0] for line in lines])


def line_mending(tail: bytes) -> str:
    """What ends the log's last line, if a power cut tore it."""
    torn = tail.rpartition(b"\n")[2]
    if not torn:
        return ""
    has_open_quote = torn.count(b'"') % 2
    return '"\r\n' if has_open_quote else "\r\n"
