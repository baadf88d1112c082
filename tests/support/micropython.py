"""A real MicroPython interpreter for the firmware's tests. `.ci/micropython` installs one."""

import os
import shutil
import subprocess
from importlib import resources

import pytest

FIRMWARE = resources.files("kpukit.firmware")


def interpreter():
    found = os.environ.get("KPUKIT_MICROPYTHON") or shutil.which("micropython")
    if not found:
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing('needs MicroPython: export KPUKIT_MICROPYTHON="$(.ci/micropython)"')
    return found


def run_micropython(script, *arguments, heap_kib=512):
    """What a script prints, run with the board's heap and with the firmware's modules to import."""
    done = subprocess.run(
        [interpreter(), "-X", f"heapsize={heap_kib}K", script, *map(str, arguments)],
        env=os.environ | {"MICROPYPATH": str(FIRMWARE)},
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:].decode(errors="replace")
    return done.stdout
