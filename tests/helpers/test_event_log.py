"""EventLog, on the FAT of real firmware and on the mock."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kpukit.firmware.helpers.csvlines import csv_line
from PIL import Image

from support.helpers import CAMERA, NOISE, run_with_helpers

LOG = "/sd/events/log.csv"
START = f"{CAMERA}\npicture = sensor.snapshot()\n"


def rows(run):
    return list(csv.reader(io.StringIO(run.board.files[LOG].decode())))


def insert_card(board):
    board.sd = True


@pytest.mark.parametrize("image", [None, "standard"])
def test_a_restart_goes_on_after_a_torn_line_and_overwrites_nothing(tmp_path, image):
    before = {
        LOG: b'number,seconds,picture,label\r\n41,1.000,,"cat"\r\n42,2.000,,"do',
        "/sd/events/0001/000198.jpg": b"!",
    }
    script = f"""{START}
for start in range(2):
    log = EventLog('label')
    assert log.add('=1+1, "é"\\n', image=picture) and log.add(-3, image=picture)
    close_all()
"""
    run, lines = run_with_helpers(tmp_path, script, image, before)
    assert lines == []
    assert [[number, *rest] for number, _, *rest in rows(run)[2:]] == [
        ["42", "", "do"],
        ["43", "0001/000199.jpg", '\'=1+1, "é" '],
        ["44", "", "-3"],
        ["45", "0002/000200.jpg", '\'=1+1, "é" '],
        ["46", "", "-3"],
    ]
    assert run.board.files["/sd/events/0001/000198.jpg"] == b"!"
    saved = np.array(Image.open(io.BytesIO(run.board.files["/sd/events/0002/000200.jpg"])))
    assert np.abs(saved.astype(int) - NOISE).mean() < 14


def test_a_card_that_fills_keeps_whole_lines_and_no_frame_waits_long(tmp_path):
    script = f"""{START}
log = EventLog('text', picture_gap=0.4)
adds = []
for number in frames(45):
    start = utime.ticks_us()
    log.add('x', image=picture)
    adds.append(utime.ticks_diff(utime.ticks_us(), start))
until(lambda: not log.waiting and not log.text)
print([max(adds), max(costs)])
with open('/sd/film', 'wb') as film:
    try:
        while True:
            film.seek(film.tell() + 32767)
            assert film.write(b'!')
    except (OSError, AssertionError):
        pass
print(log.add('y'))
list(frames(20))
print(log.add('y'))
"""

    def nearly_full(board):
        board.sd, board.sd_free_bytes = True, 560 * 1024

    run, lines = run_with_helpers(tmp_path, script, "minimum", prepare=nearly_full)
    slowest_add, slowest_step = json.loads(lines.pop(1))
    assert lines == [
        "EventLog: the SD card is nearly full, so events get no picture.",
        *("True", "EventLog: the SD card is full, so nothing more is logged.", "False"),
    ]
    assert slowest_add < 17_000
    assert slowest_step < 4_000
    header, *events = rows(run)
    assert header == ["number", "seconds", "picture", "text"]
    assert [(int(event[0]), event[3]) for event in events] == [(number, "x") for number in range(1, 46)]
    pictures = {f"/sd/events/{event[2]}" for event in events if event[2]}
    assert pictures == {name for name in run.board.files if name.endswith(".jpg")} != set()


def test_a_card_pulled_out_in_the_middle_of_a_picture(tmp_path):
    script = f"""{START}
log = EventLog('text')
log.add('safe')
list(frames(20))
log.add('lost', image=picture)
list(frames(3))
print('pull')
list(frames(10))
print(log.add('late', image=picture))
close_all()
"""
    cues = {"pull": lambda board: setattr(board, "sd", False)}
    run, lines = run_with_helpers(tmp_path, script, "minimum", cues=cues, prepare=insert_card)
    assert lines == ["pull", "EventLog: cannot write to the SD card. Check it, and restart the board.", "False"]
    assert [row[3] for row in rows(run)] == ["text", "safe"]


@pytest.mark.parametrize("image", [None, "minimum"])
def test_with_no_card_it_says_so_once(tmp_path, image):
    script = "log = EventLog()\nprint([log.add() for _ in frames(2)])\nclose_all()"
    _, lines = run_with_helpers(tmp_path, script, image)
    assert lines == ["EventLog: there is no SD card, so nothing is logged.", "[False, False]"]


def test_a_flood_is_bounded(tmp_path):
    script = "log = EventLog('n')\nprint(sum(log.add(n) for n in range(500)))\nclose_all()"
    run, lines = run_with_helpers(tmp_path, script, prepare=insert_card)
    assert lines == ["EventLog: events come too fast, so some are lost.", "100"]
    assert [int(row[3]) for row in rows(run)[1:]] == list(range(100))


@given(st.lists(st.text("=+-@;,\"' \t\r\n\0aé", max_size=8), min_size=1, max_size=3))
def test_text_stays_one_field_and_is_no_formula_whatever_the_delimiter(texts):
    line = csv_line([1, *texts])
    ((_, *fields),) = csv.reader(io.StringIO(line))
    plain = str.maketrans("\t\r\n\0", "    ", "'")
    assert [field.translate(plain) for field in fields] == [text.translate(plain) for text in texts]
    cells = fields + next(csv.reader(io.StringIO(line), delimiter=";"))
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
