"""From what the model sees to what a robot is told. The board and `kpukit act` both decide with this code.

A prediction is a tuple of whole numbers. A detector gives (class, percent, x, y, w, h) for each box, in camera
pixels. A classifier gives one (class, percent).
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from kpukit.device.settings import Settings

    Predictions = list[tuple[int, ...]]
    Target = tuple[int, int, int]
    GreyStrip = Callable[[Any, int, int, int, int], memoryview]

FRAME_WIDTH = 320
FRAME_HEIGHT = 240
WHOLE_FRAME = (0, 0, FRAME_WIDTH, FRAME_HEIGHT)

NO_TARGET = (0, 0, 0)
MAX_COMMAND_LETTERS = 32
SURE = {"detector": 0.5, "classifier": 0.8}  # a detector's score also falls when its box is loose

CELL_SIDE = 8  # pixels; the mean of such a square hardly moves with the sensor's noise
CELL_PIXELS = CELL_SIDE * CELL_SIDE
MARGIN = 4  # pixels at the border, where a camera or a scaler may leave a dark line
FAINT_EDGE = 12 * CELL_PIXELS  # these three are grey levels, summed over a cell
STRONG_EDGE = 24 * CELL_PIXELS
CHANGE_OF_SLOPE = 12 * CELL_PIXELS


def lowest_score(settings: "Settings", card_threshold: float) -> float:
    """The score that a box needs to be reported: never so high that it hides one that should give a command."""
    threshold = card_threshold if settings.threshold is None else settings.threshold
    if settings.on and settings.sure is not None:
        return min(threshold, settings.sure)
    return threshold


class Pilot:
    """Gives a class's command once that class has been sure for `hold` frames running, and the idle one otherwise.

    A frame with no detail counts as showing nothing, however sure of it the model is.
    """

    def __init__(self, labels: "Sequence[str]", task: str, settings: "Settings") -> None:
        self.rules = [(labels.index(label), command) for label, command in settings.on]
        self.idle = settings.idle
        self.hold = settings.hold
        self.is_detector = task == "detector"
        sure = SURE[task] if settings.sure is None else settings.sure
        self.sure_percent = round(sure * 100)
        self.forget()

    def decide(self, predictions: "Predictions", has_detail: "Callable[[], bool]") -> "tuple[str, Target]":
        """Choose one frame's command.

        Args:
            predictions: What the model saw in the frame.
            has_detail: Tells whether the frame shows anything. It takes time, so it is called only if a class
                with a command is sure.

        Returns:
            The command, and the target to steer by.
        """
        decision = None
        for rule, (class_id, command) in enumerate(self.rules):
            sure = self.sure_of(class_id, predictions)
            if not sure:
                self.streaks[rule] = 0
                continue
            self.streaks[rule] = min(self.streaks[rule] + 1, self.hold)
            if decision is None and self.streaks[rule] == self.hold:
                target = steering_target(sure) if self.is_detector else NO_TARGET
                decision = command, target
        if any(self.streaks) and not has_detail():
            self.forget()
            decision = None
        return decision or (self.idle, NO_TARGET)

    def rule_applies(self) -> bool:
        """Whether the last decision came from a rule, whose command may be the idle one too."""
        return self.hold in self.streaks

    def sure_of(self, class_id: int, predictions: "Predictions") -> "Predictions":
        """The predictions of one class that score enough for a command."""
        sure = []
        for prediction in predictions:
            if prediction[0] == class_id and prediction[1] >= self.sure_percent:
                sure.append(prediction)
        return sure

    def forget(self) -> None:
        """Make every class earn its command again, as it must after a gap in the pictures."""
        self.streaks = [0] * len(self.rules)  # for each rule, the frames running in which its class was sure


def steering_target(boxes: "Predictions") -> "Target":
    """The largest box's centre, from -100 (left, top) to 100, and its height in percent of the frame."""
    _, _, x, y, w, h = max(boxes, key=box_area)
    across = percent_of(2 * x + w, FRAME_WIDTH) - 100
    down = percent_of(2 * y + h, FRAME_HEIGHT) - 100
    return across, down, percent_of(h, FRAME_HEIGHT)


def box_area(box: "tuple[int, ...]") -> int:
    """In pixels."""
    _, _, _, _, w, h = box
    return w * h


def percent_of(part: int, whole: int) -> int:
    """Rounded to the nearest, with no float."""
    return (100 * part + whole // 2) // whole


class DetailFinder:
    """Tells a frame that shows something from a blank wall or a covered lens, by looking for one edge in `area`.

    It compares the grey of neighbouring cells, a column of cells at a time. It looks first where it last
    found an edge and stops at the first, so a frame with an object in it costs very little.
    """

    def __init__(self, area: "Sequence[int]") -> None:
        left, top, width, height = area
        if min(width, height) < 2 * (MARGIN + CELL_SIDE):  # too small to hold an edge
            left, top, width, height = WHOLE_FRAME
        self.left = left + MARGIN
        self.top = top + MARGIN
        self.columns = (width - 2 * MARGIN) // CELL_SIDE
        self.rows = (height - 2 * MARGIN) // CELL_SIDE
        self.first_column = 0
        self.last_edge = None  # type: tuple[int, int, bool] | None

    def has_detail(self, frame: "Any", grey_strip: "GreyStrip") -> bool:
        """Search a frame for an edge.

        Args:
            frame: Any picture that `grey_strip` can read.
            grey_strip: Takes the frame, x, y, width and height, and gives a byte for each pixel there, row by row.
        """
        if self.last_edge and self.is_still_there(frame, grey_strip, *self.last_edge):
            return True
        known = {}  # type: dict[int, list[int]]

        def cell_sums(column: int) -> "list[int]":
            if column not in known:
                x = self.left + column * CELL_SIDE
                strip = grey_strip(frame, x, self.top, CELL_SIDE, self.rows * CELL_SIDE)
                starts = range(0, len(strip), CELL_PIXELS)
                known[column] = [sum(strip[start : start + CELL_PIXELS]) for start in starts]
            return known[column]

        for turn in range(self.columns):
            column = (self.first_column + turn) % self.columns
            self.last_edge = self.edge_in(cell_sums, column)
            if self.last_edge:
                self.first_column = column
                return True
        return False

    def is_still_there(self, frame: "Any", grey_strip: "GreyStrip", column: int, row: int, to_right: bool) -> bool:
        """Test one edge of `edge_in`'s again, from only the six cells that decide it."""
        at = column if to_right else row
        first = max(at - 2, 0)
        line = []
        for nearby in range(first, min(at + 4, self.columns if to_right else self.rows)):
            x = self.left + (nearby if to_right else column) * CELL_SIDE
            y = self.top + (row if to_right else nearby) * CELL_SIDE
            line.append(sum(grey_strip(frame, x, y, CELL_SIDE, CELL_SIDE)))
        at -= first
        return abs(line[at + 1] - line[at]) > FAINT_EDGE and is_edge(line, at)

    def edge_in(self, cell_sums: "Callable[[int], list[int]]", column: int) -> "tuple[int, int, bool] | None":
        """The column and row of a cell with an edge, if any has one, and whether that is to its right or below."""
        here = cell_sums(column)
        for row in range(self.rows - 1):
            step = here[row + 1] - here[row]
            if abs(step) > FAINT_EDGE and is_edge(here, row):
                return column, row, False
        if column + 1 == self.columns:
            return None
        right = cell_sums(column + 1)
        for row in range(self.rows):
            step = right[row] - here[row]
            if abs(step) > FAINT_EDGE:
                first = max(column - 2, 0)
                end = min(column + 4, self.columns)
                line = [cell_sums(nearby)[row] for nearby in range(first, end)]
                if is_edge(line, column - first):
                    return column, row, True
        return None


def is_edge(line: "list[int]", at: int) -> bool:
    """Whether the step after cell `at` of a line is an edge, and not part of a slope that a lamp or the lens makes."""
    step = line[at + 1] - line[at]
    if abs(step) > STRONG_EDGE:
        return True
    changes = []  # how far the step is from the slope on each side
    for nearby in (at - 2, at + 2):
        if 0 <= nearby < len(line) - 1:
            slope = line[nearby + 1] - line[nearby]
            changes.append(step - slope)
    return abs(sum(changes)) > CHANGE_OF_SLOPE * len(changes)
