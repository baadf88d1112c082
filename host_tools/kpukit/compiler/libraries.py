"""Whether the libraries that kpukit needs can really be imported, and what to type if they cannot.

Each is tried in a process of its own, since a compiled library that does not suit this computer can crash Python.
This module uses none of them itself.
"""

import hashlib
import os
import platform
import re
import signal
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from subprocess import CompletedProcess

from kpukit.compiler import redistributable
from kpukit.compiler.programs import error_message, run
from kpukit.core import arm32
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir
from kpukit.core.shell import quoted

PYTHONS = "3.11 to 3.14"  # that TensorFlow has wheels for

# Each module, and the package that installs it. NumPy is first, as the others fail with it.
_EVERYWHERE = {
    "numpy": "numpy",
    "PIL.Image": "pillow",
    "charset_normalizer": "charset-normalizer",
    "defusedxml.ElementTree": "defusedxml",
    "jinja2": "jinja2",
    "kflash": "kflash",
    "pooch": "pooch",
    "rich.console": "rich",
    "serial.tools.list_ports": "pyserial",
    "threadpoolctl": "threadpoolctl",
    "yaml": "pyyaml",
}
TRAINING = {"numpy": "numpy", "tensorflow": "tensorflow", "keras": "keras"}

_SECONDS = 300  # the first import from a slow disk can take minutes
_ILLEGAL_INSTRUCTION = (-signal.SIGILL, 0xC000001D)  # as POSIX and Windows report it
_MARK = "kpukit imports "
_IMPORT_EACH = f"""
import importlib, sys
for module in sys.argv[1:]:
    print("\\n{_MARK}" + module, flush=True)
    try:
        importlib.import_module(module)
    except Exception as error:
        while error.__cause__ or error.__context__:  # libraries wrap the cause in pages of general advice
            error = error.__cause__ or error.__context__
        sys.exit(type(error).__name__ + ": " + str(error).strip().partition("\\n")[0])
"""


class TensorFlowMissing(KpukitError):
    """TensorFlow is not installed, as on a system for which it has no wheel."""


def everyday() -> dict[str, str]:
    """Give each module that kpukit installs on this computer, other than for training, with its package's name."""
    return _EVERYWHERE if arm32.is_arm32() else _EVERYWHERE | arm32.LEFT_OUT


def check_imports(packages: dict[str, str]) -> None:
    """Import libraries in another process, as this one would find them.

    Args:
        packages: Each module to import, with the name of the package that installs it.

    Raises:
        KpukitError: For the first that fails or crashes, with the command that mends it.
    """
    result = _import_each(tuple(packages), os.pathsep.join(sys.path))
    if result.returncode == 0:
        return
    tried = re.findall(f"^{_MARK}(.+)$", result.stdout, re.MULTILINE)
    if not tried:  # it never started, or it hung
        raise KpukitError(f"The libraries could not be tried in {sys.executable}: {error_message(result)}. Try again.")
    package = packages[tried[-1]]
    if result.returncode in _ILLEGAL_INSTRUCTION:
        raise KpukitError(f"{package} needs instructions that this processor lacks, such as AVX. Use another computer.")
    cause = error_message(result) if result.returncode == 1 else f"Python crashed with status {result.returncode}"
    raise unloadable(package, cause)


def check_tensorflow() -> None:
    """Make sure that training and compiling can import TensorFlow. Call it before any work that leads to them.

    It takes a few seconds once. A success is remembered in the cache until a package is installed or removed.

    Raises:
        TensorFlowMissing: If it is not installed.
        KpukitError: If it is installed, but fails or crashes on import.
    """
    if sys.modules.get("tensorflow"):
        return
    stamp = cache_dir() / "tensorflow" / _fingerprint(find_tensorflow())
    if not os.path.exists(stamp):
        check_imports(TRAINING)
        with suppress(OSError):  # then it is only tried again next time
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.touch()


def find_tensorflow() -> Path:
    """Find TensorFlow without importing it.

    Returns:
        The folder of packages that it is in.

    Raises:
        TensorFlowMissing: If it is not installed.
    """
    spec = find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise TensorFlowMissing(
            f"TensorFlow is not installed in this Python {platform.python_version()} ({sysconfig.get_platform()}), and "
            f"only training and compiling need it. It exists for 64-bit Python {PYTHONS} on Linux, x86-64 Windows and "
            "Apple silicon: install kpukit in such a Python, and copy the kmodel back."
        )
    return Path(spec.origin).parents[1]


def unloadable(package: str, cause: str) -> KpukitError:
    """The error for a library that cannot be imported.

    Args:
        package: Its name, as pip knows it.
        cause: What went wrong.

    Returns:
        An error that ends with the command to install it again, and NumPy too, in versions that kpukit works with.
        If Windows lacks the Visual C++ Redistributable, it names that instead.
    """
    if "DLL" in cause and redistributable.is_missing():
        return KpukitError(f"{package} cannot be imported. {redistributable.ADVICE}")
    names = dict.fromkeys([package, "numpy"])
    requirements = " ".join(f'"{_requirement(name)}"' for name in names)
    command = f"{quoted(sys.executable)} -m pip install --force-reinstall {requirements}"
    return KpukitError(f"{package} cannot be imported ({cause}). To mend it, run: {command}")


def _requirement(package: str) -> str:
    """A package with the versions that kpukit declares for it, as in "numpy>=2.0,<2.6"."""
    for line in metadata.requires("kpukit") or []:
        requirement = line.partition(";")[0].strip()
        if re.split(r"[<>=]", requirement)[0] == package:
            return requirement
    return package


@cache
def _import_each(modules: tuple[str, ...], search_path: str) -> CompletedProcess[str]:
    command = sys.executable, "-P", "-c", _IMPORT_EACH, *modules
    return run(*command, timeout=_SECONDS, PYTHONPATH=search_path, PYTHONUTF8="1", KERAS_BACKEND="tensorflow")


def _fingerprint(packages: Path) -> str:
    """Changes whenever pip changes that folder, and between the computers of a class that share one cache."""
    installation = platform.node(), sys.executable, packages, packages.stat().st_mtime_ns
    return hashlib.sha256(repr(installation).encode()).hexdigest()[:16]
