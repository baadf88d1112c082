"""What the LCD shows: the whole camera frame, with what the model saw drawn over it."""

import lcd

from actions import FRAME_WIDTH, WHOLE_FRAME
from freespace import LETTER_WIDTH, LINE_HEIGHT, FreeSpace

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
COLOUR_COUNT = len(COLOURS)
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
MAX_NAME_LETTERS = 16
MAX_NAMED_BOXES = 4  # more names would hide the picture, so they go in a legend
MAX_TAGS = 12  # a greater crowd has no scores, and only its best boxes have their ids
MAX_NOTES = 3  # more classes take turns in the legend, and in the counts
TURN_FRAMES = 30


def start_lcd(rotation: int) -> None:
    """Switch the LCD on, turned by so many quarter turns."""
    lcd.init()
    lcd.rotation(rotation)


class Overlay:
    """Draws on each frame and sends it to the LCD, which must have been started.

    Args:
        labels: The classes' names.
        crop: The part of the frame that the model sees.
        is_detector: Whether predictions are boxes.
        count_line: The x1, y1, x2 and y2 of the line that objects are counted at.
    """

    def __init__(
        self, labels: "Sequence[str]", crop: "tuple[int, int, int, int]", is_detector: bool, count_line: "Any" = None
    ) -> None:
        self.names = [lcd_name(class_id, label) for class_id, label in enumerate(labels)]
        self.crop = crop
        self.is_detector = is_detector
        self.count_line = count_line
        self.margin = max(FRAME_WIDTH - lcd.width(), 0) // 2  # an upright LCD shows only the frame's middle
        self.space = FreeSpace(self.margin)
        self.frames = 0

    def show(
        self, frame: "Any", predictions: "Predictions", status: str, ids: "Any" = None, counts: "Any" = None
    ) -> None:
        """Show a frame with its predictions and `status`.

        Args:
            frame: The picture, which is drawn on.
            predictions: Boxes, best first, or a classifier's one (class, percent).
            status: A few words, for the bottom left corner if no object is there.
            ids: Each box's id.
            counts: For each class, how many have crossed the count line in each direction.
        """
        self.frames += 1
        space = self.space
        if self.crop != WHOLE_FRAME:
            frame.draw_rectangle(self.crop, color=WHITE)
        if self.count_line:
            frame.draw_line(tuple(self.count_line), color=WHITE)
        space.clear_around(predictions if self.is_detector else ())
        x, y = space.take_edge(len(status))
        if counts:
            self.draw_counts(frame, counts)
        if not self.is_detector:
            class_id, percent = predictions[0]
            caption = "%s %d%%" % (self.names[class_id], percent)
            scale = 2 if 2 * LETTER_WIDTH * len(caption) <= FRAME_WIDTH - 2 * self.margin else 1
            left = min(self.crop[0], FRAME_WIDTH - self.margin - scale * LETTER_WIDTH * len(caption))
            draw_tag(frame, max(left, self.margin), self.crop[1], caption, colour_of(class_id), scale)
        elif predictions:
            self.draw_boxes(frame, predictions, ids)
        draw_tag(frame, x, y, status, WHITE)
        lcd.display(frame)

    def draw_boxes(self, frame: "Any", boxes: "Predictions", ids: "Any") -> None:
        """Draw each box in its class's colour. A few have their names beside them, and a crowd has a legend."""
        draw_rectangle = frame.draw_rectangle
        if len(boxes) <= MAX_NAMED_BOXES:
            for class_id, _, x, y, w, h in boxes:
                draw_rectangle(x, y, w, h, colour_of(class_id), 2)
            self.draw_legend(frame, boxes, self.draw_tags(frame, boxes, ids, True))
            return
        bold_class = self.draw_legend(frame, boxes, boxes)
        for class_id, _, x, y, w, h in boxes:
            draw_rectangle(x, y, w, h, COLOURS[class_id % COLOUR_COUNT], 2 if class_id == bold_class else 1)
        if ids or len(boxes) <= MAX_TAGS:
            self.draw_tags(frame, boxes[:MAX_TAGS], ids, False)

    def draw_tags(self, frame: "Any", boxes: "Predictions", ids: "Any", with_names: bool) -> "Predictions":
        """Tag each box that has room beside it, with its id or score if no more fits. Gives those left unnamed."""
        unnamed = []
        for place, box in enumerate(boxes):
            class_id, percent, x, y, _, h = box
            text = short = "#%d" % ids[place] if ids else "%d%%" % percent
            corner = None
            if with_names:
                text = "%s%s %d%%" % (short + " " if ids else "", self.names[class_id], percent)
                corner = self.space.take_beside(x, y, h, len(text))
            if not corner:
                unnamed.append(box)
                text = short
                corner = self.space.take_beside(x, y, h, len(text))
            if corner:
                draw_tag(frame, corner[0], corner[1], text, colour_of(class_id))
        return unnamed

    def draw_legend(self, frame: "Any", boxes: "Predictions", unnamed: "Predictions") -> "int | None":
        """Name and count each class that has an unnamed box. If they take turns, give the one whose turn it is."""
        class_ids = [box[0] for box in boxes]
        present = sorted({box[0] for box in unnamed})
        shown = self.in_turn(present)
        for class_id in shown:
            self.draw_note(frame, "%d %s" % (class_ids.count(class_id), self.names[class_id]), colour_of(class_id))
        return shown[0] if len(shown) < len(present) else None

    def draw_counts(self, frame: "Any", counts: "list[list[int]]") -> None:
        """Write each class's crossings, with an arrow for each direction."""
        x1, y1, x2, y2 = self.count_line
        sideways = "><" if y2 > y1 else "<>"
        up_and_down = "^v" if x2 > x1 else "v^"
        arrows = sideways if abs(y2 - y1) >= abs(x2 - x1) else up_and_down
        counted = [class_id for class_id, (onward, back) in enumerate(counts) if onward or back]
        if not counted:
            self.draw_note(frame, "%s0 %s0" % (arrows[0], arrows[1]), WHITE)
        for class_id in self.in_turn(counted):
            onward, back = counts[class_id]
            text = "%s %s%d %s%d" % (self.names[class_id], arrows[0], onward, arrows[1], back)
            self.draw_note(frame, text, colour_of(class_id))

    def in_turn(self, class_ids: "list[int]") -> "list[int]":
        """All of a few classes, or else the one whose turn it is."""
        if len(class_ids) <= MAX_NOTES:
            return class_ids
        return [class_ids[self.frames // TURN_FRAMES % len(class_ids)]]

    def draw_note(self, frame: "Any", text: str, colour: "tuple[int, int, int]") -> None:
        """Write a line at the picture's edge."""
        x, y = self.space.take_edge(len(text))
        draw_tag(frame, x, y, text, colour)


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
    return COLOURS[class_id % COLOUR_COUNT]


def draw_tag(frame: "Any", x: int, y: int, text: str, colour: "tuple[int, int, int]", scale: int = 1) -> None:
    """Draw black text on a coloured patch."""
    frame.draw_rectangle(x, y, len(text) * LETTER_WIDTH * scale, LINE_HEIGHT * scale, color=colour, fill=True)
    frame.draw_string(x, y, text, color=BLACK, scale=scale, mono_space=1)
