"""Lists a folder of the PC's as the files of an SD card, without reading any of them."""

import os
from collections.abc import Callable
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.virtual.parts.fat_directory import name_fault
from kpukit.virtual.parts.fat_layout import CAPACITY

MAX_NAMES = 50_000
MAX_LEVELS = 16


def list_folder(
    folder: Path, reporter: Reporter = SILENT, skip: Callable[[str], bool] = lambda name: False
) -> dict[str, bytes | Path]:
    """List a folder in the form that `FatDisk` takes.

    Links are followed, unless they are broken or lead to a folder that they are in. Pipes and devices are left out.

    Args:
        folder: What is to be the card's root.
        reporter: Is warned of names that no card can hold, such as 12:30.jpg. Those are left out.
        skip: Says by its name whether to leave out a file or folder.

    Returns:
        Each file by its path on the card, and each folder as a path that ends in a slash.

    Raises:
        KpukitError: A folder cannot be read, or there is more than MAX_NAMES, MAX_LEVELS or the card's capacity.
    """
    listing: dict[str, bytes | Path] = {}
    left_out: list[tuple[str, str]] = []
    total_size = 0

    def refuse_past(limit: str) -> KpukitError:
        return KpukitError(
            f"{folder} has more than {limit}, which is too much for the SD card. "
            "Give a folder with only what the script needs."
        )

    def visit(current: Path, prefix: str, ancestors: list[Path]) -> None:
        nonlocal total_size
        if len(ancestors) > MAX_LEVELS + 1:
            raise refuse_past(f"{MAX_LEVELS} levels of folders")
        with os.scandir(current) as entries:
            for entry in entries:
                if skip(entry.name):
                    continue
                path = current / entry.name
                if fault := name_fault(entry.name):
                    left_out.append((prefix + entry.name, fault))
                elif os.path.isfile(path):
                    listing[prefix + entry.name] = path
                    total_size += entry.stat().st_size
                elif os.path.isdir(path):
                    target = path.resolve()
                    if not os.access(path, os.R_OK | os.X_OK):  # such as a real card's lost+found
                        reporter.warn(f"Left {prefix + entry.name!r} off the SD card, as it cannot be read.")
                    elif not any(ancestor.is_relative_to(target) for ancestor in ancestors):
                        listing[f"{prefix}{entry.name}/"] = b""
                        visit(path, f"{prefix}{entry.name}/", [*ancestors, target])
                if len(listing) + len(left_out) > MAX_NAMES:
                    raise refuse_past(f"{MAX_NAMES:,} files and folders")
                if total_size > CAPACITY:
                    raise refuse_past(f"{CAPACITY >> 20:,} MiB of files")

    try:
        visit(folder, "", [Path(os.path.realpath(folder))])
    except OSError as error:
        raise KpukitError(
            f"{error.filename} cannot be read: {error.strerror}. Give the folder whose files would be on the SD card."
        ) from error
    if left_out:
        name, fault = min(left_out)
        others = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
        reporter.warn(f"Left {name!r}{others} off the SD card, which cannot store a name that {fault}.")
    return dict(sorted(listing.items()))
