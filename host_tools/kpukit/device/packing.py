"""Deciding where a user's files go in flash, and refusing what would do harm."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.core.shell import quoted
from kpukit.device.flashmap import FILES, FIRMWARE, MODEL_ADDRESS, SECTOR, describe, overlap
from kpukit.device.images import FirmwareImage, NotFirmware, read_image
from kpukit.device.kfpkg import Entry, check_fit, check_model_area, is_package, read_file, read_package
from kpukit.device.models import read_model
from kpukit.device.releases import means_build
from kpukit.kmodel.conversion import NotConvertible
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.v4 import V4_MAGIC

if TYPE_CHECKING:  # it imports OpenCV, which `card`, `pack` and `flash` do not wait for
    from kpukit.inference.model import Model

_SCRIPT_SUFFIXES = (".py", ".mpy")


def model_entry(model: ModelFile, address: int = MODEL_ADDRESS, *, with_record: bool = True) -> Entry:
    """Place a model in flash.

    Args:
        model: The model.
        address: Where it goes.
        with_record: Whether to keep its record of pictures, which is of use in a package and of none on the board.

    Raises:
        KpukitError: If it is misaligned there, or does not lie within the models' area.
    """
    name = Path(model.name).stem + ".kmodel"
    data = model.data if with_record else model.board_data
    return _placed(Entry(name, address, data))


def firmware_entry(image: FirmwareImage) -> Entry:
    """Place a firmware image at the start of flash.

    Raises:
        KpukitError: If it is too large for the firmware's area.
    """
    entry = Entry(image.name, FIRMWARE.start, image.data, wrapped=True)
    if entry.span.stop > FIRMWARE.stop:
        raise KpukitError(f"{entry} is larger than the firmware area, {describe(FIRMWARE)}. Use a smaller build.")
    return entry


def entries_to_flash(
    file: "str | Path | Model", address: int | None = None, force: bool = False, reporter: Reporter = SILENT
) -> list[Entry]:
    """Decide by a file's content what it is, and so where it goes.

    Args:
        file: A package, a model, a firmware image, the name of a build or, given an address, any other data.
        address: Where a model or data goes, if the user said.
        force: Whether to allow what is unusual but may be meant.
        reporter: Is told of a download, and of any part of the file that is left out.

    Returns:
        What to write.

    Raises:
        KpukitError: If the file is unsound, or writing it would harm MaixPy or the board's files.
    """
    place = MODEL_ADDRESS if address is None else address
    if not isinstance(file, str | Path):
        return [_placed(_script_model(file, place, reporter))]
    path = Path(file)
    suffix = path.suffix.lower()
    is_placed_as_data = address not in (None, FIRMWARE.start)
    if suffix in _SCRIPT_SUFFIXES and not is_placed_as_data:
        raise KpukitError(
            f"{file} is a script, which goes among the board's files and is never flashed. Send it to the board as "
            f"main.py with MaixPy IDE, or copy it to an SD card under that name. "
            f"To try it first: kpukit simulate {quoted(file)}"
        )
    if means_build(file) and not path.is_dir():
        if is_placed_as_data:
            raise KpukitError(f"{file} is a build of MaixPy, which starts only from address 0. Leave out `address`.")
        return [firmware_entry(read_image(file, reporter))]
    if not path.is_file() and suffix != ".bin":  # a folder, or the name of a ready-made model
        return [_placed(_script_model(file, place, reporter))]

    raw = Entry(path.name, place, read_file(path))
    if is_package(raw.data) or suffix == ".kfpkg":
        if address is not None:
            raise KpukitError(f"{path} is a package, which gives its own addresses. Leave out `address`.")
        entries = read_package(raw.data, str(path))
        _check_package(entries, force)
        return entries
    is_model = raw.is_model or suffix.endswith("model")  # .smodel and .emodel are encrypted
    if is_model and not force:
        return [_model_or_advise_force(path, place, reporter)]
    if is_model or is_placed_as_data:
        return [_placed(raw)]
    return [_recognised_firmware(path, force, reporter)]


def holds_only(package: Path, entries: Sequence[Entry]) -> bool:
    """Tell whether a file is a package with nothing in it but what these entries have too, cards aside."""
    try:
        packaged = read_package(read_file(package))
    except KpukitError:
        return False
    contents = {without_card(entry.data) for entry in entries}
    return all(without_card(entry.data) in contents for entry in packaged)


def without_card(content: bytes) -> bytes:
    """Give a kmodel's layers and weights, by which two are the same model. Anything else is given back whole."""
    try:
        length = parse(content).length
    except KpukitError:
        return content
    return content[:length].ljust(length, b"\0")


def _placed(entry: Entry) -> Entry:
    """The entry, once it is known to lie properly in the models' area."""
    check_model_area(entry)
    check_fit([entry])
    return entry


def _recognised_firmware(path: Path, force: bool, reporter: Reporter) -> Entry:
    """For a file that the user has not said is firmware, it is not enough that it might be."""
    as_data = "To store it as data, give `address`."
    try:
        image = read_image(path, reporter)
    except NotFirmware as error:
        raise KpukitError(f"{error} {as_data}") from error
    is_bin = path.suffix.lower() == ".bin"
    if image.has_sdk_mark or (is_bin and (force or image.family)):
        return firmware_entry(image)
    raise KpukitError(f"{path} is not a .kfpkg, a kmodel or a K210 firmware image. {as_data}")


def _script_model(model: "str | Path | Model", address: int, reporter: Reporter) -> Entry:
    """`flash` is for people's own scripts, so a kmodel v4 goes as it is, whether it converts or not."""
    try:
        file = read_model(model)
        name, data = file.name, file.script_data
    except NotConvertible as refusal:
        name, data = str(model), refusal.data
    if data.startswith(V4_MAGIC):
        reporter.warn(f"{name} is a kmodel v4, and is written as it is. MaixPy's minimum builds cannot load it.")
    return Entry(Path(name).stem + ".kmodel", address, data)


def _model_or_advise_force(path: Path, address: int, reporter: Reporter) -> Entry:
    try:
        entry = _script_model(path, address, reporter)
    except KpukitError as error:
        raise KpukitError(f"{error}\nTo write it as it is, for a script of your own, give `force=True`.") from error
    return _placed(entry)


def _check_package(entries: list[Entry], force: bool) -> None:
    check_fit(entries, SECTOR)  # as kflash_gui demands; packages made elsewhere often keep to no more
    brings_firmware = any(entry.address == FIRMWARE.start and entry.wrapped for entry in entries)
    for entry in entries:
        if entry.is_model and (entry.wrapped or entry.address == FIRMWARE.start):
            raise KpukitError(
                f"The package would write the model {entry} as if it were firmware. "
                "Make a sound one with `kpukit pack`, or use `kpukit deploy`."
            )
        if force:
            continue
        if overlap(entry.span, FILES):
            raise KpukitError(
                f"The package's {entry} lies in the file-system area, and would replace all your files in /flash. "
                "Save them first, then give `force=True`."
            )
        if overlap(entry.span, FIRMWARE) and not brings_firmware:
            raise KpukitError(
                f"The package's {entry} lies in the firmware area, and may overwrite MaixPy. "
                "Give `force=True` if you know that your build is smaller."
            )
