import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.device.settings import Settings
from kpukit.onboard import actions

LABELS = ["clip", "flower", "nothing"]
RULES = (("clip", "LEFT"), ("flower", "RIGHT"))
CLIP, FLOWER, NOTHING, DOUBT = [(0, 90)], [(1, 90)], [(2, 100)], [(0, 69)]


def commands(frames, **settings):
    pilot = actions.Pilot(LABELS, "classifier", Settings(on=RULES, sure=0.7, **settings))
    return "".join(pilot.decide(predictions, lambda: True)[0][0] for predictions in frames)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([[]] * 4, "SSSS"),
        ([CLIP] * 4, "SSLL"),
        ([NOTHING] * 4, "SSSS"),
        ([DOUBT] * 4, "SSSS"),
        ([CLIP, CLIP, DOUBT, CLIP, CLIP, CLIP, []], "SSSSSLS"),
        ([CLIP, FLOWER] * 3, "SSSSSS"),
        ([CLIP] * 3 + [FLOWER] * 3, "SSLSSR"),
        ([FLOWER] * 3 + [FLOWER + CLIP] * 3 + [FLOWER], "SSRRRLR"),  # the earlier rule wins, once it is sure
    ],
)
def test_a_command_needs_three_sure_frames_and_ends_at_once(frames, expected):
    assert commands(frames) == expected


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(60, 80)), max_size=3), max_size=30), st.integers(1, 4)
)
def test_a_command_is_given_exactly_when_its_class_held(frames, hold):
    def held(class_id, end):
        recent = frames[max(0, end - hold) : end]
        return sum(any(c == class_id and score >= 70 for c, score in predictions) for predictions in recent) == hold

    expected = ["L" if held(0, end) else "R" if held(1, end) else "S" for end in range(1, len(frames) + 1)]
    assert commands(frames, hold=hold) == "".join(expected)


@pytest.mark.parametrize(
    ("predictions", "target"),
    [
        ([(0, 90, 0, 0, 320, 240)], (0, 0, 100)),
        ([(0, 90, 0, 0, 0, 0)], (-100, -100, 0)),
        ([(0, 99, 0, 0, 9, 9), (0, 80, 220, 150, 40, 60), (1, 99, 0, 0, 99, 99), (0, 50, 0, 0, 99, 99)], (50, 50, 25)),
    ],
)
def test_the_target_is_the_largest_sure_box_of_the_class(predictions, target):
    pilot = actions.Pilot(LABELS, "detector", Settings(on=RULES, sure=0.8, hold=1))
    assert pilot.decide(predictions, lambda: True) == ("LEFT", target)


def test_a_classifier_gives_no_target():
    pilot = actions.Pilot(LABELS, "classifier", Settings(on=RULES, hold=1))
    assert pilot.decide(CLIP, lambda: True) == ("LEFT", (0, 0, 0))


@pytest.mark.parametrize(("task", "least", "place"), [("detector", 50, (0, 0, 9, 9)), ("classifier", 80, ())])
def test_how_sure_each_task_must_be_by_default(task, least, place):
    pilot = actions.Pilot(LABELS, task, Settings(on=RULES, hold=1))
    assert [pilot.decide([(0, score, *place)], lambda: True)[0] for score in (least - 1, least)] == ["STOP", "LEFT"]


def test_the_threshold_never_hides_a_box_that_should_command():
    assert actions.lowest_score(Settings(sure=0.2), 0.5) == 0.5
    assert actions.lowest_score(Settings(threshold=0), 0.5) == 0
    assert actions.lowest_score(Settings(on=RULES, sure=0.2), 0.5) == 0.2
