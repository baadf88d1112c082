"""kmodel v4: what its conversion gives, what is refused, and which commands get the original."""

import json
import struct
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpukit
from kpukit.board.stream import Reader
from kpukit.core.errors import KpukitError
from kpukit.device.kfpkg import read_package
from kpukit.device.packing import entries_to_flash
from kpukit.inference.model import Model
from kpukit.kmodel.layers import F32
from kpukit.kmodel.shapes import Pool, Shape
from kpukit.kmodel.v3 import parse
from support import models
from support.forward import Forward, forward_on_firmware
from support.real import real
from support.v4 import KPU, MAIN, RELU, RELU6, Writer


def noise(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


def maps(w, channels=4, **options):
    return w.dequantize(w.kpu(w.input, channels, **options))


def classifier(w):
    """As aXeleRate's: the dense layer runs on the KPU, in the corner of a 4x4 map."""
    means = w.quantize(w.pad(w.reduce(maps(w, 8), "mean"), (0, 3), (0, 3)), 131, 97.3)
    logits = w.pad(w.kpu(means, 5, kernel=1), (0, -3), (0, -3))
    return w.softmax(w.dequantize(logits), by_table=True)


def same_stride_2(w):
    """TensorFlow's `same` padding, which starts a row and a column later than the KPU's."""
    shifted = w.pad(w.kpu(w.input, 4), (-1, 1), (-1, 1), fill=77)
    return w.dequantize(w.kpu(shifted, 4, kernel=1, pool=Pool.TOP_LEFT_2))


def sliced_stride_2(w):
    last = w.transpose(w.kpu(w.input, 4), 0, 2, 3, 1)
    padded = w.pad(last, (2, 3), (1, 2), fill=9, axes=(1, 2))
    first = w.transpose(w.slice(padded, (0, 1, 1, 0), (1, 2, 2, 1)), 0, 3, 1, 2)
    return w.dequantize(w.kpu(first, 3))


def dense(w):
    flat = w.transpose(w.pool(maps(w), "mean", 3, 2, (0, 1)), 0, 2, 3, 1)
    return w.softmax(w.matmul(w.matmul(w.matmul(flat, 24, RELU), 16, RELU6), 6))


def residual(w):
    first = w.kpu(w.input, 4)
    total = w.quantized_binary("add", first, w.kpu(first, 4))
    return w.dequantize(w.quantized_binary("max", total, w.constant(np.uint8(101))))


def joined(w):
    first = maps(w)
    smaller = w.resize(w.pool(first, "max", 2, 2), 2)
    both = w.concat(w.binary("add", first, smaller, RELU), smaller)
    return w.dequantize(w.kpu(w.quantize(both, 100, 13.37), 2))


def sigmoid(w):
    one = w.constant(np.float32(1))
    return w.binary("divide", one, w.binary("add", w.unary("exp", w.unary("negate", maps(w))), one))


def float_depthwise(w):
    first = w.quantize(w.depthwise(maps(w), clamp=RELU6), 0, 42.5)
    return w.depthwise(w.dequantize(first, 0, 42.5), stride=2, clamp=RELU)


def padded_picture(w):
    return w.dequantize(
        w.kpu(w.kpu(w.pad(w.input, (8, 8), (0, 0)), 2, pool=Pool.MEAN_4, download=False), 2, pool=Pool.MEAN_4)
    )


NETWORKS = {  # the input's shape and memory, and the nodes
    "chain": ((3, 16, 24), KPU, lambda w: w.dequantize(w.kpu(w.kpu(w.input, 6, pool=Pool.MAX_2, download=False), 4))),
    "classifier": ((3, 8, 8), KPU, classifier),
    "same stride 2": ((1, 12, 16), KPU, same_stride_2),
    "sliced stride 2": ((3, 12, 16), KPU, sliced_stride_2),
    "dense": ((1, 8, 12), KPU, dense),
    "bytes times a matrix": ((1, 8, 8), KPU, lambda w: w.dequantize(w.quantized_matmul(w.kpu(w.input, 2), 7))),
    "residual": ((3, 8, 8), KPU, residual),
    "joined": ((3, 8, 8), KPU, joined),
    "sigmoid": ((3, 8, 8), KPU, sigmoid),
    "float depthwise": ((3, 8, 10), KPU, float_depthwise),
    "table": ((3, 8, 8), KPU, lambda w: w.dequantize(w.look_up(w.kpu(w.input, 2), noise(256)))),
    "largest of each map": ((3, 8, 8), KPU, lambda w: w.reduce(w.transpose(maps(w), 0, 2, 3, 1), "max", (1, 2))),
    "rows for columns": ((3, 8, 10), KPU, lambda w: w.dequantize(w.transpose(w.kpu(w.input, 3), 0, 1, 3, 2))),
    "64 wide": ((3, 4, 64), KPU, lambda w: w.dequantize(w.kpu(w.input, 2))),
    "input in main memory": ((3, 8, 8), MAIN, maps),
    "MaixHub's black rows": ((3, 240, 320), MAIN, padded_picture),
    "padded all round": ((3, 10, 12), MAIN, lambda w: w.dequantize(w.kpu(w.pad(w.input, (1, 1), (0, 2), 5), 2))),
}


@cache
def built(name):
    """A network's file, its input, and what NumPy says that it gives."""
    shape, memory, nodes = NETWORKS[name]
    writer = Writer(noise(*shape), memory)
    output = nodes(writer)
    assert output.values.std() > 0.01
    return writer.file(output), noise(*shape), output.values.ravel()


def assert_equal(found, wanted, name=""):
    np.testing.assert_allclose(np.ravel(found), np.ravel(wanted), rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_conversion_gives_what_the_v4_means(name):
    file, picture, wanted = built(name)
    assert_equal(Model(file).run(picture), wanted)


def test_real_firmware_gives_the_same_for_each_file_and_for_its_conversion():
    files = [built(name) for name in NETWORKS]
    originals = [Forward(file, [picture], [(F32, wanted.size)]) for file, picture, wanted in files]
    conversions = [job._replace(model=Model(job.model).file.data) for job in originals]
    for jobs, image in (originals, "openmv"), (conversions, "minimum"):
        for name, (_, _, wanted), result in zip(NETWORKS, files, forward_on_firmware(jobs, real(image)), strict=True):
            assert not result.failure, name
            assert_equal(result.outputs, wanted, f"{name} on {image}")


def test_maps_come_out_with_their_channels_first():
    w = Writer(noise(3, 8, 12))
    first = w.kpu(w.input, 5)
    found = Model(w.file(w.dequantize(w.transpose(first, 0, 2, 3, 1)))).run(noise(3, 8, 12))
    assert found.shape == (5, 8, 12)
    assert_equal(found, w.dequantize(first).values)


def test_every_output_is_kept_in_its_order():
    w = Writer(noise(3, 8, 8))
    outputs = maps(w), w.kpu(w.input, 2), w.reduce(maps(w), "mean")
    for found, wanted in zip(Model(w.file(*outputs)).run_all(noise(3, 8, 8)), outputs, strict=True):
        assert found.dtype == wanted.values.dtype
        assert_equal(found, wanted.values)


@pytest.mark.parametrize(("low", "zero", "scale"), [(0, 0, 255), (0, 0, 270), (-1, 128, 127.5)])
def test_a_picture_of_floats_is_given_as_pixels(low, zero, scale):
    pixels = noise(3, 8, 8)
    w = Writer((low + pixels / 255 * (1 - low) - (low < 0) * 1e-3).astype("f4"), MAIN)
    output = w.dequantize(w.kpu(w.quantize(w.input, zero, scale), 2))
    assert_equal(Model(w.file(output)).run(pixels), output.values)


def test_a_table_s_softmax_of_floats_is_the_true_one():
    w = Writer(noise(3, 8, 8))
    logits = w.matmul(maps(w), 6)
    found = Model(w.file(w.softmax(logits, by_table=True))).run(noise(3, 8, 8))
    assert_equal(found, np.exp(logits.values) / np.exp(logits.values).sum())


def unconvertible():
    w = Writer(noise(3, 8, 8))
    return w.file(w.resize(maps(w), 2, nearest=False))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (lambda w: w.resize(maps(w), 2, nearest=False), r"layer 2, resize_image \(bilinear\)"),
        (lambda w: w.binary("multiply", maps(w), maps(w)), r"layer 4, binary \(multiply\): v3 can only add"),
        (lambda w: w.transpose(maps(w), 0, 3, 2, 1), "layer 2, transpose"),
        (lambda w: w.reduce(maps(w), "mean", (1,)), "only whole maps"),
        (lambda w: w.unary("exp", w.reduce(maps(w), "mean")), r"layer 3, unary \(exp\)"),
    ],
)
def test_a_layer_that_v3_lacks_is_named(nodes, words):
    w = Writer(noise(3, 8, 8))
    with pytest.raises(KpukitError, match=f"kmodel v4 that cannot be converted.*{words}.*kpukit compile"):
        Model(w.file(nodes(w)))


def test_inspect_reads_any_v4(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.kmodel").write_bytes(built("chain")[0])
    (tmp_path / "b.kmodel").write_bytes(unconvertible())
    good, bad = (json.loads(run_cli("inspect", name, "--json").stdout) for name in ("a.kmodel", "b.kmodel"))
    assert (good["version"], good["converts"], good["input"], good["outputs"]) == (4, True, [3, 16, 24], [[4, 8, 12]])
    assert "minimum" not in good["fits"]
    assert "converts to v3" in good["notes"][0]
    assert not bad["converts"]
    assert [(layer["type"], layer["shape"]) for layer in bad["layers"]] == [
        ("convolution 3x3", [4, 8, 8]),
        ("dequantize", [4, 8, 8]),
        ("resize_image (bilinear)", [4, 16, 16]),
    ]
    assert "The cause is layer 2" in run_cli("inspect", "b.kmodel").stdout


def test_a_v4_detector_gets_a_card_and_finds_things(tmp_path):
    picture = models.squares(("green", 64, 32))
    original = Model(models.detector())
    w = Writer(picture.transpose(2, 0, 1))
    x = w.input
    for layer in original.kmodel.convolutions:
        x = w.kpu(x, 1, layer=layer, download=layer is original.kmodel.convolutions[-1])
    cropped = w.pad(w.pad(x, (1, 0), (0, 0)), (-1, 0), (0, 0))  # so that the bytes come from a CPU layer
    (tmp_path / "v4.kmodel").write_bytes(w.file(w.dequantize(w.transpose(cropped, 0, 2, 3, 1), 128, 16)))

    kpukit.card(
        tmp_path / "v4.kmodel", tmp_path / "new.kmodel", labels=models.LABELS, anchors=original.file.card.anchors
    )
    assert kpukit.inspect(tmp_path / "new.kmodel").version == 3
    (box,) = kpukit.load(tmp_path / "new.kmodel").predict(picture)
    assert (box.label, box.x, box.y, box.w, box.h) == ("green", 64, 32, 16, 16)
    run = kpukit.simulate(model=tmp_path / "new.kmodel", source=picture)
    run.check()
    (frame,) = Reader().feed(run.serial)
    assert [(found["label"], found["x"], found["y"]) for found in frame.as_json()["boxes"]] == [("green", 64, 32)]


def test_scripts_get_the_original_and_packages_the_conversion(tmp_path):
    file = built("chain")[0]
    for content in unconvertible(), file:
        (tmp_path / "a.kmodel").write_bytes(content)
        assert [entry.data for entry in entries_to_flash(tmp_path / "a.kmodel")] == [content]
    loaded = kpukit.load(tmp_path / "a.kmodel")
    assert entries_to_flash(loaded)[0].data == file
    (tmp_path / "head.py").write_text("from Maix import utils\nprint(utils.flash_read(0x300000, 4))")
    assert "b'LDMK'" in kpukit.simulate(tmp_path / "head.py", loaded).lines
    (entry,) = read_package(kpukit.pack(tmp_path / "a.kmodel", tmp_path / "a.kfpkg").path.read_bytes())
    assert parse(entry.data).outputs[0].shape == (4, 8, 12)


SMALL = [name for name, (shape, _, _) in NETWORKS.items() if Shape(*shape).size < 2000]


@given(st.sampled_from(SMALL), st.data())
def test_a_file_that_is_cut_short_is_called_damaged(name, data):
    file = built(name)[0]
    with pytest.raises(KpukitError, match="damaged kmodel v4: it is cut short"):
        Model(file[: data.draw(st.integers(8, len(file) - 8))])


@settings(max_examples=120)
@given(st.sampled_from(SMALL), st.sampled_from([0, 1, 2, 3, 7, 64, 4096, -1, -2, 2**31 - 1, 0x7FC00000]), st.data())
def test_a_changed_word_gives_a_model_or_a_clear_error(tmp_path_factory, name, word, data):
    file = bytearray(built(name)[0])
    used = np.flatnonzero(np.frombuffer(file, "<i4", len(file) // 4)[2:]) + 2
    struct.pack_into("<i", file, 4 * data.draw(st.sampled_from(used.tolist())) - 4 * data.draw(st.booleans()), word)
    path = tmp_path_factory.getbasetemp() / "changed.kmodel"
    path.write_bytes(file)
    try:
        assert kpukit.inspect(path).version == 4
    except KpukitError as error:
        assert "kmodel v" in str(error)
