"""Each file format, read by us and run by a runtime that is not ours."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from kpukit.compiler.backend import tf
from kpukit.compiler.networks import open_network
from kpukit.errors import KpukitError
from support.networks import chain_output, keras, lenet, network, noise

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


def onnx_file(path, shape, *steps, batch="N"):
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
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])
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


def test_quantised_tflite_is_refused(tmp_path):
    model = network((8, 8, 3), L.Conv2D(64, 3))
    with pytest.raises(KpukitError, match="quantised already"):
        open_network(tflite(model, tmp_path / "net.tflite", optimizations=[tf.lite.Optimize.DEFAULT])).chain()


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


def test_onnx_with_a_fixed_batch_and_a_log_softmax_gives_probabilities(tmp_path):
    head = ("Reshape", [[4, 36]], {}), ("Gemm", [(5, 36), (5,)], {"transB": 1}), ("LogSoftmax", [], {})
    convolution = ("Conv", [(1, 1, 3, 3)], {"kernel_shape": [3, 3]})
    source = open_network(onnx_file(tmp_path / "net.onnx", (1, 8, 8), convolution, *head, batch=4))
    pictures = noise(source.input, 6)
    wanted = [chain_output(source.chain(), picture / np.float32(255)) for picture in pictures]
    np.testing.assert_allclose(source.outputs(pictures, 1, 0), wanted, 1e-3)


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
