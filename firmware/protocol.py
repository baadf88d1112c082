"""The serial protocol: lines of `$KIND,field,...*SUM`, where SUM is the 16-bit sum of the bytes between $ and *.

The board writes these lines and the PC reads them, both with this file. docs/uart.md describes each kind.
"""

from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

PROTOCOL_VERSION = 1
LABELS_LINE_BYTES = 512  # a longer list of labels is spread over several lines

# A box is (class, score in percent, left, top, width, height), in camera pixels.
Script = namedtuple("Script", ("name", "crc", "model"))
Hello = namedtuple("Hello", ("version", "task", "model_crc"))
Labels = namedtuple("Labels", ("total", "first", "names"))
Boxes = namedtuple("Boxes", ("sequence", "found", "boxes"))
Verdict = namedtuple("Verdict", ("sequence", "class_id", "score"))
Action = namedtuple("Action", ("sequence", "command", "x", "y", "size"))
Fault = namedtuple("Fault", ("code", "text"))


def next_sequence(sequence: int) -> int:
    return (sequence + 1) & 0xFFFF


def seal(body: str) -> str:
    return "$%s*%04X" % (body, sum(body.encode()) & 0xFFFF)


def escape(text: str) -> str:
    """Write separators and control characters as %XX, so that any text stays one field of one line."""
    return "".join(
        "".join("%%%02X" % byte for byte in char.encode())
        if char in '$*,;%"\u2028\u2029' or ord(char) < 32 or 127 <= ord(char) < 160
        else char
        for char in text
    )


def script_line(name: str, crc: int, model_place: str) -> str:
    return seal("SCRIPT,%s,%08X,%s" % (escape(name), crc, escape(model_place)))


def hello_line(task: str, model_crc: int) -> str:
    return seal("HELLO,%d,%s,%08X" % (PROTOCOL_VERSION, task, model_crc))


def label_lines(labels: "Sequence[str]") -> "list[str]":
    bodies = []  # type: list[str]
    for index, label in enumerate(labels):
        field = "," + escape(label)
        if not bodies or len((bodies[-1] + field).encode()) > LABELS_LINE_BYTES:
            bodies.append("LABELS,%d,%d" % (len(labels), index))
        bodies[-1] += field
    return [seal(body) for body in bodies]


def boxes_line(sequence: int, found: int, boxes: "list[tuple[int, ...]]") -> str:
    """`found` counts all that was detected, so it exceeds len(boxes) in a line that was cut short."""
    return seal("D,%d,%d%s" % (sequence, found, "".join([";%d,%d,%d,%d,%d,%d" % box for box in boxes])))


def verdict_line(sequence: int, class_id: int, score: int) -> str:
    return seal("C,%d,%d,%d" % (sequence, class_id, score))


def action_line(sequence: int, command: str, target: "tuple[int, int, int]") -> str:
    return seal("A,%d,%s,%d,%d,%d" % (sequence, escape(command), target[0], target[1], target[2]))


def fault_line(code: str, text: str) -> str:
    return seal("FAULT,%s,%s" % (code, escape(text)))


def parse_line(line: bytes) -> "Script | Hello | Labels | Boxes | Verdict | Action | Fault | None":
    """Read one line, ignoring anything before its last $. Gives None for other text and for a damaged line."""
    start = line.rfind(b"$")
    sealed = line[start:].rstrip()
    if start < 0 or sealed[-5:] != ("*%04X" % (sum(sealed[1:-5]) & 0xFFFF)).encode():
        return None
    try:
        return _message(sealed[1:-5].decode())
    except (ValueError, IndexError):  # the sum is right by chance, or the fields are not ours
        return None


def _message(body: str) -> "Script | Hello | Labels | Boxes | Verdict | Action | Fault | None":
    groups = [group.split(",") for group in body.split(";")]
    kind, fields = groups[0][0], groups[0][1:]
    if kind == "D":
        boxes = [tuple(int(number) for number in group) for group in groups[1:]]
        return Boxes(int(fields[0]), int(fields[1]), boxes) if all(len(box) == 6 for box in boxes) else None
    if kind == "C":
        return Verdict(int(fields[0]), int(fields[1]), int(fields[2]))
    if kind == "A":
        return Action(int(fields[0]), _unescape(fields[1]), int(fields[2]), int(fields[3]), int(fields[4]))
    if kind == "LABELS":
        return Labels(int(fields[0]), int(fields[1]), [_unescape(field) for field in fields[2:]])
    if kind == "HELLO":
        return Hello(int(fields[0]), fields[1], int(fields[2], 16))
    if kind == "SCRIPT":
        return Script(_unescape(fields[0]), int(fields[1], 16), _unescape(fields[2]))
    if kind == "FAULT":
        return Fault(fields[0], _unescape(fields[1]))
    return None


def _unescape(field: str) -> str:
    parts = field.split("%")
    return (parts[0].encode() + b"".join(bytes([int(part[:2], 16)]) + part[2:].encode() for part in parts[1:])).decode()
