"""The KPU must get the very pixels that the PC scores."""

import dataclasses

import numpy as np
import pytest

import kpukit
from kpukit.core.card import Card
from kpukit.device.linker import excerpt
from kpukit.inference.capture import capture
from kpukit.virtual.maixpy.board import Board
from support.real import images_for, real

SQUARE = (40, 0, 240, 240)
CARDS = [
    Card("classifier", ("a",), **fields)
    for fields in [
        {"input_size": (224, 224), "crop": SQUARE},
        {"input_size": (104, 56), "crop": (3, 5, 300, 200)},
        {"input_size": (160, 120)},
        {"input_size": (320, 224), "crop": (0, 8, 320, 224)},
        {"input_size": (64, 96), "crop": (0, 8, 100, 50)},
        {"input_size": (64, 64), "crop": (100, 100, 40, 40)},
        {"input_size": (32, 32), "crop": SQUARE, "invert": True},
        {"input_size": (28, 28), "crop": SQUARE, "grey": True, "invert": True},
        {"input_size": (96, 96), "grey": True},
        {"input_size": (64, 64), "crop": (100, 100, 40, 40), "grey": True},
        {"grey": True},
    ]
]
NOISE = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
START = "\n".join(excerpt("cropper", ["Cropper"]) + excerpt("camera", ["BoardCamera"]))
START += "\ncamera = BoardCamera(False, False)\ncamera.start()\nframe = camera.take()\n"
SAVE_INPUTS = """
import gc
for index, card in enumerate(%r):
    cropper = picture = None
    gc.collect()
    cropper = Cropper(card)
    cropper.input_from(frame)
    picture = cropper.input_from(frame)
    (planes,) = struct.unpack("<Q", planes_pointer(picture))
    with open("/flash/input%%d" %% index, "wb") as file:
        file.write(memory_at(planes, picture.width() * picture.height() * (1 if cropper.grey else 3)))
    print("borrows", cropper.borrows_planes)
"""


@pytest.mark.parametrize("card", CARDS, ids=lambda card: f"{card.input_size}-{card.grey}")
def test_on_the_mock(card):
    board = Board([NOISE], build="minimum")
    assert board.run(f"{START}made = Cropper({dataclasses.asdict(card)}).input_from(frame)").text == ""
    expected = capture(NOISE, card)
    assert np.array_equal(board.globals["made"]._pix_ai()[: expected.size], expected.ravel())


@pytest.mark.parametrize("image", images_for("standard", "canmv"))
def test_on_real_firmware(image, tmp_path):
    script = tmp_path / "crop.py"
    script.write_text(START + SAVE_INPUTS % [dataclasses.asdict(card) for card in CARDS])
    run = kpukit.simulate(script, None, [NOISE], firmware=real(image), seconds=100)
    run.check()
    assert run.lines.count("borrows True") == len(CARDS)
    for index, card in enumerate(CARDS):
        made = np.frombuffer(run.board.files[f"/flash/input{index}"], np.uint8).astype(int)
        has_own_greys = card.grey and image == "standard"  # its table differs from all other builds' by up to 2
        assert np.abs(made - capture(NOISE, card).ravel()).max() <= (2 if has_own_greys else 0), card


@pytest.mark.parametrize("card", [card for card in CARDS if card.grey])
def test_a_plain_picture_stays_plain_to_its_last_row(card):
    grey = capture(np.full_like(NOISE, 200), card)
    assert np.ptp(grey) <= 1


def test_averaging_keeps_the_crops_two_sides_in_a_model_of_another_shape():
    picture = np.zeros_like(NOISE)
    picture[:, 240:] = 255
    (grey,) = capture(picture, Card("classifier", ("a",), (96, 96), grey=True))
    assert grey[:, :71].max() == 0 and grey[:, 73:].min() >= 254
