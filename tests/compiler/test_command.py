import json
import shutil

import numpy as np
import pytest

import kpukit
from kpukit.compiler.conventions import likely_scalings
from kpukit.compiler.networks import open_network
from kpukit.media.pictures import write_picture
from support.networks import keras, lenet, network

L = keras.layers


def brightness_network(path, middle, bright_class):
    """Says `bright_class` where its input is above `middle`."""
    layers = L.Conv2D(2, 1), L.GlobalAveragePooling2D(), L.Softmax()
    model, signs = network((16, 16, 3), *layers), np.array([-1, 1] if bright_class else [1, -1])
    model.set_weights([np.ones((1, 1, 3, 2)) * signs, -3 * middle * signs])
    model.save(path)
    return path


@pytest.mark.parametrize(
    ("middle", "bright_class", "pixels", "labels"),
    [(0.5, 0, "0..1", ["10", "2"]), (128, 0, "0..255", ["10", "2"]), (0, 1, "-1..1", ["2", "10"])],
)
def test_pixel_scale_and_class_order_are_found(run_cli, tmp_path, greys, middle, bright_class, pixels, labels):
    net = brightness_network(tmp_path / "net.keras", middle, bright_class)
    facts = json.loads(run_cli("compile", net, "--data", greys, "--json").stdout)
    assert (facts["pixels"], facts["labels"]) == (pixels, labels)
    assert "kmodel" not in facts and "No honest score" in facts["remark"]
    assert kpukit.load(tmp_path / "net.kmodel").card.scores == {}
    assert kpukit.load(tmp_path / "net.kmodel").predict(greys / "10" / "0.png").label == "10"


def test_the_score_is_of_the_test_split_where_there_is_no_val(run_cli, tmp_path, greys):
    shutil.copytree(greys, tmp_path / "data" / "train")
    for number, (name, level) in enumerate([("2", 40), ("10", 170), ("10", 170), ("10", 40)]):
        picture = np.random.default_rng(1 + number).integers(level, level + 50, (16, 16, 3), np.uint8)
        write_picture(tmp_path / "data" / "test" / name / f"{number}.png", picture)
    shutil.copy(greys / "2" / "0.png", tmp_path / "data" / "test" / "2" / "copy.png")
    net = brightness_network(tmp_path / "net.keras", 0.5, 0)
    facts = json.loads(run_cli("compile", net, "--data", tmp_path / "data", "--json").stdout)
    assert facts["float"] == facts["kmodel"] == kpukit.load(tmp_path / "net.kmodel").card.scores == {"accuracy": 0.75}


def test_from_python_labels_match_the_datas_in_any_letter_case(tmp_path, greys):
    for split, numbers in (("train", range(7)), ("val", range(7, 10))):
        for folder, name in (("2", "dark"), ("10", "bright")):
            (tmp_path / "data" / split / name).mkdir(parents=True)
            for number in numbers:
                shutil.copy(greys / folder / f"{number}.png", tmp_path / "data" / split / name)
    net = brightness_network(tmp_path / "net.keras", 0.5, 1)
    compiled = kpukit.compile(str(net), str(tmp_path / "data"), labels=["Dark", "BRIGHT"])
    assert compiled.scores.accuracy == compiled.float_scores.accuracy == compiled.agreement == 1
    assert kpukit.load(compiled.path).card.labels == ("Dark", "BRIGHT")
    assert repr(compiled).startswith(f"<Compiled {tmp_path / 'net.kmodel'}: pixels 0..1")
    with pytest.raises(kpukit.KpukitError, match="Give `data`"):
        kpukit.compile(net)


def test_a_malformed_data_yaml_is_not_taken_for_no_labels(run_cli, tmp_path, greys):
    shutil.copytree(greys / "2", tmp_path / "data" / "images")
    (tmp_path / "data" / "data.yaml").write_text("names: [cat\ntrain: images\n")
    result = run_cli("compile", brightness_network(tmp_path / "net.keras", 0.5, 0), "--data", tmp_path / "data")
    assert (result.exit_code, "data.yaml" in result.stderr, (tmp_path / "net.kmodel").exists()) == (1, True, False)


def test_a_grey_lenet_on_unlabelled_pictures(run_cli, tmp_path, greys):
    lenet(classes=3).save(tmp_path / "net.keras")
    out = tmp_path / "new" / "digits.kmodel"
    result = run_cli("compile", tmp_path / "net.keras", "--data", greys / "10", "--out", out, "--labels", "a,b,c")
    assert "same class  100.0%" in result.stdout
    card = kpukit.load(out).card
    assert (card.labels, card.grey, card.crop) == (("a", "b", "c"), True, (40, 0, 240, 240))


def test_a_detector_gets_a_card_only_with_anchors_that_fit(run_cli, tmp_path, greys):
    network((12, 16, 3), L.Rescaling(1 / 255), L.Conv2D(12, 1)).save(tmp_path / "net.keras")
    arguments = "compile", tmp_path / "net.keras", "--data", greys / "2", "--out", tmp_path / "a.kmodel"
    result = run_cli(*arguments)
    assert "--anchors" in result.stderr and "0..255" in result.stdout
    assert "2 anchors with 1 label" in run_cli(*arguments, "--labels", "cat", "--anchors", "1,2").stderr
    assert "in pixels" in run_cli(*arguments, "--labels", "cat", "--anchors", "1,2,90,120").stderr
    assert run_cli(*arguments, "--labels", "cat", "--anchors", "1,2,3,4").exit_code == 0
    assert kpukit.load(tmp_path / "a.kmodel").card.anchors == ((1, 2), (3, 4))


def test_a_division_by_255_is_seen_through_a_copying_layer():
    model = network((8, 8, 3), L.Conv2D(12, 3))
    assert likely_scalings(open_network(model), None)[0] == "0..1"
    model.set_weights([weights / 255 for weights in model.get_weights()])
    assert likely_scalings(open_network(model), None)[0] == "0..255"


def test_a_detector_is_scored_beside_its_float_network(run_cli, tmp_path):
    for cell in range(6):  # a light square on one cell of an 8×6 grid
        picture = np.zeros((240, 320, 3), np.uint8)
        picture[80:120, 40 * cell : 40 * cell + 40] = 200
        path = tmp_path / "data" / ("train", "val")[cell % 2] / f"{cell}.png"
        write_picture(path, picture)
        path.with_suffix(".txt").write_text(f"0 {(cell + 0.5) / 8} {2.5 / 6} {1 / 8} {1 / 6}")
    model = keras.Sequential([keras.Input((24, 32, 3), batch_size=1), L.AveragePooling2D(4), L.Conv2D(6, 1)])
    objectness = np.eye(6)[4]  # fires only if the pixels run up to 255
    model.set_weights([np.ones((1, 1, 3, 1)) * objectness * 0.05, -15 * objectness])
    model.save(tmp_path / "net.keras")
    result = run_cli("compile", tmp_path / "net.keras", "--data", tmp_path / "data", "--anchors", "1,1", "--json")
    facts = json.loads(result.stdout)
    assert facts["pixels"] == "0..255"
    assert facts["float"]["map50"] == facts["kmodel"]["map50"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ((), "Give --data"),
        (("--data", "missing", "--out", "new.kmodel"), "missing"),
        (("--data", ".", "--out", "net.keras"), "ends in .kmodel"),
        (("--data", "."), "already exists"),
        (("--data", ".", "--out", "net.kmodel"), "--overwrite"),
    ],
)
def test_mistakes_are_explained_and_lose_nothing(run_cli, tmp_path, monkeypatch, options, advice):
    monkeypatch.chdir(tmp_path)
    for name in ("net.keras", "net.kmodel"):
        (tmp_path / name).write_text("mine")
    result = run_cli("compile", "net.keras", *options)
    assert result.exit_code and advice in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]
