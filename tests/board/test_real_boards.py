"""Every job that talks to a board, against real firmware images on the virtual board."""

import itertools

import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.api.doctor import _board
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device.builds import BUILDS, CAMERA_AND_LCD_BYTES
from kpukit.media.camera import to_frame
from support.board import be_patient, virtual_board
from support.real import images_for, real

BUILD_OF = {
    "standard": "standard",
    "minimum": "minimum",
    "minimum-ide": "minimum_with_ide_support",
    "openmv": "openmv_kmodel_v4_with_ide_support",
}


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    """The deadlines are for a board. On a slow or busy PC, the emulator runs at a fraction of its pace."""
    be_patient(monkeypatch)


class NoWarnings(Reporter):
    def warn(self, text):
        pytest.fail(text)


@pytest.mark.parametrize("image", images_for("standard", "canmv"))
def test_doctor_a_first_deploy_monitor_and_collect(image, shared, tmp_path):
    photos = (shared / "datasets" / "chess" / "test" / "images").iterdir()
    model = kpukit.load("chess")
    pictures = [to_frame(np.array(Image.open(path))) for path in sorted(photos)[:3]]
    picture = max(pictures, key=lambda picture: len(model.predict(picture)))
    family = "CanMV" if image == "canmv" else "MaixPy"

    with virtual_board([picture], firmware=real(image)) as virtual:
        found = {finding.subject: finding for finding in _board(virtual.port)}
        assert {finding.status for finding in found.values()} == {"ok"} and "camera" in found
        assert found["firmware"].text.startswith(family)
        if image in BUILD_OF:
            room = BUILDS[BUILD_OF[image]].heap_bytes - CAMERA_AND_LCD_BYTES
            assert found["memory"].text.startswith(f"{room // 1024:,} KiB")

        deployment = kpukit.deploy(model, virtual.port, reporter=NoWarnings())
        assert deployment.family == family
        test = deployment.self_test
        assert (test.largest_difference, test.values) == (0, 36 * 30 * 40)  # only equal CRCs cover every output

        expected = model.predict(picture)
        for frame in itertools.islice(kpukit.watch(virtual.port), 2):
            assert len(frame.boxes) == len(expected) > 20
            for box, wanted in zip(frame.boxes, expected, strict=True):
                assert box.label == wanted.label
                assert (box.x, box.y, box.w, box.h) == pytest.approx((wanted.x, wanted.y, wanted.w, wanted.h), abs=1)

        (saved,) = kpukit.collect(tmp_path, port=virtual.port, every=0, count=1, preview=False, reporter=NoWarnings())
    assert np.abs(np.array(Image.open(saved), int) - picture).mean() < 8


@pytest.mark.parametrize("image", images_for())
def test_the_firmware_is_copied_from_the_board(image, tmp_path):
    """It takes a minute of the serial line, so the usual run has only the mock's test of it."""
    with virtual_board(firmware=real(image)) as virtual:
        kpukit.get_firmware(port=virtual.port, out=tmp_path / "copy.bin", reporter=NoWarnings())
    assert (tmp_path / "copy.bin").read_bytes() == real(image).read_bytes()


def test_deploy_refuses_v0_5_0_and_says_what_to_flash(model):
    with virtual_board(firmware=real("v0.5.0")) as virtual:
        with pytest.raises(KpukitError, match=r"(?s)MaixPy 0\.5\.0, which is too old.*kpukit flash"):
            kpukit.deploy(model, virtual.port)
        assert virtual.board.flash[0x300000] == 0xFF
