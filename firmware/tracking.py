"""Follows boxes from frame to frame, and counts those that cross a line. The board and the PC both use this code.

A box is (class, percent, x, y, w, h) in camera pixels. A track's centre and speed are in sixteenths of a pixel.
"""

from heapq import heapify, heappop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

LAST_TRACK_ID = 9999  # then ids start again from 1
MAX_TRACKS = 64  # any further box gets a new id in each frame
MAX_MISSED = 30  # frames
MISSED_FOR_EACH_SEEN = 5  # so that a false box is soon forgotten
FRAMES_TO_COUNT = 3  # an object seen in fewer may be a false box

# How far a box may be from where its track is expected, in sixteenths of the track's size.
FIRST_REACH = 40  # while its speed is unknown
USUAL_REACH = 16
MAX_REACH = 40
REACH_FOR_EACH_MISSED = 2
SMALLEST_SIDE = 32  # pixels; a smaller box may move and jitter as much as one of this size

# What it costs to give a box to a track. A distance of the whole reach costs 64, and twice the width about 21.
OTHER_CLASS_COST = 60
MISSED_COST = 2  # for each frame, up to eight
MAX_MATCH_COST = 90

# The sixteenths of a surprise that go into the centre and into the speed, at the second sighting, the third and so on.
TRACK_GAINS = ((16, 16), (13, 8), (11, 5), (10, 3))


class Track:
    """One object. Its `class_id` is the class that it has had in most frames, and `box` is its latest box."""

    def __init__(self, track_id: int, box: "tuple[int, ...]") -> None:
        # Keep this free of local variables. With many, a call needs the heap, and a garbage collection just then
        # crashes MaixPy: see "Garbage collection" in docs/dev/firmware.md.
        self.id = track_id
        self.box = box
        self.class_id = box[0]
        self.votes = {self.class_id: 1}
        self.motion = at_rest(box)  # centre, speed and size, when last seen
        self.seen = 1
        self.age = 0  # frames since it was last seen
        self.passage = None  # type: tuple[int, bool, bool, int, int] | None

    def follow(self, box: "tuple[int, ...]") -> None:
        """Take this frame's box. It is an alpha-beta filter."""
        class_id, _, left, top, width, height = self.box = box
        x, y, speed_x, speed_y, w, h = self.motion
        frames = self.age or 1
        seen = self.seen
        centre_gain, speed_gain = TRACK_GAINS[seen - 1 if seen < 4 else 3]
        if frames > 2:
            centre_gain = 16
        x += speed_x * frames
        y += speed_y * frames
        off_x = 16 * left + 8 * width - x
        off_y = 16 * top + 8 * height - y
        self.motion = (
            x + off_x * centre_gain // 16,
            y + off_y * centre_gain // 16,
            speed_x + (off_x * speed_gain // frames + 8) // 16,
            speed_y + (off_y * speed_gain // frames + 8) // 16,
            (w + width + 1) // 2,
            (h + height + 1) // 2,
        )
        self.seen = seen + 1
        self.age = 0

        votes = self.votes
        votes[class_id] = votes.get(class_id, 0) + 1
        if votes[class_id] > votes[self.class_id]:
            self.class_id = class_id


def at_rest(box: "tuple[int, ...]") -> "tuple[int, int, int, int, int, int]":
    """The motion of an object that has been seen only in this box."""
    _, _, x, y, w, h = box
    return 16 * x + 8 * w, 16 * y + 8 * h, 0, 0, w, h


class Tracker:
    """Gives each box the id of its object. After `update`, `found` has the Track of each box, up to MAX_TRACKS."""

    def __init__(self) -> None:
        self.last_id = 0
        self.forget()

    def forget(self) -> None:
        """Take all that comes next for new objects, as after a gap in the pictures."""
        self.tracks = []  # type: list[Track]
        self.found = []  # type: list[Track]

    def update(self, boxes: "list[tuple[int, ...]]") -> "list[int]":
        """Take a frame's boxes, best first, and give the id of each. Call it for a frame with no boxes too."""
        tracks = self.tracks
        followed = boxes[:MAX_TRACKS]
        matched = {}  # by the box's place
        queue = self.candidates(followed)
        heapify(queue)
        unmatched = len(followed)
        while queue and unmatched:
            pair = heappop(queue)
            place = pair >> 8 & 0xFF
            track = tracks[pair & 0xFF]
            if track.age and place not in matched:
                track.follow(followed[place])
                matched[place] = track
                unmatched -= 1

        ids = []
        found = self.found = []
        taken = {track.id for track in tracks} if len(matched) < len(boxes) else ()
        for place, box in enumerate(boxes):
            if place in matched:
                found.append(matched[place])
                ids.append(matched[place].id)
                continue
            self.last_id = self.last_id % LAST_TRACK_ID + 1
            while self.last_id in taken:
                self.last_id = self.last_id % LAST_TRACK_ID + 1
            ids.append(self.last_id)
            if place < MAX_TRACKS:
                found.append(Track(self.last_id, box))

        # The latest seen come first, so they win a tie and are the last to be dropped.
        missed = [track for track in tracks if 0 < track.age <= min(MAX_MISSED, MISSED_FOR_EACH_SEEN * track.seen)]
        self.tracks = (found + missed)[:MAX_TRACKS]
        return ids

    def candidates(self, boxes: "list[tuple[int, ...]]") -> "list[int]":
        """Age each track, and list the boxes that it could be, each as: cost, box's place (8 bits), track's (8 bits).

        Boxes are filed in columns of 32 pixels, so that a track looks only at those near it.
        """
        columns = {}  # type: dict[int, list[tuple[int, ...]]]
        for place, (class_id, _, x, y, w, h) in enumerate(boxes):
            x = 16 * x + 8 * w
            columns.setdefault(x >> 9, []).append((16 * y + 8 * h, x, w, h, class_id, place << 8))

        pairs = []
        for index, track in enumerate(self.tracks):
            x, y, speed_x, speed_y, w, h = track.motion
            missed = track.age
            age = track.age = missed + 1
            x += speed_x * age
            y += speed_y * age
            if track.seen == 1:
                reach_x = reach_y = FIRST_REACH * max(w, h, SMALLEST_SIDE)
            else:
                reach = min(USUAL_REACH + REACH_FOR_EACH_MISSED * missed, MAX_REACH) if missed else USUAL_REACH
                reach_x = reach * (w + 1)
                reach_y = reach * (h + 1)
            missed_cost = MISSED_COST * (missed if missed < 8 else 8)
            top = y - reach_y
            bottom = y + reach_y
            for column in range((x - reach_x) >> 9, ((x + reach_x) >> 9) + 1):
                if column not in columns:
                    continue
                for near in columns[column]:
                    if not top <= near[0] <= bottom:
                        continue
                    box_y, box_x, box_w, box_h, class_id, place_field = near
                    off_x = box_x - x if box_x > x else x - box_x  # abs is slower
                    if off_x > reach_x:
                        continue
                    off_y = box_y - y if box_y > y else y - box_y
                    cost = 64 * off_x // reach_x + 64 * off_y // reach_y + missed_cost
                    if class_id != track.class_id:
                        cost += OTHER_CLASS_COST
                    if cost < MAX_MATCH_COST:
                        cost += 64 * (box_w - w if box_w > w else w - box_w) // (box_w + w + 1)
                        cost += 64 * (box_h - h if box_h > h else h - box_h) // (box_h + h + 1)
                        if cost < MAX_MATCH_COST:
                            pairs.append(cost << 16 | place_field | index)
        return pairs


class LineCounter:
    """Counts the objects whose centres pass between the ends of a line, (x1, y1, x2, y2).

    `totals` has two numbers for each class, one for each direction. For a line drawn from top to bottom, direction 0
    is from left to right. Turn the line, and the directions turn with it.

    A centre must get clear of the line by an eighth of its box, and by a quarter once it has been counted, so
    jitter counts for nothing. That state is kept in each Track, so a Tracker can feed only one counter.
    """

    def __init__(self, line: "Sequence[int]", classes: int) -> None:
        self.line = line
        self.totals = [[0, 0] for _ in range(classes)]

    def update(self, tracks: "list[Track]") -> "list[tuple[int, int, int]]":
        """Take a Tracker's `found`, and give this frame's crossings, each as (id, class, direction)."""
        x1, y1, x2, y2 = self.line
        run = x2 - x1
        rise = y2 - y1
        width_weight = abs(rise)
        height_weight = abs(run)
        crossings = []
        for track in tracks:
            _, _, x, y, w, h = track.box
            x = 2 * (x - x1) + w
            y = 2 * (y - y1) + h
            across = x * rise - y * run  # these are in half pixels, times the line's length
            along = x * run + y * rise
            side, counted, between_ends, last_across, last_along = track.passage or (0, False, False, across, along)
            if (across > 0) != (last_across > 0):
                cut = (last_along * across - along * last_across) // (across - last_across)
                between_ends = 0 <= cut <= 2 * (run * run + rise * rise)

            if across * side <= 0:  # it is not on the side where it last stood clear of the line
                extent = 2 * (max(w, SMALLEST_SIDE) * width_weight + max(h, SMALLEST_SIDE) * height_weight)
                margin = extent // 4 if counted else extent // 8
                if abs(across) > margin and (not side or track.seen >= FRAMES_TO_COUNT):
                    if side and between_ends:
                        direction = 0 if across > 0 else 1
                        self.totals[track.class_id][direction] += 1
                        crossings.append((track.id, track.class_id, direction))
                        counted = True
                    side = 1 if across > 0 else -1
            track.passage = side, counted, between_ends, across, along
        return crossings


def counts_by_label(labels: "Any", classes: "Iterable[int]", totals: "Any") -> "dict[str, tuple[int, int]]":
    """The two totals of some classes, by label. `labels` and `totals` are by class. Two classes may share a label."""
    counts = {}  # type: dict[str, tuple[int, int]]
    for class_id in classes:
        first, second = counts.get(labels[class_id], (0, 0))
        counts[labels[class_id]] = first + totals[class_id][0], second + totals[class_id][1]
    return counts
