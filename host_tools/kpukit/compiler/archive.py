"""The whole compiler in one file, to carry to computers that have no internet."""

import shutil
import sys
import zlib
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from kpukit.compiler.environment import install_packages, is_installed, packages, python_downloads, staging
from kpukit.compiler.programs import download_python
from kpukit.core.errors import KpukitError
from kpukit.core.files import replacing, write_atomically
from kpukit.core.progress import Reporter

MAX_UNPACKED_BYTES = 1 << 30
_PYTHON = "cpython-3.10"
_ADVICE = "Make one with `kpukit setup --save FILE` on a computer with the same operating system."


def save_archive(archive: Path, weights: Path | None, reporter: Reporter) -> None:
    """Write nncase, a Python 3.10 and the starting weights, if there are any, into a zip file.

    The Python is a downloaded one even if this computer has another, which could not be moved.

    Raises:
        CompilerUnavailable: If that Python or nncase cannot be fetched.
    """
    downloads = python_downloads()
    python = download_python(downloads, reporter)
    python_home = downloads / python.relative_to(downloads).parts[0]
    if not is_installed():
        install_packages(reporter)
    with (
        reporter.task(f"Writing {archive}"),
        replacing(archive) as scratch,
        ZipFile(scratch, "w", ZIP_DEFLATED, strict_timestamps=False) as zip_file,
    ):
        _add_folder(zip_file, packages(), packages().name)
        _add_folder(zip_file, python_home.resolve(), _PYTHON)
        if weights:
            zip_file.write(weights, weights.name)


def restore_archive(archive: Path, weights: Path, reporter: Reporter) -> None:
    """Put an archive's compiler into the cache, in place of any there, and its starting weights at `weights`.

    Raises:
        KpukitError: If the archive is damaged, too large, or for another system. The cache is then left as it was.
    """
    places = {packages().name: packages(), _PYTHON: python_downloads() / _PYTHON}
    with reporter.task(f"Unpacking {archive}"), archive.open("rb") as file, staging() as scratch:
        try:
            _unpack(file, scratch)
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # RuntimeError: it has a password
            raise KpukitError(f"{archive} is not a whole archive of the compiler: {error}. {_ADVICE}") from error
        if not all((scratch / name).is_dir() for name in places):
            raise KpukitError(f"{archive} holds no compiler for this system ({sys.platform}). {_ADVICE}")
        for name, place in places.items():
            shutil.rmtree(place, ignore_errors=True)
            place.parent.mkdir(exist_ok=True)
            (scratch / name).rename(place)
        unpacked_weights = scratch / weights.name
        if unpacked_weights.is_file():
            write_atomically(weights, unpacked_weights.read_bytes())


def _add_folder(zip_file: ZipFile, folder: Path, name: str) -> None:
    for path in folder.rglob("*"):
        if not path.is_symlink():  # Python's links are only other names for itself
            zip_file.write(path, name / path.relative_to(folder))


def _unpack(file: BinaryIO, folder: Path) -> None:
    with ZipFile(file) as zip_file:
        members = zip_file.infolist()
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise BadZipFile(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GB")
        for member in members:
            path = Path(zip_file.extract(member, folder))
            path.chmod(0o755)  # a zip's programs come out unmarked
