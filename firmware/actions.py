"""From what is seen to what a robot is told. The board and `kpukit act` both decide with this file."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from kpukit.kmodel.settings import Settings

NO_TARGET = (0, 0, 0)
SURE = {"detector": 0.5, "classifier": 0.8}  # a detector's score also falls when its box is loose

CELL = 8  # pixels each way; the mean of so many hardly moves with the sensor's noise
MARGIN = 4  # pixels at the border, where a camera or a scaler may leave a dark line
FAINT_EDGE = 12 * CELL * CELL  # these three are grey levels, summed over a cell
STRONG_EDGE = 24 * CELL * CELL
BEND = 12 * CELL * CELL


def lowest_score(settings: "Settings", models_own: float) -> float:
    """The score that a box needs to be reported: never so high that it hides one that should give a command."""
    threshold = models_own if settings.threshold is None else settings.threshold
    return min(threshold, settings.sure) if settings.on and settings.sure is not None else threshold


class Pilot:
    """Gives a class's command once that class has been sure for `hold` frames running, and the idle one otherwise.

    A frame with no detail counts as showing nothing, however sure of it the model is.
    """

    def __init__(self, labels: "Sequence[str]", task: str, settings: "Settings") -> None:
        self.rules = [(labels.index(label), command) for label, command in settings.on]
        self.idle, self.hold = settings.idle, settings.hold
        self.sure_percent = round((SURE[task] if settings.sure is None else settings.sure) * 100)
        self.forget()

    def decide(
        self, seen: "list[tuple[int, ...]]", has_detail: "Callable[[], bool]"
    ) -> "tuple[str, tuple[int, int, int]]":
        """Take one frame's boxes, or a classifier's [(class, percent)], and give (command, target).

        `has_detail` takes time, so it is called only if a class with a command is sure in this frame.
        """
        decision = None
        for index, (class_id, command) in enumerate(self.rules):
            sure = [item for item in seen if item[0] == class_id and item[1] >= self.sure_percent]
            self.streaks[index] = min(self.streaks[index] + 1, self.hold) if sure else 0
            if sure and decision is None and self.streaks[index] == self.hold:
                decision = command, steering_target(sure)
        if any(self.streaks) and not has_detail():
            self.forget()
            decision = None
        return decision or (self.idle, NO_TARGET)

    def forget(self) -> None:
        """After a gap in the pictures, every class has to earn its command again."""
        self.streaks = [0] * len(self.rules)


def steering_target(seen: "list[tuple[int, ...]]") -> "tuple[int, int, int]":
    """The largest box's centre, from -100 (left, top) to 100, and its height in percent of the 320x240 frame."""
    if len(seen[0]) == 2:  # a classifier does not say where
        return NO_TARGET
    _, _, x, y, w, h = max(seen, key=lambda box: box[4] * box[5])
    return ((2 * x + w) * 5 + 8) // 16 - 100, ((2 * y + h) * 5 + 6) // 12 - 100, (h * 5 + 6) // 12


class DetailFinder:
    """Tells a frame that shows something from a blank wall or a covered lens, by looking for one edge in `area`.

    It compares the grey of neighbouring cells, a column of cells at a time. It starts at the column where it last
    found an edge and stops at the first, so a frame with an object in it costs very little.
    """

    def __init__(self, area: "Sequence[int]") -> None:
        left, top, width, height = area
        if min(width, height) < 2 * (MARGIN + CELL):  # too small to hold an edge
            left, top, width, height = 0, 0, 320, 240
        self.left, self.top = left + MARGIN, top + MARGIN
        self.columns, self.rows = (width - 2 * MARGIN) // CELL, (height - 2 * MARGIN) // CELL
        self.first_column = 0

    def has_detail(self, frame: "Any", grey_strip: "Callable[[Any, int, int, int, int], memoryview]") -> bool:
        """`grey_strip(frame, x, y, width, height)` gives a byte for each pixel of that part, row by row."""
        known = {}  # type: dict[int, list[int]]

        def cells(column: int) -> "list[int]":
            if column not in known:
                strip = grey_strip(frame, self.left + column * CELL, self.top, CELL, self.rows * CELL)
                known[column] = [sum(strip[at : at + CELL * CELL]) for at in range(0, len(strip), CELL * CELL)]
            return known[column]

        for turn in range(self.columns):
            column = (self.first_column + turn) % self.columns
            if self.has_edge(cells, column):
                self.first_column = column
                return True
        return False

    def has_edge(self, cells: "Callable[[int], list[int]]", column: int) -> bool:
        """Whether there is an edge below, or to the right of, a cell of this column."""
        here = cells(column)
        for row in range(self.rows - 1):
            if abs(here[row + 1] - here[row]) > FAINT_EDGE and is_edge(here, row):
                return True
        if column + 1 == self.columns:
            return False
        right = cells(column + 1)
        for row in range(self.rows):
            if abs(right[row] - here[row]) > FAINT_EDGE:
                nearby = range(max(column - 2, 0), min(column + 4, self.columns))
                if is_edge([cells(each)[row] for each in nearby], column - nearby[0]):
                    return True
        return False


def is_edge(line: "list[int]", at: int) -> bool:
    """Whether the step after cell `at` of a line is an edge, and not part of a slope that a lamp or the lens makes."""
    step = line[at + 1] - line[at]
    slopes = [line[other + 1] - line[other] for other in (at - 2, at + 2) if 0 <= other < len(line) - 1]
    return abs(step) > STRONG_EDGE or abs(step * len(slopes) - sum(slopes)) > BEND * len(slopes)
