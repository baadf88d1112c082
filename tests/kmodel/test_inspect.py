import json

import numpy as np
import pytest

import kpukit
from kpukit.kmodel.estimate import convolution_ms, estimate, estimate_chain
from kpukit.kmodel.shapes import ConvShape, Shape
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write_chain
from support.models import convolution, detector

# From nncase issue 77: the face model's layers over 1 ms, by index.
FACE_MS = {6: 1.328, 10: 1.385, 14: 1.522, 16: 1.521, 18: 1.521, 20: 1.521}


@pytest.fixture
def inspect(run_cli, tmp_path):
    def run(data, *options):
        (tmp_path / "m.kmodel").write_bytes(data)
        result = run_cli("inspect", tmp_path / "m.kmodel", *options)
        assert result.exit_code == 0
        return json.loads(result.stdout) if options else result.stdout

    return run


def test_each_layer_is_listed(inspect):
    facts = inspect(detector(), "--json")
    assert (facts["version"], facts["bytes"], facts["notes"]) == (3, len(detector()), [])
    assert [(row["runs_on"], row["shape"]) for row in facts["layers"]] == [
        ("KPU", [3, 60, 80]),
        ("KPU", [3, 15, 20]),
        ("KPU", [40, 15, 20]),
        ("CPU", [40, 15, 20]),
    ]
    assert facts["kpu_ms"] == pytest.approx(sum(row["ms"] for row in facts["layers"]), abs=0.01)
    assert facts["kpu_ram_bytes"] == 64 * 3 * (5 * 240 + 2 * 60)
    text = inspect(detector())
    assert all(part in text for part in ("mean pool 4", "20x15x40", "red, green, blue", "KPU RAM", "standard"))


def test_from_python(inspect):
    inspection = kpukit.inspect(kpukit.Model(detector()))
    assert (inspection.outputs, inspection.card.labels) == ([(40, 15, 20)], ("red", "green", "blue"))
    assert repr(inspection).startswith("<Inspection: input 320x240x3, 4 layers")
    assert json.loads(json.dumps(inspection.as_json())) == inspect(detector(), "--json")


@pytest.mark.parametrize(("options", "reason"), [({"cell": 8}, "40x30 grid is too fine"), ({"anchors": 3}, "has 3")])
def test_it_says_when_only_our_firmware_can_decode(inspect, options, reason):
    [note] = inspect(detector(**options), "--json")["notes"]
    assert "run_yolo2" in note
    assert reason in note


def test_a_large_model_fits_only_the_small_builds(inspect):
    big = write_chain([convolution(Shape(1024, 4, 4), np.zeros((1024, 1024), int))] * 3, 1, 0)
    facts = inspect(big, "--json")
    assert "minimum" in facts["fits"]
    assert "standard" not in facts["fits"]
    assert "kpukit card" in facts["notes"][0]


def test_shapes_alone_give_the_estimate_of_the_file():
    model = parse(detector())
    planned, real = estimate_chain([layer.shape for layer in model.convolutions]), estimate(model)
    assert planned.layer_ms == real.layer_ms
    assert planned.main_ram_bytes == pytest.approx(real.main_ram_bytes, rel=0.02)


def test_the_face_models_published_times(shared, run_cli):
    facts = json.loads(run_cli("inspect", shared / "kmodels/face_model_at_0x300000.kfpkg", "--json").stdout)
    assert facts["kpu_ms"] == pytest.approx(12.73, rel=0.1)
    assert {index: facts["layers"][index]["ms"] for index in FACE_MS} == pytest.approx(FACE_MS, rel=0.15)


@pytest.mark.parametrize(
    ("width", "height", "ms"),
    [(32, 32, 1.138), (64, 32, 2.125), (64, 64, 3.891), (128, 64, 7.709), (128, 128, 14.778), (256, 256, 57.756)],
)
def test_the_published_times_of_one_layer(width, height, ms):
    """From Sipeed's forum, topic 691."""
    shape = ConvShape(Shape(128, height, width), 128, weight_bytes=2)
    assert convolution_ms(shape, clock_mhz=300) == pytest.approx(ms, rel=0.15)
