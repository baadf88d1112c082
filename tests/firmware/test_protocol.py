import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.onboard import protocol

texts = st.text(st.characters(codec="utf-8") | st.sampled_from('$*,;%"\r\n\x03\x85\u2028'), max_size=40)
sequences = st.integers(0, 0xFFFF)
boxes = st.lists(st.tuples(*(st.integers(0, most) for most in (999, 100, 319, 239, 320, 240))), max_size=100)


def parse(line):
    return protocol.parse_line(line.encode() + b"\r\n")


def test_lines_are_as_documented():
    page = (Path(__file__).parents[2] / "docs" / "uart.md").read_text(encoding="utf-8")
    messages = [parse(line) for line in re.findall(r"^\$[A-Z]+,.*", page, re.MULTILINE)]
    assert {type(message).__name__ for message in messages} == {
        "Script",
        "Hello",
        "Labels",
        "Boxes",
        "Verdict",
        "Action",
        "Fault",
        "Ids",
        "Totals",
        "Printed",
    }


@given(sequences, boxes, st.integers(0, 50))
def test_boxes_come_back(sequence, boxes, more):
    assert parse(protocol.boxes_line(sequence, len(boxes) + more, boxes)) == (sequence, len(boxes) + more, boxes)


@given(sequences, texts, st.tuples(*[st.integers(-100, 100)] * 3), st.integers(0, 2**32 - 1))
def test_other_kinds_come_back(sequence, text, target, crc):
    assert parse(protocol.action_line(sequence, text, target)) == (sequence, text, *target)
    assert parse(protocol.fault_line("memory", text)) == ("memory", text)
    assert parse(protocol.verdict_line(sequence, 7, 99)) == (sequence, 7, 99)
    assert parse(protocol.script_line(text, crc, text)) == (text, crc, text)
    assert parse(protocol.hello_line("detector", crc)) == (1, "detector", crc)


@given(st.lists(texts, min_size=1, max_size=120))
def test_any_labels_come_back_from_short_single_lines(labels):
    names = []
    for line in protocol.label_lines(labels):
        assert line.splitlines() == [line] and len(line.encode()) <= protocol.LABELS_LINE_BYTES + len("$*0000")
        message = parse(line)
        assert (message.total, message.first) == (len(labels), len(names))
        names += message.names
    assert names == labels


def test_other_scripts_stay_readable():
    assert protocol.label_lines(["猫", "café", 'a,"b"'])[0].startswith("$LABELS,3,0,猫,café,a%2C%22b%22*")


@given(boxes, st.data())
def test_a_lost_or_changed_byte_never_gives_other_boxes(boxes, data):
    line = protocol.boxes_line(1, len(boxes), boxes).encode()
    at = data.draw(st.integers(0, len(line) - 1))
    replacement = data.draw(st.binary(max_size=1).filter(lambda byte: byte != line[at : at + 1]))
    assert protocol.parse_line(line[:at] + replacement + line[at + 1 :]) is None


@given(st.binary(max_size=60))
def test_noise_is_nothing_and_does_not_hide_the_next_line(noise):
    assert protocol.parse_line(noise) is None
    assert protocol.parse_line(noise + protocol.verdict_line(1, 2, 3).encode()) == (1, 2, 3)


@pytest.mark.parametrize("body", ["", "D", "D,1,1;1,2,3", "C,1,x,3", "A,1,%G0,0,0,0", "LABELS,1,0,%FF", "NEW,1"])
def test_a_sound_sum_over_unknown_fields_is_nothing(body):
    assert parse(protocol.with_checksum(body)) is None


def test_32_of_the_longest_boxes_take_under_two_thirds_of_a_tenth_of_a_second():
    line = protocol.boxes_line(65535, 32, [(99, 99, 200, 100, 120, 140)] * 32) + "\r\n"
    assert len(line) * 10 / 115200 < 0.067


def test_a_bare_import_of_kpukit_reaches_the_parser():
    program = "import kpukit; print(kpukit.onboard.protocol.parse_line(b'$C,812,1,99*0205'))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == "Verdict(sequence=812, class_id=1, score=99)"


def test_the_sequence_wraps():
    assert [protocol.next_sequence(n) for n in (0, 65535)] == [1, 0]


ARDUINO = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <stdint.h>
unsigned long now;
unsigned long millis() { return now; }
struct {
  void begin(long) {}
  int available() { return ungetc(getchar(), stdin) != EOF; }
  int read() { return getchar(); }
} Serial;
void drive(const char *command, int x) { printf("%s %d\\n", command, x); }
void box(const long *v) { printf("%ld %ld %ld %ld %ld %ld\\n", v[0], v[1], v[2], v[3], v[4], v[5]); }
void setup(), loop();
int main() { setup(); loop(); now = 600; loop(); }
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++ to build the Arduino reader")
def test_the_documented_arduino_reader(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "uart.md").read_text(encoding="utf-8")
    (tmp_path / "reader.cpp").write_text(ARDUINO + re.search(r"```cpp\n(.*?)```", page, re.DOTALL)[1])
    subprocess.run(["g++", "-o", tmp_path / "reader", tmp_path / "reader.cpp"], check=True)
    lines = [
        "[MaixPy] init end",
        protocol.action_line(1, "LEFT", (-40, 5, 30)),
        protocol.boxes_line(1, 2, [(3, 97, 10, 20, 30, 40), (0, 50, 1, 2, 3, 4)]),
        protocol.action_line(2, "RIGHT", (10, 0, 0)).replace("10", "70"),
        protocol.boxes_line(2, 99, [(1, 60, 100, 100, 100, 100)] * 99),
        "$D,3,1;3,9" + protocol.action_line(4, "RIGHT", (7, 0, 0)),
    ]
    done = subprocess.run([tmp_path / "reader"], input="\r\n".join([*lines, ""]), capture_output=True, text=True)
    assert done.stdout.splitlines() == ["LEFT -40", "3 97 10 20 30 40", "0 50 1 2 3 4", "RIGHT 7", "STOP 0"]
