"""kpukit with only the libraries that it installs on 32-bit Arm."""

import json
import os
import subprocess
import sys

import pytest

from kpukit.core import arm32
from support.board import virtual_board


@pytest.fixture
def python(tmp_path):
    """Run a Python that takes itself to be on 32-bit Arm and lacks those libraries, as does each one that it starts."""
    modules = [module.partition(".")[0] for module in (*arm32.LEFT_OUT, "keras", "tensorflow")]
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
        "from kpukit.core import arm32; arm32.is_arm32 = lambda: True"
    )
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    return lambda *arguments: subprocess.run(
        [sys.executable, *map(str, arguments)], env=variables, capture_output=True, text=True
    )


def test_a_package_is_flashed_and_monitored(python, run_cli, model):
    assert run_cli("pack", model, "--out", "a.kfpkg").exit_code == 0
    with virtual_board() as virtual:
        flashed = python("-m", "kpukit", "flash", "a.kfpkg", "--port", virtual.port)
        assert flashed.returncode == 0, flashed.stderr
        assert run_cli("deploy", model, "--port", virtual.port).exit_code == 0
        monitored = python("-m", "kpukit", "monitor", "--port", virtual.port, "--frames", 2, "--json")
    assert ["boxes" in json.loads(line) for line in monitored.stdout.splitlines()] == [True, True], monitored.stderr


def test_another_job_says_what_to_do(python):
    last_line = python("-c", "import kpukit; kpukit.predict").stderr.splitlines()[-1]
    assert "KpukitError" in last_line and "64-bit Raspberry Pi OS" in last_line
