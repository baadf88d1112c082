"""nncase 1.9 in the cache: installed once, under a lock, and tested before it is relied on.

The packages lie in a plain folder and not in a virtual environment, so that the cache can be moved.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from kpukit.compiler import redistributable, worker
from kpukit.compiler.programs import (
    DOWNLOAD_SECONDS,
    QEMU_ADVICE,
    error_message,
    find_python,
    needs_qemu,
    run,
    run_python,
)
from kpukit.core.errors import CompilerUnavailable
from kpukit.core.files import cache_dir
from kpukit.core.progress import SILENT, Reporter

REQUIREMENTS = ("nncase==1.9.0.20230322", "numpy==2.2.6")

# On Windows, nncase wants Visual Studio's OpenMP, which Microsoft does not hand out. Intel's has the same functions.
# Its version is exact because nncase finds them by number, and not by name.
OPENMP = "intel-openmp==2023.2.4"
_OPENMP_LIBRARY = "libomp140.x86_64.dll"

# The host's own platform may differ from the compiler's: an Arm Mac runs it under Rosetta, and Arm Linux under QEMU.
_WHEEL_PLATFORMS = {"win32": ["win_amd64"], "darwin": ["macosx_11_0_x86_64"]}
_LINUX_PLATFORMS = ["manylinux_2_24_x86_64", "manylinux2014_x86_64"]
_WHEEL_OPTIONS = ("--python-version=3.10", "--only-binary=:all:", "--no-deps")
_PIP_OPTIONS = ("--disable-pip-version-check", "--no-input", "--no-user", "--no-compile", "--retries=2")


def packages() -> Path:
    """The folder that holds nncase and its NumPy, once they are installed."""
    return cache_dir().absolute() / "compiler" / f"nncase-1.9-{sys.platform}"


def is_installed() -> bool:
    """Tell whether the cache holds all that `install_packages` puts there."""
    return (packages() / _OPENMP_LIBRARY).is_file() if sys.platform == "win32" else packages().is_dir()


def python_downloads() -> Path:
    """The folder for any Python 3.10 that kpukit downloads or unpacks."""
    return packages().with_name("python")


def ensure_compiler(reporter: Reporter = SILENT) -> Path:
    """Fetch whatever the compiler lacks, and see that its K210 target loads.

    Returns:
        The Python 3.10 that it runs in.

    Raises:
        CompilerUnavailable: If it cannot be fetched, or does not start.
    """
    python = find_python(python_downloads(), reporter)
    result = run_worker(python, "probe")
    if result.returncode and not is_installed():
        install_packages(reporter)
        result = run_worker(python, "probe")
    if result.returncode and redistributable.is_missing():
        raise CompilerUnavailable(f"The compiler, nncase, does not start. {redistributable.ADVICE}")
    if result.returncode:
        raise CompilerUnavailable(
            f"The compiler, nncase, does not start in {python}: {error_message(result)}. "
            f"{_advice(result.stderr)}, then run `kpukit setup`."
        )
    return python


def run_worker(python: Path, *job: str | Path) -> subprocess.CompletedProcess[str]:
    """Run worker.py in `python`. `job` is the name of a job, and its folder if it has one."""
    # One thread: OpenMP's waiting threads spin, which is many times slower whenever a core is busy.
    return run_python(python, worker.__file__, packages(), *job, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@contextmanager
def staging() -> Iterator[Path]:
    """A scratch folder in the cache, for one process at a time, from which finished folders are renamed into place."""
    folder = packages().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock"), tempfile.TemporaryDirectory(dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise CompilerUnavailable(
            f"The compiler cannot be kept in {folder}: {error.strerror or error}. "
            "Set KPUKIT_CACHE to a folder that you can write to, with 300 MB free."
        ) from error


def install_packages(reporter: Reporter = SILENT) -> None:
    """Install nncase into the cache, and on Windows its OpenMP. What is there already is kept.

    Raises:
        CompilerUnavailable: If pip fails, or the cache cannot be written.
    """
    with reporter.task("Installing the compiler, nncase 1.9"), staging() as scratch:
        if not packages().is_dir():
            _pip_install(scratch / "nncase", *REQUIREMENTS).rename(packages())
        if sys.platform == "win32" and not is_installed():
            openmp = _pip_install(scratch / "openmp", OPENMP)
            (licence,) = openmp.glob("*.dist-info/LICENSE.txt")
            licence.replace(packages() / "intel-openmp-LICENSE.txt")
            (openmp / "Library" / "bin" / "libiomp5md.dll").replace(packages() / _OPENMP_LIBRARY)


def _pip_install(folder: Path, *requirements: str) -> Path:
    """Fill a new folder. pip does this and not uv, because pip honours a school's mirror in pip.conf."""
    platforms = [f"--platform={platform}" for platform in _WHEEL_PLATFORMS.get(sys.platform, _LINUX_PLATFORMS)]
    options = (*_PIP_OPTIONS, "--target", str(folder), *_WHEEL_OPTIONS, *platforms)
    result = run(sys.executable, "-m", "pip", "install", *options, *requirements, timeout=DOWNLOAD_SECONDS)
    if result.returncode:
        raise CompilerUnavailable(
            f"Installing the compiler, nncase 1.9, failed: {error_message(result)}. Check the connection to PyPI "
            "(pip's own settings apply), or bring an archive from another computer: see `kpukit setup --help`."
        )
    return folder


def _advice(stderr: str) -> str:
    """What to do about a worker that could not load nncase."""
    if needs_qemu() and "cannot open shared object" in stderr:
        return QEMU_ADVICE
    if "libgomp" in stderr:
        return "Install GNU OpenMP (`sudo apt install libgomp1` or `sudo dnf install libgomp`)"
    return f"Delete {packages()}"
