"""What the LCD shows: the whole camera frame with an overlay, or a message."""

import lcd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

COLOURS = (
    (0, 230, 80),
    (255, 110, 110),
    (80, 190, 255),
    (255, 225, 0),
    (255, 120, 255),
    (0, 240, 230),
    (255, 160, 30),
    (180, 150, 255),
    (190, 255, 90),
    (255, 200, 200),
    (210, 180, 130),
    (200, 230, 255),
)
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
LETTER_WIDTH, LINE_HEIGHT = 8, 12
CROWD = 4  # boxes
WHOLE_FRAME = (0, 0, 320, 240)


def start_lcd(rotation: int) -> None:
    lcd.init()
    lcd.rotation(rotation)


def show_message(code: str, text: str) -> None:
    """Straight to the LCD, so that it needs neither camera nor memory."""
    columns = lcd.width() // LETTER_WIDTH - 2
    lines = ["Fault: " + code, "", ""]
    for word in printable(text).split():
        if len(lines[-1] + word) > columns:
            lines.append("")
        lines[-1] += word + " "
    lcd.clear()
    for row, line in enumerate(lines[:13]):
        lcd.draw_string(LETTER_WIDTH, 16 * (row + 1), line, lcd.WHITE if row else lcd.RED, lcd.BLACK)


def printable(text: str) -> str:
    """The board's font has ASCII only."""
    return "".join([char if " " <= char <= "~" else "?" for char in text])


class Overlay:
    def __init__(self, labels: "Sequence[str]", crop: "tuple[int, int, int, int]") -> None:
        self.names = [
            (label if printable(label) == label else "%d:%s" % (index, printable(label)))[:16]
            for index, label in enumerate(labels)
        ]
        self.crop = crop

    def show(self, frame: "Any", seen: "list[tuple[int, ...]]", status: str) -> None:
        if self.crop != WHOLE_FRAME:
            frame.draw_rectangle(self.crop, color=WHITE)
        if seen and len(seen[0]) == 2:  # a classifier's verdict
            class_id, score = seen[0]
            draw_tag(
                frame, self.crop[0], self.crop[1], "%s %d%%" % (self.names[class_id], score), colour_of(class_id), 2
            )
        elif seen:
            self.draw_boxes(frame, seen)
        draw_tag(frame, 0, 240 - LINE_HEIGHT, status, WHITE, 1)
        lcd.display(frame)

    def draw_boxes(self, frame: "Any", boxes: "list[tuple[int, ...]]") -> None:
        """In a crowd, a name on each box would hide the picture, so the names go in a legend on the right."""
        crowded = len(boxes) > CROWD
        if crowded:
            for row, class_id in enumerate(sorted({box[0] for box in boxes})):
                draw_tag(frame, 320, row * LINE_HEIGHT, self.names[class_id], colour_of(class_id), 1)
        for class_id, score, x, y, w, h in reversed(boxes):  # the best ends up on top
            text = str(score) if crowded else "%s %d%%" % (self.names[class_id], score)
            frame.draw_rectangle(x, y, w, h, color=colour_of(class_id), thickness=2)
            draw_tag(frame, x, y - LINE_HEIGHT, text, colour_of(class_id), 1)


def colour_of(class_id: int) -> "tuple[int, int, int]":
    return COLOURS[class_id % len(COLOURS)]


def draw_tag(frame: "Any", x: int, y: int, text: str, colour: "tuple[int, int, int]", scale: int) -> None:
    width = len(text) * LETTER_WIDTH * scale
    x, y = max(min(x, 320 - width), 0), max(y, 0)
    frame.draw_rectangle(x, y, width, LINE_HEIGHT * scale, color=colour, fill=True)
    frame.draw_string(x, y, text, color=BLACK, scale=scale, mono_space=1)
