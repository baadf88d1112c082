"""Predicting from Python, as in a notebook."""

import itertools
import pickle
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit import KpukitError
from kpukit.media.draw import class_colour
from kpukit.media.pictures import read_picture, write_picture
from kpukit.media.sources import frames
from kpukit.media.window import Preview
from support.models import classifier, detector, squares

RED = squares(("red", 32, 48))
MODEL = kpukit.Model(detector())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.kmodel").write_bytes(detector())
    write_picture(Path("in/a.png"), RED)
    write_picture(Path("in/b.png"), squares())


@pytest.fixture(params=["method", "job"])
def predict(request):
    if request.param == "method":
        return MODEL.predict
    return lambda sources, **options: kpukit.predict("m.kmodel", sources, **options)


def write_video(name, count, codec="MJPG"):
    video = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*codec), 10, (320, 240))
    for step in range(count):
        video.write(squares(("green", 16 * (step % 20), 64)))
    video.release()


@pytest.mark.parametrize("picture", ["in/a.png", Path("in/a.png"), RED, Image.fromarray(RED)], ids=type)
def test_one_picture_gives_one_result_that_draws_on_a_copy(predict, picture):
    result = predict(picture)
    assert isinstance(result, kpukit.Result) and isinstance(result, kpukit.Detections)
    assert [(box.label, box.x, box.y) for box in result] == [("red", 32, 48)]
    assert result.plot().getpixel((32, 56)) == class_colour(0)
    np.testing.assert_array_equal(result.picture, squares(("red", 32, 48)))


def test_many_give_a_result_each(predict):
    write_video("clip.avi", 2)
    results = predict(["in", RED, "clip.avi"])
    assert repr(results) == "<Results: 5 pictures>"
    assert list(map(repr, results)) == [
        f"{Path('in/a.png')}: <Detections: 1 red>",
        f"{Path('in/b.png')}: <Detections: none>",
        "<Detections: 1 red>",
        "clip_00000: <Detections: 1 green>",
        "clip_00001: <Detections: 1 green>",
    ]


@pytest.mark.parametrize(("sources", "count"), [([], 0), (["in/a.png"], 1), ("in", 2), (itertools.repeat(RED), 3)])
def test_what_may_hold_many_gives_a_list_however_few_it_holds(predict, sources, count):
    results = predict(sources, frames=3)
    assert (type(results), len(results)) == (kpukit.Results, count)


def test_a_stream_reads_an_iterator_no_further_than_it_is_asked(predict):
    pictures = iter([RED, RED, RED])
    assert len(next(predict(pictures, stream=True))) == 1
    assert len(list(pictures)) == 2


@pytest.mark.parametrize("source", ["clip.avi", "many"])
def test_the_results_of_a_video_or_a_folder_hold_no_pictures(source):
    write_video("clip.avi", 30)
    for number in range(30):
        write_picture(Path(f"many/{number}.png"), RED)
    tracemalloc.start()
    results = MODEL.predict(source)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(results) == 30
    assert held_bytes < 2 * RED.nbytes


@pytest.mark.parametrize(("name", "codec"), [("clip.avi", "MJPG"), ("clip.mp4", "mp4v")])
def test_a_videos_frames_are_found_again_in_any_order_and_from_anywhere(monkeypatch, name, codec):
    write_video(name, 15, codec)
    pictures = [picture for _, picture in frames(name)]
    results = MODEL.predict(name)
    monkeypatch.chdir("in")
    for number in (3, 3, 14, 0, 1, 13):
        np.testing.assert_array_equal(results[number].picture, pictures[number])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(results))[7].picture, pictures[7])


def test_a_video_that_has_been_cut_short_is_named():
    write_video("clip.avi", 4)
    results = MODEL.predict("clip.avi")
    write_video("clip.avi", 2)
    with pytest.raises(KpukitError, match="no longer has a frame 3"):
        results[3].plot()


def test_saving_replaces_only_drawings_and_never_the_picture_itself():
    result = MODEL.predict("in/a.png")
    assert result.saved is None
    assert result.save("out/x.png") == result.save("out/x.png") == result.saved == Path("out/x.png")
    np.testing.assert_array_equal(read_picture("out/x.png"), result.plot())
    with pytest.raises(KpukitError, match="`overwrite=True`"):
        result.save("in/b.png")
    with pytest.raises(KpukitError, match="the picture itself"):
        result.save("in/a.png", overwrite=True)
    with pytest.raises(KpukitError, match=r"End it in \.jpg or \.png"):
        result.save("out")
    np.testing.assert_array_equal([read_picture("in/a.png"), read_picture("in/b.png")], [RED, squares()])
    np.testing.assert_array_equal(read_picture(result.save("in/b.png", overwrite=True)), result.plot())


def test_the_job_saves_pictures_that_have_no_name():
    results = kpukit.predict(MODEL, [RED, "in/a.png", RED], save="out")
    assert [result.saved.name for result in results] == ["picture.jpg", "a.png", "picture-2.jpg"]


def test_the_pictures_of_an_iterator_are_not_drawn_over():
    with pytest.raises(KpukitError, match="would be drawn over"):
        kpukit.predict(MODEL, Path("in").glob("*.png"), save="in", overwrite=True)
    np.testing.assert_array_equal(read_picture("in/a.png"), RED)


def test_a_picture_that_cannot_be_read_is_raised_or_handed_over():
    Path("in/0.jpg").write_text("not a picture")
    with pytest.raises(kpukit.UnreadablePicture):
        kpukit.predict(MODEL, "in")
    errors = []
    assert len(kpukit.predict(MODEL, "in", on_unreadable=errors.append)) == 2
    assert [error.path.name for error in errors] == ["0.jpg"]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (0, {}, "A webcam never ends"),
        ("in", {"frames": 0}, "Give 1 or more"),
        ("in/a.png", {"frames": 0}, "Give 1 or more"),
        (["in", "gone.png"], {}, "gone.png does not exist"),
        (b"\x89PNG", {}, "A picture is a path"),
        (RED.tolist(), {}, "A picture is a path"),
        (None, {}, "A picture is a path"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_input_is_explained(predict, sources, options, message):
    with pytest.raises(KpukitError, match=message):
        predict(sources, **options)


def test_a_classifiers_result_has_a_label_and_no_boxes():
    result = kpukit.Model(classifier()).predict(squares(("blue", 100, 60), side=120))
    assert isinstance(result, kpukit.Classification)
    assert (result.label, bool(result), hasattr(result, "xyxy")) == ("blue", True, False)
    assert result.plot().getpixel((0, 0)) == class_colour(result.index)
    for use in (list, len, lambda result: result[0], lambda result: result.xywh):
        with pytest.raises(KpukitError, match=r"Use its \.label and \.score"):
            use(result)


@pytest.mark.parametrize(("source", "message"), [("in/a.png", "Loop over it"), ("in", r"results\[0\]\.label")])
def test_only_a_classifiers_result_has_a_label(source, message):
    with pytest.raises(KpukitError, match=message):
        _ = MODEL.predict(source).label


def test_show_draws_each_result_and_stops_when_the_window_is_closed(monkeypatch):
    shown = []

    class Window(Preview):
        def __init__(self, title):
            self.closed = False

        def show(self, picture, caption):
            shown.append((caption, tuple(picture[56, 32]) == class_colour(0)))
            self.closed = len(shown) == 3

        def __exit__(self, *_):
            shown.append("gone")

    monkeypatch.setattr("kpukit.api.predict.Preview", Window)
    assert len(kpukit.predict(MODEL, [("red", RED), ("bare", squares())], show=True)) == 2
    assert shown == [("red", True), ("bare", False), ("bare", False), "gone"]


def test_act_decides_for_each_picture():
    settings = kpukit.Settings(on=(("red", "LEFT"),), hold=2)
    decisions = list(kpukit.act("m.kmodel", itertools.repeat(RED), settings=settings, frames=2))
    assert list(map(repr, decisions)) == [
        "Decision(name='', command='STOP', target=(0, 0, 0), counts={}, crossings=())",
        "Decision(name='', command='LEFT', target=(-75, -53, 7), counts={}, crossings=())",
    ]
    assert decisions[1].prediction[0].label == "red"


def test_act_refuses_bad_rules_before_its_loop():
    with pytest.raises(KpukitError, match="No class has a command"):
        kpukit.act(MODEL, "in", settings=kpukit.Settings())
