"""Train, simulate and deploy detectors and classifiers for the Kendryte K210."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kpukit.errors import KpukitError

if TYPE_CHECKING:
    from kpukit.sim.model import load
    from kpukit.workflows.evaluate import evaluate
    from kpukit.workflows.train import train

__all__ = ["KpukitError", "evaluate", "load", "train"]

# Imported on first use, so that `import kpukit` and `kpukit --help` stay instant.
_HOMES = {
    "evaluate": "kpukit.workflows.evaluate",
    "load": "kpukit.sim.model",
    "train": "kpukit.workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kpukit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
