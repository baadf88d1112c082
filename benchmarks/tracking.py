"""Scores kpukit's tracker and line counter beside Roboflow's ByteTrack, on the same detections.

    python benchmarks/tracking.py [MOT_SEQUENCE...] [--tuning] [--firmware IMAGE]

It needs `pip install --no-deps trackers supervision scipy pydeprecate tqdm av`, beside kpukit in a spare environment.
A MOT_SEQUENCE is a folder with seqinfo.ini, det/det.txt and gt/gt.txt. Each is also scored at a fifth of its rate.

The true count is how often each object's true centre crosses a line. An error is one too many or too few in the
total of a class, in one direction, on one of LINES. ByteTrack is also given the faint boxes, which kpukit is not.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import supervision as sv
from trackers import ByteTrackTracker
from trackers.eval import compute_clear_metrics
from tracking_clips import KINDS, Clip, made_clip, mot_clip, thinned

import kpukit
from kpukit.core.geometry import Floats, overlaps
from kpukit.onboard import tracking

Line = tuple[int, int, int, int]
Followed = list[dict[int, tuple[int, ...]]]  # for each frame, the box of each id
Totals = Counter[tuple[int, int]]  # by class and direction

LINES = [(160, 0, 160, 240), (60, 0, 130, 240), (250, 20, 220, 130), (300, 200, 20, 40)]
TUNING_SEEDS = (0, 1, 2)  # both trackers' numbers were chosen on these clips alone
SCORING_SEEDS = (10, 11, 12)
TUNED = {  # of six settings of ByteTrack, the one that counted best there
    "track_activation_threshold": 0.5,
    "high_conf_det_threshold": 0.5,
    "minimum_iou_threshold": 0.01,
    "minimum_consecutive_frames": 1,
}
CLASSES = 6

ON_THE_BOARD = """
import gc, utime
for count, columns, step in ((10, 5, 0), (10, 5, 6), (32, 8, 0), (32, 8, 6)):
    tracker = Tracker()
    counter = LineCounter((160, 0, 160, 240), 6)
    spent = 0
    for frame in range(40):
        boxes = []
        for place in range(count):
            index = (7 * place + 3 * frame) % count  # the order changes, as scores do
            x = (index % columns * 290 // columns + step * frame) % 290 + (index + frame) % 3
            boxes.append((index % 6, 90, x, 20 + 50 * (index // columns) + index * frame % 2, 30, 44))
        gc.collect()
        start = utime.ticks_us()
        tracker.update(boxes)
        counter.update(tracker.found)
        spent += utime.ticks_diff(utime.ticks_us(), start)
    print("On the board, %d boxes that move %d pixels a frame: %.2f ms" % (count, step, spent / 40000))
"""


def as_xyxy(boxes: list[tuple[int, ...]]) -> Floats:
    """The corners of the decoder's boxes."""
    return kpukit.convert_boxes([box[2:] for box in boxes], "coco", "voc")


def as_supervision(boxes: list[tuple[int, ...]]) -> sv.Detections:
    """The decoder's boxes, each with its place in the list."""
    rows = np.array(boxes, int).reshape(-1, 6)
    places = np.arange(len(rows))
    return sv.Detections(as_xyxy(boxes), confidence=rows[:, 1] / 100, class_id=rows[:, 0], data={"place": places})


def by_kpukit(clip: Clip) -> tuple[Followed, float]:
    """The ids that kpukit gives, and the seconds that it takes."""
    tracker = tracking.Tracker()
    frames = [[box for box in boxes if box[1] > clip.threshold] for boxes in clip.boxes]
    start = time.process_time()
    ids = [tracker.update(boxes) for boxes in frames]
    seconds = time.process_time() - start
    return [dict(zip(*frame, strict=True)) for frame in zip(ids, frames, strict=True)], seconds


def by_bytetrack(clip: Clip, **options: float) -> tuple[Followed, float]:
    """The ids that ByteTrack gives, and the seconds that it takes. It gives no id to a box that it is unsure of."""
    tracker = ByteTrackTracker(frame_rate=clip.rate, **options)
    frames = [as_supervision(boxes) for boxes in clip.boxes]
    start = time.process_time()
    answers = [tracker.update(frame) for frame in frames]
    seconds = time.process_time() - start
    followed = []
    for answer, boxes in zip(answers, clip.boxes, strict=True):
        pairs = zip(answer.tracker_id.tolist(), answer.data.get("place", ()), strict=True)
        followed.append({track_id: boxes[place] for track_id, place in pairs if track_id >= 0})
    return followed, seconds


def our_counter(followed: Followed, line: Line) -> Totals:
    """Count with kpukit's LineCounter, whichever tracker gave the ids."""
    counter = tracking.LineCounter(line, CLASSES)
    tracks: dict[int, tracking.Track] = {}
    totals: Totals = Counter()
    for frame in followed:
        for track_id, box in frame.items():
            if track_id in tracks:
                tracks[track_id].follow(box)
            else:
                tracks[track_id] = tracking.Track(track_id, box)
        totals.update(crossing[1:] for crossing in counter.update([tracks[track_id] for track_id in frame]))
    return totals


def line_zone(followed: Followed, line: Line) -> Totals:
    """Count with supervision's LineZone, as it comes."""
    zone = sv.LineZone(sv.Point(*line[:2]), sv.Point(*line[2:]))
    for frame in followed:
        detections = as_supervision(list(frame.values()))
        detections.tracker_id = np.array(list(frame), int)
        zone.trigger(detections)
    totals: Totals = Counter()
    for direction, by_class in enumerate((zone.in_count_per_class, zone.out_count_per_class)):
        totals.update({(class_id, direction): count for class_id, count in by_class.items()})
    return totals


def true_totals(clip: Clip, line: Line) -> Totals:
    """Count each step of a true centre that cuts the line. Points are complex numbers, with the line from 0 to 1."""
    start, end = complex(*line[:2]), complex(*line[2:])
    totals: Totals = Counter()
    for earlier, later in pairwise(clip.truth):
        for number in earlier.keys() & later.keys():
            corners = (frame[number][1] for frame in (earlier, later))
            before, after = ((complex(x1 + x2, y1 + y2) / 2 - start) / (end - start) for x1, y1, x2, y2 in corners)
            if (before.imag < 0) != (after.imag < 0):
                cut = before + (after - before) * before.imag / (before.imag - after.imag)
                totals[later[number][0], int(before.imag < 0)] += bool(0 <= cut.real <= 1)
    return totals


def count_errors(clip: Clip, followed: Followed, count: Callable[[Followed, Line], Totals]) -> int:
    """How far the totals are from the true ones, over all lines."""
    errors = 0
    for line in LINES:
        counted, true = count(followed, line), true_totals(clip, line)
        errors += (counted - true).total() + (true - counted).total()
    return errors


def id_switches(clip: Clip, followed: Followed) -> int:
    """How often an object's id changes, by the CLEAR MOT rule."""
    true_ids = [np.array(list(frame), int) for frame in clip.truth]
    ids = [np.array(list(frame), int) for frame in followed]
    similarities = []
    for truth, frame in zip(clip.truth, followed, strict=True):
        true_xyxy = np.array([xyxy for _, xyxy in truth.values()]).reshape(-1, 4)
        similarities.append(overlaps(true_xyxy, as_xyxy(list(frame.values()))))
    return compute_clear_metrics(true_ids, ids, similarities)["IDSW"]


def scores(clip: Clip) -> dict[str, float]:
    """One row of the table."""
    ours, our_seconds = by_kpukit(clip)
    default, _ = by_bytetrack(clip)
    tuned, their_seconds = by_bytetrack(clip, **TUNED)
    errors = partial(count_errors, clip)
    return {
        "true crossings": sum(true_totals(clip, line).total() for line in LINES),
        "errors: kpukit": errors(ours, our_counter),
        "ByteTrack, LineZone": errors(default, line_zone),
        "ByteTrack, our counter": errors(default, our_counter),
        "tuned, our counter": errors(tuned, our_counter),
        "id switches: kpukit": id_switches(clip, ours),
        "ByteTrack": id_switches(clip, default),
        "tuned": id_switches(clip, tuned),
        "ms: kpukit": 1000 * our_seconds,
        "ms: tuned": 1000 * their_seconds,
    }


def time_on_the_board(firmware: Path) -> None:
    """Print the time that tracking and counting take on a real MaixPy image."""
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch) / "timing.py"
        script.write_text(Path(tracking.__file__).read_text() + ON_THE_BOARD)
        run = kpukit.simulate(script, firmware=firmware)
    run.check()
    print(*(line for line in run.lines if line.startswith("On the board")), sep="\n")


def main() -> None:
    """Print a row for each clip, and their sum."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sequences", metavar="MOT_SEQUENCE", nargs="*", type=Path)
    parser.add_argument("--tuning", action="store_true", help="score the made clips that the trackers were tuned on")
    parser.add_argument("--firmware", type=Path, help="also time kpukit's tracker on this MaixPy image")
    arguments = parser.parse_args()

    clips = [made_clip(kind, seed) for kind in KINDS for seed in (TUNING_SEEDS if arguments.tuning else SCORING_SEEDS)]
    for real in map(mot_clip, arguments.sequences):
        clips += [real, thinned(real, 5)]
    rows = {clip.name: scores(clip) for clip in clips}
    columns = list(rows[clips[0].name])
    total = rows["all"] = {column: sum(row[column] for row in rows.values()) for column in columns}
    print(f"{'clip':30}", *columns, sep=" | ")
    for name, row in rows.items():
        print(f"{name:30}", *(f"{row[column]:{len(column)}.0f}" for column in columns), sep=" | ")
    print(f"ByteTrack takes {total['ms: tuned'] / total['ms: kpukit']:.1f} times as long.")
    if arguments.firmware:
        time_on_the_board(arguments.firmware)


if __name__ == "__main__":
    main()
