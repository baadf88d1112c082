import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.onboard import tracking
from support.micropython import run_micropython
from support.real import real

MIDDLE = (160, 0, 160, 240)


def box(x, y=120, class_id=0, side=40):
    """A box by its centre."""
    return class_id, 90, x - side // 2, y - side // 2, side, side


def walk(xs, **options):
    """A clip of one object. None is a frame in which it is missed."""
    return [[] if x is None else [box(x, **options)] for x in xs]


def run(clip, line=MIDDLE):
    tracker, counter = tracking.Tracker(), tracking.LineCounter(line, 3)
    ids, crossings = [], []
    for boxes in clip:
        ids.append(tracker.update(boxes))
        crossings += counter.update(tracker.found)
    return ids, crossings, counter.totals


def distinct_ids(clip):
    return {track_id for frame in run(clip)[0] for track_id in frame}


def totals(clip, line=MIDDLE):
    return run(clip, line)[2][0]


def crowd(seed, objects=12, frames=40):
    """Objects that move, jitter, go missing and change class, among false boxes."""
    rng = random.Random(seed)
    starts = [
        (rng.randrange(320), rng.randrange(240), rng.randint(-9, 9), rng.randint(-4, 4), rng.randrange(70))
        for _ in range(objects)
    ]
    clip = []
    for frame in range(frames):
        boxes = [box(rng.randrange(320), rng.randrange(240))]
        for index, (x, y, dx, dy, side) in enumerate(starts):
            class_id = index % 3 if rng.random() < 0.9 else rng.randrange(3)
            if rng.random() < 0.85:
                boxes.append(box((x + dx * frame + rng.randint(-2, 2)) % 320, (y + dy * frame) % 240, class_id, side))
        rng.shuffle(boxes)
        clip.append(boxes)
    return clip


places = st.integers(0, 320)
any_boxes = st.tuples(st.integers(0, 2), st.integers(0, 100), places, places, st.integers(0, 320), st.integers(0, 240))
lines = st.tuples(places, places, places, places).filter(lambda line: line[:2] != line[2:])


@given(st.lists(st.lists(any_boxes, max_size=8), max_size=8), lines)
def test_every_box_has_an_id_of_its_own(clip, line):
    for boxes, ids in zip(clip, run(clip, line)[0], strict=True):
        assert len(set(ids)) == len(ids) == len(boxes)
        assert all(1 <= track_id <= tracking.LAST_TRACK_ID for track_id in ids)


def test_a_box_that_the_decoder_cut_to_nothing_keeps_its_id():
    assert distinct_ids([[(0, 90, 320, 100, 0, 0)]] * 5) == {1}


@given(st.integers(0, 999), st.integers(-300, 300), st.integers(-300, 300), lines)
def test_moving_the_whole_scene_changes_nothing(seed, dx, dy, line):
    clip = crowd(seed, frames=15)
    moved = [[(class_id, score, x + dx, y + dy, w, h) for class_id, score, x, y, w, h in boxes] for boxes in clip]
    x1, y1, x2, y2 = line
    assert run(moved, (x1 + dx, y1 + dy, x2 + dx, y2 + dy)) == run(clip, line)


@given(st.integers(2, 30), st.integers(1, 6))
def test_an_object_keeps_its_id_and_is_counted_if_it_crosses_unseen(speed, missed):
    xs = [160 + speed * step - speed * missed // 2 for step in range(-5, missed + 6)]
    xs[5 : 5 + missed] = [None] * missed
    assert distinct_ids(walk(xs)) == {1}
    assert totals(walk(xs)) == [1, 0]


@pytest.mark.parametrize(("missed", "ids"), [(tracking.MAX_MISSED, {1}), (tracking.MAX_MISSED + 1, {1, 2})])
def test_an_object_is_forgotten_in_the_end(missed, ids):
    assert distinct_ids(walk([50] * 10 + [None] * missed + [50])) == ids


@pytest.mark.parametrize(("side", "speed"), [(16, 60), (40, 80)])
def test_an_object_may_jump_further_than_its_own_width(side, speed):
    clip = walk(range(20, 320, speed), side=side)
    assert (distinct_ids(clip), totals(clip)) == ({1}, [1, 0])


@given(st.integers(2, 25), st.integers(0, 20), st.integers(0, 1), st.booleans(), st.randoms(use_true_random=True))
def test_two_that_cross_keep_their_ids(speed, apart, other_class, hidden, rng):
    tracker = tracking.Tracker()
    ids = set()
    for offset in range(-speed * (60 // speed + 3), 100, speed):
        boxes = {"first": box(160 + offset), "second": box(161 - offset, 120 + apart, other_class)}
        if hidden and abs(offset) < 12:
            del boxes["second"]
        names = rng.sample(list(boxes), len(boxes))
        ids |= set(zip(names, tracker.update([boxes[name] for name in names]), strict=True))
    assert len(ids) == 2


def test_a_flicker_keeps_the_id_and_the_majority_is_counted():
    classes = [2, 1, 1, 1, 1, 1, 2, 2, 1]
    ids, crossings, counted = run([[box(105 + 10 * step, class_id=each)] for step, each in enumerate(classes)])
    assert ids == [[1]] * 9
    assert (crossings, counted) == ([(1, 1, 0)], [[0, 0], [1, 0], [0, 0]])


@pytest.mark.parametrize(
    ("line", "step", "expected"),
    [
        (MIDDLE, (10, 0), [1, 0]),
        (MIDDLE, (-10, 0), [0, 1]),
        ((160, 240, 160, 0), (10, 0), [0, 1]),
        ((0, 120, 320, 120), (0, -10), [1, 0]),
        ((40, 0, 280, 240), (10, 0), [1, 0]),
        ((160, 0, 160, 119), (10, 0), [0, 0]),
        ((160, 121, 160, 240), (10, 0), [0, 0]),
        ((161, 110, 161, 130), (30, 30), [1, 0]),  # though no centre is ever level with the line
    ],
)
def test_directions_and_ends(line, step, expected):
    dx, dy = step
    assert totals([[box(160 + dx * n + dx // 2, 120 + dy * n + dy // 2)] for n in range(-4, 4)], line) == expected


def test_going_round_the_end_is_no_crossing_but_coming_back_through_is():
    path = [(x, 130) for x in range(120, 200, 8)] + [(200, y) for y in range(130, 60, -8)]
    path += [(x, 60) for x in range(200, 120, -8)]
    assert totals([[box(x, y)] for x, y in path], (160, 0, 160, 100)) == [0, 1]


@given(st.lists(st.integers(151, 169), max_size=40))
def test_jitter_on_the_line_counts_once(jitter):
    assert totals(walk([*range(100, 160, 6), *jitter, *range(166, 220, 6)])) == [1, 0]


@given(st.lists(st.integers(155, 165), min_size=1, max_size=20), st.sampled_from([-6, 6]))
def test_what_appears_on_the_line_has_not_crossed_it(jitter, speed):
    assert totals(walk([*jitter, *range(160, 160 + 10 * speed, speed)])) == [0, 0]


def test_false_boxes_are_not_counted():
    assert totals(walk([130, 190, *[None] * 12, 150, *[None] * 6, 175])) == [0, 0]


@given(st.lists(st.one_of(st.integers(40, 140), st.integers(180, 280)), min_size=2, max_size=6))
def test_each_real_crossing_counts_and_reversing_the_clip_swaps_the_totals(stops):
    xs = [stops[0]]
    for stop in stops[1:]:
        xs += [*range(xs[-1], stop, 6 if stop > xs[-1] else -6), stop]
    sides = "".join("R" if stop > 160 else "L" for stop in stops)
    assert totals(walk(xs)) == [sides.count("LR"), sides.count("RL")]
    assert totals(walk(xs[::-1])) == [sides.count("RL"), sides.count("LR")]


def test_ids_wrap_past_those_in_use():
    tracker = tracking.Tracker()
    tracker.update([box(20), box(300)])
    tracker.last_id = tracking.LAST_TRACK_ID - 1
    assert tracker.update([box(20), box(160, 20), box(160, 220)]) == [1, tracking.LAST_TRACK_ID, 3]


def test_forgetting_gives_new_ids():
    tracker = tracking.Tracker()
    tracker.update([box(20)])
    tracker.forget()
    assert tracker.update([box(20)]) == [2]


# The last frames are the worst: all that the decoder can give, in one heap, so that each could be any track.
REPLAY = """
tracker = Tracker()
counter = LineCounter((100, 10, 200, 230), 3)
answers = []
for boxes in CLIP:
    answers.append([tracker.update(boxes), [list(crossing) for crossing in counter.update(tracker.found)]])
for frame in range(3):
    ids = tracker.update([(0, 90, 100 + place % 5, 100 + frame, 40, 40) for place in range(600)])
    answers.append([len(set(ids)), len(tracker.tracks), sum(ids), len(counter.update(tracker.found))])
print("answers", [answers, counter.totals])
"""


@pytest.mark.parametrize("where", ["MicroPython", "standard"])
def test_the_board_agrees_with_the_pc_and_has_memory_for_any_frame(where, tmp_path, capsys):
    script = tmp_path / "replay.py"
    script.write_text(f"{Path(tracking.__file__).read_text()}\nCLIP = {crowd(1)}\n{REPLAY}")
    exec(script.read_text(), {})
    expected = capsys.readouterr().out.strip()
    answers, counted = json.loads(expected.removeprefix("answers"))
    assert answers[-1][:2] == [600, tracking.MAX_TRACKS]
    assert all(map(sum, counted))
    if where == "MicroPython":
        printed = run_micropython(script).decode().splitlines()
    else:
        printed = kpukit.simulate(script, firmware=real(where)).lines
    assert expected in printed
