import json
import os
import pickle
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import kpukit
from kpukit.kmodel.card import with_card
from kpukit.media.pictures import read_picture, write_picture
from kpukit.media.video import Video, timed_frames
from support.models import classifier, detector, squares

LINE = "320,0,320,480"


def frames():
    """At twice the camera's size, red goes right, green goes left and blue stays."""
    return [
        squares(("red", x, 64), ("green", 608 - x, 256), ("blue", 32, 384), size=(640, 480), side=32)
        for x in range(192, 448, 32)
    ]


@pytest.fixture
def predict(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.kmodel").write_bytes(detector())
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12.5, (640, 480))
    for number, frame in enumerate(frames()):
        video.write(frame[..., ::-1].copy())
        write_picture(Path(f"in/{number + 5}.png"), frame)
    video.release()
    return lambda *args: run_cli("predict", "m.kmodel", *args)


def test_act_tracks_boxes_that_are_cut_off_at_the_frame_as_the_boards_are():
    card = kpukit.Model(detector()).card
    large_boxes = kpukit.Model(with_card(detector(), replace(card, anchors=((5.0, 5.0),) * 5)))
    (decision,) = kpukit.act(large_boxes, [squares(("red", 0, 64))], settings=kpukit.Settings(track=True))
    assert decision.prediction.xyxy.tolist() == [pytest.approx([0, 32, 48, 112], abs=1)]


def test_ids_and_counts_in_python():
    results = kpukit.Model(detector()).predict(frames(), count_line=(320, 0, 320, 480))
    ids = {box.label: box.id for box in results[0]}
    assert sorted(results[0].ids) == [1, 2, 3]
    assert all({box.label: box.id for box in result} == ids for result in results)
    assert results[3].counts == {"red": (0, 0), "green": (0, 0), "blue": (0, 0)}
    assert set(results[4].crossings) == {(ids["red"], "red", 0), (ids["green"], "green", 1)}
    assert pickle.loads(pickle.dumps(results[-1])).counts == {"red": (1, 0), "green": (0, 1), "blue": (0, 0)}


def test_a_box_still_unpacks_into_six_and_has_no_id_unless_tracked():
    model = kpukit.Model(detector())
    [plain] = model.predict(frames()[0], only=["red"])
    [[tracked]] = model.predict(frames()[:1], only="red", track=True)
    assert tuple(tracked) == tuple(plain) == ("red", plain.score, 192, 64, 32, 32)
    assert (plain.id, "id" in plain._asdict(), pickle.loads(pickle.dumps(tracked)).id) == (None, False, 1)


@pytest.mark.parametrize("ids", [[], [0], [1.5]])
def test_wrong_ids_are_refused(ids):
    with pytest.raises(kpukit.KpukitError, match="`ids`"):
        kpukit.Detections([[0, 0, 5, 5]], [0.5], [0], ("a",), ids)


def test_text_has_ids_crossings_and_totals(predict):
    text = predict("in", "--only", "RED", "--count-line", LINE).stdout
    assert text.count("  id 1\n") == 8 and "green" not in text
    assert "  red 1 crossed the line, going right\n" in text
    assert text.endswith("Crossed the line:\n  red: 1 going right, 0 going left\n")
    assert predict("in", "--count-line", "600,0,600,480").stdout.endswith("Nothing crossed the line.\n")


def test_a_second_video_has_new_ids_and_adds_to_the_counts(predict):
    result = predict("clip.avi", "clip.avi", "--only", "green", "--count-line", LINE, "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [box["id"] for line in lines for box in line["boxes"]] == [1] * 8 + [2] * 8
    assert lines[4]["crossings"] == [{"id": 1, "label": "green", "direction": 1}]
    assert lines[-1]["counts"] == {"green": [0, 2]}


def test_the_line_the_counts_and_the_ids_are_drawn(predict):
    for folder, flags in {"plain": [], "ids": ["--track"], "line": ["--count-line", LINE]}.items():
        predict("in", "--save", folder, *flags)
    plain, ids, line = (read_picture(f"{folder}/12.png") for folder in ("plain", "ids", "line"))
    assert not np.array_equal(plain[50:64], ids[50:64])
    assert line[200, 320].tolist() == [255, 255, 0]
    assert np.array_equal(plain[:30, :60], ids[:30, :60]) and not np.array_equal(ids[:30, :60], line[:30, :60])


@pytest.mark.parametrize(("arguments", "fps"), [(["clip.avi"], 12.5), (["in"], 10), (["clip.avi", "--fps", 50], 50)])
def test_a_saved_video_has_every_frame_at_the_right_rate(predict, arguments, fps):
    predict(*arguments, "--count-line", LINE, "--save", "out.mp4")
    pictures = [picture for _, picture in timed_frames("out.mp4")]
    assert (len(pictures), Video(Path("out.mp4")).fps) == (8, fps)
    assert pictures[0][200, 320, 0] > 180


@pytest.mark.parametrize(("source", "saved"), [("clip.avi", []), ("0", ["out.gif"])])
def test_ctrl_c_prints_the_counts_and_keeps_only_a_webcams_video(predict, monkeypatch, source, saved):
    def press(result):
        if result.name.endswith("6"):
            raise KeyboardInterrupt

    monkeypatch.setattr("kpukit.media.sources.timed_frames", lambda _: enumerate(frames()))
    monkeypatch.setattr("kpukit.cli.running._print_as_text", press)
    result = predict(source, "--count-line", LINE, "--save", "videos/out.gif")
    assert "red: 1 going right" in result.stdout
    assert os.listdir("videos") == saved


def test_leaving_the_loop_saves_what_was_seen(predict):
    for _ in kpukit.predict("m.kmodel", "clip.avi", save="out.mp4", stream=True):
        break
    assert len(list(timed_frames("out.mp4"))) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("in --only gren", "--only names 'gren'"),
        ("in --count-line 1,2,3", "Try --count-line 160,0,160,240"),
        ("in --count-line 0,0,641,0", "outside the picture of 640x480"),
        ("in --count-line 0,0,1,0", "shorter than one pixel"),
        ("in small.png --count-line 9,0,9,99", "small.png is 320x240, unlike"),
        ("in --save out.avi", "End it in .mp4 or .gif"),
        ("in --save m.kmodel", "m.kmodel is a file"),
        ("in --save out.mp4 --fps nan", "out of range"),
        ("in --fps 5", "Add --save out.mp4"),
        ("clip.avi --save clip.avi --overwrite", "the video itself"),
    ],
)
def test_mistakes_are_named(predict, arguments, words):
    write_picture(Path("small.png"), squares())
    result = predict(*arguments.split())
    assert (result.exit_code, words in result.stderr) == (1, True), result.stderr


def test_a_classifier_has_nothing_to_track():
    with pytest.raises(kpukit.KpukitError, match="`track` works on boxes"):
        kpukit.Model(classifier()).predict(frames(), track=True)
