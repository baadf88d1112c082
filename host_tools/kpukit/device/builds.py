"""The MaixPy builds of flash/builds.toml, and which of them have room for a model."""

import tomllib
from dataclasses import dataclass
from importlib import resources

from kpukit.core.geometry import FRAME_SIZE

GC_HEAP_BYTES = 512 << 10
CAMERA_BYTES_PER_PIXEL = 5  # RGB565 for the script, and three planes for the KPU
LCD_BYTES_PER_PIXEL = 2
CAMERA_AND_LCD_BYTES = FRAME_SIZE[0] * FRAME_SIZE[1] * (CAMERA_BYTES_PER_PIXEL + LCD_BYTES_PER_PIXEL)


@dataclass(frozen=True)
class Build:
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


BUILDS = {
    name: Build(name, **fields)
    for name, fields in tomllib.loads(
        (resources.files("kpukit.flash_files") / "builds.toml").read_text("utf-8")
    ).items()
}


def builds_with_room(model_ram_bytes: int) -> list[str]:
    """The names of the builds that can hold a model of this size with the camera and the LCD on."""
    return [name for name, build in BUILDS.items() if build.spare_bytes(model_ram_bytes) >= 0]
