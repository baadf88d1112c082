"""Microsoft's C++ libraries, which TensorFlow and nncase need on Windows, and which Python does not bring."""

import ctypes
import sys

LINK = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
ADVICE = f"Microsoft's Visual C++ Redistributable is missing. Install it from {LINK} and run the same command again."

_LIBRARIES = ("msvcp140.dll", "msvcp140_1.dll", "concrt140.dll")


def is_missing() -> bool:
    """Tell whether this is Windows, and it lacks any of those libraries."""
    if sys.platform != "win32":
        return False
    try:
        for library in _LIBRARIES:
            ctypes.CDLL(library)
    except OSError:
        return True
    return False
