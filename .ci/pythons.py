"""The Pythons that kpukit trains on, as the classifiers in pyproject.toml list them.

    python .ci/pythons.py list      prints their versions
    python .ci/pythons.py check     fails, with what to do, unless this Python is one of them
    python .ci/pythons.py newest    prints the path of the newest on this machine

`check` meets whatever Python a user has, so this file keeps to what Python 3.6 can run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
VERSIONS = re.findall(r"Python :: (3\.\d+)", PROJECT.read_text(encoding="utf-8"))  # the oldest first


def check() -> None:
    """End with advice if this Python cannot train."""
    version = "{}.{}".format(*sys.version_info)
    if version not in VERSIONS:
        sys.exit(
            f"{sys.executable} is Python {version}, and kpukit's training needs {VERSIONS[0]} to {VERSIONS[-1]}. "
            f"Install one of those and name it, as in: make demo PYTHON=python{VERSIONS[-1]}"
        )


def newest() -> str:
    """The newest supported Python that is on the PATH, under pyenv, or installed by uv."""
    from uv import find_uv_bin

    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*os.get_exec_path(), *map(str, pyenv.glob("versions/*/bin"))]
    environment = dict(os.environ, PATH=os.pathsep.join(folders))
    for version in reversed(VERSIONS):
        command = [find_uv_bin(), "python", "find", "--system", "--no-project", "cpython" + version]
        found = subprocess.run(command, env=environment, capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.strip()
    return sys.executable


if __name__ == "__main__":
    if sys.argv[1:] == ["list"]:
        print(*VERSIONS)
    elif sys.argv[1:] == ["check"]:
        check()
    elif sys.argv[1:] == ["newest"]:
        print(newest())
    else:
        sys.exit(__doc__)
