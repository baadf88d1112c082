"""The bundled main.py, card reader, protocol and actions included, on a real interpreter with the board's heap."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest

from kpukit.board.health import check_python_heap
from kpukit.device.bundle import main_py
from kpukit.device.settings import Settings
from kpukit.inference.capture import capture
from kpukit.inference.model import Model
from kpukit.kmodel.model_file import ModelFile
from kpukit.onboard import protocol
from support import models
from support.micropython import run_micropython

EMPTY = models.squares()
CROWD = models.squares(*((models.LABELS[n % 3], 32 * (n % 8), 48 * (n // 8)) for n in range(32)))


def replay(folder, kmodel, pictures, frames, settings, heap_kib=512, scene="object"):
    """The messages sent, and the heap in use and allocated in a frame, at each 1000th."""
    model = Model(kmodel)
    outputs = np.stack([model.run(capture(picture, model.card)) for picture in pictures])
    if model.card.task == "detector":
        outputs = np.rint((outputs + 8) * 16).astype(np.uint8)
    outputs.tofile(folder / "outputs")
    (folder / "model").write_bytes(kmodel)
    (folder / "main.py").write_text(main_py(settings))
    script = Path(__file__).with_name("replay.py")
    printed = run_micropython(script, folder, outputs[0].nbytes, frames, outputs.dtype.char, scene, heap_kib=heap_kib)
    *lines, memory = printed.splitlines()
    return [protocol.parse_line(line) for line in lines], *json.loads(memory)


def of_kind(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def test_a_detector_with_awkward_labels(tmp_path):
    labels = ('a,"b"', "猫 🐈", "100%\\")
    kmodel = models.detector(labels)
    pictures = [EMPTY, CROWD, CROWD, EMPTY]
    messages, *_ = replay(tmp_path, kmodel, pictures, 4, Settings(on=((labels[1], "左"),), hold=2))
    assert messages.count(None) == 2  # the two LINK lines
    script = tmp_path / "main.py"
    assert of_kind(protocol.Script, messages) == [(str(script), zlib.crc32(script.read_bytes()), "0x300000")]
    assert of_kind(protocol.Hello, messages) == [(1, "detector", zlib.crc32(kmodel[: Model(kmodel).kmodel.length]))]
    assert of_kind(protocol.Labels, messages)[0] == (3, 0, list(labels))
    frames = of_kind(protocol.Boxes, messages)
    assert [frame.found for frame in frames] == [0, 32, 32, 0]
    assert set(frames[1].boxes) == {(n % 3, 100, 32 * (n % 8), 48 * (n // 8), 16, 16) for n in range(32)}
    assert [action.command for action in of_kind(protocol.Action, messages)] == ["STOP"] * 3 + ["左"] + ["STOP"] * 2


@pytest.mark.parametrize("input_size", [(320, 240), (128, 128), (224, 224)])
def test_a_classifier_and_its_copies_of_the_frame_fit_the_heap(tmp_path, input_size):
    pictures = [EMPTY, models.squares(("blue", 0, 0), side=200)]
    messages, *_ = replay(tmp_path, models.classifier(input_size=input_size), pictures, 200, Settings())
    assert [verdict.class_id for verdict in of_kind(protocol.Verdict, messages)] == [3, 2] * 100
    check_python_heap(ModelFile.from_bytes(models.classifier(input_size=input_size)))


@pytest.mark.parametrize(("scene", "command"), [("object", "GO"), ("blank", "STOP")])
def test_the_search_for_detail_fits_the_heap_beside_the_largest_copies(tmp_path, scene, command):
    kmodel, settings = models.classifier(input_size=(224, 224)), Settings(on=(("blue", "GO"),), hold=1)
    messages, *_ = replay(tmp_path, kmodel, [models.squares(("blue", 0, 0), side=200)], 200, settings, scene=scene)
    assert [action.command for action in of_kind(protocol.Action, messages)][1:-1] == [command] * 200


def test_an_empty_frame_allocates_next_to_nothing(tmp_path):
    _, _, per_frame = replay(tmp_path, models.detector(cell=8), [EMPTY], 12, Settings())
    assert 0 < per_frame[0] < 2048  # the whole loop, text included; reading the 6000 floats would take 192,000


def test_memory_is_flat_over_10000_frames(tmp_path):
    pictures = [CROWD, EMPTY, EMPTY, models.squares(("red", 16, 16)), EMPTY]
    messages, in_use, _ = replay(tmp_path, models.detector(), pictures, 10_020, Settings(on=(("red", "GO"),)))
    assert [frame.found for frame in of_kind(protocol.Boxes, messages)] == [32, 0, 0, 1, 0] * 2004
    assert max(in_use[1:11]) - min(in_use[1:11]) < 2048 and in_use[10] - in_use[0] < 4096


def test_a_detector_of_224x224_fits_the_heap(tmp_path):
    pictures = [models.squares(("red", 100, 100), side=90), EMPTY]
    messages, *_ = replay(tmp_path, models.detector(input_size=(224, 224), cell=32), pictures, 200, Settings())
    assert [frame.found > 0 for frame in of_kind(protocol.Boxes, messages)] == [True, False] * 100
