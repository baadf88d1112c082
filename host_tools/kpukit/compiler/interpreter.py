"""Finding, or else downloading, the x86-64 Python 3.10 that nncase 1.9 has wheels for."""

import os
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from kpukit.compiler.programs import error_message, run
from kpukit.core.errors import CompilerUnavailable
from kpukit.core.progress import Reporter

VARIABLE = "KPUKIT_NNCASE_PYTHON"

# Prints the interpreter's own path, so that a shim or a launcher is passed through only once.
_IDENTIFY = """
import platform, sys
if (sys.implementation.name, sys.version_info[:2]) != ("cpython", (3, 10)):
    sys.exit("it is %s %s" % (platform.python_implementation(), platform.python_version()))
if sys.maxsize < 2**32 or not (platform.machine() == "x86_64" or "AMD64" in sys.version):
    sys.exit("it is not an x86-64 build")
print(sys.executable)
"""


def find_python(downloads: Path, reporter: Reporter) -> Path:
    """The interpreter that the user names, else one in `downloads`, else one of this computer's, else a new one."""
    if named := os.environ.get(VARIABLE):
        result = run(os.path.expanduser(named), "-IXutf8", "-c", _IDENTIFY, timeout=60)
        if result.returncode:
            raise CompilerUnavailable(
                f"{VARIABLE} names {named}, which cannot run the compiler: {error_message(result)}. "
                "Point it at an x86-64 Python 3.10, or unset it to let kpukit find one."
            )
        return Path(os.path.expanduser(named))
    if sys.platform == "linux" and platform.machine() != "x86_64":
        raise CompilerUnavailable(
            f"The compiler, nncase 1.9, exists only for x86-64, and this computer is {platform.machine()}. "
            "Run `kpukit compile` on an x86-64 PC or a Mac; everything else works here."
        )
    otherwise = (
        f", or install Python 3.10 (and name it in {VARIABLE}), "
        "or bring an archive from another computer: see `kpukit setup --help`"
    )
    found = _first_working(_inside(downloads)) or _first_working(_installed())
    return found or download_python(downloads, reporter, otherwise)


def download_python(downloads: Path, reporter: Reporter, otherwise: str = "") -> Path:
    """A Python 3.10 inside `downloads`, of a kind that still works when the folder is moved to another computer."""
    if python := _first_working(_inside(downloads)):
        return python
    import uv

    system = {"win32": "windows-x86_64-none", "darwin": "macos-x86_64-none"}.get(sys.platform, "linux-x86_64-gnu")
    with reporter.task("Downloading Python 3.10 for the compiler"):
        install = ("python", "install", "--no-bin", "--no-registry", "--install-dir", downloads)
        result = run(uv.find_uv_bin(), *install, f"cpython-3.10-{system}", timeout=1800)
    if result.returncode:
        raise CompilerUnavailable(
            f"The compiler needs a Python 3.10, and downloading one failed: {error_message(result)}. "
            f"Connect to the internet{otherwise}."
        )
    if python := _first_working(_inside(downloads)):
        return python
    advice = "Run `softwareupdate --install-rosetta`" if sys.platform == "darwin" else f"Name another in {VARIABLE}"
    raise CompilerUnavailable(f"The x86-64 Python 3.10 in {downloads} does not start here. {advice} and try again.")


def _inside(folder: Path) -> Iterator[list[str]]:
    """The interpreters of a folder of installations, laid out as pyenv and uv do."""
    for pattern in ("*3.10*/bin/python3.10", "*3.10*/python.exe"):
        yield from ([str(path)] for path in sorted(folder.glob(pattern), reverse=True))


def _installed() -> Iterator[list[str]]:
    """Commands that may start a Python 3.10. pyenv's shim fails unless 3.10 is selected, so its folder comes first."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from _inside(pyenv / "versions")
    yield from _inside(pyenv / "pyenv-win" / "versions")
    for folder in os.get_exec_path():
        if found := shutil.which("python3.10", path=folder):
            yield [found]
    if sys.platform == "win32":
        yield ["py", "-3.10"]


def _first_working(commands: Iterator[list[str]]) -> Path | None:
    results = (run(*command, "-IXutf8", "-c", _IDENTIFY, timeout=60) for command in commands)
    return next((Path(result.stdout.strip()) for result in results if result.returncode == 0), None)
