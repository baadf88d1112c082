"""Running the outside programs that the compiler needs: Python 3.10, pip and uv."""

import os
import subprocess
from pathlib import Path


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


def error_message(result: subprocess.CompletedProcess[str]) -> str:
    """The last thing that a failed program said."""
    lines = result.stderr.strip().splitlines()
    return lines[-1].strip().rstrip(".") if lines else f"exit status {result.returncode}"
