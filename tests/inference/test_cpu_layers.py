"""Each CPU layer, written to a file, read back and run, against values worked out by hand."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from kpukit.inference.engine import Engine
from kpukit.kmodel import layers as kinds
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write
from support.models import convolution

A, B, OUT = 16, 4096, 8192


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


def run(layer, *inputs):
    """A fully connected layer of one weight leads, since a model cannot start with any other CPU layer."""
    model = parse(write([kinds.FullyConnected(0, 8, 1, 1, 0, floats(0, 0)), layer]))
    engine = Engine(model)
    for tensor, values in zip(layer.reads(), inputs, strict=True):
        engine.view(tensor).flat = values
    engine.run(np.zeros(1))
    return engine.view(model.outputs[0]).ravel()


CASES = [
    (kinds.Add(A, B, OUT, 2), [[1, 2], [0.5, -4]], [1.5, -2]),
    (kinds.QuantizedAdd(A, B, OUT, 3, 0, 2, 1, -10, 4, 1, 5, 1, 1), [[3, 0, 255], [10, 0, 255]], [7, 0, 255]),
    (kinds.QuantizedAdd(A, B, OUT, 2, 0, 1, 1, 0, 1, 2, 100, -1, 1), [[3, 8], [7, 7]], [99, 96]),
    (kinds.GlobalAveragePool(A, OUT, 3, 2), [[1, 2, 3, 10, 20, 60]], [2, 30]),
    (kinds.QuantizedMaxPool(A, OUT, 3, 3, 1, 2, 2, 1, 2, 2, 2, 2, 0, 0), [range(9)], [4, 5, 7, 8]),
    (kinds.AveragePool(A, OUT, 2, 2, 1, 2, 2, 1, 2, 2, 1, 1, 1, 1), [[1, 3, 5, 7]], [1, 2, 3, 4]),
    (kinds.Quantize(A, OUT, 5, 0.5, -1), [[-9, -0.55, 0.5, 0.45, 999]], [0, 0, 3, 2, 255]),
    (kinds.Dequantize(A, OUT, 2, 0.5, -1), [[0, 255]], [-1, 126.5]),
    (kinds.Requantize(A, OUT, 2, bytes(range(255, -1, -1))), [[0, 200]], [255, 55]),
    (kinds.L2Normalize(A, OUT, 2), [[3, -4]], [0.6, -0.8]),
    (kinds.Softmax(A, OUT, 2), [[0, np.log(3)]], [0.25, 0.75]),
    (kinds.Concat(OUT, 2, struct.pack("<4I", B, 4, A, 8)), [[9], [1, 2]], [9, 1, 2]),
    (kinds.QuantizedConcat(OUT, 2, struct.pack("<4I", A, 3, B, 1)), [[1, 2, 3], [4]], [1, 2, 3, 4]),
    (kinds.FullyConnected(A, OUT, 2, 3, 0, floats(1, 2, -3, -4, 5, 6, 0, 1, 2)), [[1, 1]], [3, -6, 13]),
    (kinds.FullyConnected(A, OUT, 2, 3, 1, floats(1, 2, -3, -4, 5, 6, 0, 1, 2)), [[1, 1]], [3, 0, 13]),
    (kinds.FullyConnected(A, OUT, 2, 3, 2, floats(1, 2, -3, -4, 5, 6, 0, 1, 2)), [[1, 1]], [3, 0, 6]),
    (kinds.Flatten(A, OUT, 3, 1, 2), [[1, 2, 3, 4, 5, 6]], [1, 4, 2, 5, 3, 6]),
    (kinds.Resize(A, OUT, 2, 1, 1, 3, 2), [[0.5, 2]], [0.5, 0.5, 2, 0.5, 0.5, 2]),
    (kinds.QuantizedResize(A, OUT, 4, 2, 1, 2, 1), [range(8)], [0, 2]),
    (kinds.ChannelDequantize(A, OUT, 2, 2, floats(1, 0, 2, -1)), [[1, 2, 3, 4]], [1, 2, 5, 7]),
    (kinds.Logistic(A, OUT, 3), [[0, np.log(3), -200]], [0.5, 0.75, 0]),
    (kinds.RemovePadding(A, OUT, 3), [range(48)], [0, 16, 32]),
]


@pytest.mark.parametrize(("layer", "inputs", "expected"), CASES, ids=[case[0].NAME for case in CASES])
def test_layer(layer, inputs, expected):
    assert run(layer, *inputs).tolist() == pytest.approx(expected)


def test_the_cases_cover_the_vendors_runtime():
    runtime = {1, 2, 5, 8, 9, 11, 12, 13, 14, 15, 16, 17, 18, 20, 22, 23, 24, 25, 10241, 10242, 10243}
    assert set(kinds.CPU_LAYERS) == runtime
    assert {case[0].TYPE for case in CASES} == runtime - {kinds.AddPadding.TYPE, kinds.Upload.TYPE}


@given(*[st.integers(1, 7)] * 4, st.integers(1, 3), st.integers(0, 2))
def test_pool_windows_are_cut_at_the_edges(width, height, kernel_w, kernel_h, stride, pad):
    assume(pad < min(kernel_w, kernel_h) and pad <= min(width, height))
    values = np.random.default_rng(width).integers(0, 256, (height, width))
    tops, lefts = range(-pad, height, stride), range(-pad, width, stride)
    windows = [values[max(y, 0) : y + kernel_h, max(x, 0) : x + kernel_w] for y in tops for x in lefts]
    fields = A, OUT, width, height, 1, len(lefts), len(tops), 1, kernel_w, kernel_h, stride, stride, pad, pad
    assert run(kinds.QuantizedMaxPool(*fields), values).tolist() == [window.max() for window in windows]
    assert run(kinds.AveragePool(*fields), values).tolist() == pytest.approx([window.mean() for window in windows])


def placed(source, weights, source_line, target_line, target=None):
    layer = convolution(source, weights)
    registers = replace(layer.registers, source_line=source_line, target_line=target_line)
    return replace(layer, registers=registers, target=target)


@pytest.mark.parametrize("width", [5, 20, 70])  # four, two and one channels to a line of KPU RAM
def test_branches_share_kpu_ram_and_join_again(width):
    source, joined = Shape(3, 4, width), Shape(2, 4, width)
    area = 4 * width
    layers = [
        placed(source, [[1, 0, 0]], 0, 100, target=0),
        placed(source, [[0, 0, 1]], 0, 200, target=512),
        kinds.QuantizedConcat(1024, 2, struct.pack("<4I", 0, area, 512, area)),
        kinds.Upload(1024, 300, width, 4, 2),
        placed(joined, [[1, 2]], 300, 0, target=2048),
    ]
    pixels = np.random.default_rng(0).integers(0, 80, source, np.uint8)
    model = parse(write(layers))
    assert model.shapes[2] == joined
    np.testing.assert_array_equal(Engine(model).run(pixels)[0], pixels[0] + 2 * pixels[2])


def test_a_fully_connected_layer_runs_on_the_kpu_through_padding():
    layers = [
        kinds.FullyConnected(0, 8, 1, 2, 0, floats(1, 2, 0, 0)),
        kinds.Quantize(8, 16, 2, 1, 0),
        kinds.AddPadding(16, 50, 2),
        placed(Shape(2, 4, 4), [[1, 1], [3, 0]], 50, 0, target=32),
        kinds.RemovePadding(32, 0, 2),
    ]
    assert Engine(parse(write(layers))).run(np.array([10.0])).ravel().tolist() == [30, 30]
