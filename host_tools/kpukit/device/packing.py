"""Deciding where a user's files go in flash, and refusing what would do harm."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.device.flashmap import FILES, FIRMWARE, FLASH_SIZE, MODEL_ADDRESS, SECTOR, describe, overlap
from kpukit.device.kfpkg import Entry, check_fit, check_model_area, is_package, read_package, write_package
from kpukit.device.models import read_model
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.v3 import parse

_K210_SIGNATURE = (0xDEADBEEF).to_bytes(4, "little")  # the SDK's start-up code has it after its first instruction


def model_entry(model: ModelFile, address: int = MODEL_ADDRESS, *, with_record: bool = True) -> Entry:
    """A model at its place in flash. Its record of pictures is of use in a package, and of none on the board."""
    entry = Entry(Path(model.name).stem + ".kmodel", address, model.data if with_record else model.board_data)
    check_model_area(entry)
    check_fit([entry])
    return entry


def firmware_entry(path: Path) -> Entry:
    entry = Entry(path.name, FIRMWARE.start, _read(path), wrapped=True)
    for fits, kind in (
        (entry.is_model, "a kmodel"),
        (is_package(entry.data), "a zip or .kfpkg"),
        (entry.data.startswith(b"\x7fELF"), "an ELF file"),
        (entry.data.lstrip().lower().startswith((b"<!doctype", b"<html")), "a web page"),
    ):
        if fits:
            raise KpukitError(f"{path} is {kind}, not a firmware image. Give a MaixPy .bin file.")
    if entry.span.stop > FIRMWARE.stop:
        raise KpukitError(f"{entry} is larger than the firmware area, {describe(FIRMWARE)}. Use a smaller build.")
    return entry


def pack(
    models: Sequence[tuple[str, int]], out: Path, firmware: Path | None = None, *, overwrite: bool = False
) -> list[Entry]:
    """Write a .kfpkg of models, and perhaps a firmware image.

    Args:
        models: Each model with its address in flash.
        out: The package. One that exists is replaced if the same files made it, or it holds nothing more than they do.
        firmware: A MaixPy image to include.
        overwrite: Replace whatever `out` is.

    Returns:
        What the package holds.

    Raises:
        KpukitError: If a file is unsound, two overlap in flash, or something would be lost with `out`.
    """
    if out.suffix != ".kfpkg":
        raise KpukitError(
            f"kflash would write {out.name} over the firmware, as it does with any name that does not end in "
            f"exactly .kfpkg. Use --out {out.with_suffix('.kfpkg') if out.name else 'model.kfpkg'}."
        )
    if any(out.resolve() == Path(model).resolve() for model, _ in models):
        raise KpukitError(f"{out} is also an input. Give --out another name.")
    entries = [firmware_entry(firmware)] if firmware else []
    entries += [model_entry(read_model(model), address) for model, address in models]
    check_fit(entries)
    job = "pack", [Path(model).resolve() for model, _ in models], firmware and firmware.resolve()
    outputs = Outputs(out.parent, job, overwrite=overwrite, spare=partial(_holds_only, entries))
    outputs.write(out.name, write_package(entries))
    return entries


def _holds_only(entries: list[Entry], package: Path) -> bool:
    try:
        held = read_package(_read(package))
    except KpukitError:
        return False
    return {without_card(entry.data) for entry in held} <= {without_card(entry.data) for entry in entries}


def without_card(content: bytes) -> bytes:
    """A kmodel's layers and weights, by which two are the same model. Anything else is given back whole."""
    try:
        length = parse(content).length
    except KpukitError:
        return content
    return content[:length].ljust(length, b"\0")


def entries_to_flash(file: str | Path, address: int | None = None, force: bool = False) -> list[Entry]:
    """What to write for a package, a model, a firmware image or, given an address, any other data.

    The file's content decides which it is. `force` allows what is unusual but may be meant.
    """
    path = Path(file)
    if not path.is_file() and path.suffix.lower() != ".bin":  # a run folder, or the name of a ready-made model
        return [model_entry(read_model(file), MODEL_ADDRESS if address is None else address)]
    bare = Entry(path.name, MODEL_ADDRESS if address is None else address, _read(path))
    if is_package(bare.data) or path.suffix.lower() == ".kfpkg":
        if address is not None:
            raise KpukitError(f"{path} is a package, which gives its own addresses. Leave out --address.")
        return _checked_package(read_package(bare.data, str(path)), force)
    is_model = bare.is_model or path.suffix.lower().endswith("model")  # .smodel and .emodel are encrypted
    if is_model and not force:
        return [model_entry(_sound_model(path), bare.address)]
    if is_model or address not in (None, FIRMWARE.start):
        check_model_area(bare)
        check_fit([bare])
        return [bare]
    entry = firmware_entry(path)
    check_fit([entry])
    may_be_firmware = path.suffix.lower() == ".bin" and (force or b"MaixPy" in entry.data)
    if not (may_be_firmware or _K210_SIGNATURE in entry.data[:8]):
        raise KpukitError(
            f"{path} is not a .kfpkg, a kmodel or a K210 firmware image. To store it as data, give --address."
        )
    return [entry]


def _sound_model(path: Path) -> ModelFile:
    try:
        return read_model(path)
    except KpukitError as error:
        raise KpukitError(f"{error}\nTo write it as it is, for a script of your own, give --force.") from error


def _checked_package(entries: list[Entry], force: bool) -> list[Entry]:
    check_fit(entries, SECTOR)  # as kflash_gui demands; packages made elsewhere often keep to no more
    brings_firmware = any(entry.address == FIRMWARE.start and entry.wrapped for entry in entries)
    for entry in entries:
        if entry.is_model and (entry.wrapped or entry.address == FIRMWARE.start):
            raise KpukitError(
                f"The package would write the model {entry} as if it were firmware. "
                "Make a sound one with `kpukit pack`, or use `kpukit deploy`."
            )
        if overlap(entry.span, FILES) and not force:
            raise KpukitError(
                f"The package's {entry} lies in the file-system area, and would replace all your files in /flash. "
                "Save them first, then give --force."
            )
        if overlap(entry.span, FIRMWARE) and not (brings_firmware or force):
            raise KpukitError(
                f"The package's {entry} lies in the firmware area, and may overwrite MaixPy. "
                "Give --force if you know that your build is smaller."
            )
    return entries


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise KpukitError(f"There is no file {path}. Check its name, and the folder that you are in.")
    if path.stat().st_size > FLASH_SIZE:
        raise KpukitError(f"{path} is larger than the board's {FLASH_SIZE >> 20} MiB of flash. Check the file name.")
    return path.read_bytes()
