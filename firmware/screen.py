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
        for item in reversed(seen):  # the best ends up on top
            colour, text = COLOURS[item[0] % len(COLOURS)], "%s %d%%" % (self.names[item[0]], item[1])
            if len(item) == 2:  # a classifier's verdict
                draw_tag(frame, self.crop[0], self.crop[1], text, colour, 2)
            else:
                frame.draw_rectangle(item[2:], color=colour, thickness=2)
                draw_tag(frame, item[2], item[3] - LINE_HEIGHT, text, colour, 1)
        draw_tag(frame, 0, 240 - LINE_HEIGHT, status, WHITE, 1)
        lcd.display(frame)


def draw_tag(frame: "Any", x: int, y: int, text: str, colour: "tuple[int, int, int]", scale: int) -> None:
    width = len(text) * LETTER_WIDTH * scale
    x, y = max(min(x, 320 - width), 0), max(y, 0)
    frame.draw_rectangle(x, y, width, LINE_HEIGHT * scale, color=colour, fill=True)
    frame.draw_string(x, y, text, color=BLACK, scale=scale, mono_space=1)
