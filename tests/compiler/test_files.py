"""Each file format, read by us and run by a runtime that is not ours."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.helper import make_node

import kpukit
from kpukit.compiler import from_keras
from kpukit.compiler.backend import tf
from kpukit.compiler.conventions import likely_scalings
from kpukit.compiler.networks import open_network
from kpukit.core.errors import KpukitError
from support.networks import chain_output, keras, lenet, lively, network, noise

L = keras.layers


def assert_read_rightly(path):
    source = open_network(path)
    picture = noise(source.input, 1) / np.float32(255)
    wanted = source.run(picture).ravel()
    assert wanted.std() > 1e-3
    np.testing.assert_allclose(chain_output(source.chain(), picture[0]), wanted, 1e-3, 1e-4)


def tflite(model, path, **settings):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    vars(converter).update(settings)
    path.write_bytes(converter.convert())
    return path


def onnx_file(path, shape, *steps, batch="N", opset=13):
    """Each step is an operator, its constants and its attributes, and takes the result of the step before."""
    nodes, constants, random = [], [], np.random.default_rng(0)
    for index, (kind, values, attributes) in enumerate(steps):
        names = [f"{kind}{index}.{number}" for number in range(len(values))]
        for name, value in zip(names, values, strict=True):  # a tuple stands for random numbers of that shape
            array = random.normal(0, 0.3, value) if isinstance(value, tuple) else np.array(value)
            constants.append(onnx.numpy_helper.from_array(array.astype("f4" if array.dtype == float else "i8"), name))
        nodes.append(make_node(kind, [f"t{index}", *names], [f"t{index + 1}"], f"{kind}{index}", **attributes))
    ends = [
        [onnx.helper.make_tensor_value_info(*end)] for end in (("t0", 1, [batch, *shape]), (f"t{len(steps)}", 1, None))
    ]
    graph = onnx.helper.make_graph(nodes, "test", *ends, constants)
    onnx.save(
        onnx.shape_inference.infer_shapes(
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        ),
        path,
    )
    return path


@pytest.mark.parametrize("name", ["net.keras", "net.h5"])
def test_keras(tmp_path, name):
    lenet().save(tmp_path / name)
    assert_read_rightly(tmp_path / name)


def test_tflite_classifier(tmp_path):
    assert_read_rightly(tflite(lenet(), tmp_path / "net.tflite"))


def test_tflite_detector(tmp_path):
    front = L.Rescaling(2, -1), L.Conv2D(4, 3, 2, "same"), L.LeakyReLU(0.1), L.BatchNormalization()
    model = network((24, 32, 3), *front, L.ZeroPadding2D(1), L.DepthwiseConv2D(3, 2), L.ReLU(6), L.Conv2D(6, 1))
    assert_read_rightly(tflite(model, tmp_path / "net.tflite"))


@pytest.mark.filterwarnings("ignore:Statistics for quantized inputs")
def test_quantised_tflite_with_skips_gives_its_float_network_and_its_pixels(tmp_path):
    picture = keras.Input((8, 8, 3))
    x = L.Conv2D(4, 3, padding="same")(picture)
    x = L.ReLU()(L.Add()([x, L.DepthwiseConv2D(3, padding="same")(L.ReLU(6)(x))]))
    model = lively(keras.Model(picture, L.Concatenate()([x, L.Conv2D(2, 1)(x)])))
    inputs = np.random.default_rng(0).uniform(-1, 1, (8, 1, 8, 8, 3)).astype("f4")
    settings = {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: ([one] for one in inputs),
    }
    path = tflite(model, tmp_path / "net.tflite", inference_input_type=tf.uint8, **settings)
    assert_read_rightly(path)
    source = open_network(path)
    pictures = noise(source.input, 2)
    np.testing.assert_allclose(source.outputs(pictures, 2, -1), open_network(model).outputs(pictures, 2, -1), atol=0.06)
    assert likely_scalings(source, None)[0] == "-1..1"


def test_onnx_as_pytorch_writes_it(tmp_path):
    path = onnx_file(
        tmp_path / "net.onnx",
        (3, 20, 24),
        ("Conv", [(4, 3, 3, 3), (4,)], {"pads": [1, 1, 1, 1], "strides": [2, 2], "kernel_shape": [3, 3]}),
        ("BatchNormalization", [(4,), (4,), (4,), [0.5, 1, 2, 0.1]], {}),
        ("Clip", [0.0, 6.0], {}),
        ("Conv", [(4, 1, 3, 3)], {"group": 4, "kernel_shape": [3, 3]}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("LeakyRelu", [], {"alpha": 0.1}),
        ("Flatten", [], {}),
        ("Gemm", [(5, 80), (5,)], {"transB": 1}),
        ("Softmax", [], {}),
    )
    assert_read_rightly(path)


def test_onnx_as_keras_writes_it(tmp_path):
    path = onnx_file(
        tmp_path / "net.onnx",
        (8, 10, 3),
        ("Sub", [(3,)], {}),
        ("Transpose", [], {"perm": [0, 3, 1, 2]}),
        ("Pad", [[0, 0, 1, 1, 0, 0, 1, 1]], {}),
        ("Conv", [(4, 3, 3, 3)], {"kernel_shape": [3, 3]}),
        ("Relu", [], {}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ("Reshape", [[-1, 320]], {}),
        ("MatMul", [(320, 5)], {}),
        ("Add", [(5,)], {}),
    )
    assert_read_rightly(path)


def with_join(path, kind, **attributes):
    """Join the result of the file's first step to that of its last."""
    model = onnx.load(path)
    output = model.graph.output[0]
    model.graph.node.append(make_node(kind, ["t1", output.name], ["joined"], "join", **attributes))
    output.name = "joined"
    output.type.tensor_type.shape.dim[1].dim_param = "channels"
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(("kind", "attributes"), [("Add", {}), ("Concat", {"axis": 1})])
def test_onnx_with_a_skip(tmp_path, kind, attributes):
    steps = CONVOLUTION, ("Relu", [], {}), ("Conv", [(4, 4, 3, 3)], CONVOLUTION[2])
    assert_read_rightly(with_join(onnx_file(tmp_path / "net.onnx", (3, 8, 8), *steps), kind, **attributes))


@pytest.mark.parametrize(("kind", "attributes"), [("Mul", {}), ("Concat", {"axis": 2})])
def test_other_onnx_joins_are_named(tmp_path, kind, attributes):
    path = onnx_file(tmp_path / "net.onnx", (3, 8, 8), CONVOLUTION, ("Relu", [], {}))
    with pytest.raises(KpukitError, match=f"'join'.*joins maps by {kind}"):
        open_network(with_join(path, kind, **attributes)).chain()


@pytest.mark.parametrize("ending", [["LogSoftmax"], ["Softmax", "Log"]])
def test_onnx_with_a_fixed_batch_and_a_log_softmax_gives_probabilities(tmp_path, ending):
    head = ("Reshape", [[4, 36]], {}), ("Gemm", [(5, 36), (5,)], {"transB": 1}), *((kind, [], {}) for kind in ending)
    convolution = ("Conv", [(1, 1, 3, 3)], {"kernel_shape": [3, 3]})
    source = open_network(onnx_file(tmp_path / "net.onnx", (1, 8, 8), convolution, *head, batch=4))
    pictures = noise(source.input, 6)
    wanted = [chain_output(source.chain(), picture / np.float32(255)) for picture in pictures]
    np.testing.assert_allclose(source.outputs(pictures, 1, 0), wanted, 1e-3)


def test_onnx_whose_one_number_has_no_axis(tmp_path):
    head = AVERAGE, ("Flatten", [], {}), ("Gemm", [(4, 1)], {}), ("Squeeze", [[1]], {})
    source = open_network(onnx_file(tmp_path / "net.onnx", (3, 8, 8), CONVOLUTION, *head))
    pictures = noise(source.input, 2)
    wanted = [chain_output(source.chain(), picture / np.float32(255)) for picture in pictures]
    np.testing.assert_allclose(source.outputs(pictures, 1, 0), wanted, 1e-3)


def two_numbers(path, weights, bias):
    """An ONNX or TFLite file, which names no loss. Each number is the picture's brightness, scaled and shifted."""
    kernel = np.ones((1, 1, 3, 2)) * weights / 3
    if path.suffix == ".onnx":
        convolution = "Conv", [kernel.transpose(3, 2, 0, 1), bias], {}
        return onnx_file(path, (3, 16, 16), convolution, ("GlobalAveragePool", [], {}), ("Flatten", [], {}))
    model = network((16, 16, 3), L.Conv2D(2, 1), L.GlobalAveragePooling2D())
    model.set_weights([kernel, np.array(bias)])
    return tflite(model, path)


@pytest.mark.parametrize(("name", "folder"), [("net.tflite", "10"), ("net.onnx", ".")])
def test_a_regression_file_gives_its_numbers_and_no_classes(run_cli, tmp_path, greys, name, folder):
    net = two_numbers(tmp_path / name, [1.0, 2.0], [-0.5, 3.0])
    result = run_cli("compile", net, "--data", greys / folder)
    assert "regression network" in result.stderr and "same class" not in result.stdout
    kmodel = kpukit.load(tmp_path / "net.kmodel")
    assert kmodel.file.card is None
    assert kmodel.run(np.full((3, 16, 16), 204, np.uint8)).ravel() == pytest.approx([0.3, 4.6], abs=0.02)


def test_logits_that_tell_the_folders_apart_are_classes(tmp_path, greys):
    compiled = kpukit.compile(two_numbers(tmp_path / "net.onnx", [1.0, -1.0], [-0.5, 0.5]), greys)
    assert compiled.model.predict(greys / "10" / "0.png").label == "10"


def test_an_onnx_operator_that_cannot_run_is_named(tmp_path):
    path = onnx_file(tmp_path / "net.onnx", (3, 8, 8), ("Conv", [(4, 3, 1, 1)], {}), ("Tanh", [], {}))
    with pytest.raises(KpukitError, match=r"'Tanh1'.*Use ReLU"):
        open_network(path).chain()


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
@pytest.mark.parametrize("name", ["a.keras", "a.h5", "a.tflite", "a.onnx", "a.pt", "a.kmodel"])
def test_a_file_that_is_no_network(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(KpukitError, match=name):
        open_network(tmp_path / name)


CONVOLUTION = ("Conv", [(4, 3, 3, 3), (4,)], {"pads": [1, 1, 1, 1], "kernel_shape": [3, 3]})
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
AVERAGE = ("GlobalAveragePool", [], {})


@pytest.mark.parametrize(
    "step",
    [
        ("MaxPool", [], HALVING | {"ceil_mode": 1}),
        ("AveragePool", [], HALVING | {"ceil_mode": 1, "count_include_pad": 1}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "ceil_mode": 1}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "pads": [0, 0, 1, 1], "ceil_mode": 1}),
        ("AveragePool", [], {"kernel_shape": [10, 12], "ceil_mode": 1}),
    ],
)
def test_ceil_mode_compiles_where_it_changes_nothing(tmp_path, step):
    assert_read_rightly(onnx_file(tmp_path / "net.onnx", (3, 10, 12), CONVOLUTION, step))


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([("MaxPool", [], HALVING | {"ceil_mode": 1})], "ceil_mode .* 12×9 map"),
        ([("AveragePool", [], {"kernel_shape": [4, 4], "strides": [4, 4], "ceil_mode": 1})], "ceil_mode"),
        ([("MaxPool", [], HALVING | {"dilations": [2, 2]})], "dilations"),
        ([("AveragePool", [], {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER", "count_include_pad": 1})], "count_in"),
        ([AVERAGE, ("Softmax", [], {})], "axis=-1"),
        ([AVERAGE, ("Flatten", [], {}), ("Softmax", [], {"axis": 0})], "axis=0"),
        ([AVERAGE, ("Flatten", [], {}), ("Gemm", [(1, 3)], {"transA": 1})], "transA=1"),
        ([("Flatten", [], {"axis": 2})], "batch axis"),
        ([("Clip", [0.0, 0.0], {})], "such activation"),
        ([("Transpose", [], {"perm": [0, 2, 3, 1]}), ("MaxPool", [], HALVING)], "rows for channels"),
        ([("Conv", [(1, 4, 1, 1)], {}), ("Reshape", [[1, 1, 12, 9]], {})], "across the map"),
    ],
)
def test_an_onnx_attribute_that_cannot_be_followed_is_named(tmp_path, steps, named):
    path = onnx_file(tmp_path / "net.onnx", (3, 9, 12), CONVOLUTION, *steps)
    with pytest.raises(KpukitError, match=f"'{steps[-1][0]}{len(steps)}'.*{named}"):
        open_network(path).chain()


@pytest.mark.parametrize(("opset", "attributes"), [(11, {}), (13, {"axis": 1})])
def test_an_onnx_softmax_over_the_channels_of_one_cell(tmp_path, opset, attributes):
    steps = CONVOLUTION, AVERAGE, ("Softmax", [], attributes)
    assert_read_rightly(onnx_file(tmp_path / "net.onnx", (3, 8, 8), *steps, opset=opset))


def test_an_onnx_pad_that_lists_its_axes(tmp_path):
    steps = ("Pad", [[1, 0, 1, 0], 0.0, [-1, 2]], {}), ("Conv", [(4, 3, 3, 3)], {})
    assert open_network(onnx_file(tmp_path / "net.onnx", (3, 8, 8), *steps, opset=18)).chain().output == (4, 6, 8)


def test_a_keras_layer_along_another_axis_is_refused():
    model = network((4, 4, 3), L.Conv2D(4, 1), L.Normalization(axis=1, mean=[1, 2, 3, 4], variance=[1, 2, 3, 4]))
    with pytest.raises(KpukitError, match="works along axis"):
        open_network(model).chain()


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    model = network((8, 8, 3), L.Conv2D(2, 3, activation="relu"), L.Flatten(), L.Dense(2, "softmax"))
    model.save(folder / "net.keras")
    model.save(folder / "net.h5")
    tflite(model, folder / "net.tflite")
    head = AVERAGE, ("Flatten", [], {}), ("Gemm", [(2, 4), (2,)], {"transB": 1}), ("Softmax", [], {})
    onnx_file(folder / "net.onnx", (3, 8, 8), CONVOLUTION, ("MaxPool", [], HALVING), *head)
    return folder


def use(path):
    source = open_network(path)
    return source.chain(), source.outputs(noise(source.input, 2), 1, 0)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("name", ["net.keras", "net.h5", "net.tflite", "net.onnx"])
def test_a_file_that_is_cut_short(whole_files, tmp_path, name, share):
    content = (whole_files / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(KpukitError, match=f"{name} cannot be read.*copy it again"):
        use(tmp_path / name)


def test_a_changed_weight_in_a_keras_file_is_noticed(whole_files, tmp_path):
    kernel = keras.models.load_model(whole_files / "net.keras").get_weights()[0].tobytes()
    (tmp_path / "net.keras").write_bytes((whole_files / "net.keras").read_bytes().replace(kernel, bytes(len(kernel))))
    with pytest.raises(KpukitError, match="wrong checksum"):
        use(tmp_path / "net.keras")


def test_damage_on_which_hdf5_never_returns(whole_files, tmp_path, monkeypatch):
    monkeypatch.setattr(from_keras, "HDF5_SECONDS", 2)
    content = bytearray((whole_files / "net.h5").read_bytes())
    first_object = content.index(b"GCOL") + 16  # of the heap that holds the strings
    content[first_object : first_object + 16] = bytes(16)
    (tmp_path / "net.h5").write_bytes(content)
    with pytest.raises(KpukitError, match=r"net\.h5 cannot be read"):
        use(tmp_path / "net.h5")


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite"])
@settings(max_examples=150)
@given(data=st.data())
def test_a_changed_byte_gives_a_network_or_a_message(whole_files, name, data):
    content = bytearray((whole_files / name).read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path = whole_files / f"damaged-{name}"
    path.write_bytes(content)
    try:
        chain, outputs = use(path)
    except KpukitError as error:
        assert path.name in str(error) or "Layer" in str(error)
    else:
        assert outputs.size == 2 * chain.output.size
        assert np.isfinite(outputs).all()
