"""The frame rate in a crowd, and what each reader gets then. All times are the board's."""

import numpy as np
import pytest

import kpukit
from kpukit.onboard import protocol
from support import models
from support.firmware import commands, heard
from support.real import chessboard, images_for, real

SETTLING_FRAMES = 4
ROBOT = {"on": (("red", "GO"),), "hold": 1, "tx_pin": 21, "pins": (("GO", 22),)}
FULL = models.crowd(40)
NO_RED = FULL.copy()
NO_RED[np.equal(FULL, models.COLOURS["red"]).all(axis=2)] = models.COLOURS["blue"]


class Timed:
    """A run, with the time of each picture, and of each command's arrival on USB and on the header pin."""

    def __init__(self, model, pictures, firmware, every_frame=False, **settings):
        self.taken, self.arrivals = [], ({}, {})
        self.run = kpukit.simulate(
            None, model, pictures, settings=settings, firmware=firmware, every_frame=every_frame, prepare=self.prepare
        )
        self.run.check()
        self.ports = self.run.board.console, self.run.board.uarts[0]
        self.rate = 1 / np.diff(self.taken[SETTLING_FRAMES:]).mean()

    def prepare(self, board):
        def listener(port, arrivals):
            def listen(data):
                port.sent += data
                for line in bytes(port.sent[-len(data) - 40 :]).splitlines():
                    if isinstance(message := protocol.parse_line(line), protocol.Action):
                        arrivals.setdefault((message.sequence, message.command), board.clock.now)

            return listen

        board.camera.on_picture = lambda number: self.taken.append(board.clock.now)
        for port, arrivals in zip((board.console, board.uarts[0]), self.arrivals, strict=True):
            port.listener = listener(port, arrivals)


@pytest.mark.parametrize("image", images_for("standard"))
@pytest.mark.parametrize("every_frame", [False, True])
def test_32_chess_pieces_keep_the_rate_in_whole_lines(image, every_frame):
    timed = Timed("chess", [chessboard("2f6fb003")] * 14, real(image), every_frame)
    frames = heard(timed.ports[0], protocol.Boxes)
    assert timed.rate >= 25 and {len(frame.boxes) for frame in frames} == {32}
    *whole, _ = [line for line in timed.run.serial.split(b"\r\n") if b"$D" in line]
    assert all(line.startswith(b"$D") and protocol.parse_line(line) for line in whole)
    steps = set(np.diff([frame.sequence for frame in frames]))
    assert (len(frames), steps) == (14, {1}) if every_frame else 2 <= min(steps) <= max(steps) <= 5


def test_ten_tracked_boxes_keep_the_cameras_rate_on_two_wires_and_their_ids_stay_with_them():
    timed = Timed(models.detector(), [models.crowd(10)] * 20, real("standard"), track=True, tx_pin=21)
    assert timed.rate >= 29
    for port in timed.ports:
        sequences = [frame.sequence for frame in heard(port, protocol.Boxes)]
        assert len(sequences) >= 10
        assert [ids.sequence for ids in heard(port, protocol.Ids)][: len(sequences)] == sequences


@pytest.mark.parametrize("image", [None, "standard"])
def test_a_new_command_does_not_wait_for_box_lines(image):
    pictures = ([FULL] * 8 + [NO_RED] * 9) * 2
    crowded = Timed(models.detector(), pictures, image and real(image), **ROBOT)
    for port, arrivals in zip(crowded.ports, crowded.arrivals, strict=True):
        for change in [(8, "STOP"), (17, "GO"), (25, "STOP")]:
            delay = arrivals[change] - crowded.taken[change[0]]
            assert delay < 0.016  # the model, decoding and the command's own line; a line of these boxes takes 0.06
        assert len(heard(port, protocol.Boxes)) >= 3
        assert all(line.count(b"$") <= 1 for line in port.sent.splitlines())
        assert heard(port, protocol.Labels)[1:]
    assert crowded.rate >= 25


def test_a_command_that_changes_in_every_frame_does_not_starve_the_boxes():
    timed = Timed(models.detector(), [FULL, NO_RED] * 25, None, **ROBOT)
    for port in timed.ports:
        assert commands(port)[1:51] == ["GO", "STOP"] * 25
        assert len(heard(port, protocol.Boxes)) >= 2


def test_a_slow_header_pin_holds_up_neither_the_camera_nor_usb():
    timed = Timed(models.detector(), [models.crowd(3)] * 30, None, tx_pin=21, baud=9600)
    usb, header = (len(heard(port, protocol.Boxes)) for port in timed.ports)
    assert timed.rate >= 29 and usb == 30 and 8 <= header < 20
