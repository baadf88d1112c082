"""The board's integer decoder against the host's NumPy one."""

import importlib
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.core.card import Card
from kpukit.inference.decode import decode
from support.micropython import run_micropython

with pytest.MonkeyPatch.context() as patch:
    patch.setitem(sys.modules, "micropython", SimpleNamespace(const=int))
    decoder = importlib.import_module("kpukit.firmware.decoder")


def random_head(seed, grid, anchors, classes, objects, threshold=0.5, iou=0.3, crop=(0, 0, 320, 240)):
    """A uint8 output with clusters of likely cells, as the decoder's arguments."""
    rng = np.random.default_rng(seed)
    output = rng.integers(0, 256, (anchors, 5 + classes, grid[1], grid[0]), np.uint8)
    output[:, 4] //= 3
    for _ in range(objects):
        x, y = rng.integers(grid)
        cluster = output[:, 4, y : y + 2, x : x + 2]
        cluster[:] = rng.integers(60, 256, cluster.shape)
    spans = np.tile([12, 12, 3, 3, 30, *[25] * classes], anchors) * rng.uniform(0.7, 1.3, anchors * (5 + classes))
    scales = np.stack([spans / 255, -spans * rng.uniform(0.4, 0.6, len(spans))], axis=1).astype(np.float32)
    sizes = rng.uniform(0.5, 5, (anchors, 2)).tolist()
    arguments = {
        "scales": scales.tolist(),
        "grid": grid,
        "anchors": sizes,
        "crop": crop,
        "threshold": threshold,
        "iou": iou,
    }
    return output.reshape(-1, grid[1], grid[0]), arguments


def on_the_host(output, arguments):
    scales = np.array(arguments["scales"], np.float32)[:, :, None, None]
    labels = list(map(str, range(len(output) // len(arguments["anchors"]) - 5)))
    card = Card("detector", labels, anchors=arguments["anchors"], crop=arguments["crop"])
    found = decode(output * scales[:, 0] + scales[:, 1], card, arguments["threshold"], arguments["iou"], limit=1000)
    corners = found.xyxy.clip(0, (320, 240) * 2)
    return np.column_stack([found.classes, found.scores * 100, corners[:, :2], corners[:, 2:] - corners[:, :2]])


def assert_same(boxes, expected):
    """The same classes, and scores and boxes within a percent and a pixel. Two near-equal scores may change places."""
    assert len(boxes) == len(expected)
    for box in expected:
        assert any(mine[0] == box[0] and np.abs(mine - box).max() < 1 for mine in np.array(boxes)), box
    assert [box[1] for box in boxes] == sorted((box[1] for box in boxes), reverse=True)
    assert all(x >= 0 and y >= 0 and x + w <= 320 and y + h <= 240 for _, _, x, y, w, h in boxes)


def decoder_on(output, arguments):
    return decoder.BoxDecoder(memoryview(output.reshape(-1)), **arguments)


@given(
    seed=st.integers(0, 2**32),
    grid=st.sampled_from([(5, 4), (10, 7), (20, 15), (40, 30), (7, 7)]),
    anchors=st.integers(1, 5),
    classes=st.sampled_from([1, 2, 13]),
    objects=st.integers(0, 25),
    threshold=st.floats(0.1, 1),
    iou=st.floats(0, 1),
    crop=st.sampled_from([(0, 0, 320, 240), (40, 0, 240, 240), (7, 9, 100, 50)]),
)
def test_boxes_equal_the_hosts(**case):
    output, arguments = random_head(**case)
    assert_same(decoder_on(output, arguments).decode(), on_the_host(output, arguments))


@given(st.binary(min_size=16, max_size=16), st.floats(0, 1))
def test_the_scan_finds_each_cell_at_the_gate_and_little_else(plane, threshold):
    output, arguments = random_head(0, (4, 4), 1, 1, 0, threshold)
    output[4].flat = list(plane)
    anchor = decoder_on(output, arguments).anchors[0]
    for _ in range(2):  # a busy plane takes another path
        cells = set(anchor.likely_cells())
        assert {cell for cell in range(16) if plane[cell] >= anchor.gate} <= cells
        assert all(plane[cell] >= anchor.gate - 1 for cell in cells)


def test_it_follows_the_output_from_frame_to_frame():
    output, arguments = random_head(1, (20, 15), 5, 3, 0)
    detector = decoder_on(output, arguments)
    for objects in (0, 9, 0, 0, 3):
        output[:] = random_head(objects, (20, 15), 5, 3, objects)[0]
        assert_same(detector.decode(), on_the_host(output, arguments))


@pytest.mark.parametrize(("byte", "count"), [(0, 0), (255, decoder.MAX_CANDIDATES)])
def test_extreme_logits_and_a_threshold_of_zero_are_bounded(byte, count):
    output, arguments = random_head(2, (40, 30), 5, 2, 0, threshold=0, iou=1)
    output[:] = byte
    arguments["scales"] = [(2.0, -255.0)] * len(output)
    assert len(decoder_on(output, arguments).decode()) == count


def test_too_many_candidates_leave_the_likeliest():
    output, arguments = random_head(3, (40, 30), 5, 1, 400)
    assert_same(decoder_on(output, arguments).decode()[:64], on_the_host(output, arguments)[:64])


def test_on_real_micropython(tmp_path):
    cases = [random_head(seed, (20, 15), 1 + seed % 5, 1 + seed % 13, 2 * seed) for seed in range(20)]
    script = "import json\nfrom decoder import BoxDecoder\n"
    for index, (output, arguments) in enumerate(cases):
        output.tofile(tmp_path / f"{index}.bin")
        script += f"output = memoryview(open({str(tmp_path / f'{index}.bin')!r}, 'rb').read())\n"
        script += f"print(json.dumps(BoxDecoder(output, **json.loads({json.dumps(arguments)!r})).decode()))\n"
    (tmp_path / "run.py").write_text(script)
    for line, case in zip(run_micropython(tmp_path / "run.py").splitlines(), cases, strict=True):
        assert_same(json.loads(line), on_the_host(*case))
