"""Saving a firmware image as a file, from Sipeed's download or from the user's own board."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kpukit.board.imaging import copy_image
from kpukit.board.ports import find_port
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs, check_writable
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.images import FirmwareImage, read_image
from kpukit.device.releases import DOWNLOADS, fetch_build, is_build_name

_HASH_DIGITS_IN_NAME = 8


@dataclass(frozen=True)
class SavedFirmware:
    """A firmware image that `get_firmware` saved.

    Attributes:
        path: The .bin file.
        family: "MaixPy" or "CanMV", or None if it is neither.
        version: The version in its banner, or None if it has none.
        size: Its length in bytes.
        sha256: Its hash, in hexadecimal.

    Example:
        >>> saved = kpukit.get_firmware("minimum")
        >>> print(saved.path, saved.version)
    """

    path: Path
    family: str | None
    version: str | None
    size: int
    sha256: str

    def __repr__(self) -> str:
        return f"<SavedFirmware {self.path}>"

    def as_json(self) -> dict[str, Any]:
        """Give what `kpukit get-firmware --json` prints."""
        return {
            "file": str(self.path),
            "family": self.family,
            "version": self.version,
            "bytes": self.size,
            "sha256": self.sha256,
        }


def get_firmware(
    build: str | None = None,
    out: str | Path | None = None,
    *,
    port: str | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> SavedFirmware:
    """Save a firmware image, for `simulate`, `virtual_board`, `flash` or `pack`. It is checked by its SHA-256.

    Args:
        build: The name of one of Sipeed's builds to download, such as "standard" or "minimum". With none, the
            firmware is copied from the board, which is restarted and otherwise left as it is.
        out: The .bin file to write. By default it is in the current folder, and named for its version.
        port: The board's port. Unless given, it is found.
        overwrite: Whether to replace whatever `out` is.
        reporter: Is told of progress, and warned if the board's line fails at the fast speed.

    Returns:
        The file, and what it holds.

    Raises:
        KpukitError: If the build is unknown, the download or the copy fails, or something would be lost with `out`.

    Example:
        >>> kpukit.get_firmware("standard", "maixpy.bin")
        >>> backup = kpukit.get_firmware(port="COM3")
        >>> kpukit.flash(backup.path, "COM3")
    """
    path = None if out is None else Path(out)
    if path and path.suffix.lower() != ".bin":
        raise KpukitError(f"{path} would not be known for a firmware image. Give `out` a name that ends in .bin.")
    check_writable(path.parent if path else Path())

    if build is None:
        if path and path.exists() and not overwrite:  # it may be the only copy of another board's firmware
            raise KpukitError(f"{path} already exists. Save somewhere else, or add `overwrite=True` to replace it.")
        image = _copy_from_board(port, reporter)
    else:
        image = _download(build, port, reporter)

    path = path or Path(image.name)

    def is_same_image(file: Path) -> bool:
        return file.stat().st_size == len(image.data) and file.read_bytes() == image.data

    outputs = Outputs(path.parent, ("get-firmware", image.sha256), overwrite=overwrite, expendable=is_same_image)
    outputs.write(path.name, image.data)
    return SavedFirmware(path, image.family, image.version, len(image.data), image.sha256)


def _download(build: str, port: str | None, reporter: Reporter) -> FirmwareImage:
    if not is_build_name(build):
        raise KpukitError(
            f"{build} is not one of Sipeed's builds. Give one of these: {', '.join(DOWNLOADS)}. "
            "Or give none, to copy the firmware from your board."
        )
    if port:
        raise KpukitError(f"{build} is downloaded, and needs no board. Leave out either the name or `port`.")
    return read_image(fetch_build(build, reporter))


def _copy_from_board(port: str | None, reporter: Reporter) -> FirmwareImage:
    """All builds of a release have one version, so the name has a part of the hash too."""
    copied = FirmwareImage("", copy_image(find_port(port), reporter))
    parts = [(copied.family or "firmware").lower(), copied.version, copied.sha256[:_HASH_DIGITS_IN_NAME]]
    return FirmwareImage("_".join(filter(None, parts)) + ".bin", copied.data)
