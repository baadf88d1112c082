"""`watch` asks for a faster line, and the board is never left at a speed that nobody reads."""

import sys
import time
from contextlib import closing
from itertools import islice, pairwise, takewhile

import pytest

from kpukit import Reader, watch
from kpukit.board.link import CTRL_C, PROMPT, Link
from kpukit.device.bundle import main_py
from kpukit.onboard import protocol
from kpukit.virtual.halts import SOFT_RESET, Reset
from support.board import Notes, virtual_board
from support.firmware import MAIN_OF_0_2_0
from support.models import crowd, detector
from support.real import real

PATIENCE = 120


def running(text=None, **options):
    files = {"/flash/main.py": (text or main_py()).encode()}
    return virtual_board([crowd(40)], files=files, model=detector(), **options)


def baud_of(virtual):
    return 10 / virtual.board.console.byte_time


def first_frames(link, count):
    """As a plain terminal gets them."""
    reader, frames = Reader(), []
    deadline = time.monotonic() + PATIENCE
    while len(frames) < count and time.monotonic() < deadline:
        frames += reader.feed(link.read())
    return frames[:count]


def comes_to_full_speed(steps, virtual):
    """Whether ten frames in a row arrive on the fast line, given the steps between the frames' numbers."""
    in_a_row = 0
    for step in steps:
        in_a_row = in_a_row + 1 if step == 1 and baud_of(virtual) > 700_000 else 0
        if in_a_row == 10:
            return True
    return False


@pytest.mark.parametrize("way", ["port", "socket", "standard"])
def test_watch_gets_every_frame_of_a_crowd_and_then_a_terminal_works(way):
    with running(firmware=real(way) if way == "standard" else None) as virtual:
        port = virtual.url if way == "socket" else virtual.port
        with closing(watch(port, PATIENCE)) as stream:
            next(frame for frame in stream if baud_of(virtual) > 700_000)
            frames = list(islice(stream, 15))[3:]
        assert [(frame.lost, len(frame.boxes)) for frame in frames] == [(0, 40)] * 12
        with closing(Link(port)) as terminal:
            assert any(frame.lost for frame in first_frames(terminal, 4))
            terminal.write(CTRL_C)
            assert terminal.read_until(PROMPT, PATIENCE).endswith(PROMPT)


def test_a_cable_that_fails_at_speed_still_gives_every_frame():
    notes = Notes()
    with running(faults=["fast-baud"]) as virtual, closing(watch(virtual.port, PATIENCE, notes)) as stream:
        next(frame for frame in stream if notes.lines)
        frames = list(islice(stream, 12))[4:]
    assert [frame.lost for frame in frames] == [0] * 8
    assert len(notes.lines) == 1 and "Going on at 115,200" in notes


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a pty show its speed")
def test_the_board_slows_down_by_itself_when_its_reader_is_killed():
    with running() as virtual, closing(Link(virtual.port)) as link:
        first_frames(link, 1)
        link.write(bytes([protocol.ASK_FAST]))
        link.read_until(protocol.link_line(protocol.FAST_BAUD).encode() + b"\r\n", PATIENCE)
        link.set_baud(protocol.FAST_BAUD)
        while b"$D" not in link.read_until(b"$D", 0.1):
            link.write(bytes([protocol.ASK_FAST]))
        link.set_baud(protocol.USUAL_BAUD)  # as the next program does
        assert b"\x80" * 100 in link.read_until(b"\x80" * 100, PATIENCE)
        assert len(first_frames(link, 2)) == 2 and baud_of(virtual) == pytest.approx(115200)


def test_watch_goes_on_when_the_board_restarts_on_the_fast_line():
    notes = Notes()
    with running() as virtual, closing(watch(virtual.port, PATIENCE, notes)) as stream:
        deadline = time.monotonic() + PATIENCE
        frames = takewhile(lambda _: time.monotonic() < deadline, stream)
        steps = (later.number - earlier.number for earlier, later in pairwise(frames))
        assert comes_to_full_speed(steps, virtual)
        virtual.board.interrupt(Reset("The button.", SOFT_RESET))
        assert any(step != 1 for step in steps)  # the new numbers may have passed the old before one is read
        assert comes_to_full_speed(steps, virtual)
    assert not notes.lines


def test_the_firmware_of_0_2_0_is_read_as_ever_and_keeps_its_ctrl_c():
    with running(MAIN_OF_0_2_0) as virtual:
        with closing(watch(virtual.port, PATIENCE)) as stream:
            assert [frame.lost for frame in islice(stream, 6)][1:] == [0] * 5
        assert 0 < virtual.board.console.waiting <= 4
        with closing(Link(virtual.port)) as terminal:
            terminal.write(CTRL_C)
            terminal.read_until(PROMPT, PATIENCE)
            terminal.write(b"print(6 * 7)\r")
            assert terminal.read_until(b"\n42", PATIENCE).endswith(b"\n42")
