"""The MaixPy builds of flash/builds.toml, and which of them have room for a model."""

import math
import tomllib
from dataclasses import dataclass
from importlib import resources

from kpukit.core.geometry import FRAME_SIZE

GC_HEAP_BYTES = 512 << 10  # Python's heap, unless the user has changed it
CANMV_GC_HEAP_BYTES = 768_432
CAMERA_BYTES_PER_PIXEL = 5  # RGB565 for the script, and three planes for the KPU
LCD_BYTES_PER_PIXEL = 2
_DRIVER_BYTES = 19 << 10  # the most that benchmarks/firmware_memory.py finds that main.py needs besides
# Loading a model briefly takes 256 KiB more than its file. main.py starts the camera later, so this covers that too.
CAMERA_AND_LCD_BYTES = math.prod(FRAME_SIZE) * (CAMERA_BYTES_PER_PIXEL + LCD_BYTES_PER_PIXEL) + _DRIVER_BYTES


@dataclass(frozen=True)
class Build:
    """One of the kinds of MaixPy image that Sipeed publishes.

    Attributes:
        name: The end of the image's file name, or "standard".
        heap_kib: The system heap at boot, which holds the model and the camera's frames.
        ide: Whether MaixPy IDE can connect to it.
        kmodel_v4: Whether it loads a kmodel v4, as well as a v3.
        openmv: Whether it has OpenMV's functions for pictures, such as `find_blobs`.
    """

    name: str
    heap_kib: int
    ide: bool
    kmodel_v4: bool
    openmv: bool

    @property
    def heap_bytes(self) -> int:
        """The system heap at boot, with Python's heap at its usual size."""
        return self.heap_kib << 10

    def spare_bytes(self, model_ram_bytes: int) -> int:
        """What is left with the model loaded and the camera and LCD on. Below zero, the model does not fit."""
        return self.heap_bytes - CAMERA_AND_LCD_BYTES - model_ram_bytes


def _read_builds() -> dict[str, Build]:
    file = resources.files("kpukit.flash_files") / "builds.toml"
    tables = tomllib.loads(file.read_text(encoding="utf-8"))
    return {name: Build(name, **fields) for name, fields in tables.items()}


BUILDS = _read_builds()


def builds_with_room(model_ram_bytes: int) -> list[str]:
    """The names of the builds that can hold a model of this size with the camera and the LCD on."""
    return [name for name, build in BUILDS.items() if build.spare_bytes(model_ram_bytes) >= 0]
