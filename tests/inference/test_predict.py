import json
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import cv2
import matplotlib
import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Classification
from kpukit.inference.model import Model
from kpukit.kmodel.card import with_card
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write
from kpukit.media.draw import class_colour, draw
from kpukit.media.pictures import read_picture, write_picture
from support.models import classifier, classifying, detector, squares


@pytest.fixture
def predict(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.kmodel").write_bytes(detector())
    write_picture(tmp_path / "in/a.png", squares(("red", 32, 48)))
    write_picture(tmp_path / "in/more/a.png", squares())
    return lambda *args: run_cli("predict", "m.kmodel", *args)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_boxes_come_in_the_pictures_own_pixels():
    picture = squares(("green", 48, 96), size=(480, 480), side=32)  # halved, and 40 camera pixels from the left
    assert [(box.label, *box[2:]) for box in Model(detector()).predict(picture)] == [("green", 48, 96, 32, 32)]


def test_a_large_photo_gives_boxes_and_a_saved_copy_at_its_full_size(predict):
    write_picture(Path("big.jpg"), squares(("green", 256, 384), size=(2560, 1920), side=128))
    [line] = lines(predict("big.jpg", "--json", "--save", "out"))
    assert [[box[side] for side in "xywh"] for box in line["boxes"]] == [[256, 384, 128, 128]]
    assert read_picture("out/big.jpg").shape == (1920, 2560, 3)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_huge_picture_is_saved_without_becoming_an_array(predict, monkeypatch, mode):
    monkeypatch.setattr("kpukit.media.pictures._HUGE_PIXELS", 10**6)
    picture = squares(("green", 512, 768), size=(5120, 3840), side=256)
    Image.fromarray(picture).convert(mode).save("big.png", compress_level=1)
    predict("in", "--save", "out")  # so that what is imported does not count
    tracemalloc.start()
    [line] = lines(predict("big.png", "--json", "--save", "out"))
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most_bytes < picture.nbytes
    assert [[box[side] for side in "xywh"] for box in line["boxes"]] == [[512, 768, 256, 256]]
    with Image.open("out/big.png") as saved:
        assert (saved.size, saved.getpixel((513, 900))) == ((5120, 3840), class_colour(1))


def test_a_turned_photo_is_saved_upright_and_not_turned_again(predict):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(squares()).save("turned.jpg", exif=exif)
    predict("turned.jpg", "--save", "out")
    assert read_picture("out/turned.jpg").shape == (320, 240, 3)


def test_no_saved_picture_replaces_another(predict):
    write_picture(Path("other/A-2.png"), squares())
    saved = [line["saved"] for line in lines(predict("in", "other", "in/a.png", "--json", "--save", "out"))]
    assert [Path(name).stem for name in saved] == ["a", "a-2", "A-2-2", "a-3"]


def test_a_label_takes_a_system_font_that_has_its_letters_or_else_its_number(monkeypatch):
    def tag(label):
        return draw(squares(), Classification(np.ones(1), (label,)))

    stix = str(Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf"))  # has の, unlike DejaVu Sans
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [__file__, stix])
    assert np.array_equal(tag("のน"), tag("class 0"))
    assert not np.array_equal(tag("の"), tag("class 0"))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_pillow_image_is_taken_by_its_colours(mode):
    found = Model(detector()).predict(Image.fromarray(squares(("green", 48, 96))).convert(mode))
    assert (len(found), found[0].label) == (1, "green")


def test_a_threshold_in_percent_is_refused():
    with pytest.raises(kpukit.KpukitError, match="from 0 to 1"):
        Model(detector()).predict(squares(), threshold=50)


def test_a_model_can_be_pickled_and_simulated():
    model, picture = pickle.loads(pickle.dumps(Model(detector()))), Image.fromarray(squares(("red", 32, 48)))
    assert "detector of red, green, blue" in repr(model)
    assert any("red" in text for text in kpukit.simulate(model=model, source=picture).frames[0].texts)


def test_boxes_of_a_cropping_model_are_mapped_back():
    [box] = Model(detector(input_size=(128, 128))).predict(squares(("blue", 70, 60), side=30))
    assert box[2:] == (70, 60, 30, 30)


def test_boxes_wholly_in_the_letterbox_are_left_out():
    found = Model(detector()).predict(squares(size=(64, 240)), threshold=0)
    assert len(found)
    assert all(box.w > 0 and box.x >= 0 and box.x + box.w <= 64 for box in found)


@pytest.mark.parametrize("size", [(320, 240), (64, 64)])
def test_a_classifier_gives_a_label_and_a_score(size):
    model = Model(classifier(input_size=size))
    answer = model.predict(squares(("blue", 100, 60), side=120))
    assert (answer.label, model.predict(squares()).label) == ("blue", "nothing")
    assert answer.scores.sum() == pytest.approx(1)


@pytest.mark.parametrize(("softmax", "bias", "score"), [(False, 0, 0.25), (True, -500, 0)])
def test_bare_logits_get_a_softmax_and_one_that_underflows_gives_zero(softmax, bias, score):
    sound = Model(classifier())
    layers = classifying(sound.kmodel.convolutions, 0, bias)
    model = Model(with_card(write(layers if softmax else layers[:-1]), sound.card))
    assert model.predict(squares()).as_json() == {"label": "red", "score": score}


@pytest.mark.parametrize("wrong", [np.zeros((240, 320, 3), np.uint8), np.zeros((3, 240, 320))], ids=["hwc", "float"])
def test_run_says_what_it_takes(wrong):
    with pytest.raises(kpukit.KpukitError, match=r"uint8 of shape \(3, 240, 320\)"):
        Model(detector()).run(wrong)


def test_many_threads_share_one_model():
    model = Model(detector())
    places = [(16 * (index % 20), 16 * (index % 15)) for index in range(30)]
    found = on_all_cores(lambda place: model.predict(squares(("red", *place))), places)
    assert [tuple(each.xyxy[0, :2]) for each in found] == places


def test_a_folder_gives_a_line_and_a_saved_picture_for_each(predict):
    first, second = lines(predict("in", "--json", "--save", "out"))
    assert first["boxes"] == [{"label": "red", "score": pytest.approx(1, abs=0.01), "x": 32, "y": 48, "w": 16, "h": 16}]
    assert second["boxes"] == []
    assert tuple(read_picture("out/a.png")[56, 32]) == class_colour(0)
    np.testing.assert_array_equal(read_picture("out/a-2.png"), squares())


def test_plain_output_and_threshold(predict):
    assert predict("in/a.png").stdout.split()[1:4] == ["1", "box", "red"]
    assert "no boxes" in predict("in/a.png", "--threshold", "1").stdout


def test_a_video_gives_a_line_a_frame(predict):
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (320, 240))
    for step in range(6):
        video.write(squares(("green", 16 * step, 64)))
    video.release()
    assert [line["boxes"][0]["x"] for line in lines(predict("clip.avi", "--json", "--frames", 4))] == [0, 16, 32, 48]


def test_one_bad_picture_does_not_stop_the_rest(predict, tmp_path):
    (tmp_path / "in/0.jpg").write_text("not a picture")
    result = predict("in", "--json")
    assert (result.exit_code, len(lines(result))) == (1, 2)
    assert "0.jpg cannot be read" in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["in", "gone.png"], "gone.png does not exist"),
        (["in", "--save", "in/more"], "would be drawn over"),
        (["in", "--save", "out.jpg"], "Try --save out"),
        (["in", "--iou", "nan"], "from 0 to 1"),
    ],
)
def test_refusals_come_before_any_work(predict, args, message):
    result = predict(*args)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not result.stdout


def test_a_model_with_no_card_says_how_to_get_one(predict, tmp_path):
    (tmp_path / "m.kmodel").write_bytes(detector()[: parse(detector()).length])
    assert "kpukit card" in predict("in").stderr


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        (["inspect", "m.kmodel"], "cv2"),
        (["pack", "m.kmodel", "--out", "m.kfpkg"], "cv2"),
        (["card", "m.kmodel", "--out", "n.kmodel"], "cv2"),
        (["predict", "m.kmodel", "in"], "keras"),
    ],
)
def test_quick_commands_import_nothing_slow(predict, args, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "kpukit", *args]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports
    assert not any(name in imports for name in (unwanted, "tensorflow", "matplotlib"))
