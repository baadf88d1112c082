"""The two camera chips that Maixduinos come with, as MaixPy's gc0328.c and ov2640.c set them up.

Each keeps whatever is written to it. Only the registers for its identity, size, window and flips have an effect.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import ClassVar

from kpukit.core.geometry import Size
from kpukit.virtual.camera import CAMERA_IDS, View

_VGA_WIDTH, _VGA_HEIGHT = 640, 480


class CameraChip(ABC):
    """A camera on I2C. A write's first byte names a register, and the rest go to it and to those after it.

    Attributes:
        ADDRESS: Its 7-bit address on the bus.
    """

    ADDRESS: ClassVar[int]
    _PAGE_REGISTER: ClassVar[int]
    _PAGE_MASK: ClassVar[int]
    _IDENTITY: ClassVar[dict[int, int]]

    def __init__(self) -> None:
        self._values: dict[tuple[int, int], int] = defaultdict(int)  # by page and register
        self._page = 0
        self._register: int | None = None

    def start(self) -> None:
        """A write begins."""
        self._register = None

    def write(self, byte: int) -> None:
        """Take a register's number, or its value."""
        if self._register is None:
            self._register = byte
            return
        if self._register == self._PAGE_REGISTER:
            self._page = byte & self._PAGE_MASK
        self._values[self._page, self._register] = byte
        self._register += 1

    def read(self) -> int:
        """Give the value of the register that was last named."""
        register = self._register or 0
        return self._IDENTITY.get(register, self._values[self._page, register])

    @abstractmethod
    def view(self, size: Size) -> View | None:
        """Which part of the scene fills a frame of this size. None if it sends too little for that."""


class Gc0328(CameraChip):
    """It divides VGA by a whole number, and then cuts out a window."""

    ADDRESS = 0x21
    _PAGE_REGISTER, _PAGE_MASK = 0xFE, 0b11
    _IDENTITY: ClassVar = {0xF0: CAMERA_IDS["gc0328"]}
    _FLIPS, _SUBSAMPLING = 0x17, 0x59
    _WINDOW_TOP, _WINDOW_LEFT, _WINDOW_HEIGHT, _WINDOW_WIDTH = 0x51, 0x53, 0x55, 0x57  # each of two bytes

    def __init__(self) -> None:
        """The window starts as the whole of VGA (assumed). MaixPy v0.5.0 never sets it."""
        super().__init__()
        for register, length in ((self._WINDOW_WIDTH, _VGA_WIDTH), (self._WINDOW_HEIGHT, _VGA_HEIGHT)):
            self._values[0, register], self._values[0, register + 1] = divmod(length, 256)

    def view(self, size: Size) -> View | None:
        """The top left of its window."""
        width, height = size
        divisor = max(1, self._values[0, self._SUBSAMPLING] & 0xF)
        if width > self._wide(self._WINDOW_WIDTH) or height > self._wide(self._WINDOW_HEIGHT):
            return None
        window = self._wide(self._WINDOW_LEFT), self._wide(self._WINDOW_TOP), width, height
        flips = self._values[0, self._FLIPS]
        return View((_VGA_WIDTH // divisor, _VGA_HEIGHT // divisor), window, bool(flips & 1), bool(flips & 2))

    def _wide(self, register: int) -> int:
        return self._values[0, register] << 8 | self._values[0, register + 1]


class Ov2640(CameraChip):
    """It scales the whole scene to any size. Bank 0 of its registers is the scaler's, and bank 1 the sensor's."""

    ADDRESS = 0x30
    _PAGE_REGISTER, _PAGE_MASK = 0xFF, 0b1
    _IDENTITY: ClassVar = {0x0A: CAMERA_IDS["ov2640"] >> 8, 0x0B: CAMERA_IDS["ov2640"] & 0xFF}
    _REG04, _MIRROR, _FLIP = 0x04, 1 << 7, 1 << 6
    _ZMOW, _ZMOH, _ZMHH = 0x5A, 0x5B, 0x5C  # the width and the height in fours, and their high bits

    def view(self, size: Size) -> View | None:
        """The top left of what it sends."""
        high_bits = self._values[0, self._ZMHH]
        width = 4 * ((high_bits & 0b11) << 8 | self._values[0, self._ZMOW])
        height = 4 * ((high_bits >> 2 & 1) << 8 | self._values[0, self._ZMOH])
        flips = self._values[1, self._REG04]
        return View((width, height), (0, 0, *size), bool(flips & self._MIRROR), bool(flips & self._FLIP))


SENSORS: dict[str | None, type[CameraChip]] = {"gc0328": Gc0328, "ov2640": Ov2640}
