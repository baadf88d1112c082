"""What the LCD shows: the whole camera frame, with what the model saw drawn over it."""

import lcd

from actions import FRAME_HEIGHT, FRAME_WIDTH, WHOLE_FRAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from actions import Predictions

# The classes take these in turn.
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
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
LETTER_WIDTH = 8
LINE_HEIGHT = 12
MAX_NAME_LETTERS = 16
MAX_NAMED_BOXES = 4  # more names would hide the picture, so they go in a legend on the right


def start_lcd(rotation: int) -> None:
    """Switch the LCD on, turned by so many quarter turns."""
    lcd.init()
    lcd.rotation(rotation)


class Overlay:
    """Draws on each frame and sends it to the LCD. `crop` is the part of the frame that the model sees."""

    def __init__(
        self, labels: "Sequence[str]", crop: "tuple[int, int, int, int]", is_detector: bool, count_line: "Any" = None
    ) -> None:
        self.names = [lcd_name(class_id, label) for class_id, label in enumerate(labels)]
        self.crop = crop
        self.is_detector = is_detector
        self.count_line = count_line

    def show(
        self, frame: "Any", predictions: "Predictions", status: str, ids: "Any" = None, counts: "Any" = None
    ) -> None:
        """Show a frame with its predictions, and with `status` in the bottom left corner."""
        if self.crop != WHOLE_FRAME:
            frame.draw_rectangle(self.crop, color=WHITE)
        if not self.is_detector:
            class_id, percent = predictions[0]
            left, top, _, _ = self.crop
            draw_tag(frame, left, top, self.caption(class_id, percent), colour_of(class_id), scale=2)
        elif predictions:
            self.draw_boxes(frame, predictions)
        draw_tag(frame, 0, FRAME_HEIGHT - LINE_HEIGHT, status, WHITE)
        lcd.display(frame)

    def draw_boxes(self, frame: "Any", boxes: "Predictions") -> None:
        """Draw each box in its class's colour, with a tag above it."""
        crowded = len(boxes) > MAX_NAMED_BOXES
        if crowded:
            class_ids = sorted({box[0] for box in boxes})
            for row, class_id in enumerate(class_ids):
                draw_tag(frame, FRAME_WIDTH, row * LINE_HEIGHT, self.names[class_id], colour_of(class_id))
        for class_id, percent, x, y, w, h in reversed(boxes):  # the best ends up on top
            text = str(percent) if crowded else self.caption(class_id, percent)
            colour = colour_of(class_id)
            frame.draw_rectangle(x, y, w, h, color=colour, thickness=2)
            draw_tag(frame, x, y - LINE_HEIGHT, text, colour)

    def caption(self, class_id: int, percent: int) -> str:
        """Such as "cup 97%"."""
        return "%s %d%%" % (self.names[class_id], percent)


def lcd_name(class_id: int, label: str) -> str:
    """A label as the LCD can show it. If the font lacks any of its letters, its number goes in front."""
    name = printable(label)
    if name != label:
        name = "%d:%s" % (class_id, name)
    return name[:MAX_NAME_LETTERS]


def printable(text: str) -> str:
    """Put ? for each letter that the board's font lacks. It has ASCII only."""
    return "".join([char if " " <= char <= "~" else "?" for char in text])


def colour_of(class_id: int) -> "tuple[int, int, int]":
    """Red, green and blue."""
    return COLOURS[class_id % len(COLOURS)]


def draw_tag(frame: "Any", x: int, y: int, text: str, colour: "tuple[int, int, int]", scale: int = 1) -> None:
    """Draw black text on a coloured patch, moved into the frame if it would stick out."""
    width = len(text) * LETTER_WIDTH * scale
    x = max(min(x, FRAME_WIDTH - width), 0)
    y = max(y, 0)
    frame.draw_rectangle(x, y, width, LINE_HEIGHT * scale, color=colour, fill=True)
    frame.draw_string(x, y, text, color=BLACK, scale=scale, mono_space=1)
