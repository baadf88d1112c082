"""Firmware images: finding one in whatever a user gives, and the form that it has in flash."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.flashmap import FIRMWARE, FLASH_SIZE
from kpukit.device.kfpkg import (
    ENCRYPTED_FLAG,
    WRAPPING_BYTES,
    WRAPPING_HEADER,
    Entry,
    is_kfpkg,
    read_file,
    read_package,
    wrap,
)
from kpukit.device.kinds import kind_of
from kpukit.device.releases import DOWNLOADS, fetch_build, means_build

MAX_IMAGE_BYTES = 6 << 20  # the chip's general RAM, into which the boot ROM loads an image

_SDK_MARK = (0xDEADBEEF).to_bytes(4, "little")  # Kendryte's start-up code has it after its first instruction
_SDK_MARK_END = 8
_BANNER = re.compile(rb"MicroPython (v\d[\w.+-]{0,60}|[\w.+-]{1,60}(?= on \d{4}-))")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_TEXT_SAMPLE_BYTES = 4096

_GIVE_AN_IMAGE = "Give a MaixPy or CanMV .bin file."
_ADVICE_BY_KIND = {
    "an ELF file": "Give the .bin that was built with it, or make one with `objcopy -O binary`.",
    "an ESP32 or ESP8285 program": "Give one for the K210.",
    "an archive": "Unpack it, and give the .bin that it holds.",
}


class NotFirmware(KpukitError):
    """A file is plainly something other than a program for the K210."""

    def __init__(self, shown: str, kind: str, advice: str = _GIVE_AN_IMAGE) -> None:
        super().__init__(f"{shown} is {kind}, not a firmware image. {advice}")


@dataclass(frozen=True)
class FirmwareImage:
    """A program for the K210, such as MaixPy.

    Attributes:
        name: The name of the file that it came from.
        data: The bytes that the boot ROM loads at 0x80000000.
    """

    name: str
    data: bytes = field(repr=False)

    @cached_property
    def sha256(self) -> str:
        """The hash of `data`, in hexadecimal."""
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def family(self) -> Literal["MaixPy", "CanMV"] | None:
        """Which MicroPython it is, or None for any other program."""
        if b"CanMV" in self.data:  # first, since it grew from MaixPy and may still name it
            return "CanMV"
        return "MaixPy" if b"MaixPy" in self.data else None

    @cached_property
    def version(self) -> str | None:
        """The version in its banner, such as "v0.6.2-84-g8fcd84a58", or None if it has no banner."""
        banner = _BANNER.search(self.data)
        return banner[1].decode() if banner else None

    @property
    def has_sdk_mark(self) -> bool:
        """Whether it starts as all that is built with Kendryte's SDK does. Other programs for the chip do not."""
        return _SDK_MARK in self.data[:_SDK_MARK_END]

    def __str__(self) -> str:
        if self.family is None:
            return self.name
        return f"{self.family} {self.version}" if self.version else self.family


def read_image(given: str | Path | bytes, reporter: Reporter = SILENT) -> FirmwareImage:
    """Find the firmware image in what a user has. An unknown program is accepted, unless it is plainly no program.

    Args:
        given: A .bin, a .kfpkg with firmware at address 0, or a copy of a board's flash, each as a path or as bytes.
            Or the name of one of Sipeed's builds, such as "standard", which is downloaded once.
        reporter: Is told of a download, and of anything else in the file that is left out.

    Returns:
        The image, with none of the wrapping that it has in flash.

    Raises:
        KpukitError: If the file is missing, damaged, encrypted, too large or something else, or the download fails.
    """
    if isinstance(given, bytes):
        return _image_in(given, Path("firmware.bin"), reporter)
    path = fetch_build(str(given), reporter) if means_build(given) else Path(given)
    if not path.is_file() and not path.suffix:
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise KpukitError(f"{given} {cause}. Give a .bin or .kfpkg file, or one of these: {', '.join(DOWNLOADS)}.")
    return _image_in(read_file(path), path, reporter)


def stored_length(flash: bytes | bytearray) -> int | None:
    """Give how many bytes of flash an image takes with its wrapping, by its header alone. None if that is no header."""
    if len(flash) < WRAPPING_HEADER.size:
        return None
    _, length = WRAPPING_HEADER.unpack_from(flash)
    return length + WRAPPING_BYTES if 0 < length <= FLASH_SIZE - WRAPPING_BYTES else None


def stored_image(flash: bytes | bytearray) -> bytes | None:
    """Give the image that a board with this flash would start.

    Args:
        flash: The flash from address 0, or enough of it.

    Returns:
        The image. None if there is none, its SHA-256 is wrong, or it is encrypted for a key that is in some chip.
    """
    image = _unwrap(flash)
    if image is None or flash[0] & ENCRYPTED_FLAG:
        return None
    return image


def _unwrap(flash: bytes | bytearray) -> bytes | None:
    """What lies between a header and the right SHA-256, encrypted or not."""
    if stored_length(flash) is None:
        return None
    flags, length = WRAPPING_HEADER.unpack_from(flash)
    start = WRAPPING_HEADER.size
    image = bytes(flash[start : start + length])
    return image if flash.startswith(wrap(image, flags)) else None


def _image_in(content: bytes, path: Path, reporter: Reporter) -> FirmwareImage:
    has_more = False
    if is_kfpkg(content, path):
        entries = read_package(content, str(path))
        at_start = [entry for entry in entries if entry.address == FIRMWARE.start]
        if not at_start:
            raise NotFirmware(str(path), "a package with nothing at address 0")
        has_more = len(at_start) < len(entries)
        content = at_start[-1].data  # it is written last

    data = _unwrap(content)
    if data is None:
        data = content
        _check_not_damaged(content, path)
    elif content[0] & ENCRYPTED_FLAG:
        raise KpukitError(
            f"{path} is encrypted with AES, and runs only on a chip that holds its key. Give the plain image."
        )
    else:
        has_more |= bool(content[len(data) + WRAPPING_BYTES :].strip(b"\xff\x00"))

    image = FirmwareImage(path.name, data)
    _check_is_program(image, str(path))
    if has_more:
        reporter.say(f"{path} holds more than firmware. Only the firmware is taken from it.")
    return image


def _check_not_damaged(content: bytes, path: Path) -> None:
    """Refuse a header with an image after it, when the SHA-256 has been found wrong."""
    after_header = FirmwareImage(path.name, content[WRAPPING_HEADER.size :][:_SDK_MARK_END])
    if stored_length(content) and after_header.has_sdk_mark:
        raise KpukitError(
            f"{path} is a copy of a board's flash, but its firmware is cut short or damaged: the SHA-256 is wrong. "
            "Copy it again, with `kpukit get-firmware`."
        )


def _check_is_program(image: FirmwareImage, shown: str) -> None:
    if not image.data:
        raise NotFirmware(shown, "empty", "Make or download it again.")
    if Entry(image.name, FIRMWARE.start, image.data).is_model:
        raise NotFirmware(shown, "a kmodel")
    if kind := kind_of(image.data):
        raise NotFirmware(shown, kind.name, kind.advice or _ADVICE_BY_KIND.get(kind.name, _GIVE_AN_IMAGE))
    if _is_text(image):
        raise NotFirmware(shown, "text")
    if len(image.data) > MAX_IMAGE_BYTES:
        raise NotFirmware(shown, f"larger than the K210's {MAX_IMAGE_BYTES >> 20} MiB of memory")


def _is_text(image: FirmwareImage) -> bool:
    """Such as a script, or a server's refusal. A banner alone is not: it stands for MaixPy on the virtual board."""
    sample = image.data[:_TEXT_SAMPLE_BYTES]
    is_banner = image.version is not None and b"\n" not in sample
    if is_banner or _CONTROL_BYTE.search(sample):
        return False
    return b"\n" in sample or sample.isascii()  # a program of a few instructions may have no control byte
