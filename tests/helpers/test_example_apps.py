"""Each example app, on the mock, fed with frames that a script makes up."""

import pytest

import kpukit
from support.helpers import CAMERA, run_with_helpers
from support.micropython import FIRMWARE

APPS = FIRMWARE / "examples" / "apps"
FEED = """
class Thing:
    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)
def box(label='cat', id=1, x=140, y=100, size=40):
    return Thing(label=label, id=id, score=0.875, x=x, y=y, w=size, h=size)
def feed(count, boxes=(), **more):
    for _ in frames(count):
        on_frame(Thing(image=sensor.snapshot(), boxes=list(boxes), **more))
"""


def run_app(folder, name, feeding):
    app = (APPS / name).read_text()
    assert len(app.splitlines()) < 30
    script = f"{CAMERA}{app}{FEED}{feeding}\nclose_all()"
    return run_with_helpers(folder, script, prepare=lambda board: setattr(board, "sd", True))[0]


def test_follow_face_turns_to_the_nearest(tmp_path):
    run = run_app(tmp_path, "follow_face.py", "feed(1)\nfeed(3, [box(x=0, size=20), box(x=250, y=180)])")
    assert kpukit.servo_angles(run, "D2")[-1] == pytest.approx(78.5, abs=0.2)
    assert kpukit.servo_angles(run, "D3")[-1] == pytest.approx(98.2, abs=0.2)


def test_log_events_logs_each_object_once(tmp_path):
    run = run_app(tmp_path, "log_events.py", "feed(3, [box()])\nfeed(3, [box(), box('dog', 2)])")
    lines = run.board.files["/sd/events/log.csv"].decode().splitlines()
    assert [line.split(",", 2)[2] for line in lines[1:]] == ['"0000/000001.jpg","cat",1,0.88', ',"dog",2,0.88']


def test_count_mqtt_publishes_at_a_crossing(tmp_path):
    crossing = "[Thing(label='person', id=4, direction=0)]"
    feeding = f"feed(2, crossings=[], counts={{}})\nfeed(1, crossings={crossing}, counts={{'person': (3, 1)}})"
    (event,) = kpukit.sent_events(run_app(tmp_path, "count_mqtt.py", feeding))
    assert (event.to, event.json()) == ("door/person", {"in": 3, "out": 1})


def test_post_http_ignores_a_flicker(tmp_path):
    run = run_app(tmp_path, "post_http.py", "feed(12, [box()])\nfeed(2)\nfeed(12, [box()])\nfeed(12)")
    assert [event.json() for event in kpukit.sent_events(run)] == [{"labels": ["cat"]}, {"labels": []}]
