"""main.py when all is well, on the mock and on the standard image."""

import itertools

import numpy as np
import pytest

from kpukit.device.builds import BUILDS
from kpukit.inference.model import Model
from kpukit.onboard import protocol
from kpukit.virtual.maixpy.board import Board
from support import models
from support.firmware import commands, heard, run_main

EMPTY = models.squares()
RED, GREEN = (models.squares((colour, 80, 32), side=160) for colour in ("red", "green"))
TWO = models.squares(("red", 32, 48), ("blue", 208, 160))
RULES = (("red", "LEFT"), ("green", "RIGHT"))


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(("version", "camera"), [((0, 5, 1), "ov2640"), ((0, 6, 3), "gc0328")])
def test_it_greets_and_sends_a_line_a_frame_on_every_build(build, version, camera):
    board = Board([EMPTY, TWO], model=models.detector(), build=build, version=version, camera=camera)
    assert run_main(board).kind == "stopped"
    hello, labels, *frames = heard(board.console)
    assert (hello.task, labels.names) == ("detector", list(models.LABELS))
    assert frames == [(0, 0, []), (1, 2, [(0, 100, 32, 48, 16, 16), (2, 100, 208, 160, 16, 16)])]


@pytest.mark.parametrize(
    "shape", [{"anchors": 1, "cell": 8}, {"per_channel": False, "cell": 32}, {"input_size": (128, 128)}]
)
def test_boxes_agree_with_predict(boot, shape):
    rng = np.random.default_rng(0)
    pictures = [
        models.squares(*((colour, *rng.integers(40, 190, 2)) for colour in models.LABELS), side=45) for _ in range(3)
    ]
    board = boot(pictures, models.detector(**shape), max_boxes=100, threshold=0.7)
    for picture, frame in zip(pictures, heard(board.console, protocol.Boxes), strict=True):
        expected = Model(models.detector(**shape)).predict(picture, 0.7)
        assert frame.found == len(expected) > 0
        for sent, box in zip(frame.boxes, expected, strict=False):
            assert models.LABELS[sent[0]] == box.label
            assert sent[1:] == pytest.approx((box.score * 100, *box[2:]), abs=0.6)


def test_a_line_cut_short_keeps_the_best_and_states_the_count(boot):
    picture = models.crowd(70)
    picture[:4, :16] = 114  # the first square is the weakest
    board = boot([picture], models.detector())
    (frame,) = heard(board.console, protocol.Boxes)
    assert (frame.found, len(frame.boxes)) == (70, 64)
    assert (0, 0) not in [box[2:4] for box in frame.boxes]


def test_a_crowd_gets_a_legend_and_a_header_pin_sends_the_same_lines_as_usb(boot):
    board = boot([models.crowd(32)] * 2, models.detector(), tx_pin=21)
    assert [frame.found for frame in heard(board.console, protocol.Boxes)] == [32, 32]
    assert heard(board.uarts[0], protocol.Boxes) == heard(board.console, protocol.Boxes)
    assert sorted(board.screen.frames[-1].texts[:-1]) == ["10 blue", "11 green", "11 red"]


def test_the_lcd_shows_the_picture_with_a_colour_label_and_score_for_each_class(boot):
    board = boot([TWO], models.detector(("red", "green", "青")))
    assert not board.uarts[0].sent
    frame = board.screen.frames[-1]
    assert {"red 100%", "2:? 100%"} < set(frame.texts) and frame.texts[-1].endswith(" fps")
    backdrop, first, second = (tuple(frame.pixels[y, x].tolist()) for x, y in [(300, 100), (32, 56), (208, 168)])
    assert len({backdrop, first, second}) == 3 and backdrop == pytest.approx((114,) * 3, abs=8)


def test_a_cropping_classifier_keeps_the_whole_preview_with_an_aiming_frame(boot):
    board = boot([GREEN, EMPTY], models.classifier(input_size=(128, 128)))
    assert heard(board.console, protocol.Verdict) == [(0, 1, 100), (1, 3, 87)]
    frame = board.screen.frames[-2]
    assert "green 100%" in frame.texts
    assert frame.pixels[120, [5, 40, 279, 315], 0].tolist() == pytest.approx([114, 255, 255, 114], abs=8)


def test_labels_repeat_each_second_a_line_at_a_time(boot):
    labels = (*models.LABELS, *(f"class number {n:03}" for n in range(40)))
    board = boot([EMPTY] * 36, models.classifier(labels))
    assert [message.first > 0 for message in heard(board.console, protocol.Labels)] == [False, True, False]


def test_flips_rotation_threshold_and_another_address(boot):
    picture = TWO.copy()
    picture[48:55, 32:48] = 114
    board = boot([picture], models.detector(), hflip=True, vflip=True, rotation=2, threshold=0.9, address=0x500000)
    assert heard(board.console, protocol.Boxes)[0].boxes == [(2, 100, 96, 64, 16, 16)]
    assert board.screen.rotation == 2


def test_a_model_beside_main_py_on_the_sd_card_comes_first(boot, tmp_path):
    (tmp_path / "model.kmodel").write_bytes(models.detector())
    board = boot([TWO], models.classifier(), sd=tmp_path)
    assert heard(board.console, protocol.Boxes)[0].found == 2


def test_commands_reach_the_pins_and_a_plain_uart_and_a_blank_frame_gives_none(boot):
    pictures = [RED] * 3 + [GREEN] * 2 + [EMPTY] + [np.full_like(RED, models.COLOURS["red"])] * 2
    pins = (("LEFT", 21), ("RIGHT", 22), ("STOP", 23))
    board = boot(pictures, models.classifier(), on=RULES, hold=2, tx_pin=24, plain=True, pins=pins)
    assert heard(board.console, protocol.Verdict)[-1] == (7, 0, 100)
    expected = ["STOP", "STOP", "LEFT", "LEFT", "STOP", "RIGHT", "STOP", "STOP", "STOP"]
    assert commands(board.console) == board.uarts[0].sent.decode().split() == expected
    levels = [
        [level for level, _ in itertools.groupby(level for _, level in board.pins[io].history)] for io in (21, 22, 23)
    ]
    assert [[level for level in pin if level is not None] for pin in levels] == [
        [0, 1, 0],
        [0, 1, 0],
        [0, 1, 0, 1, 0, 1],
    ]


def test_a_detector_gives_the_target_even_if_its_box_is_not_sent(boot):
    picture = models.squares(("red", 32, 48), ("green", 224, 112))
    board = boot([picture], models.detector(), on=(("green", "GO"),), hold=1, max_boxes=1)
    assert heard(board.console, protocol.Action)[-1] == (0, "GO", 45, 0, 7)


def test_empty_scenes_send_no_command_when_there_is_a_class_for_them():
    rng = np.random.default_rng(0)
    scenes = [np.clip(rng.normal(grey, 12, (240, 320, 3)), 0, 255).astype(np.uint8) for grey in range(30, 230, 20)]
    for scene in scenes:
        scene[100:140, 100:160] = (255, 0, 0)  # a scrap of something red, too small to be the object
    for labels, moves in [(models.LABELS[:2], True), ((*models.LABELS, "nothing"), False)]:
        board = Board(scenes, model=models.classifier(labels))
        run_main(board, on=RULES)
        assert (set(commands(board.console)) != {"STOP"}) == moves
