"""Files for the board's flash: `pack` puts them in a package, and `flash` writes them."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kpukit.board.flashing import write_flash
from kpukit.board.ports import find_port
from kpukit.board.regions import check_room
from kpukit.board.repl import NoPrompt, open_repl
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.progress import SILENT, Reporter, counted
from kpukit.device.flashmap import MODEL_ADDRESS, describe
from kpukit.device.images import read_image
from kpukit.device.kfpkg import Entry, check_fit, write_package
from kpukit.device.models import read_model
from kpukit.device.packing import entries_to_flash, firmware_entry, holds_only, model_entry
from kpukit.onboard import agent

if TYPE_CHECKING:  # it imports OpenCV, which `card`, `pack` and `flash` do not wait for
    from kpukit.inference.model import Model


@dataclass(frozen=True)
class FlashFile:
    """One file, and its place in the board's flash.

    Attributes:
        name: The file's name.
        address: Where it starts.
        size: How many bytes of flash it takes.

    Example:
        >>> for file in kpukit.pack("chess", "chess.kfpkg").files:
        ...     print(file.name, hex(file.address), file.size)
    """

    name: str
    address: int
    size: int

    @property
    def span(self) -> range:
        """The addresses that it covers."""
        return range(self.address, self.address + self.size)

    def __str__(self) -> str:
        return f"{self.name} ({describe(self.span)})"

    def __repr__(self) -> str:
        return f"<FlashFile {self}>"


@dataclass(frozen=True)
class Package:
    """A .kfpkg file that `pack` wrote.

    Attributes:
        path: Where it is.
        files: What it holds.

    Example:
        >>> package = kpukit.pack("chess", "chess.kfpkg")
        >>> kpukit.flash(package.path)
    """

    path: Path
    files: tuple[FlashFile, ...]

    def __repr__(self) -> str:
        return f"<Package {self.path}: {counted(len(self.files), 'file')}>"

    def as_json(self) -> dict[str, Any]:
        """Give what `kpukit pack --json` prints."""
        files = [{"name": file.name, "address": file.address, "bytes": file.size} for file in self.files]
        return {"package": str(self.path), "files": files}


@dataclass(frozen=True)
class FlashResult:
    """What `flash` wrote to a board.

    Attributes:
        files: Each file that was written.
        verified: Whether all of them were read back and found correct. That takes MaixPy 0.5.1 or later on the
            board, and cannot be done for the file-system area.

    Example:
        >>> if not kpukit.flash("maixpy.bin").verified:
        ...     print("Written, but not checked.")
    """

    files: tuple[FlashFile, ...]
    verified: bool

    def __repr__(self) -> str:
        outcome = "verified" if self.verified else "not verified"
        return f"<FlashResult: {counted(len(self.files), 'file')}, {outcome}>"

    def as_json(self) -> dict[str, Any]:
        """Give what `kpukit flash --json` prints."""
        files = [{"name": file.name, "address": file.address} for file in self.files]
        return {"files": files, "verified": self.verified}


def pack(
    model: "str | Path | Model",
    out: str | Path,
    *,
    address: int = MODEL_ADDRESS,
    add: Iterable[tuple["str | Path | Model", int]] = (),
    firmware: str | Path | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> Package:
    """Make a .kfpkg of one or more models, for kflash, kflash_gui or `flash`.

    Args:
        model: A .kmodel, a .kfpkg, a run folder, the name of a ready-made model, or a loaded model.
        out: The package to write. One that exists is replaced if the same files made it, or it holds nothing more
            than they do.
        address: Where `model` goes in flash.
        add: More models, each with its address.
        firmware: Firmware to include: a .bin, a .kfpkg that has some, or the name of a build such as "minimum".
        overwrite: Whether to replace whatever `out` is.
        reporter: Is told of a download, and of what was assumed in making a card from a folder's files.

    Returns:
        The package's path, and what it holds.

    Raises:
        KpukitError: If a file is unsound, two overlap in flash, or something would be lost with `out`.

    Example:
        >>> kpukit.pack("faces.kmodel", "all.kfpkg", add=[("signs.kmodel", 0x500000)], firmware="maixpy.bin")
    """
    out = Path(out)
    _check_package_name(out)
    placed_models = [(model, address), *add]
    inputs = [_identity(each) for each, _ in placed_models]
    firmware_path = Path(firmware).resolve() if firmware else None
    if out.resolve() in (*inputs, firmware_path):
        raise KpukitError(f"{out} is also an input. Give `out` another name.")

    entries = [firmware_entry(read_image(firmware, reporter))] if firmware else []
    for each, place in placed_models:
        entries.append(model_entry(read_model(each, reporter), place))
    check_fit(entries)

    job = ("pack", inputs, firmware_path)
    outputs = Outputs(out.parent, job, overwrite=overwrite, expendable=partial(holds_only, entries=entries))
    outputs.write(out.name, write_package(entries))
    return Package(out, _flash_files(entries))


def flash(
    file: "str | Path | Model",
    port: str | None = None,
    *,
    address: int | None = None,
    force: bool = False,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> FlashResult:
    """Write a file to a board's flash, and read it back. To run a model as well, use `deploy`.

    Args:
        file: A .kfpkg, a MaixPy .bin, the name of a build to download such as "minimum", or a model in any form that
            `deploy` takes. With `address`, any other data.
        port: The board's port. Unless given, it is found.
        address: Where a model or data goes. Unless given, a model goes at 0x300000.
        force: Whether to allow a model that is not v3, an unknown image, or a package that replaces /flash.
        overwrite: Whether another model or data in flash may be destroyed.
        reporter: Is told of progress, and warned of each attempt that fails.

    Returns:
        What was written, and whether it was read back.

    Raises:
        KpukitError: Before anything is written, if the file is unfit or something in flash is in the way.
            Later, if every attempt fails.

    Example:
        >>> kpukit.flash("maixpy.bin", "COM3")
        >>> kpukit.flash("signs.kmodel", address=0x500000)
    """
    entries = entries_to_flash(file, address, force, reporter)
    port = find_port(port)
    if not overwrite:
        _check_room_if_readable(entries, port, reporter)
    verified = write_flash(entries, port, reporter)
    return FlashResult(_flash_files(entries), verified)


def _check_package_name(out: Path) -> None:
    if out.suffix != ".kfpkg":
        better = out.with_suffix(".kfpkg") if out.name else "model.kfpkg"
        raise KpukitError(
            f"kflash would write {out.name} over the firmware, as it does with any name that does not end in "
            f'exactly .kfpkg. Use `out="{better}"`.'
        )


def _identity(model: "str | Path | Model") -> Path | str:
    """What tells one input from another in a package's receipt. A loaded model may have no file."""
    if not isinstance(model, str | Path):
        return hashlib.sha256(model.file.data).hexdigest()
    return Path(model).resolve()


def _check_room_if_readable(entries: Sequence[Entry], port: str, reporter: Reporter) -> None:
    with reporter.task("Checking what the flash holds"), suppress(NoPrompt), open_repl(port) as repl:
        if repl.call(agent.can_read_flash):
            check_room(repl, entries)
            return
    only_firmware = all(entry.wrapped for entry in entries)
    if not only_firmware:
        reporter.warn("The board has no MaixPy that can read its flash, so what was there could not be checked.")


def _flash_files(entries: Sequence[Entry]) -> tuple[FlashFile, ...]:
    return tuple(FlashFile(entry.name, entry.address, len(entry.span)) for entry in entries)
