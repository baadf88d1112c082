"""The serial protocol: lines of `$KIND,field,...*SUM`, where SUM is the 16-bit sum of the bytes between $ and *.

The board writes these lines and the PC reads them, both with this code. kpukit's docs/uart.md describes each kind.
"""

import json
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

PROTOCOL_VERSION = 1
SEQUENCE_MASK = 0xFFFF
CHECKSUM_MASK = 0xFFFF
ENDING_BYTES = 5  # the * and four digits
LABELS_LINE_BYTES = 512  # a longer list of labels is spread over several lines
BOX_FIELDS = 6  # class, score in percent, left, top, width, height
SEPARATORS = '$*,;%"\u2028\u2029'  # the last two end a line in Unicode

# What a reader may ask of the board. Each is one byte that is in no text, so the prompt ignores it. And one byte that
# is sent at the wrong speed cannot arrive as a Ctrl-C.
ASK_FAST = 0xF5  # every frame, at FAST_BAUD
ASK_SLOW = 0xF6  # every frame, at USUAL_BAUD
ASK_FINISH = 0xF7  # send all that waits before the next picture
ASK_END = 0xF9
USUAL_BAUD = 115200
FAST_BAUD = 750000  # the USB chip makes 1,500,000 / n, and loses bytes at 1,500,000

Script = namedtuple("Script", ("name", "crc", "model"))
Hello = namedtuple("Hello", ("version", "task", "model_crc"))
Labels = namedtuple("Labels", ("total", "first", "names"))
Boxes = namedtuple("Boxes", ("sequence", "found", "boxes"))
Verdict = namedtuple("Verdict", ("sequence", "class_id", "score"))
Action = namedtuple("Action", ("sequence", "command", "x", "y", "size"))
Fault = namedtuple("Fault", ("code", "text"))
Ids = namedtuple("Ids", ("sequence", "ids"))
Totals = namedtuple("Totals", ("sequence", "classes", "totals"))
Printed = namedtuple("Printed", ("text", "ends_line"))

if TYPE_CHECKING:
    Message = Script | Hello | Labels | Boxes | Verdict | Action | Fault | Ids | Totals | Printed


def next_sequence(sequence: int) -> int:
    """The next frame's number, which wraps after 65535."""
    return (sequence + 1) & SEQUENCE_MASK


def with_checksum(body: str) -> str:
    """The whole line for a body, but for its CR and LF."""
    checksum = sum(body.encode()) & CHECKSUM_MASK
    return "$%s*%04X" % (body, checksum)


def escape(text: str) -> str:
    """Write separators and control characters as %XX, so that any text stays one field of one line."""
    pieces = []
    for char in text:
        code = ord(char)
        is_control = code < 32 or 127 <= code < 160
        if is_control or char in SEPARATORS:
            for byte in char.encode():
                pieces.append("%%%02X" % byte)
        else:
            pieces.append(char)
    return "".join(pieces)


def script_line(name: str, crc: int, model_place: str) -> str:
    """Says which file is running, and where it looks for its model."""
    return with_checksum("SCRIPT,%s,%08X,%s" % (escape(name), crc, escape(model_place)))


def hello_line(task: str, model_crc: int) -> str:
    """Says that the model and the camera have started."""
    return with_checksum("HELLO,%d,%s,%08X" % (PROTOCOL_VERSION, task, model_crc))


def label_lines(labels: "Sequence[str]") -> "list[str]":
    """The names of the classes, on as many lines as they need."""
    bodies = []  # type: list[str]
    for index, label in enumerate(labels):
        field = "," + escape(label)
        if not bodies or len((bodies[-1] + field).encode()) > LABELS_LINE_BYTES:
            bodies.append("LABELS,%d,%d" % (len(labels), index))
        bodies[-1] += field
    return [with_checksum(body) for body in bodies]


def boxes_line(sequence: int, found: int, boxes: "list[tuple[int, ...]]") -> str:
    """A detector's frame. `found` counts all that was detected, so it exceeds len(boxes) in a line cut short."""
    groups = ""
    if boxes:  # on the board, this takes half as long as a % for each box
        groups = ";" + json.dumps(boxes)[2:-2].replace("], [", ";").replace(" ", "")
    return with_checksum("D,%d,%d%s" % (sequence, found, groups))


def verdict_line(sequence: int, class_id: int, score: int) -> str:
    """A classifier's frame: its best class, and that score in percent."""
    return with_checksum("C,%d,%d,%d" % (sequence, class_id, score))


def action_line(sequence: int, command: str, target: "tuple[int, int, int]") -> str:
    """A command for a robot, with the target to steer by."""
    x, y, size = target
    return with_checksum("A,%d,%s,%d,%d,%d" % (sequence, escape(command), x, y, size))


def fault_line(code: str, text: str) -> str:
    """A fault, and how to mend it."""
    return with_checksum("FAULT,%s,%s" % (code, escape(text)))


def link_line(baud: int) -> str:
    """Says that every frame now comes at this speed, or with 0 that the line is as usual again."""
    return with_checksum("LINK,%d" % baud)


def ids_line(sequence: int, ids: "list[int]") -> str:
    """The id of each box on the frame's own line."""
    fields = "T,{}" + ",{}" * len(ids)
    return with_checksum(fields.format(sequence, *ids))  # tuple(ids) is unsafe: see docs/dev/firmware.md


def counts_fields(classes: "Iterable[int]", totals: "list[list[int]]") -> str:
    """A bit for each class that is counted, and then the totals that are not both 0."""
    mask = sum([1 << class_id for class_id in classes])
    groups = [";%d,%d,%d" % (class_id, pair[0], pair[1]) for class_id, pair in enumerate(totals) if any(pair)]
    return "%X%s" % (mask, "".join(groups))


def counts_line(sequence: int, fields: str) -> str:
    """The totals so far. `fields` is from `counts_fields`."""
    return with_checksum("N,%d,%s" % (sequence, fields))


def print_line(text: str, ends_line: bool) -> str:
    """A line that an app printed, or a piece of one. No reader can take it for the heading of a traceback."""
    field = escape(text).replace("Traceback (", "Traceback %28")
    return with_checksum("P,%s%s" % (field, "" if ends_line else ",+"))


def parse_line(line: bytes) -> "Message | None":
    """Read one line from the board.

    Args:
        line: As it came from the serial port. Its line end, and anything before its last $, are ignored.

    Returns:
        A named tuple: a Script, Hello, Labels, Boxes, Verdict, Action, Fault, Ids, Totals or Printed. For other
        text, and for a damaged line, it is None.

    Example:
        >>> print(kpukit.onboard.protocol.parse_line(b"$C,812,1,99*0205"))
    """
    start = line.rfind(b"$")
    if start < 0:
        return None
    line = line[start:].rstrip()
    try:
        body = line[1:-ENDING_BYTES].decode()
        if with_checksum(body).encode() != line:
            return None
        return _message(body)
    except ValueError:  # noise, or fields that are not ours
        return None


def _message(body: str) -> "Message | None":
    groups = body.split(";")
    kind, *fields = groups[0].split(",")
    if kind == "D":
        sequence, found = fields[:2]
        boxes = [_box(group) for group in groups[1:]]
        return Boxes(int(sequence), int(found), boxes)
    if kind == "C":
        sequence, class_id, score = fields[:3]
        return Verdict(int(sequence), int(class_id), int(score))
    if kind == "A":
        sequence, command, x, y, size = fields[:5]
        return Action(int(sequence), _unescape(command), int(x), int(y), int(size))
    if kind == "T":
        sequence, *ids = fields
        return Ids(int(sequence), [int(box_id) for box_id in ids])
    if kind == "N":
        sequence, mask = fields[:2]
        bits = int(mask, 16)
        classes = [class_id for class_id in range(4 * len(mask)) if bits >> class_id & 1]
        rows = [map(int, group.split(",")) for group in groups[1:]]
        return Totals(int(sequence), classes, {class_id: (first, second) for class_id, first, second in rows})
    if kind == "P":
        text, *more = fields
        return Printed(_unescape(text), not more)
    if kind == "LABELS":
        total, first = fields[:2]
        names = [_unescape(field) for field in fields[2:]]
        return Labels(int(total), int(first), names)
    if kind == "HELLO":
        version, task, crc = fields[:3]
        return Hello(int(version), task, int(crc, 16))
    if kind == "SCRIPT":
        name, crc, model = fields[:3]
        return Script(_unescape(name), int(crc, 16), _unescape(model))
    if kind == "FAULT":
        code, text = fields[:2]
        return Fault(code, _unescape(text))
    return None


def _box(group: str) -> "tuple[int, ...]":
    box = tuple(map(int, group.split(",")))
    if len(box) != BOX_FIELDS:
        raise ValueError(group)
    return box


def _unescape(field: str) -> str:
    plain, *escaped = field.split("%")
    text = plain.encode()
    for part in escaped:
        byte = int(part[:2], 16)
        text += bytes([byte]) + part[2:].encode()
    return text.decode()
