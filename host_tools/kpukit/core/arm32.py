"""32-bit Arm, as on older Raspberry Pis, where kpukit is installed with only what flashing and monitoring need."""

import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kpukit.core.errors import KpukitError

# Each module that pyproject.toml leaves out there, and the package that installs it.
LEFT_OUT = {
    "pillow_heif": "pillow-heif",
    "cv2": "opencv-python-headless",
    "faster_coco_eval": "faster-coco-eval",
    "h5py": "h5py",
    "matplotlib.figure": "matplotlib",
    "onnx": "onnx",
}


def is_arm32() -> bool:
    """Tell whether this is a 32-bit Python on Arm. The kernel may have 64 bits all the same."""
    return sys.maxsize < 2**32 and platform.machine().startswith(("armv", "aarch64"))


@contextmanager
def explaining_left_out() -> Iterator[None]:
    """Say why a job cannot run, if it imports a library that is left out on this computer.

    Raises:
        KpukitError: In place of that ModuleNotFoundError.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        packages = {module.partition(".")[0]: package for module, package in LEFT_OUT.items()}
        package = packages.get((error.name or "").partition(".")[0])
        if not (package and is_arm32()):
            raise
        raise KpukitError(
            f"This needs {package}, which kpukit does not install on 32-bit Arm, where it only flashes and monitors. "
            "Do this on another computer, or install the 64-bit Raspberry Pi OS."
        ) from error
