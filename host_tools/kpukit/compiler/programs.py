"""The outside programs that the compiler needs: running one, and getting the x86-64 Python 3.10 that nncase runs in."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from kpukit.core.errors import CompilerUnavailable
from kpukit.core.progress import Reporter

PYTHON_VARIABLE = "KPUKIT_NNCASE_PYTHON"
DOWNLOAD_SECONDS = 1800
_START_SECONDS = 60

_QEMU = "qemu-x86_64"
QEMU_ADVICE = (
    "Install QEMU and the x86-64 libraries (on Debian or Raspberry Pi OS: `sudo dpkg --add-architecture amd64 && "
    "sudo apt update && sudo apt install qemu-user libc6:amd64 libgomp1:amd64 zlib1g:amd64`)"
)

# That Python, in uv's words. It is x86-64 on Apple silicon too, where it runs under Rosetta.
_SYSTEMS = {"win32": "windows-x86_64-none", "darwin": "macos-x86_64-none"}
_REQUEST = "cpython-3.10-" + _SYSTEMS.get(sys.platform, "linux-x86_64-gnu")

# Fails, with the reason, in a Python that nncase 1.9 has no wheel for.
_CHECK_PYTHON = """
import platform, sys
if (sys.implementation.name, sys.version_info[:2]) != ("cpython", (3, 10)):
    sys.exit("it is %s %s" % (platform.python_implementation(), platform.python_version()))
if sys.maxsize < 2**32 or not (platform.machine() == "x86_64" or "AMD64" in sys.version):
    sys.exit("it is not an x86-64 build")
"""


def run(*command: str | Path, timeout: float | None = None, **variables: str) -> subprocess.CompletedProcess[str]:
    """Run a program with extra environment variables. One that cannot start, or hangs, counts as one that failed."""
    try:
        return subprocess.run(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"there was no answer in {timeout} seconds")
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def needs_qemu() -> bool:
    """Tell whether this is Linux on another processor than x86-64, such as Arm."""
    return sys.platform == "linux" and platform.machine() != "x86_64"


def run_python(
    python: str | Path, *arguments: str | Path, timeout: float | None = None, **variables: str
) -> subprocess.CompletedProcess[str]:
    """As `run`, for nncase's Python. One that the user names may be a script, so it is never given to QEMU."""
    emulator = [_QEMU] if needs_qemu() and not os.environ.get(PYTHON_VARIABLE) else []
    return run(*emulator, python, "-IXutf8", *arguments, timeout=timeout, **variables)


def error_message(result: subprocess.CompletedProcess[str]) -> str:
    """The last line that a failed program wrote to standard error."""
    lines = result.stderr.strip().splitlines()
    if not lines:
        return f"exit status {result.returncode}"
    return lines[-1].strip().rstrip(".")


def find_python(downloads: Path, reporter: Reporter) -> Path:
    """Get a Python for nncase: the one that the user names, else one in `downloads`, else any, else a new one.

    Raises:
        CompilerUnavailable: If the named one will not do, or none is found and none can be downloaded.
    """
    if named := os.environ.get(PYTHON_VARIABLE):
        return _named_python(named)
    if needs_qemu() and not shutil.which(_QEMU):
        raise CompilerUnavailable(
            f"The compiler, nncase 1.9, exists only for x86-64, and this computer is {platform.machine()}. "
            f"{QEMU_ADVICE}, or run `kpukit compile` on an x86-64 PC or a Mac."
        )
    other_ways = (
        f", or install Python 3.10 (and name it in {PYTHON_VARIABLE}), "
        "or bring an archive from another computer: see `kpukit setup --help`"
    )
    found = _downloaded_python(downloads) or _installed_python()
    return found or download_python(downloads, reporter, other_ways)


def download_python(downloads: Path, reporter: Reporter, other_ways: str = "") -> Path:
    """Get a Python for nncase of a kind that still works when its folder is moved to another computer.

    Args:
        downloads: The folder to keep it in. One that is already there is used.
        reporter: Told of the download.
        other_ways: What a message suggests besides connecting to the internet.

    Raises:
        CompilerUnavailable: If the download fails, or does not start.
    """
    if python := _downloaded_python(downloads):
        return python
    with reporter.task("Downloading Python 3.10 for the compiler"):
        options = ("--no-bin", "--no-registry", "--install-dir", downloads)
        result = run(_uv(), "python", "install", *options, _REQUEST, timeout=DOWNLOAD_SECONDS)
    if result.returncode:
        raise CompilerUnavailable(
            f"The compiler needs a Python 3.10, and downloading one failed: {error_message(result)}. "
            f"Connect to the internet{other_ways}."
        )
    if python := _downloaded_python(downloads):
        return python
    advice = f"Name another in {PYTHON_VARIABLE}"
    if sys.platform == "darwin":
        advice = "Run `softwareupdate --install-rosetta`"
    elif needs_qemu():
        advice = QEMU_ADVICE
    raise CompilerUnavailable(f"The x86-64 Python 3.10 in {downloads} does not start here. {advice} and try again.")


def _named_python(named: str) -> Path:
    python = os.path.expanduser(named)
    result = _check_python(python)
    if result.returncode:
        raise CompilerUnavailable(
            f"{PYTHON_VARIABLE} names {named}, which cannot run the compiler: {error_message(result)}. "
            "Point it at an x86-64 Python 3.10, or unset it to let kpukit find one."
        )
    return Path(python)


def _downloaded_python(downloads: Path) -> Path | None:
    for python in _pythons_in(downloads):
        if _check_python(python).returncode == 0:
            return python
    return None


def _installed_python() -> Path | None:
    """Ask uv, which looks at its own Pythons, the PATH and Windows's registry, and uses no network to do so."""
    # pyenv's shim fails unless 3.10 is selected, so its own folders go on the PATH first.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    pythons = _pythons_in(pyenv / "versions") + _pythons_in(pyenv / "pyenv-win" / "versions")
    folders = [str(python.parent) for python in pythons] + os.get_exec_path()
    options = ("--system", "--no-project", "--no-config", "--no-cache", "--no-python-downloads")
    result = run(_uv(), "python", "find", *options, _REQUEST, timeout=_START_SECONDS, PATH=os.pathsep.join(folders))
    return None if result.returncode else Path(result.stdout.strip())


def _pythons_in(folder: Path) -> list[Path]:
    """The interpreters in a folder of installations, laid out as pyenv and uv do."""
    pattern = "*3.10*/python.exe" if sys.platform == "win32" else "*3.10*/bin/python3.10"
    return sorted(folder.glob(pattern), reverse=True)


def _check_python(python: str | Path) -> subprocess.CompletedProcess[str]:
    return run_python(python, "-c", _CHECK_PYTHON, timeout=_START_SECONDS)


def _uv() -> str:
    import uv

    return uv.find_uv_bin()
