"""Mqtt and Http on real firmware, against a real broker and a real web server."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import kpukit
from support.broker import PASSWORD, USER, running_broker
from support.helpers import CAMERA, run_with_helpers

WIFI_PASSWORD = "open sesame"
JOINED = "Wi-Fi: joined."
FRAME_US = 2000
US_PER_PRINTED_BYTE = 87


def wifi(mqtt_password=PASSWORD, drive="/flash"):
    text = f"\ufeffSSID: café\r\npassword = {WIFI_PASSWORD}\r\nmqtt_user={USER}\r\nmqtt_password={mqtt_password}\r\n"
    return {f"{drive}/wifi.txt": text.encode()}


def setting(name, value):
    return lambda board: setattr(board.network, name, value)


def check_costs(lines):
    """The last line is the board's own measure. A frame may take longer only by what it prints."""
    slow_frames = [cost for cost in json.loads(lines.pop()) if cost > FRAME_US]
    assert len(slow_frames) <= len([line for line in lines if ": " in line])
    assert max(slow_frames, default=0) < FRAME_US + US_PER_PRINTED_BYTE * max(map(len, lines))


@pytest.fixture
def broker(tmp_path):
    with running_broker(tmp_path) as running:
        yield running


@contextmanager
def web_server(*statuses):
    """It answers with these in turn, and then with 204."""
    answers = iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.path, self.headers["Content-Type"], self.headers["X-Key"], body))
            self.send_response(next(answers, 204))
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize("image", ["standard", "minimum", "canmv"])
def test_mqtt_http_and_the_sd_card_work_together(tmp_path, broker, image):
    broker.publish("gate/big", bytes(4100), "-r")
    broker.publish("gate/a/b", b"too deep", "-r")
    broker.publish("gate/order", "öffnen".encode() * 30, "-r")
    broker.publish("raw/x/y", b"\xff\0", "-r")
    with web_server() as server:
        script = f"""{CAMERA}
picture = sensor.snapshot()
log = EventLog('count', picture_gap=0.3)
mqtt = Mqtt('localhost', {broker.port})
web = Http('http://localhost:{server.server_port}/in box?key=1', {{'X-Key': 'k'}})
heard = {{}}
for pattern in ('gate/+', 'raw/#'):
    mqtt.subscribe(pattern, lambda topic, message: heard.update({{topic: message}}))
mqtt.publish('text', 'grüß')
mqtt.publish('bytes', bytes(range(256)) * 15)
mqtt.publish('json', {{'in': [1, None, 'é"']}}, retain=True)
web.post({{'first': True}})
until(lambda: len(heard) == 2 and not mqtt.waiting() and not web.waiting())
assert heard == {{'gate/order': 'öffnen' * 30, 'raw/x/y': b'\\xff\\0'}}, heard
quiet = costs
costs = []
for number in frames(30):
    mqtt.publish('count', number)
    log.add(number, image=picture)
until(lambda: not mqtt.waiting())
web.post('last')
mqtt.publish('last', '')
close_all()
print(quiet)
"""
        run, lines = run_with_helpers(
            tmp_path, script, image, wifi(drive="/sd"), prepare=setting("password", WIFI_PASSWORD)
        )
    check_costs(lines)
    assert lines == [JOINED, "Mqtt: a message of over 4000 bytes was skipped."]
    messages = broker.messages()[4:]  # after the test's own
    assert messages[:2] == [("text", "grüß".encode()), ("bytes", bytes(range(256)) * 15)]
    assert messages[3:] == [*[("count", b"%d" % number) for number in range(30)], ("last", b"")]
    assert json.loads(broker.retained("json")) == {"in": [1, None, 'é"']}
    assert server.posts == [("/in%20box?key=1", "application/json", "k", body) for body in ({"first": True}, "last")]
    rows = [line.split(",") for line in run.board.files["/sd/events/log.csv"].decode().splitlines()[1:]]
    assert [int(row[3]) for row in rows] == list(range(30))
    pictures = {run.board.files["/sd/events/" + row[2].strip('"')] for row in rows if row[2]}
    assert [(picture[:2], picture[-2:]) for picture in pictures] == [(b"\xff\xd8", b"\xff\xd9")]


def test_events_outlast_a_wrong_password_a_lost_link_and_a_silent_broker(tmp_path, broker):
    script = f"""
mqtt = Mqtt('127.0.0.1', {broker.port}, keep=5, keep_alive=2)
for number in range(7):
    mqtt.publish('n', number)
list(frames(240))
print('right password')
until(lambda: not mqtt.waiting())
print('out of range')
mqtt.publish('n', 7)
list(frames(60))
print('in range')
until(lambda: not mqtt.waiting())
print('silent')
list(frames(400))
mqtt.publish('n', 8)
print('answering')
until(lambda: not mqtt.waiting())
print(mqtt.dropped)
print(costs)
"""
    cues = {
        "right password": setting("password", WIFI_PASSWORD),
        "out of range": setting("in_range", False),
        "in range": setting("in_range", True),
        "silent": setting("answers", False),
        "answering": setting("answers", True),
    }
    run, lines = run_with_helpers(tmp_path, script, "minimum", wifi(), cues, setting("password", "another"))
    check_costs(lines)
    assert [line for line in lines if "hung up" not in line] == [
        "Mqtt: too many events wait, so the oldest are dropped.",
        "Wi-Fi: cannot join. Wrong name or password, or out of range?",
        *("right password", JOINED),
        *("out of range", "Wi-Fi: lost. Trying again.", "in range", JOINED),
        *("silent", "Mqtt: 127.0.0.1 does not answer.", "answering"),
        *(f"Mqtt: cannot connect to 127.0.0.1, port {broker.port}.", "2"),  # a try that began in the silence
    ]
    assert broker.messages() == [("n", b"%d" % number) for number in range(2, 9)]
    assert WIFI_PASSWORD.encode() not in run.serial


def test_refusals_are_said_once_and_only_a_busy_server_is_tried_again(tmp_path, broker):
    with web_server(503, 503, 200, 404, 404) as server:
        script = f"""
mqtt = Mqtt('localhost', {broker.port})
mqtt.publish('n', 1)
web = Http('http://localhost:{server.server_port}')
for number in range(4):
    web.post(number)
until(lambda: not web.waiting())
print(mqtt.waiting(), web.dropped)
"""
        _, lines = run_with_helpers(tmp_path, script, "minimum", wifi("not the password"))
    assert sorted(lines) == [
        "1 2",
        "Http: the server answered 404, so the event is dropped. Check the URL.",
        "Http: the server answered 503. Trying again.",
        "Mqtt: login refused. Check mqtt_user and mqtt_password in wifi.txt.",
        JOINED,
    ]
    assert broker.logged().count("not authorised") > 1
    assert [(post[0], post[-1]) for post in server.posts] == [("/", number) for number in (0, 0, 0, 1, 2, 3)]


def test_on_the_mock_a_test_sees_every_event(tmp_path):
    script = """
mqtt, web = Mqtt('broker.example'), Http('http://pi.example/events')
mqtt.subscribe('gate', print)
for number in frames(150):
    mqtt.publish('door', {'in': number})
mqtt.publish('raw', b'\\xff\\n')
web.post(['é'])
close_all()
"""
    run, _ = run_with_helpers(tmp_path, script)
    *counts, raw, posted = kpukit.sent_events(run)
    assert [(event.to, event.json()) for event in counts] == [("door", {"in": number}) for number in range(150)]
    assert raw == ("raw", b"\xff\n")
    assert (posted.to, posted.json()) == ("http://pi.example/events", ["é"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("Mqtt('mqtt://me:hunter2@pi')", "Give a host"),
        ("Mqtt('pi', 70000)", "a port from 1"),
        ("Mqtt('pi').publish('a/#', 1)", "Only a subscription"),
        ("Mqtt('pi').publish('a\\n', 1)", "one line"),
        ("Mqtt('pi').publish('a', bytes(4000))", "the most is 4000"),
        ("Mqtt('pi').subscribe('a/#/b', print)", "whole level"),
        ("[Mqtt('pi') for _ in range(5)]", "outside on_frame"),
        ("Http('https://pi/hunter2')", "no https"),
        ("Http('http://me:hunter2@pi/')", "put any login in"),
        ("Http('http://pi/', {'Key': 'hunter2\\r\\nMore: 1'})", "one line"),
    ],
)
def test_what_cannot_be_sent_is_refused_at_once(tmp_path, call, cause):
    _, lines = run_with_helpers(tmp_path, f"try:\n    {call}\nexcept ValueError as error:\n    print(error)")
    assert cause in lines[-1]
    assert "hunter2" not in lines[-1]
