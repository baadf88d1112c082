"""The board's `only`, `track` and `count_line`: which classes are kept, each box's id, and the totals so far."""

from faults import failure
from protocol import counts_fields, counts_line, ids_line
from tracking import LineCounter, Tracker, counts_by_label

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from actions import Predictions
    from kpukit.device.settings import Settings


def wanted_classes(settings: "Settings", labels: "Sequence[str]", is_detector: bool) -> "set[int]":
    """The classes to keep. Raises Failure if settings that were edited by hand do not suit the model."""
    if not is_detector and (settings.only or settings.track or settings.count_line):
        raise failure("bad-setting", "A classifier has no boxes for only, track or count_line")
    only = [settings.only] if isinstance(settings.only, str) else settings.only
    for label in only or ():
        if label not in labels:
            raise failure("bad-setting", "only names '%s' but the model has no such label" % label)
    return {class_id for class_id, label in enumerate(labels) if not only or label in only}


class Tally:
    """Follows the boxes, and counts them if there is a `line`.

    Attributes:
        ids: The id of each box in the latest frame.
        crossings: That frame's, each as (id, class, direction).
        counts: The two totals of each label that is kept.
        totals: The same for each class, or None with no line.
    """

    def __init__(self, labels: "Sequence[str]", wanted: "set[int]", line: "Any") -> None:
        self.labels = labels
        self.wanted = wanted
        self.tracker = Tracker()
        self.ids = []  # type: list[int]
        self.crossings = []  # type: list[tuple[int, int, int]]
        self.counts = {}  # type: dict[str, tuple[int, int]]
        self.counter = None
        self.totals = None
        if line:
            if len(line) != 4 or not all(isinstance(number, int) for number in line):
                raise failure("bad-setting", "count_line takes four whole numbers, such as [160, 0, 160, 240]")
            self.counter = LineCounter(line, len(labels))
            self.totals = self.counter.totals
            self.add_up(self.totals)

    def update(self, boxes: "Predictions") -> None:
        """Take a frame's boxes."""
        self.ids = self.tracker.update(boxes)
        if self.counter:
            self.crossings = self.counter.update(self.tracker.found)
            if self.crossings:
                self.add_up(self.counter.totals)

    def add_up(self, totals: "list[list[int]]") -> None:
        """Work out all that changes only at a crossing."""
        self.counts = counts_by_label(self.labels, self.wanted, totals)
        self.fields = counts_fields(self.wanted, totals)

    def lines(self, sequence: int, shown: int) -> "list[str]":
        """What goes before the frame's own line, which has the first `shown` boxes."""
        lines = [ids_line(sequence, self.ids[:shown])]
        if self.counter:
            lines.append(counts_line(sequence, self.fields))
        return lines
