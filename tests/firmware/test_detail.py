"""A featureless frame gives the idle command, whatever the model says."""

import json
from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.api.simulate import simulate
from kpukit.core.card import Card, centre_crop
from kpukit.core.geometry import WHOLE_FRAME
from kpukit.device.settings import Settings
from kpukit.inference.capture import has_detail
from kpukit.kmodel.card import with_card
from kpukit.kmodel.shapes import Pool, Shape
from kpukit.kmodel.writer import write
from kpukit.media.pictures import write_picture
from kpukit.onboard import actions, protocol
from kpukit.virtual.maixpy.board import Board
from support import models
from support.firmware import commands, heard, run_main

RULES = (("clip", "LEFT"), ("flower", "RIGHT"))


def always_flower(input_size=(320, 240)):
    """A classifier with no class for nothing, which is sure of "flower" whatever it sees."""
    first = models.convolution(Shape(3, *input_size[::-1]), np.zeros((2, 3), int), bias=[0, 100], pool=Pool.MEAN_4)
    card = Card("classifier", ("clip", "flower"), input_size, crop=centre_crop(input_size))
    return with_card(write(models.classifying([first], 0.25, 0.0)), card)


def wall(colour, noise=0, vignette=0.0, slope=0.0, size=(320, 240), seed=0):
    """`vignette` is the light lost at the corners, and `slope` that lost from right to left."""
    y, x = np.meshgrid(np.linspace(-0.6, 0.6, size[1]), np.linspace(-0.8, 0.8, size[0]), indexing="ij")
    light = (1 - vignette * (x * x + y * y)) * (1 - slope * (0.8 - x) / 1.6)
    grain = np.random.default_rng(seed).normal(0, noise, (*light.shape, 3))
    return (light[..., None] * colour + grain).clip(0, 255).astype(np.uint8)


def with_paper_clip(picture, centre, grey):
    return cv2.ellipse(picture.copy(), centre, (22, 6), 20, 0, 360, (grey,) * 3, 2)


BLANKS = [
    *(wall(grey) for grey in (0, 128, 255)),
    wall(12, noise=15),
    wall((90, 20, 10), noise=8, vignette=0.8),  # a finger over the lens
    wall((240, 225, 180), noise=15, vignette=0.5),
    wall(255, noise=6, slope=0.9),
]
CLIP = with_paper_clip(wall(235, noise=4, vignette=0.3), (160, 120), 130)


@settings(max_examples=25)
@given(
    st.tuples(*[st.integers(0, 255)] * 3), st.integers(0, 12), st.floats(0, 0.6), st.floats(0, 0.6), st.integers(0, 99)
)
def test_no_wall_has_detail(colour, noise, vignette, slope, seed):
    assert not has_detail(wall(colour, noise, vignette, slope, seed=seed), WHOLE_FRAME)


@settings(max_examples=25)
@given(st.integers(30, 290), st.integers(20, 220))
def test_small_things_on_plain_ground_have_detail_wherever_they_lie(x, y):
    assert has_detail(with_paper_clip(wall(235, noise=4), (x, y), 130), WHOLE_FRAME)
    dim = wall(50, noise=4)
    dim[y - 12 : y + 12, x - 16 : x + 16] //= 3  # a small sign in poor light
    assert has_detail(dim, WHOLE_FRAME)


@pytest.mark.parametrize("input_size", [(320, 240), (128, 128)])
def test_a_blank_frame_moves_no_robot_by_line_word_or_pin(input_size):
    board = Board(BLANKS, model=always_flower(input_size), build="minimum", version=(0, 5, 1))
    run_main(board, on=RULES, hold=1, tx_pin=24, plain=True, pins=(("RIGHT", 21),))
    assert [verdict[1:] for verdict in heard(board.console, protocol.Verdict)] == [(1, 100)] * len(BLANKS)
    assert commands(board.console) == board.uarts[0].sent.decode().split() == ["STOP"] * (1 + len(BLANKS))
    assert 1 not in [level for _, level in board.pins[21].history]


def test_a_blank_frame_ends_a_command_at_once_and_it_must_be_earned_again():
    board = Board([CLIP, CLIP, BLANKS[2], CLIP, CLIP], model=always_flower())
    run_main(board, on=RULES, hold=2)
    assert commands(board.console)[1:] == ["STOP", "RIGHT", "STOP", "STOP", "RIGHT"]


def test_a_detectors_boxes_on_a_blank_wall_give_no_command():
    board = Board([wall((255, 0, 0))], model=models.detector(cell=32))
    run_main(board, on=(("red", "GO"),), hold=1, max_boxes=1)
    assert heard(board.console, protocol.Boxes)[0].found == 70
    assert commands(board.console) == ["STOP", "STOP"]


def test_only_what_the_model_sees_counts():
    beside = wall(235)
    beside[100:140, 5:35] = 0
    for input_size, command in [((320, 240), "RIGHT"), ((128, 128), "STOP")]:
        board = Board([beside], model=always_flower(input_size))
        run_main(board, on=RULES, hold=1)
        assert commands(board.console)[-1] == command


@pytest.mark.parametrize("size", [(640, 360), (360, 640), (224, 224), (320, 240)])
def test_bars_are_no_detail_in_act_or_simulate(run_cli, tmp_path, size):
    white = wall(250, noise=3, vignette=0.3, size=size)
    thing = cv2.circle(white.copy(), (size[0] // 2, size[1] // 2), 30, (90, 60, 60), -1)
    pictures = [white, thing, wall(0, size=size)]
    for index, picture in enumerate(pictures):
        write_picture(tmp_path / f"{index}.png", picture)
    (model := tmp_path / "old.kmodel").write_bytes(always_flower())
    acted = run_cli("act", model, "--source", tmp_path, "--on", "flower=RIGHT", "--hold", 1, "--json")
    assert [json.loads(line)["command"] for line in acted.stdout.splitlines()] == ["STOP", "RIGHT", "STOP"]
    run = simulate(None, model, pictures, settings=Settings(on=RULES, hold=1))
    assert commands(run.board.console)[1:4] == ["STOP", "RIGHT", "STOP"]


def test_an_object_that_stays_in_view_is_found_again_at_once():
    def strip(asked, frame, x, y, width, height):
        asked.append(x)
        return memoryview(frame[y : y + height, x : x + width, 0].tobytes())

    finder, first, second = actions.DetailFinder(WHOLE_FRAME), [], []
    assert finder.has_detail(CLIP, partial(strip, first)) and finder.has_detail(CLIP, partial(strip, second))
    assert len(first) == len(set(first)) > 15
    assert len(second) <= 6  # the strip, and its neighbours if the edge lies between two


def test_a_frame_with_nothing_sure_is_not_searched():
    pilot = actions.Pilot(["clip", "flower", "nothing"], "classifier", Settings(on=RULES, hold=1))
    assert pilot.decide([(2, 100)], partial(pytest.fail, "searched"))[0] == "STOP"
