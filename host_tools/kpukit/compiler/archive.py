"""The whole compiler in one file, to carry to computers that have no internet."""

import shutil
import sys
import zlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from kpukit.compiler.environment import install_packages, packages, python_downloads, staging
from kpukit.compiler.interpreter import download_python
from kpukit.core.errors import KpukitError
from kpukit.core.files import replacing, write_atomically
from kpukit.core.progress import Reporter

MAX_UNPACKED_BYTES = 1 << 30
_PYTHON, _WEIGHTS = "cpython-3.10", "weights.h5"


def save_archive(archive: Path, weights: Path | None, reporter: Reporter) -> None:
    """It holds a Python 3.10 of its own, even if this computer has another, which could not be moved."""
    downloads = python_downloads()
    home = downloads / download_python(downloads, reporter).relative_to(downloads).parts[0]
    if not packages().is_dir():
        install_packages(reporter)
    with (
        reporter.task(f"Writing {archive}"),
        replacing(archive) as scratch,
        ZipFile(scratch, "w", ZIP_DEFLATED, strict_timestamps=False) as new,
    ):
        for name, folder in ((packages().name, packages()), (_PYTHON, home.resolve())):
            for path in folder.rglob("*"):
                if not path.is_symlink():  # Python's links are only other names for itself
                    new.write(path, name / path.relative_to(folder))
        if weights:
            new.write(weights, _WEIGHTS)


def restore_archive(archive: Path, weights: Path, reporter: Reporter) -> None:
    """Put the compiler into the cache, in place of any there, and the starting weights at `weights`."""
    advice = "Make one with `kpukit setup --save FILE` on a computer with the same operating system."
    with reporter.task(f"Unpacking {archive}"), archive.open("rb") as file, staging() as scratch:
        try:
            with ZipFile(file) as old:
                if sum(member.file_size for member in old.infolist()) > MAX_UNPACKED_BYTES:
                    raise BadZipFile(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GB")
                for member in old.infolist():
                    Path(old.extract(member, scratch)).chmod(0o755)  # a zip's programs come out unmarked
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # RuntimeError: it has a password
            raise KpukitError(f"{archive} is not a whole archive of the compiler: {error}. {advice}") from error
        places = {packages().name: packages(), _PYTHON: python_downloads() / _PYTHON}
        if not all((scratch / name).is_dir() for name in places):
            raise KpukitError(f"{archive} holds no compiler for this system ({sys.platform}). {advice}")
        for name, place in places.items():
            shutil.rmtree(place, ignore_errors=True)
            place.parent.mkdir(exist_ok=True)
            (scratch / name).rename(place)
        if (scratch / _WEIGHTS).is_file():
            write_atomically(weights, (scratch / _WEIGHTS).read_bytes())
