"""`only`, `track` and `count_line` on the PC.

The board's own tracker and counter do the work, in the camera's pixels, whatever the size of the pictures.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kpukit.core.card import Card
from kpukit.core.counting import Crossing, read_count_line, read_only, refuse_without_boxes
from kpukit.core.errors import KpukitError
from kpukit.core.geometry import FRAME_SIZE, Size, boxes_to_frame
from kpukit.core.predictions import Detections
from kpukit.inference.results import DetectorResult, Origin, Result
from kpukit.media.video import Video
from kpukit.onboard import tracking

Only = str | Iterable[str] | None
CountLine = str | Iterable[float] | None


def board_boxes(found: Detections, size: Size = FRAME_SIZE) -> list[tuple[int, ...]]:
    """The boxes in a picture of `size` as the board's decoder gives them: (class, percent, x, y, w, h) in its frame."""
    xyxy = boxes_to_frame(found.xyxy, size)
    columns = [found.classes, 100 * found.scores, xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]
    rows = np.floor(np.column_stack(columns) + 0.5).astype(int)
    return [tuple(row) for row in rows.tolist()]


class Follower:
    """Takes one run's results in order, keeps the wanted classes, and adds ids and counts.

    Args:
        card: The model's card.
        only: As for `predict`.
        track: As for `predict`.
        count_line: As for `predict`.

    Attributes:
        is_needed: Whether any of the three was asked for.

    Raises:
        KpukitError: If one is given for a classifier, or cannot be read.
    """

    def __init__(self, card: Card, only: Only, track: bool, count_line: CountLine) -> None:
        given = {"only": only is not None, "track": track, "count_line": count_line is not None}
        refuse_without_boxes(card.task, **given)
        self.is_needed = any(given.values())
        self._labels = card.labels
        wanted = card.labels if only is None else read_only(only, card.labels)
        self._classes = [index for index, label in enumerate(card.labels) if label in wanted]
        self._line = None if count_line is None else read_count_line(count_line, size=None)
        self._tracker = tracking.Tracker() if track or self._line else None
        self._counter: tracking.LineCounter | None = None
        self._size: Size | None = None
        self._video: Video | None = None

    def follow(self, result: Result) -> Result:
        """Give the next picture's result, with what was asked for.

        Raises:
            KpukitError: If the line does not lie in the picture, or the pictures that it is for differ in size.
        """
        if not self.is_needed:
            return result
        assert isinstance(result, DetectorResult), "a classifier was refused at the start"
        kept = np.isin(result.classes, self._classes)
        result = replace(result, xyxy=result.xyxy[kept], scores=result.scores[kept], classes=result.classes[kept])
        if self._tracker is None:
            return result
        if result.origin.video is not self._video:  # nothing walks from one video into the next
            self._video = result.origin.video
            self._tracker.forget()
        ids = self._tracker.update(board_boxes(result, result.origin.size))
        result = replace(result, ids=np.array(ids))
        if self._line is None:
            return result

        counter = self._counter_for(result.origin)
        crossings = tuple(
            Crossing(track_id, self._labels[class_id], direction)
            for track_id, class_id, direction in counter.update(self._tracker.found)
        )
        counts = tracking.counts_by_label(self._labels, self._classes, counter.totals)
        return replace(result, count_line=self._line, counts=counts, crossings=crossings)

    def _counter_for(self, origin: Origin) -> "tracking.LineCounter":
        """The counter, made when the first picture shows whose pixels the line is in."""
        if self._counter is None:
            self._size = origin.size
            line = read_count_line(self._line or (), origin.size)
            x1, y1, x2, y2 = np.rint(boxes_to_frame(np.array(line), origin.size)).astype(int).tolist()
            if (x1, y1) == (x2, y2):
                raise KpukitError("`count_line` is shorter than one pixel of the board's camera. Give a longer line.")
            self._counter = tracking.LineCounter((x1, y1, x2, y2), len(self._labels))
        if origin.size != self._size:
            width, height = origin.size
            raise KpukitError(
                f"{origin.name or 'A picture'} is {width}x{height}, unlike those before it, so `count_line` would "
                "lie somewhere else in it. Count in pictures of one size at a time."
            )
        return self._counter
