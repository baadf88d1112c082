"""A model that wants black rows round the frame gives the boxes of its own script, on the PC and on the board."""

import struct
from dataclasses import replace

import pytest

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.device.packing import without_card
from kpukit.inference.capture import capture
from kpukit.kmodel.card import with_card
from kpukit.kmodel.model_file import ModelFile
from support.models import detector, squares
from support.real import images_for, real

PLAIN = detector(input_size=(320, 256), cell=32)
CARD = replace(ModelFile.from_bytes(PLAIN).card, crop=(0, 0, 320, 240), padding=(0, 16), shift_y=-8)
PICTURE = squares(("red", 64, 32), ("blue", 192, 160), side=32)
BOXES = {("red", 64, 24, 32, 32), ("blue", 192, 152, 32, 32)}
SCRIPT = """import sensor, image
from maix import KPU
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
names = ("red", "green", "blue")
canvas = image.Image(size=(320, 256))
net = KPU()
net.load_kmodel("/sd/m.kmodel")
net.init_yolo2((1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0, 5.0, 5.0), net_h=256, threshold=0.5, nms_value=0.3, classes=3)
canvas.draw_image(sensor.snapshot(), 0, 0)
canvas.pix_to_ai()
net.run_with_output(canvas)
for x, y, w, h, number, _ in net.regionlayer_yolo2():
    print("box", names[number], x, y, w, h)
"""


def places(boxes):
    return {(box.label, round(box.x), round(box.y), round(box.w), round(box.h)) for box in boxes}


def test_the_input_is_the_frame_with_black_rows():
    planes = capture(PICTURE, replace(CARD, padding=(4, 12)))
    assert planes[:, :4].max() == planes[:, 244:].max() == 0
    assert planes[:, 4:36].min() > 100
    assert planes[:, 36, 64].tolist() == [255, 0, 0]


def test_only_a_padded_card_has_the_version_that_earlier_firmware_refuses():
    length = len(without_card(PLAIN))
    padded = with_card(PLAIN, CARD)
    assert [struct.unpack_from("<I", data, length + 4) for data in (PLAIN, padded)] == [(1,), (2,)]
    assert b"padding" not in PLAIN
    assert ModelFile.from_bytes(padded).card == CARD


@pytest.mark.parametrize("change", [{"padding": (0, 8)}, {"padding": (-1, 17)}, {"invert": True}, {"shift_y": 17}])
def test_padding_must_fill_the_input(change):
    with pytest.raises(KpukitError, match="padd"):
        replace(CARD, **change)


@pytest.mark.parametrize("image", [None, *images_for("standard")])
def test_the_board_gives_the_pcs_boxes(image):
    model = kpukit.Model(with_card(PLAIN, CARD))
    assert places(model.predict(PICTURE)) == BOXES
    run = kpukit.simulate(None, model, [PICTURE], firmware=image and real(image))
    run.check()
    (line,) = [line for line in run.lines if line.startswith("$D,")]
    assert ",64,24,32,32" in line and ",192,152,32,32" in line


def test_the_scripts_card_gives_the_boxes_that_the_script_does_on_canmv(tmp_path):
    firmware = real("canmv")
    (tmp_path / "m.kmodel").write_bytes(without_card(PLAIN))
    (tmp_path / "main.py").write_text(SCRIPT)
    assert places(kpukit.predict(tmp_path, PICTURE)) == BOXES
    run = kpukit.simulate(tmp_path / "main.py", None, [PICTURE] * 2, firmware=firmware, sd=tmp_path)
    printed = sorted(line.split()[1:] for line in run.lines if line.startswith("box"))
    for (label, *sides), (expected_label, *expected) in zip(printed, sorted(BOXES), strict=True):
        assert label == expected_label
        assert [int(side) for side in sides] == pytest.approx(expected, abs=1)  # CanMV rounds down
