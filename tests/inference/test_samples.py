"""Models that other people compiled and ran on boards."""

import json

import cv2
import numpy as np
import pytest

import kpukit
from kpukit.inference.engine import Engine

FACE = "face_model_at_0x300000.kfpkg"
VOC_LABELS = (
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,"
    "diningtable,dog,horse,motorbike,person,pottedplant,sheep,sofa,train,tvmonitor"
)


@pytest.fixture
def samples(shared):
    return shared / "kmodels"


@pytest.fixture
def carded(samples, run_cli, tmp_path):
    def give(name, *options):
        assert run_cli("card", samples / name, *options, "--out", tmp_path / name).exit_code == 0
        return tmp_path / name

    return give


@pytest.mark.parametrize(("file", "name"), [(FACE, "face"), ("voc20.kmodel", "voc20")])
def test_golden_arrays(samples, file, name):
    model, golden = kpukit.load(samples / file), np.load(samples / f"{name}.golden.npz")
    engine = Engine(model.kmodel)
    for picture in ("astronaut", "dog", "noise"):
        pixels = golden[f"{picture}_input"]
        np.testing.assert_array_equal(engine.run(pixels, len(model.kmodel.layers) - 1), golden[f"{picture}_uint8"])
        # The golden floats round `byte * scale` before adding the bias, and the firmware's multiply-add does not.
        expected = golden[f"{picture}_float"]
        last_place = np.spacing(np.ptp(expected))
        np.testing.assert_allclose(model.run(pixels), expected, rtol=0, atol=last_place)


def boxes(run_cli, model, picture):
    found = json.loads(run_cli("predict", model, picture, "--json").stdout)["boxes"]
    return [(box["label"], round(box["score"], 3), box["x"], box["y"], box["w"], box["h"]) for box in found]


def test_the_stock_face_model_needs_no_card(samples, run_cli):
    assert boxes(run_cli, samples / FACE, samples / "astronaut.png") == [("face", 0.95, 123.4, 62.0, 82.5, 110.8)]


def test_the_20_class_model(samples, carded, run_cli):
    anchors = "1.08,1.19,3.42,4.41,6.63,11.38,9.42,5.11,16.62,10.52"
    assert boxes(
        run_cli, carded("voc20.kmodel", "--labels", VOC_LABELS, "--anchors", anchors), samples / "dog.png"
    ) == [
        ("bicycle", 0.967, 36.2, 41.1, 219.4, 159.2),
        ("car", 0.747, 181.1, 37.0, 54.1, 40.8),
        ("dog", 0.595, 39.0, 76.5, 91.9, 154.8),
        ("car", 0.502, 212.0, 36.9, 55.6, 42.0),
    ]


def test_the_mask_model_finds_a_bare_face(samples, carded):
    anchors = "0.1606,0.3562,0.4712,0.9568,0.9877,1.9108,1.8761,3.5310,3.4423,5.6823"
    model = kpukit.load(carded("mask.kmodel", "--labels", "no_mask,mask", "--anchors", anchors))
    [box] = model.predict(samples / "astronaut.png")
    assert box.label == "no_mask"
    assert (box.x + box.w / 2, box.y + box.h / 2) == pytest.approx((165, 117), abs=15)  # where the face model has it


def arc(x, y, half_width, half_height, start=0, end=360):
    return cv2.ellipse2Poly((x, y), (half_width, half_height), 0, start, end, 10).tolist()


PEN_STROKES = [
    [arc(120, 120, 48, 75)],
    [[(130, 45), (110, 195)]],
    [[*arc(120, 85, 45, 40, 200, 400), (70, 190), (180, 190)]],
    [arc(115, 82, 45, 37, 210, 450), arc(115, 157, 50, 38, 270, 510)],
    [[(85, 45), (70, 130), (175, 130)], [(150, 50), (140, 200)]],
    [[(170, 48), (90, 52), (85, 110)], arc(115, 150, 50, 45, 230, 510)],
    [[(145, 40), (95, 90), (78, 150)], arc(120, 150, 42, 40)],
    [[(65, 60), (170, 60), (110, 205)]],
    [arc(120, 80, 36, 36), arc(120, 158, 42, 42)],
    [arc(118, 88, 42, 38), [(160, 88), (135, 205)]],
]


def test_mnist_reads_digits_in_ink_on_paper(carded):
    model = kpukit.load(carded("mnist.kmodel", "--labels", "0,1,2,3,4,5,6,7,8,9", "--invert"))
    read = ""
    for strokes in PEN_STROKES:
        paper = np.full((240, 240, 3), 255, np.uint8)
        cv2.polylines(paper, [np.array(stroke) for stroke in strokes], False, (0, 0, 0), 20)
        read += model.predict(paper).label
    assert read == "0123456789"


@pytest.mark.parametrize("name", ["iris.kmodel", "iris.v4.kmodel"])
def test_a_model_with_no_convolution_takes_floats(samples, name):
    model = kpukit.load(samples / name)
    flowers = [[5.1, 3.5, 1.4, 0.2], [5.7, 2.8, 4.1, 1.3], [7.7, 2.6, 6.9, 2.3]]
    assert [model.run(flower).argmax() for flower in flowers] == [0, 1, 2]


def test_a_v5_is_named(samples):
    with pytest.raises(kpukit.KpukitError, match="is a kmodel v5"):
        kpukit.load(samples / "face.v5.kmodel")
