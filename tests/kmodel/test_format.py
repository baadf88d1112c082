import struct
import tracemalloc
from contextlib import suppress
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.core.errors import KpukitError
from kpukit.device.models import read_model
from kpukit.inference.engine import Engine
from kpukit.kmodel import layers, limits
from kpukit.kmodel.registers import Activation, BatchNorm, Registers
from kpukit.kmodel.shapes import ConvShape, ConvStep, Pool, Shape, defer_depthwise_strides
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write, write_chain
from support.models import classifier, convolution, detector


def _values(field):
    _, width, signed = field.metadata["place"]
    low = -(2 ** (width - 1)) if signed else field.metadata["less"]
    return st.integers(low, low + 2**width - 1)


@given(st.builds(Registers, **{field.name: _values(field) for field in fields(Registers)}))
def test_registers_round_trip(registers):
    assert Registers.unpack(registers.pack()) == registers


def test_a_value_too_wide_for_its_register_does_not_wrap():
    with pytest.raises(ValueError, match="6 bits"):
        Registers(loads=65).pack()


@given(st.lists(st.integers(0, 2**60 - 1), min_size=16, max_size=16), st.binary(min_size=16, max_size=16))
def test_tables_round_trip(words, biases):
    packed = struct.pack("<16Q", *words)
    assert BatchNorm.unpack(packed).pack() == packed
    assert Activation.unpack(packed + biases).pack() == packed + biases


@pytest.mark.parametrize("data", [detector(), detector(per_channel=False), classifier()], ids=range(3))
def test_writing_what_was_read_gives_the_same_file(data):
    model = parse(data + b"\xff" * 99)
    assert write(model.layers) == data[: model.length]


@pytest.mark.parametrize("name", ["face_model_at_0x300000.kfpkg", "voc20.kmodel"])
def test_the_writer_lays_out_files_as_the_vendor_does(shared, name):
    file = read_model(shared / "kmodels" / name)
    assert write(file.kmodel.layers)[20:] == file.data[20 : file.kmodel.length]


def test_sixteen_bit_weights_are_read_and_run():
    narrow = convolution(Shape(1, 4, 4), [[1]])
    shape = replace(narrow.shape, weight_bytes=2)
    wide = replace(
        narrow, registers=Registers.for_shape(shape, arg_x=-998), weights=np.full(shape.weights, 1000, "<u2")
    )
    pixels = np.arange(16, dtype=np.uint8).reshape(1, 4, 4)
    np.testing.assert_array_equal(Engine(parse(write_chain([wide], 1, 0))).run(pixels), 2 * pixels)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n", "not a kmodel"),
        (b"LDMK\4\0\0\0", "kmodel v4.*kpukit compile"),
        (b"LDMK\5\0\0\0", "kmodel v5.*no MaixPy loads.*kpukit compile"),
        (detector()[:20], "cut short"),
        (detector()[:2000], "cut short, with 2,000 of"),
        (struct.pack("<7I", 3, 1, 0, 2**32 - 1, 0, 0, 1), "no kmodel v3 header"),
        (detector()[:20] + b"\xff" * 4 + detector()[24:], "more than the chip has"),
        (detector()[:36] + struct.pack("<I", 7) + detector()[40:], "in layer 0, the type is 7"),
    ],
    ids=range(9),
)
def test_what_is_no_sound_v3_file_is_named(data, message):
    with pytest.raises(KpukitError, match=message):
        parse(data)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out_width": 9}, "sizes in its registers disagree"),
        ({"target_line": 32767}, "past the end of KPU RAM"),
        ({"target_line": 1, "source_line": 0}, "overwrites its input"),
        ({"channels_per_load": 1}, "only some of its 3 channels"),
        ({"pad_type": 1}, "no compiler writes"),
        ({"pool": 12}, "pool type 12"),
    ],
)
def test_registers_that_would_go_wrong_on_the_chip_are_refused(changes, message):
    first, *rest = parse(detector()).layers
    with pytest.raises(KpukitError, match=message):
        parse(write([replace(first, registers=replace(first.registers, **changes)), *rest]))


def test_an_unaligned_address_is_refused():
    *front, last = parse(detector(per_channel=False)).layers
    assert isinstance(last, layers.Dequantize)
    with pytest.raises(KpukitError, match="not an aligned part"):
        parse(write([*front, replace(last, target=last.target + 4)]))


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_is_refused_in_little_memory_or_else_runs(data):
    sound = classifier(input_size=(32, 32))
    damaged = bytearray(sound[: parse(sound).length])
    fields_and_tables = st.integers(0, 200) | st.integers(len(damaged) - 300, len(damaged) - 1)
    for offset in data.draw(st.lists(fields_and_tables, min_size=1, max_size=3)):
        damaged[offset] = data.draw(st.integers(0, 255))
    model = None
    tracemalloc.start()
    with suppress(KpukitError):
        model = parse(bytes(damaged))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    if model:
        assert Engine(model).run(np.full(model.input_shape, 200, np.uint8)).shape == model.shapes[-1]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (ConvShape(Shape(8, 16, 16), 8, kernel=5), "5x5"),
        (ConvShape(Shape(1, 257, 16), 1), "within 512x256"),
        (ConvShape(Shape(8, 7, 16), 8, pool=Pool.MAX_2), "output is 8x3"),
        (ConvShape(Shape(8, 8, 8), 1025, kernel=1), "1025 channels"),
        (ConvShape(Shape(512, 8, 8), 512), "86 loads"),
        (ConvShape(Shape(8, 16, 16), 8, depthwise=True, pool=Pool.TOP_LEFT_2), "depthwise"),
        (ConvShape(Shape(3, 240, 320), 3), "76,800 values"),
        (ConvShape(Shape(3, 240, 320), 96, pool=Pool.MAX_2), "2,385 KiB"),
    ],
)
def test_a_layer_that_the_chip_cannot_run_is_named(shape, message):
    sound = ConvShape(Shape(3, 240, 320), 16, pool=Pool.TOP_LEFT_2)
    with pytest.raises(KpukitError, match=f"layer conv_2: .*{message}"):
        limits.check([sound, replace(shape, name="conv_2")])


def test_sums_that_could_overflow_are_refused():
    layer = convolution(Shape(64, 4, 4), np.full((1, 64), 127))
    loud = replace(layer, batch_norm=replace(layer.batch_norm, shift=np.array([0])))
    assert [bound.tolist() for bound in limits.sum_range(layer)] == [[0], [64 * 127 * 255]]
    with pytest.raises(KpukitError, match="36 bits"):
        write_chain([loud], 1, 0)


@pytest.mark.parametrize(
    ("following", "pools"),
    [
        (ConvStep("plain 1x1", 8, kernel=1), [Pool.NONE, Pool.TOP_LEFT_2]),
        (ConvStep("3x3", 8), [Pool.TOP_LEFT_2, Pool.NONE]),
        (ConvStep("pooling 1x1", 8, kernel=1, pool=Pool.MAX_2), [Pool.TOP_LEFT_2, Pool.MAX_2]),
    ],
)
def test_only_a_plain_1x1_layer_takes_a_depthwise_stride(following, pools):
    depthwise = ConvStep("depthwise", 8, depthwise=True, pool=Pool.TOP_LEFT_2)
    assert [step.pool for step in defer_depthwise_strides([depthwise, following])] == pools
