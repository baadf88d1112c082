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

from kpukit.compiler import worker
from kpukit.compiler.programs import DOWNLOAD_SECONDS, error_message, find_python, run
from kpukit.core.errors import CompilerUnavailable
from kpukit.core.files import cache_dir
from kpukit.core.progress import SILENT, Reporter

REQUIREMENTS = ("nncase==1.9.0.20230322", "numpy==2.2.6")

# The host's own platform may differ from the compiler's: an Arm Mac runs it under Rosetta.
_WHEEL_PLATFORMS = {"win32": ["--platform=win_amd64"], "darwin": ["--platform=macosx_11_0_x86_64"]}
_WHEEL_OPTIONS = ("--python-version=3.10", "--only-binary=:all:", *_WHEEL_PLATFORMS.get(sys.platform, []), "--no-deps")
_PIP_OPTIONS = ("--disable-pip-version-check", "--no-input", "--no-user", "--no-compile", "--retries=2")

_LIBRARY_ADVICE = {
    "libgomp": "Install GNU OpenMP (`sudo apt install libgomp1` or `sudo dnf install libgomp`)",
    "DLL load failed": (
        "Install Microsoft's Visual C++ Redistributable (x64), and copy libomp140.x86_64.dll, "
        "which comes with Visual Studio's C++ build tools, into {packages}"
    ),
}


def packages() -> Path:
    """The folder that holds nncase and its NumPy, once they are installed."""
    return cache_dir().absolute() / "compiler" / f"nncase-1.9-{sys.platform}"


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
    if result.returncode == worker.NOT_INSTALLED:
        install_packages(reporter)
        result = run_worker(python, "probe")
    if result.returncode:
        raise CompilerUnavailable(
            f"The compiler, nncase, does not start in {python}: {error_message(result)}. "
            f"{_advice(result.stderr)}, then run `kpukit setup`."
        )
    return python


def run_worker(python: Path, *job: str | Path) -> subprocess.CompletedProcess[str]:
    """Run worker.py in `python`. `job` is the name of a job, and its folder if it has one."""
    # One thread: OpenMP's waiting threads spin, which is many times slower whenever a core is busy.
    return run(python, "-IXutf8", worker.__file__, packages(), *job, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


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
    """Install nncase into the cache. pip does this and not uv, because pip honours a school's mirror in pip.conf.

    Raises:
        CompilerUnavailable: If pip fails, or the cache cannot be written.
    """
    with reporter.task("Installing the compiler, nncase 1.9"), staging() as scratch:
        if packages().is_dir():  # another process has just done it
            return
        fresh = scratch / "packages"
        options = (*_PIP_OPTIONS, "--target", str(fresh), *_WHEEL_OPTIONS)
        result = run(sys.executable, "-m", "pip", "install", *options, *REQUIREMENTS, timeout=DOWNLOAD_SECONDS)
        if result.returncode:
            raise CompilerUnavailable(
                f"Installing the compiler, nncase 1.9, failed: {error_message(result)}. Check the connection to PyPI "
                "(pip's own settings apply), or bring an archive from another computer: see `kpukit setup --help`."
            )
        fresh.rename(packages())


def _advice(stderr: str) -> str:
    """What to do about a worker that could not load nncase."""
    for symptom, advice in _LIBRARY_ADVICE.items():
        if symptom in stderr:
            return advice.format(packages=packages())
    return f"Delete {packages()}"
