"""Networks as other people's tools save them: the .h5 files of Keras 2, and Teachable Machine's exports."""

import json
import shutil

import h5py
import numpy as np
import pytest

import kpukit
from kpukit.compiler.conventions import likely_cards, likely_scalings
from kpukit.compiler.networks import open_network
from kpukit.compiler.teachable import network_and_labels
from kpukit.core.errors import KpukitError
from kpukit.media.pictures import write_picture
from support.networks import chain_output, keras, network, noise

L = keras.layers
SHAPE = {"batch_input_shape": [None, 8, 8, 3]}


def layer(kind, name, **config):
    return {"class_name": kind, "name": name, "config": {"name": name, "dtype": "float32", **config}}


def linked(entry, *sources):
    return entry | {"inbound_nodes": [[[source, 0, 0, {}] for source in sources]] if sources else []}


def keras2_file(path, model, weights, version="2.4.0"):
    """`weights` has, for each of the model's own layers, its arrays by their paths."""
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, model_config=json.dumps(model))
        for name, arrays in weights.items():
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = [key.encode() for key in arrays]
            group.update(arrays)
    return path


def assert_equal_networks(path, model):
    source = open_network(path)
    picture = noise(source.input, 1) / np.float32(255)
    np.testing.assert_allclose(
        chain_output(source.chain(), picture[0]), open_network(model).run(picture).ravel(), 1e-3, 1e-5
    )


@pytest.fixture
def pictures(tmp_path):
    for number, picture in enumerate(noise((3, 8, 8), 6)):
        write_picture(tmp_path / "pictures" / f"{number}.png", picture.transpose(1, 2, 0))
    return tmp_path / "pictures"


@pytest.mark.parametrize("as_list", [False, True])
def test_keras_2_2_with_no_input_layer(tmp_path, as_list):
    model = network((8, 8, 3), L.Conv2D(2, 3), L.LeakyReLU(0.1))
    layers = [layer("Conv2D", "conv", filters=2, kernel_size=[3, 3], **SHAPE), layer("LeakyReLU", "leak", alpha=0.1)]
    config = {"class_name": "Sequential", "config": layers if as_list else {"name": "net", "layers": layers}}
    weights = {"conv": dict(zip(["conv_1/kernel:0", "conv_1/bias:0"], model.get_weights(), strict=True))}
    assert_equal_networks(keras2_file(tmp_path / "net.h5", config, weights, "2.2.4"), model)


def test_nested_models_with_groups_in_a_depthwise_layer_and_arithmetic(tmp_path):
    model = network((8, 8, 3), L.Rescaling(0.5), L.BatchNormalization(), L.DepthwiseConv2D(3, use_bias=False))
    gamma, beta, mean, variance, kernel = model.get_weights()
    inner = [
        linked(layer("InputLayer", "start", **SHAPE)),
        layer("TFOpLambda", "half", function="math.truediv") | {"inbound_nodes": [["start", 0, 0, {"y": 2.0}]]},
        linked(layer("BatchNormalization", "norm", axis=[3]), "half"),
        linked(layer("DepthwiseConv2D", "dw", kernel_size=[3, 3], use_bias=False, groups=1), "norm"),
    ]
    base = layer("Functional", "base", layers=inner, input_layers=[["start", 0, 0]], output_layers=[["dw", 0, 0]])
    config = layer("Sequential", "net", layers=[layer("Sequential", "body", layers=[base])])
    trainable = {"norm/gamma:0": gamma, "norm/beta:0": beta, "dw/depthwise_kernel:0": kernel}
    weights = {"body": trainable | {"norm/moving_mean:0": mean, "norm/moving_variance:0": variance}}
    assert_equal_networks(keras2_file(tmp_path / "net.h5", config, weights), model)


def test_a_lambda_is_named_and_not_run(tmp_path):
    config = layer("Sequential", "net", layers=[layer("Lambda", "mine", function=["AAAA", None, None], **SHAPE)])
    with pytest.raises(KpukitError, match=r"'mine'.*Rescaling"):
        open_network(keras2_file(tmp_path / "net.h5", config, {"mine": {}}))


def test_a_regression_network_keeps_its_number_and_gets_no_card(run_cli, tmp_path, pictures):
    model = network((8, 8, 3), L.Conv2D(3, 1), L.GlobalAveragePooling2D(), L.Dense(1))
    model.save(tmp_path / "net.h5")
    arguments = "compile", tmp_path / "net.h5", "--data", pictures
    refused = run_cli(*arguments, "--labels", "angle")
    assert refused.exit_code == 1 and "regression network" in refused.stderr
    assert "regression network" in run_cli(*arguments).stderr
    kmodel = kpukit.load(tmp_path / "net.kmodel")
    picture = np.full((1, 3, 8, 8), 90, np.uint8)
    assert kmodel.file.card is None
    assert kmodel.run(picture[0]).item() == pytest.approx(open_network(model).outputs(picture, 1, 0).item(), abs=0.02)
    assert run_cli("predict", tmp_path / "net.kmodel", pictures).exit_code == 1


def cards_of(path, labels=(), folders=("a", "b")):
    data = kpukit.Dataset("classifier", "folders", path.parent, folders, {})
    return [card.labels for card in likely_cards(open_network(path), data, labels, (), kpukit.Reporter())]


@pytest.mark.parametrize(
    ("loss", "activation", "cards"),
    [
        ("mse", None, []),
        (keras.losses.Huber(), None, []),
        (keras.losses.mean_absolute_error, None, []),
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), None, [("a", "b")]),
        ("mse", "softmax", [("a", "b")]),
    ],
)
def test_several_numbers_are_no_classes_if_the_loss_says_so(tmp_path, loss, activation, cards):
    model = network((8, 8, 3), L.Conv2D(3, 1), L.GlobalAveragePooling2D(), L.Dense(2, activation))
    model.compile("sgd", loss)
    model.save(tmp_path / "net.keras")
    assert cards_of(tmp_path / "net.keras") == cards


@pytest.mark.parametrize(
    ("loss", "activation", "cards"),
    [
        (None, None, []),
        (None, "softmax", [("0", "1")]),
        (keras.losses.CategoricalCrossentropy(from_logits=True), None, [("0", "1")]),
    ],
)
def test_with_no_class_folders_only_the_file_can_tell_of_classes(tmp_path, loss, activation, cards):
    model = network((8, 8, 3), L.Conv2D(3, 1), L.GlobalAveragePooling2D(), L.Dense(2, activation))
    if loss:
        model.compile("sgd", loss)
    model.save(tmp_path / "net.keras")
    assert cards_of(tmp_path / "net.keras", folders=()) == cards


def test_a_h5_file_names_its_loss_too_and_labels_overrule_it(tmp_path):
    model = network((8, 8, 3), L.Conv2D(3, 1), L.GlobalAveragePooling2D(), L.Dense(2))
    model.compile("sgd", ["mean_squared_error"])
    model.save(tmp_path / "net.h5")
    assert cards_of(tmp_path / "net.h5") == []
    assert cards_of(tmp_path / "net.h5", ("x", "y")) == [("x", "y")]


def test_teachable_machines_head_means_pixels_from_minus_one():
    head = L.GlobalAveragePooling2D(), L.Dense(100, "relu"), L.Dense(2, "softmax", use_bias=False)
    assert likely_scalings(open_network(network((4, 4, 3), L.Conv2D(1280, 1), *head)), None) == ["-1..1"]


def test_an_export_brings_its_numbered_labels(tmp_path, pictures):
    folder = tmp_path / "converted_keras"
    folder.mkdir()
    network((8, 8, 3), L.Conv2D(2, 1), L.GlobalAveragePooling2D(), L.Softmax()).save(folder / "keras_model.h5")
    (folder / "labels.txt").write_text("0 10 Rupees\n1 Class 2\n")
    files = folder / "keras_model.h5", folder / "labels.txt"
    assert network_and_labels(folder) == network_and_labels(files[0]) == files
    samples = shutil.make_archive(pictures, "zip", pictures)  # as Teachable Machine gives a class's samples
    compiled = kpukit.compile(shutil.make_archive(folder, "zip", folder), samples)
    assert compiled.path == tmp_path / "converted_keras.kmodel"
    assert kpukit.load(compiled.path).card.labels == ("10 Rupees", "Class 2")


def test_a_zip_or_a_folder_with_no_network_says_what_to_export(pictures):
    for source in (pictures, shutil.make_archive(pictures, "zip", pictures)):
        with pytest.raises(KpukitError, match="In Teachable Machine, export"):
            kpukit.compile(source, pictures)
