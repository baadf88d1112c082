"""The real firmware images in ../shared, for tests that run them on the emulator."""

import os
from pathlib import Path

import pytest

_FOLDER = Path(__file__).resolve().parents[3] / "shared" / "firmware"
_FILES = {
    "standard": "maixpy_v0.6.2_84.bin",
    "minimum": "maixpy_v0.6.2_84_minimum.bin",
    "minimum-ide": "maixpy_v0.6.2_84_minimum_with_ide_support.bin",
    "openmv": "maixpy_v0.6.2_84_openmv_kmodel_v4_with_ide_support.bin",
    "v0.5.1": "maixpy_v0.5.1_106_minimum_with_ide_support.bin",
    "v0.5.0": "maixpy_v0.5.0_9.bin",
    "canmv": "canmv_yahboom_v2.0.5.bin",
}
IMAGES = tuple(_FILES)


def real(name):
    """The path of an image, for `firmware=`. The test is skipped if it is not there."""
    path = _FOLDER / _FILES[name]
    if not path.is_file():
        pytest.skip("needs the firmware images in ../shared")
    return path


def images_for(*usual):
    """The names of the images that a test runs on: these, or with KPUKIT_ALL_IMAGES=1, all that can run a model."""
    if os.environ.get("KPUKIT_ALL_IMAGES"):
        return [name for name in IMAGES if name != "v0.5.0"]
    return list(usual)


def chessboard(name):
    """The path of the chess picture whose name starts so. The test is skipped if it is not there."""
    pictures = sorted((_FOLDER.parent / "datasets" / "chess").glob(f"*/images/{name}*"))
    return pictures[0] if pictures else pytest.skip("needs the chess pictures in ../shared")
